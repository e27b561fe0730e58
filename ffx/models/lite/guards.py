"""Two checks on the network's result, against failures that are too rare in its training data."""

import torch
from torch import Tensor
from torch.nn import functional

from ffx.core.grids import window_max
from ffx.models.lite.evidence import FILTERED_SGM, RAW_SGM, TOF, Evidence

#: Both checks look at every fourth pixel of every fourth row, for speed.
_STRIDE = 4

# The numbers below are round values. The network was not trained with them.
#: Evidence is averaged over cells of 4 × 4 samples, and each cell takes the best of the 5 × 5
#: cells around it. So a match or a ToF point supports the pixels up to about 40 pixels away.
_DENSITY_CELL, _DENSITY_RADIUS = 4, 2
#: The mean confidence of a cell at which its weight is a half. One confident sample among its 16
#: is three times as much.
_HALF_WEIGHT_DENSITY = 0.02

#: The ToF check looks this many samples to each side, in a window that is 36 pixels wide.
_TOF_RADIUS = 4
#: The check applies only where the ToF's mean confidence in that window exceeds this.
_MIN_TOF_CONFIDENCE = 0.5
#: How far outside the window's range of disparities the network may go, in disparity units.
_TOF_TOLERANCE = 4.0


def evidence_density(evidence: Evidence) -> Tensor:
    """Weight for the confidence, (B, 1, H, W), from 0 to 1.

    It is 0 far from any textured match or ToF point, because the network is overconfident where it
    only interpolates.
    """
    confidences = evidence.confidences[..., ::_STRIDE, ::_STRIDE]
    # The image's borders make a match seem unique even in a blank row, so it needs texture too.
    green = evidence.left[:, 1:2, ::_STRIDE]
    textured = green[..., ::_STRIDE] != green[..., 1::_STRIDE]
    support = confidences[:, RAW_SGM] * textured + confidences[:, TOF]
    cells = functional.avg_pool2d(support, _DENSITY_CELL, ceil_mode=True)
    density = functional.max_pool2d(
        cells, 2 * _DENSITY_RADIUS + 1, stride=1, padding=_DENSITY_RADIUS
    )
    weight = density / (density + _HALF_WEIGHT_DENSITY)
    return functional.interpolate(weight, evidence.disparities.shape[2:], mode="bilinear")


def contradicts_tof(disparity: Tensor, evidence: Evidence) -> Tensor:
    """Marks the pixels (B, 1, H, W) whose disparity neither ToF nor SGM finds anywhere near them.

    A repeating pattern matches equally well a whole period off, and the network sometimes picks
    that match. Pixels are marked only where the ToF around them is confident.
    """
    samples = evidence.disparities[..., ::_STRIDE, ::_STRIDE]
    sgm, tof = samples[:, FILTERED_SGM], samples[:, TOF]
    # The minimum is negated, so that one maximum filter finds both ends of the range.
    extremes = window_max(torch.cat([sgm.maximum(tof), -sgm.minimum(tof)], 1), _TOF_RADIUS)
    tof_confidence = _window_mean(evidence.confidences[:, TOF, ::_STRIDE, ::_STRIDE], _TOF_RADIUS)
    limits = torch.where(
        tof_confidence > _MIN_TOF_CONFIDENCE, extremes + _TOF_TOLERANCE * evidence.unit, torch.inf
    )
    height, width = disparity.shape[2:]
    limits = functional.interpolate(limits, scale_factor=_STRIDE)[..., :height, :width]
    upper, negated_lower = limits.split(1, 1)
    return (disparity > upper) | (disparity < -negated_lower)


def _window_mean(planes: Tensor, radius: int) -> Tensor:
    """A box filter of (B, C, H, W), with zeros beyond the border.

    It stacks shifted views, which torch reduces several times faster than it pools.
    """
    for axis, padding in ((2, (0, 0, radius, radius)), (3, (radius, radius))):
        length, padded = planes.shape[axis], functional.pad(planes, padding)
        shifts = [padded.narrow(axis, start, length) for start in range(2 * radius + 1)]
        planes = torch.stack(shifts).mean(0)
    return planes
