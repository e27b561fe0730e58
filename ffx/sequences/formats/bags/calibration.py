"""A rig from a bag's `camera_info` and transforms."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ffx.geometry import Camera, Rig
from ffx.geometry.formats import Size, robotics
from ffx.geometry.numbers import Matrix
from ffx.sequences.formats.bags import topics
from ffx.sequences.formats.bags.bag import Bag, Topic
from ffx.sequences.formats.bags.infos import View
from ffx.sequences.formats.bags.transforms import Transforms
from ffx.sequences.recording import Options

#: In metres. Cameras that are closer have no baseline: no two lenses fit in so little room.
_MIN_BASELINE = 1e-4
#: Two intrinsic matrices are of one view if they agree this well, in the depth map's pixels.
#: Scaling a principal point with or without regard to pixel centres differs by under half of it.
_SAME_VIEW_PIXELS = 1.0


@dataclass(eq=False)
class BagCalibration:
    """What a bag says of its cameras, and of where they are."""

    bag: Bag
    options: Options
    _views: dict[Topic, View] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._transforms = Transforms(self.bag)

    def view(self, topic: Topic) -> View:
        if topic not in self._views:
            self._views[topic] = View(self.bag, topic, self.options.rectified)
        return self._views[topic]

    def is_left_of(self, left: Topic, right: Topic) -> bool:
        """Whether the first camera is known to be left of the second, or above it."""
        try:
            x, y, _ = self._wide_from_main(self.view(left), self.view(right), 0)[:3, 3]
        except ValueError:
            return False
        return bool(max(x, y, key=abs) < 0)

    def rig(self, chosen: Mapping[str, Topic], sizes: Mapping[str, Size], time: int) -> Rig:
        """The rig at a time, for each role's topic and the size of its images."""
        views = {role: self.view(topic) for role, topic in chosen.items()}
        cameras = {"main": self._camera(views["main"], sizes["main"], time)}
        if "wide" in views:
            pose = self._wide_from_main(views["main"], views["wide"], time)
            cameras["wide"] = self._camera(views["wide"], sizes["wide"], time).placed(pose)
        if "tof" in views:
            placed = [(views[role], camera) for role, camera in cameras.items()]
            cameras["tof"] = self._tof_camera(views["tof"], sizes["tof"], placed, time)
        return Rig(cameras["main"], cameras.get("wide"), cameras.get("tof"))

    def _camera(self, view: View, size: Size, time: int) -> Camera:
        self._require_info(view)
        camera = view.camera(time, size)
        if camera.size != size and not self.options.resized:
            raise ValueError(
                f"{view.topic.name} is {size[0]}×{size[1]}, but its camera_info is for "
                f"{camera.size[0]}×{camera.size[1]}; if it shows the same view, add --resized"
            )
        return camera.resized(size) if self.options.resized else camera

    def _require_info(self, view: View) -> None:
        if not view.infos:
            fault = view.fault or f"{view.topic.name} has no camera_info"
            raise ValueError(f"{fault}; give its calibration with --calib")

    def _wide_from_main(self, main: View, wide: View, time: int) -> Matrix:
        """From the projection matrices, which a calibration made, or else from the transforms."""
        self._require_info(main)
        self._require_info(wide)
        pose = self._from_projections(main, wide, time)
        if pose is None:
            pose = self._from_transforms(wide, main, time)
        if pose is None or np.linalg.norm(pose[:3, 3]) < _MIN_BASELINE:
            raise ValueError(
                f"no baseline is given for {main.topic.name} and {wide.topic.name}, in their "
                f"camera_info or in a fixed transform from {main.frame!r} to {wide.frame!r}; "
                "record /tf_static too, or give the calibration with --calib"
            )
        return pose

    def _from_projections(self, main: View, wide: View, time: int) -> Matrix | None:
        left, right = (wide, main) if topics.is_named_pair(wide.topic, main.topic) else (main, wide)
        infos = {view: view.info(time) for view in (left, right)}
        left_offset, right_offset = map(robotics.stereo_offset, infos.values())
        # A projection is relative to its own pair's first camera, and says nothing of any other.
        focals = {info.numbers("P")[0] for info in infos.values()}
        is_pair = topics.is_named_pair(left.topic, right.topic) or len(focals) == 1
        if not is_pair or np.array_equal(left_offset, right_offset):
            return None
        poses = {view: robotics.stereo_pose(info, view.rectified) for view, info in infos.items()}
        if left.is_oak and left_offset[0] < 0 and not right_offset.any():
            # By default the OAK's driver gives the left camera the offset that is the right one's.
            poses[left][:3, 3], poses[right][:3, 3] = 0, poses[right][:3, :3] @ left_offset
        return poses[wide] @ np.linalg.inv(poses[main])

    def _from_transforms(self, target: View, source: View, time: int) -> Matrix | None:
        """The transform between two cameras. Their frames are those of their raw images."""
        if not (target.frame and source.frame):
            return None
        pose = self._transforms.between(target.frame, source.frame)
        if pose is None or (target.frame == source.frame and target.rectified and source.rectified):
            return pose
        target_turn, source_turn = (
            robotics.raw_from_rectified(view.info(time)) if view.rectified else np.eye(4)
            for view in (target, source)
        )
        return np.linalg.inv(target_turn) @ pose @ source_turn

    def _tof_camera(
        self, tof: View, size: Size, placed: list[tuple[View, Camera]], time: int
    ) -> Camera:
        """The depth's camera, placed by way of one of those that are placed already."""
        main_view, main = placed[0]
        resized_main = main.resized(size)
        if not tof.infos:
            is_same_frame = tof.frame and tof.frame == main_view.frame
            is_registered = is_same_frame or (
                topics.is_named_registered(tof.topic) and not placed[1:]
            )
            if is_registered and abs(size[0] * main.size[1] / main.size[0] - size[1]) <= 1:
                return resized_main
        camera = self._camera(tof, size, time)

        def distrust(view: View) -> tuple[bool, bool]:
            # A pair's second camera may carry the first one's frame.
            return view.frame != tof.frame, bool(robotics.stereo_offset(view.info(time)).any())

        for view, other in sorted(placed, key=lambda pair: distrust(pair[0])):
            if (pose := self._from_transforms(tof, view, time)) is not None:
                return camera.placed(pose @ other.camera_from_rig)
        if abs(camera.K - resized_main.K).max() < _SAME_VIEW_PIXELS:
            return camera  # only depth that is registered to an image has its very intrinsics
        raise ValueError(
            f"no fixed transform leads from {main_view.frame!r} to {tof.frame!r}, the frame of "
            f"{tof.topic.name}; record /tf_static too, or give the calibration with --calib"
        )
