"""Small convolutions and matrices, at sizes where torch's general routines fall short."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ffx.ops.registry import Buffer, Buffers, define_gradient, native_op, shape_of
from ffx.reference import dense as reference


def _convolve_scratch(_launch: Any, arguments: dict[str, Any]) -> Buffers:
    outputs, channels = arguments["weight"].shape[:2]
    return {"arranged": Buffer((-(-outputs // 8), 8 * 18 * channels))}


@native_op(reference.convolve, _convolve_scratch, cpu_only=True)
def convolve(
    parts: list[Tensor], weight: Tensor, stride: int, padding: int, dilation: int, **_: Any
) -> Buffers:
    batch, _channels, *sides = shape_of("parts", parts[0], 4)
    outputs, _channels, side, _side = shape_of("weight", weight, 4)
    growth = 2 * padding - dilation * (side - 1)
    return {
        "result": Buffer((batch, outputs, *(-(-(n + growth) // max(stride, 1)) for n in sides)))
    }


def _convolve_gradient(
    grad: Tensor,
    needed: tuple[Any, ...],
    parts: list[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    addend: Tensor | None,
    stride: int,
    padding: int,
    dilation: int,
    relu_before: bool,
    relu_after: bool,
    result: Tensor | None,
) -> tuple[Any, ...]:
    if relu_after:
        grad = torch.ops.aten.threshold_backward(grad, result, 0)
    parts, reach = [p.relu() if relu_before else p for p in parts], dilation * (weight.shape[2] - 1)
    # With a stride of 1, the input's gradient is a convolution too, by the flipped filters.
    is_direct = stride == 1 and padding <= reach and len(weight) <= 256
    grad_parts, grad_filters = [], []
    for part, filters, wanted in zip(
        parts, weight.split([part.shape[1] for part in parts], 1), needed[0], strict=True
    ):
        if reach == padding == 0 and is_direct:
            own, summed = None, grad.flatten(2).bmm(part.flatten(2).mT).sum(0)[..., None, None]
        else:
            geometry = [stride] * 2, [padding] * 2, [dilation] * 2, False, [0, 0], 1
            own, summed, _ = torch.ops.aten.convolution_backward(
                grad, part, filters, None, *geometry, [wanted and not is_direct, True, False]
            )
        if wanted and is_direct:
            flipped = filters.transpose(0, 1).flip(2, 3)
            own = convolve([grad], flipped, None, None, 1, reach - padding, dilation, False, False)
        if wanted and relu_before:
            own = torch.ops.aten.threshold_backward(own, part, 0)
        grad_parts.append(own if wanted else None)
        grad_filters.append(summed)
    grad_addend = None if addend is None else grad
    if addend is not None and addend.shape != grad.shape:
        grad_addend = functional.avg_pool2d(grad, 2, ceil_mode=True, divisor_override=1)
    grad_bias = None if bias is None else grad.sum((0, 2, 3))
    return grad_parts, torch.cat(grad_filters, 1), grad_bias, grad_addend, *[None] * 5


define_gradient(
    "convolve", _convolve_gradient, lambda inputs, result: (result if inputs[-1] else None,)
)


@native_op(reference.invert_positive)
def invert_positive(matrix: Tensor) -> Buffers:
    return {"inverse": Buffer(matrix.shape, torch.float64)}
