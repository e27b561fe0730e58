"""Guided ToF upsampling, for when there is no second image or no calibration to match it with."""

import torch
from torch import Tensor

from ffx import ops
from ffx.fusion.model_inputs import visible
from ffx.geometry import Camera
from ffx.guided import COLOUR_SCALE, Guide, fill_gaps, power_of_two_below, rasterise, upsample
from ffx.tof_points import TofPoints

#: Depths within this share of each other count as one surface.
_TOLERANCE = 0.025


def upsample_tof(points: TofPoints, camera: Camera, image: Tensor) -> tuple[Tensor, Tensor]:
    """Depth and confidence on the camera's pixels. Where ToF saw nothing, confidence is zero."""
    in_camera = points.seen_from(camera)
    xy, depth = camera.project(in_camera), in_camera[:, 2]
    pitch = max(points.pitch * camera.focal, 1.0)
    kept = visible(xy, 1 / depth, camera.size, pitch)
    if len(kept) == 0:
        raise ValueError("no usable ToF pixel lies in the main camera's view")

    guide, cell = Guide(image), power_of_two_below(pitch)
    values = torch.stack([depth.log(), points.confidence])[:, kept]
    log_depth, weight = rasterise(xy[kept], -values[0], values, guide.shape(cell), cell)
    filled, support = ops.guided_median(
        log_depth, weight, guide.colour(cell), 2, 1, COLOUR_SCALE, _TOLERANCE
    )
    weight = (support * (pitch / cell) ** 2).clamp_max(1)
    # A gap beside a near thing is mostly its shadow, on whatever lies behind.
    filled = -ops.fill_background(-filled, weight, min(filled.shape[1] // 16, 4096))
    log_depth, confidence = upsample(fill_gaps(filled), weight, guide, cell, 1, _TOLERANCE)
    return log_depth.exp_(), confidence
