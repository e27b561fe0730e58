"""From a calibrated frame to what a stereo model takes: a rectified pair, and ToF hints."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ffx.calibration.observations import Rectified
from ffx.core.plan import Plan
from ffx.fusion.phase_unwrapping import unwrap_with_stereo
from ffx.models import Hints, Pair
from ffx.models.semi_global import (
    CANDIDATE_STEP,
    ROUNDING_CANDIDATES,
    fallback_range,
    measure_range,
    read_range,
    robust_range,
)
from ffx.ops.fused import project_points
from ffx.rectification.rectifier import HIGH_TOF_CONFIDENCE

# These are round values; none is derived or taken from a paper.
#: By how many pixels the disparity range exceeds the ToF's disparities.
_TOF_PADDING = 3
#: In a plan with headroom, the range's near end is raised by this share, for things that approach.
_RANGE_HEADROOM = 0.2
#: A stream keeps its typical disparity while the hints' median is within this share of it.
_MAX_TYPICAL_CHANGE = 0.3


def pair_and_hints(
    rectified: Rectified, unambiguous_range: float, plan: Plan
) -> tuple[Pair, Hints | None]:
    """The pair with its disparity range, and the ToF points after phase unwrapping by stereo."""
    layout, views, pair, coarse, points = rectified
    matched, padding, hints = coarse.disparity.flatten(), coarse.padding, None
    span = robust_range(matched.where(matched >= -padding, math.nan), padding)
    if points:
        may_wrap = unambiguous_range < math.inf
        if may_wrap and (stereo_range := _planned_range("stereo range", span, padding, plan)):
            points = unwrap_with_stereo(
                points, unambiguous_range, layout, views, pair, stereo_range, plan
            )
        hints = tof_hints(rectified._replace(points=points), plan)
    if hints:
        confident = hints.disparity.where(hints.confidence > HIGH_TOF_CONFIDENCE, math.nan)
        (low, high), (tof_low, tof_high) = span, robust_range(confident, _TOF_PADDING)
        span, padding = torch.stack([low.fmin(tof_low), high.fmax(tof_high)]), _TOF_PADDING
    disparity_range = _planned_range("disparity range", span.clamp(-1, pair.width), padding, plan)
    return pair.with_range(disparity_range), hints


def for_replay(pair: Pair, hints: Hints | None, plan: Plan) -> tuple[Pair, Hints | None]:
    """Adds the values that a replayable model would otherwise have to read from the device."""
    if pair.disparity_range is None:
        found = _planned_range("second disparity range", *measure_range(pair), plan)
        pair = pair.with_range(found or fallback_range(pair))
    if hints and hints.typical_disparity is None:
        hints = replace(hints, typical_disparity=_typical_disparity(hints, plan))
    return pair, hints


def with_spare_candidates(disparity_range: tuple[float, float]) -> tuple[float, float]:
    """Raises a range's near end for things that approach, as far as that costs SGM no more time."""
    low, high = disparity_range
    needed = high - low + ROUNDING_CANDIDATES
    return low, high + min(-needed % CANDIDATE_STEP, _RANGE_HEADROOM * abs(high))


def _planned_range(
    name: str, span: Tensor, padding: float, plan: Plan
) -> tuple[float, float] | None:
    """A disparity range on the host, from a `span` (2,) that `robust_range` gave on the device.

    A stream keeps the range while it covers the span, less half its padding, and is not much wider.
    """

    def choose() -> tuple[float, float] | None:
        found = read_range(span)
        if found is None or not plan.headroom:
            return found
        low, high = found
        return low - padding, high + padding + _RANGE_HEADROOM * abs(high)

    def is_valid(chosen: tuple[float, float] | None) -> Tensor:
        if chosen is None:
            return span[0].isnan()
        (chosen_low, chosen_high), (low, high) = chosen, span
        covers = (low >= chosen_low - padding / 2) & (high <= chosen_high + padding / 2)
        return covers & (2 * (high - low) + CANDIDATE_STEP / 2 > chosen_high - chosen_low)

    return plan.decide(name, choose, is_valid)


def _typical_disparity(hints: Hints, plan: Plan) -> float:
    """The hints' median disparity. A stream keeps an earlier frame's while that is near."""
    disparity = hints.disparity.where(hints.confidence > 0, math.nan)

    def is_valid(chosen: float) -> Tensor:
        # The median is near unless most points lie beyond one side, which needs no sorting.
        margin = _MAX_TYPICAL_CHANGE * abs(chosen)
        beyond = torch.stack([disparity < chosen - margin, disparity > chosen + margin]).sum(1)
        return 2 * beyond.amax() <= (hints.confidence > 0).sum()

    return plan.decide(
        "typical disparity", lambda: float(disparity.nanmedian().nan_to_num(0)), is_valid
    )


def tof_hints(rectified: Rectified, plan: Plan) -> Hints | None:
    """The ToF points in the rectified main view; None if it sees none of them.

    The points that it does not see stay as padding, so that the length does not depend on the data.
    """
    layout, views, _, _, points = rectified
    if points is None:
        return None
    pitch = max(points.pitch * layout.main.K[1, 1], 1.0)
    xy, disparity, sigma, confidence, any_visible = project_points(
        points.distance,
        points.sigma,
        points.confidence,
        points.origin,
        points.rays,
        views.main.pixel_from_base,
        views.focal_baseline[None],
        *views.main.size,
        pitch,
    )
    return (
        Hints(xy, disparity, sigma, confidence, pitch)
        if plan.branch("has hints", any_visible[0])
        else None
    )
