"""Measures the late fusion of ToF with stand-ins for other people's stereo networks.

`measure` scores it on snapshots with truth. `fit` fits the tables of late_fusion/weights.py to
simulated captures, and prints them.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import peers
import torch
from torch import nn

import ffx
from ffx import io, ops, sim
from ffx.evaluation.stereo_sets import find_scenes
from ffx.image.filters import fill_gaps
from ffx.models import External, Lite, Match, Pair
from ffx.models.late_fusion import confidence, fuse_tof, weights
from ffx.models.late_fusion.cues import Grid
from ffx.models.late_fusion.fusion import Rivals
from ffx.sim.variety import random_exposure
from ffx.training.examples import _as_scene, example_from_capture, example_from_snapshot
from ffx.training.sources import LabelledSnapshot, LabelledViews

#: The classical matchers search this many disparities.
DISPARITIES = 128
#: The size of a simulated capture, how many have random rigs, and how many a phone's baseline.
SIZE, RANDOM_RIGS, PHONES = (384, 288), 16, 10
#: From each stand-in's map of each scene, this many pixels are drawn for each table.
SAMPLES = 500
#: A relative error in depth counts for at most this much.
MAX_ERROR = 2


def pixels(image):
    return image[0].permute(1, 2, 0).clamp(0, 255).byte().contiguous()


class BlockMatcher(nn.Module):
    """The least absolute difference of 9 × 9 blocks, in whole pixels: a poor matcher."""

    def forward(self, left, right):
        left, right = (image[0].mean(0).numpy() for image in (left, right))
        left, right = (image - cv2.blur(image, (9, 9)) for image in (left, right))
        costs = [cv2.blur(abs(left - np.roll(right, d, 1)), (9, 9)) for d in range(DISPARITIES)]
        return torch.from_numpy(np.argmin(costs, 0))


class Sgbm(nn.Module):
    """OpenCV's SGBM as it comes: in sixteenths of a pixel, and negative where it has no match."""

    def forward(self, left, right):
        matcher = peers.sgbm(next(iter(peers.SGBM_MODES)), DISPARITIES, 3, filtered=True)
        return torch.from_numpy(matcher.compute(pixels(left).numpy(), pixels(right).numpy()))


class LiteAsFlow(nn.Module):
    """ffx's `lite` without ToF, which takes images from 0 to 1 and gives optical flow."""

    def __init__(self):
        super().__init__()
        self.lite = Lite()

    def forward(self, left, right):
        return -self.lite(Pair(pixels(255 * left), pixels(255 * right))).disparity


def filled(disparity):
    return fill_gaps(ops.fill_background(disparity, disparity.isfinite().float(), 4096))


def spoiled_truths(truth, seed):
    """Three stand-ins for the best networks, made by spoiling the true disparity.

    The first has edges that are half a pixel off, 0.12 px of smooth noise, and a few wrong blobs.
    The second also has 0.45 px more noise, and about a fifth of its area is 30% off. The third is
    nearly exact, but for two rectangles.
    """
    random, truth = np.random.default_rng(seed), filled(truth).numpy()
    (height, width), median = truth.shape, np.median(truth)

    def noise(grain):
        coarse = random.standard_normal((height // grain + 2, width // grain + 2), np.float32)
        return cv2.resize(coarse, None, None, grain, grain, cv2.INTER_CUBIC)[:height, :width]

    y, x = np.indices(truth.shape, np.float32)
    moved = x + noise(6) / 2, y + noise(6) / 2
    good = cv2.remap(truth, *moved, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    blobs = np.clip((noise(40) - 1.5) / 0.3, 0, 1) * 0.15 * median * noise(64)
    good = good + 0.1 * noise(32) + 0.06 * noise(6) + blobs
    wrong = (noise(100) > 0.8) * np.float32(0.3 * median * (-1) ** seed)
    patchy = good + 0.2 * noise(2) + 0.4 * noise(64) + wrong
    exact = truth + 0.05 * noise(1)
    for rows, columns in random.integers(25, 80, (2, 2)):
        top, left = random.integers((height - rows, width - columns))
        factor = np.exp(random.choice([-1, 1]) * random.uniform(0.08, 0.4))
        exact[top : top + rows, left : left + columns] *= factor
    maps = {"truth, a bit spoiled": good, "truth, much spoiled": patchy, "truth, patched": exact}
    return {name: torch.from_numpy(values).clamp_min(0.1) for name, values in maps.items()}


def training_captures(photos):
    atlas = sim.Atlas.generate(12, [], 0, "cpu")
    for seed, scene in enumerate(find_scenes(photos)):
        left, right = scene.images()
        views = LabelledViews(left, right, next(iter(scene.truths(left.shape).values())))
        photo = _as_scene(views, np.random.default_rng(seed))
        yield sim.random_capture(100 + seed, atlas=atlas, photo=photo)
    for seed in range(RANDOM_RIGS):
        yield sim.random_capture(120 + seed, SIZE, atlas=atlas)
    for seed in range(PHONES):
        random = np.random.default_rng(40 + seed)
        rig = sim.make_rig(SIZE, 360, (random.uniform(0.01, 0.04), 0, 0))
        rig = replace(rig, main=replace(rig.main, floating=False))
        scene = sim.clutter(rig.main, 1, 3.5, random, atlas)
        yield sim.capture(scene, rig, seed=seed, exposure=random_exposure(random), oversampling=2)


def training_cases(photos):
    """Each capture's pair, hints and truth, with each stand-in's name and match."""
    lite = Lite()
    for seed, capture in enumerate(training_captures(photos)):
        pair, hints, truth, *_ = example_from_capture(capture)
        images = [image.permute(2, 0, 1)[None].float() for image in (pair.left, pair.right)]
        sgbm, learned = Sgbm()(*images) / 16, lite(pair).disparity
        maps = spoiled_truths(truth, seed) | {
            "block": BlockMatcher()(*images).float(),
            "SGBM": sgbm.where(sgbm >= 0, torch.nan),
            "lite": learned,
            "lite, blurred": torch.from_numpy(cv2.GaussianBlur(learned.numpy(), (0, 0), 1.5)),
        }
        for name, values in maps.items():
            yield pair, hints, truth, name, Match(filled(values), values.isfinite().float())


def depth_error(disparity, truth):
    return (truth / disparity.clamp_min(0.1) - 1).abs().clamp_max(MAX_ERROR)


class Regression:
    """A weighted logistic regression for the cues that a table names, on pixels of many maps."""

    def __init__(self, title):
        self.title, self.names = title, [*getattr(weights, title)]
        self.rows, self.random = [], torch.Generator().manual_seed(0)

    def add(self, cues, target, weight, where):
        places = where.flatten().nonzero()[:, 0]
        drawn = places[torch.randperm(len(places), generator=self.random)[:SAMPLES]]
        maps = [cues.get(name, torch.ones(())) for name in self.names]  # the bias is no cue
        maps += [target.float(), weight * len(places) / max(len(drawn), 1)]
        self.rows.append(torch.stack([m.expand_as(where).take(drawn) for m in maps], 1))

    def fit(self):
        """Solves by Newton's method, with a little weight decay, and prints the table."""
        rows = torch.cat(self.rows).double()
        cues, target, weight = rows[:, :-2], *rows[:, -2:].T
        found, decay, weight = torch.zeros_like(cues[0]), 1e-4, weight / weight.sum()
        for _ in range(10):
            chance = (cues @ found).sigmoid()
            hessian = (cues.T * weight * chance * (1 - chance)) @ cues + decay * torch.eye(
                len(found)
            )
            gradient = cues.T @ (weight * (chance - target)) + decay * found
            found -= torch.linalg.solve(hessian, gradient)
        table = dict(zip(self.names, found.numpy().round(2).tolist(), strict=True))
        print(f"{self.title} = {table}")
        setattr(weights, self.title, table)


def fit(cases):
    choice, blend, alone, together = map(
        Regression, ("CHOICE", "BLEND", "CONFIDENCE", "FUSED_CONFIDENCE")
    )
    errors, one = defaultdict(list), torch.ones(())
    for _, _, truth, name, match in cases:
        errors[name].append(float(depth_error(match.disparity, truth).nanmean()))
    for pair, hints, truth, name, match in cases:
        rivals = Rivals(pair, match, hints)
        cues, known, network, rival = rivals.cues(), truth.isfinite(), rivals.network, rivals.rival
        known &= ~rivals.missing
        # A pixel counts by what a wrong decision costs, as a share of its stand-in's usual error.
        usual = min(np.mean(errors[name]), 0.04)
        gain = (depth_error(network, truth) - depth_error(rival, truth)) / usual
        choice.add(cues, gain > 0, gain.abs(), known & rivals.conflict)
        share = ((truth - network) / (rival - network)).nan_to_num(0).clamp(0, 1)
        gap = ((rival - network) / truth).abs().clamp_max(0.1) / usual
        blend.add(cues, share, gap, known & ~rivals.conflict)
        is_right = (match.disparity - truth).abs() < confidence.TOLERANCE
        alone.add(confidence.confidence_cues(Grid.of(pair), match.disparity), is_right, one, known)
    choice.fit()
    blend.fit()
    alone.fit()
    for pair, hints, truth, name, match in cases:
        rivals, fused = Rivals(pair, match, hints), fuse_tof(pair, match, hints).disparity
        is_right = (fused - truth).abs() < rivals.tolerance
        together.add(rivals.confidence_cues(fused), is_right, one, truth.isfinite())
        errors[f"{name}, fused"].append(float(depth_error(fused, truth).nanmean()))
    together.fit()
    for name, values in sorted(errors.items()):
        print(f"# {name}: mean relative error of depth {np.mean(values):.2%}")


def snapshot_errors(folder, models):
    """Each method's errors on one snapshot. Those without both sensors get the true calibration."""
    snapshot, truth = ffx.Snapshot.load(folder), io.read_depth(folder / "truth/depth.png")
    rig = ffx.Rig.load(folder / "truth/rig.json")
    fixed = replace(rig, main=replace(rig.main, floating=False))
    main, wide, tof = snapshot.main, snapshot.wide, snapshot.tof
    results = {"ToF alone": ffx.Fuser(fixed)(main, tof=tof)}
    for name, model in models.items():
        results[f"{name} alone"] = ffx.Fuser(fixed, model=model)(main, wide)
        results[f"{name} with ToF"] = ffx.Fuser(snapshot.rig, model=model)(main, wide, tof)
    rows, known = {}, truth.isfinite()
    for name, result in results.items():
        error = (result.depth - truth).abs()[known]
        surest = error[result.confidence[known].argsort()[len(error) // 10 :]]
        rows[name] = [float(part.mean()) for part in (error, 100.0 * (error > 0.05), surest)]
    return rows


def measure(snapshots):
    stand_ins = {"block matcher": BlockMatcher(), "SGBM": Sgbm(), "lite": LiteAsFlow()}
    models = {name: External(module) for name, module in stand_ins.items()}
    scenes = [snapshot_errors(folder, models) for folder in sorted(snapshots.iterdir())]
    print(f"{'':24}{'MAE, m':>10}{'% > 5 cm':>10}{'surest 90%':>12}  lower MAE than either alone")
    for name in scenes[0]:
        mae, bad, surest = np.mean([scene[name] for scene in scenes], 0)
        alone = "ToF alone", name.replace("with ToF", "alone")
        wins = sum(all(scene[name][0] < scene[other][0] for other in alone) for scene in scenes)
        remark = f"  {wins} of {len(scenes)}" if name.endswith("with ToF") else ""
        print(f"{name:24}{mae:10.4f}{bad:10.1f}{surest:12.4f}{remark}")


def measure_spoiled(snapshots):
    """The stand-ins that are made from the truth, scored in the rectified view."""
    errors = defaultdict(list)
    for seed, folder in enumerate(sorted(snapshots.iterdir())):
        source = LabelledSnapshot(folder, folder / "truth/depth.png")
        pair, hints, truth, *_ = example_from_snapshot(source, None, True)
        for name, alone in spoiled_truths(truth, 1000 + seed).items():
            fused = fuse_tof(pair, Match(alone, torch.ones_like(alone)), hints).disparity
            errors[name].append([float(depth_error(d, truth).nanmean()) for d in (alone, fused)])
    for name, rows in errors.items():
        (alone, fused), wins = np.mean(rows, 0), sum(fused < alone for alone, fused in rows)
        print(f"{name}: relative error {alone:.2%} alone, {fused:.2%} with ToF; lower on {wins}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["measure", "fit"])
    parser.add_argument("data", type=Path, help="snapshots to measure on, or pairs to fit to")
    arguments = parser.parse_args()
    with torch.no_grad():
        if arguments.job == "fit":
            fit(list(training_cases(arguments.data)))
        else:
            measure(arguments.data)
            measure_spoiled(arguments.data)
