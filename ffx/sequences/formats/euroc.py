"""The EuRoC MAV data set's folders, whose layout TUM-VI and others share.

Burri et al., "The EuRoC micro aerial vehicle datasets", IJRR 2016.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

from ffx.io import read_image
from ffx.sequences.formats.tables import parse_rows, read_rows
from ffx.sequences.recording import Format, Frame, Options, Recording, Track
from ffx.sequences.tracks import first_shape, frame_files

_CAMERAS = {"main": "cam0", "wide": "cam1"}


def _sensors(path: Path) -> Path:
    """The folder that holds one folder for each sensor."""
    return path / "mav0" if (path / "mav0").is_dir() else path


def _read(path: Path, options: Options) -> Recording:
    root, recording = _sensors(path), Recording(None, {}, [])
    present = sorted(data.parent.name for data in root.glob("cam*/data"))
    names = _CAMERAS | dict(options.cameras)
    # The names may be those of the user's own calibration, and not of folders.
    if options.rig and not set(names.values()) <= set(present):
        names = _CAMERAS
    if names.keys() != _CAMERAS.keys() or len(set(present) & set(names.values())) < 2:
        raise ValueError(
            f"{root}: needs two cameras as main and wide, got {', '.join(names.values())}; "
            f"it has {', '.join(present)}"
        )
    for role, name in names.items():
        recording.tracks[role] = _track(root / name, recording)
    if options.rig:
        return recording

    files = [root / name / "sensor.yaml" for name in names.values()]
    # TUM-VI has a Kalibr chain instead.
    chains = [*root.parent.glob("dso/camchain.yaml")] * (root.name == "mav0")
    if chains and not any(file.exists() for file in files):
        files, options = chains, replace(options, cameras=names)
    else:
        options = replace(options, cameras={})
    if any(file.exists() for file in files):
        shapes = {role: first_shape(track) for role, track in recording.tracks.items()}
        recording.rig = options.load_rig(*files, shapes=shapes)
    else:
        recording.problems.append(f"{files[0]} is missing, so the cameras have no calibration")
    return recording


def _track(camera: Path, recording: Recording) -> Track:
    """A camera's images. Their times are in data.csv, and also, as a rule, in their names."""
    files, listed = frame_files(camera / "data"), _listed_times(camera, recording.problems)
    times = {file: listed.get(file.stem, _time_in_name(file)) for file in files}
    frames = [
        Frame(file.stem, partial(read_image, file), time)
        for file, time in times.items()
        if time is not None
    ]
    if not frames:
        reasons = "".join(f"; {problem}" for problem in recording.problems)
        raise ValueError(f"{camera}: neither data.csv nor the images' names give times{reasons}")
    if untimed := [file for file, time in times.items() if time is None]:
        recording.problems.append(
            f"{camera / 'data.csv'} gives no time for {len(untimed)} of the images, "
            f"such as {untimed[0].name}"
        )
    if absent := sorted(listed.keys() - {file.stem for file in files}):
        recording.problems.append(
            f"{camera / 'data'} lacks {len(absent)} of the images that data.csv lists, "
            f"such as {absent[0]}"
        )
    recording.files += files
    return Track(str(camera), frames)


def _time_in_name(file: Path) -> int | None:
    """Nanoseconds have ten digits after one second. A shorter name is a frame's number."""
    return int(file.stem) if file.stem.isdecimal() and len(file.stem) >= 10 else None


def _listed_times(camera: Path, problems: list[str]) -> dict[str, int]:
    def parse(cells: list[str]) -> tuple[str, int]:
        time, name, *_ = cells
        if not Path(name).suffix:
            raise ValueError("the name is cut short")
        # A spreadsheet keeps only 15 digits of a number, but leaves the name as it is.
        in_name = _time_in_name(Path(name))
        is_rounded = in_name is not None and str(in_name)[:14] == time[:14] and time[-3:] == "000"
        return Path(name).stem, in_name if in_name and is_rounded else int(time)

    table = camera / "data.csv"
    try:
        rows = [row for row in read_rows(table) if row[1][0][:1].isdigit()]  # all but the header
    except (OSError, ValueError) as error:
        problems.append(f"{error}; the times were taken from the images' names")
        return {}
    return dict(parse_rows(table, rows, parse, "'nanoseconds,file name'", problems))


FORMAT = Format("a EuRoC folder", lambda path: (_sensors(path) / "cam0/data").is_dir(), _read)
