"""The folder of a sequence's results. It knows what made them, and so whether a run can resume."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ffx.core.files import check_keys, check_version, naming, read_json, write_json, write_text
from ffx.sequences.outputs import PATTERNS

FORMAT_VERSION = 1
MANIFEST, JOURNAL = "sequence.json", "frames.jsonl"
PREVIEW, RIG, BAG = "preview.mp4", "rig.json", "depth_bag"
_STAGING = ".partial"
#: Every result of a run is dated with the run's start. That tells a later run which files ffx
#: wrote, since editing one changes its date. The date is rounded to FAT's resolution, in seconds.
_DATE_RESOLUTION = 2

Entry = dict[str, Any]


class ResultFolder:
    """Results that all come from one set of inputs and options.

    If the folder holds those of others, they are deleted, but only once the first new frame is
    ready. Nothing that ffx did not write is deleted or replaced.

    Args:
        path: the folder.
        key: a digest of the inputs and the options.
        patterns: each frame's files, relative to the folder, with {} for the frame's name.
        names: the frames that may be written.

    Attributes:
        entries: the journal's line of JSON for each frame whose files are all there.
        problems: those of a run that reached the end. It is None for any other.

    Raises:
        ValueError: if a file that ffx did not write is in the way.
    """

    def __init__(self, path: Path, key: str, patterns: list[str], names: list[str]) -> None:
        self.path, self.patterns = path, patterns
        self.entries: dict[str, str] = {}
        self.problems: list[str] | None = None
        self._has_begun = False
        self._stale: list[Path] = []
        self._journal: list[str] = []
        earlier = self._read_manifest()
        journal = self._read_journal() if earlier else {}
        if earlier and earlier["key"] == key:
            self._manifest, self._journal = earlier, list(journal.values())
            self.entries = {name: line for name, line in journal.items() if self._is_whole(line)}
            problems = earlier.pop("problems", None)
            if len(self.entries) == len(journal) and (path / PREVIEW).exists():
                self.problems = problems
            return

        date = int(time.time()) // _DATE_RESOLUTION * _DATE_RESOLUTION
        self._manifest = {"version": FORMAT_VERSION, "key": key, "date": date, "files": patterns}
        in_the_way = {*self._files(patterns, names), *self._own_files()}
        if earlier:
            in_the_way |= {*self._files(earlier["files"], list(journal))}
        else:
            in_the_way.add(path / JOURNAL)
        self._stale = sorted(file for file in in_the_way if os.path.lexists(file))
        for file in self._stale:
            if not (earlier and file.lstat().st_mtime == earlier["date"]):
                raise ValueError(
                    f"{file} is in the way of the new results, and may not be ffx's to delete; "
                    "move or delete it, or write somewhere else"
                )

    def add(self, entry: Entry, writers: Mapping[str, Callable[[Path], None]]) -> None:
        """Writes a frame's files, each by the writer for its pattern, and its journal entry."""
        self._begin()
        staged = {}
        for index, (pattern, write) in enumerate(writers.items()):
            target = self.path / pattern.format(entry["name"])
            staged[target] = self.path / _STAGING / f"{index}{target.suffix}"
            write(staged[target])
        line = json.dumps(entry | {"bytes": [file.stat().st_size for file in staged.values()]})
        # The entry comes first, so that a stop between the two leaves no file that is not listed.
        with (self.path / JOURNAL).open("a") as journal:
            journal.write(line + "\n")
        for target, file in staged.items():
            self._move(file, target)
        self.entries[entry["name"]] = line

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Yields an empty folder, whose files and folders then replace those of the results."""
        self._begin()
        folder = Path(tempfile.mkdtemp(dir=self.path / _STAGING))
        yield folder
        for file in [file for file in folder.rglob("*") if file.is_file()]:
            self._move(file, self.path / file.relative_to(folder))

    def finish(self, names: list[str], problems: list[str]) -> None:
        """Records that the run reached the end, and puts the journal in the order of `names`."""
        self._write_journal([self.entries[name] for name in names if name in self.entries])
        write_json(self.path / MANIFEST, self._manifest | {"problems": problems})

    def close(self) -> None:
        """Deletes whatever is half written."""
        if self._has_begun:
            shutil.rmtree(self.path / _STAGING, ignore_errors=True)

    def _begin(self) -> None:
        if self._has_begun:
            return
        self._has_begun = True
        self.close()  # a killed run may have left files
        for file in self._stale:
            file.unlink(missing_ok=True)
        for folder in {file.parent for file in self._stale} - {self.path}:
            with suppress(OSError):  # it still holds a file of the user's
                folder.rmdir()
        # No journal may list the old frames under the new key, even if the run stops right here.
        if (self.path / JOURNAL).exists():
            self._write_journal(self._journal)
        write_json(self.path / MANIFEST, self._manifest)
        (self.path / _STAGING).mkdir()

    def _move(self, file: Path, target: Path) -> None:
        os.utime(file, (self._manifest["date"],) * 2)
        target.parent.mkdir(parents=True, exist_ok=True)
        file.replace(target)

    def _files(self, patterns: list[str], names: list[str]) -> Iterator[Path]:
        return (self.path / pattern.format(name) for name in names for pattern in patterns)

    def _own_files(self) -> list[Path]:
        """The results that belong to the whole sequence. A ROS 2 bag is a folder."""
        bags = [*self.path.glob(f"{BAG}.*"), *self.path.glob(f"{BAG}/*")]
        return [self.path / PREVIEW, self.path / RIG, *bags]

    def _is_whole(self, line: str) -> bool:
        entry = json.loads(line)
        files = self._files(self.patterns, [entry["name"]])
        return [file.is_file() and file.stat().st_size for file in files] == entry.get("bytes")

    def _read_manifest(self) -> Entry | None:
        if not (path := self.path / MANIFEST).exists():
            return None
        manifest: Entry = read_json(path)
        with naming(path):
            check_version(manifest, "a sequence's results", FORMAT_VERSION)
            check_keys(manifest, ["version", "key", "date", "files"], ["problems"])
            if not set(manifest["files"]) <= set(PATTERNS):
                raise ValueError("lists files that ffx does not write")
        return manifest

    def _read_journal(self) -> dict[str, str]:
        lines = {}
        with suppress(FileNotFoundError):
            for line in (self.path / JOURNAL).read_bytes().splitlines():
                with suppress(ValueError, LookupError, TypeError):  # a stop may tear the last line
                    if Path(name := json.loads(line)["name"]).name == name:
                        lines[name] = line.decode()
        return lines

    def _write_journal(self, lines: list[str]) -> None:
        write_text(self.path / JOURNAL, "".join(line + "\n" for line in lines))
