"""`EdgeRefiner`, which runs the edge network on the tiles of a map that need it."""

import math
from pathlib import Path

import torch
from torch import Tensor

from ffx.core.files import PathLike
from ffx.models.edges.network import EdgeNetwork, choose
from ffx.models.edges.tiles import Tiles, largest_jumps
from ffx.models.weights import DeviceCopies, load_state, read_weights

SHIPPED_WEIGHTS = Path(__file__).with_name("edges.safetensors")

#: At most this many tiles are refined for each pixel of the image's side, which bounds the time.
#: Edges grow with the side, and simulated cluttered scenes have about 5.
_TILES_PER_SIDE = 8
#: On the CPU, tiles run in batches that fit the cache. A round value.
_CPU_BATCH = 256


def load_network(weights: PathLike | None) -> EdgeNetwork:
    """Loads a weights file, or by default the one that comes with ffx."""
    path = weights or SHIPPED_WEIGHTS
    return load_state(EdgeNetwork, read_weights(path, "edges"), path)


class EdgeRefiner:
    """Takes the place of the guided median in `ffx.image.filters.upsample`.

    Like PointRend (Kirillov et al., CVPR 2020), it spends its network only where the map is in
    doubt. Everywhere else the map stays as it was interpolated, so texture leaves no mark on it.
    """

    def __init__(self, weights: PathLike | EdgeNetwork | None = None) -> None:
        network = weights if isinstance(weights, EdgeNetwork) else load_network(weights)
        self.network = DeviceCopies(network)

    @torch.no_grad()
    def __call__(
        self, value: Tensor, weight: Tensor, colour: Tensor, step: int, tolerance: float
    ) -> tuple[Tensor, Tensor]:
        """Refines an inverse depth map (H, W) that was enlarged `step` times, and its weight.

        It overwrites both. The weight is lowered where the choice of surface is unclear.
        """
        budget = math.ceil(_TILES_PER_SIDE * math.sqrt(value.numel()))
        tiles, jumps = largest_jumps(value, step, budget)
        is_edge, batch = jumps > tolerance, len(jumps)
        # A CUDA graph cannot count the edges, so there the tiles without one are run and ignored.
        if value.is_cpu:
            tiles, batch = tiles.selected(is_edge), _CPU_BATCH
            is_edge = is_edge[is_edge]
        batches = (
            tiles.selected(slice(start, start + batch)) for start in range(0, len(is_edge), batch)
        )
        if results := [self._refine(part, value, colour, step, tolerance) for part in batches]:
            chosen, risk = (torch.cat(parts) for parts in zip(*results, strict=True))
            # A patch with NaN in it has a risk of NaN, and is left as it is.
            is_used = is_edge[:, None, None] & risk.isfinite()
            tiles.write(value, chosen.where(is_used, tiles.patches(value, 0)))
            tiles.write(weight, tiles.patches(weight, 0) * (1 - risk.where(is_used, 0)))
        return value, weight

    def _refine(
        self, tiles: Tiles, value: Tensor, colour: Tensor, step: int, tolerance: float
    ) -> tuple[Tensor, Tensor]:
        patches = tiles.patches(value) / tolerance
        with torch.autocast(value.device.type, enabled=False):
            scored = self.network.on(value.device)(
                tiles.patches(colour), patches, patches.new_full((len(patches),), step)
            )
        chosen, risk = choose(*scored)
        return chosen * tolerance, risk
