"""Cues to whether a disparity map is right, and the logistic models that weigh them.

Nothing here reads a tensor on the host, so a CUDA graph can record it.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ffx import ops
from ffx.core.grids import window_max
from ffx.image.filters import COLOUR_SCALE, MEDIAN_RADIUS
from ffx.models.interface import Pair

# These are round values; none is derived or taken from a paper.
#: Cues are measured on images that are shrunk to at most this many pixels.
_MAX_PIXELS = 1_000_000
#: The support's 5 × 5 taps are this many pixels apart.
_SUPPORT_SPACING = 3
#: Patches are compared in windows of this radius. Contrast of under so many grey levels is noise.
_PATCH_RADIUS, _NOISE_LEVELS = 2, 2.0
#: Evidence is averaged over cells of this many pixels a side, and counts for so many cells around.
#: The confidence halves where it is as little as the third value.
_EVIDENCE_CELL, _EVIDENCE_RADIUS, _HALF_EVIDENCE = 16, 2, 0.005

Cues = dict[str, Tensor]


class Grid(NamedTuple):
    """The pixels that cues are measured on: those of a pair that is shrunk by `factor`."""

    pair: Pair
    factor: int

    @classmethod
    def of(cls, pair: Pair) -> "Grid":
        return cls(pair, pair.left_pyramid.factor_within(_MAX_PIXELS))

    def sample(self, full: Tensor) -> Tensor:
        return full[:: self.factor, :: self.factor].contiguous()

    def enlarge(self, coarse: Tensor) -> Tensor:
        full = functional.interpolate(coarse[None, None], scale_factor=self.factor)
        return full[0, 0, : self.pair.height, : self.pair.width].contiguous()

    def confidence(self, log_odds: Tensor, evidence: Tensor) -> Tensor:
        """A full-size confidence, which falls to 0 far from any `evidence` (from 0 to 1).

        On a blank surface two matchers may agree on a mere guess.
        """
        cells = functional.avg_pool2d(evidence[None], _EVIDENCE_CELL, ceil_mode=True)
        nearby = window_max(cells, _EVIDENCE_RADIUS)[None].clamp_min_(0)
        weight = nearby / (nearby + _HALF_EVIDENCE)
        weight = functional.interpolate(weight, evidence.shape, mode="bilinear")[0, 0]
        return self.enlarge(weight.mul_(log_odds.sigmoid()))

    def image_cues(self, disparity: Tensor, tolerance: float) -> Cues:
        """What the images say of a full-size disparity map. Each cue is from 0 to 1.

        Args:
            tolerance: disparities within this many full-size pixels count as one surface.
        """
        disparity, tolerance = self.sample(disparity) / self.factor, tolerance / self.factor
        colour, ones = self.pair.left_pyramid.colour(self.factor), torch.ones_like(disparity)
        median, support = ops.guided_median(
            disparity, ones, colour, MEDIAN_RADIUS, _SUPPORT_SPACING, COLOUR_SCALE, tolerance
        )
        columns = torch.arange(disparity.shape[1], device=disparity.device) - disparity
        # A pixel is occluded if one to its right lands to its left in the other view.
        leftmost = columns.flip(1).cummin(1).values.flip(1)
        return {
            "support": support * ((median - disparity).abs() <= tolerance),
            "similarity": self._similarity(columns),
            "occluded": ((columns > leftmost + 1) | (columns < 0)).float(),
        }

    def _similarity(self, columns: Tensor) -> Tensor:
        """How alike each left patch is to the right image at `columns`. It is 0 if blank."""
        pyramids = self.pair.left_pyramid, self.pair.right_pyramid
        greys = torch.stack([pyramid.grey(self.factor) for pyramid in pyramids]).nan_to_num(0)
        left, right = greys - window_mean(greys, _PATCH_RADIUS)
        last = right.shape[1] - 1
        columns = columns.clamp(0, last)
        whole = columns.long()
        warped = right.gather(1, whole).lerp(
            right.gather(1, (whole + 1).clamp_max(last)), columns.frac()
        )
        parts = torch.stack([(left - warped).abs(), left.abs() + warped.abs()])
        difference, contrast = window_mean(parts, _PATCH_RADIUS)
        return (contrast - difference) / (contrast + _NOISE_LEVELS)


def window_mean(planes: Tensor, radius: int) -> Tensor:
    """A separable box filter of (C, H, W), with the border's pixels repeated."""
    planes, side = functional.pad(planes, (radius,) * 4, "replicate"), 2 * radius + 1
    return planes.unfold(1, side, 1).mean(3).unfold(2, side, 1).mean(3)


def agreement(difference: Tensor, tolerance: Tensor | float) -> Tensor:
    """A soft test, which is 1 for no difference, a half at `tolerance`, and soon 0 beyond it."""
    return (difference / tolerance).square_().square_().add_(1).reciprocal_()


def log_odds(cues: Cues, weights: Mapping[str, float]) -> Tensor:
    """The weighted sum of the cues, plus the weight named "bias"."""
    total = sum(weight * cues[name] for name, weight in weights.items() if name != "bias")
    return torch.as_tensor(total) + weights["bias"]
