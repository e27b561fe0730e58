"""From photos to a trained stereo network: fit a NeRF, render labels, and train on them."""

import argparse
from pathlib import Path

import ffx
from ffx import labels, nerf, sim
from ffx.training import Recipe, Trainer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("work", type=Path, help="for the results; a run there resumes")
parser.add_argument("--photos", type=Path, help="a capture; by default a simulated one")
parser.add_argument("--fit-steps", type=int, default=600)
parser.add_argument("--train-steps", type=int, default=100)
options = parser.parse_args()
photos, work = options.photos or options.work / "photos", options.work

if not options.photos:
    lens = ffx.Camera((240, 180), [[210, 0, 119.5], [0, 210, 89.5], [0, 0, 1]])
    sim.photograph(sim.room(grain=0.012), sim.sweep(lens, 2.2, 0.45, count=12), photos)

nerf.fit(photos, work / "scene", nerf.FitOptions(steps=options.fit_steps))
summary = labels.label_scene(work / "scene", work / "labels", labels.LabelOptions())
print(f"{summary['triplets']} triplets")

changes = [f"steps={options.train_steps}", f"examples={options.train_steps}"]
trainer = Trainer(Recipe.load("lite-nerf", changes), work / "run", data=work / "labels")
for progress in trainer.run():
    print(f"step {progress.step}: loss {progress.loss:.3f}")
print(f"Use it as ffx.match_stereo(left, right, weights={str(trainer.weights)!r})")
