"""What calibration found: as numbers on the device, and as a report on the host."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ffx.calibration.parameters import COUNT, TOF_OFFSET, TOF_OFFSET_SIGMA, LooseCamera
from ffx.geometry import Camera
from ffx.geometry.numbers import Matrix

REFUSALS = (
    "too little texture is seen by both cameras",
    "the matches do not agree on one calibration",
    "the texture does not fix the calibration over the whole image",
    "the fit is too far from the factory calibration",
)


@dataclass(frozen=True, eq=False)
class CalibrationReport:
    """How online calibration went.

    Attributes:
        camera: the refined main camera if `accepted`, and otherwise the one that it started from.
        reason: why the fit was refused, or what an accepted one could not tell.
        residual: the inliers' median distance from where the fit puts them, in main's pixels.
        matches, inliers: how many points were found in main's image, and how many the fit explains.
        tof_offset: by how many metres the ToF seems to read too far.
    """

    camera: Camera
    accepted: bool
    reason: str = ""
    residual: float = math.nan
    matches: int = 0
    inliers: int = 0
    tof_offset: float = 0.0
    parameters: Matrix = field(default_factory=lambda: np.zeros(COUNT), repr=False)


class Finding(NamedTuple):
    """Attributes:
    parameters: the fit's if it was accepted, and otherwise those that it started from.
    faults: for each of REFUSALS, whether it applies.
    measures: the residual, the matches, the inliers, and how far the fit moves rows, in pixels.
    metric: whether ToF took part.
    """

    loose: LooseCamera
    parameters: Tensor
    faults: Tensor
    measures: Tensor
    metric: bool

    @property
    def accepted(self) -> Tensor:
        return ~self.faults.any()

    @property
    def row_shift(self) -> Tensor:
        return self.measures[3]

    @property
    def tof_offset(self) -> Tensor:
        return (self.parameters[TOF_OFFSET] * TOF_OFFSET_SIGMA * self.accepted).float()

    def report(self) -> CalibrationReport:
        """Waits for the device."""
        parameters, (residual, matches, inliers, _) = self.parameters.cpu(), self.measures.tolist()
        reasons = [r for r, applies in zip(REFUSALS, self.faults.tolist(), strict=True) if applies]
        remark = "" if self.metric else "without ToF, shifts along the baseline stay unknown"
        return CalibrationReport(
            self.loose.camera(parameters.numpy()),
            not reasons,
            reasons[0] if reasons else remark,
            residual,
            int(matches),
            int(inliers),
            float(self.tof_offset),
            parameters.numpy(),
        )
