"""Makes training examples ahead of time, in processes that use only the CPU.

Threads would not do: much of an example's time is Python's, and so is much of a step's.
"""

import gc
import os
import pickle
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import cv2
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, Dataset

from ffx.core.launcher import local_world_size

#: How many examples each worker makes ahead. More hides a slow example better.
_EXAMPLES_AHEAD = 6
#: The cores that are left to the training process, and the most workers for one GPU.
_OWN_CORES, _MAX_WORKERS = 2, 32
#: The shared memory that a worker's examples may need. A round value.
_SHARED_BYTES_PER_WORKER = 2**27
#: Each packed tensor starts at a multiple of so many bytes, which suits every type.
_ALIGNMENT = 16


def default_workers(device: torch.device) -> int:
    """Zero for the CPU, which training keeps busy. A container may have little shared memory."""
    if device.type != "cuda":
        return 0
    processes = local_world_size()
    cores = max(len(os.sched_getaffinity(0)) // processes - _OWN_CORES, 1)
    shared_bytes = shutil.disk_usage("/dev/shm").free // processes
    return min(cores, shared_bytes // _SHARED_BYTES_PER_WORKER, _MAX_WORKERS)


def made_ahead(
    make: Callable[[int], Any], indices: Iterable[int], workers: int, device: torch.device
) -> Iterator[Any]:
    """Yields `make` of each index in turn, with the tensors of its tuples on the device."""
    loader = DataLoader(
        _Packing(make),
        batch_size=None,
        sampler=indices,
        num_workers=workers,
        collate_fn=lambda example: example,
        pin_memory=device.type == "cuda",
        # A worker must not collect the GPU tensors that it inherits, since it has no CUDA context.
        worker_init_fn=lambda _: gc.freeze(),
        multiprocessing_context="fork",
        generator=torch.Generator(),  # leaves the caller's random numbers alone
        prefetch_factor=_EXAMPLES_AHEAD,
    )
    # OpenCV's threads do not survive a fork.
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        # The loader pins memory for the current GPU, and would open a context on the first one.
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            examples = iter(loader)
    finally:
        cv2.setNumThreads(threads)
    for example in examples:
        if isinstance(example, Exception):
            raise example
        layout, memory = example
        yield _unpacked(pickle.loads(layout), memory.to(device, non_blocking=True))


@dataclass(frozen=True)
class _Slot:
    """Where a tensor lies among an example's bytes."""

    start: int
    shape: torch.Size
    dtype: torch.dtype

    def view_of(self, memory: Tensor) -> Tensor:
        end = self.start + self.shape.numel() * self.dtype.itemsize
        return memory[self.start : end].view(self.dtype).view(self.shape)


class _Packing(Dataset[Any]):
    """Packs each example's tensors into one, since passing a tensor on has a fixed cost."""

    def __init__(self, make: Callable[[int], Any]) -> None:
        self.make = make

    def __getitem__(self, index: int) -> Any:
        try:
            example = self.make(index)
        except (ValueError, OSError) as error:
            return error  # the loader would put a traceback into the message
        placed: list[tuple[_Slot, Tensor]] = []
        size = 0

        def place(tensor: Tensor) -> _Slot:
            nonlocal size
            slot = _Slot(size, tensor.shape, tensor.dtype)
            size += tensor.nbytes + -tensor.nbytes % _ALIGNMENT
            placed.append((slot, tensor))
            return slot

        # Any other tensors go by value. In shared memory, each would keep a file open.
        layout = pickle.dumps(tree_map_only(Tensor, place, example))
        memory = torch.empty(size, dtype=torch.uint8)
        for slot, tensor in placed:
            slot.view_of(memory).copy_(tensor)
        return layout, memory


def _unpacked(layout: Any, memory: Tensor) -> Any:
    # A copy on the CPU frees the shared memory, and the file that it keeps open.
    memory = memory.clone() if memory.is_cpu else memory
    return tree_map_only(_Slot, lambda slot: slot.view_of(memory), layout)
