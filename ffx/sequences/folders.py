"""Recordings that are plain folders and videos: a snapshot of many frames, or a stereo pair."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ffx.core.files import naming
from ffx.geometry import Camera
from ffx.io import TofDepth, read_image, read_tof
from ffx.io.images import IMAGE_SUFFIXES
from ffx.io.snapshot import (
    MAP_SUFFIXES,
    Snapshot,
    as_tof_depth,
    camera_for,
    find_file,
    find_frames,
    read_tof_map,
)
from ffx.io.tof import HEADERLESS_SUFFIXES
from ffx.sequences.pairing import pair
from ffx.sequences.recording import Format, Frame, Options, Recording, Track
from ffx.sequences.tracks import first_shape, folder_track, frame_files, mapped, video_track

if TYPE_CHECKING:
    from ffx.io.video import Video

#: The kinds of ToF frame. The first that a snapshot has is read.
_TOF_STEMS = ("tof", "tof_depth", "tof_depth16", "tof_distance")
_TOF_SUFFIXES = MAP_SUFFIXES + HEADERLESS_SUFFIXES
Size = tuple[int, int]


class _Reader:
    """Makes tracks of folders and videos, and keeps the recording's files and problems."""

    def __init__(self) -> None:
        self.videos: list[Video] = []
        self.recording = Recording(None, {}, [], close=self._close)

    def images(self, path: Path, size: Size | None = None, upright: bool = False) -> Track:
        """The arguments are those of `read_image`."""
        if not path.is_dir():
            return self._video(path, size, upright)
        self.recording.files += frame_files(path)
        return folder_track(path, partial(read_image, size=size, upright=upright))

    def tof(self, folder: Path, path: Path, camera: Camera) -> Track:
        """The ToF frames at `path`, with any amplitude and confidence maps from `folder`."""
        stem = path.stem.lower()
        if stem == "tof" and path.is_dir():
            self.recording.files += frame_files(path, _TOF_SUFFIXES)
            track = folder_track(path, partial(read_tof, size=camera.size), _TOF_SUFFIXES)
        else:
            track = mapped(self._maps(path, camera), partial(_as_depth, stem, path))
        for name in ("amplitude", "confidence"):
            if extra := find_frames(folder, f"tof_{name}"):
                partners = pair(track, self._maps(extra, camera), self.recording.problems)
                frames = [
                    frame._replace(load=partial(_with_map, frame, name, partner))
                    for frame, partner in zip(track.frames, partners, strict=True)
                ]
                track = track._replace(frames=frames)
        return track

    def _maps(self, path: Path, camera: Camera) -> Track:
        if not path.is_dir():
            # A video of grey frames is often coded as colour.
            return mapped(self._video(path, camera.size), lambda map: torch.atleast_3d(map)[..., 0])
        self.recording.files += frame_files(path, _TOF_SUFFIXES)
        return folder_track(path, partial(read_tof_map, camera=camera), _TOF_SUFFIXES)

    def _video(self, path: Path, size: Size | None, upright: bool = False) -> Track:
        from ffx.io.video import Video

        self.videos.append(video := Video(path, size, upright))
        self.recording.files.append(path)
        self.recording.problems += video.problems
        return video_track(video)

    def _close(self) -> None:
        for video in self.videos:
            video.close()


def _as_depth(stem: str, path: Path, values: Tensor) -> TofDepth:
    if path.is_file() and values.element_size() == 1:
        raise ValueError(f"{path}: a video of depth needs 16-bit grey frames, as FFV1 can hold")
    return as_tof_depth(stem, path, values)


def _with_map(frame: Frame, name: str, partner: Frame | None) -> Tensor | TofDepth:
    """Loads a ToF frame with its amplitude or confidence. Raw samples have their own."""
    tof = frame.load()
    if partner is None or not isinstance(tof, TofDepth):
        return tof
    return replace(tof, **{name: partner.load()})  # type: ignore[arg-type]


def _is_sequence(folder: Path) -> bool:
    """Whether main is a folder of frames or a video. A single `main.png` comes first."""
    try:
        return not find_file(folder, "main", IMAGE_SUFFIXES) and bool(find_frames(folder, "main"))
    except (OSError, ValueError):  # reading it as a single snapshot gives the cause
        return False


def _read_snapshot(folder: Path, options: Options) -> Recording:
    reader = _Reader()
    recording = reader.recording
    paths = {role: find_frames(folder, role) for role in ("main", "wide")}
    paths["tof"] = next(filter(None, (find_frames(folder, stem) for stem in _TOF_STEMS)), None)
    paths = {role: path for role, path in paths.items() if role in options.roles}
    for single in Snapshot.files(folder):
        if paths.get(single.stem.lower().partition("_")[0], True) is None:
            raise ValueError(
                f"{single} is one frame, but main is a sequence; give a folder of them"
            )

    shapes = None
    if options.rig or options.resized:
        photos = {role: path for role, path in paths.items() if path and role != "tof"}
        shapes = {role: first_shape(reader.images(path)) for role, path in photos.items()}
        recording.close()
        reader = _Reader()
        recording = reader.recording
    recording.rig = rig = options.load_rig(folder / "rig.json", shapes=shapes)
    for role, path in paths.items():
        camera = camera_for(folder, role, rig, path, f"a folder or a video named {role}")
        if path and camera and role == "tof":
            recording.tracks[role] = reader.tof(folder, path, camera)
        elif path and camera:
            recording.tracks[role] = reader.images(path, camera.size)
    return recording


SNAPSHOT = Format("a snapshot of folders or videos", _is_sequence, _read_snapshot)


def _read_single(folder: Path, options: Options) -> Recording:
    if folder.exists() and not (folder / "rig.json").exists():
        raise ValueError(
            f"{folder}: not a recording that ffx knows. A snapshot is a folder that has rig.json, "
            "and main as an image, a folder of frames or a video"
        )
    snapshot = Snapshot.load(folder)
    tracks = {
        role: Track(str(folder), [Frame("main", partial(getattr, snapshot, role))])
        for role in options.roles
        if getattr(snapshot, role) is not None
    }
    rig = options.load_rig(folder / "rig.json")
    return Recording(rig, tracks, Snapshot.files(folder))


#: What a path is read as if no other format claims it.
SINGLE = Format("a snapshot of one frame", lambda _: True, _read_single)


def read_pair(left: Path, right: Path | None, options: Options) -> Recording:
    """A stereo pair's folders or videos. Without `right`, each frame holds both, side by side."""
    for path in filter(None, (left, right)):
        if not path.exists():
            raise FileNotFoundError(f"{path}: no such folder or video")

    def read(sizes: dict[str, Size]) -> Recording:
        reader = _Reader()
        tracks = reader.recording.tracks
        # A calibration describes the pixels as they are stored.
        upright = not options.rig
        if right:
            for role, path in (("main", left), ("wide", right)):
                tracks[role] = reader.images(path, sizes.get(role), upright)
        else:
            both = reader.images(left, upright=upright)
            for side, role in enumerate(("main", "wide")):
                tracks[role] = mapped(both, partial(_half, left, side))
        return reader.recording

    recording = read({})
    if not options.rig:
        return recording
    shapes = {role: first_shape(track) for role, track in recording.tracks.items()}
    recording.close()
    rig = options.load_rig(shapes=shapes)
    sizes = {role: rig.camera(role).size for role in shapes}
    if any(sizes[role] != shape[::-1] for role, shape in shapes.items()):
        recording = read(sizes)  # a rotation may make them fit
    recording.rig = rig
    return recording


def _half(path: Path, side: int, image: Tensor) -> Tensor:
    with naming(path):
        if image.shape[1] % 2:
            raise ValueError(f"a side-by-side frame must be of even width, got {image.shape[1]}")
    return torch.from_numpy(np.hsplit(image.numpy(), 2)[side].copy())
