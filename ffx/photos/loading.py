"""Tells what kind of capture a path is, and reads it."""

import os
from pathlib import Path

from ffx.files import PathLike, absolute
from ffx.geometry import Rig
from ffx.photos import colmap, folders, snapshots, transforms_json, unposed
from ffx.photos.photo import MOST_PHOTOS, Photo, image_folder, images_in


def load_photos(capture: PathLike, work: PathLike) -> list[Photo]:
    """A capture's photos, in the order of their names.

    Args:
        work: where to keep a video's frames, and poses that had to be found.
    """
    capture, work = Path(capture), Path(work)
    if not capture.exists():
        raise FileNotFoundError(f"{capture}: no such file or folder")
    photos = _posed(capture)
    if photos is None:
        root = capture if capture.is_dir() else unposed.frames_of(capture, work)
        mains = snapshots.main_images(root)
        root = root if mains else image_folder(root)
        paths = mains or images_in(root)
        _check_count(capture, len(paths))
        lens = Rig.load(mains[0].with_name("rig.json")).main if mains else None
        photos = unposed.find_poses(root, paths, work, lens)
    _check_count(capture, len(photos))
    return [snapshots.with_its_snapshot(photo) for photo in sorted(photos, key=lambda p: p.path)]


def names_of(paths: list[Path]) -> list[str]:
    """A different name for each image: its stem, or its snapshot's name, where that is enough."""
    whole = [absolute(path) for path in paths]
    root = os.path.commonpath([path.parent for path in whole])
    for names in (
        [path.stem for path in whole],
        [path.parent.name for path in whole],
        ["_".join(path.with_suffix("").relative_to(root).parts) for path in whole],
    ):
        if len({name.lower() for name in names}) == len(names):
            return names
    return [f"{index:04}_{path.stem}" for index, path in enumerate(whole)]


def _posed(capture: Path) -> list[Photo] | None:
    if capture.is_file():
        return transforms_json.read_photos(capture) if capture.suffix.lower() == ".json" else None
    for name in transforms_json.NAMES:
        if (capture / name).exists():
            return transforms_json.read_photos(capture / name)
    if (capture / folders.LLFF_POSES).exists():
        return folders.read_llff(capture)
    if models := colmap.find_models(capture):
        return colmap.read_photos(models, image_folder(capture))
    return folders.read_rgbd(capture) if any(capture.glob(folders.RGBD_POSES)) else None


def _check_count(capture: Path, count: int) -> None:
    if not 2 <= count <= MOST_PHOTOS:
        raise ValueError(f"{capture}: found {count} photos; a fit takes 2 to {MOST_PHOTOS}")
