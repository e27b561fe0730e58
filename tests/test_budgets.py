"""How many kernels a job launches on a device, and how often it waits for one.

On a GPU these counts set the time of small jobs. Each budget is a little above today's count.
"""

from contextlib import contextmanager
from dataclasses import replace

import pytest
from dispatch_modes import DeviceCalls
from second_device import second_device

from ffx import Fuser, nerf, sim
from ffx.nerf.trainer import STEPS_PER_ROUND
from ffx.training import Recipe, Trainer


@contextmanager
def budget(launches, reads):
    with DeviceCalls() as calls:
        yield calls
    assert len(calls.launches) <= launches
    assert len(calls.launches) > 0.7 * launches, "the budget should be lowered"
    assert len(calls.reads) <= reads


@pytest.mark.parametrize(("model", "launches"), [("planar", 299), ("lite", 290), ("sgm", 130)])
def test_a_video_frame(model, launches):
    rig = sim.make_rig((320, 240), 300)
    shots = [t.snapshot for t in sim.film(sim.room(), rig, 4, camera=sim.Motion((0.005, 0, 0)))]
    with second_device() as device:
        fuser = Fuser(rig, device, model)
        *first, last = ([part.to(device) for part in (s.main, s.wide, s.tof)] for s in shots)
        for frame in first:
            fuser(*frame)
        with budget(launches, reads=3):
            fuser(*last)


def test_the_steps_of_a_fit(walk, tmp_path, small_gpu_fits):
    with second_device() as device:
        trainer = nerf.Fitter(walk[0], tmp_path, device=device).trainer
        trainer.round(0)
        with budget(launches=315 * STEPS_PER_ROUND, reads=STEPS_PER_ROUND + 2):
            trainer.round(0.5)


@pytest.mark.parametrize(("model", "launches"), [("planar", 4100), ("lite", 1100)])
def test_a_training_steps_crops_and_gradient(model, launches, tmp_path):
    tiny = ["batch=2", "examples=1", "scene_size=[96, 64]", "crop=[64, 32]", "textures=1"]
    recipe = replace(Recipe.load(model, tiny), real_share=0, ray_cast_share=0, augment=False)
    with second_device() as device:
        trainer = Trainer(recipe, tmp_path, device=device)
        trainer.batches.prepare([0])
        with budget(launches, reads=0) as calls:
            trainer._gradients(trainer.batches[0])
    assert not calls.uploads


def test_a_band_of_rays(walk, fitted):
    with second_device() as device:
        scene = nerf.Nerf.load(fitted, device)
        with budget(launches=40, reads=0):
            scene.render_depth(walk[1][0])
