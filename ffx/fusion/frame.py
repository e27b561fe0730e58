"""What every stage of the pipeline is given for one frame, and what the pipeline returns."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from ffx.calibration.report import CalibrationResult, Prior
from ffx.core.inputs import to_uint8
from ffx.core.plan import Plan
from ffx.fusion.sensor_selection import History, Source
from ffx.fusion.temporal import DepthHistory
from ffx.geometry import Rig
from ffx.geometry.optics import Optics
from ffx.image.pyramid import ImagePyramid
from ffx.models import StereoModel
from ffx.tof.inputs import TofData


@dataclass(frozen=True, eq=False)
class Settings:
    """A `Fuser`'s arguments, which are the same for all of its frames."""

    rig: Rig
    model: StereoModel
    amplitude_scale: float | None
    repair: bool
    temporal: bool

    @property
    def replayable(self) -> bool:
        """Whether the model can be recorded in a CUDA graph; see `StereoModel`."""
        return getattr(self.model, "replayable", False)


class Inputs(NamedTuple):
    """One frame's data on one device, with shapes that fit the rig.

    Attributes:
        main, wide: (H, W, 1 or 3), still of the type that the user gave.
    """

    main: Tensor
    wide: Tensor | None
    tof: TofData | None


class Frame:
    """One frame's data, and the state of its stream.

    Attributes:
        main, wide: (H, W, 1 or 3) uint8.
        photo: main's image pyramid, whose levels are made when a stage first needs them.
        raw_tof: the ToF data, not yet decoded.
        rig: the user's, with the ToF camera's pose as earlier frames refined it.
        prior: the prior for main's calibration, and the last frame's estimate to start from.
        seconds: each stage's time, which `timing` adds to.
    """

    def __init__(
        self,
        inputs: Inputs,
        settings: Settings,
        history: History,
        prior: Prior,
        plan: Plan,
        seconds: dict[str, float],
    ) -> None:
        self.settings, self.history, self.prior, self.plan = settings, history, prior, plan
        self.rig, self.raw_tof, self.seconds = history.rig, inputs.tof, seconds
        self.main = to_uint8("main", inputs.main, plan)
        self.photo = ImagePyramid(self.main)
        self.wide = None if inputs.wide is None else to_uint8("wide", inputs.wide, plan)

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] = self.seconds.get(stage, 0) + time.perf_counter() - start


class Fused(NamedTuple):
    """One frame's result. See `FusionResult`.

    Attributes:
        history, prior: what the next frame starts from.
        repeatable: whether later frames may follow this frame's plan.
        may_conflict: see `SensorSelection`.
        optics: main's in this frame, if they are at hand.
        depth_history: what the next frame's depth is steadied with, if the stream does that.
    """

    depth: Tensor
    confidence: Tensor
    source: Source
    reason: str
    calibration: CalibrationResult | None
    history: History
    prior: Prior
    repeatable: bool = True
    may_conflict: bool = False
    optics: Optics | None = None
    depth_history: DepthHistory | None = None

    @property
    def is_routine(self) -> bool:
        """Whether stereo was used, and the frame needed no remedy of any kind."""
        is_remedied = self.reason or self.history.far or self.history.drifted
        return self.source.startswith("stereo") and self.repeatable and not is_remedied

    def discarded_unless(self, is_good: Tensor, earlier: Prior) -> "Fused":
        """Without depth, and leaving no trace for the next frame, unless a 0-d bool is true."""
        if self.depth_history:
            self.depth_history.discard_unless(is_good)
        pairs = zip(self.prior, earlier, strict=True)
        return self._replace(
            depth=self.depth.where(is_good, math.nan),
            confidence=self.confidence.where(is_good, 0),
            prior=Prior(*(new.where(is_good, old) for new, old in pairs)),
        )
