"""Training examples: simulated captures and real pairs, taken through ffx's own pipeline."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from ffx import io, sim
from ffx.files import PathLike
from ffx.fusion.model_inputs import rectified, usable_points, with_hints
from ffx.geometry import Camera
from ffx.guided import Guide
from ffx.inputs import as_image
from ffx.models import Hints, Pair
from ffx.sim.layouts import log_uniform
from ffx.tof import decode_tof
from ffx.training.recipe import Recipe


class Example(NamedTuple):
    """What a model takes, and the disparity (H, W) that it should give: NaN where unknown."""

    pair: Pair
    hints: Hints | None
    disparity: Tensor


class RealPair(NamedTuple):
    left: Tensor
    right: Tensor
    disparity: Tensor


def read_middlebury_2006(folder: PathLike) -> list[RealPair]:
    """Each third-size scene in a folder, and its mirror image with the views swapped."""
    pairs = []
    for scene in sorted(path.parent for path in Path(folder).glob("*/disp1.png")):
        left, right = (as_image("view", io.read_image(scene / f"view{n}.png")) for n in (1, 5))
        levels = [io.read_image(scene / f"disp{n}.png") for n in (1, 5)]
        if {tuple(part.shape) for part in (left[..., 0], right[..., 0], *levels)} != {
            left.shape[:2]
        }:
            raise ValueError(f"{scene}: the views and the grey disparity maps must have one size")
        first, second = (torch.where(level > 0, level / 3, torch.nan) for level in levels)
        pairs += [
            RealPair(left, right, first),
            RealPair(right.flip(1), left.flip(1), second.flip(1)),
        ]
    if not pairs:
        raise ValueError(f"{folder}: found no scene with view1, view5, disp1 and disp5.png")
    return pairs


class Examples:
    """An endless list, in which each example depends only on the recipe and its index."""

    def __init__(self, recipe: Recipe, real: Sequence[RealPair], device: torch.device) -> None:
        self.recipe, self.real, self.device = recipe, real, device
        self.atlas = sim.Atlas.generate(
            recipe.textures, [p.left for p in real[::2]], recipe.seed, device
        )

    def __getitem__(self, index: int) -> Example:
        recipe, random = self.recipe, np.random.default_rng([self.recipe.seed, index])
        has_tof, photo = random.random() < recipe.tof_share, None
        if random.random() < recipe.real_share:
            real = _resized(
                self.real[int(random.integers(len(self.real)))], random.uniform(0.9, 1.5)
            )
            if not has_tof and random.random() < 0.7:
                left, right, disparity = (part.to(self.device) for part in real)
                return Example(Pair(Guide(left), Guide(right)), None, disparity)
            photo = _as_scene(real, random)
        seed = int(random.integers(2**31))
        truth = sim.random_capture(
            seed, recipe.scene_size, tof=has_tof, atlas=self.atlas, photo=photo
        )
        return example_of(truth, self.device)


def example_of(truth: sim.Capture, device: torch.device) -> Example:
    """For a capture whose main camera does not float, and is left of the wide one."""
    snapshot, rig = truth.snapshot, truth.snapshot.rig
    assert snapshot.main is not None and snapshot.wide is not None and truth.scene is not None
    frame = None if snapshot.tof is None else decode_tof(snapshot.tof, rig, device)
    points = usable_points(frame, rig) if frame else None
    views, pair = rectified(rig, snapshot.main.to(device), snapshot.wide.to(device), points)

    pose = np.eye(4)
    pose[:3, :3] = views.main.view_from_camera
    view = Camera(
        views.main.size, views.main.K, camera_from_rig=pose @ views.main.camera.camera_from_rig
    )
    disparity = views.focal_baseline / truth.scene.render(view)[1].to(device)
    disparity = torch.where(pair.left.grey() >= 0, disparity, torch.nan)
    return Example(*with_hints(pair, views, frame, points), disparity)


def _resized(real: RealPair, scale: float) -> RealPair:
    def resized(planes: Tensor, mode: str) -> Tensor:
        return functional.interpolate(planes[None].float(), None, scale, mode)[0]

    left, right = (
        resized(image.permute(2, 0, 1), "bicubic").permute(1, 2, 0) for image in real[:2]
    )
    nearest, smooth = (resized(real.disparity[None], m)[0] for m in ("nearest-exact", "bilinear"))
    disparity = scale * torch.where((smooth - nearest).abs() < 0.4, smooth, nearest)
    left, right = (image.round().clamp(0, 255).byte().contiguous() for image in (left, right))
    return RealPair(left, right, disparity)


def _as_scene(real: RealPair, random: Generator) -> sim.PhotoScene:
    """A rectified pair fits any focal length, baseline and offset."""
    height, width = real.disparity.shape
    focal, offset = width * log_uniform(random, 0.9, 2.2), width * random.uniform(0, 0.08)
    scene = sim.PhotoScene(*real, focal, (width / 2, height / 2), 1.0, offset)
    usual = float(real.disparity.nanmedian()) + offset
    return replace(scene, baseline=log_uniform(random, 1, 4) * usual / focal)
