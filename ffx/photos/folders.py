"""Two layouts of plain files: LLFF's, and the RGB-D sequences of 7-Scenes and 3DMatch."""

from pathlib import Path

import numpy as np

from ffx import io
from ffx.files import naming, read_text
from ffx.geometry import Camera
from ffx.geometry.camera import pinhole
from ffx.geometry.numbers import Matrix, finite_array
from ffx.photos.photo import DepthSource, Photo, image_folder, images_in, pose_from, size_of

LLFF_POSES = "poses_bounds.npy"
RGBD_POSES = "*.pose.txt"
#: LLFF's axes are down, right and back.
_LLFF_AXES = np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]])


def read_llff(capture: Path) -> list[Photo]:
    table, folder = io.read_npy(capture / LLFF_POSES).double().numpy(), image_folder(capture)
    paths, photos = images_in(folder), []
    with naming(capture / LLFF_POSES):
        if table.shape != (len(paths), 17):
            raise ValueError(
                f"expected 17 numbers for each of the {len(paths)} images in {folder}, "
                f"got shape {table.shape}"
            )
        for path, row in zip(paths, finite_array("it", table, table.shape), strict=True):
            matrix = row[:15].reshape(3, 5)
            height, width, focal = matrix[:, 4]
            intrinsics = pinhole(focal, focal, (width - 1) / 2, (height - 1) / 2)
            pose = pose_from(matrix[:, :4], _LLFF_AXES)
            camera = Camera((round(width), round(height)), intrinsics, camera_from_rig=pose)
            photos.append(Photo(path, camera))
    return photos


def read_rgbd(capture: Path) -> list[Photo]:
    """The poses and intrinsics are the depth camera's, and a first guess at the colour one's."""
    places = [folder / "camera-intrinsics.txt" for folder in (capture, capture.resolve().parent)]
    lens = next((place for place in places if place.is_file()), places[0])
    paths = [path for path in images_in(capture) if path.stem.endswith(".color")]
    if not paths:
        raise ValueError(f"{capture}: has poses, but no image named like frame-000000.color.png")
    intrinsics, size = _read_matrix(lens), size_of(paths[0])
    with naming(lens):
        camera = Camera(size, intrinsics)
    photos = []
    for path in paths:
        stem = path.stem.removesuffix(".color")
        pose, depth = capture / f"{stem}.pose.txt", capture / f"{stem}.depth.png"
        matrix = _read_matrix(pose)
        with naming(pose):
            source = DepthSource(depth, camera, attached=False) if depth.is_file() else None
            photos.append(Photo(path, camera.placed(pose_from(matrix)), source))
    return photos


def _read_matrix(path: Path) -> Matrix:
    lines = read_text(path, 2**16).splitlines()
    with naming(path):
        return np.loadtxt(lines, ndmin=2)
