"""PyTorch operators that TensorRT lacks, written with those that it has."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

_LARGEST = torch.finfo(torch.float32).max
#: The median's range is halved so many times, which leaves a millionth of it.
_MEDIAN_BISECTIONS = 20


def put_back(view: Tensor, base: Tensor, operator: str, *arguments: Any) -> Tensor:
    """The base of a view that has been given new values."""
    if operator == "permute":
        order = [axis % base.ndim for axis in arguments[0]]
        return view.permute([order.index(axis) for axis in range(base.ndim)])
    if view.numel() == base.numel():
        return view.reshape(base.shape)
    assert operator == "slice"
    axis, *ends = arguments
    start, stop, step = slice(*ends).indices(base.shape[axis])
    assert step == 1
    before, _, after = base.tensor_split([start, stop], axis)
    return torch.cat([before, view, after], axis)


def _clamp(x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    x = x if low is None else x.maximum(torch.as_tensor(low))
    return x if high is None else x.minimum(torch.as_tensor(high))


def _nan_to_num(
    x: Tensor, nan: float | None = None, above: float | None = None, below: float | None = None
) -> Tensor:
    x = torch.where(x.isnan(), nan or 0.0, x)
    if above is None and below is None:
        return x.clamp(-_LARGEST, _LARGEST)
    x = torch.where(x > _LARGEST, _LARGEST if above is None else above, x)
    return torch.where(x < -_LARGEST, -_LARGEST if below is None else below, x)


def _bitwise_and(a: Tensor, b: Any) -> Tensor:
    """For masks, or to keep the low bits of integers that are not negative."""
    if a.dtype == torch.bool:
        return a.logical_and(b)
    assert b & (b + 1) == 0
    return a % (b + 1)


def _bitwise_or(a: Tensor, b: Tensor) -> Tensor:
    assert a.dtype == torch.bool
    return a.logical_or(b)


def _transpose(x: Tensor, first: int, second: int) -> Tensor:
    order = list(range(x.ndim))
    order[first], order[second] = order[second], order[first]
    return x.permute(order)


def _select(x: Tensor, axis: int, index: int) -> Tensor:
    return x.narrow(axis, index % x.shape[axis], 1).squeeze(axis)


def _split(x: Tensor, sizes: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    length = x.shape[axis]
    starts = list(
        range(0, length, sizes) if isinstance(sizes, int) else accumulate(sizes[:-1], initial=0)
    )
    return [x.narrow(axis, a, b - a) for a, b in zip(starts, [*starts[1:], length], strict=True)]


def _unfold(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    axis %= x.ndim
    windows = torch.arange(x.shape[axis]).unfold(0, size, step)
    return (
        x.index_select(axis, windows.flatten()).unflatten(axis, windows.shape).movedim(axis + 1, -1)
    )


def _roll(x: Tensor, shifts: Sequence[int], axes: Sequence[int]) -> Tensor:
    for shift, axis in zip(shifts, axes, strict=True):
        x = torch.cat(x.tensor_split([-shift % x.shape[axis]], axis)[::-1], axis)
    return x


def _flip(x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in axes:
        x = x.index_select(axis, torch.arange(x.shape[axis]).flip(0))
    return x


def _repeat(x: Tensor, counts: Sequence[int]) -> Tensor:
    for axis, count in enumerate(counts):
        x = torch.cat([x] * count, axis) if count > 1 else x
    return x


def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    """For indices of neighbouring axes, which become one index of those axes flattened."""
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    flat, *others = (index for index in indices if index is not None)
    assert axes == list(range(axes[0], axes[-1] + 1))
    for axis, index in zip(axes[1:], others, strict=True):
        flat = flat * x.shape[axis] + index
    taken = x.flatten(axes[0], axes[-1]).index_select(axes[0], flat.flatten())
    return taken.view(*x.shape[: axes[0]], *flat.shape, *x.shape[axes[-1] + 1 :])


def _nanmedian(x: Tensor, axis: int, keep: bool = False) -> tuple[Tensor, Tensor]:
    """By bisection, since TensorRT sorts only short lists. The indices are not computed."""
    known = x.isnan().logical_not().sum(axis, keepdim=True)
    low, high = x.nan_to_num(_LARGEST).amin(axis, True), x.nan_to_num(-_LARGEST).amax(axis, True)
    for _ in range(_MEDIAN_BISECTIONS):
        middle = (low + high) / 2
        is_enough = 2 * (x <= middle).sum(axis, keepdim=True) >= known
        low, high = low.where(is_enough, middle), middle.where(is_enough, high)
    median = high.where(known > 0, math.nan)
    return (median, known) if keep else (median.squeeze(axis), known.squeeze(axis))


def _std_mean(
    x: Tensor, axes: Sequence[int], correction: int, keepdim: bool
) -> tuple[Tensor, Tensor]:
    assert correction == 0 and keepdim
    mean = x.mean(tuple(axes), True)
    return (x - mean).square().mean(tuple(axes), True).sqrt(), mean


def _batch_norm(
    x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *options: Any
) -> tuple[Tensor, Tensor, Tensor]:
    is_training, _, epsilon = options
    assert not is_training
    scale = weight * (variance + epsilon).rsqrt()
    return x * scale[:, None, None] + (bias - mean * scale)[:, None, None], mean, variance


def _batched_product(_x: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    assert beta == 0
    return a.bmm(b) * alpha


def _filled(value: float) -> Callable[..., Tensor]:
    def fill(
        x: Tensor, size: Sequence[int] | None = None, dtype: torch.dtype | None = None, **_: Any
    ) -> Tensor:
        return x.new_full(x.shape if size is None else size, value, dtype=dtype)

    return fill


#: By the name of an ATen operator, a function of the same arguments.
COMPOSITES: dict[str, Callable[..., Any]] = {
    "__and__": _bitwise_and,
    "__lshift__": lambda x, bits: x * 2**bits,
    "__or__": _bitwise_or,
    "__rshift__": lambda x, bits: x // 2**bits,
    "addcmul": lambda x, a, b, value=1: x + (a * b if value == 1 else value * a * b),
    "aminmax": lambda x, dim: (x.amin(dim), x.amax(dim)),
    "any": lambda x, axis, keep=False: x.int().amax(axis, keep) > 0,
    "baddbmm": _batched_product,
    "bitwise_and": _bitwise_and,
    "bitwise_not": torch.logical_not,
    "bitwise_or": _bitwise_or,
    "clamp": _clamp,
    "clamp_max": lambda x, high: _clamp(x, None, high),
    "clamp_min": _clamp,
    "copy": lambda _, source, *__: source,
    "fill": lambda _, value: torch.as_tensor(value),
    "flip": _flip,
    "floor_divide": lambda a, b: a.div(b, rounding_mode="trunc"),
    "index": _index,
    "isfinite": lambda x: x.abs() <= _LARGEST,
    "lerp": lambda a, b, weight: a + (b - a) * weight,
    "masked_fill": lambda x, mask, value: torch.where(mask, value, x),
    "max": lambda x, axis, keep=False: (x.amax(axis, keep), x.argmax(axis, keep)),
    "max_pool2d_with_indices": lambda x, *options: (torch.ops.aten.max_pool2d(x, *options), x),
    "median": _nanmedian,
    "min": lambda x, axis, keep=False: (x.amin(axis, keep), x.neg().argmax(axis, keep)),
    "nan_to_num": _nan_to_num,
    "nanmedian": _nanmedian,
    "native_batch_norm": _batch_norm,
    "ne": lambda a, b: ~(a == b),
    "new_empty": _filled(0),
    "new_ones": _filled(1),
    "new_zeros": _filled(0),
    "ones_like": _filled(1),
    "repeat": _repeat,
    "roll": _roll,
    "rsqrt": lambda x: x.sqrt().reciprocal(),
    "rsub": lambda x, other, alpha=1: torch.sub(torch.as_tensor(other), x, alpha=alpha),
    "select": _select,
    "split": _split,
    "split_with_sizes": _split,
    "square": lambda x: x * x,
    "stack": lambda parts, axis=0: torch.cat([part.unsqueeze(axis) for part in parts], axis),
    "std_mean": _std_mean,
    "t": lambda x: x.permute(list(range(x.ndim))[::-1]),
    "take": lambda x, index: _index(x.flatten(), [index]),
    "transpose": _transpose,
    "unbind": lambda x, axis=0: [_select(x, axis, i) for i in range(x.shape[axis])],
    "unfold": _unfold,
    "zeros_like": _filled(0),
}
