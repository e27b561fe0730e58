"""From a snapshot to depth on the main camera's pixels."""

from ffx.fusion.fuser import Fuser, FusionResult

__all__ = ["Fuser", "FusionResult"]
