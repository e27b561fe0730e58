"""Stereo-assisted phase unwrapping, for scenes that go past the ToF's unambiguous range."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from ffx.calibration.consistency import MAX_FAR_WRAPS
from ffx.calibration.rows import MAX_MATCHED_PIXELS, track_disparity
from ffx.core.maths import falloff
from ffx.core.plan import Plan
from ffx.image.patches import correlation_scores
from ffx.models import Pair
from ffx.models.semi_global import CANDIDATE_STEP, ROUNDING_CANDIDATES, DisparitySearch
from ffx.rectification import Rectification
from ffx.rectification.device_views import DeviceViews
from ffx.tof.points import TofPoints

# These are round values; none is derived or taken from a paper.
#: At most so many wraps are tried for each that the nearest surface needs, and at most so many
#: points vote.
_MAX_WRAPS, _MAX_VOTERS = 12, 8000
#: Floors for the disparity, in pixels, and for the cosine of a ray's angle to the optical axis.
#: They keep the furthest distance that is tried finite.
_MIN_DISPARITY, _MIN_COSINE = 0.5, 0.3
#: The images are matched at no more than this width.
_MAX_MATCH_WIDTH = 1024
#: The error of that match, in its own pixels, and the ToF's relative error besides its noise.
_MATCH_ERROR, _TOF_RELATIVE_ERROR = 0.4, 0.02

#: Votes are pooled in bins: so many regions along each side, and so many layers of distance.
_REGIONS, _LAYERS = 24, 12
#: A bin adds the mean votes of its 3 × 3 neighbourhood, and of its whole layer, with these weights.
_NEIGHBOUR_WEIGHT, _LAYER_WEIGHT = 3, 0.3
#: A far wrap with fewer votes than this in the whole frame is an outlier. Twice as many all count.
_OUTLIER_VOTES = 3.0
#: The votes for a point's nearest wrap are multiplied by this, and start at this.
_STAY_BIAS, _STAY_VOTES = 1.5, 0.01
#: A point without any votes loses this many times the share of the scene that has wrapped.
_UNSUPPORTED_PENALTY = 3

#: If this share of the points has wrapped twice, the vote is taken again with tracked patches.
#: They are off by about this many pixels, and the first vote then counts for this much.
_MIN_FAR_SHARE, _TRACK_ERROR, _COARSE_WEIGHT = 0.05, 0.25, 0.1
#: Patches are tracked at a point's pixel for this wrap, the first that counts as far.
_TRACKED_WRAP = 2
#: A patch serves for the wraps that put its point within this many pixels of its middle.
_MAX_PARALLAX = 4

#: The images contradict a disparity whose correlation is below this, and fully so this much lower.
_GOOD_CORRELATION, _CORRELATION_RAMP = 0.75, 0.25
#: They also do if it is this much below the match's correlation, and fully so this much lower.
_MIN_DEFICIT, _DEFICIT_RAMP = 0.05, 0.15
#: Texture can be smooth over this many of the match's pixels. Agreement further off is a repeat.
_SMOOTH_REACH = 4
#: The correlation is the best of so many rows and columns of shifts.
_SHIFT_ROWS, _SHIFT_COLUMNS = 1, 3


def unwrap_with_stereo(
    points: TofPoints,
    period: float,
    layout: Rectification,
    views: DeviceViews,
    pair: Pair,
    stereo_range: tuple[float, float],
    plan: Plan,
) -> TofPoints:
    """Phase unwrapping: adds to each distance the multiple of `period` that stereo votes for.

    Args:
        period: the ToF's unambiguous range, in metres.
        stereo_range: the minimum and maximum disparity that the images alone show, in pixels.

    Returns:
        The points at their new distances, with less confidence where the vote was close.
    """
    low, high = stereo_range
    corner_cosine = max(float(layout.main.camera.border_rays[:, 2].min()), _MIN_COSINE)
    furthest = layout.focal_baseline / max(low, _MIN_DISPARITY) / corner_cosine
    nearest = layout.focal_baseline / max(high, _MIN_DISPARITY)
    max_wraps = min(_MAX_WRAPS * math.ceil(nearest / period), MAX_FAR_WRAPS)
    wraps = min(math.ceil(furthest / period), max_wraps)
    if wraps < 2:
        return points

    # The images are shrunk until the smallest search covers the range.
    range_factor = math.ceil((high - low) / (CANDIDATE_STEP - ROUNDING_CANDIDATES))
    factor = max(range_factor, math.ceil(pair.width / _MAX_MATCH_WIDTH), 2)
    stereo = DisparitySearch.covering(low, high, factor).reliable_disparity(pair)

    # From here on, the first axis is the wrap.
    voters = points.subsample(_MAX_VOTERS)
    extra = period * torch.arange(wraps, device=points.rays.device)[:, None]
    xy, inverse_depth = views.main.project(voters.positions(extra))
    disparity = views.focal_baseline * inverse_depth
    matched = stereo.at(xy)
    spread = disparity * (_TOF_RELATIVE_ERROR + 2 * voters.sigma / (voters.distance + extra))
    mismatch = _mismatch(pair, xy[0], disparity[0], matched[0], factor)
    voter_bins, bins = _bins(voters, period), _bins(points, period)

    def count_votes(matched: Tensor, match_error: float, mismatch: Tensor) -> Tensor:
        """Each point's votes (wraps, N)."""
        votes = falloff(((matched - disparity) / (match_error + spread)).square())
        votes *= voters.confidence
        votes[1:] *= mismatch
        tally = _pool(votes, voter_bins).index_select(1, bins)
        # A clear vote is needed to move a point; a close one lowers its confidence.
        tally[0] = _STAY_BIAS * tally[0] + _STAY_VOTES
        return tally

    tally = count_votes(matched, _MATCH_ERROR * factor, mismatch)
    best, wrap = tally.max(0)
    if wraps > _TRACKED_WRAP and plan.branch(
        "far wraps", (wrap >= _TRACKED_WRAP).sum() > _MIN_FAR_SHARE * points.count()
    ):
        # Far wraps differ by less disparity than that match can tell, so patches are tracked.
        pixel = pair.left_pyramid.factor_within(MAX_MATCHED_PIXELS)
        patch_xy, start = xy[_TRACKED_WRAP], matched[_TRACKED_WRAP]
        tracked = track_disparity(pair, patch_xy, start, max_change=factor).disparity
        # A point's pixel changes with its wrap, by the ToF camera's parallax.
        is_served = (xy - patch_xy).abs().amax(2) < _MAX_PARALLAX * pixel
        matched = tracked.where(is_served, matched)
        # A track that settles this near the first wrap's disparity has not found a repeat of the
        # texture, so it may move the point even where smooth texture correlates well at both.
        is_near = (tracked - disparity[0]).abs() < _SMOOTH_REACH * factor
        fine_tally = count_votes(matched, _TRACK_ERROR * pixel, mismatch.maximum(is_near))
        tally = fine_tally.add_(tally, alpha=_COARSE_WEIGHT)
        best, wrap = tally.max(0)
    # Where much of the scene has wrapped, a point that nothing votes for may well have too.
    wrapped = ((wrap > 0) * points.confidence).sum() / points.confidence.sum().clamp_min(1e-9)
    unsupported = (_STAY_VOTES / best) * (_UNSUPPORTED_PENALTY * wrapped).clamp_max(1)
    share = torch.where(wrap > 0, best / tally.sum(0), 1 - unsupported)
    return replace(
        points, distance=points.distance + period * wrap, confidence=points.confidence * share
    )


def _mismatch(pair: Pair, xy: Tensor, disparity: Tensor, matched: Tensor, factor: int) -> Tensor:
    """(N,), from 0 to 1: how clearly the images contradict each point's `disparity`.

    It is 0 where they agree as well there as at `matched`, so that stripes cannot move a point.
    """
    both = torch.stack([disparity, matched])
    xy = xy.expand(2, -1, -1)
    guess = xy - functional.pad(both[..., None], (0, 1))
    at_tof, at_match = correlation_scores(
        pair.left_pyramid, pair.right_pyramid, factor, xy, guess, _SHIFT_ROWS, _SHIFT_COLUMNS
    ).amax((2, 3))
    poor = (_GOOD_CORRELATION - at_tof) / _CORRELATION_RAMP
    # Smooth texture correlates fairly well a few pixels off, but not as well as at its match.
    is_near = (disparity - matched).abs() < _SMOOTH_REACH * factor
    worse = (at_match - at_tof - _MIN_DEFICIT) / _DEFICIT_RAMP * is_near
    return poor.maximum(worse).clamp(0, 1)


def _bins(points: TofPoints, period: float) -> Tensor:
    """(N,): each point's bin. Points that are close in the image and in distance share a wrap."""
    width, height = points.camera.size
    column = points.index % width * _REGIONS // width
    row = points.index // width * _REGIONS // height
    layer = (points.distance * (_LAYERS / period)).nan_to_num(0).long().clamp(0, _LAYERS - 1)
    return (layer * _REGIONS + row) * _REGIONS + column


def _pool(votes: Tensor, bins: Tensor) -> Tensor:
    """Each bin's votes (wraps, bins): its own, its neighbours' and, faintly, its whole layer's."""
    shape = (len(votes), _LAYERS, _REGIONS, _REGIONS)
    own = votes.new_zeros(len(votes), math.prod(shape[1:])).index_add_(1, bins, votes).view(shape)
    # Where most points found no match, a few agree with some far wrap by chance.
    own[1:] *= (own[1:].sum((1, 2, 3), keepdim=True) / _OUTLIER_VOTES - 1).clamp(0, 1)
    around = functional.avg_pool2d(own, 3, 1, 1)
    layer = own.mean((2, 3), keepdim=True)
    return (own + _NEIGHBOUR_WEIGHT * around + _LAYER_WEIGHT * layer).flatten(1)
