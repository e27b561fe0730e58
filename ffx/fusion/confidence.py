"""Turns a model's confidence in disparity into confidence in depth, and lowers it where due."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ffx.calibration.consistency import MAX_FAR_WRAPS, unwrap_by_coarse_match
from ffx.calibration.hypothesis import Hypothesis
from ffx.calibration.observations import without_tof_offset
from ffx.core.grids import cell_index, window_max

# These are round values; none is derived or taken from a paper.
#: Confidence halves where calibration's standard deviation is this share of the depth. The depth
#: is then within twice that share 95% of the time.
_DEPTH_TOLERANCE = 0.05
#: The median disparity is taken from up to about so many pixels, at least so many apart.
_MEDIAN_SAMPLES, _MIN_MEDIAN_STRIDE = 20_000, 8
#: Keeps the odds against the calibration finite where the median disparity is near zero.
_MAX_ODDS = 1e6

#: An uncalibrated lens is assumed to shift the image by this share of its longer side.
_UNKNOWN_SHIFT = 0.01
#: Within that shift, a slanted surface spans up to this many tolerances of depth, and an edge more.
_MAX_SLANT_SPAN = 1.5
#: The share of confidence lost beside an edge. It is over half, since the depth there is as likely
#: to be the other surface's.
_EDGE_PENALTY = 0.6

#: Conflicts between ToF and stereo are counted in so many regions along the longer side.
_REGIONS = 16
#: A ToF point is in conflict if stereo's disparity differs from its own by this many tolerances.
_MIN_CONFLICT_ERROR = 2
#: The share of confidence lost in a region of conflict. Either sensor may be the wrong one, and
#: the model may have blended the two.
_CONFLICT_PENALTY = 0.8


def depth_confidence(disparity: Tensor, confidence: Tensor, uncertainty: Tensor | None) -> Tensor:
    """Confidence in depth, from that in disparity and the calibration's error. Maps are (H, W).

    The odds against the match, (1 − c) / c, and those against the calibration are added. Both are
    scaled by the square of the depth relative to the scene's median.

    Args:
        uncertainty: the standard deviation that calibration adds to disparity, in pixels.
    """
    stride = max(math.ceil(math.sqrt(disparity.numel() / _MEDIAN_SAMPLES)), _MIN_MEDIAN_STRIDE)
    median = disparity[::stride, ::stride].flatten().median(0).values
    # An error in disparity costs depth in proportion to the depth's square.
    odds_for = (disparity / median).square_().mul_(confidence)
    if uncertainty is None:
        return odds_for.div_((odds_for - confidence).add_(1))
    relative_error = uncertainty.nan_to_num(0) / (_DEPTH_TOLERANCE * median)
    calibration_odds = relative_error.square().clamp_max(_MAX_ODDS)
    return odds_for.div_(torch.addcmul(odds_for, confidence, calibration_odds - 1).add_(1))


def penalise_edges(depth: Tensor, confidence: Tensor, unaligned: Tensor) -> Tensor:
    """Lowers the confidence near depth edges if `unaligned` (0-d), as when a lens has shifted."""
    height, width = depth.shape
    stride = max(round(_UNKNOWN_SHIFT * max(height, width)), 1)
    log_depth = depth[stride // 2 :: stride, stride // 2 :: stride].log()
    if not log_depth.numel():
        return confidence
    highest, negated_lowest = window_max(torch.stack([log_depth, -log_depth]), 1)
    span = (highest + negated_lowest) / _DEPTH_TOLERANCE
    edge = (span - _MAX_SLANT_SPAN).clamp(0, 1)[None, None] * unaligned
    edge = functional.interpolate(edge, (height, width), mode="bilinear")[0, 0]
    return confidence.addcmul(confidence, edge, value=-_EDGE_PENALTY)


def penalise_conflicts(confidence: Tensor, hypothesis: Hypothesis) -> Tensor:
    """Lowers the confidence where ToF contradicts stereo, as at an object that has moved.

    Args:
        confidence: (H, W), over the rectified main view, at any scale.
    """
    observations, rectified = hypothesis.observations, hypothesis.rectified
    points = without_tof_offset(observations.confident_points, hypothesis.calibration)
    if points is None:
        return confidence
    coarse = rectified.coarse
    tof = unwrap_by_coarse_match(points, rectified, observations.unambiguous_range)
    if hypothesis.is_far:
        tof = tof._replace(max_wraps=MAX_FAR_WRAPS)
    stereo = coarse.at(tof.xy)
    tof = tof.unwrapped(stereo)
    error = (stereo - tof.disparity).abs() / tof.tolerance(coarse.factor)

    shape = rectified.pair.height, rectified.pair.width
    side = max(shape) / _REGIONS
    rows, columns = (math.ceil(length / side) for length in shape)
    votes = torch.stack([error > _MIN_CONFLICT_ERROR, error.isfinite()]).float()
    regions = cell_index(tof.xy, (rows, columns), side)
    sums = votes.new_zeros(2, rows * columns + 1).index_add_(1, regions, votes)
    against, compared = sums[:, :-1].view(2, 1, 1, rows, columns)
    # This rises from 0 to 1 as the share of points in conflict goes from 1/2 to 3/4. Up to half is
    # normal beside a depth edge, where stereo widens the nearer surface.
    conflict = (4 * against / (compared + 1) - 2).clamp(0, 1)
    conflict = functional.interpolate(conflict, confidence.shape, mode="bilinear")[0, 0]
    return confidence.addcmul(confidence, conflict, value=-_CONFLICT_PENALTY)
