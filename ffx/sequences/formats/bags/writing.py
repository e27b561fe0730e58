"""Writes depth as a bag that plays beside the one that it was computed from."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np
from rosbags import rosbag1, rosbag2
from torch import Tensor

from ffx.geometry import Camera
from ffx.sequences.formats.bags.messages import CAMERA_INFO, IMAGE, typestore
from ffx.sequences.recording import NS_PER_SECOND

DEPTH_TOPIC, INFO_TOPIC = "/ffx/depth/image", "/ffx/depth/camera_info"
#: The oldest version of a ROS 2 bag's metadata that `rosbags` writes, so the most widely read.
_ROS2_VERSION: Final = 8


class DepthFrame(NamedTuple):
    """Depth (H, W) in metres, its camera, and its image's times in the header and in the bag."""

    depth: Tensor
    camera: Camera
    stamp: int
    log_time: int


def write_depth_bag(path: Path, storage: str, frame_id: str, frames: Iterable[DepthFrame]) -> None:
    """Writes 32FC1 images in metres, with NaN where unknown (REP 118), and their `camera_info`.

    Args:
        path: a ROS 2 bag's folder. A ROS 1 bag is a file, and gets the suffix .bag.
        storage: "bag", "db3" or "mcap".
        frame_id: the coordinate frame of the main camera's images.
    """
    is_ros1 = storage == "bag"
    store = typestore(is_ros1)
    serialise = store.serialize_ros1 if is_ros1 else store.serialize_cdr
    plugin = rosbag2.StoragePlugin.MCAP if storage == "mcap" else rosbag2.StoragePlugin.SQLITE3
    writer: Any = (
        rosbag1.Writer(path.with_suffix(".bag"))
        if is_ros1
        else rosbag2.Writer(path, version=_ROS2_VERSION, storage_plugin=plugin)
    )
    types: Any = store.types
    with writer:
        images = writer.add_connection(DEPTH_TOPIC, IMAGE, typestore=store)
        infos = writer.add_connection(INFO_TOPIC, CAMERA_INFO, typestore=store)
        for number, frame in enumerate(frames):
            stamp = types["builtin_interfaces/msg/Time"](*divmod(frame.stamp, NS_PER_SECOND))
            header = types["std_msgs/msg/Header"](*[number] * is_ros1, stamp, frame_id)
            depth = np.ascontiguousarray(frame.depth.numpy(), "<f4")
            (height, width), data = depth.shape, depth.view(np.uint8).ravel()
            image = types[IMAGE](header, height, width, "32FC1", 0, depth.strides[0], data)
            no_region = types["sensor_msgs/msg/RegionOfInterest"](0, 0, 0, 0, False)
            info = types[CAMERA_INFO](header, height, width, *_lens(frame.camera), 0, 0, no_region)
            writer.write(infos, frame.log_time, serialise(info, CAMERA_INFO))
            writer.write(images, frame.log_time, serialise(image, IMAGE))


def _lens(camera: Camera) -> tuple[str, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A `camera_info`'s distortion model, D, K, R and P."""
    count = len(camera.distortion)
    model, length = ("plumb_bob", 5) if count <= 5 else ("rational_polynomial", count)
    if camera.fisheye:
        model, length = "equidistant", 4
    terms, projection = np.pad(camera.distortion, (0, length - count)), np.c_[camera.K, np.zeros(3)]
    return model, terms, camera.K.ravel(), np.eye(3).ravel(), projection.ravel()
