"""The folders that the iPhone app Stray Scanner records: video, LiDAR depth and ARKit's poses."""

import math
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ffx.core.files import naming
from ffx.geometry import Camera, Rig
from ffx.geometry.camera import pinhole
from ffx.geometry.formats import Size
from ffx.geometry.formats.reading import quaternion_pose
from ffx.geometry.numbers import Matrix, finite_array
from ffx.io import TofDepth
from ffx.io.maps import read_map
from ffx.sequences.formats.tables import parse_rows, read_rows
from ffx.sequences.recording import NS_PER_SECOND, Format, Frame, Options, Recording, Track
from ffx.sequences.tracks import first_shape, frame_files, video_track

#: Early versions of the app wrote NumPy files.
_MAP_SUFFIXES = (".png", ".npy")
_POSE_COLUMNS = ("timestamp", "frame", "x", "y", "z", "qx", "qy", "qz", "qw")
#: Later versions add each frame's intrinsics, which change as the lens focuses.
_LENS_COLUMNS = ("fx", "fy", "cx", "cy")
#: ARKit's levels of confidence are 0, 1 and this.
_HIGH_CONFIDENCE = 2
#: The size of the images that the intrinsics describe, on every device with LiDAR.
_NATIVE_SIZE = (1920, 1440)
#: A principal point further than this share of a side from the middle is of another resolution.
#: An iPhone's is within 2%.
_MAX_OFF_CENTRE = 0.1
#: How far a quaternion's length may be from 1. It admits values printed with three decimals.
_UNIT_TOLERANCE = 0.01


class _Row(NamedTuple):
    """One frame's row of odometry.csv. The app has turned the pose to OpenCV's camera axes."""

    number: int
    time_ns: int
    world_from_camera: Matrix
    intrinsics: Matrix | None


def _is_stray(path: Path) -> bool:
    has_tables = (path / "odometry.csv").exists() or (path / "camera_matrix.csv").exists()
    has_frames = (path / "rgb.mp4").exists() or (path / "confidence").is_dir()
    return has_tables and has_frames and not (path / "main").exists()


def _read(path: Path, options: Options) -> Recording:
    from ffx.io.video import Video

    # The app stamps its first frame before time zero, so players skip it. Every other frame would
    # then be paired with the depth of the one before.
    video = Video(path / "rgb.mp4", ignore_edit_list=True)
    recording = Recording(None, {}, [video.path], list(video.problems), close=video.close)
    rows = _read_odometry(path / "odometry.csv", recording.problems)
    depth = _depth_track(path, recording)
    main = video_track(video)._replace(own_clock=False)
    count = max(f.number or 0 for f in depth.frames) + 1
    numbers = _frame_numbers(video.times_ns, max(count, max(rows, default=0) + 1), rows)
    frames = [Frame(f"{n:06}", f.load, None, n) for f, n in zip(main.frames, numbers, strict=True)]
    tracks = {"main": main._replace(frames=frames), "tof": depth}

    unposed = {frame.number for track in tracks.values() for frame in track.frames} - rows.keys()
    if unposed:
        recording.problems.append(f"odometry.csv has no pose for {len(unposed)} of the frames")
    try:
        sizes = [(width, height) for height, width in map(first_shape, tracks.values())]
    finally:
        video.close()
    make_rig = partial(_rig, sizes[0], sizes[1], options.resized)
    if not options.rig:
        intrinsics = _usual_intrinsics(path / "camera_matrix.csv", rows)
        with naming(path):
            recording.rig = make_rig(intrinsics)

    def described(frame: Frame) -> Frame:
        if frame.number is None or not (row := rows.get(frame.number)):
            return frame
        has_own_rig = row.intrinsics is not None and not options.rig
        return frame._replace(
            time_ns=None if unposed else row.time_ns,  # frames are paired by number then
            pose=row.world_from_camera,
            rig=partial(make_rig, row.intrinsics) if has_own_rig else None,
        )

    for role, track in tracks.items():
        recording.tracks[role] = track._replace(frames=[described(f) for f in track.frames])
    return recording


def _depth_track(path: Path, recording: Recording) -> Track:
    def load(depth: Path, confidence: Path | None) -> TofDepth:
        try:
            levels = read_map(confidence) / _HIGH_CONFIDENCE if confidence else None
        except (OSError, ValueError) as error:
            levels, problem = None, f"{error}; the depth was used without it"
            recording.problems += [problem] * (problem not in recording.problems)
        return TofDepth(read_map(depth), confidence=levels)

    if not (path / "depth").is_dir():
        raise FileNotFoundError(f"{path / 'depth'}: no such folder")
    files = [file for file in frame_files(path / "depth", _MAP_SUFFIXES) if file.stem.isdecimal()]
    if not files:
        raise ValueError(f"{path / 'depth'}: has no frames that are named like 000000.png")
    found = (path / "confidence").glob("*")
    confidences = {file.stem: file for file in found if file.suffix in _MAP_SUFFIXES}
    if lacking := sum(file.stem not in confidences for file in files):
        recording.problems.append(
            f"{path / 'confidence'} lacks {lacking} of the frames, whose depth is used without it"
        )
    recording.files += [*files, *sorted(confidences.values())]
    frames = [
        Frame(file.stem, partial(load, file, confidences.get(file.stem)), number=int(file.stem))
        for file in files
    ]
    return Track(str(path / "depth"), frames)


def _frame_numbers(times_ns: list[int], count: int, rows: dict[int, _Row]) -> list[int]:
    """The number of each of the video's frames, of the `count` that the app recorded.

    If the video has fewer, its times show whether they are missing within it or at its end. Some
    versions of the app space those times evenly, and others give the true ones.
    """
    if 1 < len(times_ns) < count:
        times = np.array(times_ns)
        period = np.quantile(np.diff(times), 0.25, method="lower")  # a step without a gap
        ticks = (times / period).round().astype(int)
        start = min((row.time_ns for row in rows.values()), default=0)
        at_tick = {round((row.time_ns - start) / period): n for n, row in rows.items()}
        if np.diff(ticks).all():
            if len(at_tick) == count and all(tick in at_tick for tick in ticks):
                return [at_tick[tick] for tick in ticks]
            if ticks[-1] == count - 1:
                return ticks.tolist()
    return list(range(len(times_ns)))


def _read_odometry(file: Path, problems: list[str]) -> dict[int, _Row]:
    """The rows by their frames' numbers. Depth needs none of them, so no fault is fatal."""
    try:
        (_, header), *lines = read_rows(file) or [(1, [])]
    except (OSError, ValueError) as error:
        problems.append(str(error))
        return {}
    header = [name.lower() for name in header]
    if not set(_POSE_COLUMNS) <= set(header):
        problems.append(f"{file}: the first line must name the columns {', '.join(_POSE_COLUMNS)}")
        return {}

    def parse(cells: list[str]) -> _Row:
        named = dict(zip(header, cells, strict=True))
        time, number, *pose = finite_array("a row", [named[key] for key in _POSE_COLUMNS]).tolist()
        if abs(math.hypot(*pose[3:]) - 1) > _UNIT_TOLERANCE:
            raise ValueError("the quaternion is not of unit length")
        lens = [named.get(key, "") for key in _LENS_COLUMNS]
        intrinsics = pinhole(*finite_array("a row", lens)) if any(lens) else None
        world_from_camera = quaternion_pose(pose[6], pose[3:6], pose[:3])
        return _Row(int(number), round(time * NS_PER_SECOND), world_from_camera, intrinsics)

    rows = parse_rows(file, lines, parse, "a time, a frame's number and a pose", problems)
    return {row.number: row for row in rows}


def _usual_intrinsics(file: Path, rows: dict[int, _Row]) -> Matrix:
    """The median of the frames' own intrinsics, or else the file's, which are the last frame's."""
    if known := [row.intrinsics for row in rows.values() if row.intrinsics is not None]:
        return np.median(known, axis=0)
    lines = [[cell for cell in cells if cell] for _, cells in read_rows(file)]
    with naming(file):
        if [len(cells) for cells in lines] != [3, 3, 3]:
            raise ValueError("expected three lines of three numbers")
        return finite_array("the camera matrix", lines, (3, 3))


def _rig(size: Size, depth_size: Size, resized: bool, intrinsics: Matrix) -> Rig:
    """ARKit's depth shows the image's own view, at a lower resolution."""
    camera = Camera(size, intrinsics)
    if abs(intrinsics[:2, 2] / size - 0.5).max() > _MAX_OFF_CENTRE:
        if not resized:
            raise ValueError(
                f"rgb.mp4 is {size[0]}×{size[1]}, but the principal point is at "
                f"({intrinsics[0, 2]:.0f}, {intrinsics[1, 2]:.0f}); if the video was scaled from "
                f"{_NATIVE_SIZE[0]}×{_NATIVE_SIZE[1]}, add --resized"
            )
        camera = Camera(_NATIVE_SIZE, intrinsics).resized(size)
    return Rig(main=camera, tof=camera.resized(depth_size))


FORMAT = Format("a Stray Scanner folder", _is_stray, _read)
