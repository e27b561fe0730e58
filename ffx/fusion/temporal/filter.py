"""Blends a frame's depth with that of earlier frames, carried along the camera's motion.

The filter only reads the pipeline's results. So it works with any model and any sensors, and a
wrong depth cannot draw the next match towards itself.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ffx import ops
from ffx.core.plan import NO_PLAN, Plan
from ffx.fusion.temporal.odometry import measure_odometry
from ffx.image.pyramid import ImagePyramid
from ffx.layouts.history import CELL, HISTORY_PLANES, WEIGHT
from ffx.ops.fused import judge_changes

#: A frame of more pixels than this is filtered at every n-th pixel. It is a round value that holds
#: full HD, and the size at which the default model matches a larger frame.
_MAX_FILTERED_PIXELS = 2_200_000


class DepthHistory(NamedTuple):
    """What a stream keeps of its frames, at the filtered pixels. It shares no memory with them.

    Attributes:
        planes: (6, h, w), as in `ffx.layouts.history`.
        colour: the last image, as `ImagePyramid.colour` packs it.
        lens: the packed lens that it was taken with, in float32.
    """

    planes: Tensor
    colour: Tensor
    lens: Tensor

    def discard_unless(self, is_good: Tensor) -> None:
        """Makes the next frame start afresh, unless a 0-d bool is true."""
        self.planes[WEIGHT].mul_(is_good)


def steady(
    depth: Tensor,
    confidence: Tensor,
    pyramid: ImagePyramid,
    lens: Tensor,
    history: DepthHistory | None,
    fisheye: bool,
    used_tof: bool,
    plan: Plan = NO_PLAN,
) -> tuple[Tensor, Tensor, DepthHistory]:
    """A frame's filtered depth and confidence, and the history for the next frame.

    Args:
        depth, confidence, pyramid: the frame's own, on main's pixels.
        lens: main's packed lens in this frame.
        history: None for a stream's first frame, which is returned as it is.
    """
    stride, lens = pyramid.factor_within(_MAX_FILTERED_PIXELS), lens.float()
    colour = pyramid.colour(stride)
    sampled = depth[::stride, ::stride].contiguous(), confidence[::stride, ::stride].contiguous()
    if history is None:
        return depth, confidence, DepthHistory(_first_planes(*sampled), colour, lens)

    now, before = (ImagePyramid(c[..., None].view(torch.uint8)) for c in (colour, history.colour))
    odometry = measure_odometry(
        now, before, sampled[0], (lens, history.lens), fisheye, stride, plan
    )
    predicted, evidence = ops.warp_history(
        *sampled, colour, lens, *history, fisheye, stride, *odometry
    )
    limits, continues = judge_changes(evidence, used_tof)
    predicted[WEIGHT].mul_(continues)
    steady_depth, steady_confidence, planes = ops.update_history(*sampled, predicted, limits)
    if stride > 1:
        corrections = steady_depth.div_(sampled[0]), steady_confidence.sub_(sampled[1])
        steady_depth, steady_confidence = ops.spread_correction(
            depth, confidence, sampled[0], *corrections, stride
        )
    return steady_depth, steady_confidence, DepthHistory(planes, colour, lens)


def _first_planes(depth: Tensor, confidence: Tensor) -> Tensor:
    """The history of a single frame: an empty one, updated with it."""
    empty = depth.new_zeros(HISTORY_PLANES, *depth.shape)
    no_memory = torch.zeros_like(empty[:2, ::CELL, ::CELL])
    return ops.update_history(depth, confidence, empty, no_memory)[2]
