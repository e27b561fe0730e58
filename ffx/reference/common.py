from collections.abc import Iterator

import torch
from torch import Tensor

TINY = 1e-30


def falloff(x: Tensor) -> Tensor:
    """A bell without exp: near exp(−x) for small x, and zero from x = 4 and for NaN."""
    return (1 - 0.25 * x).nan_to_num(0).clamp_min(0).square().square()


def taps(planes: Tensor, radius: int, spacing: int = 1) -> Iterator[Tensor]:
    """(..., H, W) shifted to each tap of a square window in reading order, borders repeated."""
    height, width = planes.shape[-2:]
    reach = radius * spacing
    rows, columns = (
        torch.arange(-reach, side + reach, device=planes.device).clamp(0, side - 1)
        for side in (height, width)
    )
    padded = planes.index_select(-2, rows).index_select(-1, columns)
    for top in range(0, 2 * reach + 1, spacing):
        for left in range(0, 2 * reach + 1, spacing):
            yield padded[..., top : top + height, left : left + width]
