"""Makes a network's output a dense map on the pair's own pixels."""

import math

import torch
from torch import Tensor

from ffx import ops
from ffx.image.filters import COLOUR_SCALE, MEDIAN_RADIUS, fill_gaps
from ffx.models.external.network import Output
from ffx.models.interface import Match, Pair
from ffx.models.padding import SURFACE_TOLERANCE, full_size_match

#: A negative value that this share of the pixels have exactly marks those that have no match, as
#: OpenCV's −1 does. A round value.
_MIN_MARKED_SHARE = 1e-3
#: A result that is enlarged by no more than this is left as the network gave it. A round value.
_MAX_UNFILTERED_ZOOM = 1.2
#: How many columns a gap is filled across, which is the most that `ops.fill_background` takes.
_MAX_GAP_WIDTH = 4096


def on_pair(pair: Pair, factor: int, output: Output, scale: float, own: Output | None) -> Match:
    """The disparity, with a weight that is 0 where it was filled in.

    Args:
        factor: by how much the pair was shrunk to the images that the output is for.
        scale: from the output's values to disparity in those images.
        own: the network's confidence, which becomes the weight.
    """
    # The map is completed at about its own resolution, and then upsampled along the image's edges.
    cell = max(int(output.stride / max(output.zoom)), 1)
    shape = pair.left_pyramid.shape(factor * cell)
    disparity = _without_marks(output, scale).resampled(shape, scale, cell) / cell
    known = disparity.isfinite()
    disparity = _filled(disparity, known)
    if (spacing := output.stride / min(output.zoom) / cell) > _MAX_UNFILTERED_ZOOM:
        # Resampling by a fraction leaves depth edges jagged.
        guide, window = pair.left_pyramid.colour(factor * cell), (MEDIAN_RADIUS, int(spacing))
        disparity, _ = ops.guided_median(
            disparity, torch.ones_like(disparity), guide, *window, COLOUR_SCALE, SURFACE_TOLERANCE
        )
    weight = known * own.resampled(shape, 1, cell) if own else known.float()
    return full_size_match(disparity, weight, pair, factor * cell)


def _without_marks(output: Output, scale: float) -> Output:
    """Sets the pixels to NaN that the network left out."""
    disparity = (scale * output.values).nan_to_num(math.nan, math.nan, math.nan)
    lowest = disparity.nan_to_num(0).min()
    marked = (disparity == lowest) & (lowest < 0)
    if not _MIN_MARKED_SHARE <= marked.float().mean() < 1:
        marked.fill_(False)
    return output._replace(values=output.values.where(disparity.isfinite() & ~marked, math.nan))


def _filled(disparity: Tensor, known: Tensor) -> Tensor:
    """Fills gaps from the background beside them, as befits an occlusion."""
    if known.all():
        return disparity
    if not known.any():
        raise ValueError("it found no finite disparity in this pair")
    return fill_gaps(ops.fill_background(disparity, known.float(), _MAX_GAP_WIDTH))
