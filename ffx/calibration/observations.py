"""One frame from each of a rig's cameras, and the rectified pair that a calibration makes of it."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from ffx.calibration.report import CalibrationResult
from ffx.core.plan import NO_PLAN, Plan
from ffx.geometry import Camera, Rig
from ffx.geometry.optics import Optics
from ffx.image.pyramid import ImagePyramid
from ffx.models import Pair
from ffx.models.semi_global import DisparityMap, coarse_match
from ffx.rectification import Rectification
from ffx.rectification.device_views import DeviceViews
from ffx.rectification.rectifier import Rectifier
from ffx.tof import TofFrame
from ffx.tof.points import TofPoints, usable_points

#: Calibration and its checks use ToF points above this confidence, on a grid of at most this many.
#: Both are round values; the second trades time against precision.
MIN_TOF_CONFIDENCE, _MAX_CONFIDENT_POINTS = 0.5, 3000
#: The coarse match's largest disparity, in its own pixels. The range then runs from −7% to half of
#: the width. Matches in the negative part lie behind the cameras, which reveals a wrong rig.
_MAX_COARSE_DISPARITY = 111


@dataclass(frozen=True, eq=False)
class Observations:
    """One frame from each of a rig's cameras.

    Attributes:
        main, wide: (H, W, C) uint8.
        points: the ToF frame's usable pixels, as 3D points.
        confident_points: a subsampled grid of its confident ones.
    """

    rig: Rig
    main: Tensor
    wide: Tensor
    tof: TofFrame | None = None
    points: TofPoints | None = None
    confident_points: TofPoints | None = None

    @classmethod
    def from_sensors(
        cls, rig: Rig, main: Tensor, wide: Tensor, tof: TofFrame | None, plan: Plan = NO_PLAN
    ) -> "Observations":
        if tof is None or rig.tof is None:
            return cls(rig, main, wide)
        confident = TofPoints.from_frame(tof, rig, MIN_TOF_CONFIDENCE, _MAX_CONFIDENT_POINTS, plan)
        return cls(rig, main, wide, tof, usable_points(tof, rig, plan), confident)

    def without_tof(self) -> "Observations":
        return Observations(self.rig, self.main, self.wide)

    def with_rig(self, rig: Rig) -> "Observations":
        return Observations.from_sensors(rig, self.main, self.wide, self.tof)

    @property
    def unambiguous_range(self) -> float:
        """The ToF's unambiguous range, in metres."""
        return self.tof.unambiguous_range if self.tof else math.inf

    def rectify(self, calibration: CalibrationResult | None, plan: Plan = NO_PLAN) -> "Rectified":
        """Rectifies and coarsely matches the pair. With None, main is as the rig gives it."""
        optics = main_optics(self.rig, calibration, self.main.device, plan)
        points = without_tof_offset(self.points, calibration)
        rectifier = Rectifier.planned(
            self.rig, optics, lambda: main_camera(self.rig, calibration), points, plan
        )
        return self.resample(rectifier.views, rectifier.views_for(optics), points)

    def resample(
        self, layout: Rectification, views: DeviceViews, points: TofPoints | None
    ) -> "Rectified":
        """`rectify` into given views, for points whose offset has been subtracted."""
        pair = Pair(
            ImagePyramid(*views.main.sample(self.main)), ImagePyramid(*views.wide.sample(self.wide))
        )
        return Rectified(layout, views, pair, coarse_match(pair, _MAX_COARSE_DISPARITY), points)


class Rectified(NamedTuple):
    """A frame's rectified pair under one calibration.

    Attributes:
        layout: the views as they were laid out on a stream's first frame, on the host.
        views: the views of this frame, on the device.
        coarse: the reliable disparities of a low-resolution match that does not use ToF.
        points: the usable ToF points, less the offset that calibration found in them.
    """

    layout: Rectification
    views: DeviceViews
    pair: Pair
    coarse: DisparityMap
    points: TofPoints | None


def main_optics(
    rig: Rig, calibration: CalibrationResult | None, device: torch.device, plan: Plan
) -> Optics:
    """The main camera as calibration left it, as tensors."""
    if calibration:
        return calibration.parametric.optics(calibration.parameters)
    factory = rig.camera("main")
    return plan.constant(Optics.from_camera, factory, factory, device)


def main_camera(rig: Rig, calibration: CalibrationResult | None) -> Camera:
    """The main camera as calibration left it, on the host. This waits for the device."""
    return calibration.report().camera if calibration else rig.camera("main")


def without_tof_offset(
    points: TofPoints | None, calibration: CalibrationResult | None
) -> TofPoints | None:
    """Subtracts the offset that calibration found in all of the ToF's distances."""
    if not (points and calibration):
        return points
    return replace(points, distance=points.distance - calibration.tof_offset)
