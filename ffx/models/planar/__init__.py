"""The model `planar`: a network that carries slanted planes across blank and unseen regions."""

from ffx.models.planar.model import DEPTH_TOLERANCE, Planar, ShrunkMatch

__all__ = ["DEPTH_TOLERANCE", "Planar", "ShrunkMatch"]
