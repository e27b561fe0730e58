"""The stages from one frame to depth. They read the device only through the frame's plan."""

import math

from torch import Tensor

from ffx.calibration.consistency import measure_consistency
from ffx.calibration.control_points import SearchWindow
from ffx.calibration.hypothesis import Hypothesis, calibrate_by_wrap_scan
from ffx.calibration.observations import Observations, main_optics
from ffx.calibration.online import refine_calibration
from ffx.calibration.report import CalibrationResult
from ffx.calibration.search import HypothesisSearch
from ffx.fusion.fallbacks import fuse_without_stereo, fuse_without_wide
from ffx.fusion.frame import Frame, Fused
from ffx.fusion.model_inputs import for_replay, pair_and_hints
from ffx.fusion.reprojection import reproject_to_main
from ffx.fusion.sensor_selection import EMPTY_TOF, History, SensorSelection, select_sensors
from ffx.fusion.temporal import DepthHistory, steady
from ffx.models import Hints, Match, Pair, Planar
from ffx.models.late_fusion import match_with_tof
from ffx.models.planar import ShrunkMatch
from ffx.rectification import Rectification
from ffx.tof import TofFrame
from ffx.tof.decoding import decode_frame
from ffx.tof.points import usable_points


def execute(frame: Frame) -> Fused:
    """The whole pipeline, after FloatingFusion (Meuleman et al., ECCV 2022)."""
    # Decode ToF: demodulation, phase unwrapping between the frequencies, and confidence.
    tof = decode_tof(frame)
    if frame.wide is None:
        return fuse_without_wide(frame, tof)
    observations = back_project_tof(frame, tof)

    # Calibrate the floating main camera against ToF and the wide camera, and rectify the pair.
    calibration = _calibrate(frame, observations)
    hypothesis = _rectify(frame, observations, calibration)

    # Check that the sensors agree. If not, search for a better calibration, or leave one out.
    selection = _check_sensors(frame, hypothesis)
    if not selection.use_stereo:
        return fuse_without_stereo(frame, hypothesis, selection)
    hypothesis = selection.hypothesis or hypothesis

    # ToF points, unwrapped further by stereo, become hints in the cost volume.
    fused = match_and_reproject(frame, hypothesis, selection, *_model_inputs(frame, hypothesis))
    return (
        fused._replace(prior=fused.calibration.next_prior(frame.prior))
        if fused.calibration
        else fused
    )


def match_and_reproject(
    frame: Frame,
    hypothesis: Hypothesis,
    selection: SensorSelection,
    pair: Pair,
    hints: Hints | None,
) -> Fused:
    """Matches the pair, and turns its disparity into depth on main's own grid."""
    match = _match(frame, pair, hints)
    with frame.timing("reprojection"):
        depth, confidence = reproject_to_main(frame, hypothesis, selection, pair, match)
    return _result(frame, hypothesis, selection, depth, confidence, used_tof=hints is not None)


def steady_in_time(frame: Frame, fused: Fused, history: DepthHistory | None) -> Fused:
    """Filters the result of `execute` with the stream's earlier ones."""
    with frame.timing("temporal"):
        main = fused.optics or main_optics(
            frame.rig, fused.calibration, frame.main.device, frame.plan
        )
        used_tof = "tof" in fused.source
        if fused.history.rig is not frame.rig:
            history = None  # the earlier depth was made with a rig that has just been corrected
        depth, confidence, history = steady(
            fused.depth,
            fused.confidence,
            frame.photo,
            main.lens,
            history,
            main.fisheye,
            used_tof,
            frame.plan,
        )
        if fused.reason:
            # A frame that failed its checks, so that none of it is trusted, leaves no trace.
            history.discard_unless(fused.confidence.amax() > 0)
    return fused._replace(depth=depth, confidence=confidence, depth_history=history)


def execute_until_matching(frame: Frame) -> tuple[Rectification, Pair, Hints | None]:
    """The rectified views, and what a model would be given. A fixed rig is taken as it is."""
    observations = back_project_tof(frame, decode_tof(frame))
    hypothesis = _rectify(frame, observations, _calibrate(frame, observations))
    if frame.rig.camera("main").floating:
        selection = _check_sensors(frame, hypothesis)
        # A pair whose rows line up is worth training on, even if its depth would come from ToF.
        if not (selection.use_stereo or selection.hypothesis):
            raise ValueError(selection.reason)
        hypothesis = selection.hypothesis or hypothesis
    pair, hints = _model_inputs(frame, hypothesis)
    return hypothesis.rectified.layout, pair, hints.without_padding() if hints else None


def decode_tof(frame: Frame, noise: Tensor | None = None) -> TofFrame | None:
    if frame.raw_tof is None:
        return None
    with frame.timing("tof"):
        scale = frame.settings.amplitude_scale
        return decode_frame(frame.raw_tof, frame.rig, scale, frame.plan, noise)


def back_project_tof(
    frame: Frame, tof: TofFrame | None, with_confident: bool = True
) -> Observations:
    """The two images, with the ToF frame as 3D points."""
    assert frame.wide is not None
    if tof is None:
        return Observations(frame.rig, frame.main, frame.wide)
    with frame.timing("tof"):
        if with_confident:
            return Observations.from_sensors(frame.rig, frame.main, frame.wide, tof, frame.plan)
        points = usable_points(tof, frame.rig, frame.plan)
        return Observations(frame.rig, frame.main, frame.wide, tof, points)


def _calibrate(frame: Frame, observations: Observations) -> CalibrationResult | None:
    """Online calibration of the main camera; None if it neither floats nor has drifted."""
    history, prior, plan, window = frame.history, frame.prior, frame.plan, SearchWindow()
    if not (frame.rig.camera("main").floating or history.drifted):
        return None
    with frame.timing("calibration"):
        if not (history.far and observations.unambiguous_range < math.inf):
            return refine_calibration(observations, prior, window, history.tracking, plan)
        # A far scene's ToF is of no use until stereo has unwrapped it, so the rows come first.
        row_aligned = Hypothesis.from_fit(
            observations.without_tof(), prior, window, history.tracking, plan.scope("images alone")
        )
        return calibrate_by_wrap_scan(observations, row_aligned, prior, plan)


def _rectify(
    frame: Frame, observations: Observations, calibration: CalibrationResult | None
) -> Hypothesis:
    with frame.timing("rectification"):
        return Hypothesis(observations, calibration, observations.rectify(calibration, frame.plan))


def _check_sensors(frame: Frame, first: Hypothesis) -> SensorSelection:
    def search() -> HypothesisSearch:
        return HypothesisSearch(first, frame.settings.rig, frame.prior, frame.settings.repair)

    with frame.timing("checks"):
        metric_values = measure_consistency(first.observations, first.rectified, first.calibration)
        return frame.plan.decide(
            "sensor selection",
            lambda: select_sensors(first, metric_values, frame.history, search, frame.raw_tof),
            lambda selection: selection.applies_to(first, metric_values),
        )


def _model_inputs(frame: Frame, hypothesis: Hypothesis) -> tuple[Pair, Hints | None]:
    with frame.timing("matching"):
        unambiguous_range = hypothesis.observations.unambiguous_range
        return pair_and_hints(hypothesis.rectified, unambiguous_range, frame.plan)


def _match(frame: Frame, pair: Pair, hints: Hints | None) -> Match | ShrunkMatch:
    model = frame.settings.model
    with frame.timing("matching"):
        if frame.settings.replayable:
            pair, hints = for_replay(pair, hints, frame.plan)
        elif hints:
            hints = hints.without_padding()
        if isinstance(model, Planar):
            return model.match_shrunk(pair, hints)
        return match_with_tof(model, pair, hints)


def _result(
    frame: Frame,
    hypothesis: Hypothesis,
    selection: SensorSelection,
    depth: Tensor,
    confidence: Tensor,
    used_tof: bool,
) -> Fused:
    """Adds which sensors the depth came from, and the state that the next frame starts from."""
    calibration, earlier = hypothesis.calibration, frame.history
    history = History(
        hypothesis.observations.rig if selection.use_tof else frame.rig,
        drifted=calibration is not None and not frame.rig.camera("main").floating,
        far=hypothesis.is_far if calibration and calibration.metric else earlier.far,
        tracking=calibration is not None,
        images_agreed=True,
        tof_agreed=earlier.tof_agreed or selection.tof_checked,
    )
    is_tof_empty = frame.raw_tof is not None and not used_tof
    return Fused(
        depth,
        confidence,
        source="stereo+tof" if used_tof else "stereo",
        reason=selection.reason or (EMPTY_TOF if is_tof_empty else ""),
        calibration=calibration,
        history=history,
        prior=frame.prior,
        repeatable=selection.bounds is not None,
        may_conflict=selection.may_conflict,
        optics=hypothesis.rectified.views.main.camera,
    )
