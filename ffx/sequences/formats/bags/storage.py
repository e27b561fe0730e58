"""What the three kinds of bag file have in common, and their compression."""

import bz2
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import lz4.frame  # type: ignore[import-untyped]

from ffx.core.files import MAX_FILE_BYTES

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

#: The most bytes that a chunk or a message may have. Recorders make chunks of about 1 MB.
MAX_RECORD_BYTES = MAX_FILE_BYTES
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
#: A compressed file is unpacked in pieces of this many bytes, which is zstd's largest block.
_PIECE_BYTES = 2**17
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "bz2": bz2.BZ2Decompressor,
    "lz4": lz4.frame.LZ4FrameDecompressor,
    "zstd": zstd.ZstdDecompressor,
}


class Channel(NamedTuple):
    """A topic, with its messages' type as ROS 2 spells it, and whether ROS 1 serialised them."""

    topic: str
    type: str
    is_ros1: bool

    @classmethod
    def named(cls, topic: str, type_name: str, is_ros1: bool) -> "Channel":
        type_name = type_name.replace("tf/tfMessage", "tf2_msgs/TFMessage")  # its earlier name
        package, *_, name = f"{type_name}/{type_name}".split("/")
        return cls("/" + topic.strip("/"), f"{package}/msg/{name}", is_ros1)


class Storage(Protocol):
    """One open file of a bag. Opening it raises ValueError if nothing in it can be read."""

    def scan(self, report: Callable[[str], None]) -> Iterator[tuple[Channel, int, Any]]:
        """Yields each whole message's channel, time of recording in nanoseconds, and place.

        `report` gets the rest of a sentence about the file for each fault, such as "is truncated".
        """

    def read(self, place: Any, limit: int = MAX_RECORD_BYTES) -> bytes:
        """Returns a message's first `limit` bytes. Raises ValueError if it is damaged."""

    def close(self) -> None:
        """Closes the file."""


def decompress(data: bytes, method: str, limit: int = MAX_RECORD_BYTES) -> bytes:
    """Unpacks at most `limit` bytes. Data that is cut short gives what it holds."""
    if method not in _DECOMPRESSORS:
        raise ValueError(f"the compression {method!r} is not one of {', '.join(_DECOMPRESSORS)}")
    try:
        return _DECOMPRESSORS[method]().decompress(data, max_length=min(limit, MAX_RECORD_BYTES))
    except (OSError, RuntimeError, zstd.ZstdError) as error:
        raise ValueError(f"the {method} data is damaged ({error})") from None


def unpack_file(source: Path, target: Path) -> bool:
    """Unpacks a zstd file as far as it is sound, and returns whether that was to its end."""
    with zstd.open(source) as packed, target.open("wb") as unpacked:
        try:
            while piece := packed.read1(_PIECE_BYTES):
                unpacked.write(piece)
        except (EOFError, zstd.ZstdError):
            return False
    return True
