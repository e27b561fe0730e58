"""Small convolutions and matrices, at sizes where torch's general routines fall short."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ffx.ops.registry import Buffer, Buffers, define_gradient, native_op, shape_of
from ffx.reference import dense as reference

# csrc/dense/params.h has these constants too, and explains them.
_OUTPUT_STEP, _MAX_BLOCK_WIDTH, MAX_CHANNELS = 8, 48, 512
_WINOGRAD_PLANES, _STAGED_FLOATS = 36, 72 << 10


def _convolve_scratch(launch: Any, arguments: dict[str, Any]) -> Buffers:
    outputs, channels = arguments["weight"].shape[:2]
    padded = -(-outputs // _OUTPUT_STEP) * _OUTPUT_STEP
    tiles = (_WINOGRAD_PLANES + 1) * _MAX_BLOCK_WIDTH * max(channels, padded)
    return {
        "arranged": Buffer((_WINOGRAD_PLANES, padded * channels + 32)),
        "workspace": Buffer((launch.threads, tiles + _STAGED_FLOATS)),
    }


@native_op(reference.convolve, _convolve_scratch, cpu_only=True)
def convolve(
    parts: list[Tensor], weight: Tensor, stride: int, padding: int, dilation: int, **_: Any
) -> Buffers:
    batch, _channels, *sides = shape_of("parts", parts[0], 4)
    outputs, _channels, side, _side = shape_of("weight", weight, 4)
    growth = 2 * padding - dilation * (side - 1)
    height, width = (-(-(n + growth) // max(stride, 1)) for n in sides)
    return {"result": Buffer((batch, outputs, height, width))}


def convolve_under_autocast(*arguments: Any) -> Tensor:
    """`convolve` by torch, in autocast's precision. The result is float32."""
    return reference.convolve(*arguments).float()


@native_op(reference.convolve_volume, _convolve_scratch, cpu_only=True)
def convolve_volume(slices: Tensor, weight: Tensor, stride: int, **_: Any) -> Buffers:
    depth, _channels, height, width = (
        -(-n // max(stride, 1)) for n in shape_of("slices", slices, 4)
    )
    return {"result": Buffer((depth, shape_of("weight", weight, 4)[0], height, width))}


def _backward_scratch(_launch: Any, arguments: dict[str, Any]) -> Buffers:
    (batch, outputs, height, width), channels = (
        arguments["grad"].shape,
        arguments["planes"].shape[1],
    )
    dilation = min(max(arguments["dilation"], 1), 2)
    rows, columns = (-(-n // (4 * dilation)) * dilation for n in (height, width + 2 * dilation))
    tiles = rows * columns + _MAX_BLOCK_WIDTH
    return {
        "input_tiles": Buffer((_WINOGRAD_PLANES, channels, batch, tiles)),
        "grad_tiles": Buffer((_WINOGRAD_PLANES, outputs, batch, tiles)),
        "sums": Buffer((_WINOGRAD_PLANES, outputs, channels)),
    }


@native_op(reference.convolve_backward, _backward_scratch, cpu_only=True)
def convolve_backward(planes: Tensor, grad: Tensor, **_: Any) -> Buffers:
    shape = shape_of("grad", grad, 4)[1], shape_of("planes", planes, 4)[1], 3, 3
    return {"gradient": Buffer(shape)}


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
    parts = [part.relu() if relu_before else part for part in parts]
    reach = dilation * (weight.shape[2] - 1)
    # With a stride of 1, the input's gradient is a convolution too, by the flipped filters.
    is_direct = stride == 1 and padding <= reach and len(weight) <= MAX_CHANNELS
    grad_parts, grad_filters = [], []
    for part, filters, needs_grad in zip(
        parts, weight.split([part.shape[1] for part in parts], 1), needed[0], strict=True
    ):
        if reach == padding == 0 and is_direct:
            grad_part, grad_filter = (
                None,
                grad.flatten(2).bmm(part.flatten(2).mT).sum(0)[..., None, None],
            )
        elif is_direct and weight.shape[2] == 3 and dilation <= 2:
            grad_part, grad_filter = None, convolve_backward(part, grad, padding, dilation)
        else:
            grad_part, grad_filter, _ = torch.ops.aten.convolution_backward(
                grad,
                part,
                filters,
                bias_sizes=None,
                stride=[stride] * 2,
                padding=[padding] * 2,
                dilation=[dilation] * 2,
                transposed=False,
                output_padding=[0, 0],
                groups=1,
                output_mask=[needs_grad and not is_direct, True, False],
            )
        if needs_grad and is_direct:
            flipped = filters.transpose(0, 1).flip(2, 3)
            grad_part = convolve(
                [grad],
                flipped,
                bias=None,
                addend=None,
                stride=1,
                padding=reach - padding,
                dilation=dilation,
                relu_before=False,
                relu_after=False,
            )
        if needs_grad and relu_before:
            grad_part = torch.ops.aten.threshold_backward(grad_part, part, 0)
        grad_parts.append(grad_part if needs_grad else None)
        grad_filters.append(grad_filter)
    grad_addend = None if addend is None else grad
    if addend is not None and addend.shape != grad.shape:
        grad_addend = functional.avg_pool2d(grad, 2, ceil_mode=True, divisor_override=1)
    grad_bias = None if bias is None else grad.sum((0, 2, 3))
    return grad_parts, torch.cat(grad_filters, 1), grad_bias, grad_addend, *[None] * 5


def _result_if_relu(arguments: tuple[Any, ...], result: Tensor) -> tuple[Tensor | None]:
    """Only a final ReLU needs the result for its gradient."""
    *_, relu_after = arguments
    return (result if relu_after else None,)


define_gradient("convolve", _convolve_gradient, also_save=_result_if_relu)


@native_op(reference.invert_positive)
def invert_positive(matrix: Tensor) -> Buffers:
    return {"inverse": Buffer(matrix.shape, torch.float64)}
