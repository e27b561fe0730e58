"""Times contenders side by side, and prints the result as a table."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from ffx import ops


@dataclass(frozen=True)
class Row:
    job: str
    ffx_ms: float
    peer: str
    peer_ms: float
    note: str = ""


def on_reference(call: Callable[[], object]) -> object:
    with ops.use_backend("reference"):
        return call()


def once(call: Callable[[], object]) -> float:
    """The time that a call takes, in seconds."""
    start = time.perf_counter()
    call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def race(contenders: dict[str, Callable[[], object]], seconds: float) -> dict[str, float]:
    """Each one's median time in ms. They take turns, so that a busy moment costs them all."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(3):
        for name, call in contenders.items():
            # The last contender's idle threads spin for a while, and would slow this one.
            time.sleep(0.05)
            runs = min(max(round(seconds / 3 / len(contenders) / once(call)), 1), 100)
            times[name] += [once(call) for _ in range(runs)]
    return {name: 1000 * statistics.median(values) for name, values in times.items()}


def print_table(rows: list[Row]) -> None:
    print("| Job | ffx, ms | Peer | Peer, ms | Ratio | |\n|---|--:|---|--:|--:|---|")
    for row in rows:
        ratio = row.peer_ms / row.ffx_ms
        print(
            f"| {row.job} | {row.ffx_ms:.4g} | {row.peer} | {row.peer_ms:.4g} | {ratio:.3g}× "
            f"| {row.note} |"
        )
