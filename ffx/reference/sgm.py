"""Semi-global matching (Hirschmüller, TPAMI 2008) on census costs, with a ToF term."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ffx.core.maths import falloff
from ffx.reference.common import taps

# csrc/sgm/ has the same constants. Costs are in census bits. Unless a comment derives one, these
# are round values that were chosen rather than fitted.

#: A descriptor is six planes of census bits, and then these two.
_GRADIENT_PLANE, _LEVEL_PLANE = 6, 7
#: The gradient is clipped to this many grey levels, as by the default pre-filter cap of OpenCV's
#: StereoBM. That keeps strong edges from dominating.
_MAX_GRADIENT = 31
#: With the 48 census bits these add up to 127, so that a cost plus a penalty fits in a byte.
_MAX_GRADIENT_COST, _MAX_PRIOR_COST = 15, 64
#: The cost where either pixel holds no data: worse than a good match, better than chance (24).
_UNSEEN_COST = 20
#: How often a pixel's matching cost enters its aggregated cost. Plain SGM counts it once for each
#: path; Drory et al. (GCPR 2014) show that this over-counts it.
_OWN_COST_WEIGHT = 2
#: Above any real aggregated cost, and still an int16.
_NO_TOTAL = 0x7FFF
#: The path cost of a disparity outside the range: above any real one, which fits in a byte.
_OUT_OF_RANGE_COST = 1000
_MAX_DISPARITIES = 512
#: Hamming distances are computed for so many columns at a time. It changes only the speed.
_TILE = 32
#: A floor for the slope in sub-pixel refinement, so that one bit of noise cannot move it by half.
_MIN_SUBPIXEL_SLOPE = 2
#: Just under half a pixel, so that rounding gives the winner back for the left-right check.
_MAX_SUBPIXEL_OFFSET = 0.49
#: Scales the uniqueness on a blank surface, where it comes only from what the paths brought along.
_TEXTURELESS_WEIGHT = 0.1


def census(grey: Tensor) -> Tensor:
    """The census transform (Zabih and Woodfill, ECCV 1994), as descriptors for `sgm`.

    Args:
        grey: (H, W) float32, from 0 to 255; NaN where unseen.

    Returns:
        (8, H, W) uint8. Six planes hold a bit for each darker pixel of the 7 × 7 window. The next
        is the horizontal gradient plus 128. The last is the grey level from 1 to 255, or 0 where
        the pixel is NaN.

    Examples:
        >>> import torch
        >>> from ffx import ops
        >>> grey = torch.zeros(7, 7)
        >>> grey[3, 3] = 200  # all 48 neighbours are darker
        >>> ops.census(grey)[:, 3, 3].tolist()
        [255, 255, 255, 255, 255, 255, 128, 200]
    """
    window, side = taps(grey, 3), 7
    centre = len(window) // 2
    darker = (torch.stack(window[:centre] + window[centre + 1 :]) < grey).unflatten(0, (6, 8))
    planes = (darker * (2 ** torch.arange(8, device=grey.device)).int()[:, None, None]).sum(1)
    above, beside, below = (
        window[i + 1] - window[i - 1] for i in (centre - side, centre, centre + side)
    )
    sobel = 0.25 * (above + below) + 0.5 * beside
    gradient = sobel.nan_to_num(0, 0, 0).clamp(-_MAX_GRADIENT, _MAX_GRADIENT)
    level = torch.where(grey.isfinite(), grey.clamp(1, 255), 0)
    return torch.cat([planes.byte(), torch.stack([gradient + 128.5, level]).byte()])


def hint_costs(
    candidate: Tensor, spread: Tensor, weight: Tensor, count: int, strength: float
) -> Tensor:
    """The ToF term in SGM's costs: what each candidate costs, given the ToF hints around a cell.

    A cell is a block of pixels, and has one hint. Its own and its eight neighbours' hints count, so
    at a depth edge both surfaces stay cheap.

    Args:
        candidate: (h, w) float32, the candidate that each hint points to, as `sgm` numbers them.
        spread: (h, w) float32, its standard deviation, in candidates.
        weight: (h, w) float32, its confidence, from 0 to 1.
        count: the number of candidates.
        strength: the cost, up to 64, of a candidate that no hint supports.

    Returns:
        (h, w, count) uint8, the `prior` for `sgm`.

    Examples:
        >>> import torch
        >>> from ffx import ops
        >>> candidate, spread, weight = torch.tensor([2.0, 0.25, 1.0]).view(3, 1, 1)
        >>> ops.hint_costs(candidate, spread, weight, count=5, strength=40.0).tolist()
        [[[40, 40, 0, 40, 40]]]
    """
    index = torch.arange(count, device=candidate.device)
    hints = torch.stack([candidate, spread, weight.nan_to_num(0).clamp(0, 1)])
    support, total = candidate.new_zeros(()), candidate.new_zeros(())
    # The 3 × 3 cells count by a binomial filter.
    for binomial, tap in zip((1, 2, 1, 2, 4, 2, 1, 2, 1), taps(hints, 1), strict=True):
        centre, width, confidence = tap[..., None]
        support = support + binomial / 16 * confidence * falloff(
            0.5 * ((index - centre) / width).square()
        )
        total = total + binomial / 16 * confidence
    # With the square root, even a few hints make their surface much cheaper than the rest.
    return ((strength * (total.sqrt() - support.sqrt())).clamp_min(0) + 0.5).byte()


def sgm(
    left: Tensor,
    right: Tensor,
    prior: Tensor | None,
    cell_bits: int,
    paths: int,
    step_penalty: int,
    jump_penalty: int,
    edge_relief: int,
) -> tuple[Tensor, Tensor]:
    """Semi-global matching (Hirschmüller, TPAMI 2008).

    Its stages are census costs, cost aggregation, winner-takes-all, sub-pixel refinement,
    uniqueness and the left-right check. Candidate i of left's column x is right's column x + i, so
    the caller shifts `right` to choose the disparity range.

    Args:
        left: (8, H, W), from `census`.
        right: (8, H, W + D − 1), from `census`. D is a multiple of 64, up to 512.
        prior: (⌈H / 2^cell_bits⌉, ⌈W / 2^cell_bits⌉, D) uint8, the ToF term from `hint_costs`,
            which is added to the costs; or None.
        cell_bits: log₂ of the side of the prior's cells, in pixels.
        paths: 4 or 8.
        step_penalty: P1, for a change of one disparity along a path, up to 127.
        jump_penalty: P2, for a larger change where the image is flat, up to 127.
        edge_relief: how much each grey level of contrast lowers P2, down to 2·P1.

    Returns:
        candidate: (H, W) float32, the winner with its sub-pixel offset.
        uniqueness: (H, W), from 0 to 1: how far the winner's cost is below the second best, as a
            fraction of that. It is 0 where a pixel is unseen or fails the left-right check.

    Examples:
        >>> import torch
        >>> from ffx import ops
        >>> right = 255 * torch.rand(8, 20 + 63, generator=torch.Generator().manual_seed(0))
        >>> left = right[:, 5:25]  # each left pixel is 5 columns further on in the right image
        >>> candidate, uniqueness = ops.sgm(
        ...     ops.census(left), ops.census(right), prior=None, cell_bits=0, paths=8,
        ...     step_penalty=20, jump_penalty=100, edge_relief=0,
        ... )
        >>> candidate.round().unique().tolist()
        [5.0]
    """
    # Costs are small whole numbers, which float32 holds exactly and every runtime is quick with.
    costs = _matching_costs(left, right, prior, cell_bits)
    level = left[_LEVEL_PLANE].float()
    totals = _aggregate_costs(costs, level, paths, step_penalty, jump_penalty, edge_relief)
    total, winner = totals.min(2)  # winner-takes-all
    offset, uniqueness = _subpixel_and_uniqueness(costs, totals, total, winner)
    consistent = _left_right_check(total, winner, left[_LEVEL_PLANE] > 0, right[_LEVEL_PLANE] > 0)
    return winner + offset, torch.where(consistent, uniqueness, 0)


def fill_background(disparity: Tensor, weight: Tensor, reach: int) -> Tensor:
    """Fills occlusions with the smaller of the nearest valid disparities to their left and right.

    An occluded pixel belongs to the further of the two surfaces beside it.

    Args:
        disparity: (H, W) float32.
        weight: (H, W) float32. A pixel is valid where it is above 0.
        reach: how many columns to search. A pixel with no valid one so near keeps its own value.

    Returns:
        (H, W), the filled disparity.

    Examples:
        >>> import torch
        >>> from ffx import ops
        >>> disparity, weight = torch.tensor([[3.0, 0, 0, 9]]), torch.tensor([[1.0, 0, 0, 1]])
        >>> ops.fill_background(disparity, weight, reach=8).tolist()
        [[3.0, 3.0, 3.0, 9.0]]
    """
    column = torch.arange(disparity.shape[1], device=disparity.device)

    def from_left(values: Tensor, weights: Tensor) -> Tensor:
        source = torch.where((weights > 0) & ~values.isnan(), column, -1)
        for bit in range(min(reach, len(column)).bit_length()):  # ONNX has no running maximum
            source = source.maximum(
                functional.pad(source, (1 << bit, 0), value=-1)[:, : len(column)]
            )
        found = (source >= 0) & (column - source <= reach)
        return torch.where(found, values.gather(1, source.clamp_min(0)), math.inf)

    background = from_left(disparity, weight).minimum(
        from_left(disparity.flip(1), weight.flip(1)).flip(1)
    )
    return torch.where(background < math.inf, background, disparity)


def _matching_costs(left: Tensor, right: Tensor, prior: Tensor | None, cell_bits: int) -> Tensor:
    """(H, W, D): the census Hamming distance, plus the gradients' difference, plus the ToF term."""
    height, width = left.shape[1:]
    count = right.shape[2] - width + 1
    # Gradients are under 256, so a greater difference marks a pair with an unseen pixel.
    own, other = (
        torch.where(side[_LEVEL_PLANE] > 0, side[_GRADIENT_PLANE].float(), unseen)
        for side, unseen in ((left, -512), (right, 768))
    )
    gradient = (own[..., None] - other.unfold(1, count, 1)).abs()
    costs = _hamming_distances(left, right) + gradient.clamp_max(_MAX_GRADIENT_COST)
    costs = torch.where(gradient < 256, costs, _UNSEEN_COST)
    if prior is None:
        return costs
    rows, columns = (torch.arange(n, device=left.device) >> cell_bits for n in (height, width))
    return costs + prior.float().clamp_max(_MAX_PRIOR_COST)[:, columns][rows]


def _hamming_distances(left: Tensor, right: Tensor) -> Tensor:
    """(H, W, D), as a matrix product of signs, since not every runtime has operators on bits.

    Each tile of left columns is multiplied only by the right ones that it can reach.
    """

    def signs(descriptors: Tensor) -> Tensor:
        planes = functional.pad(descriptors[:_GRADIENT_PLANE].int(), (0, -width % _TILE))
        return bits[planes.permute(1, 2, 0)].flatten(2)

    values = torch.arange(256, device=left.device)
    bits = (values[:, None] >> values[:8] & 1) - 0.5
    width, count = left.shape[2], right.shape[2] - left.shape[2] + 1
    own, other, reach = signs(left), signs(right), _TILE + count - 1
    tiles = []
    for first in range(0, width, _TILE):
        products = own[:, first : first + _TILE].bmm(other[:, first : first + reach].mT)
        # Rows that are one longer each start a column later, which lines the diagonals up.
        sheared = functional.pad(products.flatten(1), (0, _TILE)).unflatten(1, (_TILE, reach + 1))
        tiles.append(own.shape[2] / 2 - 2 * sheared[:, : width - first, :count])
    return torch.cat(tiles, 1)


def _aggregate_costs(
    costs: Tensor, level: Tensor, paths: int, p1: int, p2: int, p2_slope: int
) -> Tensor:
    """Cost aggregation: the matching costs (H, W, D), plus what each path adds to them."""

    def add_paths(totals: Tensor | float, axis: int, drift: int) -> Tensor:
        """Adds two opposite paths, to totals whose first axis is the one that they move along."""
        for step in (1, -1):
            before = level.roll((step, step * drift), (axis, 1 - axis))
            adaptive_p2 = (p2 - p2_slope * (level - before).abs()).clamp_min(min(2 * p1, p2))
            penalties = _path_penalties(costs, adaptive_p2, axis, step, step * drift, p1)
            totals = (penalties if step > 0 else penalties.flip(0)) + totals
        assert isinstance(totals, Tensor)
        return totals

    totals = add_paths(0, axis=1, drift=0).transpose(0, 1)
    for drift in (0,) if paths == 4 else (0, 1, -1):
        totals = add_paths(totals, 0, drift)
    return totals + _OWN_COST_WEIGHT * costs


def _path_penalties(costs: Tensor, p2: Tensor, axis: int, step: int, drift: int, p1: int) -> Tensor:
    """What a path adds to the costs, with its steps as the first axis.

    It moves by `step` along `axis`, and by `drift` across it.
    """

    def advance(path: Tensor, cost: Tensor, local_p2: Tensor) -> tuple[Tensor, Tensor]:
        path = functional.pad(path, (0, 0, drift, -drift)) if drift else path
        padded = functional.pad(path, (1, 1), value=_OUT_OF_RANGE_COST)
        stepped = padded[:, :-2].minimum(padded[:, 2:]) + p1
        penalty = (path.minimum(stepped) - path.amin(1, keepdim=True)).minimum(local_p2[:, None])
        return cost + penalty, penalty

    start, order = torch.zeros_like(costs.select(axis, 0)), range(costs.shape[axis])[::step]
    return _scan(advance, start, axis, order, costs, p2)


def _scan(
    advance: Callable[..., Any], state: Tensor, axis: int, order: range, *sequences: Tensor
) -> Tensor:
    """Runs `advance` on the sequences' slices along an axis, and stacks its outputs.

    `ffx.export` gives it tensors that record this as one loop.
    """
    if record := getattr(sequences[0], "record_scan", None):
        return record(advance, state, axis, order, *sequences[1:])
    results = []
    for index in order:
        state, result = advance(state, *(part.select(axis, index) for part in sequences))
        results.append(result)
    return torch.stack(results)


def _subpixel_and_uniqueness(
    costs: Tensor, totals: Tensor, total: Tensor, winner: Tensor
) -> tuple[Tensor, Tensor]:
    """The winner's sub-pixel offset, and how clearly it beats all but its two neighbours.

    The offset is by equiangular line fitting (Shimizu and Okutomi, ICCV 2001). It uses the matching
    costs, since the penalties in the aggregated ones pull it to zero.
    """
    steps = torch.arange(-1, 2, device=winner.device)
    around = (winner[..., None] + steps).clamp(0, costs.shape[2] - 1)
    second_best = totals.scatter(2, around, _NO_TOTAL).amin(2)
    before, own, after = costs.gather(2, around).unbind(2)
    fraction = 0.5 * (before - after) / (before.maximum(after) - own).clamp_min(_MIN_SUBPIXEL_SLOPE)
    offset = fraction.clamp(-_MAX_SUBPIXEL_OFFSET, _MAX_SUBPIXEL_OFFSET)
    weight = torch.where(own + before.minimum(after) == 0, _TEXTURELESS_WEIGHT, 1.0)
    return offset, weight * (second_best - total) / (second_best + 1)


def _left_right_check(
    total: Tensor, winner: Tensor, left_seen: Tensor, right_seen: Tensor
) -> Tensor:
    """The left-right check: where a pixel's disparity is within 1 of its match's.

    It needs no second match from right to left. A right pixel's disparity is that of the cheapest
    left pixel that chose it.
    """
    column = winner + torch.arange(winner.shape[1], device=winner.device)
    seen = left_seen & right_seen.gather(1, column)
    no_match = _NO_TOTAL * _MAX_DISPARITIES
    # One number orders the matches by cost, and then by disparity.
    ranking = torch.where(seen, total.long() * _MAX_DISPARITIES + winner, no_match)
    right_best = ranking.new_full(right_seen.shape, no_match).scatter_reduce(
        1, column, ranking, "amin"
    )
    right_winner = right_best.gather(1, column) % _MAX_DISPARITIES
    return seen & ((right_winner - winner).abs() <= 1)
