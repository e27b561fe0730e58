"""Depth from a live stream. Replace `frames` with your own cameras, and the rig with `Rig.load`.

For recorded frames, iterate over `ffx.Sequence.open(path)`. `ffx.io.Viewer` shows the results.
"""

import sys
import time
from collections.abc import Iterator

from torch import Tensor

import ffx
from ffx import sim

rig = sim.make_rig((320, 240), focal=300)


def frames(count: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """A simulated room that comes nearer, through a floating lens that moves on every frame."""
    for index in range(count):
        snapshot = sim.capture(sim.room(1 / (1 + 0.02 * index)), rig, seed=index).snapshot
        yield snapshot.main, snapshot.wide, snapshot.tof


fuser = ffx.Fuser(rig, device="cpu")  # one for the whole stream
for main, wide, tof in frames(int(sys.argv[1]) if sys.argv[1:] else 20):
    start = time.perf_counter()
    result = fuser(main, wide, tof)
    ahead = float(result.depth[120, 160])
    print(f"{ahead:.2f} m ahead, from {result.source} in {time.perf_counter() - start:.3f} s")
