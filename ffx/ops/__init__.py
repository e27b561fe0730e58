"""The native kernels, as PyTorch operators.

`ffx.reference` has each one in plain PyTorch, and an op takes its signature and its docstring from
there. The modules here list each op's outputs, and join it to its gradient.
"""

from ffx.ops import fused as fused
from ffx.ops.backends import available_backends, backend_for, resolve_device, use_backend
from ffx.ops.candidates import affinity, best_match, choose, occlusion, propose, unlikeness
from ffx.ops.correlation import (
    convex_upsample,
    correlate_at,
    correlate_rows,
    look_up,
    pool_volume,
    splat_points,
)
from ffx.ops.dense import convolve, invert_positive
from ffx.ops.image import drop_unsupported, enlarge, guided_median, shrink
from ffx.ops.lens import rectify, unrectify
from ffx.ops.nerf import (
    composite,
    fused_mlp,
    hash_encode,
    march_rays,
    place_samples,
    render_rays,
    step_table,
)
from ffx.ops.patches import score_shifts, track_patches
from ffx.ops.photometric import triplet_error
from ffx.ops.pyramid import CorrelationPyramid
from ffx.ops.scan import scan_columns
from ffx.ops.scene import cast_rays
from ffx.ops.sgm import census, fill_background, hint_costs, sgm
from ffx.ops.temporal import fit_motion, spread_correction, update_history, warp_history
from ffx.ops.tof import tof_confidence, tof_demodulate, tof_unwrap
from ffx.ops.volumes import concatenation_volume, group_correlation_volume

__all__ = [
    "CorrelationPyramid",
    "affinity",
    "available_backends",
    "backend_for",
    "best_match",
    "cast_rays",
    "census",
    "choose",
    "composite",
    "concatenation_volume",
    "convex_upsample",
    "convolve",
    "correlate_at",
    "correlate_rows",
    "drop_unsupported",
    "enlarge",
    "fill_background",
    "fit_motion",
    "fused_mlp",
    "group_correlation_volume",
    "guided_median",
    "hash_encode",
    "hint_costs",
    "invert_positive",
    "look_up",
    "march_rays",
    "occlusion",
    "place_samples",
    "pool_volume",
    "propose",
    "rectify",
    "render_rays",
    "resolve_device",
    "scan_columns",
    "score_shifts",
    "sgm",
    "shrink",
    "splat_points",
    "spread_correction",
    "step_table",
    "tof_confidence",
    "tof_demodulate",
    "tof_unwrap",
    "track_patches",
    "triplet_error",
    "unlikeness",
    "unrectify",
    "update_history",
    "use_backend",
    "warp_history",
]
