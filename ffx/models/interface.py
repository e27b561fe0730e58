from dataclasses import dataclass, replace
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

    def seen(self) -> "Hints":
        """Without the points of no confidence, which keep the length fixed within a stream."""
        kept = self.confidence.nonzero()[:, 0]
        lists = "xy", "disparity", "sigma", "confidence"
        return replace(self, **{name: getattr(self, name)[kept] for name in lists})


class Match(NamedTuple):
    """Dense disparity (x_left − x_right) and confidence from 0 to 1, on the left image's pixels."""

    disparity: Tensor
    confidence: Tensor


class StereoModel(Protocol):
    """One with `replayable = True` reads tensors only through `ffx.replay`, as a graph needs."""

    def __call__(self, pair: Pair, hints: Hints | None = None) -> Match: ...
