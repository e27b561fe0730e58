"""Whether depth edges lie on the photo's at 12 megapixels, in simulated scenes."""

import argparse
from collections import defaultdict

import numpy as np
import torch
from comparison import add_model_options, models, print_table, relative_error
from torch import Tensor

from ffx import Fuser, sim
from ffx.core.grids import window_max
from ffx.models.planar import DEPTH_TOLERANCE

RIG = sim.make_rig((4032, 3024), focal=3600, tof_scale=1 / 16)
#: Neighbours lie across an edge if their depths differ by this share.
MIN_JUMP = 0.05
#: So many pixels on each side of an edge are scored.
BAND = 3


def near_edges(depth: Tensor) -> Tensor:
    is_edge = torch.zeros_like(depth)
    for log_depth, marks in ((depth.log(), is_edge), (depth.log().T, is_edge.T)):
        jumps = log_depth.diff().abs() > MIN_JUMP
        marks[:, 1:] += jumps
        marks[:, :-1] += jumps
    return (window_max(is_edge, BAND - 1) > 0) & depth.isfinite()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=4, help="how many cluttered scenes")
    add_model_options(parser)
    arguments = parser.parse_args()
    compared, cells = models(arguments), defaultdict(list)
    for seed in range(arguments.scenes + 1):
        random = np.random.default_rng(seed)
        scene = sim.clutter(RIG.main, 1.2, 3.5, random) if seed else sim.room()
        truth = sim.capture(scene, RIG, seed=seed)
        shot, band = truth.snapshot, near_edges(truth.depth)
        for name, model in compared.items():
            depth = Fuser(shot.rig, model=model)(shot.main, shot.wide, shot.tof).depth
            wrong = relative_error(depth, truth.depth)[band] > DEPTH_TOLERANCE
            cells[f"`{name}`", "Clutter" if seed else "Room"].append(100 * wrong.float().mean())
    print_table(
        f"Pixels within {BAND} px of an edge that are over {DEPTH_TOLERANCE:.0%} off, %", cells
    )


if __name__ == "__main__":
    main()
