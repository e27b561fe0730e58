"""What a ToF camera, or a phone's LiDAR, measures of a rendered scene."""

import math

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from ffx import sim
from ffx.geometry import Camera, TofSensor
from ffx.geometry.camera import rigid_transform
from ffx.geometry.numbers import NumpyArray
from ffx.rendering.store import FREQUENCIES_HZ, RenderedScene
from ffx.sim.layouts import log_uniform


def view_camera(scene: RenderedScene, position: tuple[float, float], factor: int = 1) -> Camera:
    """The camera at this (x, y) whose pixels are blocks of `factor` × `factor` rendered ones."""
    height, width = scene.inverse_depth["left"].shape
    focal, (x, y) = scene.focal / factor, (side / 2 / factor - 0.5 for side in (width, height))
    return Camera(
        (width // factor, height // factor),
        np.array([[focal, 0, x], [0, focal, y], [0, 0, 1]]),
        camera_from_rig=rigid_transform(np.zeros(3), -np.array([*position, 0])),
    )


def tof_distance(scene: RenderedScene, factor: int) -> Tensor:
    """Metres along the ToF view's rays, over whole blocks of `factor` pixels. The sky is NaN."""
    inverse_depth = torch.from_numpy(scene.inverse_depth["tof"])
    y, x = ((torch.arange(n) - (n - 1) / 2) / scene.focal for n in inverse_depth.shape)
    distance = (1 + x.square() + y.square()[:, None]).sqrt() / inverse_depth
    height, width = (side // factor * factor for side in distance.shape)
    return distance[:height, :width].nan_to_num(posinf=math.nan)


def tof_samples(
    scene: RenderedScene,
    sensor: TofSensor,
    factor: int,
    exposure: sim.TofExposure,
    generator: torch.Generator,
    multipath_scale: float = 1.0,
) -> Tensor:
    """Raw samples with traced multipath, for `view_camera(scene, scene.tof_position, factor)`."""
    distance = tof_distance(scene, factor)
    height, width = distance.shape
    albedo = torch.from_numpy(scene.light["tof"][:height, :width, 0]) + exposure.min_albedo
    # Linear interpolation between the traced frequencies.
    gaps = np.subtract.outer(sensor.frequencies_hz, FREQUENCIES_HZ) / FREQUENCIES_HZ[1]
    coarse = np.tensordot((1 - abs(gaps)).clip(0), scene.multipath, 1) * multipath_scale
    parts = torch.from_numpy(np.array([coarse.real, coarse.imag], np.float32))
    parts = functional.interpolate(parts, scene.inverse_depth["tof"].shape, mode="bilinear")
    multipath = torch.complex(*parts[..., :height, :width])
    return sim.raw_samples(sensor, distance, albedo, exposure, generator, factor, multipath)


def registered_depth(
    depth: NumpyArray, size: tuple[int, int], random: Generator
) -> tuple[NumpyArray, NumpyArray]:
    """A small depth map of this (width, height) and its confidence, as some device gives them.

    It is a phone's LiDAR map, or an RGB-D camera's with noise and holes. It may be a little off the
    photo. The shares and amounts are round values.
    """
    if random.random() < 0.2:
        shift = random.normal(0, 0.4, 2) * depth.shape[1] / size[0]
        warp, border = np.column_stack([np.eye(2), shift]), cv2.BORDER_REPLICATE
        depth = cv2.warpAffine(depth, warp, depth.shape[::-1], None, cv2.INTER_NEAREST, border)
    averaged, sampled = (
        cv2.resize(depth, size, interpolation=method)
        for method in (cv2.INTER_AREA, cv2.INTER_NEAREST_EXACT)
    )
    sensor, confidence = random.random(), np.ones(size[::-1], np.float32)
    if sensor < 0.4:
        small = lidar_depth(depth, size, random)
    else:
        small = averaged if sensor < 0.82 else sampled
        if random.random() < 0.4:
            noise = random.standard_normal(small.shape, np.float32)
            small = small * (1 + log_uniform(random, 0.001, 0.015) * noise)
    if random.random() < 0.35:
        # Devices trust neither the pixels on an edge, nor dark or shiny patches.
        doubt = np.abs(averaged / sampled - 1) / log_uniform(random, 0.02, 0.2)
        patches = smooth_noise(size, random.uniform(3, 25), random) - random.uniform(0.3, 2)
        levels = (np.ceil(2 - 2 * np.maximum(doubt, patches)) / 2).clip(0, 1)
        confidence = levels if levels.any() else confidence
    return small, confidence


def lidar_depth(depth: NumpyArray, size: tuple[int, int], random: Generator) -> NumpyArray:
    """A small depth map of this (width, height), as a phone makes it from its sparse LiDAR.

    A phone's own network fills in between a few hundred points. Its result has ramps for edges,
    which lie a little off the photo's, and it drifts slowly. The amounts are round values.
    """
    small = cv2.resize(depth, size, interpolation=cv2.INTER_AREA)
    x, y = np.meshgrid(*(np.arange(side, dtype=np.float32) for side in size))
    slip = random.uniform(0, 0.45)
    columns, rows = (position + slip * smooth_noise(size, 5, random) for position in (x, y))
    small = cv2.remap(small, columns, rows, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    small = cv2.GaussianBlur(small, (0, 0), random.uniform(0.3, 1.2))
    drift = smooth_noise(size, random.uniform(2, 10), random)
    return small * (1 + log_uniform(random, 3e-4, 4e-3) * drift)


def smooth_noise(size: tuple[int, int], period: float, random: Generator) -> NumpyArray:
    """A map of this (width, height), with a standard deviation near 1."""
    knots = random.standard_normal(
        [math.ceil(side / period) + 1 for side in size[::-1]], np.float32
    )
    return cv2.resize(knots, size, interpolation=cv2.INTER_CUBIC)
