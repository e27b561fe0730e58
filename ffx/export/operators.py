"""The ONNX nodes for each of PyTorch's basic operators. All are on TensorRT's list."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ffx.export.graph import Graph, working_type


class Call(NamedTuple):
    """One call of an operator. `like` has the shape and type of its result, or of each result."""

    graph: Graph
    like: Any

    def name(self, value: Any, dtype: torch.dtype | None = None) -> str:
        """A tensor or a number as a value of the graph, converted to `dtype` if one is given."""
        if not hasattr(value, "graph"):
            return self.graph.constant(torch.as_tensor(value, dtype=dtype))
        is_same = dtype is None or working_type(dtype) == working_type(value.dtype)
        return value.value if is_same else self.graph.cast(value.value, dtype or value.dtype)

    def node(self, kind: str, *values: Any, **attributes: Any) -> str:
        """A node whose inputs have the result's type. A string is a value of the graph already."""
        inputs = (v if isinstance(v, str) else self.name(v, self.like.dtype) for v in values)
        return self.graph.node(kind, *inputs, **attributes)

    def ints(self, *values: int) -> str:
        return self.graph.ints(*values)


#: By the name of an ATen operator: a function of a `Call` and its arguments that gives the result.
OPERATORS: dict[str, Callable[..., Any]] = {}


def _converts(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(convert: Callable[..., Any]) -> Callable[..., Any]:
        OPERATORS.update(dict.fromkeys(names, convert))
        return convert

    return register


def _plain(kind: str, call: Call, *values: Any) -> str:
    return call.node(kind, *values)


def _compare(kind: str, call: Call, a: Any, b: Any) -> str:
    dtype = torch.result_type(*(v.like if hasattr(v, "graph") else v for v in (a, b)))
    return call.node(kind, call.name(a, dtype), call.name(b, dtype))


def _reduce(
    kind: str,
    call: Call,
    x: Tensor,
    axes: Sequence[int] | None = None,
    keep: bool = False,
    **_: Any,
) -> str:
    return call.node(kind, x, call.ints(*axes or range(x.ndim)), keepdims=int(keep))


_SAME_NAMES = "Abs Ceil Exp Floor Log Neg Pow Reciprocal Relu Sigmoid Sqrt Tanh"
for _kind in _SAME_NAMES.split():
    OPERATORS[_kind.lower()] = partial(_plain, _kind)
for _convert, _kinds in (
    (_plain, {"minimum": "Min", "maximum": "Max", "bmm": "MatMul", "mm": "MatMul"}),
    (_plain, {"logical_and": "And", "logical_or": "Or", "logical_not": "Not"}),
    (
        _compare,
        {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"},
    ),
    (_reduce, {"sum": "ReduceSum", "mean": "ReduceMean", "amax": "ReduceMax", "amin": "ReduceMin"}),
):
    OPERATORS.update({name: partial(_convert, kind) for name, kind in _kinds.items()})


def _add(kind: str, call: Call, a: Any, b: Any, alpha: float = 1) -> str:
    return call.node(kind, a, b if alpha == 1 else b * alpha)


OPERATORS.update(add=partial(_add, "Add"), sub=partial(_add, "Sub"))


@_converts("mul")
def _multiply(call: Call, a: Any, b: Any) -> str:
    return call.node("And" if call.like.dtype == torch.bool else "Mul", a, b)


@_converts("div")
def _divide(call: Call, a: Any, b: Any, rounding_mode: str | None = None) -> str:
    """A rounded division is for integers that are not negative."""
    assert rounding_mode is None or not call.like.is_floating_point()
    return call.node("Div", a, b)


@_converts("remainder")
def _remainder(call: Call, a: Any, b: Any) -> str:
    assert not call.like.is_floating_point()
    return call.node("Mod", a, b)


@_converts("isnan")
def _is_nan(call: Call, x: Tensor) -> str:
    return call.node("IsNaN", call.name(x, torch.float32))


@_converts("where")
def _where(call: Call, condition: Tensor, a: Any, b: Any) -> str:
    return call.node("Where", call.name(condition), a, b)


@_converts("_to_copy", "clone", "alias", "detach")
def _convert_type(call: Call, x: Tensor, **_: Any) -> str:
    return call.name(x, call.like.dtype)


@_converts("view", "_unsafe_view", "unsqueeze", "squeeze")
def _reshape(call: Call, x: Tensor, *_: Any) -> str:
    if call.like.dtype != x.dtype:
        assert (x.dtype, call.like.dtype, x.shape[-1]) == (torch.int32, torch.uint8, 1)
        return call.name(x // 256 ** torch.arange(4, dtype=torch.int32) % 256)
    return (
        call.name(x)
        if call.like.shape == x.shape
        else call.node("Reshape", x, call.ints(*call.like.shape))
    )


@_converts("expand")
def _expand(call: Call, x: Tensor, *_: Any) -> str:
    return (
        call.name(x)
        if call.like.shape == x.shape
        else call.node("Expand", x, call.ints(*call.like.shape))
    )


@_converts("permute")
def _permute(call: Call, x: Tensor, axes: Sequence[int]) -> str:
    order = [axis % x.ndim for axis in axes]
    return call.name(x) if order == sorted(order) else call.node("Transpose", x, perm=order)


@_converts("slice")
def _slice(
    call: Call,
    x: Tensor,
    axis: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> str:
    if call.like.shape == x.shape:
        return call.name(x)
    first, stop, step = slice(start, end, step).indices(x.shape[axis])
    return call.node("Slice", x, *map(call.ints, (first, stop, axis, step)))


@_converts("cat")
def _concatenate(call: Call, parts: Sequence[Tensor], axis: int = 0) -> str:
    return call.node("Concat", *(part for part in parts if part.numel()), axis=axis)


@_converts("constant_pad_nd", "replication_pad2d")
def _pad(call: Call, x: Tensor, widths: Sequence[int], *fill: float) -> str:
    widths = [*widths, *[0] * (2 * x.ndim - len(widths))]
    pads = call.ints(*widths[-2::-2], *widths[::-2])
    return call.node("Pad", x, pads, *fill, mode="constant" if fill else "edge")


@_converts("index_select")
def _select(call: Call, x: Tensor, axis: int, index: Tensor) -> str:
    return call.node(
        "Gather", x, call.name(index, None if hasattr(index, "graph") else torch.int32), axis=axis
    )


@_converts("gather")
def _gather(call: Call, x: Tensor, axis: int, index: Tensor, **_: Any) -> str:
    return call.node("GatherElements", x, call.name(index), axis=axis)


@_converts("scatter", "scatter_reduce")
def _scatter(
    call: Call, x: Tensor, axis: int, index: Tensor, source: Any, reduce: str = "none"
) -> str:
    source = torch.as_tensor(source, dtype=x.dtype).expand(index.shape)
    reduction = {"none": "none", "amax": "max", "amin": "min", "sum": "add"}[reduce]
    return call.node("ScatterElements", x, call.name(index), source, axis=axis, reduction=reduction)


@_converts("argmax")
def _argmax(call: Call, x: Tensor, axis: int, keep: bool = False) -> str:
    return call.node("ArgMax", call.name(x, torch.float32), axis=axis, keepdims=int(keep))


@_converts("sort")
def _sort(call: Call, x: Tensor, axis: int) -> list[str]:
    inputs = call.name(x), call.ints(x.shape[axis])
    return call.graph.node_with_outputs("TopK", inputs, 2, axis=axis, largest=0)


@_converts("cumsum")
def _cumulative_sum(call: Call, x: Tensor, axis: int) -> str:
    return call.node("CumSum", x, call.name(axis))


for _name, _kind in (("_softmax", "Softmax"), ("_log_softmax", "LogSoftmax")):
    OPERATORS[_name] = lambda call, x, axis, _, kind=_kind: call.node(kind, x, axis=axis)


@_converts("convolution")
def _convolve(
    call: Call,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    _: Any,
    groups: int,
) -> str:
    assert not transposed
    # A single number stands for both axes.
    strides, pads, dilations = ((2 * list(v))[:2] for v in (stride, padding, dilation))
    inputs = (x, weight) if bias is None else (x, weight, bias)
    return call.node(
        "Conv", *inputs, strides=strides, pads=2 * pads, dilations=dilations, group=groups
    )


def _pool(
    kind: str,
    call: Call,
    x: Tensor,
    size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    **attributes: int,
) -> str:
    size, strides, pads = ((2 * list(v))[:2] for v in (size, stride or size, padding))
    images = x if x.ndim == 4 else x[None]
    pooled = call.node(
        kind, images, kernel_shape=size, strides=strides, pads=2 * pads, **attributes
    )
    return call.node("Reshape", pooled, call.ints(*call.like.shape))


@_converts("avg_pool2d")
def _average_pool(
    call: Call,
    x: Tensor,
    size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_padding: bool = True,
) -> str:
    """Torch may count the padding in a mean, but never what a last window overhangs."""
    assert not (ceil_mode and count_padding and any(padding))
    attributes = {
        "ceil_mode": int(ceil_mode),
        "count_include_pad": int(count_padding and not ceil_mode),
    }
    return _pool("AveragePool", call, x, size, stride, padding, **attributes)


@_converts("max_pool2d")
def _max_pool(
    call: Call,
    x: Tensor,
    size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    _dilation: Any = (1,),
    ceil_mode: bool = False,
) -> str:
    return _pool("MaxPool", call, x, size, stride, padding, ceil_mode=int(ceil_mode))


def _resize(call: Call, x: Tensor, mode: str, positions: str) -> str:
    attributes = {"coordinate_transformation_mode": positions, "nearest_mode": "floor"}
    return call.node("Resize", x, "", "", call.ints(*call.like.shape), mode=mode, **attributes)


@_converts("upsample_nearest2d")
def _resize_nearest(call: Call, x: Tensor, *_: Any) -> str:
    return _resize(call, x, "nearest", "asymmetric")


@_converts("upsample_bilinear2d")
def _resize_bilinear(call: Call, x: Tensor, _size: Any, align_corners: bool, *_: Any) -> str:
    return _resize(call, x, "linear", "align_corners" if align_corners else "half_pixel")


@_converts("pixel_shuffle")
def _pixel_shuffle(call: Call, x: Tensor, factor: int) -> str:
    return call.node("DepthToSpace", x, blocksize=factor, mode="CRD")


@_converts("grid_sampler_2d")
def _grid_sample(
    call: Call, x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool
) -> str:
    assert mode == 0
    padding_mode = ("zeros", "border", "reflection")[padding]
    return call.node(
        "GridSample", x, grid, padding_mode=padding_mode, align_corners=int(align_corners)
    )


@_converts("new_full")
def _fill(call: Call, _x: Tensor, _size: Any, value: float, **_: Any) -> str:
    """The result is traced, though it is constant, because it may be written to."""
    return call.name(torch.tensor(value, dtype=call.like.dtype).expand(call.like.shape))
