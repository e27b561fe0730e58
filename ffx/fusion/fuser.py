import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

from torch import Tensor

from ffx import ops
from ffx.calibration import CalibrationReport, calibrate
from ffx.files import PathLike
from ffx.fusion.model_inputs import rectified, usable_points, with_hints
from ffx.fusion.tof_only import upsample_tof
from ffx.geometry import Rig
from ffx.inputs import Array, Device, as_image
from ffx.io import TofDepth
from ffx.models import Hints, Pair, StereoModel, load_model
from ffx.rectification import Rectification
from ffx.tof import TofFrame, decode_tof
from ffx.tof_points import TofPoints

#: Points with a smaller disparity, in pixels, are put at this one's depth, and not at infinity.
_LEAST_DISPARITY = 0.1

Source = Literal["stereo+tof", "stereo", "tof"]


@dataclass(frozen=True, eq=False)
class FusionResult:
    """Attributes:
    depth: (H, W) float32, z in metres on main's own pixels.
    confidence: (H, W), from 0 to 1. It ranks the errors, and is not a probability.
    rig: the rig that the depth was made with, with main as calibration left it.
    source: what the depth rests on.
    calibration: None if main does not float, or there is no wide image.
    seconds: each stage's time. On a GPU, stages may end before their work does.
    """

    depth: Tensor
    confidence: Tensor
    rig: Rig
    source: Source
    calibration: CalibrationReport | None
    seconds: dict[str, float]


class Fuser:
    """Turns one rig's frames into depth. Each frame's calibration starts from the last one's.

    Args:
        device: where to work and leave the results; by default where each `main` image is.
        model: a name, or anything with the `ffx.models.StereoModel` interface.
        amplitude_scale: for a ToF sensor that gives only depth; see `decode_tof`.
    """

    def __init__(
        self,
        rig: Rig,
        device: Device | None = None,
        model: str | StereoModel | None = None,
        weights: PathLike | None = None,
        amplitude_scale: float | None = None,
    ) -> None:
        rig.camera("main")
        for name in ("wide", "tof"):
            if getattr(rig, name) and rig.camera(name).floating:
                raise ValueError(f"only the main camera may float, but the rig's {name!r} does")
        self.rig, self.amplitude_scale = rig, amplitude_scale
        self.device = None if device is None else ops.resolve_device(device)
        self.model = load_model(model, weights)
        self._previous: CalibrationReport | None = None

    def reset(self) -> None:
        """Forgets the last frame, so that the next starts from the factory calibration."""
        self._previous = None

    def __call__(
        self, main: Array | None, wide: Array | None = None, tof: Array | TofDepth | None = None
    ) -> FusionResult:
        """Without `tof` this is plain stereo, and without `wide` it is guided ToF upsampling."""
        if main is None or (wide is None and tof is None):
            raise ValueError("depth needs a main image, and a wide image or ToF data")
        clock, main = _Clock(), self._image("main", main, self.device)
        wide = None if wide is None else self._image("wide", wide, main.device)
        rig, frame, points, report = self._calibrated(main, wide, tof, clock)

        source: Source
        if wide is None or (points and report and not report.accepted):
            with clock("upsampling"):
                assert points is not None
                source, maps = "tof", upsample_tof(points, rig.camera("main"), main)
        else:
            source, maps = self._match(rig, main, wide, frame, points, clock)
        return FusionResult(*maps, rig, source, report, clock.seconds)

    def model_inputs(
        self, main: Array | None, wide: Array | None, tof: Array | TofDepth | None = None
    ) -> tuple[Rectification, Pair, Hints | None]:
        """A frame's rectified views, and what the model would be given."""
        if main is None or wide is None:
            raise ValueError("a stereo model needs a main image and a wide one")
        main = self._image("main", main, self.device)
        wide = self._image("wide", wide, main.device)
        rig, frame, points, _ = self._calibrated(main, wide, tof, _Clock())
        views, pair = rectified(rig, main, wide, points)
        return views, *with_hints(pair, views, frame, points)

    def _calibrated(
        self, main: Tensor, wide: Tensor | None, tof: Array | TofDepth | None, clock: "_Clock"
    ) -> tuple[Rig, TofFrame | None, TofPoints | None, CalibrationReport | None]:
        rig, frame, points, report = self.rig, None, None, None
        if tof is not None:
            with clock("tof"):
                frame = decode_tof(tof, rig, main.device, self.amplitude_scale)
                points = usable_points(frame, rig)
        if wide is not None and rig.camera("main").floating:
            with clock("calibration"):
                report = self._previous = calibrate(rig, main, wide, frame, self._previous)
                rig = replace(rig, main=report.camera)
                if points:
                    points = replace(points, distance=points.distance - report.tof_offset)
        return rig, frame, points, report

    def _image(self, name: str, array: Array, device: Device | None) -> Tensor:
        image = as_image(name, array, device)
        self.rig.camera(name).check_shape(name, image.shape[:2])
        return image

    def _match(
        self,
        rig: Rig,
        main: Tensor,
        wide: Tensor,
        frame: TofFrame | None,
        points: TofPoints | None,
        clock: "_Clock",
    ) -> tuple[Source, tuple[Tensor, Tensor]]:
        with clock("rectification"):
            views, pair = rectified(rig, main, wide, points)

        with clock("matching"):
            pair, hints = with_hints(pair, views, frame, points)
            disparity, confidence = self.model(pair, hints)

        with clock("reprojection"):
            least, greatest = (max(d, _LEAST_DISPARITY) for d in pair.disparity_range or (0, 20))
            inverse_depth = disparity.clamp_min(least).div_(views.focal_baseline)
            # An error in disparity costs depth in proportion to the depth's square.
            nearness = inverse_depth / inverse_depth[::8, ::8].median()
            sure = nearness.square_().mul_(confidence)
            confidence = sure.div_((sure - confidence).add_(1))
            step = min(0.05 * greatest, 1) / views.focal_baseline
            maps = views.main.depth_on_camera(inverse_depth, confidence, step)
        return "stereo" if hints is None else "stereo+tof", maps


class _Clock:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] = time.perf_counter() - start
