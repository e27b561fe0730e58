import math
from dataclasses import replace

import numpy as np

from ffx.geometry import Camera, Rig, TofSensor
from ffx.geometry.camera import rigid_transform


def make_rig(
    size: tuple[int, int],
    focal: float,
    baseline: tuple[float, float, float] = (0.1, 0, 0),
    *,
    wide_scale: float = 0.75,
    tof_scale: float = 1 / 6,
    frequencies_hz: tuple[float, ...] = (20e6, 100e6),
) -> Rig:
    """A phone-like rig whose three cameras have about the same view.

    Args:
        size, focal: the main camera's, in pixels.
        baseline: where the wide camera sits, in metres. ToF sits a little of the way there.
        wide_scale, tof_scale: those cameras' resolution, as a share of main's.
    """

    def camera(scale: float, zoom: float, k1: float, turn: float, position: np.ndarray) -> Camera:
        width, height = (max(round(side * scale), 1) for side in size)
        f = focal * scale * zoom
        intrinsics = np.array([[f, 0, (width - 1) / 2], [0, f, (height - 1) / 2], [0, 0, 1]])
        pose = rigid_transform(turn * np.array([1, -0.7, 0.5]), position)
        lens = np.array([k1, 0, 0, 0, 0])
        return Camera((width, height), intrinsics, lens, camera_from_rig=np.linalg.inv(pose))

    offset = np.array(baseline, float)
    beside = 0.12 * offset + 0.06 * np.cross([0, 0, 1], offset)
    steps = np.arange(4) * math.pi / 2
    offsets = 0.3 + 0.1 * np.arange(len(frequencies_hz))
    return Rig(
        main=replace(camera(1, 1, 0.02, 0, np.zeros(3)), floating=True),
        wide=camera(wide_scale, 0.97, -0.08, 0.003, offset),
        tof=camera(tof_scale, 0.96, -0.04, -0.002, beside),
        tof_sensor=TofSensor(np.array(frequencies_hz), steps, offsets, 4095),
    )


def float_lens(camera: Camera, shift: float, random: np.random.Generator) -> Camera:
    """The camera once refocused, and with its image moved by `shift` of its width."""
    direction = random.uniform(0, 2 * math.pi)
    intrinsics = camera.K.copy()
    intrinsics[:2, :2] *= 1 + random.normal(0, 0.004)
    intrinsics[:2, 2] += shift * camera.size[0] * np.array([np.cos(direction), np.sin(direction)])
    distortion = np.pad(camera.distortion, (0, max(4 - len(camera.distortion), 0)))
    distortion[:4] += random.normal(0, [0.005, 0, 0.0004, 0.0004])
    move = rigid_transform(random.normal(0, 0.001, 3), random.normal(0, 0.0006, 3))
    return replace(
        camera, K=intrinsics, distortion=distortion, camera_from_rig=move @ camera.camera_from_rig
    )
