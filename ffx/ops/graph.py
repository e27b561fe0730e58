"""Records a function of tensors as a CUDA graph, which launches all of its kernels at once."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from ffx.ops.backends import REFERENCE, backend_for

#: PyTorch allows one capture at a time in a process.
_capture_lock = threading.Lock()
#: For each GPU, the CUDA streams whose graphs are gone, for later captures to use again.
_idle_streams: dict[torch.device, list[torch.cuda.Stream]] = defaultdict(list)


def reading_waits(device: torch.device) -> bool:
    """Whether reading a tensor on the host stalls until the device has caught up."""
    return device.type == "cuda"


def can_record(device: torch.device) -> bool:
    """The reference ops copy from the host, which a graph cannot record."""
    return reading_waits(device) and backend_for(device) != REFERENCE


def constants(values: Sequence[float], like: Tensor) -> Tensor:
    """`like.new_tensor(values)`, without the copy from the host."""
    if like.is_cpu:
        return like.new_tensor(values)
    return torch.stack([like.new_full((), value) for value in values])


def replayed(function: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    """The function, as a `Graph` from its first call on if the device has graphs.

    Its arguments must keep their shapes, and it must change nothing but its results.
    """
    graph: Graph | None = None

    def call(*arguments: Any) -> Any:
        nonlocal graph
        if not can_record(device):
            return function(*arguments)
        graph = graph or Graph(function, arguments, device)
        return graph(arguments)

    return call


class Graph:
    """A function of tensors as a CUDA graph. It owns its inputs, outputs and intermediates."""

    def __init__(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], device: torch.device
    ) -> None:
        self._inputs = tree_map_only(Tensor, Tensor.clone, arguments)
        # Autocast frees its cached weights when the caller leaves it, so the graph casts its own.
        autocasting = torch.is_autocast_enabled(device.type)
        with torch.autocast(device.type, enabled=autocasting, cache_enabled=False):
            self._outputs, self._replay = _capture(lambda: function(*self._inputs), device)

    def __call__(self, arguments: tuple[Any, ...]) -> Any:
        _copy_tensors(tree_leaves(self._inputs), tree_leaves(arguments))
        self._replay()
        outputs, structure = tree_flatten(self._outputs)
        results = [torch.empty_like(o) if isinstance(o, Tensor) else o for o in outputs]
        _copy_tensors(results, outputs)
        return tree_unflatten(results, structure)


def _copy_tensors(targets: list[Any], sources: list[Any]) -> None:
    """Copies all tensors of one type in a single launch, and passes over other values."""
    by_type: dict[torch.dtype, tuple[list[Tensor], list[Tensor]]] = defaultdict(lambda: ([], []))
    for target, source in zip(targets, sources, strict=True):
        if isinstance(target, Tensor):
            by_type[target.dtype][0].append(target)
            by_type[target.dtype][1].append(source)
    for lists in by_type.values():
        torch._foreach_copy_(*lists)


def _capture(call: Callable[[], Any], device: torch.device) -> tuple[Any, Callable[[], None]]:
    """The outputs of `call`, and a function that computes them again in place.

    cuBLAS keeps a workspace for each CUDA stream, so streams are reused. But two live graphs
    must not share one: deleting either would free the workspace of both (pytorch#193402).
    """
    # The device comes first: restoring a stream of GPU 0 would open a context there.
    with _capture_lock, torch.cuda.device(device):
        idle = _idle_streams[device]
        graph, side = torch.cuda.CUDAGraph(), idle.pop() if idle else torch.cuda.Stream(device)

        def replay() -> None:
            graph.replay()

        def release() -> None:
            graph.reset()
            idle.append(side)

        weakref.finalize(replay, release)
        side.wait_stream(torch.cuda.current_stream(device))
        # This also restores the caller's stream if the capture fails, which torch's graph does not.
        with torch.cuda.stream(side):
            # Libraries set themselves up on a stream's first use, which a graph cannot record.
            call()
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                return call(), replay
