"""Finds what a photo shows and the scene does not hold, such as a passer-by or a moving shadow.

As in RobustNeRF (Sabour et al., CVPR 2023), a transient is a whole region that the field fails to
explain. Detail that has not been learned yet fails too, but its errors cancel over a few cells.
"""

import torch
from torch import Tensor
from torch.nn import functional

# These are round values.
#: Each photo is judged on a grid with so many cells along each side.
GRID_SIDE = 48
#: A cell's error must be so many times the capture's median, and at least this, of colours up to 1.
_ERROR_RATIO, _MIN_ERROR = 6, 0.06
#: A region needs more than this share of such cells among 5 × 5.
_MIN_FILL = 0.7
#: A photo with a greater share of such cells differs as a whole, as by its exposure, and is kept.
_MAX_SHARE = 0.5


def find_transients(errors: Tensor) -> Tensor:
    """Which cells (V, G, G) to ignore, from their rendering minus their photo (V, 3, G, G)."""
    local = functional.avg_pool2d(errors, 3, 1, 1, count_include_pad=False).abs().amax(1, True)
    threshold = (_ERROR_RATIO * local.flatten().median(0).values).clamp_min(_MIN_ERROR)
    is_off = (local > threshold) & (errors.abs().amax(1, True) > threshold)
    # A small thing may merely be unlearned, so only large regions count, with their outlines.
    cores = functional.avg_pool2d(is_off.float(), 5, 1, 2, count_include_pad=False) > _MIN_FILL
    regions = functional.max_pool2d(cores.float(), 7, 1, 3)[:, 0]
    return torch.logical_and(regions, regions.mean((1, 2), keepdim=True) < _MAX_SHARE)
