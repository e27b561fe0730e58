from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ffx.geometry import Camera, Rig
from ffx.io import Snapshot
from ffx.sim.rigs import float_lens
from ffx.sim.tof import TofExposure, raw_samples

_TOF_OVERSAMPLING = 4


class Scene(Protocol):
    def render(self, camera: Camera) -> tuple[Tensor, Tensor]:
        """RGB (H, W, 3) from 0 to 1, and depth (H, W) in metres, which is NaN where unknown."""
        ...


@dataclass(frozen=True, eq=False)
class Capture:
    """A simulated snapshot, which holds the factory calibration, and the truth behind it.

    Attributes:
        rig: the cameras as they really were.
        depth: on main's pixels, in metres.
        tof_distance: on the ToF's pixels, in metres; NaN where a pixel sees two surfaces.
    """

    snapshot: Snapshot
    rig: Rig
    depth: Tensor
    tof_distance: Tensor | None

    def calibration_error(self, rig: Rig) -> Tensor:
        """How far (N, 2), in pixels, `rig`'s main camera misplaces points of the scene."""
        true, given = self.rig.camera("main"), rig.camera("main")
        pixels = self.depth.isfinite().nonzero()[::37].flip(1)
        rays = true.unproject(pixels)
        points = rays * (self.depth[pixels[:, 1], pixels[:, 0]] / rays[:, 2])[:, None]
        return given.project(given.points_from(true, points)) - pixels


def capture(
    scene: Scene,
    rig: Rig,
    *,
    seed: int = 0,
    lens_shift: float = 0.01,
    exposure: TofExposure | None = None,
    image_noise: float = 1.0,
) -> Capture:
    """Takes a snapshot of a scene.

    Args:
        lens_shift: how far a floating main camera's image has moved, as a share of its width.
        image_noise: main's, in grey levels. The wide camera has twice that, and its own tone.
    """
    generator, random = torch.Generator().manual_seed(seed), np.random.default_rng(seed)
    main = rig.camera("main")
    true = replace(rig, main=float_lens(main, lens_shift, random)) if main.floating else rig

    def develop(light: Tensor, noise: float) -> Tensor:
        levels = 255 * light + noise * torch.randn(light.shape, generator=generator)
        return levels.round().clamp(0, 255).byte()

    light, depth = scene.render(true.camera("main"))
    wide = raw = tof_distance = None
    if rig.wide:
        gains = torch.from_numpy(random.uniform(0.85, 1.05, 3)).float()
        toned = scene.render(rig.wide)[0] ** random.uniform(0.85, 1.15) * gains
        wide = develop(toned, 2 * image_noise)
    if rig.tof and rig.tof_sensor:
        fine = rig.tof.scaled(_TOF_OVERSAMPLING)
        colour, z = scene.render(fine)
        distance = z / fine.rays()[..., 2]
        albedo = 0.03 + colour[..., 0] ** 1.5  # near infrared follows red most
        raw = raw_samples(
            rig.tof_sensor,
            distance,
            albedo,
            exposure or TofExposure(),
            generator,
            _TOF_OVERSAMPLING,
        )
        blocks = torch.pixel_unshuffle(distance[None], _TOF_OVERSAMPLING)
        single = blocks.amax(0) < 1.05 * blocks.amin(0)
        tof_distance = torch.where(single, blocks.mean(0), torch.nan)
    return Capture(Snapshot(rig, develop(light, image_noise), wide, raw), true, depth, tof_distance)
