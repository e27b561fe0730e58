"""Guided upsampling of a depth map that shows the same view as its photo.

The constants were tuned on simulated scenes and on Middlebury 2006: see benchmarks/upsampling.py.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ffx import ops
from ffx.image.filters import COLOUR_SCALE, MEDIAN_RADIUS, fill_gaps, fill_shadows, upsample
from ffx.image.pyramid import ImagePyramid, power_of_two_below
from ffx.upsampling import ramps

#: Depths within this share of each other count as one surface.
_TOLERANCE = 0.02
#: Depth is smooth where its second difference between pixels is under this share of it.
_MAX_CURVATURE = 0.015
#: The median's weight for a pixel on a ramp or of low confidence, and for one in a hole. A
#: confident pixel has 1.
_UNRELIABLE_WEIGHT, _HOLE_WEIGHT = 0.3, 0.03
#: The spacing of the median's taps, in the map's pixels. Wider taps correct more misregistration,
#: and lose more thin objects.
_TAP_SPACING = 0.8
#: A photo's pixel is near an edge where the bilinearly upsampled edge mask exceeds this.
_MIN_EDGE_MASK = 0.25
#: A map is dense if at least this share of its pixels have depth.
_MIN_DENSE_SHARE = 0.5
#: In a dense map, a pixel is an outlier unless this many of the 5 × 5 around it have depth.
_MIN_NEIGHBOURS = 5


def upsample_registered(
    depth: Tensor, confidence: Tensor, guide: ImagePyramid
) -> tuple[Tensor, Tensor]:
    """Depth and confidence on the guide's pixels, from maps (h, w) that span the same view.

    Smooth surfaces are interpolated with no regard to colour, so texture leaves no mark on them.
    At edges, each pixel takes the surface whose colour it shares. Pixels of `depth` without
    confidence are holes. They are filled, and still have no confidence.
    """
    known = remove_outliers(confidence > 0)
    measured = depth.log().where(known, math.nan)
    width = ramps.edge_width(measured)
    coarse = ramps.deblur(_fill_holes(measured, guide), width)
    on_ramp = ramps.find_ramps(coarse.where(known, math.nan), width)
    coarse = coarse.where(on_ramp, _denoise(coarse))
    weight = confidence.clamp_min(_UNRELIABLE_WEIGHT).where(~on_ramp, _UNRELIABLE_WEIGHT)
    weight = weight.where(known, _HOLE_WEIGHT)

    # Edges are placed on a grid two to four times as fine as the map, and then refined by halves.
    scale = guide.width / depth.shape[1]
    cell = power_of_two_below(scale / 2)
    near, far = ramps.surfaces_beside(coarse, on_ramp, known & ~on_ramp)
    sharp = _ramps_to_steps(coarse, near, far, guide, cell)
    weight = _resample(weight, guide, cell, "nearest")
    spacing = max(round(_TAP_SPACING * scale / cell), 1)
    sharp, support = ops.guided_median(
        sharp, weight, guide.colour(cell), MEDIAN_RADIUS, spacing, COLOUR_SCALE, _TOLERANCE
    )
    sharp, support = upsample(sharp, support, guide, start=cell, end=1, tolerance=_TOLERANCE)

    is_edge = _depth_edges(coarse) | on_ramp | ~known
    near_edge = _resample(is_edge.float(), guide, 1) > _MIN_EDGE_MASK
    smooth = _resample(coarse, guide, 1)
    # The guided result fades in as it departs from the smooth one by 1/8 to 3/8 of the tolerance.
    share = (sharp - smooth).abs_().div_(_TOLERANCE / 4).sub_(0.5).clamp_(0, 1).mul_(near_edge)
    sensor_confidence = _resample(confidence.where(known, 0), guide, 1)
    return smooth.lerp_(sharp, share).exp_(), sensor_confidence.minimum(support.where(near_edge, 1))


def remove_outliers(known: Tensor) -> Tensor:
    """Removes isolated pixels, such as the metadata that some phones keep in the map's border."""
    if known.float().mean() < _MIN_DENSE_SHARE:
        return known
    count = functional.avg_pool2d(known[None].float(), 5, 1, 2, divisor_override=1)[0]
    return known & (count >= min(_MIN_NEIGHBOURS, int(count.max())))


def _fill_holes(log_depth: Tensor, guide: ImagePyramid) -> Tensor:
    """Fills a hole's rim from pixels of similar colour, and the rest from the background."""
    colour = ImagePyramid(
        downsample_photo(guide, log_depth.shape).round().byte().permute(1, 2, 0).contiguous()
    )
    known = log_depth.isfinite()
    rims, _ = ops.guided_median(
        log_depth,
        known.float(),
        colour.colour(),
        MEDIAN_RADIUS,
        spacing=1,
        colour_scale=COLOUR_SCALE,
        tolerance=_TOLERANCE,
    )
    log_depth = log_depth.where(known, rims)
    return fill_gaps(fill_shadows(log_depth, log_depth.isfinite().float()))


def downsample_photo(guide: ImagePyramid, shape: tuple[int, ...]) -> Tensor:
    """The guide's image as (3, h, w) floats to 255."""
    factor = power_of_two_below(min(guide.height / shape[0], guide.width / shape[1]) / 2)
    planes = guide.planes(factor)[None].float()
    return functional.interpolate(planes, shape, mode="bilinear", antialias=True)[0]


def _depth_edges(log_depth: Tensor) -> Tensor:
    """Finds depth edges: where the curvature changes sign close by. At a crease it keeps one sign.

    The curvature is the relative second difference of inverse depth, which is zero on a plane.
    """
    inverse_depth = (log_depth - ramps.neighbours(log_depth)).exp()
    first, second = ramps.opposite_neighbours(inverse_depth)
    curvature = first + second - 2
    positive_nearby = functional.max_pool2d(curvature, 5, stride=1, padding=2) > _MAX_CURVATURE
    negative_nearby = functional.max_pool2d(-curvature, 5, stride=1, padding=2) > _MAX_CURVATURE
    is_positive, is_negative = curvature > _MAX_CURVATURE, curvature < -_MAX_CURVATURE
    return ((is_positive & negative_nearby) | (is_negative & positive_nearby)).any(0)


def _denoise(log_depth: Tensor) -> Tensor:
    """Averages opposite neighbours in pairs, so that a slope stays where it is beside an edge."""
    window = ramps.neighbours(log_depth)
    close = (window - log_depth).abs() < _TOLERANCE
    return ramps.binomial_mean(window, close & close.flip(0))


def _ramps_to_steps(
    log_depth: Tensor, near: Tensor, far: Tensor, guide: ImagePyramid, cell: int
) -> Tensor:
    """The map on the guide's grid of cells, with each ramp made a step where it is half way."""
    smooth = _resample(log_depth, guide, cell)
    near, far = (_resample(side, guide, cell, "nearest") for side in (near, far))
    stepped = far.where(2 * smooth.exp() > near.exp() + far.exp(), near)
    return smooth.where((smooth - stepped).abs() < _TOLERANCE / 2, stepped)


def _resample(values: Tensor, guide: ImagePyramid, cell: int, mode: str = "bilinear") -> Tensor:
    """A map at the centres of the guide's cells. The last ones may overhang the image."""
    if cell == 1 and mode == "bilinear":  # the same, without a grid of the photo's size
        return functional.interpolate(values[None, None], guide.shape(1), mode=mode)[0, 0]
    y, x = (
        (torch.arange(cells, device=values.device) + 0.5) * (2 * cell / side) - 1
        for cells, side in zip(guide.shape(cell), guide.shape(1), strict=True)
    )
    grid = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)
    return functional.grid_sample(
        values[None, None], grid[None], mode, padding_mode="border", align_corners=False
    )[0, 0]
