"""Scattered points, such as those of a ToF camera, on the cells of a grid."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ffx.core.grids import cell_index
from ffx.geometry.optics import transformed
from ffx.ops.registry import Buffer, Buffers, fused_op, shape_of

# These are round values; none is derived or taken from a paper.
#: The occlusion test's cells are this share of the points' spacing, so that only parallax brings
#: two points into one cell.
_OCCLUSION_CELL_SHARE = 0.6
#: A point is occluded if its inverse depth is below this share of the largest in its cell.
_MIN_INVERSE_DEPTH_SHARE = 0.9
#: The coordinate of the points that pad the hints. It is far outside any image.
_OUTSIDE = -1e4


def visible(xy: Tensor, inverse_depth: Tensor, size: tuple[int, int], pitch: float) -> Tensor:
    """(N,): which points lie within an image, and are not occluded by a clearly nearer one."""
    pitch *= _OCCLUSION_CELL_SHARE
    shape = math.ceil(size[1] / pitch), math.ceil(size[0] / pitch)
    cell, outside = cell_index(xy, shape, pitch), math.prod(shape)
    nearest = inverse_depth.new_zeros(outside + 1).scatter_reduce_(0, cell, inverse_depth, "amax")
    return (cell < outside) & (inverse_depth > _MIN_INVERSE_DEPTH_SHARE * nearest.take(cell))


def padded_points(kept: Tensor, xy: Tensor, *values: Tensor) -> tuple[Tensor, ...]:
    """Moves the points that are not `kept` outside any image, and zeroes their values.

    They stay as padding, so that the length does not depend on the data.
    """
    return xy.where(kept[:, None], _OUTSIDE), *(part.where(kept, 0) for part in values)


def _project_points(distance: Tensor, **_: Any) -> Buffers:
    (count,) = shape_of("distance", distance, 1)
    values = dict.fromkeys(("disparity", "disparity_sigma", "weight"), Buffer((count,)))
    return {"xy": Buffer((count, 2)), **values, "any_visible": Buffer((1,), torch.bool)}


def _project_scratch(_launch: Any, arguments: dict[str, Any]) -> Buffers:
    # The kernel refuses a pitch outside these limits.
    side = _OCCLUSION_CELL_SHARE * (arguments["pitch"] if 1 <= arguments["pitch"] <= 1e6 else 1)
    cells = (math.ceil(arguments[name] / side) for name in ("height", "width"))
    return {"nearest": Buffer(tuple(cells), torch.int32)}


@fused_op(_project_points, _project_scratch)
def project_points(
    distance: Tensor,
    sigma: Tensor,
    confidence: Tensor,
    origin: Tensor,
    rays: Tensor,
    pixel_from_base: Tensor,
    focal_baseline: Tensor,
    width: int,
    height: int,
    pitch: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Projects the fields of `TofPoints` into a rectified view, and pads those that it cannot see.

    Args:
        pixel_from_base, width, height: the view's 3×4 projection matrix and its size.
        focal_baseline: (1,), from inverse depth to disparity.
        pitch: the points' spacing in the view, of at least a pixel.

    Returns:
        The xy, disparity, sigma and confidence of `Hints`; and (1,), whether any point is visible.
    """
    x, y, z = transformed(pixel_from_base, origin + rays * distance)
    inverse_depth = torch.where(z > 0, z.reciprocal(), math.nan)
    xy, disparity = torch.stack([x, y], 1) * inverse_depth[:, None], focal_baseline * inverse_depth
    kept = visible(xy, inverse_depth, (width, height), pitch)
    xy, disparity, sigma, confidence = padded_points(
        kept, xy, disparity, disparity * sigma / distance, confidence
    )
    return xy, disparity, sigma, confidence, kept.any(0, keepdim=True)


def _rasterise(values: Tensor, rows: int, columns: int, **_: Any) -> Buffers:
    return {"cells": Buffer((shape_of("values", values, 2)[0], rows, columns))}


def _rasterise_scratch(_launch: Any, arguments: dict[str, Any]) -> Buffers:
    return {"owners": Buffer((2, arguments["rows"], arguments["columns"]), torch.int32)}


@fused_op(_rasterise, _rasterise_scratch)
def rasterise(
    xy: Tensor, inverse_depth: Tensor, values: Tensor, rows: int, columns: int, factor: int
) -> Tensor:
    """Gives each cell of factor × factor pixels the values of the nearest point that falls in it.

    Args:
        xy: (N, 2), in pixels.
        inverse_depth: (N,), or anything else that grows towards the camera, such as disparity.
        values: (C, N).
        rows, columns: of the grid.
        factor: a cell's side, in pixels.

    Returns:
        (C, rows, columns); NaN in empty cells.
    """
    cell, count = cell_index(xy, (rows, columns), factor), rows * columns
    nearest = inverse_depth.new_full((count + 1,), -math.inf).scatter_reduce_(
        0, cell, inverse_depth, "amax"
    )
    # Taking the last of equally near points keeps the result the same from run to run.
    point = torch.where(
        inverse_depth == nearest.take(cell), torch.arange(len(cell), device=xy.device), -1
    )
    owner = cell.new_full((count + 1,), -1).scatter_reduce_(0, cell, point, "amax")[:count]
    # An empty cell's owner is −1, which wraps round to the added column of NaN.
    padded = functional.pad(values, (0, 1), value=math.nan)
    return padded.index_select(1, owner % (len(cell) + 1)).unflatten(1, (rows, columns))


def _look_up_cells(xy: Tensor, **_: Any) -> Buffers:
    return {"values": Buffer(shape_of("xy", xy, 2)[:1])}


@fused_op(_look_up_cells)
def look_up_cells(plane: Tensor, xy: Tensor, factor: int) -> Tensor:
    """The values (N,) of a map (h, w) whose cells are `factor` pixels a side, at pixels (N, 2).

    They are NaN outside the map.
    """
    height, width = plane.shape
    values = functional.pad(plane.flatten(), (0, 1), value=math.nan)
    return values.take(cell_index(xy, (height, width), factor))
