"""Recovers a ROS 2 bag's messages from the pages of an SQLite file that is cut or damaged.

SQLite reaches rows through a tree whose inner pages are written after their leaves. So a cut also
hides hundreds of whole messages before it. See https://www.sqlite.org/fileformat.html.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

_TABLE_LEAF = 13
#: The bytes that an integer takes, by its serial type. Types 8 and 9 are the values 0 and 1.
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8, 8: 0, 9: 0}
#: A blob of n bytes has the serial type 2·n plus this.
_EMPTY_BLOB = 12


class Blob(NamedTuple):
    """A message's `size` bytes: `local_size` at `start`, and the rest on a chain of pages."""

    size: int
    start: int
    local_size: int
    next_page: int


class Pages:
    """An SQLite file as its pages.

    Attributes:
        is_truncated: whether the file has fewer than its header says.
    """

    def __init__(self, file: BinaryIO) -> None:
        header = file.read(32).ljust(32)
        size, reserved, count = struct.unpack(">H2xB7xI", header[16:])
        self._file, self._size = file, 2**16 if size == 1 else size
        if not header.startswith(b"SQLite format 3\0") or self._size < 512:
            raise ValueError("not an SQLite database")
        self._usable, self._file_size = self._size - reserved, file.seek(0, 2)
        self.is_truncated = self._file_size < count * self._size

    def rows(self) -> Iterator[tuple[int, int, int, Blob]]:
        """Yields the id, topic, time and data of each row that has the columns of `messages`."""
        for start in range(self._size, self._file_size, self._size):
            self._file.seek(start)
            page = self._file.read(self._size)
            if page[0] != _TABLE_LEAF:
                continue
            count = min(int.from_bytes(page[3:5]), (len(page) - 8) // 2)
            for at in range(8, 8 + 2 * count, 2):
                with suppress(IndexError, KeyError, ValueError):
                    yield self._row(page, start, int.from_bytes(page[at : at + 2]))

    def read(self, blob: Blob, limit: int) -> bytes:
        """Returns a blob's first `limit` bytes, and raises ValueError if any of those are lost."""
        self._file.seek(blob.start)
        data, page = bytearray(self._file.read(blob.local_size)), blob.next_page
        while len(data) < min(blob.size, limit):
            self._file.seek(max(page - 1, 0) * self._size)
            wanted = 4 + min(self._usable - 4, blob.size - len(data))
            content = self._file.read(wanted)
            if not page or len(content) < wanted:
                raise ValueError("the message is cut or damaged")
            page = int.from_bytes(content[:4])
            data += content[4:]
        return bytes(data[:limit])

    def _row(self, page: bytes, page_start: int, at: int) -> tuple[int, int, int, Blob]:
        payload_size, at = _varint(page, at)
        row, payload = _varint(page, at)
        types, at = [], payload
        for _ in range(5):
            serial_type, at = _varint(page, at)
            types.append(serial_type)
        header_size, id_type, *integer_types, data_type = types
        is_header = at - payload == header_size and id_type == 0
        integers = []
        for kind in integer_types:
            stored = int.from_bytes(page[at : at + _INTEGER_BYTES[kind]], signed=True)
            integers.append(1 if kind == 9 else stored)
            at += _INTEGER_BYTES[kind]
        size, end = payload_size - (at - payload), payload + self._local_size(payload_size)
        link = page[end : end + 4] if end - at < size else b""
        is_whole = end <= len(page) and (len(link) == 4 or end - at == size)
        if not (is_header and data_type == _EMPTY_BLOB + 2 * size and is_whole):
            raise ValueError("not a whole row of `messages`")
        topic, time = integers
        return row, topic, time, Blob(size, page_start + at, end - at, int.from_bytes(link))

    def _local_size(self, payload_size: int) -> int:
        """How much of a row lies on its leaf, by the format's rule."""
        most, least = self._usable - 35, (self._usable - 12) * 32 // 255 - 23
        if payload_size <= most:
            return payload_size
        size = least + (payload_size - least) % (self._usable - 4)
        return size if size <= most else least


def _varint(page: bytes, at: int) -> tuple[int, int]:
    """Returns the number at `at`, and where it ends. A byte has seven bits, and a flag for more."""
    value = 0
    for end in range(at + 1, at + 9):
        value = value << 7 | page[end - 1] & 127
        if page[end - 1] < 128:
            return value, end
    raise ValueError("no size or id in a bag is this large")
