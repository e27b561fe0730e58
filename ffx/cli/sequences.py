"""What `ffx fuse` and `ffx stereo` share for sequences: options, messages and the progress bar."""

import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ffx.cli import common

if TYPE_CHECKING:
    from ffx.sequences import Sequence, Summary

TopicOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ROLE=TOPIC",
        help="For a ROS bag: the topic of main, wide or tof, as in main=/cam0/image_raw.",
    ),
]
PairByOption = Annotated[
    str,
    typer.Option(
        help="What pairs a sequence's frames: time, number, name or order. auto takes the first "
        "that fits."
    ),
]
TemporalOption = Annotated[
    bool, typer.Option(help="Steady each frame of a sequence with the frames before it.")
]
BagOption = Annotated[
    bool, typer.Option("--bag", help="For a ROS bag: also write the depth as a bag, depth_bag.")
]


def model_arguments(context: typer.Context) -> dict[str, Any]:
    """The arguments of `load_model`, from the command's options of the same names."""
    names = "model", "weights", "iters", "upsample", "convention"
    return {name: context.params[name] for name in names}


def reader_arguments(context: typer.Context) -> dict[str, Any]:
    """The arguments of `Sequence.open` that say where its calibration is, and how to read it."""
    options = context.params
    return {
        "rig": [Path(file) for file in options["calib"] or ()] or None,
        "cameras": roles("--camera", options["camera"]),
        **{name: options[name] for name in ("unit", "lens", "rectified", "resized")},
    }


def roles(option: str, choices: list[str] | None) -> dict[str, str]:
    """The name for each role, from the values of `--camera` or `--topic`."""
    parts = [text.partition("=") for text in choices or ()]
    for role, equals, _ in parts:
        if not equals:
            raise ValueError(f"{option} takes ROLE=NAME, such as main=cam0; got {role!r}")
    return {role: name for role, _, name in parts}


def run_sequence(
    open_sequence: Callable[[], "Sequence"],
    job: Callable[..., "Summary"],
    foreign_calibration: bool,
    **arguments: Any,
) -> tuple[common.Report, str]:
    """Opens a sequence and runs a job on it. Returns its report, and a line that sums it up.

    Args:
        job: `fuse_sequence` or `match_sequence`, which is given the `arguments`.
        foreign_calibration: whether the rig comes from another tool's files.
    """
    from ffx.sequences import SequenceWarning

    with warnings.catch_warnings():
        warnings.simplefilter("always", SequenceWarning)
        sequence = open_sequence()
        for note in sequence.recording.notes:
            common.print_error(note)
        if foreign_calibration:
            _refuse_rectified(sequence)
        with common.progress_bar("starting") as progress:
            summary = job(sequence, progress=progress, **arguments)
    return asdict(summary), str(summary)


def _refuse_rectified(sequence: "Sequence") -> None:
    """Raises if the first pair is rectified already, though its calibration is of raw images."""
    from ffx.cli.calibrated import is_rectified_already

    if not (sequence.rig.main and sequence.rig.wide and "wide" in sequence.recording.tracks):
        return
    with closing(iter(sequence)) as snapshots:
        pairs = ((s.main, s.wide) for s in snapshots if s.main is not None and s.wide is not None)
        if (first := next(pairs, None)) and is_rectified_already(sequence.rig, *first):
            raise ValueError(
                "the images are rectified already, but the calibration describes the unrectified "
                "ones; give those, or add --rectified"
            )
