"""Each paper's ablation, at a scale that a CPU can run. It resumes what is in WORK."""

import argparse
from pathlib import Path

import numpy as np
from loop import fit_and_label

from ffx import labels, nerf, sim
from ffx.evaluation import evaluate, evaluate_nerf
from ffx.models import Lite, Sgm
from ffx.training import Recipe, Trainer

#: The losses of NeRF-Supervised Deep Stereo's table 1, as changes to the recipe `lite-nerf`.
LOSSES = {
    "pair": ["labels=none", "photometric=pair"],
    "triplet": ["labels=none"],
    "labels": ["photometric=none", "ao_threshold=0"],
    "labels_with_ao": ["photometric=none"],
    "labels_with_ao_and_triplet": [],
}
#: The real captures, and their runs' names, which are those of `scenes.py`.
RUNS = {"llff_fern": "llff_fern", "fox": "fox", "7scenes_rgbd": "7scenes_rgbd_no_depth"}


def tof_supervision(options):
    """FloatingFusion's table 2: fits to simulated snapshots, with and without their ToF."""
    rig = sim.make_rig((512, 384), 450, (0.05, 0, 0))
    for seed in range(options.scenes):
        capture = options.work / "captures" / f"snapshots_{seed}"
        if not (capture / "transforms.json").exists():
            world = sim.clutter(rig.main, 1.0, 3.0, np.random.default_rng(seed))
            sim.take_snapshots(world, rig, sim.sweep(rig.main, 2, 0.35, 16, seed), capture)
        for name, use_depth in (("with", True), ("without", False)):
            run = options.work / f"snapshots_{seed}_{name}_tof"
            fitting = nerf.FitOptions(steps=options.fit_steps, holdout=4, use_depth=use_depth)
            nerf.fit(capture, run, fitting, options.device)
            scores = evaluate_nerf(run, device=options.device).mean["all"]
            row = ", ".join(f"{key} {value:.4f}" for key, value in scores.items())
            print(f"scene {seed} {name} ToF: {row}", flush=True)


def losses(options):
    """Trains `lite` from scratch on real photos. No truth is used, not even the Kinect's depth."""
    out, test = options.work / "labels", options.data / "stereo/middlebury2014_Q"
    labelling = labels.LabelOptions(megapixels=options.megapixels, proxies=False)
    for name, run in RUNS.items():
        fitting = nerf.FitOptions(options.minutes, holdout=8, use_depth="7scenes" not in name)
        capture = options.data / "multiview" / name
        fit_and_label(capture, options.work / run, out, fitting, labelling, options.device)

    print(
        f"Middlebury bad-2 of sgm, which lite starts from: {evaluate(test, Sgm()).headline[1]:.2f}"
    )
    size = [f"steps={options.steps}", f"examples={options.steps // 6}"]
    for name, changes in LOSSES.items():
        recipe = Recipe.load("lite-nerf", size + changes)
        trainer = Trainer(recipe, options.work / f"lite_{name}", out, options.device)
        for _ in trainer.run():
            pass
        score = evaluate(test, Lite(trainer.weights), device=options.device).headline[1]
        print(f"{name}: {score:.2f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("--data", type=Path, required=True, help="has multiview/ and stereo/")
    parser.add_argument("--scenes", type=int, default=2, help="simulated ones, for ToF")
    parser.add_argument("--fit-steps", type=int, default=1200, help="for each of those")
    parser.add_argument("--minutes", type=float, default=2, help="for each real scene")
    parser.add_argument("--megapixels", type=float, default=0.1, help="of each triplet")
    parser.add_argument("--steps", type=int, default=400, help="for each loss")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    tof_supervision(arguments)
    losses(arguments)
