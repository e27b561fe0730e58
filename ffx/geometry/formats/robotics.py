"""ROS `camera_info`, Kalibr's camera chains and EuRoC's `sensor.yaml`. All are in metres."""

import re

import numpy as np

from ffx.geometry.camera import pinhole
from ffx.geometry.formats.document import Document
from ffx.geometry.formats.reading import (
    Format,
    Listed,
    Request,
    from_projection,
    lens_model,
    listed,
    offset_of,
    refuse_rectified,
    rigid,
)
from ffx.geometry.numbers import Matrix


def _read_ros(documents: list[Document], request: Request) -> dict[str, Listed]:
    """As saved by the calibrator, or as echoed from a topic."""
    cameras, offsets = {}, []
    for info in documents:
        size = [info.number(f"image_{side}", side) for side in ("width", "height")]
        projection = info.numbers("projection_matrix", "P", shape=(3, 4))
        offsets.append(offset_of(info, projection))
        if request.rectified:
            cameras[info.place] = from_projection(info, size, projection)
            continue
        camera_from_rectified = info.numbers("rectification_matrix", "R", shape=(3, 3)).T
        cameras[info.place] = listed(
            info,
            size,
            info.numbers("camera_matrix", "K", shape=(3, 3)),
            distortion=info.numbers("distortion_coefficients", "D"),
            model=lens_model(info),
            camera_from_rig=rigid(camera_from_rectified, camera_from_rectified @ offsets[-1]),
        )
    if len(documents) > 1 and not np.any(offsets):
        raise ValueError(
            f"{documents[1].place}: projection_matrix holds no baseline; "
            "these cameras were calibrated one by one, and not as a pair"
        )
    return cameras


def _read_kalibr(documents: list[Document], request: Request) -> dict[str, Listed]:
    (chain,) = documents
    refuse_rectified(chain, request)
    chain.key("cam0")
    entries = {key: chain.child(key) for key in chain.entries if re.fullmatch(r"cam\d+", key)}
    if len(entries) == 1:
        chain.refuse_misspelling("cam1")
    cameras = {}
    pose: Matrix = np.eye(4)
    for index in range(len(entries)):
        entry = chain.child(f"cam{index}")
        if all(other.find("T_cam_imu", "T_imu_cam") for other in entries.values()):
            from_imu = entry.find("T_cam_imu")
            pose = (
                entry.numbers(from_imu, shape=(4, 4)) if from_imu else _inverse(entry, "T_imu_cam")
            )
        elif index:
            if not entry.find("T_cn_cnm1"):
                for other in entries.values():
                    if not other.find("T_cam_imu", "T_imu_cam"):
                        other.refuse_misspelling("T_cam_imu", "T_imu_cam")
            pose = entry.numbers("T_cn_cnm1", shape=(4, 4)) @ pose
        cameras[f"cam{index}"] = _pinhole_camera(entry, "distortion_coeffs", pose)
    return cameras


def _read_euroc(documents: list[Document], request: Request) -> dict[str, Listed]:
    refuse_rectified(documents[0], request)
    return {
        sensor.place: _pinhole_camera(sensor, "distortion_coefficients", _inverse(sensor, "T_BS"))
        for sensor in documents
    }


def _inverse(document: Document, key: str) -> Matrix:
    transform = document.numbers(key, shape=(4, 4))
    if abs(np.linalg.det(transform) - 1) > 0.01:
        raise ValueError(f"{document.place}: {key} must be a rotation and a translation")
    return np.linalg.inv(transform)


def _pinhole_camera(entry: Document, distortion: str, pose: Matrix) -> Listed:
    if (model := entry.text("camera_model")) != "pinhole":
        raise ValueError(
            f"{entry.place}: camera_model is {model!r}; calibrate as pinhole-radtan or pinhole-equi"
        )
    return listed(
        entry,
        entry.numbers("resolution", shape=(2,)),
        pinhole(*entry.numbers("intrinsics", shape=(4,))),
        distortion=entry.numbers(distortion),
        model=lens_model(entry),
        camera_from_rig=pose,
    )


ROS = Format(
    "ROS", ("projection_matrix", "rectification_matrix", "binning_x", "roi"), _read_ros, True
)
KALIBR = Format("Kalibr", ("cam0", "cam1"), _read_kalibr)
EUROC = Format("EuRoC", ("T_BS", "rate_hz"), _read_euroc, True)
