"""The network's input for one photo with depth points, where there is no second image to match."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from ffx.core.grids import repeat_pixels
from ffx.image.filters import fill_gaps, fill_shadows
from ffx.image.pyramid import ImagePyramid
from ffx.models.interface import Hints
from ffx.models.lite.evidence import Evidence, tof_log_sigma
from ffx.models.sgm import TofMaps

#: With no baseline, inverse depth is scaled to this median. A disparity unit is then 1.25% of the
#: typical depth, about a ToF sensor's noise. A round value, which training fixes.
TYPICAL_DISPARITY = 80.0
#: A cell of the interpolation's grid is empty below this total weight.
_MIN_WEIGHT = 1e-3


def gather_photo_evidence(
    photo: ImagePyramid, hints: Hints, factor: int = 1
) -> tuple[Evidence, Tensor]:
    """A batch of one for the photo shrunk by `factor`, and its unit (0-d) in the hints' scale.

    In place of the filtered and the raw SGM, it has the hints upsampled along the photo's edges and
    the hints interpolated linearly. The right image is masked out.
    """
    typical = hints.disparity.where(hints.confidence > 0, math.nan).nanmedian(0).values
    unit = typical / TYPICAL_DISPARITY
    # `TofMaps` divides disparities by the factor.
    hints = replace(
        hints,
        disparity=hints.disparity * (factor / unit),
        sigma=hints.sigma * (factor / unit),
        typical_disparity=TYPICAL_DISPARITY * factor,
    )
    tof, (height, width) = TofMaps(hints, photo, factor), photo.shape(factor)
    weight = tof.cells.confidence.nan_to_num(0)
    # `fill_shadows` takes the greater value for the further one.
    filled = fill_gaps(-fill_shadows(-tof.cells.disparity, weight))
    nearest, weight = repeat_pixels(torch.stack([filled, weight]), tof.cell)[:, :height, :width]
    guided = tof.disparity.where(tof.weight > 0, nearest)
    linear = _interpolated(hints, (height, width), factor) / factor

    scales = nearest.new_ones(3)
    scales[1] = tof_log_sigma(tof, 1.0)
    scales[2].fill_(math.log(hints.pitch / factor))
    left = photo.planes(factor).contiguous()[None]
    disparities = torch.stack([guided, linear, nearest]).nan_to_num_(TYPICAL_DISPARITY)
    confidences = torch.stack([tof.weight, torch.zeros_like(weight), weight]).nan_to_num_(0)
    right = left.new_zeros((1, 4, height, width))
    return Evidence(left, right, disparities[None], confidences[None], scales[None]), unit


def _interpolated(hints: Hints, shape: tuple[int, int], factor: int) -> Tensor:
    """Splats the hints onto a grid of their own pitch, and samples that at each shrunk pixel.

    Both steps are bilinear. So hints that form such a grid are simply enlarged bilinearly.
    """
    pitch = hints.pitch / factor
    rows, columns = (math.ceil(side / pitch) for side in shape)
    # The grid has a spare cell all round, which takes the points beyond the image.
    position = (hints.xy + 0.5) / hints.pitch + 0.5
    sums = position.new_zeros((2, (rows + 2) * (columns + 2)))
    for down in (0, 1):
        for right in (0, 1):
            x, y = position[:, 0].floor() + right, position[:, 1].floor() + down
            weight = (
                hints.confidence
                * (1 - (position[:, 0] - x).abs())
                * (1 - (position[:, 1] - y).abs())
            )
            cell = y.clamp(0, rows + 1).long() * (columns + 2) + x.clamp(0, columns + 1).long()
            sums.index_add_(1, cell, torch.stack([weight * hints.disparity, weight]))
    total, weight = sums.view(2, rows + 2, columns + 2)[:, 1:-1, 1:-1]
    grid = fill_gaps((total / weight).where(weight > _MIN_WEIGHT, math.nan))
    # A repeated last row and column make up for the rounding of the enlarged size.
    grid = functional.pad(grid[None, None], (0, 1, 0, 1), "replicate")
    return functional.interpolate(grid, scale_factor=pitch, mode="bilinear")[
        0, 0, : shape[0], : shape[1]
    ]
