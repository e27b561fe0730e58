"""`ffx calibrate`: makes a rig.json from frames of a calibration board."""

import math
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ffx.cli import common
from ffx.cli.rig import camera_reports, camera_summary

if TYPE_CHECKING:
    from ffx import TofSensor
    from ffx.boards import BoardCalibration

#: At most this many frames are named for one reason to drop them. The JSON report names all.
_NAMES_SHOWN = 5
#: The number of phase steps that most sensors take.
_DEFAULT_STEPS = 4


def calibrate(
    board: Annotated[
        str,
        typer.Option(
            help="chessboard:9x6:25mm, by its inner corners and a square's side; or "
            "charuco:11x8:20mm:15mm, by its squares, a square's side and a marker's."
        ),
    ],
    main: Annotated[
        Path,
        typer.Option(
            help="The main camera's frames: a folder, a video, or a pattern like 'left*.jpg'."
        ),
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="The rig.json to write.")],
    wide: Annotated[Path | None, typer.Option(help="The wide camera's frames.")] = None,
    tof: Annotated[
        Path | None,
        typer.Option(help="The ToF camera's amplitude images, or raw samples or phasors as .npy."),
    ] = None,
    tof_depth: Annotated[
        Path | None, typer.Option(help="The ToF camera's depth maps, to check against the board.")
    ] = None,
    frequencies: Annotated[
        str | None,
        typer.Option(
            metavar="MHZ,...",
            help="The raw samples' modulation frequencies, such as 20,100. With them, the phase "
            "offsets and wiggling are measured.",
        ),
    ] = None,
    steps: Annotated[
        int, typer.Option(help="With --frequencies: the number of evenly spaced phase steps.")
    ] = _DEFAULT_STEPS,
    sensor: Annotated[
        Path | None,
        typer.Option(help="A rig.json that describes the ToF sensor, in place of --frequencies."),
    ] = None,
    lens: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[ROLE=]MODEL",
            help="pinhole or fisheye, for the colour cameras or for one camera, as in "
            "wide=fisheye. By default the views decide.",
        ),
    ] = None,
    floating: Annotated[
        bool | None,
        typer.Option(
            "--floating/--fixed",
            help="Whether main's lens moves between frames. By default the views decide.",
            show_default=False,
        ),
    ] = None,
    as_json: common.JsonOption = False,
) -> None:
    """Calibrate cameras from frames of a chessboard or a ChArUco board.

    Hold the board still in 10 to 30 poses, tilted every way and all over the view, and take a frame
    of each with all cameras. Frames pair up in sorted order, or by the numbers in their names.
    """
    from ffx import io
    from ffx.boards import calibrate_rig

    if out.is_dir() or out.suffix.lower() != ".json":
        raise ValueError(f"{out}: the rig must be written to a .json file, such as rig.json")
    picture = out.with_suffix(".boards.png")
    common.refuse_replacing([out, picture], [sensor])
    with common.progress_bar("Calibrating", remarks=False) as show:
        result = calibrate_rig(
            board,
            main,
            wide,
            tof,
            tof_depth=tof_depth,
            tof_sensor=_tof_sensor(sensor, frequencies, steps),
            lenses=_lenses(lens or []),
            floating=floating,
            progress=show,
        )
    result.rig.save(out)
    io.write_image(picture, result.picture)
    if as_json:
        common.print_json(_report(result) | {"picture": str(picture)})
    else:
        common.print_text("\n".join([*_lines(result), f"Wrote {out} and {picture}"]))


def _lenses(options: list[str]) -> dict[str, str]:
    lenses: dict[str, str] = {}
    for option in options:
        role, _, model = option.rpartition("=")
        lenses |= dict.fromkeys([role] if role else ["main", "wide"], model)
    return lenses


def _tof_sensor(file: Path | None, megahertz: str | None, steps: int) -> "TofSensor | None":
    import numpy as np

    from ffx import Rig, TofSensor
    from ffx.geometry.tof_sensor import MAX_STEPS

    if file and megahertz:
        raise ValueError("give either --sensor or --frequencies")
    if file:
        if (sensor := Rig.load(file).tof_sensor) is None:
            raise ValueError(f'{file}: has no "tof" entry, which describes the sensor')
        return sensor
    if megahertz is None:
        return None
    if not 3 <= steps <= MAX_STEPS:
        raise ValueError(f"--steps must be from 3 to {MAX_STEPS}, got {steps}")
    try:
        hertz = np.array([1e6 * float(part) for part in megahertz.split(",")])
        return TofSensor(hertz, np.arange(steps) * 2 * math.pi / steps)
    except ValueError:
        raise ValueError(
            f"--frequencies takes one to four values in MHz, such as 20,100; got {megahertz!r}"
        ) from None


def _report(result: "BoardCalibration") -> common.Report:
    cameras = camera_reports(result.rig)
    return {
        **{role: entry | result.cameras[role]._asdict() for role, entry in cameras.items()},
        "board": str(result.board),
        "vertical_disparity": result.vertical_disparity,
        "range_error": result.range_error,
        "notes": result.notes,
        "advice": result.advice,
    }


def _lines(result: "BoardCalibration") -> list[str]:
    lines = []
    for role, entry in camera_reports(result.rig).items():
        lines += [f"{role}: {camera_summary(entry)}", f"  {result.cameras[role]}"]
        by_reason = defaultdict(list)
        for name, reason in result.cameras[role].dropped.items():
            by_reason[reason].append(name)
        for reason, names in by_reason.items():
            more = f" and {len(names) - _NAMES_SHOWN} more" * (len(names) > _NAMES_SHOWN)
            lines.append(f"  dropped {', '.join(names[:_NAMES_SHOWN])}{more}: {reason}")
    if math.isfinite(result.vertical_disparity):
        lines.append(common.describe_rows(result.vertical_disparity))
    if math.isfinite(result.range_error):
        lines.append(f"ToF range against the board: {1000 * result.range_error:.1f} mm rms")
    return [*lines, *result.notes, *(f"advice: {sentence}" for sentence in result.advice)]
