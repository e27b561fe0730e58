"""Walks a file of records that are grouped in chunks, as ROS 1 bags and MCAP files are.

Both end in an index, which a recorder that is killed never writes. So the records are walked from
the start, and the index only helps to get past damage.
"""

import struct
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ffx.sequences.formats.bags.storage import MAX_RECORD_BYTES, Channel, decompress

#: One for each sensor, since their frames of one moment may lie far apart, and one to spare.
_CACHED_CHUNKS = 4
#: What parsing raises where a file is damaged or cut.
_DAMAGE = (ValueError, KeyError, OverflowError, OSError, struct.error)


class Chunk(NamedTuple):
    """Where a chunk's records lie in the file. A `crc` of zero is unknown, as in MCAP."""

    start: int
    size: int
    compression: str
    unpacked_size: int
    crc: int = 0


class Place(NamedTuple):
    """Where a message lies: in a compressed chunk once that is unpacked, or else in the file."""

    start: int
    size: int
    chunk: Chunk | None = None


class Message(NamedTuple):
    channel: int
    log_time: int
    place: Place


class ChunkedFile(ABC):
    """A `Storage` for such a file. A subclass parses its own format's records.

    Attributes:
        channels: those that the records so far have declared, by their ids.
        chunk_starts: where the index says that the chunks' own records start.
    """

    #: What follows the last record.
    TRAILER_BYTES = 0

    def __init__(self, path: Path) -> None:
        self.channels: dict[int, Channel] = {}
        self.chunk_starts: list[int] = []
        self.size = path.stat().st_size
        self._file = path.open("rb")
        self._unpacked = lru_cache(_CACHED_CHUNKS)(self._unpack)

    @abstractmethod
    def _locate(self, file: BinaryIO) -> tuple[int, int | None]:
        """Checks the file's header. Returns where the data starts, and the index if it has one."""

    @abstractmethod
    def _parse(self, stream: BinaryIO) -> tuple[Chunk | Message | None, int]:
        """Parses the record at the stream's position. Returns it, and where the next one starts."""

    def scan(self, report: Callable[[str], None]) -> Iterator[tuple[Channel, int, Place]]:
        try:
            start, index = self._locate(self._file)
        except struct.error:
            raise ValueError("truncated before its first message") from None
        if index is not None:
            try:
                for _ in self._records(self._file, index, self.size - self.TRAILER_BYTES):
                    pass  # parsing notes the channels and the chunks
            except _DAMAGE:
                report("has a truncated or damaged index; it was read without one")
        damaged: list[int] = []
        for message in self._messages(start, index or self.size, damaged):
            if channel := self.channels.get(message.channel):
                yield channel, message.log_time, message.place
        if index is None:
            report("is truncated or was never closed, so it has no index; it was read without one")
        if damaged:
            places = f" and in {len(damaged) - 1} later places" * (len(damaged) > 1)
            report(f"is damaged or cut at byte {damaged[0]:,}{places}; the messages there are lost")

    def read(self, place: Place, limit: int = MAX_RECORD_BYTES) -> bytes:
        stream = BytesIO(self._unpacked(place.chunk)) if place.chunk else self._file
        stream.seek(place.start)
        return read_exactly(stream, min(place.size, limit))

    def close(self) -> None:
        self._unpacked.cache_clear()
        self._file.close()

    def _records(self, stream: BinaryIO, start: int, end: int) -> Iterator[Chunk | Message]:
        while start < end:
            stream.seek(start)
            record, start = self._parse(stream)
            # A chunk that is cut short may still hold whole messages.
            if record and (start <= end or isinstance(record, Chunk)):
                yield record
        if start > end:
            raise ValueError("the last record is cut short")

    def _messages(self, start: int, end: int, damaged: list[int]) -> Iterator[Message]:
        """Yields the whole messages, and adds to `damaged` the places where others were lost."""
        while start < end:
            try:
                for record in self._records(self._file, start, end):
                    if isinstance(record, Message):
                        start = record.place.start + record.place.size
                        yield record
                    else:
                        start = record.start
                        yield from self._chunk_messages(record, damaged)
                return
            except _DAMAGE:
                if start not in damaged[-1:]:
                    damaged.append(start)
                start = min((later for later in self.chunk_starts if later > start), default=end)

    def _chunk_messages(self, chunk: Chunk, damaged: list[int]) -> Iterator[Message]:
        try:
            if chunk.compression or chunk.crc:
                data = self._unpacked(chunk)
            if chunk.compression:
                records = self._records(BytesIO(data), 0, len(data))
            else:
                end = min(chunk.start + chunk.size, self.size)
                records = self._records(self._file, chunk.start, end)
            for record in records:
                if isinstance(record, Chunk):
                    raise ValueError("chunks do not nest")
                inside = record.place._replace(chunk=chunk)
                yield record._replace(place=inside) if chunk.compression else record
        except _DAMAGE:
            damaged.append(chunk.start)

    def _unpack(self, chunk: Chunk) -> bytes:
        self._file.seek(chunk.start)
        size = min(chunk.size, self.size - chunk.start)
        data = read_exactly(self._file, size)
        if chunk.compression:
            # With room for one more byte, the decompressor goes on to verify its own checksum.
            data = decompress(data, chunk.compression, chunk.unpacked_size + 1)
        if size == chunk.size and chunk.crc and zlib.crc32(data) != chunk.crc:
            raise ValueError("a chunk's checksum is wrong")
        return data


def read_exactly(stream: BinaryIO, size: int) -> bytes:
    if not 0 <= size <= MAX_RECORD_BYTES:
        raise ValueError(f"a record has {size:,} bytes; the limit is {MAX_RECORD_BYTES:,}")
    data = stream.read(size)
    if len(data) < size:
        raise ValueError("a record is cut short")
    return data


def read_numbers(stream: BinaryIO, layout: str) -> tuple[int, ...]:
    """Reads little-endian integers, given their `struct` codes."""
    return struct.unpack("<" + layout, stream.read(struct.calcsize("<" + layout)))


def read_counted(stream: BinaryIO) -> bytes:
    """Reads bytes that follow their 32-bit count."""
    return read_exactly(stream, read_numbers(stream, "I")[0])
