import itertools
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

_PLANES_AT_ONCE = 8


def pool_volume(volume: Tensor, levels: int) -> Tensor:
    """The coarser levels of a volume (B, H, W, W'), end to end along its last axis.

    Each is the mean of pairs in the one before, less an odd last value. With one level, the result
    is a single column of zeros.
    """
    pooled = [volume]
    for _ in range(levels - 1):
        pairs = pooled[-1].shape[3] // 2 * 2
        pooled.append(torch.lerp(pooled[-1][..., :pairs:2], pooled[-1][..., 1:pairs:2], 0.5))
    return torch.cat(pooled[1:] or [torch.zeros_like(volume[..., :1])], 3)


def look_up(volume: Tensor, coarse: Tensor, columns: Tensor, levels: int, radius: int) -> Tensor:
    """2·radius + 1 interpolated values about each column (B, H, W), halved at each level.

    `coarse` is `pool_volume`'s result; its share of the gradient goes straight to `volume`.

    Returns:
        (B, H, W, levels·taps) float32. Values beyond the row are zero.
    """
    lengths = [volume.shape[3] >> level for level in range(1, levels)]
    samples = []
    for level, stored in enumerate([volume, *(coarse.split(lengths, 3) if lengths else ())]):
        index, inside, share = _window(columns / 2**level, radius, stored.shape[3])
        samples.append(_interpolate(torch.where(inside, stored.gather(3, index).float(), 0), share))
    return torch.cat(samples, 3)


def look_up_backward(
    columns: Tensor, width: int, levels: int, radius: int, grad_samples: Tensor
) -> Tensor:
    """The gradient of `look_up` for a volume that is `width` wide, in float32."""
    total = columns.new_zeros(*columns.shape, width >> levels)
    for level, grad in reversed(list(enumerate(grad_samples.chunk(levels, 3)))):
        index, inside, share = _window(columns / 2**level, radius, width >> level)
        total = (total / 2).repeat_interleave(2, 3)
        total = functional.pad(total, (0, (width >> level) % 2))
        total = total.scatter_add_(3, index, _spread(grad, share) * inside)
    return total


def splat_points(volume: Tensor, points: Tensor, weights: Tensor) -> Tensor:
    """Adds weights (B, N) to a float32 volume (B, H, W, W'), each shared linearly among 8 cells.

    `points` (B, N, 3) are row, left column and right column. What falls outside is left out.
    """
    summed = volume.flatten(1).clone()
    for index, shares, _ in splat_corners(points, volume.shape[1:]):
        summed.scatter_add_(1, index, weights * shares.prod(2))
    return summed.view_as(volume)


def splat_points_backward(
    points: Tensor, weights: Tensor, grad_summed: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of `splat_points` for points and weights."""
    grad_points, grad_weights = torch.zeros_like(points), torch.zeros_like(weights)
    for index, shares, signs in splat_corners(points, grad_summed.shape[1:]):
        grad = grad_summed.flatten(1).gather(1, index)
        grad_weights += grad * shares.prod(2)
        grad_points += (grad * weights)[..., None] * signs * shares.roll(1, 2) * shares.roll(2, 2)
    return grad_points, grad_weights


def splat_corners(points: Tensor, shape: tuple[int, ...]) -> Iterator[tuple[Tensor, ...]]:
    """For each corner: its flat index, its share along each axis, and those shares' slopes."""
    first, share = _between(points)
    sizes = first.new_tensor(shape)
    for corner in itertools.product((0, 1), repeat=3):
        step = first.new_tensor(corner)
        inside = ((first + step >= 0) & (first + step < sizes)).all(2, keepdim=True)
        row, left, right = ((first + step) * inside).unbind(2)
        shares = torch.where(step > 0, share, 1 - share) * inside
        yield (row * shape[1] + left) * shape[2] + right, shares, 2 * step - 1


def sample_correlation(left: Tensor, right: Tensor, columns: Tensor, radius: int) -> Tensor:
    """Dot products of left features with right ones, interpolated along the row.

    Args:
        left, right: (B, H, W, C) and (B, H, W', C), with C a multiple of 16.
        columns: (B, K, H, W) float32. Each stands for 2·radius + 1 taps, one pixel apart.

    Returns:
        (B, K·taps, H, W) float32. Features beyond the row are zero.
    """
    index, inside, share = _window(columns, radius, right.shape[2])
    dots = []
    for planes in index.movedim(4, 2).flatten(1, 2).split(_PLANES_AT_ONCE, 1):
        every_channel = planes[..., None].expand(-1, -1, -1, -1, left.shape[3])
        others = right[:, None].expand(-1, planes.shape[1], -1, -1, -1).gather(3, every_channel)
        dots.append((left[:, None].float() * others).sum(4))
    values = torch.cat(dots, 1).unflatten(1, (index.shape[1], -1)).movedim(2, 4)
    return _interpolate(values * inside, share).movedim(4, 2).flatten(1, 2).contiguous()


def sample_correlation_backward(
    left: Tensor, right: Tensor, columns: Tensor, radius: int, grad_samples: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of `sample_correlation` for left and right, in float32."""
    index, inside, share = _window(columns, radius, right.shape[2])
    grads = grad_samples.unflatten(1, (index.shape[1], -1)).movedim(2, 4)
    planes = (
        part.movedim(4, 2).flatten(1, 2).unbind(1)
        for part in (index, _spread(grads, share) * inside)
    )
    grad_left, grad_right = (torch.zeros_like(t, dtype=torch.float32) for t in (left, right))
    for plane, weight in zip(*planes, strict=True):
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
    pull = logits.unflatten(1, (9, -1)).float().softmax(1) * grad_blended[:, None]
    apart = taps[:, :, None] - softmax_blend(taps, logits)[:, None]
    return pull.sum(2), (pull * apart).flatten(1, 2).to(logits.dtype)


def _between(positions: Tensor) -> tuple[Tensor, Tensor]:
    positions = positions.nan_to_num(-1e6).clamp(-1e6, 1e6)
    return positions.floor().long(), positions - positions.floor()


def _window(columns: Tensor, radius: int, width: int) -> tuple[Tensor, Tensor, Tensor]:
    """On a new last axis: the 2·radius + 2 pixels about a column; which exist; and the fraction."""
    first, share = _between(columns[..., None])
    index = first + torch.arange(-radius, radius + 2, device=columns.device)
    kept = index.clamp(0, width - 1)
    return kept, kept == index, share


def _interpolate(values: Tensor, share: Tensor) -> Tensor:
    return torch.lerp(values[..., :-1], values[..., 1:], share)


def _spread(grad: Tensor, share: Tensor) -> Tensor:
    """The transpose of `_interpolate`."""
    return _interpolate(functional.pad(grad, (1, 1)), 1 - share)
