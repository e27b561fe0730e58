"""The one place that decides, from a frame's consistency metrics, which sensors its depth uses.

Every frame's metrics are measured on the device, and compared there with limits. Only a frame
that falls outside them comes to `select_sensors`, on the host.
"""

import math
import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from ffx.calibration.consistency import ConsistencyMetrics, textured_share
from ffx.calibration.hypothesis import MIN_TEXTURED_SHARE, Hypothesis
from ffx.calibration.limits import LIMITS, TOF_DISTANCE_METRICS, Limit, failed_checks
from ffx.calibration.observations import main_optics
from ffx.calibration.photo_edges import ProjectedTof
from ffx.calibration.photo_search import search_edges
from ffx.calibration.report import AMBIGUOUS_WRAP, MAX_WRAP_AMBIGUITY
from ffx.calibration.rows import TYPICAL_ROW_ERROR, UnrectifiedWarning
from ffx.calibration.search import HypothesisSearch
from ffx.core.plan import NO_PLAN, Plan
from ffx.fusion import diagnosis
from ffx.geometry import Rig
from ffx.geometry.camera import angle_between
from ffx.image.pyramid import ImagePyramid
from ffx.tof import TofFrame
from ffx.tof.decoding import raise_if_inconsistent
from ffx.tof.inputs import TofData
from ffx.tof.points import TofPoints

Source = Literal["stereo+tof", "stereo", "tof", "none"]

EMPTY_TOF, _CORRUPT = "the ToF frame is empty", "the ToF frame is corrupt"
_STEREO_MISLED = (
    "stereo disagrees with a ToF frame whose edges are the photo's: reflections may have misled it"
)
#: Below this `tof_agreement`, a frame is searched for regions where ToF and stereo conflict. The
#: benchmark's snapshots of real images all lie above it, so such frames are spared that work.
_CONFLICT_FREE_AGREEMENT = 0.9
#: Scales the confidence if ToF contradicts stereo and never agreed with it: either may be wrong.
_UNCONFIRMED_CONFIDENCE = 0.5
#: A drifted camera whose fit moves it by under half the typical row error may be back in place.
#: The slack is a round value.
_DRIFT_LIMIT = Limit(low=TYPICAL_ROW_ERROR / 2, slack=0.1)
#: Wrong distances also misplace the ToF's points in main's view, since their parallax is wrong.
_TOF_FAULT_METRICS = TOF_DISTANCE_METRICS | {"tof_misalignment"}
#: The metrics that need no stereo match.
_TOF_ONLY_METRICS = "tof_consistent", "tof_in_view"


@dataclass(frozen=True)
class History:
    """What a stream's earlier frames established.

    Attributes:
        rig: with the ToF camera's pose as it was last refined.
        drifted: whether a main camera that does not float is being calibrated on each frame.
        far: whether the scene lies so far beyond the ToF's range that stereo must unwrap it first.
        tracking: whether a frame has been calibrated, so that the next can start from it.
        images_agreed, tof_agreed: whether these sensors have ever passed their checks. If so, the
            rig is right, and a failure is temporary.
    """

    rig: Rig
    drifted: bool = False
    far: bool = False
    tracking: bool = False
    images_agreed: bool = False
    tof_agreed: bool = False

    @property
    def plan_key(self) -> Hashable:
        """The part of it that a stream's plan depends on."""
        return self.rig, self.drifted, self.far


@dataclass(frozen=True, eq=False)
class SensorSelection:
    """Which sensors a frame's depth uses, and for which later frames the same choice holds.

    Attributes:
        use_stereo, use_tof: which sensors passed their checks.
        reason: why one is left out, or what was corrected.
        tof_checked: whether stereo was able to confirm the ToF's distances.
        confidence_scale: a factor on the confidence.
        may_conflict: whether ToF and stereo may contradict each other in some regions.
        hypothesis: the calibration to use, if it is not the frame's own first one.
        bounds: (2, metrics), the minimum and maximum of each metric within which later frames get
            the same selection. None if each frame must be judged afresh.
        blank: (2,), whether main and wide are blank, where that is why stereo is left out.
    """

    use_stereo: bool = True
    use_tof: bool = True
    reason: str = ""
    tof_checked: bool = False
    confidence_scale: float = 1.0
    may_conflict: bool = False
    hypothesis: Hypothesis | None = None
    bounds: Tensor | None = None
    blank: Tensor | None = None

    def applies_to(self, hypothesis: Hypothesis, metric_values: Tensor) -> Tensor:
        """0-d bool: whether this selection holds for a later frame. Nothing is read on the host."""
        if self.bounds is None:
            return metric_values.new_zeros((), dtype=torch.bool)
        low, high = self.bounds
        within = ~((metric_values < low) | (metric_values > high)).any()  # NaN counts as within
        if self.blank is None:
            return within
        blank = textured_share(hypothesis.rectified) < MIN_TEXTURED_SHARE
        return within & (blank == self.blank).all()


def select_sensors(
    first: Hypothesis,
    metric_values: Tensor,
    history: History,
    search: Callable[[], HypothesisSearch],
    raw_tof: TofData | None,
) -> SensorSelection:
    """Uses all the sensors if some calibration makes them agree, and otherwise leaves one out.

    Args:
        first, metric_values: the frame under its own calibration, and its `ConsistencyMetrics`.
        search: starts the search for a better calibration. It is called only if a check fails.
        raw_tof: the ToF data as it was given, so that it can be decoded in other ways.

    Raises:
        ValueError: if the data contradicts a rig that no earlier frame has confirmed.
    """
    metrics, limits = ConsistencyMetrics(*metric_values.tolist()), LIMITS
    if history.drifted:
        # A frame that came late looks like drift, and must not leave the rig moved for good.
        limits = limits | {"shift": _DRIFT_LIMIT}
    if not failed_checks(metrics, limits):
        return _all_agree(limits, metric_values, history)

    found = search()
    best = found.joint
    # A mistake in the rig can pass for drift or a lens shift, so even a valid fit may hide one.
    symptoms = (first.failed_checks | best.failed_checks) & _TOF_FAULT_METRICS
    suspicious = not best.is_valid or found.departs_from_rig or symptoms
    if suspicious and raw_tof is not None and not history.tof_agreed and found.stereo.images_match:
        diagnosis.refuse_wrong_tof(found, raw_tof)

    # A lens shift can make a stale ToF frame half fit, but the lens more likely did not move.
    is_weak = "tof_overlap" in best.failed_checks or (best.is_far and not history.far)
    half_fits = history.tof_agreed and is_weak and best.calibration is not None
    if not best.is_valid or (half_fits and best.is_chance_shift_of(found.stereo)):
        if found.stereo.images_match:
            return _with_one_sensor(found, history)
        return _without_stereo(first, found.stereo, metric_values, history, raw_tof)
    if best is first:
        widened = {name: limits[name].widened_to(v) for name, v in metrics._asdict().items()}
        return _all_agree(widened, metric_values, history)
    agreement = best.metrics.tof_agreement
    remarks = _wrap_remark(best.metrics), tof_correction(history.rig, best.observations.rig)
    return SensorSelection(
        reason="; and ".join(filter(None, remarks)),
        tof_checked=agreement > 0,
        may_conflict=agreement < _CONFLICT_FREE_AGREEMENT,
        hypothesis=best,
    )


def _with_one_sensor(found: HypothesisSearch, history: History) -> SensorSelection:
    """Picks stereo or ToF, when the images match but no calibration makes ToF agree with them."""
    # Until ToF has fixed a floating lens's shift along the baseline, stereo alone has no scale.
    lacks_scale = history.rig.camera("main").floating and not history.tof_agreed
    if lacks_scale and found.is_sparse:
        return SensorSelection(
            use_stereo=False, reason="too little texture lies where the ToF sees"
        )
    if lacks_scale and _photo_confirms_tof(found):
        return SensorSelection(
            use_stereo=False,
            reason=_STEREO_MISLED,
            confidence_scale=_UNCONFIRMED_CONFIDENCE,
            hypothesis=found.stereo,
        )
    scale = 1.0 if history.tof_agreed else _UNCONFIRMED_CONFIDENCE
    return SensorSelection(
        use_tof=False,
        reason=_tof_failure(found.joint),
        confidence_scale=scale,
        hypothesis=found.stereo,
    )


def _photo_confirms_tof(found: HypothesisSearch) -> bool:
    """Whether the ToF frame's depth edges lie on main's, under some shift of the lens."""
    observations, rig = found.observations, found.observations.rig
    if observations.points is None or found.joint.failed_checks & set(_TOF_ONLY_METRICS):
        return False
    optics = main_optics(rig, found.stereo.calibration, observations.main.device, NO_PLAN)
    photo = ImagePyramid(observations.main)
    projected = ProjectedTof.from_points(observations.points, rig.camera("main"), optics, photo)
    edges = search_edges(projected, observations.unambiguous_range)
    return edges.aligned or edges.camera is not None


def _all_agree(
    limits: dict[str, Limit], metric_values: Tensor, history: History
) -> SensorSelection:
    """Selects every sensor, for this frame and for later ones whose metrics stay in `limits`."""
    metrics = ConsistencyMetrics(*metric_values.tolist())
    agreement, wraps, reason = metrics.tof_agreement, metrics.tof_wraps, _wrap_remark(metrics)
    checked, may_conflict = agreement > 0, agreement < _CONFLICT_FREE_AGREEMENT
    if not (checked or history.tof_agreed):
        # The first frame in which ToF can be checked is judged afresh, so that the history knows.
        limits = limits | {"tof_agreement": Limit(low=math.inf)}
    elif not may_conflict:
        limits = limits | {"tof_agreement": Limit(low=_CONFLICT_FREE_AGREEMENT)}
    if not LIMITS["tof_wraps"].allows(wraps):
        # The scan confirmed only these wraps. Fewer may mean that a later fit has slipped by one.
        slack = LIMITS["tof_wraps"].slack
        limits = limits | {"tof_wraps": Limit(wraps - slack, wraps + slack)}
    # The reason must be true of every frame that it is given for.
    ambiguity = Limit(low=MAX_WRAP_AMBIGUITY) if reason else LIMITS["wrap_ambiguity"]
    bounds = _bounds(limits | {"wrap_ambiguity": ambiguity}, metric_values)
    return SensorSelection(
        reason=reason, tof_checked=checked, may_conflict=may_conflict, bounds=bounds
    )


def _wrap_remark(metrics: ConsistencyMetrics) -> str:
    return AMBIGUOUS_WRAP if metrics.wrap_ambiguity > MAX_WRAP_AMBIGUITY else ""


def check_tof_alone(
    frame: TofFrame, points: TofPoints, raw_tof: TofData, history: History, plan: Plan
) -> str:
    """For a frame with no wide image: why its ToF cannot be used; empty if it can."""
    if not history.tof_agreed:
        # This reads the frame on the host, so it is done only when a plan is made.
        plan.decide("ToF fits its rig", lambda: raise_if_inconsistent(frame, raw_tof, history.rig))
    if frame.consistent is not None and not plan.branch("ToF is consistent", frame.consistent):
        return _CORRUPT
    is_empty = plan.branch("ToF is empty", points.count() == 0)
    return EMPTY_TOF if is_empty and history.tof_agreed else ""


def _without_stereo(
    first: Hypothesis,
    stereo: Hypothesis,
    metric_values: Tensor,
    history: History,
    raw_tof: TofData | None,
) -> SensorSelection:
    """For images that do not match. It raises instead if the rig is unconfirmed and to blame."""
    metrics = ConsistencyMetrics(*metric_values.tolist())
    use_tof = raw_tof is not None and not failed_checks(metrics) & set(_TOF_ONLY_METRICS)
    shares = zip(("main", "wide"), first.textured_share, strict=True)
    blank = [name for name, share in shares if share < MIN_TEXTURED_SHARE]
    if not (blank or history.images_agreed):
        diagnosis.refuse_wrong_cameras(
            stereo, first.observations if use_tof else stereo.observations
        )
    if raw_tof is not None and not (use_tof or history.tof_agreed):
        diagnosis.refuse_unusable_tof(first, raw_tof)

    if len(blank) == 2:
        reason = "too little texture is seen by both cameras"
    else:
        reason = "the main and wide images do not match: one may be late, or of another scene"
        if blank:
            reason = f"the {blank[0]} image is blank: its camera may be covered"
        warnings.warn(reason, UnrectifiedWarning, stacklevel=2)
    if raw_tof is not None and not use_tof:
        reason += f"; and {_tof_failure(first)}"
    selection = SensorSelection(use_stereo=False, use_tof=use_tof, reason=reason)
    if not blank or (raw_tof is not None and not use_tof):
        return selection

    # While a camera stays blank there is nothing to search for, so a stream keeps this choice.
    limits = {name: LIMITS[name] if name in _TOF_ONLY_METRICS else Limit() for name in LIMITS}
    limits["matches"] = Limit(high=metrics.matches + LIMITS["matches"].slack)
    is_blank = metric_values.new_tensor(first.textured_share) < MIN_TEXTURED_SHARE
    return replace(selection, bounds=_bounds(limits, metric_values), blank=is_blank)


def _bounds(limits: dict[str, Limit], metric_values: Tensor) -> Tensor:
    """(2, metrics): each metric's minimum and maximum, on the device of `metric_values`."""
    ends = [(limits[name].low, limits[name].high) for name in ConsistencyMetrics._fields]
    return metric_values.new_tensor(ends).T.contiguous()


def _tof_failure(hypothesis: Hypothesis) -> str:
    if "tof_consistent" in hypothesis.failed_checks:
        return _CORRUPT
    if "tof_in_view" in hypothesis.failed_checks:
        return "the ToF frame shows nothing in main's view"
    reason = "the ToF frame disagrees with stereo: it may be late, or of another scene"
    observations = hypothesis.observations
    if observations.rig.camera("main").floating and observations.unambiguous_range < math.inf:
        reason += ", or the scene may lie too far beyond its unambiguous range"
    return reason


def tof_correction(before: Rig, after: Rig) -> str:
    """Says how far the ToF camera was rotated; empty if it was not."""
    if before.tof is after.tof:
        return ""
    angle = angle_between(before.camera("tof"), after.camera("tof"))
    return f"the ToF camera's pose was corrected by {angle:.1f}°"
