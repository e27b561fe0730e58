"""Patch matching between two images, on one level of their pyramids.

Positions are always in full-size pixels, and `factor` is the level's downsampling factor.
"""

import math

import torch
from torch import Tensor

from ffx import ops
from ffx.core.grids import to_level
from ffx.geometry.lens import pixel_grid
from ffx.image.pyramid import ImagePyramid
from ffx.ops.fused import track_level


def patch_grid(image: ImagePyramid, count: int) -> Tensor:
    """About `count` positions (N, 2) on a regular grid over the image."""
    return even_grid(image.width, image.height, count, image.image.device)


def even_grid(width: int, height: int, count: int, device: torch.device) -> Tensor:
    """`patch_grid` from hashable arguments, which a plan can keep."""
    pitch = math.sqrt(width * height / count)
    rows, columns = (min(math.ceil(side / pitch), count) for side in (height, width))
    return (pixel_grid(rows, columns, device).flatten(0, 1) + 0.5) * pitch


def correlation_scores(
    source: ImagePyramid,
    target: ImagePyramid,
    factor: int,
    xy: Tensor,
    guess: Tensor,
    rows: int,
    columns: int,
) -> Tensor:
    """`ops.score_shifts` (..., rows, columns) of the patches at `xy` (..., 2), about `guess`."""
    source_xy, target_xy = (to_level(positions.reshape(-1, 2), factor) for positions in (xy, guess))
    # Patches sit on whole pixels, so the target moves by what rounding moves the source.
    rounded = source_xy.round()
    greys = source.grey(factor), target.grey(factor)
    scores = ops.score_shifts(*greys, rounded, target_xy + rounded - source_xy, rows, columns)
    return scores.view(*xy.shape[:-1], rows, columns)


def track(
    source: ImagePyramid, target: ImagePyramid, factor: int, xy: Tensor, guess: Tensor
) -> tuple[Tensor, Tensor]:
    """Tracks the patches at `xy` (N, 2) from `guess`. See `track_level` for the results."""
    return track_level(source.grey(factor), target.grey(factor), xy, guess, factor)
