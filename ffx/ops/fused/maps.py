"""Pixel by pixel steps on full-size maps of disparity, before and after the network."""

from typing import Any

import torch
from torch import Tensor

from ffx.core.grids import repeat_pixels
from ffx.ops.registry import Buffer, Buffers, fused_op, shape_of

# These are round values; none is derived or taken from a paper.
#: How much of the confidence comes from agreement with ToF.
_TOF_AGREEMENT_WEIGHT = 0.4
#: The standard deviation of a good match, in pixels.
_MATCH_SIGMA = 0.2
#: ToF's weight halves where it is this many pixels from the match.
_HALF_AGREEMENT_GAP = 2.0
#: ToF replaces a failed match wherever its own weight is above this.
_MIN_FILL_WEIGHT = 0.02
#: The odds that a Gaussian error exceeds t are about this times (σ / t)², for t from σ / 2 to 2σ.
_GAUSSIAN_ODDS = 0.4


def _merge_tof(matched: Tensor, **_: Any) -> Buffers:
    return dict.fromkeys(("disparity", "confidence"), Buffer(matched.shape))


@fused_op(_merge_tof)
def merge_tof(
    matched: Tensor, uniqueness: Tensor, tof: Tensor, tof_weight: Tensor, tof_variance: Tensor
) -> tuple[Tensor, Tensor]:
    """Disparity and confidence (H, W) from a match and from ToF, whose variance is (1,).

    Where the two agree, they are averaged by inverse variance. ToF fills failed matches.
    """
    gap = (tof - matched).nan_to_num_(0)
    agreement = tof_weight / (gap / _HALF_AGREEMENT_GAP).square_().square_().add_(1)
    precision = agreement / tof_variance
    tof_share = precision / (uniqueness / _MATCH_SIGMA**2 + precision).clamp_min_(1e-9)
    tof_share = torch.where((uniqueness == 0) & (tof_weight > _MIN_FILL_WEIGHT), 1, tof_share)
    return matched.addcmul(tof_share, gap), uniqueness.lerp(agreement, _TOF_AGREEMENT_WEIGHT)


def _stack_maps(filtered: Tensor, **_: Any) -> Buffers:
    stacked = Buffer((3, *shape_of("filtered", filtered, 2)))
    return {"disparities": stacked, "confidences": stacked}


@fused_op(_stack_maps)
def stack_maps(
    filtered: Tensor,
    filtered_confidence: Tensor,
    raw: Tensor,
    uniqueness: Tensor,
    tof: Tensor | None,
    tof_weight: Tensor | None,
    cell: int,
) -> tuple[Tensor, Tensor]:
    """The disparities and confidences (3, H, W) of `Evidence`, from SGM's maps and ToF's cells.

    Args:
        cell: the side of those cells in pixels, which is a power of two.
    """
    height, width = filtered.shape
    if tof is None or tof_weight is None:
        tof, tof_weight = filtered, torch.zeros_like(filtered)
    else:
        tof, tof_weight = repeat_pixels(torch.stack([tof, tof_weight]), cell)[:, :height, :width]
        tof = torch.where(tof_weight > 0, tof, filtered)
    stacks = [filtered, raw, tof], [filtered_confidence, uniqueness, tof_weight]
    disparities, confidences = (torch.stack(maps).nan_to_num_(0, 0, 0) for maps in stacks)
    return disparities, confidences


def _relative_probability(disparity: Tensor, **_: Any) -> Buffers:
    return {"probability": Buffer(disparity.shape)}


@fused_op(_relative_probability)
def relative_probability(
    disparity: Tensor, logit: Tensor, shape: Tensor, uncertainty: Tensor | None, share: float
) -> Tensor:
    """The probability (H, W) that the error of a positive disparity is within a `share` of it.

    The odds against the match and those against the calibration are added.

    Args:
        logit, shape: the match's `ErrorDistribution`.
        uncertainty: (1,), the standard deviation that calibration adds, in pixels.
    """
    tolerance = share * disparity
    odds = torch.addcmul(logit, shape, tolerance.log()).neg_().exp_()
    if uncertainty is not None:
        odds += _GAUSSIAN_ODDS * (uncertainty.nan_to_num(0) / tolerance).square()
    return odds.add_(1).reciprocal_()
