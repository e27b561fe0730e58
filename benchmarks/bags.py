"""Reads a large synthetic ROS bag in each storage: the time, the memory, and what a cut costs.

Each moment has two 1280×720 grey images and 30 small messages. The bags go to a temporary folder.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from rosbags import rosbag1, rosbag2

from ffx.sequences import Sequence, SequenceWarning
from ffx.sequences.formats.bags.messages import IMAGE, typestore

WIDTH, HEIGHT, PERIOD_NS, STRING = 1280, 720, 50_000_000, "std_msgs/msg/String"


def write(folder: Path, storage: str, pairs: int) -> None:
    is_ros1 = storage == "bag"
    store, pixels = typestore(is_ros1), np.full(WIDTH * HEIGHT, 7, np.uint8)
    serialise = store.serialize_ros1 if is_ros1 else store.serialize_cdr
    plugin = rosbag2.StoragePlugin["MCAP" if storage == "mcap" else "SQLITE3"]
    with (
        rosbag1.Writer(folder / "large.bag")
        if is_ros1
        else rosbag2.Writer(folder / "large", version=8, storage_plugin=plugin)
    ) as writer:
        cameras = [writer.add_connection(f"/cam{n}/image", IMAGE, typestore=store) for n in (0, 1)]
        log = writer.add_connection("/log", STRING, typestore=store)
        small = serialise(store.types[STRING]("x" * 300), STRING)
        for now in range(PERIOD_NS, (pairs + 1) * PERIOD_NS, PERIOD_NS):
            stamp = store.types["builtin_interfaces/msg/Time"](*divmod(now, 10**9))
            header = store.types["std_msgs/msg/Header"](*[0] * is_ros1, stamp, "")
            image = store.types[IMAGE](header, HEIGHT, WIDTH, "mono8", 0, WIDTH, pixels)
            for camera in cameras:
                writer.write(camera, now, serialise(image, IMAGE))
            for _ in range(30):
                writer.write(log, now, small)


def read(folder: Path, storage: str) -> None:
    def peak_megabytes() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3  # Linux counts kilobytes

    warnings.simplefilter("ignore", SequenceWarning)
    (file,) = folder.rglob(f"*.{storage}")
    size, before, start = file.stat().st_size, peak_megabytes(), time.perf_counter()
    sequence = Sequence.open(file)
    opened = time.perf_counter()
    count = sum(1 for _ in sequence)
    each, growth = (time.perf_counter() - opened) / count, peak_megabytes() - before
    os.truncate(file, size // 2)
    kept = sum(1 for _ in Sequence.open(file))
    print(
        f"{storage}: {size / 1e9:.1f} GB, {count} pairs; opened in {opened - start:.2f} s; "
        f"{1000 * each:.1f} ms a pair; memory grew by {growth:.0f} MB; "
        f"its first half gives {kept} pairs"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=2000)
    pairs = parser.parse_args().pairs
    for storage in ("bag", "db3", "mcap"):
        with tempfile.TemporaryDirectory() as folder:
            # Each step has a process of its own, so that the peak of memory is its own too.
            for step, rest in ((write, (pairs,)), (read, ())):
                arguments = (Path(folder), storage, *rest)
                process = multiprocessing.Process(target=step, args=arguments)
                process.start()
                process.join()
