"""Switches off each hand-made correction of a network's result in turn, and scores what is left.

STORE is a test set of rendered scenes, as for traced_tof.py.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from comparison import print_table, relative_error
from torch import Tensor
from traced_tof import MAX_DEPTH, scenes_in_range, traced_snapshot

from ffx import Fuser, Snapshot, io
from ffx.models import StereoModel, load_model
from ffx.models.planar import DEPTH_TOLERANCE
from ffx.rendering.boards import with_board

#: For each correction: the module that calls it, and a stand-in that changes nothing.
CORRECTIONS = {
    "contradicts_tof": ("ffx.models.lite.model", lambda disparity, _: disparity.isnan()),
    "evidence_density": (
        "ffx.models.lite.model",
        lambda evidence: torch.ones_like(evidence.disparities[:, :1]),
    ),
    "depth_confidence": ("ffx.fusion.reprojection", lambda _, confidence, __: confidence.clone()),
    "penalise_conflicts": ("ffx.fusion.reprojection", lambda confidence, _: confidence),
    "penalise_edges": ("ffx.fusion.fallbacks", lambda _, confidence, __: confidence),
}
#: Every so-manyth pixel is scored. It is prime, so that it falls on no grid of the network's.
PIXEL_STEP = 13
#: The standard deviation of a floating lens's shift along each axis, in pixels.
LENS_SHIFT = 5


def overexposed(image: Tensor) -> Tensor:
    """The brighter half of the image (H, W, 3) turns a blank white."""
    darkest_channel = image.amin(2).float()
    return (image * (255 / darkest_channel.median().clamp_min(1))).clamp(0, 255).byte()


def trials(data: Path, store: Path) -> Iterator[tuple[str, Snapshot, Tensor]]:
    """Ordinary frames, and those that the corrections are meant for, each with its true depth."""
    for folder in sorted(data.glob("snapshots/*")):
        yield "Snapshots", Snapshot.load(folder), io.read_depth(folder / "truth/depth.png")
    for scene, index in scenes_in_range(store):
        random = np.random.default_rng(index)
        shot, truth = traced_snapshot(scene, index)
        yield "Rendered", shot, truth
        yield "No ToF", replace(shot, tof=None), truth

        boarded, boarded_truth = traced_snapshot(with_board(scene, random), index)
        yield "Patterned board", boarded, boarded_truth
        yield "Board in ToF alone", replace(shot, tof=boarded.tof), truth

        main, wide = (overexposed(image) for image in (shot.main, shot.wide))
        yield "Overexposed, no ToF", replace(shot, main=main, wide=wide, tof=None), truth

        intrinsics = shot.rig.main.K.copy()
        intrinsics[:2, 2] += random.normal(0, LENS_SHIFT, 2)
        rig = replace(shot.rig, main=replace(shot.rig.main, K=intrinsics, floating=True))
        yield "Shifted lens, no wide image", replace(shot, rig=rig, wide=None), truth


def outcome(model: StereoModel, shot: Snapshot, truth: Tensor) -> Tensor:
    """(3, N): pixels' confidence, 1 where they are wrong, and their error in metres."""
    try:
        result = Fuser(shot.rig, model=model)(shot.main, shot.wide, shot.tof)
    except ValueError:
        return torch.empty(3, 0)
    is_wrong = relative_error(result.depth, truth) > DEPTH_TOLERANCE
    error = (result.depth - truth).abs().nan_to_num(MAX_DEPTH).clamp_max(MAX_DEPTH)
    return torch.stack([result.confidence, is_wrong, error])[:, truth > 0][:, ::PIXEL_STEP]


def area_under_risk_coverage(confidence: Tensor, errors: Tensor) -> float:
    """The mean error of the n most confident pixels, averaged over every n."""
    ranked = errors[confidence.argsort(descending=True)].double()
    return float((ranked.cumsum(0) / torch.arange(1, len(ranked) + 1)).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "store"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--model", default="lite")
    arguments = parser.parse_args()
    model, outcomes = load_model(arguments.model), defaultdict(list)
    variants = {"With all": nullcontext()} | {
        f"Without `{name}`": mock.patch(f"{module}.{name}", stand_in)
        for name, (module, stand_in) in CORRECTIONS.items()
    }
    for kind, shot, truth in trials(arguments.data, arguments.store):
        for variant, patch in variants.items():
            with patch:
                outcomes[variant, kind].append(outcome(model, shot, truth))

    pooled = {key: torch.cat(parts, 1) for key, parts in outcomes.items()}
    measures = {
        f"Pixels over {DEPTH_TOLERANCE:.0%} off, %": lambda _, wrong, __: wrong.mean(),
        "Pixels that are that far off with a confidence over a half, %": (
            lambda confidence, wrong, _: (wrong * (confidence > 0.5)).mean()
        ),
        "Area under the risk-coverage curve, cm": (
            lambda confidence, _, error: area_under_risk_coverage(confidence, error)
        ),
    }
    for title, measure in measures.items():
        print_table(title, {key: [100 * float(measure(*rows))] for key, rows in pooled.items()})


if __name__ == "__main__":
    main()
