"""`Fuser`, which takes a rig's frames from the user and runs the pipeline on them as a stream."""

import time
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ffx import ops
from ffx.calibration import CalibrationReport
from ffx.calibration.report import CalibrationResult, Prior
from ffx.core.files import PathLike
from ffx.core.inputs import Array, Device, as_tensor, channels_last, frames_of
from ffx.core.plan import NO_PLAN, Plan
from ffx.fusion.frame import Frame, Fused, Inputs, Settings
from ffx.fusion.holding import Held, HeldPlan, KeyFrames, execute_held, hold
from ffx.fusion.pipeline import execute, execute_until_matching, steady_in_time
from ffx.fusion.sensor_selection import History, Source
from ffx.fusion.stream import Stream, signature_of
from ffx.fusion.temporal import DepthHistory
from ffx.geometry import Rig
from ffx.geometry.camera import spacing
from ffx.io import TofDepth
from ffx.models import Hints, ModelLike, Pair, StereoModel, load_model
from ffx.ops.graph import reading_waits
from ffx.rectification import Rectification
from ffx.tof.inputs import as_tof, as_tof_batch, check_amplitude_scale

#: No camera may lie further from main than this many metres. It is a round value that is above any
#: likely rig's, and below a phone's baseline in millimetres, so it catches that wrong unit.
MAX_SPACING = 8.0

#: What a frame leaves on the device for the next one.
State = tuple[Prior, DepthHistory | None]


@dataclass(frozen=True, eq=False)
class FusionResult:
    """What a `Fuser` returns for one frame, or for a batch.

    Attributes:
        depth: (H, W) float32, z in metres on main's own pixels; (B, H, W) for a batch.
        confidence: the same shape, from 0 to 1. With `planar` it is the probability that the depth
            is within 3% of the truth. With other models it only ranks the errors.
        source: the sensors that passed their checks: "stereo+tof", "stereo", "tof" or "none".
            With "none", the depth is NaN.
        seconds: each stage's time. On a GPU, a stage may return before its work is done.
        reason: why a sensor was left out, or what was corrected. It is empty if all agreed.
        frames: for a batch, each frame's own result. The attributes other than `depth` and
            `confidence` are then the last frame's.

    Examples:
        >>> from ffx import Fuser, sim
        >>> snapshot = sim.capture(sim.wall(distance=2), sim.make_rig((160, 120), 150)).snapshot
        >>> result = Fuser(snapshot.rig)(snapshot.main, tof=snapshot.tof)
        >>> result.source, tuple(result.depth.shape), round(float(result.depth.median()), 1)
        ('tof', (120, 160), 2.0)
    """

    depth: Tensor
    confidence: Tensor
    source: Source
    seconds: dict[str, float]
    reason: str
    _rig: Rig = field(repr=False)
    _calibration_result: CalibrationResult | None = field(repr=False)
    frames: tuple["FusionResult", ...] = ()

    @cached_property
    def calibration(self) -> CalibrationReport | None:
        """The report of main's online calibration.

        It is None if there is no wide image, or if main neither floats nor has drifted.
        """
        return self._calibration_result.report() if self._calibration_result else None

    @cached_property
    def rig(self) -> Rig:
        """The rig that the depth was made with, with the cameras as calibration left them."""
        report = self.calibration
        return replace(self._rig, main=report.camera) if report else self._rig


class Fuser:
    """Turns one rig's frames into depth, after FloatingFusion (Meuleman et al., ECCV 2022).

    Give each stream its own `Fuser`, since each frame starts from the last one's calibration, and
    its depth is steadied with that of the frames before it.

    Args:
        rig: the factory calibration of the cameras and of the ToF sensor.
        device: where to work and leave the results; by default where each `main` image is.
        model: a model's name, an ONNX file, a `torch.nn.Module` that takes two images, or a
            `ffx.models.StereoModel`; by default "planar".
        weights: a weights file; see `ffx.models.load_model`.
        amplitude_scale: for a ToF sensor that gives only depth; see `decode_tof`.
        repair: whether to recalibrate a main camera that does not float, and the ToF camera's pose,
            once the data shows that they are off.
        wait: whether each call waits to learn that the stream's plan fitted the frame, and redoes
            the frame if not. Without waiting, such a frame has NaN depth and zero confidence.
        temporal: whether to steady each frame's depth with that of the frames before it. Without
            this, frames are independent, but for where their calibration starts.

    Raises:
        ValueError: if the rig has no main camera, if another camera floats, or if one is more than
            8 m from main.

    Examples:
        >>> from ffx import Fuser, sim
        >>> truth = sim.capture(sim.room(), sim.make_rig((160, 120), 150))
        >>> snapshot = truth.snapshot
        >>> result = Fuser(snapshot.rig)(snapshot.main, snapshot.wide, snapshot.tof)
        >>> result.source
        'stereo+tof'
        >>> bool((result.depth - truth.depth).abs().median() < 0.05)  # metres
        True
    """

    _prior: Prior | None
    _depth_history: DepthHistory | None
    _key_plan: tuple[Hashable, Plan] | None

    def __init__(
        self,
        rig: Rig,
        device: Device | None = None,
        model: ModelLike | None = None,
        weights: PathLike | None = None,
        amplitude_scale: float | None = None,
        repair: bool = True,
        wait: bool = True,
        temporal: bool = True,
    ) -> None:
        rig.camera("main")
        for name in ("wide", "tof"):
            if getattr(rig, name) and rig.camera(name).floating:
                raise ValueError(f"only the main camera may float, but the rig's {name!r} does")
        _check_spacing(rig)
        self.device = None if device is None else ops.resolve_device(device)
        self._settings = Settings(
            rig, load_model(model, weights), amplitude_scale, repair, temporal
        )
        self._stream: Stream[Fused] = Stream(wait, self._settings.replayable)
        self._held_stream: Stream[tuple[Fused, Tensor] | None] = Stream(
            wait, self._settings.replayable, self._stream.pool
        )
        self.reset()

    @property
    def rig(self) -> Rig:
        """The rig as it was given. `FusionResult.rig` has a frame's recalibrated cameras."""
        return self._settings.rig

    @property
    def model(self) -> StereoModel:
        """The stereo model that matches each frame."""
        return self._settings.model

    def reset(self) -> None:
        """Forgets earlier frames, so that the next is treated as a new stream's first."""
        self._history, self._prior, self._depth_history = History(self.rig), None, None
        self._key_frames, self._key_plan = KeyFrames(), None
        self._stream.reset()
        self._held_stream.reset()

    def __call__(
        self, main: Array | None, wide: Array | None = None, tof: Array | TofDepth | None = None
    ) -> FusionResult:
        """Computes depth for the stream's next frame.

        Args:
            main: the main camera's image: (H, W), (H, W, C) or (C, H, W), of the size that the rig
                states. Images with four axes are a batch of consecutive frames.
            wide: the wide camera's image. Without it, this is guided ToF upsampling.
            tof: raw samples (frequencies, phase steps, h, w), complex phasors (frequencies, h, w),
                a depth map (h, w) or a `TofDepth`. Without it, this is plain stereo.

        Returns:
            Depth in metres and its confidence on main's pixels, and which sensors they came from.

        Raises:
            ValueError: if an input does not fit the rig, or if the data contradicts a rig that no
                earlier frame has confirmed. The message gives the likely cause.
        """
        if main is None or (wide is None and tof is None):
            raise ValueError("depth needs a main image, and a wide image or ToF data")
        main, wide = self._on_device(main, wide)
        if main.ndim != 4:
            return self._fuse(self._frame_inputs(main, wide, tof))
        frames = tuple(self._fuse(inputs) for inputs in self._batch_inputs(main, wide, tof))
        depth = torch.stack([frame.depth for frame in frames])
        confidence = torch.stack([frame.confidence for frame in frames])
        return replace(frames[-1], depth=depth, confidence=confidence, frames=frames)

    def model_inputs(
        self, main: Array | None, wide: Array | None, tof: Array | TofDepth | None = None
    ) -> tuple[Rectification, Pair, Hints | None]:
        """Runs one frame up to the stereo model, as for training. The stream is not affected.

        Args:
            main, wide, tof: one frame, as for a call.

        Returns:
            The rectified views' geometry, the rectified pair, and the ToF hints if there are any.

        Raises:
            ValueError: as for a call; or if an image is missing, or main floats and the two images
                do not match.

        Examples:
            >>> from ffx import Fuser, sim
            >>> shot = sim.capture(sim.wall(distance=2), sim.make_rig((160, 120), 150)).snapshot
            >>> views, pair, hints = Fuser(shot.rig).model_inputs(shot.main, shot.wide, shot.tof)
            >>> round(float(views.focal_baseline / hints.disparity.median()), 1)  # metres
            2.0
        """
        if main is None or wide is None:
            raise ValueError("a stereo model needs a main image and a wide one")
        inputs = self._frame_inputs(*self._on_device(main, wide), tof)
        prior = Prior.factory(self.rig.camera("main").floating, inputs.main.device)
        frame = Frame(inputs, self._settings, History(self.rig), prior, NO_PLAN, seconds={})
        return execute_until_matching(frame)

    def _on_device(self, main: Array, wide: Array | None) -> tuple[Tensor, Tensor | None]:
        main = as_tensor("main", main, self.device)
        return main, None if wide is None else as_tensor("wide", wide, main.device)

    def _frame_inputs(
        self, main: Tensor, wide: Tensor | None, tof: Array | TofDepth | None
    ) -> Inputs:
        """Checks one frame's shapes against the rig, so that no stage has to."""
        main, wide = self._images(main, wide)
        if tof is not None:
            tof = as_tof(tof, self.rig, main.device)
            check_amplitude_scale(self._settings.amplitude_scale, tof)
        return Inputs(main, wide, tof)

    def _batch_inputs(
        self, main: Tensor, wide: Tensor | None, tof: Array | TofDepth | None
    ) -> list[Inputs]:
        """`_frame_inputs` for each frame of a batch."""
        pairs = zip(frames_of("main", main), frames_of("wide", wide, len(main)), strict=True)
        images = [self._images(*pair) for pair in pairs]
        if tof is None:
            return [Inputs(*pair, None) for pair in images]
        tofs = as_tof_batch(tof, self.rig, main.device, len(main))
        check_amplitude_scale(self._settings.amplitude_scale, tofs[0])
        return [Inputs(*pair, own) for pair, own in zip(images, tofs, strict=True)]

    def _images(self, main: Tensor, wide: Tensor | None) -> tuple[Tensor, Tensor | None]:
        def checked(name: str, image: Tensor) -> Tensor:
            camera, image = self.rig.camera(name), channels_last(name, image)
            camera.check_shape(name, image.shape[:2])
            return image

        return checked("main", main), None if wide is None else checked("wide", wide)

    @torch.no_grad()
    def _fuse(self, inputs: Inputs) -> FusionResult:
        seconds: dict[str, float] = {}
        began, device = time.perf_counter(), inputs.main.device
        prior = self._prior or Prior.factory(self.rig.camera("main").floating, device)
        state = tree_map_only(Tensor, lambda part: part.to(device), (prior, self._depth_history))
        mode = self._history.plan_key, isinstance(inputs.tof, TofDepth) and inputs.tof.radial
        signature = mode, signature_of(inputs)

        fused = None
        if key := self._key_frames.key_for(signature):
            fused = self._fuse_held(inputs, state, mode, *key, seconds)
            self._key_frames.report(has_fitted=fused is not None)
        if fused is None:
            fused = self._fuse_whole(inputs, state, mode, seconds)
            # Without waiting, a frame that the key frame does not fit could not be done again.
            if self._settings.temporal and self._stream.wait and fused.is_routine:
                self._key_frames.offer(signature, partial(self._hold, inputs, fused, signature))

        self._history, self._prior = fused.history, fused.prior
        self._depth_history = fused.depth_history
        return FusionResult(
            fused.depth,
            fused.confidence,
            fused.source,
            seconds or {"graph": time.perf_counter() - began},
            fused.reason,
            fused.history.rig,
            fused.calibration,
        )

    def _fuse_whole(
        self, inputs: Inputs, state: State, mode: Hashable, seconds: dict[str, float]
    ) -> Fused:
        history = self._history

        def step(inputs: Inputs, state: State, plan: Plan) -> Fused:
            frame = Frame(inputs, self._settings, history, state[0], plan, seconds)
            fused = execute(frame)
            return steady_in_time(frame, fused, state[1]) if self._settings.temporal else fused

        fused, plan_fitted = self._stream(step, inputs, state, mode)
        if not fused.repeatable:
            self._stream.reset()
        # The host does not know yet whether the plan fitted, so the device discards the frame.
        return fused if plan_fitted is None else fused.discarded_unless(plan_fitted, state[0])

    def _fuse_held(
        self,
        inputs: Inputs,
        state: State,
        mode: Hashable,
        key: HeldPlan,
        held: Held,
        seconds: dict[str, float],
    ) -> Fused | None:
        """The frame under a key frame's calibration; None if that does not fit it."""
        history = self._history

        def step(
            inputs: Inputs, state: tuple[Prior, DepthHistory, Held], plan: Plan
        ) -> tuple[Fused, Tensor] | None:
            frame = Frame(inputs, self._settings, history, state[0], plan, seconds)
            found = execute_held(frame, key, state[2])
            return found and (steady_in_time(frame, found[0], state[1]), found[1])

        found, _ = self._held_stream(step, inputs, (*state, held), (mode, key))
        return found[0] if found and found[1] else None

    def _hold(
        self, inputs: Inputs, fused: Fused, signature: Hashable
    ) -> tuple[HeldPlan, Held] | None:
        # Each new decision costs a new graph on CUDA, so there they leave room.
        if self._key_plan is None or self._key_plan[0] != signature:
            self._key_plan = signature, Plan(headroom=reading_waits(inputs.main.device))
        plan = self._key_plan[1]
        plan.start_frame()
        return hold(Frame(inputs, self._settings, fused.history, fused.prior, plan, {}), fused)


def _check_spacing(rig: Rig) -> None:
    for name in ("wide", "tof"):
        camera = getattr(rig, name)
        if camera and (metres := spacing(rig.camera("main"), camera)) > MAX_SPACING:
            raise ValueError(
                f"the rig puts its {name} camera {metres:.3g} m from main, and the limit is "
                f"{MAX_SPACING:g} m. The unit of a rig's translations is metres: if these are "
                "millimetres, divide them by 1000"
            )
