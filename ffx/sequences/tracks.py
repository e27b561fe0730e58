"""A sensor's frames, from a folder of files or from a video."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from torch import Tensor

from ffx.io import TofDepth, read_image
from ffx.io.images import IMAGE_SUFFIXES
from ffx.sequences.names import natural_key, times_and_numbers
from ffx.sequences.recording import Frame, Track

if TYPE_CHECKING:
    from ffx.io.video import Video


def frame_files(folder: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> list[Path]:
    """Lists a folder's frames in natural order. Hidden files, such as macOS's ._*, are not any."""
    files = [
        path
        for path in folder.iterdir()
        if path.suffix.lower() in suffixes and not path.name.startswith(".")
    ]
    if not files:
        raise ValueError(f"{folder}: has no frames, which are files of type {' '.join(suffixes)}")
    by_stem: dict[str, Path] = {}
    for path in sorted(files):
        if (twin := by_stem.setdefault(path.stem, path)) != path:
            raise ValueError(f"{folder}: has both {twin.name} and {path.name}; keep one")
    return sorted(files, key=lambda path: natural_key(path.stem))


def folder_track(
    folder: Path,
    load: Callable[[Path], Tensor | TofDepth] = read_image,
    suffixes: tuple[str, ...] = IMAGE_SUFFIXES,
) -> Track:
    """A folder's frames, with the times and numbers that their names hold."""
    files = frame_files(folder, suffixes)
    stamps = times_and_numbers([path.stem for path in files])
    frames = [
        Frame(path.stem, partial(load, path), *stamp)
        for path, stamp in zip(files, stamps, strict=True)
    ]
    return Track(str(folder), frames)


def video_track(video: "Video") -> Track:
    """A video's frames, named 000000, 000001 and so on. A dropped frame has no name."""
    frames = [
        Frame(f"{index:06}", partial(video.read, index), time, index)
        for index, time in enumerate(video.times_ns)
    ]
    return Track(str(video.path), frames, own_clock=True, is_truncated=bool(video.problems))


def mapped(track: Track, convert: Callable[[Tensor], Tensor | TofDepth]) -> Track:
    """The track whose frames are those of a track of images or maps, passed through `convert`."""

    def load(frame: Frame) -> Tensor | TofDepth:
        values = frame.load()
        assert isinstance(values, Tensor)
        return convert(values)

    return track._replace(frames=[f._replace(load=partial(load, f)) for f in track.frames])


def first_shape(track: Track) -> tuple[int, ...]:
    """The (H, W) of the first image or ToF map that can be read, or else the last one's error."""
    failure: Exception = ValueError(f"{track.source}: has no frames")
    for frame in track.frames:
        try:
            values = frame.load()
        except (ValueError, OSError) as error:
            failure = error
            continue
        if isinstance(values, TofDepth):
            return tuple(values.depth.shape)
        is_raw = values.ndim == 4 or values.is_complex()
        return tuple(values.shape[-2:] if is_raw else values.shape[:2])
    raise failure
