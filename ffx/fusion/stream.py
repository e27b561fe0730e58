"""Runs the pipeline frame after frame under one plan, and on CUDA as a graph."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from ffx.core.plan import MissingDecisionError, Plan
from ffx.ops.graph import Graph, can_record, reading_waits
from ffx.ops.memory import Pool, reusing

Result = TypeVar("Result")
#: One frame's work, from its inputs, the state that the last frame left, and the plan.
Step = Callable[[Any, Any, Plan], Result]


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

        if not (self.capturable and can_record(device)):
            return checked(inputs, state)
        if self._graph is None:
            self._graph = Graph(checked, (inputs, state), device)
        return self._graph((inputs, state))


def signature_of(inputs: Any) -> Hashable:
    """What a plan depends on: the inputs' shapes, types and devices, and torch's modes."""
    tensors = tree_leaves(inputs)
    layouts = (None if t is None else (t.shape, t.dtype, t.device) for t in tensors)
    return _torch_modes(tensors[0].device), *layouts


def _torch_modes(device: torch.device) -> Hashable:
    """A graph keeps the precision that it recorded, and inputs made in inference mode."""
    autocasting = torch.is_autocast_enabled(device.type)
    return torch.is_inference_mode_enabled(), autocasting and torch.get_autocast_dtype(device.type)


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
