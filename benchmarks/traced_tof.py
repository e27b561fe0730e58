"""Fusion on rendered scenes, whose ToF multipath mitransient traced.

Make the test set with a seed that training did not use: `ffx render -o STORE --scenes 60 --seed 1`.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from itertools import starmap
from pathlib import Path

import numpy as np
import torch
from comparison import add_model_options, models, print_table, relative_error
from torch import Tensor

from ffx import Fuser, Rig, Snapshot, TofSensor, sim
from ffx.models.planar import DEPTH_TOLERANCE
from ffx.rendering import RenderedScene, scenes_in
from ffx.rendering.cameras import photograph
from ffx.rendering.depth_sensors import tof_samples, view_camera

SENSOR = TofSensor([20e6, 100e6], np.arange(4) * np.pi / 2, saturation=4095)
#: Main's pixels to one of the ToF camera's.
TOF_FACTOR = 6
#: Pixels count up to this many metres, which is within the sensor's unambiguous range.
MAX_DEPTH = 7


def traced_snapshot(scene: RenderedScene, seed: int) -> tuple[Snapshot, Tensor]:
    """The scene as a rig captures it, and its true depth. Pixels out of range are NaN."""
    views, random = ("left", "right"), np.random.default_rng(seed)
    images = photograph([scene.light[v] for v in views], [*map(scene.disparity, views)], random)
    cameras = view_camera(scene, (0, 0)), view_camera(scene, (scene.baseline, 0))
    rig = Rig(*cameras, view_camera(scene, scene.tof_position, TOF_FACTOR), SENSOR)
    noise = torch.Generator().manual_seed(seed)
    samples = tof_samples(scene, SENSOR, TOF_FACTOR, sim.TofExposure(), noise)
    depth = 1 / torch.from_numpy(scene.inverse_depth["left"])
    return Snapshot(rig, *images, samples), depth.where(depth < MAX_DEPTH, torch.nan)


def scenes_in_range(store: Path) -> Iterator[tuple[RenderedScene, int]]:
    """Each scene that lies mostly within the sensor's range, and its index in the store."""
    for index, folder in enumerate(scenes_in(store)):
        scene = RenderedScene.load(folder)
        if np.median(scene.inverse_depth["left"]) >= 1 / MAX_DEPTH:
            yield scene, index


def traced_snapshots(store: Path) -> Iterator[tuple[Snapshot, Tensor]]:
    return starmap(traced_snapshot, scenes_in_range(store))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    add_model_options(parser)
    arguments = parser.parse_args()
    compared, cells, scenes = models(arguments), defaultdict(list), 0
    for shot, truth in traced_snapshots(arguments.store):
        scenes += 1
        inputs = {
            "All sensors": (shot.wide, shot.tof),
            "No wide image": (None, shot.tof),
            "No ToF": (shot.wide, None),
        }
        for name, model in compared.items():
            for sensors, (wide, tof) in inputs.items():
                try:
                    depth = Fuser(shot.rig, model=model)(shot.main, wide, tof).depth
                except ValueError as error:
                    print(f"{name}, {sensors}: refused, so it counts as all wrong: {error}")
                    depth = torch.full_like(truth, torch.nan)
                wrong = relative_error(depth, truth)[truth.isfinite()] > DEPTH_TOLERANCE
                cells[f"`{name}`", sensors].append(100 * float(wrong.float().mean()))
    print_table(f"Pixels over {DEPTH_TOLERANCE:.0%} off in {scenes} scenes, %", cells)


if __name__ == "__main__":
    main()
