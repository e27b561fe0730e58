"""Export of stereo models, for other runtimes."""

from ffx.export.onnx import export_onnx, export_rig

__all__ = ["export_onnx", "export_rig"]
