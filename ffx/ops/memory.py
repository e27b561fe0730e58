"""Memory for the kernels' results and scratch.

PyTorch caches GPU memory but not CPU memory, and touching fresh pages can cost as much as running
a kernel. So on the CPU, scratch is kept for each thread, and results can come from a `Pool`.
"""

import math
import threading
import weakref
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ffx.ops.backends import native

#: Linux's transparent huge page on x86-64.
_HUGE_PAGE_BYTES = 2**21
#: The longest axis that a kernel takes: `kMaxPixels` in csrc/core/arguments.h.
_MAX_AXIS_LENGTH = 2**28
#: glibc's default threshold for mapping fresh pages. Below it, malloc reuses memory by itself.
_MIN_POOLED_BYTES = 2**17
#: Larger buffers are not kept. A round value that bounds the memory held between calls.
_MAX_KEPT_BYTES = 2**27
#: A cache line, which is also how PyTorch aligns its own CPU tensors.
_ALIGNMENT_BYTES = 64
#: A new block is a sixteenth larger than asked for, so that a slightly larger result still fits.
_HEADROOM_DIVISOR = 16

_NBYTES = attrgetter("nbytes")
_thread_scratch = threading.local()


class Buffer(NamedTuple):
    """The shape and type of a tensor for a kernel to fill."""

    shape: tuple[int, ...]
    dtype: torch.dtype = torch.float32

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def allocate(self, like: Tensor) -> Tensor:
        """An uninitialised tensor on the device of `like`."""
        return like.new_empty(self.shape, dtype=self.dtype)

    def allocate_for_kernel(self, like: Tensor) -> Tensor:
        """The same, from the current pool if there is one.

        Otherwise a large one goes on huge pages, which are quicker to touch and to reach at random.
        """
        if self.shape and not 0 <= min(self.shape) <= max(self.shape) <= _MAX_AXIS_LENGTH:
            raise ValueError(
                f"sizes must be from 0 to 2^28, but a result's are {tuple(self.shape)}"
            )
        pool, size = _pool.get(), self.bytes
        if pool and like.is_cpu and _MIN_POOLED_BYTES <= size <= _MAX_KEPT_BYTES:
            return self._view_of(pool.take(size))
        tensor = self.allocate(like)
        if size > 2 * _HUGE_PAGE_BYTES and tensor.is_cpu:
            native.prefer_huge_pages(tensor.data_ptr(), size)
        return tensor

    def borrow(self, key: str, like: Tensor) -> Tensor:
        """Scratch memory, which is valid until this thread next borrows under the same key."""
        if not (like.is_cpu and 0 <= self.bytes <= _MAX_KEPT_BYTES):
            return self.allocate_for_kernel(like)
        kept = vars(_thread_scratch)
        if key not in kept or len(kept[key]) < self.bytes:
            with reusing(None):
                kept[key] = Buffer((self.bytes,), torch.uint8).allocate_for_kernel(like)
        return self._view_of(kept[key][: self.bytes])

    def _view_of(self, memory: Tensor) -> Tensor:
        return memory.view(self.dtype).view(self.shape)


class _Block:
    """Memory that a pool lends to one tensor at a time.

    Each loan is a new NumPy view of it. `torch.from_numpy` makes the tensor's storage keep that
    view alive, and whatever shares the tensor's memory keeps the storage alive. So the block is
    free exactly when a weak reference to the view is dead.
    """

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.used_since_trim = False
        memory = np.empty(nbytes, np.uint8)
        self._memory = memory[-memory.ctypes.data % _ALIGNMENT_BYTES :]
        self._loan: weakref.ref[NDArray[np.uint8]] | None = None

    def is_free(self) -> bool:
        return self._loan is None or self._loan() is None

    def lend(self, size: int) -> Tensor:
        view = self._memory[:size]
        self._loan, self.used_since_trim = weakref.ref(view), True
        return torch.from_numpy(view)


class Pool:
    """Blocks of CPU memory that are handed out again once no tensor uses them."""

    def __init__(self) -> None:
        self._blocks: list[_Block] = []  # from the smallest up

    def __reduce__(self) -> tuple[type["Pool"], tuple[()]]:
        """A copy starts empty, since loans belong to the original's tensors."""
        return Pool, ()

    def take(self, size: int) -> Tensor:
        """`size` uninitialised bytes, from the smallest free block that is not twice too large."""
        needed = size + _ALIGNMENT_BYTES
        first = bisect_left(self._blocks, needed, key=_NBYTES)
        for block in self._blocks[first : bisect_right(self._blocks, 2 * size, key=_NBYTES)]:
            if block.is_free():
                return block.lend(size)
        block = _Block(max(needed, size + size // _HEADROOM_DIVISOR))
        insort(self._blocks, block, key=_NBYTES)
        return block.lend(size)

    def trim(self) -> None:
        """Lets go of the blocks that were not lent since the last trim."""
        self._blocks = [block for block in self._blocks if block.used_since_trim]
        for block in self._blocks:
            block.used_since_trim = False


_pool: ContextVar[Pool | None] = ContextVar("ffx_pool", default=None)


@contextmanager
def reusing(pool: Pool | None) -> Iterator[None]:
    """Makes the results of this thread's CPU ops come from a pool, and trims it afterwards."""
    token = _pool.set(pool)
    try:
        yield
    finally:
        _pool.reset(token)
        if pool:
            pool.trim()


@contextmanager
def recycling() -> Iterator[None]:
    """Lets a long run of ops reuse each other's results, if they have no pool yet."""
    if _pool.get():
        yield
    else:
        with reusing(Pool()):
            yield
