"""The records of a ROS 1 bag, version 2.0: http://wiki.ros.org/Bags/Format/2.0."""

import struct
from io import BytesIO
from typing import BinaryIO

from ffx.sequences.formats.bags.chunks import (
    Chunk,
    ChunkedFile,
    Message,
    Place,
    read_counted,
    read_exactly,
    read_numbers,
)
from ffx.sequences.formats.bags.storage import MAX_RECORD_BYTES, Channel
from ffx.sequences.recording import NS_PER_SECOND

_MAGIC = b"#ROSBAG V2.0\n"
_MESSAGE, _CHUNK, _CHUNK_INFO, _CONNECTION = b"\2", b"\5", b"\6", b"\7"


class Ros1File(ChunkedFile):
    def _locate(self, file: BinaryIO) -> tuple[int, int | None]:
        file.seek(0)
        if file.read(len(_MAGIC)) != _MAGIC:
            raise ValueError("not a ROS 1 bag of version 2.0")
        try:
            header = _fields(read_counted(file))
            (padding,) = read_numbers(file, "I")
        except ValueError:
            raise ValueError("truncated or damaged before its first message") from None
        if header.get(b"encryptor"):
            raise ValueError("the bag is encrypted; run `rosbag decrypt` on it")
        start, index = file.tell() + padding, _number(header.get(b"index_pos", b""))
        # The index's position stays zero until the recorder closes the file.
        return start, index if start <= index <= self.size else None

    def _parse(self, stream: BinaryIO) -> tuple[Chunk | Message | None, int]:
        header = _fields(read_counted(stream))
        (size,) = read_numbers(stream, "I")
        kind, start = header[b"op"], stream.tell()
        if kind == _MESSAGE:
            seconds, nanoseconds = struct.unpack("<II", header[b"time"])
            time = seconds * NS_PER_SECOND + nanoseconds
            return Message(_number(header[b"conn"]), time, Place(start, size)), start + size
        if kind == _CHUNK:
            compression = header[b"compression"].decode().replace("none", "")
            # A chunk's sizes stay zero until it is full. Its records run on to the end of the file.
            size = size or self.size - start
            unpacked_size = _number(header[b"size"]) or MAX_RECORD_BYTES
            return Chunk(start, size, compression, unpacked_size), start + size
        if kind == _CONNECTION:
            type_name = _fields(read_exactly(stream, size))[b"type"].decode()
            channel = Channel.named(header[b"topic"].decode(), type_name, is_ros1=True)
            self.channels[_number(header[b"conn"])] = channel
        elif kind == _CHUNK_INFO:
            self.chunk_starts.append(_number(header[b"chunk_pos"]))
        return None, start + size


def _fields(header: bytes) -> dict[bytes, bytes]:
    stream, fields = BytesIO(header), {}
    while stream.tell() < len(header):
        name, value = read_counted(stream).split(b"=", 1)
        fields[name] = value
    return fields


def _number(field: bytes) -> int:
    return int.from_bytes(field, "little")
