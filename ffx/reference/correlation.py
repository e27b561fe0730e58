"""The correlation volume of RAFT-Stereo (Lipson et al., 3DV 2021), and convex upsampling."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from ffx.reference.common import bounded

#: `sample_correlation` gathers this many taps' features at a time, which bounds its memory.
_PLANES_AT_ONCE = 8


def pool_volume(volume: Tensor, levels: int) -> Tensor:
    """The coarser levels of a correlation pyramid, each the mean of pairs in the one before.

    Args:
        volume: (B, H, W, W'), in float32, float16 or bfloat16.
        levels: 1 to 6, counting the volume itself.

    Returns:
        (B, H, W, W' // 2 + W' // 4 + ...): the levels end to end. An odd last value is left out
        of the next level. With one level, the result is a single column of zeros.

    Examples:
        >>> import torch
        >>> from ffx import ops
        >>> ops.pool_volume(torch.tensor([[[[0.0, 2.0, 4.0, 6.0]]]]), levels=3).flatten().tolist()
        [1.0, 5.0, 3.0]
    """
    pooled = [volume]
    for _ in range(levels - 1):
        pairs = pooled[-1].shape[3] // 2 * 2
        pooled.append(torch.lerp(pooled[-1][..., :pairs:2], pooled[-1][..., 1:pairs:2], 0.5))
    return torch.cat(pooled[1:] or [torch.zeros_like(volume[..., :1])], 3)


def look_up(volume: Tensor, coarse: Tensor, columns: Tensor, levels: int, radius: int) -> Tensor:
    """RAFT-Stereo's lookup: a window of interpolated values from every level of the pyramid.

    Args:
        volume: (B, H, W, W'), in float32, float16 or bfloat16.
        coarse: `pool_volume`'s result. Its part of the gradient goes straight to `volume`.
        columns: (B, H, W) float32, each window's centre in pixels. It is halved at each level.
        levels: as for `pool_volume`.
        radius: up to 16. A window has 2·radius + 1 taps.

    Returns:
        (B, H, W, levels·taps) float32. Values beyond the row are zero.

    Examples:
        >>> import torch
        >>> from ffx import ops
        >>> volume, columns = torch.tensor([[[[0.0, 2.0, 4.0, 6.0]]]]), torch.tensor([[[1.5]]])
        >>> ops.look_up(volume, ops.pool_volume(volume, 1), columns, levels=1, radius=1).tolist()
        [[[[1.0, 3.0, 5.0]]]]
    """
    lengths = [volume.shape[3] >> level for level in range(1, levels)]
    samples = []
    for level, stored in enumerate([volume, *(coarse.split(lengths, 3) if lengths else ())]):
        index, inside, fraction = _window(columns / 2**level, radius, stored.shape[3])
        samples.append(
            _interpolate(torch.where(inside, stored.gather(3, index).float(), 0), fraction)
        )
    return torch.cat(samples, 3)


def look_up_backward(
    columns: Tensor, width: int, levels: int, radius: int, grad_samples: Tensor
) -> Tensor:
    """The gradient of `look_up` for a volume that is `width` wide, in float32."""
    total = columns.new_zeros(*columns.shape, width >> levels)
    for level, grad in reversed(list(enumerate(grad_samples.chunk(levels, 3)))):
        index, inside, fraction = _window(columns / 2**level, radius, width >> level)
        total = (total / 2).repeat_interleave(2, 3)
        total = functional.pad(total, (0, (width >> level) % 2))
        total = total.scatter_add_(3, index, _interpolate_backward(grad, fraction) * inside)
    return total


def splat_points(volume: Tensor, points: Tensor, weights: Tensor) -> Tensor:
    """Adds the ToF term to a correlation volume, by splatting weighted points trilinearly.

    This is how FloatingFusion (Meuleman et al., ECCV 2022) brings ToF into stereo matching.

    Args:
        volume: (B, H, W, W') float32.
        points: (B, N, 3): row, left column and right column. What falls outside is left out.
        weights: (B, N), each shared among the eight cells around its point.

    Returns:
        The sum, as a new volume. All three arguments get gradients.

    Examples:
        >>> import torch
        >>> from ffx import ops
        >>> points, weights = torch.tensor([[[0.0, 0.0, 1.25]]]), torch.tensor([[4.0]])
        >>> ops.splat_points(torch.zeros(1, 1, 1, 4), points, weights).flatten().tolist()
        [0.0, 3.0, 1.0, 0.0]
    """
    summed = volume.flatten(1).clone()
    for index, axis_weights, _ in splat_corners(points, volume.shape[1:]):
        summed.scatter_add_(1, index, weights * axis_weights.prod(2))
    return summed.view_as(volume)


def splat_points_backward(
    points: Tensor, weights: Tensor, grad_summed: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of `splat_points` for points and weights."""
    grad_points, grad_weights = torch.zeros_like(points), torch.zeros_like(weights)
    for index, axis_weights, signs in splat_corners(points, grad_summed.shape[1:]):
        grad = grad_summed.flatten(1).gather(1, index)
        grad_weights += grad * axis_weights.prod(2)
        grad_points += (
            (grad * weights)[..., None] * signs * axis_weights.roll(1, 2) * axis_weights.roll(2, 2)
        )
    return grad_points, grad_weights


def splat_corners(points: Tensor, shape: tuple[int, ...]) -> Iterator[tuple[Tensor, ...]]:
    """For each corner: its flat index, its weight along each axis, and those weights' slopes."""
    first, fraction = _floor_and_fraction(points)
    sizes = first.new_tensor(shape)
    for corner in itertools.product((0, 1), repeat=3):
        step = first.new_tensor(corner)
        inside = ((first + step >= 0) & (first + step < sizes)).all(2, keepdim=True)
        row, left, right = ((first + step) * inside).unbind(2)
        axis_weights = torch.where(step > 0, fraction, 1 - fraction) * inside
        yield (row * shape[1] + left) * shape[2] + right, axis_weights, 2 * step - 1


def sample_correlation(left: Tensor, right: Tensor, columns: Tensor, radius: int) -> Tensor:
    """Dot products of left features with right ones, interpolated along the row.

    Args:
        left, right: (B, H, W, C) and (B, H, W', C), with C a multiple of 16.
        columns: (B, K, H, W) float32. Each stands for 2·radius + 1 taps, one pixel apart.

    Returns:
        (B, K·taps, H, W) float32. Features beyond the row are zero.
    """
    index, inside, fraction = _window(columns, radius, right.shape[2])
    batch, height, width, _ = right.shape
    starts = width * torch.arange(batch * height, device=right.device).view(batch, 1, height, 1)
    dots = []
    for planes in index.movedim(4, 2).flatten(1, 2).split(_PLANES_AT_ONCE, 1):
        dots.append((left[:, None].float() * right.flatten(0, 2)[starts + planes]).sum(4))
    values = torch.cat(dots, 1).unflatten(1, (index.shape[1], -1)).movedim(2, 4)
    return _interpolate(values * inside, fraction).movedim(4, 2).flatten(1, 2).contiguous()


def sample_correlation_backward(
    left: Tensor, right: Tensor, columns: Tensor, radius: int, grad_samples: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of `sample_correlation` for left and right, in float32."""
    index, inside, fraction = _window(columns, radius, right.shape[2])
    grads = grad_samples.unflatten(1, (index.shape[1], -1)).movedim(2, 4)
    planes = index.movedim(4, 2).flatten(1, 2).unbind(1)
    weights = (
        (_interpolate_backward(grads, fraction) * inside).movedim(4, 2).flatten(1, 2).unbind(1)
    )
    grad_left, grad_right = (torch.zeros_like(t, dtype=torch.float32) for t in (left, right))
    for plane, weight in zip(planes, weights, strict=True):
        every_channel = plane[..., None].expand_as(left)
        grad_left += weight[..., None] * right.gather(2, every_channel)
        grad_right.scatter_add_(2, every_channel, weight[..., None] * left)
    return grad_left, grad_right


def softmax_blend(taps: Tensor, logits: Tensor) -> Tensor:
    """Σ softmax(logits)·taps: (B, 9, H, W) float32 and (B, 9·S, H, W) to (B, S, H, W) float32."""
    return (logits.unflatten(1, (9, -1)).float().softmax(1) * taps[:, :, None]).sum(1)


def softmax_blend_backward(
    taps: Tensor, logits: Tensor, grad_blended: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of `softmax_blend` for taps and logits."""
    weighted_grad = logits.unflatten(1, (9, -1)).float().softmax(1) * grad_blended[:, None]
    deviation = taps[:, :, None] - softmax_blend(taps, logits)[:, None]
    return weighted_grad.sum(2), (weighted_grad * deviation).flatten(1, 2).to(logits.dtype)


def _floor_and_fraction(positions: Tensor) -> tuple[Tensor, Tensor]:
    """The pixel at or before each position, and the fraction beyond it."""
    positions = bounded(positions)
    return positions.floor().long(), positions - positions.floor()


def _window(columns: Tensor, radius: int, width: int) -> tuple[Tensor, Tensor, Tensor]:
    """On a new last axis: the 2·radius + 2 pixels about a column; which exist; and the fraction."""
    first, fraction = _floor_and_fraction(columns[..., None])
    index = first + torch.arange(-radius, radius + 2, device=columns.device)
    kept = index.clamp(0, width - 1)
    return kept, kept == index, fraction


def _interpolate(values: Tensor, fraction: Tensor) -> Tensor:
    return torch.lerp(values[..., :-1], values[..., 1:], fraction)


def _interpolate_backward(grad: Tensor, fraction: Tensor) -> Tensor:
    """The transpose of `_interpolate`."""
    return _interpolate(functional.pad(grad, (1, 1)), 1 - fraction)
