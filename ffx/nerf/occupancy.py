"""Keeps a field's grid of occupied cells up to date while it is fitted."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ffx.geometry import Camera
from ffx.geometry.lens import pixel_grid
from ffx.nerf.field import GRID_SIDE, Field
from ffx.nerf.space import Space
from ffx.reference.rays import LAST_POSITION, START, points_on

#: A cell's log density is remembered up to this, and falls by the other at each later look.
_HIGHEST, _FORGETTING = 4.0, 0.7
_COARSE = 4


class Occupancy:
    """Attributes:
    logits: (side³,), the highest log density of late in each cell; −inf where no camera looks.
    """

    def __init__(self, space: Space, cameras: Sequence[Camera], device: torch.device) -> None:
        footprints = _footprints(space, cameras).to(device)
        self.cells = footprints.isfinite().nonzero()[:, 0]
        self.footprints = footprints[self.cells]
        self.logits = torch.where(footprints.isfinite(), 0, -torch.inf)

    def note(self, points: Tensor, logits: Tensor) -> None:
        """Takes in samples. Rays find thin things that a random point in their cell would miss."""
        self.logits.scatter_reduce_(
            0, _cell_of(points, GRID_SIDE), logits.clamp_max(_HIGHEST), "amax"
        )

    @torch.no_grad()
    def refresh(self, field: Field, turn: int, most: int, generator: torch.Generator) -> None:
        """Looks at the field in up to `most` cells, and in others on the next turn."""
        stride = -(-len(self.cells) // most) | 1
        cells, footprints = (
            part[turn % stride :: stride] for part in (self.cells, self.footprints)
        )
        corners = torch.stack([cells, cells // GRID_SIDE, cells // GRID_SIDE**2]) & GRID_SIDE - 1
        within = torch.rand(corners.shape, generator=generator, device=cells.device)
        logits = field.outputs(torch.cat([(corners + within) / GRID_SIDE, footprints[None]]))[:, 3]
        self.logits[cells] = (self.logits[cells] - _FORGETTING).maximum(logits.clamp_max(_HIGHEST))

    def bits(self, least_logit: float) -> Tensor:
        """As `Field.occupied`."""
        # One product moves the lowest bit of each of eight bytes into the highest byte.
        eights = (self.logits >= least_logit).view(torch.int64) * 0x0102040810204080 >> 56
        return eights.to(torch.uint8).view(torch.int32).view(GRID_SIDE, GRID_SIDE, -1)


def _cell_of(points: Tensor, side: int) -> Tensor:
    x, y, z = (points[:3] * side).clamp_(0, side - 1).long()
    return (z * side + y) * side + x


def _footprints(space: Space, cameras: Sequence[Camera]) -> Tensor:
    """The smallest pixel's width in each cell; infinite where no camera looks."""
    side = GRID_SIDE // _COARSE
    least, shares = torch.full((side**3,), torch.inf), pixel_grid(24, 24).view(-1, 2) / 23
    for camera in cameras:
        rays = space.rays(camera, camera.unproject(shares * (torch.tensor(camera.size) - 1)))
        positions = torch.linspace(rays[0, START], LAST_POSITION, 64)
        points = points_on(rays[rays.isfinite().all(1), None], positions).flatten(1)
        least.scatter_reduce_(0, _cell_of(points, side), points[3], "amin")
    least = -functional.max_pool3d(-least.view(1, 1, side, side, side), 3, 1, 1)
    return functional.interpolate(least, scale_factor=_COARSE).flatten()
