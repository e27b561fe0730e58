"""ROS 1 and ROS 2 bags.

`rosbags` decodes the messages and writes bags. Its readers refuse a bag that was cut short, and
cannot fetch one message by its place, so `ros1`, `mcap` and `sqlite` read the files themselves.
"""

from pathlib import Path

from ffx.sequences.formats.bags.parts import is_bag
from ffx.sequences.recording import Format, Options, Recording


def _read(path: Path, options: Options) -> Recording:
    try:
        from ffx.sequences.formats.bags.reading import read_bag
    except ModuleNotFoundError as error:
        raise ImportError(
            f'{path}: ROS bags need {error.name}: pip install ".[ros]" from ffx\'s source'
        ) from None
    return read_bag(path, options)


FORMAT = Format("a ROS bag", is_bag, _read)
