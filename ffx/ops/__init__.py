"""The native kernels, as PyTorch operators. `ffx.reference` has each one in plain PyTorch."""

from ffx.ops.backends import available_backends, backend_for, resolve_device, use_backend
from ffx.ops.image import drop_unsupported, enlarge, guided_median, shrink
from ffx.ops.lens import rectify, unrectify
from ffx.ops.patches import score_shifts, track_patches
from ffx.ops.sgm import census, fill_background, hint_costs, sgm
from ffx.ops.tof import tof_confidence, tof_demodulate, tof_unwrap

__all__ = [
    "available_backends",
    "backend_for",
    "census",
    "drop_unsupported",
    "enlarge",
    "fill_background",
    "guided_median",
    "hint_costs",
    "rectify",
    "resolve_device",
    "score_shifts",
    "sgm",
    "shrink",
    "tof_confidence",
    "tof_demodulate",
    "tof_unwrap",
    "track_patches",
    "unrectify",
    "use_backend",
]
