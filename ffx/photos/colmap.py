"""COLMAP's sparse models, binary and text. Only their cameras and poses are read."""

import mmap
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ffx.files import check_file, naming, read_bytes, read_text
from ffx.geometry import Camera
from ffx.geometry.camera import pinhole, rigid_transform
from ffx.geometry.numbers import finite_array
from ffx.photos.photo import Photo

#: Each model's number, name and parameters.
_MODELS = {
    0: ("SIMPLE_PINHOLE", "f cx cy"),
    1: ("PINHOLE", "fx fy cx cy"),
    2: ("SIMPLE_RADIAL", "f cx cy k1"),
    3: ("RADIAL", "f cx cy k1 k2"),
    4: ("OPENCV", "fx fy cx cy k1 k2 p1 p2"),
    5: ("OPENCV_FISHEYE", "fx fy cx cy k1 k2 k3 k4"),
    6: ("FULL_OPENCV", "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6"),
    8: ("SIMPLE_RADIAL_FISHEYE", "f cx cy k1"),
    9: ("RADIAL_FISHEYE", "f cx cy k1 k2"),
}
_PLACES = ("", "sparse/", "sparse/*/", "colmap/sparse/*/")


class _Image(NamedTuple):
    name: str
    camera: int
    pose: Sequence[float]  # a quaternion, w first, and a translation


def find_models(capture: Path) -> list[Path]:
    """The images file of each model."""
    patterns = (f"{place}images.{suffix}" for place in _PLACES for suffix in ("bin", "txt"))
    return [path for pattern in patterns for path in sorted(capture.glob(pattern))]


def read_photos(models: list[Path], images: Path) -> list[Photo]:
    """Those of the largest model, since the first is often a fragment."""
    path, entries = max(((path, _read_images(path)) for path in models), key=lambda m: len(m[1]))
    cameras = _read_cameras(path.with_stem("cameras"))
    photos = []
    for entry in sorted(entries):
        with naming(f"{path}: {entry.name}"):
            if entry.camera not in cameras:
                raise ValueError(f"there is no camera {entry.camera}")
            pose = finite_array("the pose", entry.pose, (7,))
            sine = np.linalg.norm(pose[1:4])
            turn = pose[1:4] * 2 * np.arctan2(sine, pose[0]) / max(sine, 1e-300)
            camera = cameras[entry.camera].placed(rigid_transform(turn, pose[4:]))
        if (file := images / entry.name.replace("\\", "/")).is_file():
            photos.append(Photo(file, camera))
    if not photos:
        raise ValueError(f"{path}: none of its {len(entries)} images was found in {images}")
    return photos


def _read_images(path: Path) -> list[_Image]:
    if path.suffix == ".txt":
        lines = _lines(path)
        with naming(path):
            # An image's line is followed by one of its keypoints, which may be empty.
            return [(_image_of(line), next(lines, ""))[0] for line in lines if line]
    with check_file(path, 2**36).open("rb") as file, naming(path):
        reader = _Reader(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        images = []
        for _ in range(reader.take("Q")[0]):
            _, *pose, camera = reader.take("I7dI")
            images.append(_Image(reader.text(), camera, pose))
            reader.skip(24 * reader.take("Q")[0])
        return images


def _image_of(line: str) -> _Image:
    words = line.split(maxsplit=9)
    if len(words) < 10:
        raise ValueError(f"expected an image's number, pose, camera and name, got {line[:80]!r}")
    return _Image(words[9], int(words[8]), [float(word) for word in words[1:8]])


def _read_cameras(path: Path) -> dict[int, Camera]:
    cameras = {}
    if path.suffix == ".txt":
        lines = list(filter(None, _lines(path)))
        with naming(path):
            for line in lines:
                if len(words := line.split()) < 5:
                    raise ValueError(f"expected a camera's number, model and size, got {line!r}")
                size, values = (int(words[2]), int(words[3])), [float(word) for word in words[4:]]
                cameras[int(words[0])] = _camera(*_model(words[1]), size, values)
        return cameras
    reader = _Reader(read_bytes(path))
    with naming(path):
        for _ in range(reader.take("Q")[0]):
            number, model, width, height = reader.take("IiQQ")
            name, terms = _model(model)
            cameras[number] = _camera(name, terms, (width, height), reader.take(f"{len(terms)}d"))
    return cameras


def _lines(path: Path) -> Iterator[str]:
    lines = (line.strip() for line in read_text(path).splitlines())
    return (line for line in lines if not line.startswith("#"))


def _model(wanted: int | str) -> tuple[str, list[str]]:
    for number, (name, terms) in _MODELS.items():
        if wanted in (number, name):
            return name, terms.split()
    names = ", ".join(name for name, _ in _MODELS.values())
    raise ValueError(f"camera model {wanted} is not one of {names}; run colmap image_undistorter")


def _camera(model: str, terms: list[str], size: tuple[int, int], values: Sequence[float]) -> Camera:
    if len(values) != len(terms):
        raise ValueError(f"{model} takes {len(terms)} parameters, got {len(values)}")
    named, fisheye = dict(zip(terms, values, strict=True)), model.endswith("FISHEYE")
    fx, fy = (named.get(term, values[0]) for term in ("fx", "fy"))
    order = _MODELS[5 if fisheye else 6][1].split()[4:]
    # COLMAP puts the first pixel's centre at (0.5, 0.5).
    intrinsics = pinhole(fx, fy, named["cx"] - 0.5, named["cy"] - 0.5)
    distortion = np.array([named.get(term, 0) for term in order])
    return Camera(size, intrinsics, distortion, "fisheye" if fisheye else "opencv")


class _Reader:
    def __init__(self, data: bytes | mmap.mmap) -> None:
        self.data, self.offset = data, 0

    def skip(self, length: int) -> int:
        """Returns where it was."""
        if not 0 <= length <= len(self.data) - self.offset:
            raise ValueError("truncated, or not a COLMAP model")
        self.offset += length
        return self.offset - length

    def take(self, layout: str) -> tuple:
        layout = f"<{layout}"
        return struct.unpack_from(layout, self.data, self.skip(struct.calcsize(layout)))

    def text(self) -> str:
        length = self.data.find(b"\0", self.offset) - self.offset
        return self.take(f"{length}sx" if length >= 0 else f"{len(self.data)}s")[0].decode()
