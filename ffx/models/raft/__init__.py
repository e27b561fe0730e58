"""The model `raft`: RAFT-Stereo (Lipson et al., 2021) with FloatingFusion's ToF term."""

from ffx.models.raft.model import Raft

__all__ = ["Raft"]
