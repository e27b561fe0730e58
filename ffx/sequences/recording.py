"""What a format's reader is given, and what it returns: each sensor's frames, not yet paired."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from ffx.geometry import Camera, Rig
from ffx.geometry.formats import Shape
from ffx.geometry.numbers import Matrix
from ffx.io import TofDepth

NS_PER_SECOND = 10**9


class Frame(NamedTuple):
    """One frame of one sensor. Its pixels stay on the disk until `load` is called.

    Attributes:
        name: unique among the sensor's frames, and fit to be a file's stem. Main's names are given
            to the results.
        load: returns an image, or a ToF frame in any form that `Fuser` takes. It raises ValueError
            or OSError if the frame is damaged. A sensor's frames are loaded in order, by one
            thread at a time, but some may be left out, and a new pass may start.
        time_ns: when the frame was captured, in nanoseconds.
        number: the frame's number, if the sensor counts its frames.
        pose: for main, the 4×4 transform from its frame to the world's, if that is known.
        rig: for main, returns this frame's calibration, if that changes during the recording.
    """

    name: str
    load: Callable[[], Tensor | TofDepth]
    time_ns: int | None = None
    number: int | None = None
    pose: Matrix | None = None
    rig: Callable[[], Rig] | None = None


class Track(NamedTuple):
    """One sensor's frames.

    Attributes:
        source: what messages call the track: a folder, a video or a topic.
        frames: in the order of their capture.
        own_clock: whether times and numbers count from the track's own start, as a video's do.
            Otherwise they are taken to be shared with the other sensors.
        is_truncated: whether the track is known to have lost its end.
    """

    source: str
    frames: list[Frame]
    own_clock: bool = False
    is_truncated: bool = False


#: Writes a ROS bag, from main's frames, their depth (H, W) in metres, and the camera that it is on.
BagWriter = Callable[[Path, Iterable[tuple[Frame, Tensor, Camera]]], None]


@dataclass(eq=False)
class Recording:
    """A rig's calibration, and the frames of its sensors.

    Attributes:
        rig: the calibration. If it is None, the user's is taken, if there is one.
        tracks: by role: "main", and any of "wide" and "tof".
        files: all that the frames are read from. A run resumes only if these are unchanged.
        problems: a sentence for each fault that was found, such as a truncated file. Loading a
            frame may add more.
        notes: what the user should know and is no fault, such as which topics were chosen.
        close: releases open files. A later `Frame.load` must open them again.
        write_bag: for a format whose depth can be written back.
    """

    rig: Rig | None
    tracks: dict[str, Track]
    files: list[Path]
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    close: Callable[[], None] = lambda: None
    write_bag: BagWriter | None = None


@dataclass(frozen=True)
class Options:
    """What the user said about a recording. `Sequence.open` describes each of these.

    Attributes:
        roles: the sensors that are wanted. A reader need not look at the others.
    """

    rig: Rig | tuple[Path, ...] = ()
    cameras: Mapping[str, str] = field(default_factory=dict)
    topics: Mapping[str, str] = field(default_factory=dict)
    unit: str | float | None = None
    lens: str | None = None
    rectified: bool = False
    resized: bool = False
    roles: tuple[str, ...] = ("main", "wide", "tof")

    def load_rig(self, *own_files: Path, shapes: Mapping[str, Shape] | None = None) -> Rig:
        """Returns the user's rig, or else that of the recording's own calibration files.

        Args:
            shapes: the shape of each role's frames, as for `Rig.load`.
        """
        if isinstance(self.rig, Rig):
            return self.rig
        return Rig.load(
            *(self.rig or own_files),
            shapes=shapes,
            cameras=self.cameras,
            unit=self.unit,
            lens=self.lens,
            rectified=self.rectified,
            resized=self.resized,
        )


class Format(NamedTuple):
    """A kind of recording.

    Attributes:
        name: what messages call it, such as "a ROS bag".
        claims: whether a file or folder is of this kind. It is quick, and does not raise.
        read: lists the frames. It raises ValueError or OSError if nothing can be used.
    """

    name: str
    claims: Callable[[Path], bool]
    read: Callable[[Path, Options], Recording]
