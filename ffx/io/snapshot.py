"""The snapshot folder: one moment from each of a rig's cameras."""

from dataclasses import dataclass, replace
from pathlib import Path

from torch import Tensor

from ffx.core.files import PathLike, naming
from ffx.core.inputs import Array, as_image
from ffx.geometry import Camera, Rig
from ffx.geometry.numbers import Matrix
from ffx.io.arrays import read_npy, write_npy
from ffx.io.images import IMAGE_SUFFIXES, VIDEO_SUFFIXES, read_image, write_image
from ffx.io.maps import read_map
from ffx.io.tof import HEADERLESS_SUFFIXES, TofDepth, is_headerless, read_words, unpack_depth16

#: Where a snapshot may hold depth on main's pixels: ground truth, or a label from `ffx labels`.
TRUE_DEPTH, LABELLED_DEPTH = "truth/depth.png", "label/depth.npy"
MAP_SUFFIXES = (".npy", ".png", ".tif", ".tiff")
_TOF_MAPS = ("depth", "distance", "amplitude", "confidence")
STEMS = ("main", "wide", "tof", "tof_depth16", *(f"tof_{name}" for name in _TOF_MAPS))


@dataclass(frozen=True, eq=False)
class Snapshot:
    """One moment's data from each of a rig's cameras, together with the rig.

    Attributes:
        rig: the calibration.
        main: the main camera's uint8 image, (H, W, 3) in RGB or (H, W, 1).
        wide: the wide camera's, likewise.
        tof: raw samples (frequencies, phase steps, H, W), complex phasors (frequencies, H, W), or
            the sensor's own depth.
        name: in a `Sequence`, the name of main's frame.
        time_ns: in a `Sequence` that has times, that of main's frame, in nanoseconds.
        pose: in a `Sequence` that has poses, the 4×4 transform from main's frame to the world's.

    Examples:
        >>> import torch
        >>> from ffx import Camera, Rig, Snapshot
        >>> rig = Rig(main=Camera((4, 3), [[4, 0, 1.5], [0, 4, 1], [0, 0, 1]]))
        >>> image = torch.full((3, 4, 3), 200, dtype=torch.uint8)
        >>> Snapshot(rig, image).save("capture")
        >>> Snapshot.load("capture").main.equal(image)
        True
    """

    rig: Rig
    main: Tensor | None = None
    wide: Tensor | None = None
    tof: Tensor | TofDepth | None = None
    name: str = ""
    time_ns: int | None = None
    pose: Matrix | None = None

    @classmethod
    def load(cls, folder: PathLike, *, images: bool = True) -> "Snapshot":
        """Reads a snapshot's folder.

        Args:
            folder: holds `rig.json`, and data for each camera that the rig lists.
            images: if false, only the rig and the ToF data are read.

        Raises:
            FileNotFoundError: if the folder, its rig or a camera's data is missing.
            ValueError: if a file is damaged, or disagrees with the rig.
        """
        folder = Path(folder)
        if not folder.is_dir():
            raise FileNotFoundError(f"{folder}: {'not a' if folder.exists() else 'no such'} folder")
        rig = Rig.load(folder / "rig.json")
        main, wide = (
            _load_photo(folder, name, rig) if images else None for name in ("main", "wide")
        )
        return cls(rig, main, wide, _load_tof(folder, rig))

    @staticmethod
    def files(folder: Path) -> list[Path]:
        """Lists the files in a folder that would be read as a snapshot's images or ToF data."""
        suffixes = IMAGE_SUFFIXES + MAP_SUFFIXES + HEADERLESS_SUFFIXES
        found = (find_file(folder, stem, suffixes) for stem in STEMS if folder.is_dir())
        return [path for path in found if path]

    def save(self, folder: PathLike) -> None:
        """Writes the snapshot to a folder, without loss.

        Raises:
            FileExistsError: if the folder holds a snapshot's file that this one would not replace.
        """
        folder = Path(folder)
        parts: dict[str, Array | None] = {"main.png": self.main, "wide.png": self.wide}
        if isinstance(self.tof, TofDepth):
            parts["tof_distance.npy" if self.tof.radial else "tof_depth.npy"] = self.tof.depth
            parts["tof_amplitude.npy"] = self.tof.amplitude
            parts["tof_confidence.npy"] = self.tof.confidence
        else:
            parts["tof.npy"] = self.tof
        present = {name: part for name, part in parts.items() if part is not None}
        for other in self.files(folder):
            if other.name not in present:
                raise FileExistsError(f"{other}: would be mistaken for part of the new snapshot")
        for name, part in present.items():
            if name.endswith(".png"):
                write_image(folder / name, as_image(name, part))
            else:
                write_npy(folder / name, part)
        self.rig.save(folder / "rig.json")


def folders_containing(root: Path, file: str, levels: int) -> list[Path]:
    """Finds the folders that contain `file`: `root` itself, and those up to `levels` below it."""
    found = (path for level in range(levels + 1) for path in root.glob("*/" * level + file))
    return sorted(path.parents[file.count("/")] for path in found)


def find_file(folder: Path, stem: str, suffixes: tuple[str, ...]) -> Path | None:
    """The one file with this stem and any of these suffixes, in either case; None if none."""
    names = {stem + suffix for suffix in suffixes}
    found = sorted(path for path in folder.iterdir() if path.name.lower() in names)
    if len(found) > 1:
        raise ValueError(f"{folder}: has both {found[0].name} and {found[1].name}; keep one")
    return found[0] if found else None


def camera_for(folder: Path, name: str, rig: Rig, path: Path | None, wanted: str) -> Camera | None:
    """Returns the named camera, and raises unless it and its file are both there or both absent."""
    camera: Camera | None = getattr(rig, name)
    if camera and not path:
        raise FileNotFoundError(f"{folder}: the rig has a {name!r} camera, but {wanted} is missing")
    if path and not camera:
        raise ValueError(f"{path}: the rig has no {name!r} camera for this file")
    return camera


def find_frames(folder: Path, stem: str) -> Path | None:
    """The folder of frames or the video of this name, if the snapshot has one."""
    path = find_file(folder, stem, ("", *VIDEO_SUFFIXES))
    return path if path and (path.suffix or path.is_dir()) else None


def _load_photo(folder: Path, name: str, rig: Rig) -> Tensor | None:
    path = find_file(folder, name, IMAGE_SUFFIXES)
    if not path and (frames := find_frames(folder, name)):
        raise ValueError(f"{frames} is a sequence of frames, and one frame is needed here")
    camera = camera_for(folder, name, rig, path, f"{name}.png or {name}.jpg")
    if not (path and camera):
        return None
    pixels = read_image(path, camera.size)
    with naming(path):
        return camera.image("the image", pixels)


def _load_tof(folder: Path, rig: Rig) -> Tensor | TofDepth | None:
    """Reads the first kind of ToF frame that the folder has, in the order of docs/formats.md."""
    raw = find_file(folder, "tof", (".npy",))
    depth, distance, amplitude, confidence = (
        find_file(folder, f"tof_{name}", MAP_SUFFIXES) for name in _TOF_MAPS
    )
    depth16 = find_file(folder, "tof_depth16", MAP_SUFFIXES + HEADERLESS_SUFFIXES)
    path = raw or depth or depth16 or distance
    for stem in ("tof_depth", "tof_distance"):
        path = path or find_file(folder, stem, HEADERLESS_SUFFIXES)
    camera = camera_for(folder, "tof", rig, path, "tof.npy, tof_depth.png or tof_distance.png")
    if raw:
        return read_npy(raw, real=False)
    if not (path and camera):
        return None
    tof = as_tof_depth(path.stem.lower(), path, read_tof_map(path, camera))
    if amplitude:
        tof = replace(tof, amplitude=read_tof_map(amplitude, camera))
    return replace(tof, confidence=read_tof_map(confidence, camera)) if confidence else tof


def as_tof_depth(stem: str, place: PathLike, values: Tensor) -> TofDepth:
    """Reads a map as the kind that `stem` names: tof_depth, tof_depth16 or tof_distance."""
    if stem != "tof_depth16":
        return TofDepth(values, radial=stem == "tof_distance")
    with naming(place):
        return unpack_depth16(values)


def read_tof_map(path: Path, camera: Camera) -> Tensor:
    """Reads a map, with or without a header, and raises unless it is of the camera's size."""
    values = read_words(path, camera.size) if is_headerless(path) else read_map(path)
    with naming(path):
        camera.check_shape("the map", values.shape)
    return values
