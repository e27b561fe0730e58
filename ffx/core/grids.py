"""Small operations on grids of cells."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def cell_index(xy: Tensor, shape: tuple[int, int], factor: float) -> Tensor:
    """Each point's row-major cell index; one past the last for points outside the grid."""
    x, y = ((xy + 0.5) / factor).floor().unbind(-1)
    inside = (x >= 0) & (x < shape[1]) & (y >= 0) & (y < shape[0])
    return torch.where(inside, y.long() * shape[1] + x.long(), shape[0] * shape[1])


def window_max(planes: Tensor, radius: int) -> Tensor:
    """Dilation: the maximum over a square window of this radius, for planes (..., H, W).

    It stacks shifted views, which torch reduces several times faster than it pools.
    """
    planes = functional.pad(planes, (radius,) * 4, value=-math.inf)
    for axis in (-2, -1):
        length = planes.shape[axis] - 2 * radius
        shifts = [planes.narrow(axis, start, length) for start in range(2 * radius + 1)]
        planes = torch.stack(shifts).amax(0)
    return planes


def repeat_pixels(planes: Tensor, factor: int) -> Tensor:
    """Enlarges (C, H, W) by nearest neighbours."""
    blocks = planes[:, :, None, :, None].expand(-1, -1, factor, -1, factor)
    return blocks.flatten(3).flatten(1, 2)


def to_level(xy: Tensor, factor: int) -> Tensor:
    """From full-size pixels to those of an image that was shrunk by `factor`."""
    return xy if factor == 1 else (xy + 0.5) / factor - 0.5
