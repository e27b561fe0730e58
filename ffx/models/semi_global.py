"""One pass of census semi-global matching, and the search range that a coarse one finds."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ffx import ops
from ffx.models.interface import Pair
from ffx.replay import decide, is_generous

CANDIDATE_STEP = 64
MOST_CANDIDATES = 512
_COARSE_WIDTH = 224
_STEP_PENALTY, _JUMP_PENALTY, _EDGE_RELIEF = 20, 100, 10


@dataclass(frozen=True)
class Search:
    """`count` whole disparities from `greatest` down, on images shrunk by `factor`."""

    factor: int
    greatest: int
    count: int

    @classmethod
    def covering(cls, least: float, greatest: float, factor: int) -> "Search":
        low, high = math.floor(least / factor), math.ceil(greatest / factor)
        count = math.ceil((high - low + 1) / CANDIDATE_STEP) * CANDIDATE_STEP
        # What is spare goes mostly to the near side, where small things escape the coarse pass.
        return cls(factor, high + (count - (high - low + 1)) * 3 // 4, count)

    def run(
        self, pair: Pair, paths: int, prior: Tensor | None = None, cell: int = 1
    ) -> tuple[Tensor, Tensor]:
        """Disparity in shrunk pixels, and each winner's margin: 0 where occluded or unseen."""
        left, right = (ops.census(guide.grey(self.factor)) for guide in (pair.left, pair.right))
        width = right.shape[2]
        shifted = right.new_zeros((*right.shape[:2], width + self.count - 1))
        first, end = max(self.greatest, 0), min(self.greatest + width, shifted.shape[2])
        if first < end:
            shifted[..., first:end] = right[..., first - self.greatest : end - self.greatest]
        candidate, margin = ops.sgm(
            left,
            shifted,
            prior,
            cell.bit_length() - 1,
            paths,
            _STEP_PENALTY,
            _JUMP_PENALTY,
            _EDGE_RELIEF,
        )
        return self.greatest - candidate, margin

    def sure_disparity(self, pair: Pair) -> Tensor:
        """Disparity in full-size pixels where matches are distinct and agree; NaN elsewhere."""
        disparity, margin = self.run(pair, 4)
        distinct = (margin > 0.2).float()
        colour = pair.left.colour(self.factor)
        filtered, support = ops.guided_median(disparity, distinct, colour, 2, 1, 1e6, 1.0)
        return torch.where(support > 0.7, filtered * self.factor, math.nan)


def find_range(pair: Pair, signed: bool = True) -> tuple[float, float] | None:
    """The disparities that a coarse match finds; None if it finds nothing."""
    return settled_range(*coarse_range(pair, signed))


def coarse_range(pair: Pair, signed: bool) -> tuple[Tensor, float]:
    """A `robust_range`, and its padding.

    It looks up to at least 40% of the width, and if `signed` down to at least −14%.
    """
    factor = math.ceil(pair.left.width / _COARSE_WIDTH)
    sure = Search(factor, 95 if signed else 125, 128).sure_disparity(pair)
    return robust_range(sure.flatten(), 2 * factor), 2 * factor


def robust_range(values: Tensor, padding: float) -> Tensor:
    """(2,): the extremes of those values (N,) that are not NaN, less strays; NaN if too few."""
    count = (~values.isnan()).sum(0, keepdim=True)
    strays, most = 4 + count // 1000, min(4 + len(values) // 1000, len(values))
    extremes = torch.stack([-values, values]).nan_to_num_(-math.inf).topk(most).values
    ends = (extremes[:, strays.clamp_max(most) - 1] + padding).where(count >= 4 * strays, math.nan)
    return torch.cat([-ends[0], ends[1]])


def settled_range(span: Tensor, padding: float) -> tuple[float, float] | None:
    """On the host. A stream keeps it while it covers the span, less half its padding, snugly."""
    spare = is_generous()

    def choose() -> tuple[float, float] | None:
        least, greatest = span.tolist()
        if math.isnan(least):
            return None
        return (
            (least - padding, greatest + padding + 0.2 * abs(greatest))
            if spare
            else (least, greatest)
        )

    def suits(chosen: tuple[float, float] | None) -> Tensor:
        if chosen is None:
            return span[0].isnan()
        (least, greatest), (low, high) = chosen, span
        covers = (low >= least - padding / 2) & (high <= greatest + padding / 2)
        return covers & (2 * (high - low) + CANDIDATE_STEP / 2 > greatest - least)

    return decide(choose, suits)
