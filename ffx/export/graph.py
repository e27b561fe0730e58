"""An ONNX graph under construction, in the types that TensorRT computes in."""

import hashlib
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

#: The first with `ScatterElements` by maximum, and within those that TensorRT 10 reads.
_OPSET, _IR_VERSION = 18, 8
_STORED_TYPES = {
    torch.bool: TensorProto.BOOL,
    torch.uint8: TensorProto.UINT8,
    torch.int32: TensorProto.INT32,
    torch.int64: TensorProto.INT64,
    torch.float32: TensorProto.FLOAT,
}


def working_type(dtype: torch.dtype) -> torch.dtype:
    """TensorRT has no float64, and takes uint8 only as an input or an output."""
    return {torch.uint8: torch.int32, torch.float64: torch.float32}.get(dtype, dtype)


class Graph:
    """Nodes and constants. Each value is known by its name."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        #: What the tracer has found each kind of call to give.
        self.shapes: dict[Any, Any] = {}
        self._constants: dict[Any, tuple[str, Tensor]] = {}
        self._names = (f"v{number}" for number in count())

    def new_name(self) -> str:
        return next(self._names)

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.node_with_outputs(kind, inputs, 1, **attributes)[0]

    def node_with_outputs(
        self, kind: str, inputs: Sequence[str], outputs: int, **attributes: Any
    ) -> list[str]:
        names = [self.new_name() for _ in range(outputs)]
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names

    def constant(self, tensor: Tensor) -> str:
        """An expanded tensor is stored without its repeats."""
        compact = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]
        values = compact.detach().to(working_type(tensor.dtype), copy=True).contiguous()
        key = values.dtype, values.shape, hashlib.sha1(values.numpy().data).digest()
        if key not in self._constants:
            self._constants[key] = self.new_name(), values
        name = self._constants[key][0]
        return (
            name
            if values.shape == tensor.shape
            else self.node("Expand", name, self.ints(*tensor.shape))
        )

    def ints(self, *values: int) -> str:
        if values not in self._constants:
            self._constants[values] = self.new_name(), torch.tensor(values, dtype=torch.int64)
        return self._constants[values][0]

    def cast(self, name: str, dtype: torch.dtype) -> str:
        return self.node("Cast", name, to=_STORED_TYPES[working_type(dtype)])

    def model(
        self, inputs: dict[str, Tensor], outputs: Mapping[str, tuple[str, Tensor]]
    ) -> onnx.ModelProto:
        """The model of just what the outputs need. The tensors give shapes and types."""
        self.nodes += [
            helper.make_node("Identity", [own], [name]) for name, (own, _) in outputs.items()
        ]
        needed, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(_inputs_of(node))
        constants = [
            numpy_helper.from_array(values.numpy(), name)
            for name, values in self._constants.values()
            if name in needed
        ]
        ends = inputs, {name: like for name, (_, like) in outputs.items()}
        described = ([describe(name, t.dtype, t.shape) for name, t in end.items()] for end in ends)
        graph = helper.make_graph(nodes[::-1], "ffx", next(described), next(described), constants)
        opsets = [helper.make_opsetid("", _OPSET)]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="ffx"
        )


def describe(name: str, dtype: torch.dtype, shape: Sequence[int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _STORED_TYPES[dtype], list(shape))


def _inputs_of(node: onnx.NodeProto) -> list[str]:
    """With those that a loop's body takes from around it."""
    inner = (own for attribute in node.attribute for own in attribute.g.node)
    return [*node.input, *(name for own in inner for name in _inputs_of(own))]
