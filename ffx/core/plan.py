"""A stream's plan: what the host decided on earlier frames, so that it need not read later ones.

Reading a tensor on the host waits for the device, and a CUDA graph cannot record it. So code that
needs a Python value from a tensor asks a `Plan` for it by name. The plan reads it on the first
frame, and on later frames only checks, on the device, that it is still valid.
"""

import copy
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar

from torch import Tensor

T = TypeVar("T")
P = ParamSpec("P")


class MissingDecisionError(LookupError):
    """A deferred frame needs a decision that its plan does not have."""


class Plan:
    """The decisions and the device constants of one stream.

    Attributes:
        headroom: whether decisions should leave room for the scene to change.
        is_deferred: whether this frame must read nothing from the device.
        checks: in a deferred frame, a 0-d bool for each decision so far: whether it is still valid.
    """

    def __init__(self, headroom: bool = False) -> None:
        self.headroom = headroom
        self._decisions: dict[str, Any] = {}
        self._constants: dict[Hashable, Any] = {}
        self._prefix = ""
        self.start_frame()

    def start_frame(self, deferred: bool = False) -> None:
        """Call this before each frame.

        Args:
            deferred: whether to collect the checks in `checks`, and read nothing from the device.
                Otherwise each is read at once, and a decision that fails its check is made again.
        """
        self.is_deferred = deferred
        self._used: set[str] = set()
        self.checks: list[Tensor] = []

    def decide(
        self, name: str, choose: Callable[[], T], is_valid: Callable[[T], Tensor] | None = None
    ) -> T:
        """The decision of this name, from an earlier frame if it is still valid.

        Whenever a decision is made, all that this frame has not yet used are forgotten, because
        they may rest on the old value.

        Args:
            choose: makes the decision. It may read tensors, and must not use the plan.
            is_valid: checks an earlier decision against this frame, without reading a tensor, and
                gives a 0-d bool. Without it, the decision is always valid.

        Raises:
            RuntimeError: if this frame has already used the name. See `scope`.
            MissingDecisionError: if the frame is deferred, and no earlier one made the decision.
        """
        name = self._prefix + name
        if name in self._used:
            raise RuntimeError(f"the decision {name!r} was asked for twice in one frame")
        self._used.add(name)

        if name in self._decisions:
            earlier: T = self._decisions[name]
            if is_valid is None:
                return earlier
            if self.is_deferred:
                self.checks.append(is_valid(earlier))
                return earlier
            if is_valid(earlier):
                return earlier
        elif self.is_deferred:
            raise MissingDecisionError(name)

        for unused in self._decisions.keys() - self._used:
            del self._decisions[unused]
        self._decisions[name] = chosen = choose()
        return chosen

    def branch(self, name: str, condition: Tensor) -> bool:
        """A 0-d bool as a decision, for use in an `if`."""
        return self.decide(
            name, lambda: bool(condition), lambda taken: condition if taken else ~condition
        )

    def constant(self, make: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """`make(*args, **kwargs)`, computed once. It must depend only on its hashable arguments.

        This is for tables that are copied from the host, which a CUDA graph cannot record. The
        graph refers to their memory, so the plan keeps them alive, as a bounded cache would not.
        """
        key = make, args, *kwargs.items()
        if key not in self._constants:
            self._constants[key] = make(*args, **kwargs)
        value: T = self._constants[key]
        return value

    def scope(self, name: str) -> "Plan":
        """This frame's plan with separate names, for a stage that runs twice on different data."""
        scoped = copy.copy(self)
        scoped._prefix += f"{name}: "
        return scoped


class _NoPlan(Plan):
    def decide(
        self, name: str, choose: Callable[[], T], is_valid: Callable[[T], Tensor] | None = None
    ) -> T:
        return choose()

    def constant(self, make: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return make(*args, **kwargs)


#: For work outside a stream, such as a search on the host. It decides afresh and keeps nothing.
NO_PLAN: Plan = _NoPlan()
