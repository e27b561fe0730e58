"""An image topic's `camera_info`, with what drivers leave out or get wrong put right."""

import re
from bisect import bisect_right
from dataclasses import asdict
from typing import Any

import numpy as np

from ffx.geometry import Camera
from ffx.geometry.formats import Document, Size, realsense, robotics
from ffx.sequences.formats.bags import topics
from ffx.sequences.formats.bags.bag import Bag, Topic

#: The topics of the RealSense SDK's own recorder, which the RealSense Viewer uses.
_SDK_TOPIC = re.compile(r"(?P<stream>(?P<sensor>/device_\d+/sensor_\d+)/\w+)/image/data")
#: How the frames of the OAK's driver end.
_OAK_FRAME = "_camera_optical_frame"


class View:
    """An image topic, and what the bag says of its camera.

    Attributes:
        frame: its coordinate frame.
        times, infos: each different calibration, and the time from which it holds.
        fault: why a `camera_info` message was left out, if one was.
        rectified: whether the images are rectified, so that P describes them and not K and D.
        depth_unit: in metres, if the bag states one.
    """

    def __init__(self, bag: Bag, topic: Topic, rectified: bool) -> None:
        self.topic, self._sdk = topic, _SDK_TOPIC.fullmatch(topic.name)
        self.frame = self._sdk["stream"] if self._sdk else topic.frame_id
        self.times: list[int] = []
        self.infos: list[Document] = []
        self.fault = ""
        # The user's word is about the photos, and so not about depth from a lens of its own.
        rectified &= topics.is_named_registered(topic) or not topics.is_depth(topic)
        self.rectified = rectified or topics.is_named_rectified(topic)
        if source := topics.info_topic(bag, topic):
            self._read_infos(bag, source)
        self.rectified |= self._is_oak_rectified()
        self.depth_unit = self._read_depth_unit(bag)

    def info(self, time: int) -> Document:
        return self.infos[max(bisect_right(self.times, time) - 1, 0)]

    def camera(self, time: int, image_size: Size) -> Camera:
        """The camera at the origin. Its size is the calibration's, which may not be the images'."""
        return self._camera(self.info(time), image_size)

    def _camera(self, info: Document, image_size: Size) -> Camera:
        if not self._sdk:
            return robotics.info_camera(info, self.rectified, image_size)
        (fx, _, ppx), (_, fy, ppy), _ = info.numbers("K", shape=(3, 3)).tolist()
        lens = {"model": info.entries["distortion_model"], "coeffs": info.entries["D"] or [0] * 5}
        intrinsics = Document({"fx": fx, "fy": fy, "ppx": ppx, "ppy": ppy} | lens, info.place)
        return realsense.stream_camera(intrinsics, (info.entries["width"], info.entries["height"]))

    @property
    def is_oak(self) -> bool:
        # A ZED's frames end alike, but its topics say whether they are rectified.
        return self.frame.endswith(_OAK_FRAME) and "zed" not in self.frame.lower()

    def _is_oak_rectified(self) -> bool:
        """The OAK's driver marks rectified images only by leaving out their distortion."""
        return self.is_oak and bool(self.infos) and not any(self.infos[0].entries["D"])

    def _read_infos(self, bag: Bag, source: Topic) -> None:
        for entry in sorted(source.entries, key=lambda entry: entry.stamp):
            try:
                message = bag.read(source, entry)
                info = Document(_entries(message), source.name)
                if not info.entries["K"][0]:
                    raise ValueError(f"{source.name} is all zeros: the camera was not calibrated")
                self._camera(info, (message.width, message.height))
                robotics.stereo_pose(info, self.rectified)
            except ValueError as error:
                self.fault = str(error)
                continue
            if not (self.infos and info.entries == self.infos[-1].entries):
                self.frame = self.frame or message.header.frame_id.lstrip("/")
                self.times.append(entry.stamp)
                self.infos.append(info)

    def _read_depth_unit(self, bag: Bag) -> float | None:
        for option in ("Depth Units", "Depth_Units") if self._sdk else ():
            assert self._sdk
            if topic := bag.topics.get(f"{self._sdk['sensor']}/option/{option}/value"):
                return next((message.data for message in bag.sound_messages(topic)), None)
        return None


def _entries(message: Any) -> dict[str, Any]:
    """A message's fields, as a complete calibration file would have them."""
    # ROS 2 spells the matrices in lower case.
    K, D, R, P = (
        np.array(getattr(message, n if hasattr(message, n) else n.lower())) for n in "KDRP"
    )
    model = message.distortion_model
    if not K.any():
        K = P.reshape(3, 4)[:, :3].ravel()
    if not P.any():
        P = np.c_[K.reshape(3, 3), np.zeros(3)].ravel()
    if model in ("equidistant", "fisheye") and not D[4:].any():
        D = D[:4]  # some drivers pad a fisheye's terms to five
    elif not D.any() and "kannala" not in model.lower():
        model, D = "none", D[:0]  # simulators name no model, or one of their own
    return {
        "width": message.width,
        "height": message.height,
        "distortion_model": model,
        "K": K.tolist(),
        "D": D.tolist(),
        "R": (R if R.any() else np.eye(3).ravel()).tolist(),
        "P": P.tolist(),
        "binning_x": message.binning_x,
        "binning_y": message.binning_y,
        "roi": asdict(message.roi),
    }
