"""The native kernels, as PyTorch operators. `ffx.reference` has each one in plain PyTorch."""

from ffx.ops.backends import available_backends, backend_for, resolve_device, use_backend
from ffx.ops.candidates import affinity, best_match, choose, occlusion, propose
from ffx.ops.correlation import (
    convex_upsample,
    correlate_at,
    correlate_rows,
    look_up,
    pool_volume,
    splat_points,
)
from ffx.ops.image import drop_unsupported, enlarge, guided_median, shrink
from ffx.ops.lens import rectify, unrectify
from ffx.ops.patches import score_shifts, track_patches
from ffx.ops.pyramid import CorrelationPyramid
from ffx.ops.scene import cast_rays
from ffx.ops.sgm import census, fill_background, hint_costs, sgm
from ffx.ops.tof import tof_confidence, tof_demodulate, tof_unwrap

__all__ = [
    "CorrelationPyramid",
    "affinity",
    "available_backends",
    "backend_for",
    "best_match",
    "cast_rays",
    "census",
    "choose",
    "convex_upsample",
    "correlate_at",
    "correlate_rows",
    "drop_unsupported",
    "enlarge",
    "fill_background",
    "guided_median",
    "hint_costs",
    "look_up",
    "occlusion",
    "pool_volume",
    "propose",
    "rectify",
    "resolve_device",
    "score_shifts",
    "sgm",
    "shrink",
    "splat_points",
    "tof_confidence",
    "tof_demodulate",
    "tof_unwrap",
    "track_patches",
    "unrectify",
    "use_backend",
]
