from dataclasses import dataclass
from typing import NamedTuple, Protocol

from torch import Tensor

from ffx.guided import Guide


@dataclass(frozen=True, eq=False)
class Pair:
    """Two rectified images of one size, on one device.

    Attributes:
        disparity_range: the least and greatest disparity, if known.
    """

    left: Guide
    right: Guide
    disparity_range: tuple[float, float] | None = None


@dataclass(frozen=True, eq=False)
class Hints:
    """ToF points as the left image sees them. All values are finite, and in pixels.

    Attributes:
        xy: (N, 2).
        disparity, sigma: (N,), each point's disparity and its standard deviation.
        confidence: (N,), from 0 to 1.
        pitch: the usual distance between neighbouring points.
    """

    xy: Tensor
    disparity: Tensor
    sigma: Tensor
    confidence: Tensor
    pitch: float


class Match(NamedTuple):
    """Dense disparity (x_left − x_right) and confidence from 0 to 1, on the left image's pixels."""

    disparity: Tensor
    confidence: Tensor


class StereoModel(Protocol):
    def __call__(self, pair: Pair, hints: Hints | None = None) -> Match: ...
