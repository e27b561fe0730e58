"""Turns a recording, such as a Stray Scanner folder or a ROS bag, into a capture for a fit."""

import math
import tempfile
from itertools import groupby
from pathlib import Path

import numpy as np

from ffx.core.inputs import as_image
from ffx.geometry import Camera
from ffx.io import Snapshot
from ffx.photos import write_cameras
from ffx.photos.unposed import VIDEO_FRAMES, fingerprint, sharpness
from ffx.sequences import Sequence
from ffx.sequences.sequence import find_format


def as_capture(path: Path, work: Path) -> Path:
    """For a recording, a folder in `work` with the sharpest snapshot of each hundredth of it.

    It has the recording's poses, if each of those snapshots has one. Any other path is returned
    as it is.
    """
    if not find_format(path):
        return path
    sequence = Sequence.open(path)
    files = [file for file in sequence.recording.files if file.is_file()]
    folder = work / f"frames-{fingerprint(files)}"
    if folder.is_dir():
        return folder
    sequence.rig.camera("main")
    span = math.ceil(len(sequence) / VIDEO_FRAMES)
    work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=work) as scratch:
        frames, cameras = Path(scratch, "frames"), {}
        frames.mkdir()
        for part, shots in groupby(enumerate(filter(_is_whole, sequence)), lambda s: s[0] // span):
            shot = max((shot for _, shot in shots), key=_sharpness)
            shot.save(frames / f"{part:04}")
            cameras[f"{part:04}/main.png"] = _posed_camera(shot)
        posed = {name: camera for name, camera in cameras.items() if camera}
        if len(posed) == len(cameras):
            write_cameras(frames / "transforms.json", posed)
        return frames.rename(folder)


def _is_whole(shot: Snapshot) -> bool:
    """Whether each of the rig's cameras has its frame, as a snapshot's folder needs."""
    return all(getattr(shot, n) is not None for n in ("wide", "tof") if getattr(shot.rig, n))


def _sharpness(shot: Snapshot) -> float:
    assert shot.main is not None
    return sharpness(as_image("main", shot.main).expand(-1, -1, 3).numpy())


def _posed_camera(shot: Snapshot) -> Camera | None:
    """Without distortion, since a fit takes the lens from the snapshot's own rig."""
    if shot.pose is None:
        return None
    main = shot.rig.camera("main")
    return Camera(main.size, main.K, camera_from_rig=np.linalg.inv(shot.pose))
