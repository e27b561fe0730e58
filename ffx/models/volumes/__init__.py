"""PSMNet and CFNet: networks that filter a cost volume with 3D convolutions."""

from ffx.models.volumes.model import CfNet, PsmNet

__all__ = ["CfNet", "PsmNet"]
