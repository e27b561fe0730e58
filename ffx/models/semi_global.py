"""One pass of census semi-global matching, and the disparity range that a coarse pass finds."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ffx import ops
from ffx.models.interface import Pair
from ffx.ops.fused import look_up_cells

#: `ops.sgm` takes a multiple of this many candidate disparities, up to this many.
CANDIDATE_STEP, MAX_CANDIDATES = 64, 512
#: Rounding a range's ends outwards can take this many candidates beyond its length.
ROUNDING_CANDIDATES = 3

# The rest are round values; none is taken from a paper.
#: SGM's penalties, in census bits: P1 for a change of one disparity, and P2 for a larger one.
#: P2 falls by the third value for each grey level of contrast, so that depth may jump at edges.
_P1, _P2, _P2_DROP_PER_LEVEL = 20, 100, 10
#: A match is reliable if its uniqueness is above this, and if this share of the matches around it
#: lie within so many pixels of their median.
_MIN_UNIQUENESS, _MIN_SUPPORT, _SUPPORT_TOLERANCE = 0.2, 0.7, 1.0
#: So far above any colour difference that a guided median becomes a plain one.
_IGNORE_COLOUR = 1e6
#: The coarse pass shrinks the images to at most this width, and tries this many disparities.
_COARSE_WIDTH, _COARSE_CANDIDATES = 224, 128
#: To find a range it tries those from −32 to 95: at least −14% to 42% of the width.
_RANGE_MAX_DISPARITY = 95
#: If nothing matches, the range reaches up to this share of the width.
_FALLBACK_RANGE_SHARE = 1 / 8
#: Each end of a robust range is the k-th most extreme value, where k is this many, plus one for
#: every so many values. A range needs this many times k values.
_MIN_RANK, _VALUES_PER_OUTLIER, _MIN_VALUES_PER_RANK = 4, 1000, 4


@dataclass(frozen=True)
class DisparitySearch:
    """The candidates of one pass of semi-global matching (Hirschmüller, TPAMI 2008).

    Attributes:
        factor: by how much the images are shrunk. Disparities are in their pixels.
        max_disparity, count: candidate i is the disparity `max_disparity` − i, for i < `count`.
    """

    factor: int
    max_disparity: int
    count: int

    @classmethod
    def covering(cls, min_disparity: float, max_disparity: float, factor: int) -> "DisparitySearch":
        """The smallest search that includes a range, which is given in full-size pixels."""
        low, high = math.floor(min_disparity / factor), math.ceil(max_disparity / factor)
        needed = high - low + 1
        count = math.ceil(needed / CANDIDATE_STEP) * CANDIDATE_STEP
        # Spare candidates go mostly to the near side, where the coarse pass misses small objects.
        return cls(factor, high + (count - needed) * 3 // 4, count)

    def run(
        self, pair: Pair, paths: int, tof_costs: Tensor | None = None, cell: int = 1
    ) -> tuple[Tensor, Tensor]:
        """Disparity in shrunk pixels, and its uniqueness: 0 where the left-right check fails.

        Args:
            tof_costs, cell: the ToF term from `ops.hint_costs`, and the side of its cells in
                shrunk pixels, which is a power of two.
        """
        left = ops.census(pair.left_pyramid.grey(self.factor))
        right = ops.census(pair.right_pyramid.grey(self.factor))
        # The op compares left's column x with columns x + i, so right is shifted to suit the range.
        width, shift = right.shape[2], self.max_disparity
        shifted = right.new_zeros((*right.shape[:2], width + self.count - 1))
        first, end = max(shift, 0), min(shift + width, shifted.shape[2])
        if first < end:
            shifted[..., first:end] = right[..., first - shift : end - shift]
        candidate, uniqueness = ops.sgm(
            left,
            shifted,
            prior=tof_costs,
            cell_bits=cell.bit_length() - 1,
            paths=paths,
            step_penalty=_P1,
            jump_penalty=_P2,
            edge_relief=_P2_DROP_PER_LEVEL,
        )
        return self.max_disparity - candidate, uniqueness

    def reliable_disparity(self, pair: Pair) -> "DisparityMap":
        """A sparse match, which is known only where it is unique and its neighbours agree."""
        disparity, uniqueness = self.run(pair, paths=4)
        filtered, support = ops.guided_median(
            disparity,
            (uniqueness > _MIN_UNIQUENESS).float(),
            pair.left_pyramid.colour(self.factor),
            radius=2,
            spacing=1,
            colour_scale=_IGNORE_COLOUR,
            tolerance=_SUPPORT_TOLERANCE,
        )
        reliable = filtered.mul_(self.factor).masked_fill_(support <= _MIN_SUPPORT, math.nan)
        return DisparityMap(reliable, self.factor)


class DisparityMap(NamedTuple):
    """Disparity in full-size pixels, on a grid that is `factor` times coarser. NaN is unknown."""

    disparity: Tensor
    factor: int

    def at(self, xy: Tensor) -> Tensor:
        """The values (...) at full-size positions (..., 2); NaN outside the image."""
        return look_up_cells(self.disparity, xy.reshape(-1, 2), self.factor).view(xy.shape[:-1])

    @property
    def padding(self) -> float:
        """The margin that a search range needs around these values: two of the grid's cells."""
        return 2 * self.factor


def coarse_match(pair: Pair, max_disparity: int) -> DisparityMap:
    """A quick match on small images. `max_disparity` is in their pixels."""
    factor = math.ceil(pair.width / _COARSE_WIDTH)
    return DisparitySearch(factor, max_disparity, _COARSE_CANDIDATES).reliable_disparity(pair)


def find_range(pair: Pair) -> tuple[float, float] | None:
    """The minimum and maximum disparity of a coarse match; None if nothing matches."""
    return read_range(measure_range(pair)[0])


def measure_range(pair: Pair) -> tuple[Tensor, float]:
    """`find_range` as a tensor from `robust_range`, and the padding in pixels that it includes."""
    coarse = coarse_match(pair, _RANGE_MAX_DISPARITY)
    return robust_range(coarse.disparity.flatten(), coarse.padding), coarse.padding


def fallback_range(pair: Pair) -> tuple[float, float]:
    """The disparity range to search if nothing matches."""
    return 0, pair.width * _FALLBACK_RANGE_SHARE


def read_range(span: Tensor) -> tuple[float, float] | None:
    """A tensor from `robust_range` on the host; None if it is NaN."""
    low, high = span.tolist()
    return None if math.isnan(low) else (low, high)


def robust_range(values: Tensor, padding: float) -> Tensor:
    """(2,): the minimum and maximum of `values` (N,) without outliers, widened by `padding`.

    NaN values are ignored, and the result is NaN if too few remain. Nothing is read on the host.
    """
    count = (~values.isnan()).sum(0, keepdim=True)
    rank = _MIN_RANK + count // _VALUES_PER_OUTLIER
    max_rank = min(_MIN_RANK + len(values) // _VALUES_PER_OUTLIER, len(values))
    extremes = torch.stack([-values, values]).nan_to_num_(-math.inf).topk(max_rank).values
    ends = extremes[:, rank.clamp_max(max_rank) - 1] + padding
    negated_low, high = ends.where(count >= _MIN_VALUES_PER_RANK * rank, math.nan)
    return torch.cat([-negated_low, high])
