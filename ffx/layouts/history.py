"""The planes that the temporal ops share with their callers, as in csrc/temporal/params.h."""

from typing import NamedTuple

from torch import Tensor

#: Evidence is pooled, and limits are set, for square cells of so many pixels a side.
CELL = 4


class HistoryPlanes(NamedTuple):
    """What a temporal filter knows of each pixel.

    The *innovation* is a frame's relative difference in inverse depth from its prediction.

    Attributes:
        inverse_depth: the filtered value, in 1/m.
        weight: the sum of the votes behind it; 0 if nothing is known. A frame's vote grows with its
            confidence, up to about 1.
        confidence: the filtered confidence.
        noise: the innovation's mean deviation from `trend`; 0 until there has been one.
        trend: a running mean of the last few innovations.
        creep: how much brighter the pixel has lately become, in levels summed over its channels.
    """

    inverse_depth: Tensor
    weight: Tensor
    confidence: Tensor
    noise: Tensor
    trend: Tensor
    creep: Tensor


class Evidence(NamedTuple):
    """How a frame differs from its prediction. All are 0 at a pixel that has no prediction.

    Attributes:
        colour_change: the absolute difference in colour, in levels summed over the channels.
        brightening: the history's `creep`, with this frame's added.
        contrast: the difference in colour between diagonal neighbours, in the same unit.
        resampling_error: the contrast, times how far the pixel fell between the last frame's.
        drift: the trend of the innovation, in units of its noise.
        outliers: 1 where the innovation is too large to be noise.
        surprise: 1 at a confident outlier whose pixel had been quiet.
        votes, outlier_votes: this frame's vote, at all pixels and at the outliers.
    """

    colour_change: Tensor
    brightening: Tensor
    contrast: Tensor
    resampling_error: Tensor
    drift: Tensor
    outliers: Tensor
    surprise: Tensor
    votes: Tensor
    outlier_votes: Tensor


HISTORY_PLANES, EVIDENCE_PLANES = len(HistoryPlanes._fields), len(Evidence._fields)
WEIGHT = HistoryPlanes._fields.index("weight")
