"""The records of an MCAP file, ROS 2's default storage since Iron: https://mcap.dev/spec."""

from pathlib import Path
from typing import BinaryIO

from ffx.sequences.formats.bags.chunks import (
    Chunk,
    ChunkedFile,
    Message,
    Place,
    read_counted,
    read_numbers,
)
from ffx.sequences.formats.bags.storage import Channel

_MAGIC = b"\x89MCAP0\r\n"
_SCHEMA, _CHANNEL, _MESSAGE, _CHUNK, _CHUNK_INDEX = 3, 4, 5, 6, 8
#: The footer's opcode and length, two offsets and a checksum.
_FOOTER_BYTES = 29


class McapFile(ChunkedFile):
    TRAILER_BYTES = len(_MAGIC)

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._type_names: dict[int, str] = {}

    def _locate(self, file: BinaryIO) -> tuple[int, int | None]:
        file.seek(0)
        if file.read(len(_MAGIC)) != _MAGIC:
            raise ValueError("not an MCAP file")
        footer = file.seek(max(self.size - len(_MAGIC) - _FOOTER_BYTES, 0))
        _, _, summary, _, _ = read_numbers(file, "BQQQI")
        if file.read() != _MAGIC:
            return len(_MAGIC), None
        return len(_MAGIC), summary if 0 < summary < footer else footer

    def _parse(self, stream: BinaryIO) -> tuple[Chunk | Message | None, int]:
        kind, size = read_numbers(stream, "BQ")
        end = stream.tell() + size
        if kind == 0:
            raise ValueError("no record has the opcode 0")
        if kind == _MESSAGE:
            channel, _, log_time, _ = read_numbers(stream, "HIQQ")
            return Message(channel, log_time, Place(stream.tell(), end - stream.tell())), end
        if kind == _CHUNK:
            _, _, unpacked_size, crc = read_numbers(stream, "QQQI")
            compression = read_counted(stream).decode()
            (size,) = read_numbers(stream, "Q")
            return Chunk(stream.tell(), size, compression, unpacked_size, crc), end
        if kind == _SCHEMA:
            (schema,) = read_numbers(stream, "H")
            self._type_names[schema] = read_counted(stream).decode()
        elif kind == _CHANNEL:
            channel, schema = read_numbers(stream, "HH")
            topic, encoding = read_counted(stream).decode(), read_counted(stream)
            type_name = self._type_names.get(schema, "")
            self.channels[channel] = Channel.named(topic, type_name, is_ros1=encoding == b"ros1")
        elif kind == _CHUNK_INDEX:
            self.chunk_starts.append(read_numbers(stream, "QQQ")[2])
        return None, end
