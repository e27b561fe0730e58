"""Guided ToF upsampling, for when there is no second image or no calibration to match it with."""

import torch
from torch import Tensor

from ffx import ops
from ffx.calibration.photo_edges import ProjectedTof
from ffx.core.plan import Plan
from ffx.image.filters import COLOUR_SCALE, fill_gaps, fill_shadows, upsample
from ffx.image.pyramid import power_of_two_below
from ffx.models import Hints, Planar, StereoModel
from ffx.ops.fused import rasterise
from ffx.ops.fused.points import padded_points, visible
from ffx.tof.points import NO_TOF_IN_VIEW

#: Depths within this share of each other count as one surface. It is a round value.
_TOLERANCE = 0.025


def upsample_tof(projected: ProjectedTof, model: StereoModel, plan: Plan) -> tuple[Tensor, Tensor]:
    """Depth and confidence on the photo's pixels. Where ToF saw nothing, confidence is zero.

    Of the models, only `planar` works without a second image. For the others, filters do the job.
    """
    points, camera, xy, depth = projected.points, projected.main, projected.xy, projected.depth
    pitch = max(points.pitch * camera.focal, 1.0)
    kept = visible(xy, 1 / depth, camera.size, pitch)
    if not plan.branch("main sees ToF", kept.any()):
        raise ValueError(NO_TOF_IN_VIEW)
    if not isinstance(model, Planar):
        return _upsample_by_filters(projected, kept, pitch)
    values = 1 / depth, points.sigma / (depth * points.distance), points.confidence
    xy, inverse_depth, sigma, confidence = padded_points(kept, xy, *values)
    return model.upsample_hints(projected.photo, Hints(xy, inverse_depth, sigma, confidence, pitch))


def _upsample_by_filters(
    projected: ProjectedTof, kept: Tensor, pitch: float
) -> tuple[Tensor, Tensor]:
    points, xy, depth = projected.points, projected.xy, projected.depth
    # Each cell takes its nearest point. In log depth, one tolerance serves at every distance.
    pyramid, cell = projected.photo, power_of_two_below(pitch)
    point_log_depth = depth.log()
    values = torch.stack([point_log_depth, points.confidence])
    xy = xy.where(kept[:, None], torch.nan)
    log_depth, weight = rasterise(xy, -point_log_depth, values, *pyramid.shape(cell), cell)
    filled, support = ops.guided_median(
        log_depth,
        weight,
        pyramid.colour(cell),
        radius=2,
        spacing=1,
        colour_scale=COLOUR_SCALE,
        tolerance=_TOLERANCE,
    )
    # Only (cell / pitch)² of the cells hold a point, so that much support is full support.
    weight = (support * (pitch / cell) ** 2).clamp_max(1)
    filled = fill_shadows(filled, weight)
    log_depth, confidence = upsample(fill_gaps(filled), weight, pyramid, cell, 1, _TOLERANCE)
    return log_depth.exp_(), confidence
