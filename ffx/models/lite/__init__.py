"""The model `lite`: a small network that mends what semi-global matching and ToF give."""

from ffx.models.lite.model import Lite

__all__ = ["Lite"]
