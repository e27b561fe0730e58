"""ROS `camera_info`, Kalibr's camera chains and EuRoC's `sensor.yaml`. All are in metres."""

import re
from typing import Any

import numpy as np

from ffx.core.files import naming
from ffx.geometry.camera import Camera, pinhole
from ffx.geometry.formats.document import Document
from ffx.geometry.formats.reading import (
    Calibration,
    Format,
    Request,
    Size,
    checked_transform,
    cropped,
    from_absolute_poses,
    from_chained_poses,
    lens_model,
    make_camera,
    projection_pose,
    projection_translation,
    refuse_rectified,
    rigid_from_matrix,
)
from ffx.geometry.numbers import Matrix

_ROI_KEYS = ("x_offset", "y_offset", "width", "height")
_IMU_KEYS = ("T_cam_imu", "T_imu_cam")


def _read_ros(documents: list[Document], request: Request) -> Calibration:
    """Reads `camera_info` files, as the calibrator saves them or as a topic echoes them."""
    infos = {info.place: info for info in documents}

    def pose(name: str, origin: str) -> Matrix:
        if not any(stereo_offset(infos[n]).any() for n in (name, origin)):
            raise ValueError(
                f"{name}: projection_matrix holds no baseline; "
                "these cameras were calibrated one by one, and not as a pair"
            )
        return from_absolute_poses(lambda n: stereo_pose(infos[n], request.rectified))(name, origin)

    return Calibration(
        infos, lambda name, size: info_camera(infos[name], request.rectified, size), pose
    )


def info_camera(info: Document, rectified: bool, image_size: Size | None) -> Camera:
    """The camera of a `camera_info`'s raw or rectified images, at the origin."""
    size = [info.number(f"image_{side}", side) for side in ("width", "height")]
    lens: dict[str, Any] = {"intrinsics": _projection(info)[:, :3]}
    if not rectified:
        lens = {
            "intrinsics": info.numbers("camera_matrix", "K", shape=(3, 3)),
            "distortion": info.numbers("distortion_coefficients", "D"),
            "model": lens_model(info),
        }
    full_sensor = make_camera(info, size, **lens)
    # Some drivers report a binning or a region that their size and matrices already include.
    return full_sensor if image_size == full_sensor.size else _binned(info, full_sensor)


def stereo_offset(info: Document) -> Matrix:
    """The translation (3,) in a `camera_info`'s projection. It is zero but for a second camera."""
    return projection_translation(info, _projection(info))


def stereo_pose(info: Document, rectified: bool) -> Matrix:
    """The pose of the raw or rectified camera, in the frame of its pair's first rectified one."""
    pose = projection_pose(info, _projection(info))
    return pose if rectified else raw_from_rectified(info) @ pose


def raw_from_rectified(info: Document) -> Matrix:
    """The 4×4 rotation that undoes a `camera_info`'s rectification."""
    rotation = info.numbers("rectification_matrix", "R", shape=(3, 3)).T
    return checked_transform(info, "rectification_matrix", rigid_from_matrix(rotation, np.zeros(3)))


def _projection(info: Document) -> Matrix:
    return info.numbers("projection_matrix", "P", shape=(3, 4))


def _binned(info: Document, full_sensor: Camera) -> Camera:
    """The camera of the published images: the whole sensor's, cut to the ROI and then binned."""
    left = top = width = height = 0.0
    if info.find("roi"):
        left, top, width, height = map(info.child("roi").number, _ROI_KEYS)
    # Zeros stand for the whole sensor, and for no binning.
    width, height = width or full_sensor.size[0], height or full_sensor.size[1]
    x, y = (max(info.number_or_zero(f"binning_{axis}"), 1) for axis in "xy")
    size = int(width // x), int(height // y)
    with naming(info.place):
        is_inside = left + width <= full_sensor.size[0] and top + height <= full_sensor.size[1]
        if min(left, top) < 0 or min(size) < 1 or not is_inside:
            raise ValueError("roi and binning must leave some pixels, all within the image")
        return cropped(full_sensor, left, top, size[0] * x, size[1] * y, size)


def _is_camera_info(document: Document) -> bool:
    return all(map(document.find, ("K", "P"))) and bool(document.find("distortion_model", "roi"))


def _read_kalibr(documents: list[Document], request: Request) -> Calibration:
    (chain,) = documents
    refuse_rectified(chain, request)
    chain.key("cam0")
    count = sum(bool(re.fullmatch(r"cam\d+", key)) for key in chain.entries)
    if count == 1:
        chain.refuse_misspelling("cam1")
    names = [f"cam{index}" for index in range(count)]

    def camera_from_imu(name: str) -> Matrix:
        entry = chain.child(name)
        if entry.find("T_cam_imu"):
            return _transform(entry, "T_cam_imu")
        return np.linalg.inv(_transform(entry, "T_imu_cam"))

    chained_pose = from_chained_poses(
        chain.place,
        dict(zip(names[1:], names, strict=False)).get,
        lambda name: np.linalg.inv(_transform(chain.child(name), "T_cn_cnm1")),
    )

    def pose(name: str, origin: str) -> Matrix:
        entries = [chain.child(name), chain.child(origin)]
        lacking = [entry for entry in entries if not entry.find(*_IMU_KEYS)]
        if not lacking:
            return from_absolute_poses(camera_from_imu)(name, origin)
        if not any(entry.find("T_cn_cnm1") for entry in entries):
            lacking[0].refuse_misspelling(*_IMU_KEYS)
        return chained_pose(name, origin)

    return Calibration(
        names, lambda name, _: _pinhole_camera(chain.child(name), "distortion_coeffs"), pose
    )


def _read_euroc(documents: list[Document], request: Request) -> Calibration:
    refuse_rectified(documents[0], request)
    sensors = {sensor.place: sensor for sensor in documents}
    return Calibration(
        sensors,
        lambda name, _: _pinhole_camera(sensors[name], "distortion_coefficients"),
        from_absolute_poses(lambda name: np.linalg.inv(_transform(sensors[name], "T_BS"))),
    )


def _transform(document: Document, key: str) -> Matrix:
    return checked_transform(document, key, document.numbers(key, shape=(4, 4)))


def _pinhole_camera(entry: Document, distortion: str) -> Camera:
    if (model := entry.text("camera_model")) != "pinhole":
        raise ValueError(
            f"{entry.place}: camera_model is {model!r}; calibrate as pinhole-radtan or pinhole-equi"
        )
    return make_camera(
        entry,
        entry.numbers("resolution", shape=(2,)),
        pinhole(*entry.numbers("intrinsics", shape=(4,))),
        distortion=entry.numbers(distortion),
        model=lens_model(entry),
    )


ROS = Format(
    "ROS",
    ("projection_matrix", "rectification_matrix"),
    _read_ros,
    multi_file=True,
    claims=_is_camera_info,
)
KALIBR = Format("Kalibr", ("cam0", "cam1"), _read_kalibr)
EUROC = Format("EuRoC", ("T_BS", "rate_hz"), _read_euroc, multi_file=True)
