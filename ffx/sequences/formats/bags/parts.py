"""Finds the files of one bag. Recorders split a long bag into numbered parts."""

import re
from pathlib import Path

from ffx.geometry.formats import Document
from ffx.io import Snapshot

#: `rosbag record` adds the date and the part's number, and ".active" until it closes the file.
#: ROS 2 adds the number, and ".zstd" if it compresses whole files.
_NAME = re.compile(
    r"(?P<stem>.*?)(_?\d{4}(-\d\d){5})?(_(?P<number>0|[1-9]\d*))?"
    r"\.(?P<storage>bag|db3|mcap)(\.active|\.zstd)?",
    re.IGNORECASE,
)


def is_bag(path: Path) -> bool:
    """Whether the path is a bag's file, or a folder of those that is not a snapshot as well."""
    if not path.is_dir():
        return bool(_NAME.fullmatch(path.name))
    try:
        has_frames = (path / "main").is_dir() or any(path.glob("main.*")) or Snapshot.files(path)
        return bool(_matches(path)) and not has_frames
    except (OSError, ValueError):
        return False


def storage_of(path: Path) -> str:
    """The kind of a bag's file: "bag", "db3" or "mcap"."""
    match = _NAME.fullmatch(path.name)
    assert match
    return match["storage"].lower()


def find_parts(path: Path, problems: list[str]) -> list[Path]:
    """Lists a bag's files in order, and reports those that are missing."""
    if not path.is_dir():
        if not path.is_file():
            raise FileNotFoundError(f"{path}: no such file")
        return [path]
    matches = _matches(path)
    # `ros2 bag play` unpacks a compressed file beside it.
    names = {match[0] for match in matches}
    matches = [m for m in matches if not (m[0].endswith(".zstd") and m[0][:-5] in names)]
    numbers = sorted(int(match["number"]) for match in matches if match["number"])
    is_one_bag = len({(m["stem"], m["storage"]) for m in matches}) == 1
    if len(matches) > 1 and not (is_one_bag and len(set(numbers)) == len(matches)):
        listed = ", ".join(sorted(match[0] for match in matches))
        raise ValueError(f"{path}: holds several bags, so name the one to read: {listed}")
    parts = [path / m[0] for m in sorted(matches, key=lambda m: int(m["number"] or 0))]

    missing = []
    if storage_of(parts[0]) != "bag":
        present = {part.name.removesuffix(".zstd") for part in parts}
        listed_parts = _listed_parts(path / "metadata.yaml", problems)
        missing = [name for name in listed_parts if name.removesuffix(".zstd") not in present]
    if missing:
        problems.append(f"{path} lacks {', '.join(missing)}, which its metadata.yaml lists")
    elif numbers and (count := numbers[-1] - numbers[0] + 1 - len(numbers)):
        problems.append(f"{path} lacks {count} of the parts {numbers[0]} to {numbers[-1]}")
    return parts


def _matches(folder: Path) -> list[re.Match[str]]:
    files = (path for path in folder.iterdir() if path.is_file() and path.name[0] != ".")
    return [match for path in files if (match := _NAME.fullmatch(path.name))]


def _listed_parts(metadata: Path, problems: list[str]) -> list[str]:
    """The files that a ROS 2 bag's metadata names. All else in it is in those files too."""
    try:
        information = Document.read(metadata).child("rosbag2_bagfile_information")
        names = information.entries[information.key("relative_file_paths")]
    except (OSError, ValueError):
        state = "is damaged" if metadata.exists() else "is missing, as when the recorder is killed"
        problems.append(f"{metadata} {state}; the bag was read without it")
        return []
    return [Path(str(name)).name for name in names] if isinstance(names, list) else []
