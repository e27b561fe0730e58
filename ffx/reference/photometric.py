"""How well a disparity map rebuilds a triplet's centre view."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_SSIM_WEIGHT, _L1_WEIGHT = 0.85 / 2 / 3, 0.15 / 3


def triplet_error(
    left: Tensor, centre: Tensor, right: Tensor, disparity: Tensor, use_left: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The lesser error of the centre view rebuilt from the left one and from the right one.

    The error is 0.85·(1 − SSIM)/2 + 0.15·L1, over the channels. SSIM's 7×7 windows end at the
    image's edge. A pixel at x comes from x + disparity in `left`, and x − disparity in `right`.

    Args:
        left, centre, right: (B, 3, H, W), from 0 to 1.
        disparity: (B, 1, H, W). Only it gets a gradient.
        use_left: if false, the error is from the right view alone.

    Returns:
        The error (B, 1, H, W), which is infinite where no view holds the pixel; the side that gave
        it: 0 left, 1 right, 2 neither; and slopes (B, 9, H, W) for the gradient.
    """
    rebuilt, _, inside = _warp(left, right, disparity)
    share = 1 / _window_sums(torch.ones_like(disparity[:1]))
    own, mean = _window_sums(centre) * share, _window_sums(rebuilt) * share
    variances = (
        _window_sums(centre.square() + rebuilt.square()) * share - own.square() - mean.square()
    )
    level = 2 * own * mean + 1e-4
    shape = 2 * (_window_sums(centre * rebuilt) * share - own * mean) + 9e-4
    per_level, per_shape = 1 / (own.square() + mean.square() + 1e-4), 1 / (variances + 9e-4)
    both = per_level * per_shape
    ssim = level * shape * both
    errors = (_SSIM_WEIGHT * (1 - ssim) + _L1_WEIGHT * (rebuilt - centre).abs()).sum(2, True)
    errors = torch.where(inside, errors, math.inf)

    left_wins = (errors[0] < errors[1]) & use_left
    error = torch.where(left_wins, errors[0], errors[1])
    with torch.no_grad():
        by_mean = own * (shape - level) * both + mean * ssim * (per_shape - per_level)
        slopes = [
            torch.where(left_wins, s[0], s[1])
            for s in (2 * by_mean, -ssim * per_shape, 2 * level * both)
        ]
        side = torch.where(error.isfinite(), (~left_wins).float(), 2)
        scaled = torch.stack(slopes, 2).flatten(1, 2) * (-_SSIM_WEIGHT * share)
    return error, side, scaled


def triplet_error_backward(
    left: Tensor,
    centre: Tensor,
    right: Tensor,
    disparity: Tensor,
    side: Tensor,
    slopes: Tensor,
    grad: Tensor,
) -> Tensor:
    """The gradient of `triplet_error`'s disparity."""
    rebuilt, rise, _ = _warp(left, right, disparity)
    wanted = torch.stack([torch.where(side == i, grad, 0) for i in (0, 1)])
    by_sum, by_squares, by_products = _window_sums(wanted * slopes).unflatten(2, (3, 3)).unbind(3)
    by_value = by_sum + 2 * rebuilt * by_squares + centre * by_products
    return ((by_value + _L1_WEIGHT * wanted * (rebuilt - centre).sign()) * rise).sum((0, 2))[
        :, None
    ]


def _warp(left: Tensor, right: Tensor, disparity: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For both sides: the rebuilt view, its slope with the disparity, and where the side has it."""
    width, signs = left.shape[3], left.new_tensor([1, -1]).view(2, 1, 1, 1, 1)
    columns = torch.arange(width, device=left.device) + signs * disparity
    inside, at = (columns >= 0) & (columns <= width - 1), columns.nan_to_num(0).clamp(0, width - 1)
    first, sides = at.long().clamp_max(max(width - 2, 0)), torch.stack([left, right])
    low, high = (sides.gather(4, (first + i).clamp_max(width - 1).expand_as(sides)) for i in (0, 1))
    return low + (high - low) * (at - first), (high - low) * (signs * inside), inside


def _window_sums(planes: Tensor) -> Tensor:
    """Over 7×7 windows, with zeros beyond the edge: 7 = 4 + 2 + 1 takes four additions an axis."""
    planes = functional.pad(planes, (3, 3, 3, 3))
    for axis in (-2, -1):
        size = planes.shape[axis] - 6
        twos = planes.narrow(axis, 0, size + 4) + planes.narrow(axis, 1, size + 4)
        parts = (twos.narrow(axis, start, size) for start in (0, 2, 4))
        planes = sum(parts, planes.narrow(axis, 6, size))
    return planes
