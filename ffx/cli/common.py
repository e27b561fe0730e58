"""What the commands share: options, printing, progress bars and batches of inputs."""

import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from ffx.core.files import absolute, json_text

#: What ffx raises for a problem that the user can fix. These are printed without a traceback.
USER_ERRORS = (ValueError, OSError, ImportError)

Snapshots = Annotated[
    list[Path],
    typer.Argument(
        metavar="SNAPSHOT...",
        help="Folders, each with a rig.json and one frame from each of its cameras.",
    ),
]
OutFolder = Annotated[
    Path, typer.Option("--out", "-o", help="Each input's results go to OUT/<its name>/.")
]
RunFolder = Annotated[
    Path,
    typer.Option("--out", "-o", help="The folder for this run. An unfinished run there resumes."),
]
PlyOption = Annotated[bool, typer.Option("--ply", help="Also write a point cloud, cloud.ply.")]
PngOption = Annotated[bool, typer.Option("--png", help="Also write depth.png, in millimetres.")]
DeviceOption = Annotated[str, typer.Option(help="Where to compute: cpu, cuda or cuda:N.")]
ModelOption = Annotated[
    str | None,
    typer.Option(
        help="The stereo matcher: planar (a network, and the default), lite (a smaller one), sgm "
        "(semi-global matching), or raft, psmnet or cfnet (published networks, which need "
        "--weights). Or give any stereo network as FILE.onnx."
    ),
]
ConventionOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME=VALUE,...",
        help="How an ONNX network is called, as in levels=0..1,scale=-1. By default ffx finds that "
        "out. The names are levels, channels, size, multiple, output, scale, max_disparity and "
        "most_pixels.",
    ),
]
WeightsOption = Annotated[Path | None, typer.Option(help="A weights file, if the model takes one.")]
ItersOption = Annotated[
    int | None, typer.Option(help="How many times raft refines its disparity; 32 by default.")
]
UpsampleOption = Annotated[
    bool, typer.Option("--upsample", help="Run raft on small images at twice their size.")
]
AmplitudeScaleOption = Annotated[
    float | None,
    typer.Option(
        help="For a ToF sensor that gives depth maps: the amplitude (signal strength) at which "
        "confidence halves."
    ),
]
RepairOption = Annotated[
    bool,
    typer.Option(
        help="Recalibrate a rig that has drifted, so that its images' rows line up again."
    ),
]
CameraOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ROLE=NAME",
        help="Which of the calibration's cameras is main, wide or tof, as in main=cam0.",
    ),
]
UnitOption = Annotated[
    str | None,
    typer.Option(
        help="The unit of an OpenCV or COLMAP calibration's translations: mm, cm, m, or a "
        "length in metres."
    ),
]
LensOption = Annotated[
    str | None,
    typer.Option(
        help="The lens model of an OpenCV file with four distortion terms: opencv or fisheye."
    ),
]
RectifiedOption = Annotated[
    bool,
    typer.Option(
        "--rectified",
        help="ROS, OpenCV or an OAK has already rectified the images: undistorted them, and lined "
        "up their rows.",
    ),
]
ResizedOption = Annotated[
    bool,
    typer.Option("--resized", help="The images show the calibrated view at another resolution."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]

Report = dict[str, Any]


def parse_size(text: str) -> tuple[int, int]:
    """The (width, height) in text such as 640x480."""
    if not (sides := re.fullmatch(r"(\d{1,9})[xX×](\d{1,9})", text)):
        raise ValueError(f"size must be like 640x480, got {text!r}")
    return int(sides[1]), int(sides[2])


def print_text(text: str, *, to_stderr: bool = False) -> None:
    """Prints text, and escapes any control characters, which a file's name may contain."""
    shown = (c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    typer.echo("".join(shown), file=sys.stderr if to_stderr else None)


def print_error(text: str) -> None:
    print_text(text, to_stderr=True)


def print_json(report: Any) -> None:
    typer.echo(json_text(report))


def describe_rows(pixels: float) -> str:
    """Describes a pair's vertical disparity: NaN if it has no texture, infinite if no match."""
    if math.isfinite(pixels):
        return f"vertical disparity: {pixels:.2f} px"
    return "vertical disparity: " + (
        "too little texture" if math.isnan(pixels) else "nothing matches"
    )


def refuse_replacing(outputs: Iterable[Path], inputs: Iterable[Path | None]) -> None:
    """Raises if writing any of the outputs would overwrite one of the inputs."""
    existing = [path for path in inputs if path and path.exists()]
    for out in outputs:
        if out.exists() and any(map(out.samefile, existing)):
            raise ValueError(f"{out} is one of the inputs; choose another place for the result")


def refuse_snapshot_folder(folder: Path) -> None:
    """Raises if results would be written among a snapshot's own files."""
    if any(folder.glob("main.*")):
        raise ValueError(f"{folder} is a snapshot; choose another folder for the results")


@contextmanager
def progress_bar(description: str, remarks: bool = True) -> Iterator[Callable[[float, str], None]]:
    """Shows a progress bar, and yields a function that takes the fraction done and a remark.

    If standard error is not a terminal, there is no bar. With `remarks`, a remark is then printed
    at each tenth of the way.
    """
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console, tenths = Console(stderr=True), 0
    with Progress(console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task(description, total=None)

        def show(fraction: float, remark: str) -> None:
            nonlocal tenths
            bar.update(task, total=1, completed=fraction, description=escape(remark))
            if bar.disable and remarks and int(10 * fraction) > tenths:
                tenths = int(10 * fraction)
                print_error(f"{fraction:.0%}: {remark}")

        yield show


def run_batch(
    folders: list[Path],
    out: Path,
    process: Callable[[Path, Path], tuple[Report, str]],
    as_json: bool,
    kind: str = "snapshot",
    shard: slice = slice(None),
) -> None:
    """Processes each input folder and prints the reports. It exits with 1 if any failed.

    Args:
        folders: the inputs.
        out: each input's results go to a folder of its name in here.
        process: takes an input and its output folder, and returns a report and a line of summary.
        as_json: whether to print the reports, rather than the summaries.
        kind: what messages and reports call an input.
        shard: which of the inputs this process takes, when several processes divide them.
    """
    targets: dict[str, Path] = {}
    inputs = {folder.resolve() for folder in folders}
    for folder in folders:
        name = absolute(folder).name
        if name in targets:
            raise ValueError(f"{targets[name]} and {folder} would both be written to {out / name}")
        if (out / name).resolve() in inputs or any((out / name).glob("main.*")):
            raise ValueError(f"{out / name} is a {kind}; choose another folder for the results")
        targets[name] = folder

    reports = []
    for name, folder in list(targets.items())[shard]:
        try:
            report, summary = process(folder, out / name)
        except Exception as error:  # one failure must not lose the rest of the batch
            cause = str(error) if isinstance(error, USER_ERRORS) else repr(error)
            print_error(f"error: {name}: {cause}")
            reports.append({kind: name, "error": cause})
        else:
            reports.append({kind: name, **report})
            if not as_json:
                print_text(f"{name}: {summary}")
    if as_json:
        print_json(reports)
    failed = sum("error" in report for report in reports)
    if failed:
        if len(reports) > 1:
            print_error(f"{failed} of {len(reports)} {kind}s failed")
        raise typer.Exit(1)
