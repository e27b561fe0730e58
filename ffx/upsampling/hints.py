"""A registered depth map as the hints that a network takes."""

import math

import torch
from torch import Tensor

from ffx.geometry.lens import pixel_grid
from ffx.models import Hints

#: The median absolute second difference of white noise, in its standard deviations: 0.6745·√6.
_SECOND_DIFFERENCE_GAIN = 1.652


def registered_hints(depth: Tensor, confidence: Tensor, photo_shape: tuple[int, int]) -> Hints:
    """The pixels of a map (h, w) that have confidence, with inverse depth as their disparity.

    The map spans the same view as a photo of this (height, width).
    """
    scale_y, scale_x = (big / small for big, small in zip(photo_shape, depth.shape, strict=True))
    xy = (pixel_grid(*depth.shape, depth.device) + 0.5) * depth.new_tensor([scale_x, scale_y]) - 0.5
    known = confidence > 0
    inverse_depth = depth[known].reciprocal()
    sigma = inverse_depth * _relative_noise(depth.log().where(known, math.nan))
    return Hints(xy[known], inverse_depth, sigma, confidence[known], max(scale_x, scale_y, 1))


def _relative_noise(log_depth: Tensor) -> Tensor:
    """The noise's standard deviation as a share of the depth. The median ignores the edges."""
    curvature = torch.cat([log_depth.diff(2, axis).flatten() for axis in (0, 1)])
    return curvature.abs().nanmedian().nan_to_num(0) / _SECOND_DIFFERENCE_GAIN
