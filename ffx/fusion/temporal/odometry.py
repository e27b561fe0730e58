"""The camera's motion and change of exposure between two frames, from a grid of patches."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ffx import ops
from ffx.calibration.robust_fit import whitening
from ffx.image.patches import correlation_scores, patch_grid, track
from ffx.image.pyramid import ImagePyramid
from ffx.image.raster import cell_index

# These are round values; none is derived or taken from a paper.
#: About so many patches are tracked. The longest and thinnest image gives the fit twice as many.
_PATCHES = 160
#: The most pixels of the pyramid levels on which patches are searched for, and then tracked twice.
_LEVEL_PIXELS = 10_000, 40_000, 400_000
#: The search tries so many shifts along each axis. They reach 6% to 12% of the image's width.
_SHIFTS = 15
#: A patch's own scores count this much beside the mean of all patches' scores.
_OWN_SCORE_WEIGHT = 0.5
#: A tracked patch counts as found above this correlation.
_MIN_CORRELATION = 0.6
#: Only 8-bit levels between these show the exposure. The others are mostly noise, or clipped.
_DARKEST, _BRIGHTEST = 16, 250


class Odometry(NamedTuple):
    """What changed for the whole image, from the last frame to this one.

    Attributes:
        before_from_now: 3×4, from the camera's frame now to its last one, in metres.
        gains: (3,), the factors by which red, green and blue have grown.
    """

    before_from_now: Tensor
    gains: Tensor


def measure_odometry(
    now: ImagePyramid,
    before: ImagePyramid,
    depth: Tensor,
    lenses: tuple[Tensor, Tensor],
    fisheye: bool,
    stride: int,
) -> Odometry:
    """Sparse visual odometry: fits a rigid motion to tracked patches whose depth is known.

    The fit is robust, so it follows whatever holds most of the texture. Where nothing can be
    tracked, it gives no motion.

    Args:
        depth: in metres, on the pixels of `now`.
        lenses: the packed lenses of `now` and `before`.
        stride: the images have one pixel for so many of the lenses' pixels.
    """
    coarsest, coarse, fine = (_power_of_two_within(now, pixels) for pixels in _LEVEL_PIXELS)
    # This level comes first, so that the coarsest is made from it and not from the whole image.
    now.grey(coarse), before.grey(coarse)
    xy = patch_grid(now, _PATCHES)
    points = stride * xy.T.contiguous(), _at(depth, xy, 1)
    guess, twist = _search(now, before, coarsest, xy), None
    for factor in (coarse, fine):
        shift, quality = track(now, before, factor, xy, guess)
        found = (guess.T + shift).where(quality[0] > _MIN_CORRELATION, math.nan)
        weights = whitening(quality, torch.zeros_like(quality[0])) / (stride * factor)
        twist, before_from_now, predicted = ops.fit_motion(
            *points, stride * found, weights, *lenses, fisheye, twist
        )
        guess = predicted.T / stride
    return Odometry(before_from_now, _gains(now, before, coarsest, xy, guess))


def _power_of_two_within(image: ImagePyramid, max_pixels: int) -> int:
    """The smallest such factor whose level has no more than about `max_pixels` pixels."""
    return 1 << (image.factor_within(max_pixels) - 1).bit_length()


def _at(plane: Tensor, xy: Tensor, factor: int) -> Tensor:
    """A level's values (N,) at positions (N, 2). Those outside it get its last pixel's."""
    height, width = plane.shape
    return plane.take(cell_index(xy, (height, width), factor).clamp_max(height * width - 1))


def _search(now: ImagePyramid, before: ImagePyramid, factor: int, xy: Tensor) -> Tensor:
    """Where each patch roughly was. One that has little texture follows the others."""
    scores = correlation_scores(now, before, factor, xy, xy, _SHIFTS, _SHIFTS).flatten(1)
    best = torch.add(scores.mean(0), scores, alpha=_OWN_SCORE_WEIGHT).argmax(1)
    return xy + factor * (torch.stack([best % _SHIFTS, best // _SHIFTS], 1) - _SHIFTS // 2)


def _gains(
    now: ImagePyramid, before: ImagePyramid, factor: int, xy: Tensor, xy_before: Tensor
) -> Tensor:
    """Each channel's median ratio between the two images, at the patches."""
    packed = [_at(now.colour(factor), xy, factor), _at(before.colour(factor), xy_before, factor)]
    levels = torch.stack(packed)[..., None].view(torch.uint8)[..., :3].float()
    levels = levels.where((levels > _DARKEST) & (levels < _BRIGHTEST), math.nan)
    return (levels[0] / levels[1]).nanmedian(0).values.nan_to_num(1)
