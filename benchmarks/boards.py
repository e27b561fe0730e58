"""`ffx calibrate` against OpenCV on real pairs, and against the true rig in simulation."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from ffx import Camera, Fuser, Rectification, Rig, TofSensor, sim
from ffx.boards import Board, board_poses, calibrate_rig, photograph_board
from ffx.boards.quality import row_differences
from ffx.geometry.camera import rigid_transform, spacing
from ffx.sequences.tracks import frame_files

#: Every third pair is left out, in turn.
FOLDS = 3
SIMULATED_BOARD, POSES = Board.parse("chessboard:9x6:50mm"), 20
#: What a square wave causes with four phase steps, in radians.
WIGGLING = 0.07


def opencv_corners(path: Path, board: Board) -> np.ndarray | None:
    """As in OpenCV's sample, but with a window that fits the squares, which lowers its error."""
    image = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    found, corners = cv2.findChessboardCorners(image, board.corners)
    if not found:
        return None
    grid = corners.reshape(*board.corners[::-1], 2)
    square = min(np.linalg.norm(np.diff(grid, axis=axis), axis=2).min() for axis in (0, 1))
    window, stop = (int(np.clip(0.4 * square, 2, 11)),) * 2, (cv2.TERM_CRITERIA_COUNT, 30, 0)
    return cv2.cornerSubPix(image, corners, window, (-1, -1), stop).reshape(-1, 2)


def opencv_rigs(pairs: list[list[np.ndarray]], size: tuple[int, int], board: Board) -> list[Rig]:
    """`stereoCalibrate` with each camera's own intrinsics held fixed, and with them refined."""
    grid = np.indices((*board.corners, 1)).T.reshape(-1, 3)
    points, sides = [(board.square * grid).astype(np.float32)] * len(pairs), list(zip(*pairs))  # noqa: B905
    lenses = [m for s in sides for m in cv2.calibrateCamera(points, s, size, None, None)[1:3]]
    rigs = []
    for flags in (cv2.CALIB_FIX_INTRINSIC, cv2.CALIB_USE_INTRINSIC_GUESS):
        fit = cv2.stereoCalibrate(points, *sides, *map(np.copy, lenses), size, flags=flags)
        pose = rigid_transform(cv2.Rodrigues(fit[5])[0], fit[6].ravel())
        rigs.append(Rig(Camera(size, *fit[1:3]), Camera(size, *fit[3:5], camera_from_rig=pose)))
    return rigs


def left_out_errors(folder: Path, board: Board) -> np.ndarray:
    """(3, N): the vertical disparity of OpenCV's corners, under its two rigs and under ffx's."""
    files = list(zip(frame_files(folder / "main"), frame_files(folder / "wide"), strict=True))
    corners = {pair: [opencv_corners(path, board) for path in pair] for pair in files}
    corners = {pair: c for pair, c in corners.items() if c[0] is not None and c[1] is not None}
    for both in corners.values():
        if (both[0][-1] - both[0][0]) @ (
            both[1][-1] - both[1][0]
        ) < 0:  # numbered from the other end
            both[1] = both[1][::-1].copy()
    size, errors = cv2.imread(str(files[0][0])).shape[1::-1], []
    for fold in range(FOLDS):
        left_out = list(corners)[fold::FOLDS]
        kept = [pair for pair in files if pair not in left_out]
        rigs = opencv_rigs([corners[pair] for pair in kept if pair in corners], size, board)
        rigs.append(calibrate_rig(board, *zip(*kept, strict=True)).rig)
        pixels = np.concatenate([corners[pair] for pair in left_out], 1)
        errors.append(
            [row_differences(Rectification.between(r.main, r.wide), *pixels) for r in rigs]
        )
    return abs(np.concatenate(errors, 1))


def real(options: argparse.Namespace) -> None:
    print("Vertical disparity of the pairs left out, in pixels: mean; median\n")
    print("| Set | OpenCV, intrinsics fixed | OpenCV, refined | ffx |\n|---|--:|--:|--:|")
    for folder in options.folders:
        errors = left_out_errors(folder, Board.parse(options.board))
        cells = (f"{np.nanmean(own):.3f}; {np.nanmedian(own):.3f}" for own in errors)
        print(f"| {folder.name} |", " | ".join(cells), "|")


def simulated(options: argparse.Namespace) -> None:
    print("| Main's lens | Baseline's error | True rig: MAE; median | Calibrated | Ratio |")
    print("|---|--:|--:|--:|--:|")
    rig = sim.make_rig((640, 480), focal=600)
    wiggling = np.zeros((2, 4, 2))
    wiggling[:, 3, 1] = WIGGLING
    described = TofSensor(rig.tof_sensor.frequencies_hz, rig.tof_sensor.phase_steps_rad)
    for floating in (False, True):
        true = replace(
            rig,
            main=replace(rig.main, floating=floating),
            tof_sensor=replace(rig.tof_sensor, wiggling_rad=wiggling),
        )
        errors, baselines = [], []
        for seed in range(options.seeds):
            with tempfile.TemporaryDirectory() as folder:
                poses = board_poses(SIMULATED_BOARD, true.main, POSES, seed)
                photograph_board(SIMULATED_BOARD, true, folder, poses, seed)
                sources = (Path(folder, role) for role in ("main", "wide", "tof"))
                found = calibrate_rig(SIMULATED_BOARD, *sources, tof_sensor=described).rig
            baselines.append(spacing(found.main, found.wide) / spacing(true.main, true.wide) - 1)
            for index in range(seed * options.scenes, (seed + 1) * options.scenes):
                scene = sim.clutter(true.main, 1, 4, np.random.default_rng(index))
                truth = sim.capture(scene, true, seed=index)
                frames = truth.snapshot.main, truth.snapshot.wide, truth.snapshot.tof
                depths = [Fuser(r, model=options.model)(*frames).depth for r in (true, found)]
                own = [(depth - truth.depth).abs() for depth in depths]
                errors.append([[error.nanmean(), error.nanmedian()] for error in own])
        given, calibrated = 1000 * np.mean(errors, 0)
        print(
            f"| {'floating' if floating else 'fixed'} | {np.abs(baselines).mean():.2%} | "
            + "{:.1f}; {:.1f} mm | {:.1f}; {:.1f} mm | ".format(*given, *calibrated)
            + "{:.2f}; {:.2f} |".format(*calibrated / given)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    pairs = commands.add_parser("real", help="folders that each hold main/ and wide/")
    pairs.add_argument("folders", type=Path, nargs="+")
    pairs.add_argument("--board", default="chessboard:9x6:25mm")
    pairs.set_defaults(run=real)
    rigs = commands.add_parser("simulated", help="fused depth from a three-camera rig")
    rigs.add_argument("--seeds", type=int, default=3, help="calibrations")
    rigs.add_argument("--scenes", type=int, default=3, help="scenes for each calibration")
    rigs.add_argument("--model", help="by default, that of `Fuser`")
    rigs.set_defaults(run=simulated)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
