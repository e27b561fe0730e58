"""Reading and writing beside the computation, a few frames at a time so that memory stays flat."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")

#: The frames that may wait between two threads. One would do if all frames took equally long.
_QUEUE_LENGTH = 2


def read_ahead(read: Callable[[A], B], items: Iterable[A]) -> Generator[B]:
    """Like `map`, but one other thread calls `read`, in order and a little ahead of the caller."""
    pool = ThreadPoolExecutor(1, "ffx-reader")
    pending: deque[Future[B]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(read, item))
            if len(pending) > _QUEUE_LENGTH:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def writing_behind() -> Iterator[Callable[[Callable[[], None]], None]]:
    """Yields a function that queues a job, which one other thread then runs.

    A job's error is raised by a later call, or at the end of the block. Queued jobs are finished
    even if the block is interrupted, so that no computed frame is lost.
    """
    pending: deque[Future[None]] = deque()
    with ThreadPoolExecutor(1, "ffx-writer") as pool:

        def submit(job: Callable[[], None]) -> None:
            pending.append(pool.submit(job))
            if len(pending) > _QUEUE_LENGTH:
                pending.popleft().result()

        yield submit
        for job in pending:
            job.result()
