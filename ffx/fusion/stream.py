"""Runs the pipeline frame after frame under one plan, and on CUDA as a graph."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ffx.core.plan import MissingDecisionError, Plan
from ffx.ops.backends import REFERENCE, backend_for
from ffx.ops.memory import Pool, reusing

Result = TypeVar("Result")
#: One frame's work, from its inputs, the state that the last frame left, and the plan.
Step = Callable[[Any, Any, Plan], Result]

#: PyTorch allows one capture at a time in a process.
_capture_lock = threading.Lock()
#: For each GPU, the CUDA streams whose graphs are gone, for later captures to use again.
_idle_streams: dict[torch.device, list[torch.cuda.Stream]] = defaultdict(list)


class Stream(Generic[Result]):
    """Keeps a step's plan, buffers and CUDA graph from one frame to the next.

    Args:
        wait: whether to see that the plan was valid, and redo the frame if not, before returning.
            Otherwise that is left to a later frame, once the device has got that far.
        capturable: whether the step reads tensors on the host only through its plan.
        pool: another stream's, if the two take turns and so can share their buffers.
    """

    def __init__(self, wait: bool, capturable: bool, pool: Pool | None = None) -> None:
        self.wait, self.capturable = wait, capturable
        self.pool, self._is_pool_shared = pool or Pool(), pool is not None
        self.reset()

    def reset(self) -> None:
        self._signature: Hashable = None
        self._new_plan(headroom=not self.wait)

    def _new_plan(self, headroom: bool) -> None:
        self._plan = Plan(headroom)
        self._graph: Graph | None = None
        self._pending: _PendingFlag | None = None

    def __call__(
        self, step: Step[Result], inputs: Any, state: Any, mode: Hashable
    ) -> tuple[Result, Tensor | None]:
        """The step's result; and, if the host does not know it yet, whether the plan was valid.

        A new plan is made when `mode` changes, or the type or shape of an input, or one of
        torch's modes that a graph depends on.
        """
        signature = mode, signature_of(inputs)
        try:
            if signature != self._signature:
                self.reset()
                self._signature = signature
                # A single frame would gain nothing from filling a pool.
                with reusing(self.pool if self._is_pool_shared else None):
                    return self._run_eagerly(step, inputs, state), None
            with reusing(self.pool):
                return self._next_frame(step, inputs, state, tree_leaves(inputs)[0].device)
        except BaseException:
            self.reset()
            raise

    def _next_frame(
        self, step: Step[Result], inputs: Any, state: Any, device: torch.device
    ) -> tuple[Result, Tensor | None]:
        # On the CPU, reading each check as it comes costs nothing and saves a second pass.
        if self.wait and not reading_waits(device):
            return self._run_eagerly(step, inputs, state), None

        if not (self._pending and self._pending.has_failed()):
            # A step that takes a path which the plan does not cover needs a new plan too.
            with suppress(MissingDecisionError):
                result, is_valid = self._run_deferred(step, inputs, state, device)
                if not self.wait:
                    if self._pending is None or self._pending.arrived:
                        self._pending = _PendingFlag(is_valid)
                    return result, is_valid
                if is_valid:
                    return result, None
        self._new_plan(headroom=True)
        return self._run_eagerly(step, inputs, state), None

    def _run_eagerly(self, step: Step[Result], inputs: Any, state: Any) -> Result:
        """Makes each decision that is missing or no longer valid, as the step comes to it."""
        self._plan.start_frame()
        return step(inputs, state, self._plan)

    def _run_deferred(
        self, step: Step[Result], inputs: Any, state: Any, device: torch.device
    ) -> tuple[Result, Tensor]:
        """Follows the plan without reading the device. Also gives whether all its checks passed."""
        plan = self._plan

        def checked(inputs: Any, state: Any) -> tuple[Result, Tensor]:
            plan.start_frame(deferred=True)
            result = step(inputs, state, plan)
            always = torch.ones((), dtype=torch.bool, device=device)
            return result, torch.stack([always, *plan.checks]).all()

        # The reference ops copy from the host, which a graph cannot record.
        if not (self.capturable and reading_waits(device)) or backend_for(device) == REFERENCE:
            return checked(inputs, state)
        if self._graph is None:
            self._graph = Graph(checked, (inputs, state), device)
        return self._graph((inputs, state))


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
        for own, given in zip(tree_leaves(self._inputs), tree_leaves(arguments), strict=True):
            if isinstance(own, Tensor):
                own.copy_(given)
        self._replay()
        return tree_map_only(Tensor, Tensor.clone, self._outputs)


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


def signature_of(inputs: Any) -> Hashable:
    """What a plan depends on: the inputs' shapes, types and devices, and torch's modes."""
    tensors = tree_leaves(inputs)
    layouts = (None if t is None else (t.shape, t.dtype, t.device) for t in tensors)
    return _torch_modes(tensors[0].device), *layouts


def _torch_modes(device: torch.device) -> Hashable:
    """A graph keeps the precision that it recorded, and inputs made in inference mode."""
    autocasting = torch.is_autocast_enabled(device.type)
    return torch.is_inference_mode_enabled(), autocasting and torch.get_autocast_dtype(device.type)


def reading_waits(device: torch.device) -> bool:
    """Whether reading a tensor on the host stalls until the device has caught up."""
    return device.type == "cuda"


class _PendingFlag:
    """A 0-d bool that is being copied to the host, and can be polled without waiting."""

    def __init__(self, flag: Tensor) -> None:
        self._flag = flag.to("cpu", non_blocking=flag.is_cuda)
        self._event = (
            torch.cuda.current_stream(flag.device).record_event() if flag.is_cuda else None
        )
        self.arrived = False

    def has_failed(self) -> bool:
        """Whether the flag has arrived, and is false."""
        self.arrived = self._event is None or self._event.query()
        return self.arrived and not self._flag
