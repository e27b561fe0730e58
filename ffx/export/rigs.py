"""A fixed rig's whole path, from its images and ToF depth to depth, as one traceable function."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ffx import sim
from ffx.calibration.hypothesis import Hypothesis
from ffx.calibration.report import Prior
from ffx.core.plan import Plan
from ffx.fusion.frame import Frame, Inputs, Settings
from ffx.fusion.model_inputs import tof_hints
from ffx.fusion.pipeline import back_project_tof, decode_tof, match_and_reproject
from ffx.fusion.sensor_selection import History, SensorSelection
from ffx.geometry import Rig
from ffx.geometry.optics import Optics
from ffx.io import TofDepth
from ffx.models import StereoModel
from ffx.rectification.rectifier import Rectifier

_CPU = torch.device("cpu")
#: About the median depth of `sim.room` at a scale of 1, in metres.
_ROOM_DEPTH = 2.5


class _GoodFrames(Plan):
    """An exported graph has no branches, so it takes each frame to be a good one."""

    def branch(self, name: str, condition: Tensor) -> bool:
        return {"has hints": True, "ToF depth is too far": False}[name]


class RigPath:
    """Rectifies, matches with ToF if the rig has it, and gives depth on main's own pixels.

    Args:
        depth_range: the nearest and the furthest depth to find, in metres.
    """

    def __init__(self, rig: Rig, model: StereoModel, depth_range: tuple[float, float]) -> None:
        near, far = depth_range
        if not 0 < near < far < math.inf:
            raise ValueError(f"the depths must be positive, finite and in order, got {depth_range}")
        main, _ = rig.camera("main"), rig.camera("wide")
        if main.floating:
            raise ValueError(
                "the rig's main camera floats, and online calibration cannot be exported. If its "
                'lens is locked, set its "floating" to false'
            )
        # The graph takes metres, whatever the unit of the sensor's own files.
        self.rig, self.model = replace(rig, tof_sensor=None), model
        optics = Optics.from_camera(main, main, _CPU)
        rectifier = Rectifier(self.rig, main, optics, 1 / near, headroom=False)
        self.layout, self.views = rectifier.views, rectifier.views_for(optics)
        self.disparity_range = self.layout.focal_baseline / far, self.layout.focal_baseline / near
        self.typical_depth = math.sqrt(near * far)

    def __call__(
        self, main: Tensor, wide: Tensor, tof: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        inputs = Inputs(main, wide, None if tof is None else TofDepth(tof))
        settings = Settings(self.rig, self.model, None, repair=False, temporal=False)
        frame = Frame(
            inputs, settings, History(self.rig), Prior.factory(False, _CPU), _GoodFrames(), {}
        )
        observations = back_project_tof(frame, decode_tof(frame), with_confident=False)
        rectified = observations.resample(self.layout, self.views, observations.points)
        hints = tof_hints(rectified, frame.plan)
        if hints:
            hints = replace(
                hints, typical_disparity=self.layout.focal_baseline / self.typical_depth
            )
        pair, hypothesis = (
            rectified.pair.with_range(self.disparity_range),
            Hypothesis(observations, None, rectified),
        )
        fused = match_and_reproject(frame, hypothesis, SensorSelection(), pair, hints)
        return fused.depth, fused.confidence

    def test_inputs(self) -> dict[str, Tensor]:
        """A simulated room, by the names of the graph's inputs."""
        main, scene = self.rig.camera("main"), sim.room(self.typical_depth / _ROOM_DEPTH)
        inputs = {}
        for name in ("main", "wide", "tof") if self.rig.tof else ("main", "wide"):
            camera = self.rig.camera(name)
            colour, depth = scene.render(
                camera.placed(camera.camera_from_rig @ main.rig_from_camera)
            )
            inputs[name] = (
                depth.nan_to_num(0)
                if name == "tof"
                else (255 * colour.nan_to_num(0).clamp(0, 1)).byte()
            )
        return inputs
