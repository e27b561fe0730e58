"""The square tiles of a map that hold a depth edge. Only these are worth a network's time."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

#: A tile's side, and the border around it that the network also sees, in pixels.
SIDE, HALO = 8, 4
#: An edge counts for a tile if it comes within this many pixels of it.
_MARGIN = 2


class Tiles(NamedTuple):
    """Each tile's first row and column, (N, 1, 1)."""

    top: Tensor
    left: Tensor

    def patches(self, plane: Tensor, halo: int = HALO) -> Tensor:
        """(N, s, s): the tiles of a map (H, W) with their halos. The map's border is repeated."""
        rows, columns = self._coordinates(plane, halo)
        return plane.take(rows * plane.shape[1] + columns)

    def write(self, plane: Tensor, values: Tensor) -> None:
        """Puts values (N, `SIDE`, `SIDE`) into the tiles of a map."""
        rows, columns = self._coordinates(plane, 0)
        # Positions beyond the map fall on its border, so they must carry the border's values.
        within_tile = ((rows - self.top) * SIDE + columns - self.left).flatten(1)
        plane.put_(rows * plane.shape[1] + columns, values.flatten(1).gather(1, within_tile))

    def selected(self, which: Tensor | slice) -> "Tiles":
        return Tiles(self.top[which], self.left[which])

    def _coordinates(self, plane: Tensor, halo: int) -> tuple[Tensor, Tensor]:
        steps = torch.arange(-halo, SIDE + halo, device=plane.device)
        height, width = plane.shape
        return (
            (self.top + steps[:, None]).clamp_(0, height - 1),
            (self.left + steps).clamp_(0, width - 1),
        )


def largest_jumps(value: Tensor, step: int, count: int) -> tuple[Tiles, Tensor]:
    """Up to `count` tiles with the largest jump between neighbours, and those jumps, in order.

    Args:
        value: (H, W), which was enlarged `step` times.
    """
    # An enlarged map has no detail that every other pixel would miss.
    stride = min(step, 2)
    samples = functional.pad(value[None, ::stride, ::stride], (0, 1, 0, 1), "replicate")[0]
    own = samples[:-1, :-1]
    jumps = (samples[1:, :-1] - own).abs_().maximum((samples[:-1, 1:] - own).abs_())
    side, margin = SIDE // stride, _MARGIN // stride
    padding = margin, margin + -own.shape[1] % side, margin, margin + -own.shape[0] % side
    jumps = functional.pad(jumps.nan_to_num_(0, 0), padding)
    for axis in (0, 1):
        jumps = jumps.unfold(axis, side + 2 * margin, side).amax(-1)
    largest, index = jumps.flatten().topk(min(count, jumps.numel()))
    index, columns = index[:, None, None], jumps.shape[1]
    return Tiles(index // columns * SIDE, index % columns * SIDE), largest
