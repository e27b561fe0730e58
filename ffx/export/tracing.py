"""Records what PyTorch code does to its inputs, as an ONNX graph.

The inputs are tensors without data, so tracing takes little time and no memory. Whatever does not
depend on them is computed as usual, and becomes a constant. Unlike torch's exporter, this needs no
compiler, and chooses each ONNX operator itself.
"""

from collections.abc import Callable, Sequence
from typing import Any

import onnx
import torch
from onnx import helper
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only

from ffx.export.composites import COMPOSITES, put_back
from ffx.export.graph import Graph, describe, working_type
from ffx.export.operators import OPERATORS, Call
from ffx.ops.registry import REFERENCES

Operator = torch._ops.OpOverload


class Traced(Tensor):
    """A tensor that stands for a value of a graph.

    ONNX has no writing in place. So a write gives the tensor a new value, and if it is a view, its
    base too. A view is made again when it is next read, if its base has changed.

    Attributes:
        like: an empty tensor of its shape, strides and type.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    graph: Graph
    like: Tensor
    _name: str
    #: For a view: its base, the operator and arguments that made it, and the base's value then.
    _origin: tuple["Traced", Operator, tuple[Any, ...], str] | None

    def __new__(cls, graph: Graph, name: str, like: Tensor) -> "Traced":
        self = Tensor._make_wrapper_subclass(cls, like.shape, like.stride(), dtype=like.dtype)
        self.graph, self._name, self.like, self._origin = graph, name, like, None
        return self

    @property
    def value(self) -> str:
        if self._origin:
            base, operator, arguments, seen = self._origin
            if base.value != seen:
                self._name = operator(base, *arguments).value
                self._origin = base, operator, arguments, base.value
        return self._name

    def write(self, new: Tensor) -> None:
        new = new.to(self.dtype).expand(self.shape)
        self._name = new.value if isinstance(new, Traced) else self.graph.constant(new)
        if self._origin:
            base, operator, arguments, _ = self._origin
            own = Traced(
                self.graph, self._name, torch.empty(self.shape, dtype=self.dtype, device="meta")
            )
            base.write(put_back(own, base, operator.overloadpacket.__name__, *arguments))
            self._origin = base, operator, arguments, base.value

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operator: Operator, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = operator.overloadpacket.__name__, kwargs or {}
        if operator.namespace == "ffx":
            return REFERENCES[name](*args, **kwargs)
        if operator._schema.is_mutable:
            if not isinstance(args[0], Traced):
                raise NotImplementedError(f"{operator} writes a traced value into a constant")
            functional = getattr(torch.ops.aten, name.rstrip("_"))
            args[0].write(functional(*args, **kwargs))
            return args[0]
        if name in COMPOSITES:
            return COMPOSITES[name](*args, **kwargs)
        if name in OPERATORS:
            return _record(operator, args, kwargs)
        if (result := operator.decompose(*args, **kwargs)) is NotImplemented:
            raise NotImplementedError(f"{operator} cannot be exported")
        return result

    def record_scan(
        self,
        advance: Callable[..., Any],
        state: Tensor,
        axis: int,
        order: range,
        *sequences: Tensor,
    ) -> Tensor:
        """A reference's loop along an axis of this tensor and the `sequences`, as one `Loop`."""
        graph, outer = self.graph, self.graph.nodes
        first = state.value if isinstance(state, Traced) else graph.constant(state)
        parts = [part.value for part in (self, *sequences) if isinstance(part, Traced)]
        graph.nodes = []
        step, running, before = (graph.new_name() for _ in range(3))
        index = graph.node("Gather", graph.ints(*order), step)
        items = [
            Traced(graph, graph.node("Gather", name, index, axis=axis), _meta(part).select(axis, 0))
            for name, part in zip(parts, (self, *sequences), strict=True)
        ]
        after, result = advance(Traced(graph, before, _meta(state)), *items)
        counter, flag = describe(step, torch.int64, ()), describe(running, torch.bool, ())
        ends = [describe(t.value, working_type(t.dtype), t.shape) for t in (after, result)]
        ends.insert(0, describe(graph.node("Identity", running), torch.bool, ()))
        starts = [counter, flag, describe(before, working_type(state.dtype), state.shape)]
        body = helper.make_graph(graph.nodes, graph.new_name(), starts, ends)
        graph.nodes = outer
        inputs = graph.constant(torch.tensor(len(order))), "", first
        stacked = graph.node_with_outputs("Loop", inputs, 2, body=body)[1]
        return Traced(graph, stacked, result.like.new_empty(len(order), *result.shape))


def trace(
    function: Callable[..., Sequence[Tensor]], inputs: dict[str, Tensor], outputs: Sequence[str]
) -> onnx.ModelProto:
    """The graph of a function, for inputs of these names, shapes and types."""
    graph = Graph()
    traced = [Traced(graph, graph.cast(name, t.dtype), _meta(t)) for name, t in inputs.items()]
    with torch.no_grad():
        results = function(*traced)
    named = {
        name: (t.value, t)
        for name, t in zip(outputs, results, strict=True)
        if isinstance(t, Traced)
    }
    return graph.model(inputs, named)


def _meta(tensor: Tensor) -> Tensor:
    if isinstance(tensor, Traced):
        return tensor.like
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _record(operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    leaves, _ = tree_flatten((args, kwargs))
    graph = next(leaf.graph for leaf in leaves if isinstance(leaf, Traced))
    # Torch is slow to work out a result's shape, and most calls repeat an earlier one.
    key = (
        operator,
        *(
            (v.shape, v.stride(), v.dtype) if isinstance(v, Tensor) else (type(v), v)
            for v in leaves
        ),
    )
    if key not in graph.shapes:
        meta_args, meta_kwargs = tree_map_only(Tensor, _meta, (args, kwargs))
        meta_kwargs.pop("device", None)
        graph.shapes[key] = operator(*meta_args, **meta_kwargs)
    like = graph.shapes[key]
    names = OPERATORS[operator.overloadpacket.__name__](Call(graph, like), *args, **kwargs)
    if not isinstance(like, Tensor):
        return tuple(Traced(graph, *pair) for pair in zip(names, like, strict=True))
    result = Traced(graph, names, like)
    if operator.is_view:
        result._origin = args[0], operator, args[1:], args[0].value
    return result
