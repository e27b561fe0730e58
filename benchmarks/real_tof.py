"""Guided upsampling on real depth-only captures: an Azure Kinect and an Honor View 20 phone.

Each becomes a snapshot folder in OUT, and is then fused as any other would be.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from ffx import Camera, Rig, Snapshot, TofDepth, io


def azure_kinect(folder: Path) -> Snapshot:
    photo, depth, infrared = (
        io.read_image(folder / name) for name in ("color.jpg", "depth.png", "ir.png")
    )
    rig = Rig.load(folder / "calibration.json", shapes={"main": photo.shape, "tof": depth.shape})
    return Snapshot(rig, photo, tof=TofDepth(depth, amplitude=infrared))


def honor_view20(folder: Path) -> Snapshot:
    photo = io.read_image(next(folder.glob("*_image.jpg")))
    rig = Rig(
        main=Camera(photo.shape[1::-1], [[1072.9, 0, 718.9], [0, 1075.7, 543.4], [0, 0, 1]]),
        tof=Camera((240, 180), [[178.8, 0, 119.8], [0, 179.3, 89.1], [0, 0, 1]]),
    )
    return Snapshot(rig, photo, tof=io.read_tof(next(folder.glob("*_depth16.bin")), (240, 180)))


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
