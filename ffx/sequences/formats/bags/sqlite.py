"""The messages in a .db3 file, ROS 2's default storage until Humble."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from ffx.core.files import absolute
from ffx.sequences.formats.bags.sqlite_pages import Blob, Pages
from ffx.sequences.formats.bags.storage import MAX_RECORD_BYTES, Channel

#: A row's id, or where its data lies if SQLite cannot reach it.
Place = int | Blob


class SqliteFile:
    """A `Storage` that asks SQLite, and goes to the file's pages where that fails.

    Args:
        has_log: whether a write-ahead log lies beside the file. SQLite then writes to both.
    """

    def __init__(self, path: Path, has_log: bool = False) -> None:
        address = absolute(path).as_uri() + ("" if has_log else "?immutable=1")
        with ExitStack() as cleanup:
            self._pages = Pages(cleanup.enter_context(path.open("rb")))
            try:
                self._database = sqlite3.connect(address, uri=True, check_same_thread=False)
                cleanup.enter_context(closing(self._database))
                # Without this, SQLite refuses a file that is shorter than its header says.
                self._database.execute("PRAGMA writable_schema = ON")
            except sqlite3.Error as error:
                raise ValueError(f"damaged ({error})") from None
            self._cleanup = cleanup.pop_all()
        self._is_truncated = self._pages.is_truncated and not has_log

    def scan(self, report: Callable[[str], None]) -> Iterator[tuple[Channel, int, Place]]:
        channels = {}
        try:
            for key, name, kind in self._database.execute("SELECT id, name, type FROM topics"):
                channels[key] = Channel.named(str(name), str(kind), is_ros1=False)
        except sqlite3.Error as error:
            if not channels:
                raise ValueError(f"truncated, damaged, or not a ROS 2 bag ({error})") from None
            report("has lost part of its list of topics")
        for topic, time, place in self._rows(report):
            if topic in channels and isinstance(time, int):
                yield channels[topic], time, place

    def read(self, place: Place, limit: int = MAX_RECORD_BYTES) -> bytes:
        if isinstance(place, Blob):
            return self._pages.read(place, limit)
        try:
            with self._database.blobopen("messages", "data", place, readonly=True) as blob:
                return blob.read(min(limit, len(blob)))
        except sqlite3.Error as error:
            raise ValueError(f"the message is damaged ({error})") from None

    def close(self) -> None:
        self._cleanup.close()

    def _rows(self, report: Callable[[str], None]) -> Iterator[tuple[int, int, Place]]:
        last = 0
        # SQLite would pad a page that is cut with zeros, which pass for black pixels.
        if self._is_truncated:
            report("is truncated; the messages before the cut were read")
        else:
            try:
                query = "SELECT id, topic_id, timestamp FROM messages ORDER BY id"
                for last, topic, time in self._database.execute(query):
                    yield topic, time, last
                return
            except sqlite3.Error:
                report(f"is damaged after its message {last:,}; the messages there are lost")
        for row, topic, time, blob in self._pages.rows():
            if row > last:
                yield topic, time, blob
