"""Resampling, and edge-aware filters that are guided by colour."""

import math

import torch
from torch import Tensor

from ffx.core.maths import falloff, sample_surface
from ffx.geometry.lens import pixel_grid
from ffx.reference.common import HUGE, TINY, taps

#: The median is bracketed by bisection. Twelve steps narrow a range of 512 disparities to 1/8 px.
_MAX_BISECTIONS = 12
#: Added to each tap's colour weight, so that a pixel unlike all of its neighbours is still filled.
_MIN_AFFINITY = 1e-3


def shrink(image: Tensor, seen: Tensor | None, factor: int) -> tuple[Tensor, Tensor]:
    """Downsamples by a box filter, into the packed colour and the grey that the other ops read.

    Args:
        image: (H, W, 1, 3 or 4) uint8. A fourth channel is ignored.
        seen: (H, W) bool, false where a pixel holds no data.
        factor: 1 to 128. The last row and column are repeated to fill their blocks.

    Returns:
        colour: (⌈H / factor⌉, ⌈W / factor⌉) int32, r + 2⁸·g + 2¹⁶·b.
        grey: float32 from 0 to 255; NaN where any of the pixels was not seen.

    Examples:
        >>> import torch
        >>> from ffx import ops
        >>> image = torch.tensor([[0, 32], [16, 16]], dtype=torch.uint8)[..., None]
        >>> colour, grey = ops.shrink(image, seen=None, factor=2)
        >>> hex(colour.item()), grey.item()
        ('0x101010', 16.0)
    """
    rows, columns = (
        torch.arange(-(-side // factor) * factor, device=image.device).clamp_max(side - 1)
        for side in image.shape[:2]
    )

    def block_sums(pixels: Tensor) -> Tensor:
        blocks = pixels[rows][:, columns].unflatten(1, (-1, factor)).unflatten(0, (-1, factor))
        return blocks.sum((1, 3), dtype=torch.int32)

    sums = block_sums(image[..., :3].expand(-1, -1, 3))
    red, green, blue = (sums / factor**2 + 0.5).int().unbind(-1)
    # The luma weights of ITU-R BT.601, in 256ths.
    grey = (77 * sums[..., 0] + 150 * sums[..., 1] + 29 * sums[..., 2]) / (256 * factor**2)
    if seen is not None:
        grey = torch.where(block_sums(seen) == factor**2, grey, math.nan)
    return red + (green << 8) + (blue << 16), grey


def enlarge(
    value: Tensor, weight: Tensor, factor: int, step: float, height: int, width: int
) -> tuple[Tensor, Tensor]:
    """Upsamples a map by a whole factor, bilinearly except across depth edges.

    Args:
        value: (h, w) float32.
        weight: (h, w) float32, such as a confidence.
        factor: 1 to 1024.
        step: values further apart than this are not blended.
        height: the result's height, at which it is cropped.
        width: the result's width.

    Returns:
        value: (height, width).
        weight: (height, width), that of the nearest small pixel.

    Examples:
        >>> import torch
        >>> from ffx import ops
        >>> value = torch.tensor([[0.0, 1.0, 9.0]])  # a slope, and then an edge
        >>> ops.enlarge(value, torch.ones(1, 3), factor=2, step=2.0, height=1, width=6)[0].tolist()
        [[0.0, 0.25, 0.75, 1.0, 9.0, 9.0]]
    """
    source = (pixel_grid(height, width, value.device) + 0.5) / factor - 0.5
    return sample_surface(value, weight, source, step)


def guided_median(
    value: Tensor,
    weight: Tensor,
    colour: Tensor,
    radius: int,
    spacing: int,
    colour_scale: float,
    tolerance: float,
) -> tuple[Tensor, Tensor]:
    """A weighted median filter, followed by the mean of the taps that lie near the median.

    A tap counts by its weight, and by its colour's similarity to the centre's, as in a joint
    bilateral filter.

    Args:
        value: (H, W) float32. Taps that are NaN do not count.
        weight: (H, W) float32. Taps with no weight do not count.
        colour: (H, W) int32, from `shrink`.
        radius: 1 for 3 × 3 taps, or 2 for 5 × 5.
        spacing: between taps, in pixels.
        colour_scale: the summed channel difference at which a tap counts about a third.
        tolerance: how far from the median a tap may be and still join the mean.

    Returns:
        filtered: (H, W); the pixel's own value where no tap counts.
        support: (H, W), the weight of the taps near the median, averaged over all taps.

    Examples:
        >>> import torch
        >>> from ffx import ops
        >>> value, colour = torch.full((3, 3), 5.0), torch.zeros(3, 3, dtype=torch.int32)
        >>> value[1, 1] = 90  # an outlier
        >>> filtered, support = ops.guided_median(value, torch.ones(3, 3), colour, 1, 1, 40.0, 0.5)
        >>> round(filtered[1, 1].item(), 3), round(9 * support[1, 1].item(), 3)
        (5.0, 8.0)
    """
    affinity = _affinity(colour, radius, spacing, colour_scale)
    valid = (weight > 0) & value.isfinite()
    values = torch.stack(taps(torch.where(valid, value, math.nan), radius, spacing))
    weights = affinity * torch.stack(taps(torch.where(valid, weight, 0), radius, spacing))
    total = weights.sum(0)

    low, high = values.nan_to_num(HUGE).amin(0), values.nan_to_num(-HUGE).amax(0)
    for _ in range(_MAX_BISECTIONS):
        is_open, middle = high - low > tolerance, 0.5 * (low + high)
        is_lower = (weights * (values <= middle)).sum(0) >= 0.5 * total
        high = torch.where(is_open & is_lower, middle, high)
        low = torch.where(is_open & ~is_lower, middle, low)

    median = 0.5 * (low + high)
    offset = values - median
    inlier = offset.abs() <= tolerance
    inlier_weight = (weights * inlier).sum(0)
    mean = median + torch.where(inlier, weights * offset, 0).sum(0) / inlier_weight.clamp_min(TINY)
    return torch.where(total > 0, mean, value), inlier_weight / affinity.sum(0)


def drop_unsupported(
    value: Tensor,
    weight: Tensor,
    colour: Tensor,
    spacing: int,
    colour_scale: float,
    tolerance: float,
    least_share: float,
) -> Tensor:
    """A speckle filter: zeroes the weight of pixels that too few of 5 × 5 taps agree with.

    Args:
        value: (H, W) float32.
        weight: (H, W) float32. A tap with no weight does not agree.
        colour: (H, W) int32, from `shrink`. Taps count by their colour, as in `guided_median`.
        spacing: between taps, in pixels.
        colour_scale: the summed channel difference at which a tap counts about a third.
        tolerance: how far a tap's value may be from the pixel's and still agree.
        least_share: the fraction of the taps, from 0 to 1, that the agreeing ones must exceed.

    Returns:
        (H, W), the weights that are kept.

    Examples:
        >>> import torch
        >>> from ffx import ops
        >>> value, colour = torch.tensor([[5.0, 5, 90, 5, 5]]), torch.zeros(1, 5, dtype=torch.int32)
        >>> ops.drop_unsupported(value, torch.ones(1, 5), colour, 1, 40.0, 0.5, 0.5).tolist()
        [[1.0, 1.0, 0.0, 1.0, 1.0]]
    """
    affinity = _affinity(colour, 2, spacing, colour_scale)
    values = torch.stack(taps(torch.where(weight > 0, value, math.nan), 2, spacing))
    agreeing = (affinity * ((values - value).abs() <= tolerance)).sum(0)
    return torch.where(agreeing > least_share * affinity.sum(0), weight, 0)


def _affinity(colour: Tensor, radius: int, spacing: int, colour_scale: float) -> Tensor:
    """(taps, H, W): the similarity of each tap's colour to the centre's."""
    channels = torch.stack([colour >> shift & 255 for shift in (0, 8, 16, 24)])
    window = torch.stack(taps(channels, radius, spacing))
    distance = (window - channels).abs().sum(1, dtype=torch.int32)
    return falloff(distance / colour_scale) + _MIN_AFFINITY
