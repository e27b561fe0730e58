"""Depth or disparity for every frame of a sequence, written to a folder."""

import inspect
import os
import uuid
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ffx.calibration import UnrectifiedWarning
from ffx.core.files import PathLike
from ffx.fusion import Fuser
from ffx.io import Snapshot, Viewer
from ffx.models import load_model
from ffx.sequences.outputs import CLOUD, DEPTH, DEPTH_PNG, DISPARITIES, Estimate, Outputs
from ffx.sequences.sequence import Sequence
from ffx.sequences.streaming import Job, Progress, Summary, file_state, run
from ffx.stereo import disparity_from_depth, match_stereo


def fuse_sequence(
    sequence: Sequence,
    out: PathLike,
    outputs: Outputs | None = None,
    *,
    bag: bool = False,
    viewer: Viewer | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Summary:
    """Fuses each frame of a sequence, and writes depth/<name>.npy and preview.mp4 to a folder.

    Other threads read and write meanwhile. A frame that is damaged or refused is left out, and
    reported. A run that was stopped resumes. If the inputs or the options differ from those of
    the results in the folder, these are replaced.

    Args:
        sequence: the frames.
        out: the folder.
        outputs: what else to write; by default the confidence.
        bag: whether to write the depth as a ROS bag too. The frames must come from one.
        viewer: shows each frame.
        progress: is called after each frame, with the fraction that is done and a remark.
        **options: those of `Fuser` and of `ffx.models.load_model`. A run resumes only if its model
            is given by name or as a file, since ffx cannot tell whether an object has changed.

    Raises:
        ValueError: if no frame has depth, or a file that ffx did not write is in the way.

    Examples:
        >>> from ffx import sim
        >>> from ffx.sequences import Sequence, fuse_sequence
        >>> sim.capture(sim.wall(), sim.make_rig((80, 60), 75)).snapshot.save("wall")
        >>> fuse_sequence(Sequence.open("wall", wide=False), "out", model="sgm").sources
        {'tof': 1}
    """
    if not sequence.rig.main:
        raise ValueError("the recording has no calibration; give one (--calib, or rig=)")
    if len(sequence.recording.tracks) < 2:
        raise ValueError("depth needs wide images or ToF data, and the sequence has only main")
    settings, options = _with_model(options)
    estimate = _Fusing(sequence, options, with_disparity=False)
    job = Job(estimate, settings, [DEPTH], outputs or Outputs(), bag, viewer, progress)
    return run(sequence, Path(out), job)


def match_sequence(
    sequence: Sequence,
    out: PathLike,
    outputs: Outputs | None = None,
    *,
    suffix: str = ".npy",
    bag: bool = False,
    viewer: Viewer | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Summary:
    """Matches each stereo pair of a sequence, and writes its disparity as <name>.npy to a folder.

    With a calibration, it also writes depth/<name>.npy. Without one, the pairs must be rectified,
    as for `match_stereo`. In all else it is like `fuse_sequence`, and takes the same arguments.

    Args:
        suffix: the disparity's format: ".npy", ".pfm" or ".png".

    Examples:
        >>> import torch
        >>> from ffx import io
        >>> from ffx.sequences import Sequence, match_sequence
        >>> left = torch.rand(48, 96, generator=torch.Generator().manual_seed(0))
        >>> io.write_image("both/a.png", (255 * torch.hstack([left, left.roll(-5, 1)])).byte())
        >>> summary = match_sequence(Sequence.open_stereo("both"), "out", model="sgm")
        >>> round(float(io.read_disparity("out/a.npy").median()))
        5
    """
    outputs, patterns = outputs or Outputs(), ["{}" + suffix]
    if patterns[0] not in DISPARITIES:
        raise ValueError(f"disparity is written as .npy, .pfm or .png; got {suffix!r}")
    if "wide" not in sequence.recording.tracks:
        raise ValueError("the recording has no second camera to match main with")
    settings, options = _with_model(options)
    if sequence.rig.main:
        estimate: Any = _Fusing(sequence, options, with_disparity=True)
        patterns.append(DEPTH)
    elif {CLOUD, DEPTH_PNG} & set(outputs.patterns):
        raise ValueError("depth and point clouds need a calibration (--calib, or rig=)")
    else:
        estimate = partial(_match, options)
    return run(
        sequence, Path(out), Job(estimate, settings, patterns, outputs, bag, viewer, progress)
    )


class _Fusing:
    """Fuses snapshots as one stream, for as long as their stereo calibration stays the same."""

    def __init__(
        self, sequence: Sequence, options: Mapping[str, Any], with_disparity: bool
    ) -> None:
        self._options, self._with_disparity = options, with_disparity
        self._fuser = Fuser(sequence.rig, **options)

    def __call__(self, snapshot: Snapshot) -> Estimate:
        rig = snapshot.rig
        has_changed = rig is not self._fuser.rig and rig.to_dict() != self._fuser.rig.to_dict()
        # Without stereo, a focal length that changes with the focus moves points but hardly any z.
        if has_changed and snapshot.wide is not None:
            self._fuser, has_changed = Fuser(rig, **self._options), False
        result = self._fuser(snapshot.main, snapshot.wide, snapshot.tof)
        if result.source == "none":
            raise ValueError(f"there is no depth, because {result.reason}")
        disparity = (
            disparity_from_depth(result.depth, result.rig).cpu() if self._with_disparity else None
        )
        camera = rig.main if has_changed else result.rig.main
        depth, confidence = result.depth.cpu(), result.confidence.cpu()
        return Estimate(depth, disparity, confidence, camera, result.source, result.reason)


def _match(options: Mapping[str, Any], snapshot: Snapshot) -> Estimate:
    assert snapshot.main is not None and snapshot.wide is not None
    # A warning for each frame would bury all else, so they are summed up as the frames' reasons.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UnrectifiedWarning)
        disparity, confidence = match_stereo(
            snapshot.main, snapshot.wide, model=options["model"], device=options.get("device")
        )
    reason = "; ".join(str(warning.message) for warning in caught)
    return Estimate(None, disparity.cpu(), confidence.cpu(), None, "stereo", reason)


def _with_model(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns what identifies the options in a later run, and `Fuser`'s with the model loaded."""
    of_model = inspect.signature(load_model).parameters.keys()
    of_fuser = {name: value for name, value in options.items() if name not in of_model}
    inspect.signature(Fuser).bind(None, **of_fuser)  # a misspelt option must not go unnoticed
    model = load_model(**{name: options[name] for name in of_model if name in options})
    settings = {name: _identity(options[name]) for name in sorted(options) if name != "device"}
    return settings, of_fuser | {"model": model}


def _identity(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return file_state(Path(value)) if Path(value).is_file() else str(value)
    return value if isinstance(value, bool | int | float | None) else uuid.uuid4().hex
