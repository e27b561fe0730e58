"""The learned parts of a hash-grid NeRF."""

import itertools

import torch
from torch import Tensor

from ffx.reference.common import TINY

_PRIMES = 2654435761, 805459861


def hash_encode(points: Tensor, table: Tensor, resolutions: list[int]) -> Tensor:
    """Features, interpolated from each level of a multiresolution hash table.

    Args:
        points: (4, N): x, y and z from 0 to 1, and the footprint, a pixel's width on that scale.
            A level fades out between one and two cells to a footprint; 0 keeps every level.
        table: (levels, entries, 4), where entries is a power of two.
        resolutions: the cells along an axis, at each level.

    Returns:
        (N, 4·levels). It has gradients for the table, and for x, y and z.
    """
    features = []
    for entries, cells in zip(table, resolutions, strict=True):
        index, weight = _corners(points, cells, len(entries))
        corners = entries.index_select(0, index.flatten()).view(8, -1, 4)
        features.append((corners * weight[..., None]).sum(0))
    return torch.cat(features, 1)


def hash_encode_backward(
    points: Tensor, resolutions: list[int], entries: int, grad: Tensor
) -> Tensor:
    """The gradient of `hash_encode`'s table."""
    result = grad.new_zeros((len(resolutions), entries, 4))
    for level, cells, part in zip(result, resolutions, grad.split(4, 1), strict=True):
        index, weight = _corners(points, cells, entries)
        level.index_add_(0, index.flatten(), (weight[..., None] * part).flatten(0, 1))
    return result


def hash_encode_slopes(
    points: Tensor, table: Tensor, resolutions: list[int], grad: Tensor
) -> Tensor:
    """The gradient of `hash_encode`'s points. The footprint's is left at zero."""
    result = torch.zeros_like(points)
    for entries, cells, part in zip(table, resolutions, grad.split(4, 1), strict=True):
        for axis in range(3):
            index, slope = _corners(points, cells, len(entries), axis)
            result[axis] += ((entries[index] * part).sum(2) * slope).sum(0)
    return result * ((points >= 0) & (points <= 1))


def _corners(
    points: Tensor, cells: int, entries: int, slope_axis: int | None = None
) -> tuple[Tensor, Tensor]:
    """The entries (8, N) around each point, and their weights, or those weights' slopes."""
    scaled = points[:3].nan_to_num(0).clamp(0, 1) * cells
    share = scaled - scaled.floor()
    shares = list(torch.stack([1 - share, share], 1))
    if slope_axis is not None:
        shares[slope_axis] = points.new_tensor([[-cells], [cells]])
    x, y, z = scaled.long()[:, None] + torch.arange(2, device=points.device)[:, None]
    if (cells + 2) ** 3 <= entries:
        rows = y * (cells + 2) + z[:, None] * (cells + 2) ** 2
    else:
        rows = y * _PRIMES[0] ^ z[:, None] * _PRIMES[1]
    fade = (2 - points[3].detach() * cells).nan_to_num(0).clamp(0, 1)
    weight = (fade * shares[2][:, None] * shares[1])[:, :, None] * shares[0]
    return (rows[:, :, None] + x).flatten(0, 2) & entries - 1, weight.flatten(0, 2)


def step_table(
    table: Tensor,
    squares: Tensor,
    points: Tensor,
    resolutions: list[int],
    grad: Tensor,
    rate: float,
    memory: float,
    decay: float,
) -> None:
    """One step of RMSprop, in place, on the entries whose gradient is finite and not zero.

    Args:
        squares: (levels, entries), the running mean of each entry's squared gradient. It starts
            at zero, and keeps the share `memory` each time that the entry is stepped.
        points, resolutions, grad: what `hash_encode` was given, and its result's gradient.
        decay: a stepped entry also shrinks by rate × decay.
    """
    grad = hash_encode_backward(points, resolutions, table.shape[1], grad)
    now = grad.square().mean(2)
    touched = (now > TINY) & now.isfinite()
    after = torch.where(squares > 0, now.lerp(squares, memory), now)
    torch.where(touched, after, squares, out=squares)
    stepped = table * (1 - rate * decay) - grad * (rate * after.rsqrt())[..., None]
    torch.where(touched[..., None], stepped, table, out=table)


def fused_mlp(inputs: Tensor, weights: Tensor, widths: list[int]) -> Tensor:
    """A small MLP without biases, with ReLU between its layers.

    Args:
        inputs: (N, widths[0]).
        weights: the matrices (widths[i], widths[i + 1]), flattened one after another.
        widths: two to five, each 16, 32, 48 or 64.
    """
    *hidden, last = _matrices(weights, widths)
    for matrix in hidden:
        inputs = (inputs @ matrix).relu_()
    return inputs @ last


def fused_mlp_backward(
    inputs: Tensor, weights: Tensor, widths: list[int], grad: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of `fused_mlp`'s inputs and weights."""
    matrices, values, parts = _matrices(weights, widths), [inputs], []
    for matrix in matrices[:-1]:
        values.append((values[-1] @ matrix).relu_())
    for matrix, value in zip(matrices[::-1], values[::-1], strict=True):
        parts.append((value.T @ grad).flatten())
        grad = grad @ matrix.T
        if value is not inputs:
            grad *= value > 0
    return grad, torch.cat(parts[::-1])


def _matrices(weights: Tensor, widths: list[int]) -> list[Tensor]:
    shapes = list(itertools.pairwise(widths))
    parts = weights.split([rows * columns for rows, columns in shapes])
    return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]
