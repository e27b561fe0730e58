import math

import torch
from torch import Tensor

_FLAT_VARIANCE = 0.25


def score_shifts(
    source: Tensor, target: Tensor, source_xy: Tensor, target_xy: Tensor, rows: int, columns: int
) -> Tensor:
    """The normalised correlation of 8 × 8 patches with an image, at every whole shift.

    Args:
        source, target: grey float32 images from 0 to 255, NaN where unseen.
        source_xy, target_xy: (N, 2), each patch's centre and the centre of its search.
        rows, columns: how many vertical and horizontal shifts to try.

    Returns:
        (N, rows, columns), with no shift at [rows // 2, columns // 2]. Zero where either patch is
        flat, unseen or partly outside its image.
    """
    patch = _windows(source, _pixel_before(source_xy + 0.5) - 4, 8, 8)
    reach = torch.tensor([columns // 2, rows // 2], device=source.device)
    area = _windows(target, _pixel_before(target_xy + 0.5) - 4 - reach, rows + 7, columns + 7)
    a = _centred(patch)[:, None, None]
    b = _centred(area.unfold(1, 8, 1).unfold(2, 8, 1))
    flat = 64 * _FLAT_VARIANCE
    return (_dot(a, b) / ((_dot(a, a) + flat) * (_dot(b, b) + flat)).sqrt()).nan_to_num(0)


def track_patches(source: Tensor, target: Tensor, source_xy: Tensor, target_xy: Tensor) -> Tensor:
    """Lucas-Kanade tracking of 16 × 16 patches, indifferent to gain and bias.

    Args:
        source, target: grey float32 images from 0 to 255, NaN where unseen.
        source_xy, target_xy: (N, 2), each patch's centre and a guess within about two pixels.

    Returns:
        (N, 6): x and y in the target, the correlation, and xx, xy and yy of the patch's structure
        tensor over its energy. NaN where a patch leaves what was seen.
    """
    corner = _pixel_before(source_xy) - 7
    framed = _windows(source, corner - 1, 18, 18)
    level = _centred(framed[:, 1:-1, 1:-1])
    dx = _centred(0.5 * (framed[:, 1:-1, 2:] - framed[:, 1:-1, :-2]))
    dy = _centred(0.5 * (framed[:, 2:, 1:-1] - framed[:, :-2, 1:-1]))
    flat = 256 * _FLAT_VARIANCE
    energy, xx, xy, yy = _dot(level, level) + flat, _dot(dx, dx), _dot(dx, dy), _dot(dy, dy)
    damping = 0.02 * (xx + yy) + flat
    determinant = (xx + damping) * (yy + damping) - xy * xy

    inset = source_xy - corner
    position = target_xy - inset
    for _ in range(6):
        first = _pixel_before(position)
        across, below = (position - first).T[..., None, None]
        window = _windows(target, first, 17, 17)
        window = torch.lerp(window[:, :, :-1], window[:, :, 1:], across)
        found = _centred(torch.lerp(window[:, :-1], window[:, 1:], below))
        gain = (energy / (_dot(found, found) + flat)).sqrt()
        correlation = gain * _dot(found, level) / energy
        ex, ey = (gain * _dot(found, d) - correlation * _dot(level, d) for d in (dx, dy))
        update = torch.stack([(yy + damping) * ex - xy * ey, (xx + damping) * ey - xy * ex], 1)
        position = position - update / determinant[:, None]

    measures = torch.stack([correlation, xx / energy, xy / energy, yy / energy], 1)
    tracks = torch.cat([position + inset, measures], 1)
    return torch.where(position.isfinite().all(1, keepdim=True), tracks, math.nan)


def _pixel_before(position: Tensor) -> Tensor:
    return position.nan_to_num(-1e6).clamp(-1e6, 1e6).floor().long()


def _windows(image: Tensor, corner: Tensor, height: int, width: int) -> Tensor:
    """(N, height, width) from each top left corner (x, y); NaN outside the image."""
    x = corner[:, 0, None, None] + torch.arange(width, device=image.device)
    y = corner[:, 1, None, None] + torch.arange(height, device=image.device)[:, None]
    column, row = x.clamp(0, image.shape[1] - 1), y.clamp(0, image.shape[0] - 1)
    return torch.where((column == x) & (row == y), image[row, column], math.nan)


def _centred(patches: Tensor) -> Tensor:
    return patches - patches.mean((-2, -1), keepdim=True)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((-2, -1))
