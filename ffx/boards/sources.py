"""Each camera's frames of the board, from a folder, a pattern of names, a video or a list."""

import glob
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor

from ffx.core.files import PathLike, absolute
from ffx.core.inputs import Array, as_tensor
from ffx.io import TofDepth, read_image, read_npy, read_tof
from ffx.io.images import IMAGE_SUFFIXES
from ffx.sequences.names import natural_key, times_and_numbers
from ffx.sequences.recording import Frame, Track
from ffx.sequences.tracks import frame_files, video_track

#: A folder, a pattern such as "left*.jpg", a video, or a list of files or of arrays.
Source = PathLike | Sequence[PathLike] | Sequence[Array]
Size = tuple[int, int]

#: At most this many frames of a video are searched, evenly spread in time. A round value.
MAX_VIDEO_FRAMES = 300
_SUFFIXES = (*IMAGE_SUFFIXES, ".npy")
#: What the name of a ToF camera's file, or of its subfolder, says that it holds. The first decides.
_TOF_KINDS = {
    "amplitude": r"amplitude|infrared|intensity|(?<![a-z])(amp|ir)(?![a-z])",
    "confidence": "conf",
    "depth": r"depth|distance|(?<![a-z])dist(?![a-z])",
}


def open_tracks(
    sources: Mapping[str, Source], closing: ExitStack, notes: list[str]
) -> dict[str, Track]:
    """Lists the frames of "main", "wide", "tof" and "tof_depth", as far as they are given.

    Frames of two cameras that have the same `number` should be of the same moment.

    Args:
        closing: closes the videos.
        notes: gains a sentence for each damaged video.
    """
    tracks: dict[str, Track] = {}
    owners: dict[Path, str] = {}
    for role, source in sources.items():
        if not isinstance(source, str | os.PathLike):
            tracks[role] = _list_track(role, source)
            continue
        path = Path(source)
        if path.is_file() and path.suffix.lower() not in _SUFFIXES:
            from ffx.io.video import Video

            video = Video(path)
            closing.callback(video.close)
            notes += video.problems
            tracks[role], files = video_track(video), [path]
        else:
            files = _files(path, role)
            if role == "tof":
                files, depth_files = _split_tof_files(path, files)
                if depth_files and "tof_depth" not in sources:
                    tracks["tof_depth"] = _file_track("tof_depth", str(path), depth_files)
            elif role == "tof_depth":
                files = [file for file in files if _kind(file.stem) == "depth"] or files
            tracks[role] = _file_track(role, str(path), files)
        if (other := owners.setdefault(files[0].resolve(), role)) != role:
            raise ValueError(
                f"{other} and {role} are the same files. If one folder holds both cameras' images, "
                "give each a pattern in quotes, such as 'boards/left*.jpg'"
            )
    return tracks | _thinned({role: track for role, track in tracks.items() if track.own_clock})


def at_size(frame: Frame, size: Size) -> Frame:
    """The frame, turned by its EXIF tag if that makes it of this (width, height)."""
    if isinstance(frame.load, partial) and frame.load.func is _read:
        return frame._replace(load=partial(_read, frame.load.args[0], size))
    return frame


def _files(path: Path, role: str) -> list[Path]:
    if path.is_dir():
        kinds = [
            f for f in sorted(path.iterdir()) if role == "tof" and f.is_dir() and _kind(f.name)
        ]
        return [file for folder in kinds or [path] for file in frame_files(folder, _SUFFIXES)]
    matches = [path] if path.exists() else map(Path, glob.glob(str(path)))  # noqa: PTH207
    files = [file for file in matches if file.suffix.lower() in _SUFFIXES]
    if not files:
        raise FileNotFoundError(f"{path}: no such folder or video, and no image has such a name")
    return sorted(files, key=lambda file: natural_key(str(file)))


def _kind(name: str) -> str | None:
    return next(
        (kind for kind, words in _TOF_KINDS.items() if re.search(words, name.lower())), None
    )


def _split_tof_files(folder: Path, files: list[Path]) -> tuple[list[Path], list[Path]]:
    """The files in which the board can be seen, and any depth maps among them."""
    kinds = [_kind(f.parent.name if f.parent.parent == folder else f.stem) for f in files]
    seen, depth = (
        [file for file, kind in zip(files, kinds, strict=True) if kind in wanted]
        for wanted in (("amplitude", None), ("depth",))
    )
    if not seen:
        raise ValueError(
            f"{folder}: by their names these are depth maps, which do not show a board's squares. "
            "Add the camera's amplitude (infrared) images, with 'amplitude' or 'ir' in their names"
        )
    return seen, depth


def _read(path: Path, size: Size | None = None) -> Tensor:
    return read_npy(path, real=False) if path.suffix.lower() == ".npy" else read_image(path, size)


def _file_track(role: str, source: str, files: list[Path]) -> Track:
    read: Callable[[Path], Tensor | TofDepth] = read_tof if role == "tof_depth" else _read
    # Files in several folders may have one name, so their folders are part of it.
    root = os.path.commonpath([absolute(file).parent for file in files])
    names = [absolute(file).relative_to(root) for file in files]
    stamps = times_and_numbers([name.with_suffix("").as_posix() for name in names])
    frames = [
        Frame(name.as_posix(), partial(read, file), *stamp)
        for name, file, stamp in zip(names, files, stamps, strict=True)
    ]
    return Track(source, frames)


def _list_track(role: str, items: Sequence[PathLike] | Sequence[Array]) -> Track:
    if not len(items):
        raise ValueError(f"{role} has no frames")
    if not isinstance(items[0], Tensor | np.ndarray):
        return _file_track(role, role, [Path(item) for item in items])  # type: ignore[arg-type]
    frames = [
        Frame(str(index), partial(as_tensor, role, item, "cpu", False), number=index)  # type: ignore[arg-type]
        for index, item in enumerate(items)
    ]
    return Track(role, frames)


def _thinned(videos: Mapping[str, Track]) -> dict[str, Track]:
    """Takes the videos' frames at the same times, and numbers them by those."""
    times = {role: np.array([f.time_ns for f in track.frames]) for role, track in videos.items()}
    periods = [np.median(np.diff(own)) for own in times.values() if len(own) > 1]
    if not periods:
        return {}
    end = max(own[-1] for own in times.values())
    step = max(periods) * np.ceil(end / max(periods) / MAX_VIDEO_FRAMES)
    thinned = {}
    for role, track in videos.items():
        ticks = np.arange(round(times[role][-1] / step) + 1) * step
        nearest = np.interp(ticks, times[role], np.arange(len(track.frames))).round().astype(int)
        numbers = {index: round(times[role][index] / step) for index in nearest}
        frames = [track.frames[index]._replace(number=n) for index, n in numbers.items()]
        thinned[role] = track._replace(frames=frames)
    return thinned
