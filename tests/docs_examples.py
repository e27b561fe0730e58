"""Reads the manual's code blocks, and simulates the files that they expect a user to have."""

import json
import re
import runpy
import shlex
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import recording_files
import torch
from torch.nn import functional

from ffx import Camera, Rig, TofSensor, io, sim
from ffx.boards import Board, board_poses, photograph_board
from ffx.geometry.camera import pinhole, rigid_transform

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(r"^(<!-- not run: .+? -->\n)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)


@dataclass(frozen=True)
class Block:
    """A fenced block. It `runs` unless a comment `<!-- not run: the reason -->` precedes it."""

    place: str
    language: str
    code: str
    runs: bool

    def commands(self):
        """The words of each command in a shell block, or in a console block after its prompt."""
        lines = {
            "sh": self.code.splitlines(),
            "console": re.findall(r"^\$ (.*)", self.code, re.MULTILINE),
        }.get(self.language, [])
        return [shlex.split(part, comments=True) for line in lines for part in line.split(" && ")]

    @property
    def shows_an_error(self):
        return self.language == "console" and "\nerror: " in self.code


def blocks_in(page):
    text = page.read_text()
    for found in _BLOCK.finditer(text):
        line = text.count("\n", 0, found.start()) + 1
        yield Block(f"{page.name}:{line}", found[2], found[3], runs=not found[1])


# Each function below writes one page's inputs into the current folder. It may ask for fixtures.

WIDTH, HEIGHT, FOCAL, BASELINE = 192, 144, 180.0, 0.12


def _camera(shrink=1, x=0.0):
    width, height, focal = WIDTH // shrink, HEIGHT // shrink, FOCAL / shrink
    intrinsics = pinhole(focal, focal, (width - 1) / 2, (height - 1) / 2)
    pose = rigid_transform(np.zeros(3), np.array([-x, 0, 0]))
    return Camera((width, height), intrinsics, camera_from_rig=pose)


def _opencv_file(name, **matrices):
    storage = cv2.FileStorage(name, cv2.FILE_STORAGE_WRITE)
    for key, matrix in matrices.items():
        storage.write(key, np.array(matrix, float))
    storage.release()


def _opencv_pair(second):
    lenses = {"M1": _camera().K, "D1": np.zeros(5), "M2": second.K, "D2": np.zeros(5)}
    return lenses, {"R": np.eye(3), "T": 1000 * second.camera_from_rig[:3, 3]}


def rig_files(_):
    """A rectified pair with its calibration in several formats, its depth, and snapshots."""
    sensor = TofSensor([20e6, 100e6], np.arange(4) * np.pi / 2, saturation=4095)
    rig = Rig(_camera(), _camera(x=BASELINE), _camera(shrink=4), sensor)
    truth = sim.capture(sim.room(grain=0.012), rig)
    for name in ("left.png", "photo.jpg", "image.jpg", "android.jpg"):
        io.write_image(name, truth.snapshot.main)
    io.write_image("right.png", truth.snapshot.wide)
    depth = functional.avg_pool2d(truth.depth[None], 4)[0]
    for name in ("depth.png", "arkit_depth.png"):
        io.write_depth_png(name, depth)
    (1000 * depth).numpy().astype("<u2").tofile("depth16.bin")
    for name in ("desk", "captures/desk", "snapshots/desk"):
        truth.save(name)

    lens = {
        "camera_model": "pinhole",
        "intrinsics": [FOCAL, FOCAL, (WIDTH - 1) / 2, (HEIGHT - 1) / 2],
        "distortion_model": "radtan",
        "distortion_coeffs": [0, 0, 0, 0],
        "resolution": [WIDTH, HEIGHT],
    }
    chain = {"cam0": lens, "cam1": lens | {"T_cn_cnm1": rig.wide.camera_from_rig.tolist()}}
    Path("camchain.yaml").write_text(json.dumps(chain))
    lenses, pose = _opencv_pair(rig.wide)
    _opencv_file("intrinsics.yml", **lenses)
    _opencv_file("extrinsics.yml", **pose)
    _opencv_file("stereo.yml", **lenses, **pose)
    lenses, pose = _opencv_pair(rig.tof)
    _opencv_file("main_and_tof.yml", **lenses, **pose)

    scene = Path("MiddEval3/trainingQ/Piano")
    io.write_disparity(scene / "disp0GT.pfm", FOCAL * BASELINE / truth.depth)
    io.write_image(scene / "mask0nocc.png", torch.full((HEIGHT, WIDTH), 255, dtype=torch.uint8))
    shutil.copy("left.png", scene / "im0.png")
    shutil.copy("right.png", scene / "im1.png")


def raw_tof_files(_):
    """Frames of a room and of walls, from a sensor whose offsets rig.json does not give."""
    described = TofSensor([20e6, 100e6], np.arange(4) * np.pi / 2, saturation=4095)
    sensor, camera = replace(described, phase_offsets_rad=[0.3, 0.9]), _camera(shrink=3)
    Rig(tof=camera, tof_sensor=described).save("rig.json")
    walls = {"wall": 1.5, "a": 1.0, "b": 1.15, "c": 1.3, "d": 1.45}
    scenes = {"raw": sim.room()} | {name: sim.wall(metres) for name, metres in walls.items()}
    for name, scene in scenes.items():
        truth = sim.capture(scene, Rig(main=camera, tof=camera, tof_sensor=sensor))
        np.save(f"{name}.npy", truth.snapshot.tof.numpy())


def board_files(_):
    board, rig = Board.parse("chessboard:9x6:50mm"), sim.make_rig((320, 240), 300, tof_scale=0.3)
    rig = replace(rig, main=replace(rig.main, floating=False))
    photograph_board(board, rig, ".", board_poses(board, rig.main, 6))


def tutorial_files(request):
    request.getfixturevalue("monkeypatch").setattr(sys, "argv", ["tutorial_files.py", "."])
    runpy.run_path(str(ROOT / "examples/tutorial_files.py"))


def photo_files(_):
    cameras = sim.sweep(_camera(shrink=2), distance=2.2, reach=0.45, count=6)
    sim.photograph(sim.room(grain=0.02), cameras, "garden")


def _copy_of(fixture, folder):
    return lambda request: shutil.copytree(request.getfixturevalue(fixture), folder)


#: The pages that are not listed need no files.
INPUTS = {
    **dict.fromkeys(
        ("README", "api", "checks", "cli", "evaluation", "models", "phones", "rigs"), rig_files
    ),
    "calibrate": board_files,
    "labels": _copy_of("fitted", "runs/garden"),
    "nerf": photo_files,
    "recordings": lambda _: recording_files.stray(Path("scan")),
    "tof": raw_tof_files,
    "training": _copy_of("triplets", "labels"),
    "tutorial": tutorial_files,
}
