"""Cost volumes, with gradients."""

from typing import Any

import torch
from torch import Tensor

from ffx.ops.registry import Buffer, Buffers, define_gradient, native_op, shape_of
from ffx.reference import volumes as reference


def concatenation_volume(
    left: Tensor, right: Tensor, disparities: int | Tensor, mask_left: bool = True
) -> Tensor:
    """(B, 2·C, D, H, W) float32: each left feature, and the right one at each disparity.

    Args:
        left, right: (B, C, H, W).
        disparities: D, for all from 0 to D − 1; or whole numbers (B, D, H, W).
        mask_left: also zero the left features whose partner is beyond the row, as PSMNet does.
    """
    return cost_volume(left.float(), right.float(), _shifts(disparities, left), 0, mask_left)


def group_correlation_volume(
    left: Tensor, right: Tensor, disparities: int | Tensor, groups: int
) -> Tensor:
    """(B, groups, D, H, W) float32: the mean product of such pairs, in each group of channels."""
    if groups < 1:
        raise ValueError(f"groups must be positive, got {groups}")
    return cost_volume(left.float(), right.float(), _shifts(disparities, left), groups, False)


def _shifts(disparities: int | Tensor, left: Tensor) -> Tensor:
    if isinstance(disparities, Tensor):
        return disparities.int()
    batch, _, height, width = shape_of("left", left, 4)
    steps = torch.arange(disparities, dtype=torch.int32, device=left.device)
    return steps[:, None, None].expand(batch, -1, height, width)


@native_op(reference.cost_volume)
def cost_volume(left: Tensor, shifts: Tensor, groups: int, **_: Any) -> Buffers:
    batch, channels = shape_of("left", left, 4)[:2]
    planes = groups if 0 < groups <= channels else 2 * channels
    return {"volume": Buffer((batch, planes, *shape_of("shifts", shifts, 4)[1:]))}


@native_op(reference.cost_volume_backward)
def cost_volume_backward(left: Tensor, **_: Any) -> Buffers:
    return {"left_grad": Buffer(left.shape), "right_grad": Buffer(left.shape)}


define_gradient(
    "cost_volume",
    lambda grad, _, *given: (*cost_volume_backward(*(*given, grad)), None, None, None),
)
