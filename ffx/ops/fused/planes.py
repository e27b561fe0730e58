"""Fits slanted planes to a disparity map by least squares, and carries them to finer grids.

*Planes* are (B, 3·`SUPPORTS`, h, w): each plane's disparity at the pixel, and then their slopes
along x and along y, over one pixel of the full-size image.
"""

from typing import Any

import torch
from torch import Tensor

from ffx.core.maths import upsample_nearest
from ffx.layouts.candidates import squash
from ffx.ops.fused.support import SUPPORTS, Support
from ffx.ops.registry import Buffer, Buffers, fused_op, planes_like, shape_of

#: Added to the variance of the supporting pixels' positions, in square pixels. It levels a plane
#: whose support is too small to show a slope: ridge regression.
_RIDGE = 0.1
#: A fit sums the weights, and nine moments of x, y and the disparity.
_MOMENTS = 10


def _fit_planes(disparity: Tensor, context: Tensor, **_: Any) -> Buffers:
    cues = 3 * SUPPORTS + shape_of("context", context, 4)[1]
    return {
        "planes": planes_like("disparity", disparity, 3 * SUPPORTS),
        "cues": planes_like("disparity", disparity, cues),
    }


def _fit_scratch(_launch: Any, arguments: dict[str, Any]) -> Buffers:
    like, context = arguments["disparity"], arguments["context"].shape[1]
    return {
        "ranges": Buffer((len(like), like.shape[2] + 1, 2)),
        "support": planes_like("disparity", like, 3 * SUPPORTS),
        "sums": planes_like("disparity", like, SUPPORTS * _MOMENTS + context),
    }


@fused_op(_fit_planes, _fit_scratch)
def fit_planes(
    disparity: Tensor, head: Tensor, context: Tensor, stride: int
) -> tuple[Tensor, Tensor]:
    """Fits a plane to a map (B, 1, h, w) over each of a pixel's supports.

    Args:
        head: the layer that `Support.from_head` reads.
        context: (B, C, h, w), features to average over the widest support.
        stride: of the map.

    Returns:
        The planes, and cues for the next stage: each fit's squashed residual, the logarithm of each
        total weight, the pixel's own weights, and the mean context. Only that has a gradient.
    """
    support = Support.from_head(head)
    # Centred coordinates keep the moments small, and so precise in float32. Unlike a mean, the
    # middle of the range does not depend on the order of a sum.
    centre = (disparity.amin((2, 3), keepdim=True) + disparity.amax((2, 3), keepdim=True)) / 2
    d, (height, width) = disparity - centre, disparity.shape[2:]
    x = (torch.arange(width, device=d.device) - (width - 1) / 2).expand_as(d)
    y = (torch.arange(height, device=d.device) - (height - 1) / 2)[:, None].expand_as(d)
    moments, total_weight = support.means(
        torch.cat([x, y, d, x * x, x * y, y * y, x * d, y * d, d * d], 1)
    )
    mean_x, mean_y, mean_d, xx, xy, yy, xd, yd, dd = moments.unbind(2)

    xx = (xx - mean_x.square()).clamp_min(0) + _RIDGE
    yy = (yy - mean_y.square()).clamp_min(0) + _RIDGE
    xy, xd, yd = xy - mean_x * mean_y, xd - mean_x * mean_d, yd - mean_y * mean_d
    determinant = (xx * yy - xy.square()).clamp_min(_RIDGE**2)
    slope_x, slope_y = (yy * xd - xy * yd) / determinant, (xx * yd - xy * xd) / determinant
    fitted = centre + mean_d + slope_x * (x - mean_x) + slope_y * (y - mean_y)
    with torch.no_grad():
        residual = (dd - mean_d.square() - slope_x * xd - slope_y * yd).clamp_min(0).sqrt()
        # The logarithm of the total weight runs from about −9 to 12, which this brings near ±2.
        quality = squash(residual), total_weight.log() / 4 - 1, support.weight.detach()
    planes = torch.cat([fitted, slope_x / stride, slope_y / stride], 1)
    return planes, torch.cat([*quality, support.last().means(context)[0][:, 0]], 1)


def _upsample_planes(height: int, width: int, **arguments: Any) -> Buffers:
    return {
        f"fine_{name}": Buffer((*shape_of(name, arguments[name], 4)[:2], height, width))
        for name in ("current", "uncertainty", "planes", "cues")
    }


@fused_op(_upsample_planes)
def upsample_planes(
    current: Tensor,
    uncertainty: Tensor,
    planes: Tensor,
    cues: Tensor,
    height: int,
    width: int,
    stride: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Takes a stage's four results to a grid twice as fine, of this size and stride.

    New pixels follow the planes' slopes, and the current disparity follows the most local plane's.
    """
    like = current.new_empty(0, 0, height, width)
    current, uncertainty, planes, cues = (
        upsample_nearest(part, like) for part in (current, uncertainty, planes, cues)
    )
    disparity, slope_x, slope_y = planes.chunk(3, 1)
    y, x = (torch.arange(side, device=like.device) % 2 * stride for side in (height, width))
    rise = torch.addcmul(slope_x * x, slope_y, y[:, None])
    planes = torch.cat([disparity + rise, slope_x, slope_y], 1)
    return current + rise[:, :1], uncertainty.contiguous(), planes, cues.contiguous()
