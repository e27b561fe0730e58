"""The parts of a hash-grid NeRF, with gradients."""

from typing import Any

import torch
from torch import Tensor

from ffx.ops.registry import Buffer, Buffers, define_gradient, native_op, shape_of
from ffx.reference import hash_grid, rays

#: How many sums of the weights' gradient are kept apart. It must not depend on the threads.
_PARTS = {"cpu": 32, "cuda": 512}


@native_op(hash_grid.hash_encode)
def hash_encode(points: Tensor, table: Tensor, **_: Any) -> Buffers:
    count, levels = shape_of("points", points, 2)[1], shape_of("table", table, 3)[0]
    return {"features": Buffer((count, 4 * levels))}


@native_op(hash_grid.hash_encode_backward)
def hash_encode_backward(resolutions: list[int], entries: int, **_: Any) -> Buffers:
    return {"table_grad": Buffer((len(resolutions), max(entries, 0), 4))}


@native_op(hash_grid.hash_encode_slopes)
def hash_encode_slopes(points: Tensor, **_: Any) -> Buffers:
    return {"points_grad": Buffer(points.shape)}


def _step_scratch(_: Any, arguments: dict[str, Any]) -> Buffers:
    """A level for each of the CPU's threads."""
    table = arguments["table"]
    levels, *level = shape_of("table", table, 3)
    return {
        "table_grad": Buffer(
            (min(torch.get_num_threads(), levels) if table.is_cpu else levels, *level)
        )
    }


@native_op(hash_grid.step_table, _step_scratch, changes=("table", "squares"))
def step_table(**_: Any) -> Buffers:
    return {}


@native_op(hash_grid.fused_mlp)
def fused_mlp(inputs: Tensor, widths: list[int], **_: Any) -> Buffers:
    return {"outputs": Buffer((shape_of("inputs", inputs, 2)[0], max([0, *widths[-1:]])))}


def _mlp_scratch(_: Any, arguments: dict[str, Any]) -> Buffers:
    inputs, weights = arguments["inputs"], arguments["weights"].numel()
    parts = min(_PARTS[inputs.device.type], len(inputs) // 256 + 1)
    return {"transposed": Buffer((weights,)), "parts": Buffer((parts, weights))}


@native_op(hash_grid.fused_mlp_backward, _mlp_scratch)
def fused_mlp_backward(inputs: Tensor, weights: Tensor, **_: Any) -> Buffers:
    shape = shape_of("inputs", inputs, 2)
    return {"inputs_grad": Buffer(shape), "weights_grad": Buffer(weights.shape)}


@native_op(rays.march_rays)
def march_rays(rays: Tensor, most: int, **_: Any) -> Buffers:
    count = shape_of("rays", rays, 2)[0]
    return {"positions": Buffer((count, max(most, 0))), "counts": Buffer((count,), torch.int32)}


@native_op(rays.place_samples)
def place_samples(count: int, **_: Any) -> Buffers:
    return {"points": Buffer((4, count)), "positions": Buffer((count,))}


def _totals(rays: Tensor, **_: Any) -> Buffers:
    return {"totals": Buffer((shape_of("rays", rays, 2)[0], 8))}


render_rays = native_op(rays.render_rays)(_totals)
composite = native_op(rays.composite)(_totals)


@native_op(rays.composite_backward)
def composite_backward(outputs: Tensor, **_: Any) -> Buffers:
    return {"outputs_grad": Buffer(outputs.shape)}


def _encoding_gradient(
    grad: Tensor, needed: tuple[bool, ...], points: Tensor, table: Tensor, resolutions: list[int]
) -> tuple[Tensor | None, ...]:
    return (
        hash_encode_slopes(points, table, resolutions, grad) if needed[0] else None,
        hash_encode_backward(points, resolutions, table.shape[1], grad) if needed[1] else None,
        None,
    )


define_gradient("hash_encode", _encoding_gradient)
define_gradient("fused_mlp", lambda grad, _, *given: (*fused_mlp_backward(*(*given, grad)), None))
define_gradient(
    "composite",
    lambda grad, _, *given: (composite_backward(*(*given, grad)), None, None, None, None),
)
