"""Simulated video clips, on which `temporal.py` scores a stream."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ffx import sim

SIZE, FOCAL = (320, 240), 300
_BLANK = sim.Surface(tint=(0.6, 0.6, 0.55), contrast=0)


def _film(seed: int, frames: int, **options) -> Iterator[sim.Capture]:
    """Random clutter. The seed also picks the noise, and whether the lens floats."""
    random = np.random.default_rng(seed)
    rig = sim.make_rig(SIZE, FOCAL, (random.uniform(0.06, 0.12), 0, 0), tof_scale=0.25)
    rig = replace(rig, main=replace(rig.main, floating=bool(seed % 2)))
    noise = random.uniform(1, 3)
    looks = sim.Look(0.5, noise=noise), sim.Look(0.5, 1.1, (0.92, 1, 0.95), noise=1.5 * noise)
    scene = options.pop("scene", None) or sim.clutter(rig.main, 1.3, random.uniform(3, 5), random)
    exposure = sim.TofExposure(signal=random.uniform(40, 200))
    return sim.film(scene, rig, frames, seed=seed, looks=looks, exposure=exposure, **options)


def _thing(kind, centre, side, surface, velocity, spin=(0, 0, 0)):
    shape = sim.Shape(kind, centre, (side,) * 3, surface=surface)
    return sim.ShapeScene((shape,)), sim.Motion(velocity, spin, pivot=centre)


def still(seed: int, frames: int) -> Iterator[sim.Capture]:
    """Only the noise changes."""
    return _film(seed, frames)


def moving(seed: int, frames: int) -> Iterator[sim.Capture]:
    """A hand-held rig, a textured cube and a blank ball. One floating lens in two jumps about."""
    random = np.random.default_rng([seed, 1])
    camera = sim.Motion(tuple(random.normal(0, 0.007, 3)), tuple(random.normal(0, 0.004, 3)))
    speed = random.uniform(0.005, 0.03, 2)
    objects = [
        _thing("cube", (-0.3, 0.1, 1.2), 0.22, sim.Surface(1), (speed[0], 0, 0.003), (0, 0.03, 0)),
        _thing("sphere", (0.4, -0.2, 1.4), 0.3, _BLANK, (-speed[1], 0.004, -0.005)),
    ]
    return _film(seed, frames, camera=camera, objects=objects, lens_jumps=seed % 4 == 3)


def hazard(name: str, seed: int, frames: int) -> Iterator[sim.Capture]:
    """A still rig, and one of `HAZARDS`."""
    surface, velocity = HAZARDS[name]
    thing = _thing("plate", (0.1, -0.05, 1.1), 0.35, surface, velocity)
    scene = sim.room()
    if name.startswith(("faint", "camouflaged")):
        wall = sim.Shape("plate", (0, 0, 2.5), surface=_BLANK)
        board = sim.Shape("plate", (-0.8, 0, 2), (1, 3, 1))
        scene = sim.ShapeScene((wall, board))
    # Without antialiasing, a slow edge would jump by whole pixels, which is easier to notice.
    return _film(seed, frames, scene=scene, objects=[thing], oversampling=3)


#: Objects that a temporal filter is apt to smear: each one's surface, and its velocity.
HAZARDS = {
    "blank, sideways": (_BLANK, (-0.02, 0, 0)),
    "blank, creeping sideways": (_BLANK, (-0.001, 0, 0)),
    "blank, approaching": (_BLANK, (0.002, -0.001, -0.02)),
    "blank, creeping nearer": (_BLANK, (0, 0, -0.002)),
    "textured, creeping nearer": (sim.Surface(2), (0, 0, -0.001)),
    "faint, creeping sideways": (replace(_BLANK, tint=(0.66, 0.66, 0.6)), (0.0005, 0, 0)),
    "camouflaged": (_BLANK, (0.015, 0, 0)),
}
