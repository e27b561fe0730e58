"""transforms.json, as Instant-NGP, nerfstudio and the Blender scenes have it."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ffx.files import PathLike, naming, read_json, write_json
from ffx.geometry import Camera
from ffx.geometry.camera import pinhole
from ffx.geometry.numbers import finite_array
from ffx.io.images import IMAGE_SUFFIXES
from ffx.photos.photo import DepthSource, Photo, pose_from, size_of

NAMES = ("transforms.json", "transforms_train.json")
_OPENGL_AXES = np.diag([1.0, -1, -1])
_PINHOLES = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "RADIAL", "SIMPLE_RADIAL", "FULL_OPENCV")

Frame = dict[str, Any]


def read_photos(path: Path) -> list[Photo]:
    """The frames that have an image."""
    photos, size = [], None
    for place, frame in _frames(path):
        with naming(place):
            image = _image(path, frame)
            if not image.is_file():
                continue
            if "w" not in frame or "h" not in frame:
                size = size or size_of(image)
            camera, depth = _camera(frame, size), None
            source = _file(path, frame, "depth_file_path") or _file(path, frame, "depth_path")
            if source:
                unit = _number(frame, "integer_depth_scale", 0.001)
                depth = DepthSource(source, camera.placed(np.eye(4)), unit)
            photos.append(Photo(image, camera, depth, _file(path, frame, "mask_path")))
    if not photos:
        raise ValueError(f"{path}: none of its frames' images was found")
    return photos


def read_cameras(path: PathLike, size: tuple[int, int]) -> list[tuple[Path, Camera]]:
    """Every frame's file and camera. `size` serves those with no size and no image."""
    cameras = []
    for index, (place, frame) in enumerate(_frames(Path(path))):
        with naming(place):
            image = _image(Path(path), {"file_path": f"{index:04}"} | frame)
            found = size_of(image) if "w" not in frame and image.is_file() else size
            cameras.append((image, _camera(frame, found)))
    return cameras


def write_cameras(path: PathLike, cameras: dict[str, Camera], **more: Frame) -> None:
    """Writes each image's camera, with any `more` keys: a value for each image."""
    frames = []
    for name, camera in cameras.items():
        if camera.distortion[5:].any() or camera.K[0, 1]:
            raise ValueError(
                f"{name}: transforms.json holds no skew, and five coefficients at most"
            )
        terms = ("k1", "k2", "k3", "k4") if camera.fisheye else ("k1", "k2", "p1", "p2", "k3")
        pose = camera.rig_from_camera.copy()
        pose[:3, :3] = pose[:3, :3] @ _OPENGL_AXES
        (fx, _, cx), (_, fy, cy), _ = camera.K.tolist()
        frames.append(
            {"file_path": name, "transform_matrix": pose.tolist()}
            | {"camera_model": "OPENCV_FISHEYE" if camera.fisheye else "OPENCV"}
            | {"w": camera.size[0], "h": camera.size[1]}
            | {"fl_x": fx, "fl_y": fy, "cx": cx + 0.5, "cy": cy + 0.5}
            | dict(zip(terms, camera.distortion.tolist(), strict=False))
            | {key: values[name] for key, values in more.items()}
        )
    write_json(path, {"frames": frames})


def _frames(path: Path) -> Iterator[tuple[str, Frame]]:
    """Where each frame is, and its values over those that all share."""
    data = read_json(path)
    frames = data.get("frames") if isinstance(data, dict) else None
    if not (frames and isinstance(frames, list) and all(isinstance(f, dict) for f in frames)):
        raise ValueError(f"{path}: expected an object whose 'frames' lists objects")
    for index, frame in enumerate(frames):
        yield f"{path}: frames[{index}]", {k: v for k, v in (data | frame).items() if v is not None}


def _file(path: Path, frame: Frame, key: str) -> Path | None:
    if key not in frame:
        return None
    if not isinstance(frame[key], str):
        raise ValueError(f"{key} must be text, got {frame[key]!r}")
    return path.parent / frame[key].replace("\\", "/")


def _image(path: Path, frame: Frame) -> Path:
    """Blender's files leave out the suffix."""
    named = _file(path, frame, "file_path")
    if named is None:
        raise ValueError("the key 'file_path' is missing")
    if named.suffix.lower() in IMAGE_SUFFIXES:
        return named
    options = [Path(f"{named}{suffix}") for suffix in IMAGE_SUFFIXES]
    return next((option for option in options if option.is_file()), options[0])


def _number(frame: Frame, key: str, default: float) -> float:
    return float(finite_array(key, frame.get(key, default), ()))


def _camera(frame: Frame, size: tuple[int, int] | None) -> Camera:
    if "transform_matrix" not in frame:
        raise ValueError("the key 'transform_matrix' is missing")
    width, height = (_number(frame, key, size[i] if size else 0) for i, key in enumerate("wh"))

    def focal(axis: str, side: float) -> float:
        tangent = math.tan(_number(frame, f"camera_angle_{axis}", 0) / 2)
        return _number(frame, f"fl_{axis}", side / 2 / tangent if tangent else 0)

    fx, fy = focal("x", width), focal("y", height)
    if not (fx or fy):
        raise ValueError("the focal length is missing: give fl_x or camera_angle_x")
    model = frame.get("camera_model", "OPENCV")
    fisheye = model == "OPENCV_FISHEYE" or bool(frame.get("is_fisheye"))
    if not fisheye and model not in _PINHOLES:
        raise ValueError(f"camera_model must be OPENCV or OPENCV_FISHEYE, got {model!r}")
    terms = (
        ("k1", "k2", "k3", "k4") if fisheye else ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
    )
    # These files put the first pixel's centre at (0.5, 0.5).
    centre = _number(frame, "cx", width / 2) - 0.5, _number(frame, "cy", height / 2) - 0.5
    return Camera(
        (round(width), round(height)),
        pinhole(fx or fy, fy or fx, *centre),
        np.array([_number(frame, term, 0) for term in terms]),
        "fisheye" if fisheye else "opencv",
        pose_from(frame["transform_matrix"], _OPENGL_AXES),
    )
