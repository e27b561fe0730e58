"""Upsampling of a registered depth map by the network of `planar`."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ffx.geometry.lens import pixel_grid
from ffx.image.pyramid import ImagePyramid
from ffx.models import Hints, Planar
from ffx.upsampling.registered import remove_outliers

#: The median absolute second difference of white noise, in its standard deviations: 0.6745·√6.
_SECOND_DIFFERENCE_GAIN = 1.652


def upsample_by_network(
    depth: Tensor, confidence: Tensor, guide: ImagePyramid, model: Planar
) -> tuple[Tensor, Tensor]:
    """Depth and confidence on the guide's pixels, from maps (h, w) that span the same view.

    Pixels of `depth` without confidence are holes. They are filled, and still have no confidence.
    """
    known = remove_outliers(confidence > 0)
    depth, probability = model.upsample_hints(
        guide, registered_hints(depth, confidence * known, guide.shape(1))
    )
    known = functional.interpolate(known.byte()[None, None], guide.shape(1), mode="nearest-exact")
    return depth, probability.mul_(known[0, 0])


def registered_hints(depth: Tensor, confidence: Tensor, photo_shape: tuple[int, int]) -> Hints:
    """The pixels of a map (h, w) that have confidence, with inverse depth as their disparity.

    The map spans the same view as a photo of this (height, width).
    """
    height, width = depth.shape
    scale_y, scale_x = photo_shape[0] / height, photo_shape[1] / width
    xy = (pixel_grid(height, width, depth.device) + 0.5) * depth.new_tensor(
        [scale_x, scale_y]
    ) - 0.5
    known = confidence > 0
    inverse_depth = depth[known].reciprocal()
    sigma = inverse_depth * _relative_noise(depth.log().where(known, math.nan))
    return Hints(xy[known], inverse_depth, sigma, confidence[known], max(scale_x, scale_y, 1))


def _relative_noise(log_depth: Tensor) -> Tensor:
    """The noise's standard deviation as a share of the depth. The median ignores the edges."""
    curvature = torch.cat([log_depth.diff(2, axis).flatten() for axis in (0, 1)])
    return curvature.abs().nanmedian().nan_to_num(0) / _SECOND_DIFFERENCE_GAIN
