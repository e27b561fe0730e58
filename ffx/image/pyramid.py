"""An image pyramid whose levels are made on demand, at any whole downsampling factor."""

import math

import torch
from torch import Tensor

from ffx import ops

#: The largest factor that `ops.shrink` takes in one call.
_MAX_SHRINK_FACTOR = 128


class ImagePyramid:
    """An image and its box-filtered levels. Each is made when first asked for, and then kept.

    A level is named by its downsampling factor, and has the size (h, w) = `shape(factor)`.

    Attributes:
        image: (H, W, C) uint8.
        valid: (H, W) bool, false where a pixel holds no data; None if all do.
    """

    def __init__(self, image: Tensor, valid: Tensor | None = None) -> None:
        self.image, self.valid = image, valid
        self.height, self.width = image.shape[:2]
        self._levels: dict[int, tuple[Tensor, Tensor]] = {}

    def colour(self, factor: int = 1) -> Tensor:
        """The level as (h, w) int32, packed as r + 2⁸·g + 2¹⁶·b."""
        return self._level(factor)[0]

    def grey(self, factor: int = 1) -> Tensor:
        """The level as (h, w) float32 from 0 to 255; NaN where any of its pixels is not valid."""
        return self._level(factor)[1]

    def pixels(self, factor: int) -> Tensor:
        """The level as (h, w, 4) uint8, with an unused fourth channel."""
        return self.colour(factor)[..., None].view(torch.uint8)

    def planes(self, factor: int) -> Tensor:
        """The level as (3, h, w) uint8."""
        return self.pixels(factor).permute(2, 0, 1)[:3].contiguous()

    def shape(self, factor: int) -> tuple[int, int]:
        """The level's height and width, rounded up."""
        return -(-self.height // factor), -(-self.width // factor)

    def factor_within(self, max_pixels: int) -> int:
        """The smallest factor whose level has no more than about `max_pixels` pixels."""
        return math.ceil(math.sqrt(self.width * self.height / max_pixels))

    def _level(self, factor: int) -> tuple[Tensor, Tensor]:
        if factor not in self._levels:
            divisors = [f for f in range(2, factor) if factor % f == 0]
            # Start from the coarsest level that is already made, or from any if one call cannot do.
            sources = [f for f in divisors if f in self._levels]
            if not sources and factor > _MAX_SHRINK_FACTOR:
                sources = divisors
            if sources:
                source = sources[-1]
                valid = None if self.valid is None else self.grey(source) >= 0
                self._levels[factor] = ops.shrink(self.pixels(source), valid, factor // source)
            else:
                self._levels[factor] = ops.shrink(self.image, self.valid, factor)
        return self._levels[factor]


def power_of_two_below(value: float) -> int:
    """The largest power of two that is at most `value`, but at least 1."""
    return 2 ** max(math.floor(math.log2(value)), 0)
