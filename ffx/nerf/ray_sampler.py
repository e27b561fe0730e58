"""The ray sampler: draws the random rays that a field is fitted to."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ffx.geometry import Camera, lens
from ffx.geometry.camera import rotate, transform_points
from ffx.layouts.rays import DIRECTION
from ffx.nerf.image_store import ImageStore
from ffx.nerf.observations import DepthObservations
from ffx.nerf.pixel_density import PixelDensity
from ffx.nerf.scene_bounds import RAY_COLUMNS, SceneBounds
from ffx.nerf.transients import GRID_SIDE
from ffx.photos.photo import MASKED

#: The spacing of a triple's pixels is log-uniform between these shares of the focal length, so that
#: depth is smoothed over a decade of scales. They are round values.
_MIN_SPACING, _MAX_SPACING = 0.003, 0.03
#: This share of the rays on transients is used all the same. Otherwise a part of the scene that was
#: slow to learn, and so taken for a transient in every photo, would never be learned.
_TRANSIENT_USE = 0.1


class PixelRays(NamedTuple):
    """N triples of pixels, each evenly spaced on a line, which gives depth's second derivative.

    Attributes:
        rays: (3, N, 12).
        colour: (3, N, 4), RGBA from 0 to 1, with premultiplied alpha.
        valid: (3, N), 0 where a pixel is masked, transient or beyond its lens's view, and else 1.
        direction_z: (3, N), each ray's z in its camera, which turns a distance into a depth.
        view: (N,), the image's index among those that are fitted.
    """

    rays: Tensor
    colour: Tensor
    valid: Tensor
    direction_z: Tensor
    view: Tensor

    def select(self, triples: slice) -> "PixelRays":
        """Some of the triples."""
        return PixelRays(
            self.rays[:, triples],
            self.colour[:, triples],
            self.valid[:, triples],
            self.direction_z[:, triples],
            self.view[triples],
        )


class DepthRays(NamedTuple):
    """Rays whose end is known.

    Attributes:
        rays: (N, 12).
        position, confidence: (N,), where along each ray it should end, and how sure that is.
        cell: (N,), its place in `RaySampler.transient`, when that is flattened.
    """

    rays: Tensor
    position: Tensor
    confidence: Tensor
    cell: Tensor

    def select(self, rays: slice) -> "DepthRays":
        """Some of the rays."""
        return DepthRays._make(column[rays] for column in self)


class RaySampler:
    """Holds the pixels, cameras and depth observations of a fit on its device.

    Args:
        cameras: those of the images that are fitted, by their index in the store.
        depth_sources: the kinds of depth supervision. Each gets its own share of the rays.

    Attributes:
        transient: (V, G, G), the cells of each image whose colour and depth are to be ignored.
    """

    def __init__(
        self,
        store: ImageStore,
        cameras: dict[int, Camera],
        bounds: SceneBounds,
        depth_sources: Sequence[DepthObservations],
        device: torch.device,
    ) -> None:
        def on_device(values: list, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.tensor(np.array(values), dtype=dtype, device=device)

        indices, views = list(cameras), list(cameras.values())
        templates = torch.zeros((len(store.images), RAY_COLUMNS))
        templates[indices] = torch.stack([bounds.ray_template(camera) for camera in views])
        self.view_count = len(views)
        self._templates = templates[indices].to(device)
        # A pixel's four bytes are read as one integer.
        self._pixels = store.pixels.view(torch.int32)[:, 0].to(device)
        self._masked = torch.tensor(MASKED, dtype=torch.uint8).view(torch.int32).to(device)
        self._offsets = store.offsets[indices].to(device)
        self._sizes = on_device([camera.size for camera in views])
        self._focals = on_device([camera.focal for camera in views])
        self._lenses = on_device([camera.packed_lens for camera in views])
        self._rotations = on_device([camera.rig_from_camera[:3, :3] for camera in views])
        self._is_fisheye = on_device([camera.fisheye for camera in views], torch.bool)
        self._lens_models = sorted({camera.fisheye for camera in views})

        self._density = PixelDensity([store.images[index] for index in indices], device)
        self.transient = self._is_fisheye.new_zeros((len(views), GRID_SIDE, GRID_SIDE))

        self._depth_rays = []
        for source in depth_sources:
            if len(source.points):
                rays, position = bounds.rays_to(source, templates)
                columns = rays, position, source.confidence.float(), _cells_of(source, cameras)
                self._depth_rays.append(DepthRays._make(column.to(device) for column in columns))

    def draw(self, count: int, generator: torch.Generator) -> PixelRays:
        """`count` triples of pixels, each from a random image."""
        device = self._pixels.device
        view = torch.randint(self.view_count, (count,), generator=generator, device=device)
        pixels = self._draw_pixels(view, generator)
        batch = self._rays_at(view, pixels)
        cell = _cell_at(view, (pixels + 0.5) / self._sizes[view].T[:, None])
        return batch._replace(valid=batch.valid * self._is_used(cell, generator))

    def draw_depths(self, count: int, generator: torch.Generator) -> list[DepthRays]:
        """`count` random rays from each source of depth that has any."""
        drawn = []
        for source in self._depth_rays:
            device = source.rays.device
            picks = torch.randint(len(source.rays), (count,), generator=generator, device=device)
            rays = DepthRays._make(column.index_select(0, picks) for column in source)
            is_used = self._is_used(rays.cell, generator)
            drawn.append(rays._replace(confidence=rays.confidence * is_used))
        return drawn

    def cell_centres(self, views: Tensor) -> PixelRays:
        """The middle pixel of each cell of these images, row by row, with a first axis of 1."""
        view = views.repeat_interleave(GRID_SIDE**2)
        grid = lens.pixel_grid(GRID_SIDE, GRID_SIDE, views.device).flatten(0, 1)
        pixels = (grid.repeat(len(views), 1) + 0.5) / GRID_SIDE * self._sizes[view]
        return self._rays_at(view, pixels.floor().T[:, None])

    def _is_used(self, cell: Tensor, generator: torch.Generator) -> Tensor:
        chance = torch.rand(cell.shape[-1], generator=generator, device=cell.device)
        return ~self.transient.take(cell) | (chance < _TRANSIENT_USE)

    def _rays_at(self, view: Tensor, pixels: Tensor) -> PixelRays:
        """For whole x and y (2, K, N) in the images `view` (N,)."""
        x, y = pixels
        width = self._sizes[view, 0].long()
        packed = self._pixels.take(self._offsets[view] + y.long() * width + x.long())

        directions = self._unproject(view, torch.stack([x, y], 2))
        valid = (packed != self._masked) & directions.sum(2).isfinite()
        directions = functional.normalize(directions.nan_to_num(1, 1, 1), dim=2)
        rays = self._templates[view].repeat(len(x), 1, 1)
        rays[..., DIRECTION] = rotate(self._rotations[view], directions)
        colour = packed[..., None].view(torch.uint8) / 255
        return PixelRays(rays, colour, valid.float(), directions[..., 2], view)

    def _draw_pixels(self, view: Tensor, generator: torch.Generator) -> Tensor:
        """Whole x and y (2, 3, N) of a triple in each image, at any angle and spacing."""
        turn, exponent = torch.rand((2, len(view)), generator=generator, device=view.device)
        place, angle = self._density.draw(view, generator), turn * math.pi
        size = self._sizes[view].T
        spacing = self._focals[view] * _MIN_SPACING * (_MAX_SPACING / _MIN_SPACING) ** exponent
        offset = (torch.stack([angle.cos(), angle.sin()]) * spacing.clamp_min(1)).round()
        offset = offset.clamp(-((size - 1) // 2), (size - 1) // 2)
        # Triples that would overhang are pushed in, so that borders get their share of rays.
        middle = (place * size).floor().clamp(offset.abs(), size - 1 - offset.abs())
        return torch.stack([middle - offset, middle, middle + offset], 1)

    def _unproject(self, view: Tensor, pixels: Tensor) -> Tensor:
        """The directions (3, N, 3) of pixels (3, N, 2), each in its own camera's frame."""
        # Gathering the transpose keeps each of the lens's parameters contiguous.
        lenses = self._lenses.T[:, view].T
        # If the capture mixes perspective and fisheye lenses, every pixel goes through both models.
        by_model = [lens.unproject(lenses, fisheye, pixels) for fisheye in self._lens_models]
        return torch.where(self._is_fisheye[view, None], by_model[-1], by_model[0])


def _cell_at(view: Tensor | int, place: Tensor) -> Tensor:
    """The flat index of the cell at x and y (2, ...), which are shares of the image's size."""
    x, y = (place * GRID_SIDE).clamp(0, GRID_SIDE - 1).long()
    return (view * GRID_SIDE + y) * GRID_SIDE + x


def _cells_of(observed: DepthObservations, cameras: dict[int, Camera]) -> Tensor:
    """(N,), the cell in which each point's own photo sees it, or else the nearest one."""
    cells = torch.zeros_like(observed.photo)
    order = observed.photo.argsort()
    by_photo = order.split(observed.photo.bincount(minlength=max(cameras) + 1).tolist())
    for view, (index, camera) in enumerate(cameras.items()):
        own = by_photo[index]
        pixels = camera.project(transform_points(camera.camera_from_rig, observed.points[own]))
        cells[own] = _cell_at(view, ((pixels.nan_to_num(0) + 0.5) / torch.tensor(camera.size)).T)
    return cells
