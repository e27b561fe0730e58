"""`ffx.upsample_depth` on simulated scenes, against bilinear interpolation and `ffx.Fuser`.

Each scene's true depth is shrunk 7.5 times, as ARKit's is, and degraded as phones' maps are.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
from comparison import add_model_options, print_table

from ffx import Camera, Fuser, Rig, Snapshot, io, sim, upsample_depth
from ffx.geometry.camera import pinhole
from ffx.image.filters import fill_gaps
from ffx.models import Planar
from ffx.sim.variety import random_look

CAMERA = Camera((600, 450), pinhole(1000, 1000, 299.5, 224.5))
SMALL = 80, 60
#: A pixel counts as bad if its relative error is over this.
BAD_ERROR = 0.03
#: The constants of `ffx.upsampling` were tuned on the seeds below this one.
FIRST_SEED = 100


def degraded(depth: np.ndarray, random: np.random.Generator) -> dict[str, np.ndarray]:
    def noisy(values: np.ndarray, share: float = 0.002) -> np.ndarray:
        return values * random.normal(1, share, values.shape).astype(np.float32)

    averaged = cv2.resize(depth, SMALL, interpolation=cv2.INTER_AREA)
    sampled = cv2.resize(depth, SMALL, interpolation=cv2.INTER_NEAREST_EXACT)
    moved = np.pad(depth, ((0, 3), (5, 0)), "edge")[3:, :-5]
    return {
        "Sampled": noisy(sampled),
        "Averaged": noisy(averaged),
        "Averaged and blurred": noisy(cv2.GaussianBlur(averaged, (0, 0), 0.9)),
        "Noisy, with holes at edges": noisy(averaged, 0.008) * (abs(averaged / sampled - 1) < 0.04),
        "Misregistered by 6 px": noisy(cv2.resize(moved, SMALL, interpolation=cv2.INTER_AREA)),
    }


def bilinear(photo: torch.Tensor, depth: np.ndarray) -> torch.Tensor:
    filled = fill_gaps(torch.from_numpy(np.where(depth > 0, depth, np.nan)))
    return torch.from_numpy(cv2.resize(filled.numpy(), photo.shape[1::-1]))


def score_real_photos(snapshots: Path, methods: dict[str, Callable]) -> None:
    """Each method's MAE on the snapshots' photos, given their true depth averaged down 8 times."""
    cells = defaultdict(list)
    for folder in sorted(snapshots.iterdir()):
        photo, truth = Snapshot.load(folder).main, io.read_depth(folder / "truth/depth.png")
        height, width = (side // 8 * 8 for side in truth.shape)
        photo, truth = photo[:height, :width], truth[:height, :width]
        small = torch.pixel_unshuffle(truth[None], 8).nanmean(0).numpy()
        for name, method in methods.items():
            cells["Real photos", name].append(float((method(photo, small) - truth).abs().nanmean()))
    print_table("MAE, m", cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=20)
    parser.add_argument("--snapshots", type=Path, help="also score these, averaged down 8 times")
    add_model_options(parser)
    arguments, rig = parser.parse_args(), Rig(main=CAMERA, tof=CAMERA.resized(SMALL))
    planar = Planar(arguments.weights)
    methods = {
        "Bilinear": bilinear,
        "`Fuser`, with a rig": lambda photo, depth: Fuser(rig, model="sgm")(photo, tof=depth).depth,
        "`classical`": lambda *maps: upsample_depth(*maps, model="classical").depth,
        "`planar`": lambda *maps: upsample_depth(*maps, model=planar).depth,
    }
    if arguments.snapshots:
        score_real_photos(arguments.snapshots, {k: m for k, m in methods.items() if "rig" not in k})
    scores = defaultdict(list)
    for seed in range(FIRST_SEED, FIRST_SEED + arguments.scenes):
        random = np.random.default_rng(seed)
        far = random.uniform(2, 6)
        scene = sim.clutter(CAMERA, far / random.uniform(1.5, 4), far, random)
        looks = (random_look(random, False),) * 2
        truth = sim.capture(scene, Rig(CAMERA), seed=seed, looks=looks, oversampling=2)
        for kind, depth in degraded(fill_gaps(truth.depth).numpy(), random).items():
            errors = [(m(truth.snapshot.main, depth) / truth.depth - 1) for m in methods.values()]
            errors = [error.abs()[truth.depth.isfinite()] for error in errors]
            scores[kind].append([(e.mean(), (e > BAD_ERROR).float().mean()) for e in errors])

    print(f"Mean relative error; share of pixels over {BAD_ERROR:.0%}\n")
    print("| Depth |", " | ".join(methods), "|\n|---|" + "--:|" * len(methods))
    for kind, rows in scores.items():
        print(f"| {kind} |", " | ".join(f"{a:.1%}; {b:.1%}" for a, b in np.mean(rows, 0)), "|")


if __name__ == "__main__":
    main()
