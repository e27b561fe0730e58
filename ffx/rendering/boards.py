"""Pastes a printed board into a rendered scene.

A large repeating pattern close to the cameras makes SGM match a whole period off. That is rare in
the rendered scenes, and a user's first test. A flat board needs no renderer, so each example can
have a new one. The ranges are round values.
"""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from ffx.geometry.numbers import NumpyArray
from ffx.rendering.patterns import repeating_pattern
from ffx.rendering.store import RenderedScene
from ffx.sim.layouts import log_uniform

#: The board's disparity is at most this share of the image's width.
_MAX_DISPARITY_SHARE = 0.25
#: The standard deviation of the board's tilt about each axis, and the limit, in radians.
_TILT_SIGMA, _MAX_TILT = 0.3, 0.7


def with_board(scene: RenderedScene, random: Generator) -> RenderedScene:
    """The scene with a board among its nearest things. It casts no shadow and no multipath."""
    height, width = scene.inverse_depth["left"].shape
    extent = width * random.uniform(0.2, 0.65) * np.array([1, log_uniform(random, 0.5, 1.1)])
    brightness = np.percentile(scene.light["left"][::8, ::8], 90) * log_uniform(random, 0.7, 3)
    albedo = _print(extent.astype(int), random)
    corners = _place(scene, extent, random)
    # The plane as p · normal = 1, so that a ray's inverse depth is linear in its pixel.
    normal = np.linalg.solve(corners[:3], np.ones(3))
    rows, columns = albedo.shape[:2]
    texels = np.array([[0, 0], [columns, 0], [columns, rows], [0, rows]], np.float32) - 0.5
    centre = (np.array([width, height]) - 1) / 2
    x, y = ((np.arange(n) - (n - 1) / 2) / scene.focal for n in (width, height))

    light, inverse_depth = {}, {}
    positions = {"left": (0, 0), "right": (scene.baseline, 0), "tof": scene.tof_position}
    for view, position in positions.items():
        origin = np.array([*position, 0])
        pixels = scene.focal * (corners - origin)[:, :2] / corners[:, 2:] + centre
        warp = cv2.getPerspectiveTransform(texels, pixels.astype(np.float32))
        opaque = np.dstack([albedo, np.ones_like(albedo[..., 0])])
        drawn = cv2.warpPerspective(opaque, warp, (width, height))
        plane = (normal[0] * x + normal[1] * y[:, None] + normal[2]) / (1 - normal @ origin)
        drawn *= (plane > scene.inverse_depth[view])[..., None]
        colour, coverage = drawn[..., :3], drawn[..., 3:]
        colour = colour[..., :1] if view == "tof" else colour * np.float32(brightness)
        light[view] = scene.light[view] * (1 - coverage) + colour
        inverse_depth[view] = np.where(
            coverage[..., 0] > 0.5, plane.astype(np.float32), scene.inverse_depth[view]
        )
    return replace(scene, light=light, inverse_depth=inverse_depth)


def _print(size: NumpyArray, random: Generator) -> NumpyArray:
    """Linear RGB (h, w, 3) of this (width, height): a pattern in margins, unevenly lit."""
    pattern = repeating_pattern(random, "chessboard" if random.random() < 0.4 else None)
    for _ in range(random.integers(3)):
        margin, shade = int(random.integers(3, 16)), random.uniform(40, 250)
        pattern = np.pad(pattern, [(margin, margin)] * 2 + [(0, 0)], constant_values=int(shade))
    linear = np.square(pattern / np.float32(255))
    knots = np.exp(random.normal(0, random.uniform(0, 0.15), (3, 3, 1))).astype(np.float32)
    shading = cv2.resize(knots, size.tolist(), interpolation=cv2.INTER_CUBIC)[..., None]
    return cv2.resize(linear, size.tolist(), interpolation=cv2.INTER_AREA) * shading


def _place(scene: RenderedScene, extent: NumpyArray, random: Generator) -> NumpyArray:
    """The corners (4, 3), in metres, of a board that spans about `extent` pixels."""
    height, width = scene.inverse_depth["left"].shape
    nearest = np.percentile(scene.inverse_depth["left"][::8, ::8], 85)
    limit = _MAX_DISPARITY_SHARE * width / (scene.focal * scene.baseline)
    depth = 1 / np.clip(nearest * log_uniform(random, 1, 3.5), 0.1 * limit, limit)
    # Half of the boards are held nearly level, so that their rows repeat along the baseline.
    roll = random.normal(0, 0.025 if random.random() < 0.5 else 0.6)
    tilt = random.normal(0, _TILT_SIGMA, 2).clip(-_MAX_TILT, _MAX_TILT)
    rotation = cv2.Rodrigues(np.array([*tilt, roll]))[0]
    outline = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * extent / 2
    offset = random.uniform(-0.25, 0.25, 2) * [width, height]
    # A wide lens would bring a corner behind the camera, so the board's depth is bounded.
    corners = outline @ rotation[:, :2].T
    corners[:, 2] *= min(1, 0.4 * scene.focal / max(abs(corners[:, 2]).max(), 1))
    return (corners + np.array([*offset, scene.focal])) * (depth / scene.focal)
