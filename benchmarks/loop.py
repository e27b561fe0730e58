"""Adapts the default model, and scores it on what it was not adapted to. It resumes from WORK."""

import argparse
from pathlib import Path

import numpy as np
import torch

from ffx import labels, nerf, sim
from ffx.adaptation import adapt
from ffx.adaptation.comparison import HeldOutViews
from ffx.evaluation import evaluate
from ffx.models import Planar
from ffx.training import Recipe


def fit_and_label(capture, run, out, fit_options, label_options, device):
    """Fits a NeRF to a capture, unless that is done, and renders its labels into `out`."""
    if not (run / "metrics.json").exists():
        nerf.fit(capture, run, fit_options, device)
    print(f"{run.name}: {labels.label_scene(run, out, label_options, device)}", flush=True)


def adapted(captures, run, options):
    """The default model before and after `ffx adapt`. It prints their scores, on Middlebury too."""
    result = adapt(captures, run, options.adapt_minutes, device=options.device)
    print(f"views left out: {result.before:.2f}% bad before, {result.after:.2f}% after")
    models = Planar(), Planar(result.weights)
    test = options.data / "stereo/middlebury2014_Q"
    before, after = (evaluate(test, m, device=options.device).headline[1] for m in models)
    print(f"Middlebury, bad-2: {before:.2f} before, {after:.2f} after {result.steps} steps")
    return models


def real_scenes(options):
    """Adapts to two real captures, and scores on the triplets of a third."""
    scenes, work = options.data / "multiview", options.work / "real"
    models = adapted([scenes / "fox", scenes / "7scenes_rgbd"], work / "run", options)
    labelling = labels.LabelOptions(megapixels=0.25, proxies=False)
    fitting = nerf.FitOptions(options.minutes)
    run = options.work / "llff_fern"
    fit_and_label(scenes / "llff_fern", run, work / "labels", fitting, labelling, options.device)
    views = HeldOutViews(
        work / "labels", Recipe.load("planar-finetune"), torch.device(options.device)
    )
    print(
        "a scene left out, bad-2: {:.2f} before, {:.2f} after".format(
            *map(views.bad_percent, models)
        )
    )


def new_sensor(options):
    """Adapts to a simulated rig unlike those of training: ToF glare, and a poor wide camera."""
    rig = sim.make_rig(
        (512, 384), 450, (0.05, 0, 0), wide_scale=0.4, tof_scale=1 / 12, frequencies_hz=(24e6,)
    )
    sensor = {
        "exposure": sim.TofExposure(signal=150, glare=0.3, multipath=0.03),
        "looks": (sim.Look(noise=3), sim.Look(blur=1.0, noise=6, gamma=1.3, grey=True)),
        "oversampling": 2,
    }

    def world(seed):
        return sim.clutter(rig.main, 1.0, 3.0, np.random.default_rng(seed))

    work = options.work / "sensor"
    captures = [work / f"capture_{seed}" for seed in range(3)]
    for seed, capture in enumerate(captures):
        if not (capture / "transforms.json").exists():
            sim.take_snapshots(
                world(seed), rig, sim.sweep(rig.main, 2, 0.35, 16, seed), capture, **sensor
            )
    for seed in range(100, 112):
        if not (work / f"test/{seed}/truth/rig.json").exists():
            sim.capture(world(seed), rig, seed=seed, **sensor).save(work / f"test/{seed}")
    models = adapted(captures, work / "run", options)
    before, after = (evaluate(work / "test", model, device=options.device) for model in models)
    better = sum(
        after.scenes[name]["all"]["mae"] < row["all"]["mae"] for name, row in before.scenes.items()
    )
    for key in ("mae", "bad>0.05", "bad>0.2"):
        print(f"{key}: {before.mean['all'][key]:.4f} before, {after.mean['all'][key]:.4f} after")
    print(f"MAE is lower on {better} of {len(before.scenes)} other scenes")


if __name__ == "__main__":
    parts = {"real": real_scenes, "sensor": new_sensor}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, help="has multiview/ and stereo/")
    parser.add_argument("--minutes", type=float, default=3, help="for each fit")
    parser.add_argument("--adapt-minutes", type=float, default=10, help="for `ffx adapt`")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    parts[arguments.part](arguments)
