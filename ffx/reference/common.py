from collections.abc import Sequence

import torch
from torch import Tensor

TINY = 1e-30


def falloff(x: Tensor) -> Tensor:
    """A bell without exp: near exp(−x) for small x, and zero from x = 4 and for NaN."""
    return (1 - 0.25 * x).nan_to_num(0).clamp_min(0).square().square()


def moved(planes: Tensor, steps: Sequence[Sequence[int]]) -> list[Tensor]:
    """What lies at each (down, right) from the pixels of (..., H, W), with borders repeated."""
    height, width = planes.shape[-2:]
    reach = max(abs(length) for step in steps for length in step)
    rows, columns = (
        torch.arange(-reach, side + reach, device=planes.device).clamp(0, side - 1)
        for side in (height, width)
    )
    padded = planes.index_select(-2, rows).index_select(-1, columns)
    bands = {down: padded.narrow(-2, reach + down, height) for down in {step[0] for step in steps}}
    return [bands[down].narrow(-1, reach + right, width) for down, right in steps]


def taps(planes: Tensor, radius: int, spacing: int = 1) -> list[Tensor]:
    """`moved` to each tap of a square window, in reading order."""
    offsets = range(-radius * spacing, radius * spacing + 1, spacing)
    return moved(planes, [(down, right) for down in offsets for right in offsets])


def sample_surface(
    value: Tensor, weight: Tensor, source: Tensor, step: float
) -> tuple[Tensor, Tensor]:
    """Samples at (..., 2), blending only the corners within `step` of the nearest one."""
    size = source.new_tensor([value.shape[1], value.shape[0]])
    position = source.nan_to_num(0).clamp_min(0).minimum(size - 1)
    first = position.floor().minimum((size - 2).clamp_min(0))
    share = position - first
    (left, top), (right, bottom), (x, y) = (
        index.long().unbind(-1)
        for index in (first, (first + 1).minimum(size - 1), first + (share > 0.5))
    )

    anchor = value[y, x]
    corners = torch.stack([value[v, u] for v in (top, bottom) for u in (left, right)])
    corners = torch.where((corners - anchor).abs() <= step, corners, anchor)
    upper, lower = torch.lerp(corners[0::2], corners[1::2], share[..., 0])
    return torch.lerp(upper, lower, share[..., 1]), weight[y, x]
