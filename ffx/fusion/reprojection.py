"""From a model's disparity in the rectified view to depth on the main camera's own pixels."""

from torch import Tensor

from ffx.calibration.hypothesis import Hypothesis
from ffx.fusion.confidence import depth_confidence, penalise_conflicts
from ffx.fusion.frame import Frame
from ffx.fusion.sensor_selection import SensorSelection
from ffx.image.filters import upsample
from ffx.models import Match, Pair
from ffx.models.planar import DEPTH_TOLERANCE, ShrunkMatch
from ffx.ops.fused import relative_probability

# These are round values; none is derived or taken from a paper.
#: Points with a smaller disparity, in pixels, are put at this one's depth, and not at infinity.
_MIN_DISPARITY = 0.1
#: Resampling does not blend across a step in disparity of more than this share of the largest
#: disparity, nor of more than so many pixels.
_MAX_BLEND_SHARE, _MAX_BLEND_PIXELS = 0.05, 1
#: Stands in for a disparity range that is not known. It gives the largest of those steps.
_UNKNOWN_RANGE = 0, 20


def reproject_to_main(
    frame: Frame,
    hypothesis: Hypothesis,
    selection: SensorSelection,
    pair: Pair,
    match: Match | ShrunkMatch,
) -> tuple[Tensor, Tensor]:
    """Depth in metres and its confidence, both (H, W).

    A shrunk match is resampled at its own size, and then enlarged along main's own image. The other
    order would cost more, and would move each edge by up to half a pixel.
    """
    layout, views = hypothesis.rectified.layout, hypothesis.rectified.views
    factor = match.factor if isinstance(match, ShrunkMatch) else 1
    low, high = (max(d, _MIN_DISPARITY) / factor for d in pair.disparity_range or _UNKNOWN_RANGE)
    disparity = match.disparity.clamp_min(low)

    calibration = hypothesis.calibration
    uncertainty = calibration.statistics.uncertainty[None] if calibration else None
    if uncertainty is not None and factor > 1:
        uncertainty = uncertainty / factor
    if isinstance(match, ShrunkMatch):
        confidence = relative_probability(disparity, *match.error, uncertainty, DEPTH_TOLERANCE)
    else:
        confidence = depth_confidence(disparity, match.confidence, uncertainty)
    if selection.may_conflict:
        confidence = penalise_conflicts(confidence, hypothesis)
    if selection.confidence_scale < 1:
        confidence *= selection.confidence_scale

    max_step = min(_MAX_BLEND_SHARE * high, _MAX_BLEND_PIXELS) * factor / layout.focal_baseline
    focal_baseline = views.focal_baseline if factor == 1 else views.focal_baseline / factor
    inverse_depth = disparity.div_(focal_baseline)
    depth, confidence = views.main.shrunk(factor).depth_on_camera(
        inverse_depth, confidence, max_step
    )
    if not isinstance(match, ShrunkMatch) or factor == 1:
        return depth, confidence
    inverse_depth, confidence = upsample(
        depth.reciprocal_(), confidence, frame.photo, factor, 1, max_step, match.refiner
    )
    return inverse_depth.reciprocal_(), confidence
