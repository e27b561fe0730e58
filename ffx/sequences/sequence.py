"""`Sequence`: a recording's frames, paired up and read as snapshots."""

import copy
import operator
import threading
import warnings
from collections.abc import Generator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, overload

import numpy as np

from ffx.core.files import PathLike, naming
from ffx.core.inputs import as_image
from ffx.geometry import Rig
from ffx.io import Snapshot
from ffx.sequences import folders
from ffx.sequences.background import read_ahead
from ffx.sequences.formats import FORMATS
from ffx.sequences.pairing import frame_rate, in_order, pair
from ffx.sequences.recording import Format, Frame, Options, Recording
from ffx.sequences.tracks import first_shape
from ffx.tof.inputs import as_tof

#: A sensor is refused if none of this many frames, spread over the recording, can be used. The
#: fault then lies in the rig or the files' type, and not in single frames. A round value.
_PROBES = 8
#: A stereo pair is reported as not synchronised if its frames are typically this share of a frame
#: period apart. A round value.
_MAX_OFFSET = 0.1
#: The problems that one warning lists.
_MAX_PROBLEMS = 10


class SequenceWarning(UserWarning):
    """Some frames of a sequence are missing or damaged. The others are still used.

    Examples:
        Make the warning an error, to refuse a recording that has any fault.

        >>> import warnings
        >>> from ffx.sequences import SequenceWarning
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("error", SequenceWarning)
        ...     warnings.warn("wide.avi is truncated", SequenceWarning)
        Traceback (most recent call last):
        ffx.sequences.sequence.SequenceWarning: wide.avi is truncated
    """


class Sequence:
    """The frames of a rig's sensors, paired up. Make one with `open` or `open_stereo`.

    Iterating yields a `Snapshot` for each frame of main, while another thread reads the next. A
    sensor whose frame is missing or damaged is None in it. The snapshot is left out if that
    leaves no main image, or nothing else. An index gives one snapshot, and a slice a `Sequence`.

    Attributes:
        rig: the calibration. It has no cameras if the recording has no calibration.
        fps: main's usual frame rate, or None if its frames have no times.
        frames: for each snapshot, each sensor's frame, not yet loaded.
        problems: a sentence for each fault that has been found so far. They are also issued as
            a `SequenceWarning`: on opening, and at the end of a pass that found more.

    Examples:
        >>> import numpy as np
        >>> from ffx import Camera, Rig, io
        >>> from ffx.sequences import Sequence
        >>> camera = Camera((4, 3), [[4, 0, 1.5], [0, 4, 1], [0, 0, 1]])
        >>> Rig(main=camera, tof=camera).save("walk/rig.json")
        >>> for number in (9, 10, 11):
        ...     io.write_image(f"walk/main/{number}.png", np.zeros((3, 4), np.uint8))
        ...     io.write_depth_png(f"walk/tof_depth/{number:04}.png", np.full((3, 4), number))
        >>> [(shot.name, int(shot.tof.depth[0, 0])) for shot in Sequence.open("walk")]
        [('9', 9000), ('10', 10000), ('11', 11000)]
    """

    def __init__(self, recording: Recording, pair_by: str = "auto") -> None:
        self.recording, self.problems = recording, recording.problems
        self.rig = recording.rig or Rig()
        self._lock = threading.Lock()
        self._known: set[str] = set()
        self._warned: set[str] = set()
        with closing(self):
            self._pair(pair_by)

    @classmethod
    def open(
        cls,
        path: PathLike,
        *,
        rig: Rig | PathLike | list[Path] | None = None,
        wide: bool = True,
        tof: bool = True,
        pair_by: str = "auto",
        topics: Mapping[str, str] | None = None,
        **calibration: Any,
    ) -> "Sequence":
        """Lists and pairs a recording's frames.

        Args:
            path: a snapshot, whose main, wide and ToF data may be folders of frames or videos; a
                ROS bag; or the folder of a EuRoC, KITTI or Stray Scanner recording.
            rig: a `Rig` or calibration files, to use in place of the recording's own.
            wide, tof: whether to read these sensors.
            pair_by: "time", "number", "name" or "order". "auto" takes the first that fits.
            topics: a bag's topic for each role, if they are not to be found by themselves.
            **calibration: `cameras`, `unit`, `lens`, `rectified` and `resized`, as for `Rig.load`.

        Raises:
            FileNotFoundError: if the recording, its calibration or a camera's frames are missing.
            ValueError: if a sensor has no usable frame, or the frames cannot be paired.
        """
        path = Path(path)
        roles = ("main", *["wide"] * wide, *["tof"] * tof)
        options = Options(_as_rig(rig), topics=topics or {}, roles=roles, **calibration)
        recording = (find_format(path) or folders.SINGLE).read(path, options)
        with closing(recording):
            recording.tracks = {r: track for r, track in recording.tracks.items() if r in roles}
            if recording.rig is None and options.rig:
                shapes = {role: first_shape(track) for role, track in recording.tracks.items()}
                recording.rig = options.load_rig(shapes=shapes)
        return cls(recording, pair_by).warn()

    @classmethod
    def open_stereo(
        cls,
        left: PathLike,
        right: PathLike | None = None,
        *,
        rig: Rig | PathLike | list[Path] | None = None,
        pair_by: str = "auto",
        **calibration: Any,
    ) -> "Sequence":
        """Lists and pairs the frames of a stereo pair. Left is main, and right is wide.

        Args:
            left, right: each a folder of images or a video. Without `right`, each frame of `left`
                holds both images, side by side.
            rig, pair_by, **calibration: as for `open`. Without a rig, frames are turned upright.

        Examples:
            >>> import numpy as np
            >>> from ffx import io
            >>> from ffx.sequences import Sequence
            >>> io.write_image("both/0.png", np.array([[10, 20]], np.uint8))
            >>> shot = Sequence.open_stereo("both")[0]
            >>> int(shot.main), int(shot.wide)
            (10, 20)
        """
        options = Options(_as_rig(rig), **calibration)
        recording = folders.read_pair(Path(left), Path(right) if right else None, options)
        return cls(recording, pair_by).warn()

    @property
    def names(self) -> list[str]:
        """The name of each snapshot: the stem of main's file, or its frame's number in a video."""
        return [frames["main"].name for frames in self.frames]

    def __len__(self) -> int:
        """The number of snapshots, with those that will turn out to be damaged."""
        return len(self.frames)

    @overload
    def __getitem__(self, index: int) -> Snapshot: ...
    @overload
    def __getitem__(self, index: slice) -> "Sequence": ...
    def __getitem__(self, index: int | slice) -> "Snapshot | Sequence":
        if isinstance(index, slice):
            part = copy.copy(self)
            part.frames, part.fps = self.frames[index], self.fps and self.fps / abs(index.step or 1)
            return part
        snapshot, faults = self._read(self.frames[operator.index(index)])
        if snapshot is None:
            raise ValueError("; ".join(faults))
        self.report(faults)
        self.warn()
        return snapshot

    def __iter__(self) -> Generator[Snapshot]:
        with closing(self), closing(read_ahead(self._read, self.frames)) as results:
            for snapshot, faults in results:
                self.report(faults)
                if snapshot:
                    yield snapshot
        self.warn()

    def close(self) -> None:
        """Closes the recording's files, as the end of each pass does. Reading opens them again."""
        with self._lock:
            self.recording.close()

    def report(self, problems: list[str]) -> None:
        """Adds to `problems` those of these sentences that it lacks."""
        # Readers append to the list too, so the set is first brought up to date.
        self._known.update(self.problems[len(self._known) :])
        self.problems += [text for text in dict.fromkeys(problems) if text not in self._known]

    def warn(self) -> "Sequence":
        """Issues a `SequenceWarning` for the problems that had none yet, and returns itself."""
        if new := [problem for problem in self.problems if problem not in self._warned]:
            self._warned.update(new)
            rest = [f"and {len(new) - _MAX_PROBLEMS} more"] * (len(new) > _MAX_PROBLEMS)
            warnings.warn("\n".join(new[:_MAX_PROBLEMS] + rest), SequenceWarning, stacklevel=3)
        return self

    def _pair(self, by: str) -> None:
        tracks = {r: in_order(track, self.problems) for r, track in self.recording.tracks.items()}
        if "main" not in tracks:
            raise ValueError("the recording has no main camera")
        for role, track in tracks.items():
            self._probe(role, track.frames, track.source)
        main = tracks.pop("main")
        self.fps, self.frames = frame_rate(main), [{"main": frame} for frame in main.frames]
        for role, track in tracks.items():
            partners = pair(main, track, self.problems, by, images=role == "wide")
            for frames, partner in zip(self.frames, partners, strict=True):
                if partner:
                    frames[role] = partner
        self.frames = [frames for frames in self.frames if len(frames) > 1 or not tracks]
        if "wide" in tracks and not (main.own_clock or tracks["wide"].own_clock):
            self._check_synchronised(main.source, tracks["wide"].source)

    def _probe(self, role: str, frames: list[Frame], source: str) -> None:
        """Raises the first frame's error, unless some frame can be used."""
        failures = []
        for index in (
            np.unique(np.linspace(0, len(frames) - 1, _PROBES, dtype=int)) if frames else ()
        ):
            try:
                self._load(role, frames[index], self.rig)
                return
            except (ValueError, OSError) as error:
                failures.append(error)
        raise failures[0] if failures else ValueError(f"{source}: has no frames")

    def _check_synchronised(self, main: str, wide: str) -> None:
        times = ((f["main"].time_ns, f["wide"].time_ns) for f in self.frames if "wide" in f)
        offsets = [abs(a - b) / 1e9 for a, b in times if a is not None and b is not None]
        # Beyond a whole period, the two have clocks of their own, and were paired by order.
        if offsets and self.fps and _MAX_OFFSET < (offset := np.median(offsets)) * self.fps < 1:
            self.problems.append(
                f"{main} and {wide} are not synchronised: their frames are {1000 * offset:.1f} ms "
                "apart, so the depth of whatever moves will be off"
            )

    def _read(self, frames: dict[str, Frame]) -> tuple[Snapshot | None, list[str]]:
        """One snapshot, or None if too little of it can be read; and what could not be."""
        main, parts, faults = frames["main"], {}, []
        with self._lock:
            rig = main.rig() if main.rig else self.rig
            for role, frame in frames.items():
                try:
                    parts[role] = self._load(role, frame, rig)
                except (ValueError, OSError) as error:
                    faults.append(str(error))
        if "main" not in parts or (faults and len(parts) == 1):
            return None, faults
        return Snapshot(rig, name=main.name, time_ns=main.time_ns, pose=main.pose, **parts), faults

    def _load(self, role: str, frame: Frame, rig: Rig) -> Any:
        values: Any = frame.load()
        with naming(f"{self.recording.tracks[role].source}, frame {frame.name}"):
            if not self.recording.rig:
                return values if role == "tof" else as_image("the image", values)
            return (
                as_tof(values, rig)
                if role == "tof"
                else rig.camera(role).image("the image", values)
            )


def find_format(path: Path) -> Format | None:
    """The format of a recording of many frames, or None if `path` is not one."""
    return next((kind for kind in (*FORMATS, folders.SNAPSHOT) if kind.claims(path)), None)


def _as_rig(rig: Rig | PathLike | list[Path] | None) -> Rig | tuple[Path, ...]:
    if isinstance(rig, Rig):
        return rig
    files = rig if isinstance(rig, list | tuple) else [rig] if rig else []
    return tuple(map(Path, files))
