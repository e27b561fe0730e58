"""Simulated captures of one scene from many viewpoints, as `ffx nerf fit` reads them."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ffx import io
from ffx.core.files import PathLike
from ffx.geometry import Camera, Rig
from ffx.geometry.numbers import Matrix
from ffx.photos import write_cameras
from ffx.sim.capture import Scene, capture
from ffx.sim.motion import PlacedScene
from ffx.sim.optics import Look
from ffx.sim.shapes import Vector

#: In radians. Points on a spiral that are this far apart cover a disc or a sphere evenly (Vogel,
#: Mathematical Biosciences 1979).
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
#: Rays along a photo pixel's side, for antialiasing. More would cost time.
_OVERSAMPLING = 2


def orbit(camera: Camera, centre: Vector, distance: float, count: int) -> list[Camera]:
    """Places copies of a camera all round a point and looking at it, from 6° to 64° above.

    Args:
        camera: the size and the lens of every copy.
        centre: the point (x, y, z), in metres.
        distance: from the point to each copy, in metres.
        count: the number of copies.

    Examples:
        >>> import math
        >>> from ffx import sim
        >>> cameras = sim.orbit(sim.make_rig((48, 36), focal=45).main, (0, 0, 3), 2.0, count=3)
        >>> [round(math.dist(camera.position, (0, 0, 3)), 3) for camera in cameras]
        [2.0, 2.0, 2.0]
    """
    angle, height = np.arange(count) * _GOLDEN_ANGLE, np.linspace(0.1, 0.9, count)
    radius_at_height = np.sqrt(1 - height**2)
    offsets = distance * np.stack(
        [radius_at_height * np.sin(angle), -height, -radius_at_height * np.cos(angle)], 1
    )
    return [camera.placed(_look_at(np.add(centre, offset), -offset)) for offset in offsets]


def sweep(camera: Camera, distance: float, reach: float, count: int, seed: int = 0) -> list[Camera]:
    """Places copies of a camera as in a hand-held, forward-facing capture.

    Args:
        camera: the size and the lens of every copy.
        distance: they aim at about the point this far along the z axis, in metres.
        reach: how far they spread to either side of the origin, in metres.
        count: the number of copies.
        seed: fixes the jitter in their positions and aims.

    Examples:
        >>> from ffx import sim
        >>> cameras = sim.sweep(sim.make_rig((48, 36), focal=45).main, 2.2, reach=0.4, count=20)
        >>> 0.3 < max(abs(float(camera.position[0])) for camera in cameras) <= 0.4
        True
    """
    random = np.random.default_rng(seed)
    angle, radius = np.arange(count) * _GOLDEN_ANGLE, np.sqrt((np.arange(count) + 0.5) / count)
    across = [radius * np.cos(angle), 0.7 * radius * np.sin(angle), random.normal(0, 0.2, count)]
    targets = distance * random.normal([0, 0, 1], [0.06, 0.04, 0], (count, 3))
    positions = reach * np.stack(across, 1)
    return [
        camera.placed(_look_at(at, aim - at)) for at, aim in zip(positions, targets, strict=True)
    ]


def photograph(
    scene: Scene,
    cameras: Sequence[Camera],
    folder: PathLike,
    exposure: float = 0.0,
    seed: int = 0,
) -> None:
    """Writes photos of a scene with their poses and true depth, as `ffx nerf fit` reads them.

    Where a scene has nothing, its photos are transparent.

    Args:
        scene: what the cameras look at.
        cameras: one for each photo, as from `sweep` or `orbit`.
        folder: gets `transforms.json`, `images/`, and depth in metres in `truth/`.
        exposure: the standard deviation of the photos' log brightness.
        seed: fixes the brightness and the noise.

    Examples:
        >>> from ffx import io, sim
        >>> sim.photograph(sim.wall(2.0), [sim.make_rig((48, 36), focal=45).main], "photos")
        >>> round(float(io.read_depth("photos/truth/0000.npy").median()), 3)
        2.0
    """
    cameras_by_file = {f"images/{index:04}.png": camera for index, camera in enumerate(cameras)}
    random, generator = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
    for name, camera in cameras_by_file.items():
        colour, depth = (part.cpu() for part in scene.render(camera.scaled(_OVERSAMPLING)))
        # Colour is averaged premultiplied by alpha, so that empty space does not tint an outline.
        hit = depth.isfinite()[None].float()
        planes = torch.cat([colour.permute(2, 0, 1) * hit, hit])
        premultiplied, alpha = functional.avg_pool2d(planes, _OVERSAMPLING).split([3, 1])
        look = Look(gains=(math.exp(random.normal(0, exposure)),) * 3)
        image = look.develop((premultiplied / alpha.clamp_min(0.1)).permute(1, 2, 0), generator)
        if not hit.all():
            image = torch.cat([image, (255 * alpha.permute(1, 2, 0)).round().byte()], 2)
        io.write_image(Path(folder, name), image)
        io.write_npy(Path(folder, "truth", f"{Path(name).stem}.npy"), scene.render(camera)[1])
    write_cameras(Path(folder, "transforms.json"), cameras_by_file)


def take_snapshots(
    scene: Scene, rig: Rig, cameras: Sequence[Camera], folder: PathLike, **options: Any
) -> None:
    """Writes a rig's snapshots of a scene from many poses, as `ffx nerf fit` reads them.

    Args:
        scene: what the rig looks at.
        rig: the factory calibration.
        cameras: one for each snapshot. Only its pose is used, as the rig's.
        folder: gets `transforms.json`, and a numbered folder for each snapshot and its truth.
        **options: passed to `capture`.

    Examples:
        >>> from ffx import Snapshot, sim
        >>> rig = sim.make_rig((48, 36), focal=45)
        >>> sim.take_snapshots(sim.room(), rig, sim.sweep(rig.main, 2, 0.3, count=2), "walk")
        >>> tuple(Snapshot.load("walk/0001").main.shape)
        (36, 48, 3)
    """
    cameras_by_file = {}
    for index, camera in enumerate(cameras):
        truth = capture(PlacedScene(scene, camera.camera_from_rig), rig, seed=index, **options)
        truth.save(Path(folder, f"{index:04}"))
        pose = truth.rig.camera("main").camera_from_rig @ camera.camera_from_rig
        cameras_by_file[f"{index:04}/main.png"] = rig.camera("main").placed(pose)
    write_cameras(Path(folder, "transforms.json"), cameras_by_file)


def _look_at(position: Matrix, direction: Matrix) -> Matrix:
    """The `camera_from_rig` of an upright camera at `position` that looks along `direction`."""
    forward = direction / np.linalg.norm(direction)
    right = np.cross([0, 1, 0], forward)
    right /= np.linalg.norm(right)
    pose = np.eye(4)
    pose[:3, :3] = right, np.cross(forward, right), forward
    pose[:3, 3] = -pose[:3, :3] @ position
    return pose
