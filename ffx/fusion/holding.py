"""Lets a stream's frames reuse the calibration of a key frame, for as long as it fits them.

A key frame runs the whole pipeline. The frames that follow it skip online calibration and the
checks, and take the quick test of `Stillness` instead.
"""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from ffx.calibration.hypothesis import Hypothesis
from ffx.calibration.observations import Rectified
from ffx.calibration.report import CalibrationResult
from ffx.calibration.stillness import Stillness
from ffx.fusion.frame import Frame, Fused
from ffx.fusion.model_inputs import for_replay, pair_and_hints, tof_hints, with_spare_candidates
from ffx.fusion.phase_unwrapping import unwrap_with_stereo
from ffx.fusion.pipeline import back_project_tof, decode_tof, match_and_reproject
from ffx.fusion.sensor_selection import SensorSelection
from ffx.models import Hints, Pair
from ffx.rectification import Rectification
from ffx.rectification.device_views import DeviceViews
from ffx.tof.decoding import measure_noise

# These are round values.
#: A calibration is held for at most so many frames, so that slow faults are found too.
_MAX_HELD_FRAMES = 32
#: If one is held for fewer frames than the first value, the next attempt waits twice as long as
#: the last did, up to the second. So a lens that keeps moving loses little time to attempts.
_WORTHWHILE_FRAMES, _MAX_PAUSE = 2, 16
#: Phase unwrapping by stereo is skipped if it moved at most this share of the key frame's points.
_MAX_UNWRAPPED_SHARE = 0.003


class HeldPlan(NamedTuple):
    """What the host decided for the key frame. A CUDA graph depends on all of it."""

    layout: Rectification
    disparity_range: tuple[float, float]
    typical_disparity: float | None
    unwraps: bool
    may_conflict: bool
    is_metric: bool


class Held(NamedTuple):
    """What a key frame leaves on the device.

    Attributes:
        noise: of its raw ToF samples, if it had any.
        tof_offset: the calibration's.
        bounds: on a later frame's `Stillness`.
    """

    views: DeviceViews
    calibration: CalibrationResult | None
    noise: Tensor | None
    tof_offset: Tensor | None
    bounds: Tensor


def hold(frame: Frame, fused: Fused) -> tuple[HeldPlan, Held] | None:
    """Makes a fused frame a key frame, if it can be one. This reads the device."""
    calibration, plan = fused.calibration, frame.plan
    if calibration and not calibration.accepted:
        return None
    observations = back_project_tof(frame, decode_tof(frame))
    rectified = observations.rectify(calibration, plan)
    pair, hints = for_replay(*pair_and_hints(rectified, observations.unambiguous_range, plan), plan)
    assert pair.disparity_range is not None
    wrapped = tof_hints(rectified, plan.scope("without unwrapping"))
    if frame.raw_tof is not None and not (hints and wrapped):
        return None
    moved = (hints.disparity != wrapped.disparity).float().mean() if hints and wrapped else 0

    disparity_range = with_spare_candidates(pair.disparity_range)
    stillness = Stillness.of(pair.with_range(disparity_range), rectified.coarse, hints)
    bounds = stillness.bounds(frame.rig.camera("main").floating)
    if bounds is None or not stillness.is_within(bounds):
        return None
    typical, unwraps = (
        hints.typical_disparity if hints else None,
        bool(moved > _MAX_UNWRAPPED_SHARE),
    )
    is_metric = bool(calibration and calibration.metric)
    noise, offset = (
        measure_noise(frame.raw_tof, frame.rig),
        calibration.tof_offset if calibration else None,
    )
    return (
        HeldPlan(
            rectified.layout, disparity_range, typical, unwraps, fused.may_conflict, is_metric
        ),
        Held(rectified.views, calibration, noise, offset, bounds),
    )


def execute_held(frame: Frame, key: HeldPlan, held: Held) -> tuple[Fused, Tensor] | None:
    """`execute` under a key frame's calibration, and a 0-d bool: whether that fits the frame.

    It stops and returns None as soon as the host knows that it does not.
    """
    # Only the search for conflicts needs the confident points.
    observations = back_project_tof(frame, decode_tof(frame, held.noise), key.may_conflict)
    with frame.timing("rectification"):
        points = observations.points
        if points and held.tof_offset is not None:
            points = replace(points, distance=points.distance - held.tof_offset)
        rectified = observations.resample(key.layout, held.views, points)
    with frame.timing("checks"):
        pair, hints = _model_inputs(frame, rectified, key, observations.unambiguous_range)
        if frame.raw_tof is not None and hints is None:
            return None
        fits = Stillness.of(pair, rectified.coarse, hints).is_within(held.bounds)
        if not (frame.plan.is_deferred or fits):
            return None
    hypothesis = Hypothesis(observations, held.calibration, rectified)
    selection = SensorSelection(may_conflict=key.may_conflict, bounds=held.bounds)
    return match_and_reproject(frame, hypothesis, selection, pair, hints), fits


def _model_inputs(
    frame: Frame, rectified: Rectified, key: HeldPlan, period: float
) -> tuple[Pair, Hints | None]:
    layout, views, pair, _, points = rectified
    if points and key.unwraps:
        points = unwrap_with_stereo(
            points, period, layout, views, pair, key.disparity_range, frame.plan
        )
    hints = tof_hints(rectified._replace(points=points), frame.plan)
    if hints:
        hints = replace(hints, typical_disparity=key.typical_disparity)
    return pair.with_range(key.disparity_range), hints


class KeyFrames:
    """Keeps the key frame, and decides when to try for a new one."""

    def __init__(self) -> None:
        self._key: tuple[HeldPlan, Held] | None = None
        self._signature: Hashable = None
        # A first frame makes no attempt, since it is often the only one.
        self._age, self._pause, self._frames_to_wait = 0, 0, 1

    def key_for(self, signature: Hashable) -> tuple[HeldPlan, Held] | None:
        """The key frame for the next frame, whose inputs must have the same `signature`."""
        if signature != self._signature or self._age == _MAX_HELD_FRAMES:
            self._key = None
        return self._key

    def report(self, has_fitted: bool) -> None:
        """Takes note of whether the key frame fitted the last frame."""
        self._age += has_fitted
        if not has_fitted:
            self._give_up()

    def offer(self, signature: Hashable, make: Callable[[], tuple[HeldPlan, Held] | None]) -> None:
        """Takes a frame on which all sensors agreed, which `make` turns into a key frame."""
        if self._frames_to_wait:
            self._frames_to_wait -= 1
            return
        self._key, self._signature, self._age = make(), signature, 0
        if self._key is None:
            self._give_up()

    def _give_up(self) -> None:
        was_worthwhile = self._age >= _WORTHWHILE_FRAMES
        self._pause = 0 if was_worthwhile else min(max(2 * self._pause, 1), _MAX_PAUSE)
        self._key, self._frames_to_wait = None, self._pause
