"""Simulated video: a rig and objects that move from frame to frame."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ffx.geometry import Camera, Rig
from ffx.geometry.camera import rigid_transform
from ffx.geometry.numbers import Matrix
from ffx.sim.capture import Capture, Scene, capture
from ffx.sim.rigs import float_lens
from ffx.sim.shapes import Vector


@dataclass(frozen=True)
class Motion:
    """A steady rigid motion, along the axes that the rig has in the first frame.

    Attributes:
        velocity: in metres a frame.
        spin: a rotation vector, in radians a frame.
        pivot: the point that it spins about, in metres. It moves with the velocity.

    Examples:
        >>> from ffx import sim
        >>> sim.Motion(velocity=(0, 0, -0.01)).pose(50)[:3, 3].tolist()
        [0.0, 0.0, -0.5]
    """

    velocity: Vector = (0, 0, 0)
    spin: Vector = (0, 0, 0)
    pivot: Vector = (0, 0, 0)

    def pose(self, frame: float) -> Matrix:
        """The 4×4 transform from where a point was in frame 0 to where it is in `frame`.

        Examples:
            >>> from ffx import sim
            >>> turn = sim.Motion(spin=(0, 0.1, 0), pivot=(0, 0, 2)).pose(3)
            >>> (turn @ [0, 0, 2, 1]).round(6).tolist()[2]  # the pivot stays
            2.0
        """
        pivot = np.array(self.pivot, float)
        spin, velocity = (frame * np.array(rate, float) for rate in (self.spin, self.velocity))
        return rigid_transform(spin, pivot + velocity) @ rigid_transform(np.zeros(3), -pivot)


_STILL = Motion()


def film(
    scene: Scene,
    rig: Rig,
    frames: int,
    *,
    camera: Motion = _STILL,
    objects: Sequence[tuple[Scene, Motion]] = (),
    seed: int = 0,
    lens_shift: float = 0.01,
    lens_jumps: bool = False,
    **options: Any,
) -> Iterator[Capture]:
    """Captures consecutive frames, each with noise of its own. There is no motion blur.

    Args:
        scene: what stands still.
        rig: the factory calibration.
        frames: how many to capture.
        camera: the motion of the whole rig.
        objects: scenes that move, each with its motion. The nearest surface hides the others.
        seed: fixes the lens's movement and all noise.
        lens_shift: how far a floating main camera's image has moved, as a fraction of its width.
        lens_jumps: whether a floating lens moves anew for each frame, or stays where it is.
        **options: passed to `capture`.

    Examples:
        >>> from ffx import sim
        >>> rig, forwards = sim.make_rig((48, 36), focal=45), sim.Motion(velocity=(0, 0, 0.1))
        >>> frames = sim.film(sim.wall(distance=2), rig, 3, camera=forwards)
        >>> [round(float(truth.depth.median()), 1) for truth in frames]
        [2.0, 1.9, 1.8]
    """
    random, factory = np.random.default_rng(seed), rig.camera("main")
    true_rig = rig
    for frame in range(frames):
        if factory.floating and (frame == 0 or lens_jumps):
            # `capture` would move a lens that is marked as floating once more.
            moved = replace(float_lens(factory, lens_shift, random), floating=False)
            true_rig = replace(rig, main=moved)
        rig_from_scene = np.linalg.inv(camera.pose(frame))
        parts = (
            PlacedScene(part, rig_from_scene @ motion.pose(frame))
            for part, motion in ((scene, _STILL), *objects)
        )
        noise_seed = int(random.integers(2**31))
        truth = capture(_Overlay(tuple(parts)), true_rig, seed=noise_seed, **options)
        yield replace(truth, snapshot=replace(truth.snapshot, rig=rig))


@dataclass(frozen=True)
class PlacedScene:
    """A scene as it appears from a rig that is not at the scene's origin."""

    scene: Scene
    rig_from_scene: Matrix

    def render(self, camera: Camera) -> tuple[Tensor, Tensor]:
        return self.scene.render(camera.placed(camera.camera_from_rig @ self.rig_from_scene))


@dataclass(frozen=True)
class _Overlay:
    """Several scenes in one. Each pixel shows the nearest."""

    scenes: tuple[Scene, ...]

    def render(self, camera: Camera) -> tuple[Tensor, Tensor]:
        colour, depth = self.scenes[0].render(camera)
        for scene in self.scenes[1:]:
            own_colour, own_depth = scene.render(camera)
            is_nearer = own_depth < depth.nan_to_num(torch.inf)
            colour = own_colour.where(is_nearer[..., None], colour)
            depth = own_depth.where(is_nearer, depth)
        return colour, depth
