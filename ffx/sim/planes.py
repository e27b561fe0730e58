"""Scenes of textured rectangles, whose depth is exact from any viewpoint."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ffx.geometry import Camera
from ffx.geometry.camera import rigid_transform, rotate

_TEXELS = 512


@dataclass(frozen=True)
class Plane:
    """A rectangle that faces the rig until it is turned.

    Attributes:
        centre, size: in metres.
        turn: a rotation vector, in radians.
        contrast: of its texture; 0 is blank.
        grain: the finest detail, as a share of its distance.
    """

    centre: tuple[float, float, float]
    size: tuple[float, float] = (math.inf, math.inf)
    turn: tuple[float, float, float] = (0, 0, 0)
    contrast: float = 1.0
    grain: float = 0.008


@dataclass(frozen=True)
class PlaneScene:
    planes: tuple[Plane, ...]
    seed: int = 0

    @classmethod
    def room(cls, scale: float = 1.0, grain: float = 0.008, seed: int = 0) -> "PlaneScene":
        """A slanted wall about 3 m away, a floor and three boards, all times `scale`."""
        layout = [
            ((0, 0, 3.2), (math.inf, math.inf), (0, 0.2, 0)),
            ((0, 0.9, 2.5), (math.inf, math.inf), (-1.35, 0, 0)),
            ((-0.45, 0.1, 1.5), (0.45, 0.6), (0, -0.3, 0.1)),
            ((0.55, -0.25, 2.1), (0.7, 0.5), (0.2, 0.3, -0.2)),
            ((0.15, 0.3, 1.2), (0.2, 0.25), (0, 0, 0.5)),
        ]
        planes = (
            Plane((scale * x, scale * y, scale * z), (scale * w, scale * h), turn, grain=grain)
            for (x, y, z), (w, h), turn in layout
        )
        return cls(tuple(planes), seed)

    def render(self, camera: Camera) -> tuple[Tensor, Tensor]:
        generator = torch.Generator().manual_seed(self.seed)
        rays = camera.rays()
        nearest, image = torch.full(rays.shape[:2], math.inf), torch.zeros_like(rays)
        for plane in self.planes:
            rig_from_plane = rigid_transform(np.array(plane.turn, float), np.array(plane.centre))
            pose = rays.new_tensor(np.linalg.inv(rig_from_plane) @ camera.rig_from_camera)
            directions = rotate(pose[:3, :3], rays)
            distance = -pose[2, 3] / directions[..., 2]
            on_plane = pose[:2, 3] + distance[..., None] * directions[..., :2]
            within = (2 * on_plane.abs() <= rays.new_tensor(plane.size)).all(-1)
            hit = within & (distance > 0) & (distance < nearest)
            texels = on_plane[hit] / (plane.grain * math.hypot(*plane.centre))
            nearest[hit], image[hit] = distance[hit], _texture(texels, plane.contrast, generator)
        return image, torch.where(nearest.isfinite(), nearest * rays[..., 2], math.nan)


def _texture(texels: Tensor, contrast: float, generator: torch.Generator) -> Tensor:
    """The colour (N, 3) of a random surface at positions (N, 2)."""
    tint = 0.25 + 0.5 * torch.rand(3, generator=generator)
    noise = torch.randn(1, 1, _TEXELS, _TEXELS, generator=generator)
    octaves = torch.stack([texels / scale + 37 * scale for scale in (1, 2.7, 7.3, 19)])
    samples = functional.grid_sample(
        noise, octaves[None] * (2 / _TEXELS), "bicubic", "reflection", align_corners=False
    )
    return (tint + 0.06 * contrast * samples[0, 0].sum(0)[:, None]).clamp(0, 1)
