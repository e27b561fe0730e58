"""The steps of `lite` and `planar` between their convolutions, each as one op.

A fused op's reference is written with PyTorch and the other ops. It runs whenever a gradient is
needed, so the kernel serves inference alone. The constants in these modules are design choices that
the shipped weights were trained with.
"""

from ffx.ops.fused.candidates import match_candidates, select_candidates
from ffx.ops.fused.descriptors import normalise_descriptors, pad_blocks, stack_scales
from ffx.ops.fused.planes import fit_planes, upsample_planes
from ffx.ops.fused.subpixels import select_subpixels, subpixel_cues, unstack_with_errors
from ffx.ops.fused.volume import match_volume

__all__ = [
    "fit_planes",
    "match_candidates",
    "match_volume",
    "normalise_descriptors",
    "pad_blocks",
    "select_candidates",
    "select_subpixels",
    "stack_scales",
    "subpixel_cues",
    "unstack_with_errors",
    "upsample_planes",
]
