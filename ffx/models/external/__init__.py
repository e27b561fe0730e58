"""Stereo networks that were not written for ffx: ONNX files, and modules that take two images."""

from ffx.models.external.convention import Convention
from ffx.models.external.model import External

__all__ = ["Convention", "External"]
