"""Turns the bytes of ROS's standard messages into objects."""

import struct
from functools import cache
from typing import Any

from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from ffx.sequences.formats.bags.storage import Channel
from ffx.sequences.recording import NS_PER_SECOND

IMAGE, COMPRESSED_IMAGE = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
CAMERA_INFO, TF_MESSAGE = "sensor_msgs/msg/CameraInfo", "tf2_msgs/msg/TFMessage"
#: The RealSense SDK's own recorder keeps extrinsics and the depth's unit in these.
TRANSFORM, FLOAT = "geometry_msgs/msg/Transform", "std_msgs/msg/Float32"
#: A header's time follows four bytes: ROS 1's sequence number, or ROS 2's choice of byte order.
STAMP_END = 12


@cache
def typestore(is_ros1: bool) -> Typestore:
    """The standard messages' definitions. Those that ffx reads are the same in every release."""
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    if TF_MESSAGE not in store.types:  # ROS 1's store lacks it
        store.register(
            get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TF_MESSAGE)
        )
    return store


def deserialise(data: bytes, channel: Channel) -> Any:
    """Returns a message, whose fields are its attributes. Raises ValueError if it is damaged."""
    store = typestore(channel.is_ros1)
    try:
        if not channel.is_ros1:
            return store.deserialize_cdr(memoryview(data), channel.type)
        try:
            return store.deserialize_ros1(data, channel.type)
        except SerdeError:
            if channel.type != IMAGE:
                raise
            # The RealSense SDK appends a float to each image. It repeats the depth's unit.
            return store.deserialize_ros1(data[:-4], IMAGE)
    except (SerdeError, IndexError):
        raise ValueError(f"the message is damaged, or is not a standard {channel.type}") from None


def header_time(data: bytes, channel: Channel) -> int:
    """The time in a message's header, in nanoseconds, from its first `STAMP_END` bytes."""
    if len(data) < STAMP_END:
        raise ValueError("the message is too short to have a header")
    order = "<" if channel.is_ros1 or data[1] & 1 else ">"
    seconds, nanoseconds = struct.unpack_from(order + "II", data, 4)
    return seconds * NS_PER_SECOND + nanoseconds
