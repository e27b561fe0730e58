"""Guided upsampling on real depth-only captures: an Azure Kinect and an Honor View 20 phone.

Each becomes a snapshot folder in OUT, and is then fused as any other would be.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from ffx import Camera, Rig, Snapshot, TofDepth, io


def azure_kinect(folder: Path) -> Snapshot:
    values = json.loads((folder / "calibration_opencv.json").read_text())
    photo, depth, infrared = (
        io.read_image(folder / name) for name in ("color.jpg", "depth.png", "ir.png")
    )
    main_from_tof = np.eye(4)
    main_from_tof[:3] = np.c_[values["R_depth_to_color"], values["t_depth_to_color_m"]]
    colour, tof = values["color"], values["depth"]
    rig = Rig(
        main=Camera(photo.shape[1::-1], colour["K"], colour["dist"], camera_from_rig=main_from_tof),
        tof=Camera(depth.shape[::-1], tof["K"], tof["dist"]),
    )
    return Snapshot(rig, photo, tof=TofDepth(depth, amplitude=infrared))


def honor_view20(folder: Path) -> Snapshot:
    photo = io.read_image(next(folder.glob("*_image.jpg")))
    depth16 = np.fromfile(next(folder.glob("*_depth16.bin")), "<u2").reshape(180, 240)
    code = depth16 >> 13
    confidence = np.where(code == 0, 1, (code - 1.0) / 7)  # as Android's ImageFormat defines it
    rig = Rig(
        main=Camera(photo.shape[1::-1], [[1072.9, 0, 718.9], [0, 1075.7, 543.4], [0, 0, 1]]),
        tof=Camera((240, 180), [[178.8, 0, 119.8], [0, 179.3, 89.1], [0, 0, 1]]),
    )
    return Snapshot(rig, photo, tof=TofDepth(depth16 & 0x1FFF, confidence=confidence))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    folders = []
    for reader in (azure_kinect, honor_view20):
        folders.append(options.out / "snapshots" / reader.__name__)
        reader(options.data / "tof" / reader.__name__).save(folders[-1])
    subprocess.run(
        [sys.executable, "-P", "-m", "ffx", "fuse", *folders, "-o", options.out, "--ply"],
        check=True,
    )


if __name__ == "__main__":
    main()
