"""KITTI's raw drives, synced or not, and its odometry sequences.

Geiger et al., "Vision meets Robotics: The KITTI Dataset", IJRR 2013.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ffx.core.files import absolute, read_text
from ffx.geometry import Rig
from ffx.geometry.numbers import Matrix, finite_array
from ffx.sequences.recording import NS_PER_SECOND, Format, Options, Recording, Track
from ffx.sequences.tracks import first_shape, folder_track, frame_files

#: Left and right: the colour pair, and then the grey one.
_PAIRS = ((2, 3), (0, 1))
#: A raw drive's calibration is shared by all drives of its day, and so lies one folder up.
_RAW_CALIBRATION = "calib_cam_to_cam.txt"


def _folders(path: Path) -> dict[int, Path]:
    """The folder of each camera's images, by the camera's number."""
    is_odometry = (path / "calib.txt").exists() or (path / "times.txt").exists()
    for layout in ("image_0{}/data", *["image_{}"] * is_odometry):
        folders = {number: path / layout.format(number) for number in range(4)}
        if found := {number: folder for number, folder in folders.items() if folder.is_dir()}:
            return found
    return {}


def _read(path: Path, options: Options) -> Recording:
    folders, recording = _folders(path), Recording(None, {}, [])
    numbers = _choose_cameras(path, folders, options)
    is_raw = folders[numbers["main"]].name == "data"
    for role, number in numbers.items():
        recording.files += frame_files(folders[number])
        recording.tracks[role] = folder_track(folders[number])
    _add_times(recording, path, is_raw)

    places = (path, absolute(path).parent)
    own = [place / _RAW_CALIBRATION for place in places] if is_raw else [path / "calib.txt"]
    file = next((file for file in own if file.exists()), None)
    if not (file or options.rig):
        recording.problems.append(f"{own[-1]} is missing, so the cameras have no calibration")
        return recording
    if not options.rig:
        options = replace(options, cameras={role: f"0{n}" for role, n in numbers.items()})
    # In a KITTI file that the user gives, the images' channels select the pair.
    channels = 3 if numbers["main"] in _PAIRS[0] else 1
    shapes = {role: (*first_shape(track), channels) for role, track in recording.tracks.items()}
    recording.rig = options.load_rig(*filter(None, [file]), shapes=shapes)
    if file and not is_raw:
        _add_poses(recording, path, file, numbers["main"], shapes["main"])
    return recording


def _choose_cameras(path: Path, folders: dict[int, Path], options: Options) -> dict[str, int]:
    """The number of each role's camera. The user may call one 2, 02, image_2 or image_02."""
    matches = {r: re.fullmatch(r"(?:image_)?0?([0-3])", n) for r, n in options.cameras.items()}
    named = {role: int(match[1]) for role, match in matches.items() if match}
    # Otherwise the names are those of the user's own calibration, where OpenCV's are 1 and 2.
    if options.rig and any(len(name) < 2 for name in options.cameras.values()):
        named = {}
    pair = next((pair for pair in _PAIRS if set(pair) <= folders.keys()), _PAIRS[0])
    main = named.get("main", named["wide"] ^ 1 if "wide" in named else pair[0])
    numbers = {"main": main, "wide": main ^ 1} | named
    is_understood = options.rig or len(named) == len(options.cameras)
    if not is_understood or len(numbers) > 2 or len(folders.keys() & numbers.values()) < 2:
        raise ValueError(
            f"{path}: needs two cameras as main and wide, such as 02 and 03; "
            f"it has {', '.join(f'0{number}' for number in folders)}"
        )
    return numbers


def _add_times(recording: Recording, path: Path, is_raw: bool) -> None:
    """Times the frames. If some have no time, synced cameras are paired by number instead."""
    is_unsynced = absolute(path).name.endswith("_extract")
    timed = {}
    for role, track in recording.tracks.items():
        file = Path(track.source).with_name("timestamps.txt") if is_raw else path / "times.txt"
        times = _read_times(file, track, _date if is_raw else _seconds)
        frames = [f._replace(time_ns=times[f.number]) for f in track.frames if f.number in times]
        if frames and (is_unsynced or len(frames) == len(track.frames)):
            timed[role] = track._replace(frames=frames)
        if lacking := len(track.frames) - len(frames):
            outcome = "they were left out" if role in timed else "frames were paired by number"
            problem = f"{file} gives no time for {lacking} of the frames, so {outcome}"
            recording.problems += [problem] * (problem not in recording.problems)
    if len(timed) == len(recording.tracks):
        recording.tracks = timed
    elif is_unsynced and len({len(track.frames) for track in recording.tracks.values()}) > 1:
        raise ValueError(
            f"{path}: its cameras are not synced and have unequal counts, so their frames cannot "
            "be paired without each one's timestamps.txt"
        )


def _read_times(file: Path, track: Track, parse: Callable[[str], int]) -> dict[int | None, int]:
    """Each frame's time in nanoseconds, by its number, which is that of its line."""
    try:
        lines = [line.strip() for line in read_text(file).splitlines()]
    except (OSError, ValueError):
        return {}
    # A blank line stands for a frame that is missing. If that frame is there, it means nothing.
    if any(f.number is not None and lines[f.number : f.number + 1] == [""] for f in track.frames):
        lines = [line for line in lines if line]
    times: dict[int | None, int] = {}
    latest = -1
    for number, line in enumerate(lines):
        with suppress(ValueError, OverflowError):
            if (time := parse(line)) > latest:
                times[number] = latest = time
    return times


def _date(text: str) -> int:
    if not re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3,9}", text):
        raise ValueError("not a time such as 2011-09-26 13:02:25.964389445")
    return int(np.datetime64(text, "ns").astype(np.int64))


def _seconds(text: str) -> int:
    return round(float(text) * NS_PER_SECOND)


def _add_poses(
    recording: Recording, path: Path, calibration: Path, main: int, shape: tuple[int, ...]
) -> None:
    """Adds an odometry sequence's true poses, which are those of camera 0, if they are there."""
    folder = absolute(path)
    files = (folder / "poses.txt", folder.parent.parent / "poses" / f"{folder.name}.txt")
    if not (file := next((file for file in files if file.exists()), None)):
        return
    try:
        cameras = {"main": f"0{main}", "wide": "00"}
        rig = Rig.load(calibration, cameras=cameras, shapes={"main": shape})
        rows = [line.split() for line in read_text(file).splitlines() if line.strip()]
        poses = dict(enumerate(_pose(row) @ rig.camera("wide").camera_from_rig for row in rows))
    except ValueError as error:
        recording.problems.append(f"{file} was left out: {error}")
        return
    track = recording.tracks["main"]
    frames = [f if f.number is None else f._replace(pose=poses.get(f.number)) for f in track.frames]
    recording.tracks["main"] = track._replace(frames=frames)


def _pose(row: list[str]) -> Matrix:
    return np.vstack([finite_array("a pose", row, (12,)).reshape(3, 4), [0, 0, 0, 1]])


FORMAT = Format("a KITTI sequence", lambda path: bool(_folders(path)), _read)
