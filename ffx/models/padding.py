"""Brings a pair to a size and a range that a network can take, and its result back again."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ffx.image.filters import upsample
from ffx.models.interface import Match, Pair
from ffx.models.semi_global import coarse_match, find_range

#: CFNet's coarsest features have this stride, and RAFT-Stereo's authors pad to it too.
_SIDE_MULTIPLE = 32
#: Disparities within this many pixels, at the size that was matched, count as one surface. A round
#: value; not tuned further.
SURFACE_TOLERANCE = 1.0
#: The range is widened if this share of a coarse match lies outside it. False matches put a few
#: pixels there on any pair: at most 0.43% on 31 real ones.
_MIN_SHARE_OUTSIDE = 0.02
#: That match searches from this many of its own pixels down to −32, as `find_range` does.
COARSE_MAX_DISPARITY = 95


class Padding(NamedTuple):
    """The pixels to add at each border, in the order that `functional.pad` takes."""

    left: int
    right: int
    top: int
    bottom: int

    @classmethod
    def for_images(cls, images: Tensor, min_side: int, multiple: int = _SIDE_MULTIPLE) -> "Padding":
        """Brings the sides of (..., H, W) to at least `min_side`, and to multiples of a number."""
        height, width = (max(side, min_side) for side in images.shape[-2:])
        return cls.to_size(images, (width + -width % multiple, height + -height % multiple))

    @classmethod
    def to_size(cls, images: Tensor, size: tuple[int, int]) -> "Padding":
        """Brings (..., H, W) to a (width, height) that is no smaller, evenly at both ends."""
        columns, rows = size[0] - images.shape[-1], size[1] - images.shape[-2]
        return cls(columns // 2, columns - columns // 2, rows // 2, rows - rows // 2)

    def pad(self, images: Tensor, black: bool = False) -> Tensor:
        """Repeats the border's pixels, or adds `black` ones."""
        return functional.pad(images, self, "constant" if black else "replicate")

    def unpad(self, maps: Tensor) -> Tensor:
        """Crops (..., H, W) back to the images' own size."""
        height, width = maps.shape[-2:]
        return maps[..., self.top : height - self.bottom, self.left : width - self.right]


def stacked_images(pair: Pair, factor: int) -> Tensor:
    """The left and the right image, shrunk by `factor`, as (2, 3, h, w) float32 from 0 to 255."""
    return torch.stack(
        [pair.left_pyramid.planes(factor), pair.right_pyramid.planes(factor)]
    ).float()


def full_size_match(disparity: Tensor, confidence: Tensor, pair: Pair, factor: int) -> Match:
    """Upsamples a match (h, w) of images shrunk by `factor`, along the left image's edges."""
    tolerance = factor * SURFACE_TOLERANCE
    return Match(*upsample(disparity * factor, confidence, pair.left_pyramid, factor, 1, tolerance))


def shift_right_view(images: Tensor, shift: int) -> Tensor:
    """Adds `shift` to all disparities of images (2, C, H, W), by moving the right one in place."""
    if shift:
        moved = functional.pad(images[1], (max(-shift, 0), max(shift, 0)), "replicate")
        images[1] = moved.narrow(2, max(shift, 0), images.shape[3])
    return images


def needed_range(pair: Pair, disparities: float) -> tuple[float, float]:
    """0 to `disparities`, or what a coarse match finds if much of the scene lies outside that."""
    coarse = coarse_match(pair, COARSE_MAX_DISPARITY)
    outside = (coarse.disparity < -coarse.factor) | (coarse.disparity > disparities)
    if outside.float().mean() < _MIN_SHARE_OUTSIDE:
        return 0, disparities
    return find_range(pair) or (0, disparities)
