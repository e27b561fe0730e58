"""The camera's motion and change of exposure between two frames, from a grid of patches."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ffx import ops
from ffx.core.grids import to_level
from ffx.core.plan import NO_PLAN, Plan
from ffx.geometry.lens import pixel_grid
from ffx.image.patches import even_grid, track
from ffx.image.pyramid import ImagePyramid
from ffx.ops.fused import exposure_gains, look_up_cells, whitening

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


class Odometry(NamedTuple):
    """What changed for the whole image, from the last frame to this one.

    Attributes:
        before_from_now: 3×4, from the camera's frame now to its last one, in metres.
        gains: (3,), the factors by which red, green and blue have grown.
    """

    before_from_now: Tensor
    gains: Tensor


class _Patches(NamedTuple):
    """The patches of one size of image.

    Attributes:
        xy, on_lens: their positions, as (N, 2) in the image's pixels and (2, N) in the lenses'.
        searched: (N, 2), the whole pixels that are nearest to them on the level of the search.
        shifts: (`_SHIFTS`², 2), those that the search tries, in the image's pixels.
    """

    xy: Tensor
    on_lens: Tensor
    searched: Tensor
    shifts: Tensor

    @classmethod
    def over(
        cls, width: int, height: int, stride: int, factor: int, device: torch.device
    ) -> "_Patches":
        xy = even_grid(width, height, _PATCHES, device)
        shifts = factor * (pixel_grid(_SHIFTS, _SHIFTS, device).flatten(0, 1) - _SHIFTS // 2)
        return cls(xy, stride * xy.T.contiguous(), to_level(xy, factor).round(), shifts)


def measure_odometry(
    now: ImagePyramid,
    before: ImagePyramid,
    depth: Tensor,
    lenses: tuple[Tensor, Tensor],
    fisheye: bool,
    stride: int,
    plan: Plan = NO_PLAN,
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
    patches = plan.constant(_Patches.over, now.width, now.height, stride, coarsest, depth.device)
    xy, patch_depth = patches.xy, look_up_cells(depth, patches.xy, 1)
    guess, twist = _search(now, before, coarsest, patches), None
    for factor in (coarse, fine):
        shift, quality = track(now, before, factor, xy, guess)
        found = shift.add_(guess.T).masked_fill_(quality[0] <= _MIN_CORRELATION, math.nan)
        tracks = found if stride == 1 else stride * found, whitening(quality, None, stride * factor)
        twist, before_from_now, predicted = ops.fit_motion(
            patches.on_lens, patch_depth, *tracks, *lenses, fisheye, twist
        )
        guess = predicted.T if stride == 1 else predicted.T / stride
    colours = now.colour(coarsest), before.colour(coarsest)
    return Odometry(before_from_now, exposure_gains(*colours, xy, guess, coarsest))


def _power_of_two_within(image: ImagePyramid, max_pixels: int) -> int:
    """The smallest such factor whose level has no more than about `max_pixels` pixels."""
    return 1 << (image.factor_within(max_pixels) - 1).bit_length()


def _search(now: ImagePyramid, before: ImagePyramid, factor: int, patches: _Patches) -> Tensor:
    """Where each patch roughly was. One that has little texture follows the others."""
    greys, xy = (now.grey(factor), before.grey(factor)), patches.searched
    scores = ops.score_shifts(*greys, xy, xy, _SHIFTS, _SHIFTS).flatten(1)
    best = torch.add(scores.mean(0), scores, alpha=_OWN_SCORE_WEIGHT).argmax(1)
    return patches.xy + patches.shifts[best]
