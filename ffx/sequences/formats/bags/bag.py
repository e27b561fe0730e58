"""A bag's topics, listed in one pass over its files. The pixels stay on the disk."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from ffx.sequences.formats.bags import messages
from ffx.sequences.formats.bags.mcap import McapFile
from ffx.sequences.formats.bags.parts import find_parts, storage_of
from ffx.sequences.formats.bags.ros1 import Ros1File
from ffx.sequences.formats.bags.sqlite import SqliteFile
from ffx.sequences.formats.bags.storage import (
    MAX_RECORD_BYTES,
    ZSTD_MAGIC,
    Channel,
    Storage,
    decompress,
    unpack_file,
)

#: The frames of one moment may lie on both sides of a split.
_OPEN_PARTS = 2
#: How far a part may start before the last one ends, in nanoseconds. A round value.
_MAX_OVERLAP_NS = 10**9
_IMAGE_TYPES = (messages.IMAGE, messages.COMPRESSED_IMAGE)


class Entry(NamedTuple):
    """Where a message is, when it was recorded, and for an image the time in its header."""

    part: int
    place: Any
    log_time: int
    stamp: int = 0


@dataclass(eq=False)
class Topic:
    """The messages of one topic that ffx may need.

    Attributes:
        entries: in the files' order. Of a `camera_info` topic, only those that bring a change.
        encoding: for images, the first one's `encoding`, or its `format` if it is compressed.
        frame_id: for images, the first one's coordinate frame.
    """

    channel: Channel
    entries: list[Entry] = field(default_factory=list)
    encoding: str = ""
    frame_id: str = ""
    _last_content: bytes = b""

    @property
    def name(self) -> str:
        return self.channel.topic

    @property
    def has_images(self) -> bool:
        return self.channel.type in _IMAGE_TYPES


class Bag:
    """A ROS 1 or ROS 2 bag, in one file or several.

    Attributes:
        parts: its files.
        topics: by name, all that have a message.
        problems: a sentence for each fault of its files.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.problems: list[str] = []
        self.parts = find_parts(path, self.problems)
        self.topics: dict[str, Topic] = {}
        self._open: dict[int, tuple[Storage, ExitStack]] = {}
        self._cut_when_packed: set[int] = set()
        weakref.finalize(self, _close_all, self._open)
        for part in range(len(self.parts)):
            self._list(part)
        self._check_consecutive()

    def read(self, topic: Topic, entry: Entry) -> Any:
        """Returns a message. Raises ValueError if it is damaged."""
        return messages.deserialise(self._bytes(entry), topic.channel)

    def sound_messages(self, topic: Topic) -> Iterator[Any]:
        """Yields the topic's messages, but for those that are damaged."""
        for entry in topic.entries:
            with suppress(ValueError):
                yield self.read(topic, entry)

    def close(self) -> None:
        """Closes the files, and deletes unpacked copies. `read` opens them again."""
        _close_all(self._open)

    def _list(self, part: int) -> None:
        path, faults, unreadable = self.parts[part], list[str](), 0
        try:
            for channel, log_time, place in self._storage(part).scan(faults.append):
                topic = self.topics.get(channel.topic)
                topic = topic or self.topics.setdefault(channel.topic, Topic(channel))
                try:
                    if channel == topic.channel:
                        self._add(topic, Entry(part, place, log_time))
                except ValueError:
                    unreadable += 1
        except ValueError as error:
            if len(self.parts) == 1:
                raise ValueError(f"{path}: {error}") from None
            faults.append(f"was left out: {error}")
        if part in self._cut_when_packed and not faults:
            faults.append("is truncated or damaged; what could be unpacked was read")
        if unreadable:
            faults.append(f"has damaged messages, {unreadable} in all, which were left out")
        self.problems += [f"{path} {fault}" for fault in faults]

    def _check_consecutive(self) -> None:
        """Refuses files that are only named like the parts of one bag, such as repeated runs."""
        for topic in self.topics.values():
            for a, b in pairwise(topic.entries if topic.has_images else ()):
                if a.part != b.part and b.log_time < a.log_time - _MAX_OVERLAP_NS:
                    raise ValueError(
                        f"{self.path}: {self.parts[b.part].name} does not follow on from "
                        f"{self.parts[a.part].name}; they are several bags, so name the one to read"
                    )

    def _add(self, topic: Topic, entry: Entry) -> None:
        channel = topic.channel
        if topic.has_images:
            if not topic.entries:
                image = self.read(topic, entry)
                topic.encoding = image.encoding if channel.type == messages.IMAGE else image.format
                topic.frame_id = image.header.frame_id.lstrip("/")
            stamp = messages.header_time(self._bytes(entry, messages.STAMP_END), channel)
            topic.entries.append(entry._replace(stamp=stamp))
        elif channel.type == messages.CAMERA_INFO:
            data = self._bytes(entry)
            if data[messages.STAMP_END :] != topic._last_content:
                topic.entries.append(entry._replace(stamp=messages.header_time(data, channel)))
                topic._last_content = data[messages.STAMP_END :]
        elif channel.type in (messages.TF_MESSAGE, messages.TRANSFORM, messages.FLOAT):
            topic.entries.append(entry)

    def _bytes(self, entry: Entry, limit: int = MAX_RECORD_BYTES) -> bytes:
        storage = self._storage(entry.part)
        data = storage.read(entry.place, limit)
        # ROS 2 can compress each message by itself. One that it did not starts with a zero.
        if data.startswith(ZSTD_MAGIC):
            return decompress(storage.read(entry.place), "zstd", limit)
        return data

    def _storage(self, part: int) -> Storage:
        if part not in self._open:
            if len(self._open) == _OPEN_PARTS:
                self._open.pop(max(self._open, key=lambda other: abs(other - part)))[1].close()
            with ExitStack() as cleanup:
                storage = self._open_part(part, cleanup)
                cleanup.callback(storage.close)
                self._open[part] = storage, cleanup.pop_all()
        return self._open[part][0]

    def _open_part(self, part: int, cleanup: ExitStack) -> Storage:
        path, kind = self.parts[part], storage_of(self.parts[part])
        if not path.stat().st_size:
            raise ValueError("the file is empty")
        # A recorder that is killed may leave its last messages in SQLite's write-ahead log. Reading
        # that changes the files, so it is done to copies.
        log = Path(f"{path}-wal")
        has_log = log.is_file() and log.stat().st_size > 0
        if has_log or path.suffix == ".zstd":
            source, path = path, Path(tempfile.mkdtemp(prefix="ffx-bag-")) / "part"
            cleanup.callback(shutil.rmtree, path.parent, ignore_errors=True)
            if has_log:
                shutil.copyfile(source, path)
                shutil.copyfile(log, f"{path}-wal")
            elif not unpack_file(source, path):
                self._cut_when_packed.add(part)
        if kind == "db3":
            return SqliteFile(path, has_log)
        return Ros1File(path) if kind == "bag" else McapFile(path)


def _close_all(parts: dict[int, tuple[Storage, ExitStack]]) -> None:
    while parts:
        _, (_, cleanup) = parts.popitem()
        cleanup.close()
