"""Hole filling and guided upsampling, for sparse or coarse maps of depth and disparity."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from ffx import ops
from ffx.image.pyramid import ImagePyramid

#: The summed difference of the 8-bit channels at which a tap of the guided median counts about a
#: third. A round value: smaller ones follow texture, and larger ones miss faint edges.
COLOUR_SCALE = 25.0
#: The guided median's radius in taps. This gives 5 × 5, the largest window that the op has.
MEDIAN_RADIUS = 2
#: A shadow is filled from at most the map's width over this, a round value, and from no more
#: columns than `ops.fill_background` accepts.
_SHADOW_WIDTH_DIVISOR, _MAX_SHADOW_WIDTH = 16, 4096

#: Takes a map that was just enlarged, its weight, the guide's packed colour, the factor of that
#: enlargement, and the tolerance of one surface. Returns the map and the weight.
Refiner = Callable[[Tensor, Tensor, Tensor, int, float], tuple[Tensor, Tensor]]


def fill_gaps(value: Tensor) -> Tensor:
    """Fills the NaN in a map (h, w) smoothly from what surrounds them, however far that is.

    This is pull-push interpolation (Gortler et al., SIGGRAPH 1996): known values are averaged down
    an image pyramid, and each level's gaps are filled from the level above.
    """
    if value.numel() == 1:
        return value
    known = value.isfinite()
    sums = functional.avg_pool2d(
        torch.stack([value.nan_to_num(0), known.float()]), 2, ceil_mode=True
    )
    coarse = fill_gaps(sums[0] / sums[1])
    smooth = functional.interpolate(coarse[None, None], scale_factor=2, mode="bilinear")[0, 0]
    return torch.where(known, value, smooth[: value.shape[0], : value.shape[1]])


def fill_shadows(log_depth: Tensor, weight: Tensor) -> Tensor:
    """Fills the pixels of a map (h, w) that have no weight with the further depth to either side.

    A gap beside a near object is usually background that it occludes. Wide gaps are left unfilled.
    """
    reach = min(log_depth.shape[1] // _SHADOW_WIDTH_DIVISOR, _MAX_SHADOW_WIDTH)
    return -ops.fill_background(-log_depth, weight, reach)


def median_refiner(
    value: Tensor, weight: Tensor, colour: Tensor, step: int, tolerance: float
) -> tuple[Tensor, Tensor]:
    """A `Refiner` that is a colour-weighted median."""
    return ops.guided_median(value, weight, colour, MEDIAN_RADIUS, step, COLOUR_SCALE, tolerance)


def upsample(
    value: Tensor,
    weight: Tensor,
    guide: ImagePyramid,
    start: int,
    end: int,
    tolerance: float,
    refine: Refiner = median_refiner,
) -> tuple[Tensor, Tensor]:
    """Guided upsampling of a map from the pyramid's factor `start` to its factor `end`.

    Each step enlarges the map by a prime factor, and `refine` then moves its edges onto the guide
    image's. Values that differ by less than `tolerance` count as one surface. Returns the map, and
    its weight lowered where neighbours disagree.
    """
    factor = start
    while factor > end:
        step = next(n for n in range(2, factor + 1) if factor // end % n == 0)
        factor //= step
        value, weight = ops.enlarge(value, weight, step, tolerance, *guide.shape(factor))
        value, weight = refine(value, weight, guide.colour(factor), step, tolerance)
    return value, weight
