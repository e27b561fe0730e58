"""Steps of ffx's own pipeline and networks that would take many small launches, each as one op.

A fused op's reference is written with PyTorch and the other ops. It runs whenever a gradient is
needed, so the kernel serves inference alone. The constants of the networks' steps are design
choices that the shipped weights were trained with.
"""

from ffx.ops.fused.candidates import match_candidates, select_candidates
from ffx.ops.fused.changes import judge_changes
from ffx.ops.fused.descriptors import normalise_descriptors, pad_blocks, stack_scales
from ffx.ops.fused.maps import merge_tof, relative_probability, stack_maps
from ffx.ops.fused.normalisation import instance_norm
from ffx.ops.fused.planes import fit_planes, upsample_planes
from ffx.ops.fused.points import look_up_cells, project_points, rasterise
from ffx.ops.fused.regression import soft_argmin
from ffx.ops.fused.stillness import compare_hints, median_shifts
from ffx.ops.fused.subpixels import select_subpixels, subpixel_cues, unstack_with_errors
from ffx.ops.fused.tracks import exposure_gains, track_level, whitening
from ffx.ops.fused.volume import match_volume

__all__ = [
    "compare_hints",
    "exposure_gains",
    "fit_planes",
    "instance_norm",
    "judge_changes",
    "look_up_cells",
    "match_candidates",
    "match_volume",
    "median_shifts",
    "merge_tof",
    "normalise_descriptors",
    "pad_blocks",
    "project_points",
    "rasterise",
    "relative_probability",
    "select_candidates",
    "select_subpixels",
    "soft_argmin",
    "stack_maps",
    "stack_scales",
    "subpixel_cues",
    "track_level",
    "unstack_with_errors",
    "upsample_planes",
    "whitening",
]
