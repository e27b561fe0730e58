"""Draws whether `planar`'s confidence is the probability that it states: a reliability plot."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import matplotlib.pyplot as plt
import torch
from comparison import add_model_options, relative_error
from torch import Tensor
from traced_tof import traced_snapshots

import ffx
from ffx import io
from ffx.evaluation.stereo_sets import find_scenes
from ffx.models import StereoModel, load_model
from ffx.models.planar import DEPTH_TOLERANCE
from ffx.models.planar.model import DISPARITY_TOLERANCE

BINS = 10
#: A bin with fewer pixels than this is not drawn.
MIN_PIXELS = 500


def outcomes(data: Path, store: Path, model: StereoModel) -> Iterator[tuple[str, Tensor, Tensor]]:
    """For each image: its kind, its pixels' confidence, and whether each is within tolerance."""

    def fused(kind: str, shot: ffx.Snapshot, wide: Tensor | None, truth: Tensor):
        result, known = ffx.Fuser(shot.rig, model=model)(shot.main, wide, shot.tof), truth > 0
        is_right = relative_error(result.depth, truth) < DEPTH_TOLERANCE
        return kind, result.confidence[known], is_right[known]

    for folder in sorted(data.glob("snapshots/*")):
        shot, truth = ffx.Snapshot.load(folder), io.read_depth(folder / "truth/depth.png")
        yield fused("Real images, simulated ToF", shot, shot.wide, truth)
        yield fused("The same without the wide image", shot, None, truth)
    for shot, truth in traced_snapshots(store):
        try:
            yield fused("Rendered scenes, traced ToF", shot, shot.wide, truth)
        except ValueError as error:
            print(f"a rendered scene was refused, and has no confidence: {error}")
    for scene in find_scenes(data / "stereo/middlebury2014_Q"):
        match = ffx.match_stereo(io.read_image(scene.left), io.read_image(scene.right), model=model)
        error = (match.disparity - io.read_disparity(scene.truth)).abs()
        known = error.isfinite()
        yield (
            "Middlebury, stereo alone",
            match.confidence[known],
            error[known] < DISPARITY_TOLERANCE,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "store", "picture"):
        parser.add_argument(name, type=Path)
    add_model_options(parser)
    arguments = parser.parse_args()
    model = load_model("planar", arguments.weights)

    # For each bin: the number of pixels, their summed confidence, and how many are right.
    sums = defaultdict(lambda: torch.zeros(3, BINS, dtype=torch.float64))
    for kind, confidence, is_right in outcomes(arguments.data, arguments.store, model):
        values = torch.stack([torch.ones_like(confidence), confidence, is_right.float()]).double()
        sums[kind].index_add_(1, (confidence * BINS).long().clamp_max(BINS - 1), values)

    figure, axes = plt.subplots(figsize=(5.5, 5), layout="constrained")
    axes.plot([0, 1], [0, 1], color="0.7", linestyle="dashed")
    for kind, (count, stated, right) in sums.items():
        calibration_error = float((stated - right).abs().sum() / count.sum())
        print(f"{kind}: expected calibration error {calibration_error:.3f}")
        drawn = count >= MIN_PIXELS
        axes.plot((stated / count)[drawn], (right / count)[drawn], marker="o", label=kind)
    axes.set(xlabel="Confidence", ylabel="Share of pixels within the tolerance", aspect="equal")
    axes.legend(frameon=False)
    figure.savefig(arguments.picture, dpi=100)


if __name__ == "__main__":
    main()
