"""Draws a random world and a rig that suits it, and renders the rig's views."""

import numpy as np
from numpy.random import Generator

from ffx.geometry.numbers import NumpyArray
from ffx.rendering.assets import Assets
from ffx.rendering.multipath import tof_emitter, trace_multipath
from ffx.rendering.scenes import random_world
from ffx.rendering.shading import Renderer, View
from ffx.rendering.store import RenderedScene
from ffx.rendering.surfaces import Mipmaps, Surfaces
from ffx.sim.layouts import log_uniform

#: Multipath is traced, and a viewpoint is tried out, at this fraction of the size.
_COARSE_FACTOR = 10
#: The share of rigs whose baseline is as short as a phone's.
_PHONE_SHARE = 0.1
#: The disparity of near things as a share of the width, for those rigs and for the others.
_PHONE_PARALLAX, _PARALLAX = (0.008, 0.04), (0.035, 0.29)
#: A viewpoint is refused if anything has a larger disparity, as a share of the width.
_MAX_DISPARITY = 0.38
#: It is also refused if fewer of its coarse pixels lie on depth edges, since it would teach little.
_MIN_EDGE_SHARE = 0.06
#: The exposure puts this percentile of the radiance at white.
_WHITE_PERCENTILE = 97


class SceneGenerator:
    """Renders scenes of one size (width, height). Each depends only on the assets and its seed."""

    def __init__(self, assets: Assets, size: tuple[int, int]) -> None:
        self.assets, self.size, self.mipmaps = assets, size, Mipmaps(assets)

    def __call__(self, *seed: int) -> RenderedScene:
        random = np.random.default_rng(seed)
        while (scene := self._attempt(random)) is None:
            pass
        return scene

    def _attempt(self, random: Generator) -> RenderedScene | None:
        """None if the viewpoint turns out to be blocked, empty or dark."""
        focal = self.size[0] * log_uniform(random, 0.6, 1.7)
        world = random_world(self.assets, random, np.array(self.size) / 2 / focal)
        # The scene must hold the ToF's emitter before the baseline can be chosen.
        tof = np.array([*random.normal(0, 0.008 * min(world.distance, 4), 2), 0])
        surfaces = Surfaces(
            world.parts, self.mipmaps, tof_emitter(world, View(self.size, focal, tof))
        )
        renderer = Renderer(world, surfaces)

        def view(offset: NumpyArray, factor: int = 1) -> View:
            width, height = (max(round(side / factor), 4) for side in self.size)
            return View((width, height), focal * width / self.size[0], offset)

        preview = renderer.inverse_depth(view(np.zeros(3), _COARSE_FACTOR))
        bends = abs(np.diff(preview, 2, axis=1)) > 0.03 * preview[:, 1:-1]
        if bends.mean() < _MIN_EDGE_SHARE or preview.max() * world.distance > 6:
            return None
        is_phone = random.random() < _PHONE_SHARE
        parallax = log_uniform(random, *_PHONE_PARALLAX) if is_phone else random.uniform(*_PARALLAX)
        baseline = float(parallax * self.size[0] / focal / np.percentile(preview, 98))
        right = np.array([baseline, 0, 0])
        nearest = max(preview.max(), renderer.inverse_depth(view(right, _COARSE_FACTOR)).max())
        if nearest * baseline * focal > _MAX_DISPARITY * self.size[0]:
            return None

        views = {"left": renderer.colour(view(np.zeros(3))), "right": renderer.colour(view(right))}
        left_white, right_white = (
            np.percentile(light[::4, ::4], _WHITE_PERCENTILE) for light, _ in views.values()
        )
        if not left_white / 3 < right_white < 3 * left_white:
            return None
        light = {name: radiance / left_white for name, (radiance, _) in views.items()}
        views["tof"] = renderer.infrared(view(tof))
        return RenderedScene(
            world.kind,
            focal,
            baseline,
            (float(tof[0]), float(tof[1])),
            light | {"tof": views["tof"][0][..., None]},
            {name: inverse_depth for name, (_, inverse_depth) in views.items()},
            trace_multipath(world, surfaces, view(tof, _COARSE_FACTOR)),
        )
