"""Simulates the input files of docs/tutorial.md, so that you can follow it without cameras."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import ffx
from ffx import io, sim
from ffx.boards import Board, BoardScene, board_poses

BOARD, BOARD_POSES = Board.parse("chessboard:9x6:50mm"), 12
#: The standard deviation, in pixels, of the lenses' blur.
BLUR = 0.7


def write_boards(rig: ffx.Rig, folder: Path) -> None:
    """A picture of each pose from each camera. The ToF camera's stands for its amplitude."""
    look, noise = sim.Look(blur=BLUR, grey=True), torch.Generator().manual_seed(0)
    for index, pose in enumerate(board_poses(BOARD, rig.main, BOARD_POSES)):
        for name in ("main", "wide", "tof"):
            light, _ = BoardScene(BOARD, pose).render(rig.camera(name))
            io.write_image(folder / name / f"{index:02}.png", look.develop(light, noise)[..., 0])


def write_frames(rig: ffx.Rig, folder: Path) -> None:
    """One cluttered scene: first with the main lens at rest, and then after it has moved."""
    scene = sim.clutter(rig.main, 1.2, 3, np.random.default_rng(6))
    truth = sim.capture(scene, replace(rig, main=replace(rig.main, floating=False)))
    io.write_image(folder / "main.png", truth.snapshot.main)
    io.write_image(folder / "wide.png", truth.snapshot.wide)
    io.write_npy(folder / "true_depth.npy", truth.depth)

    # Decoding simulated raw samples gives a depth map with a real sensor's kinds of error.
    tof = ffx.decode_tof(truth.snapshot.tof, rig)
    depth = tof.distance * rig.tof.rays()[..., 2]
    io.write_depth_png(folder / "tof_depth.png", depth.where(tof.confidence > 0.1, torch.nan))

    moved = sim.capture(scene, replace(rig, wide=None, tof=None, tof_sensor=None))
    io.write_image(folder / "stabilised.png", moved.snapshot.main)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="where to write the files")
folder = parser.parse_args().folder

rig = sim.make_rig((640, 480), focal=600, baseline=(0.1, 0, 0), tof_scale=0.375)
write_boards(rig, folder / "boards")
write_frames(rig, folder)
