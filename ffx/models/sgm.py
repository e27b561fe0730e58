"""The model `sgm`: semi-global matching with a ToF term in its cost volume, and its filters."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ffx import ops
from ffx.image.filters import COLOUR_SCALE, Refiner, median_refiner, upsample
from ffx.image.pyramid import ImagePyramid, power_of_two_below
from ffx.models.interface import Hints, Match, Pair
from ffx.models.semi_global import MAX_CANDIDATES, DisparitySearch, fallback_range, find_range
from ffx.ops.fused import merge_tof, rasterise

# These are round values; none is derived or taken from a paper.
#: The speckle filter keeps a match if this share of 5 × 5 taps of its colour lie within so many
#: pixels of its disparity. The taps' spacing and colour scale are as `ops.drop_unsupported` says.
_SPECKLE_MIN_SHARE, _SPECKLE_TOLERANCE = 0.55, 1.5
_SPECKLE_SPACING, _SPECKLE_COLOUR_SCALE = 3, 40.0
#: The spacings of the guided median's passes, in pixels. Together they move an edge by up to 10.
_MEDIAN_SPACINGS = 6, 3, 1
#: How much of the confidence comes from the median's support.
_SUPPORT_WEIGHT = 0.3
#: The lowest limit on the cost volume's size that is accepted.
_MIN_CELLS = 2**16

#: The cost of a disparity that confident ToF contradicts. A wrong census match costs about 30.
_TOF_TERM_STRENGTH = 20.0
#: The ToF term's width around a hint is this many pixels, plus twice the hint's standard deviation.
_TOF_TERM_MIN_WIDTH = 0.7
#: The largest side of the ToF term's cells, in pixels.
_MAX_CELL = 64
#: The colour scale of the guided median that fills the cells that have no hint.
_CELL_COLOUR_SCALE = 15.0
#: ToF disparities are one surface if they differ by less than this share of the typical one, and
#: less than so many pixels. The share matters on a short baseline, where a pixel is much depth.
_SURFACE_SHARE, _MAX_SURFACE_TOLERANCE = 0.1, 2.0
#: Multipath lengthens ToF distances by about this share, which no noise estimate shows.
_MULTIPATH_ERROR = 0.005


class Estimate(NamedTuple):
    """What `Sgm` finds on the images shrunk by `factor`, in their pixels.

    Attributes:
        match: the filtered disparity and its confidence.
        raw: the disparity before any filtering, with its uniqueness as the confidence.
        tof: the hints on the same grid, if there were any.
        tolerance: disparities that differ by less than this count as one surface.
        disparity_count: how many whole disparities were searched.
    """

    factor: int
    match: Match
    raw: Match
    tof: "TofTerm | None"
    tolerance: float
    disparity_count: int

    def replaced(self, disparity: Tensor, confidence: Tensor) -> "Estimate":
        """With a network's maps (1, 1, H, W) as the match, less any padding that they have."""
        height, width = self.match.disparity.shape
        maps = (plane[0, 0, :height, :width].contiguous() for plane in (disparity, confidence))
        return self._replace(match=Match(*maps))

    def enlarged(self, left: ImagePyramid, refine: Refiner = median_refiner) -> Match:
        """The match on the left image's own pixels."""
        factor, (disparity, confidence) = self.factor, self.match
        tolerance = factor * self.tolerance
        return Match(*upsample(disparity * factor, confidence, left, factor, 1, tolerance, refine))


@dataclass(frozen=True)
class Sgm:
    """Semi-global matching (Hirschmüller, TPAMI 2008) on census costs, with a ToF term.

    It needs no weights. Matches that fail the left-right check or a speckle filter are filled from
    ToF or from the background, and a guided median then moves depth edges onto the image's edges.

    Attributes:
        paths: the number of aggregation paths: 4, or 8 to add the diagonals, which is slower and
            scored worse on real pairs.
        most_cells: the largest cost volume, in pixels times disparities. A larger pair is matched
            shrunk, and its result is upsampled along the left image's edges. A cell takes 2 bytes
            on the CPU and 5 on CUDA.

    Raises:
        ValueError: if `paths` is neither 4 nor 8, or `most_cells` is under 65536.

    Examples:
        >>> import torch
        >>> from ffx.models import Pair, Sgm
        >>> left = torch.rand(48, 96, generator=torch.Generator().manual_seed(0))
        >>> match = Sgm()(Pair(left, left.roll(-5, 1), disparity_range=(0, 15)))
        >>> round(float(match.disparity.median()))
        5
    """

    paths: int = 4
    most_cells: int = 400_000_000
    replayable: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.paths not in (4, 8):
            raise ValueError(f"paths must be 4 or 8, got {self.paths}")
        if self.most_cells < _MIN_CELLS:
            raise ValueError(f"most_cells must be at least {_MIN_CELLS}, got {self.most_cells}")

    def __call__(self, pair: Pair, hints: Hints | None = None) -> Match:
        """Matches a rectified pair.

        Args:
            pair: the rectified images.
            hints: ToF points in the left image, if there are any.

        Returns:
            The left image's disparity in pixels and its confidence from 0 to 1, both (H, W).
        """
        return self.estimate(pair, hints).enlarged(pair.left_pyramid)

    def estimate(self, pair: Pair, hints: Hints | None, min_factor: int = 1) -> Estimate:
        """Matches and filters a pair at a reduced size, and does not upsample the result.

        Args:
            pair: the rectified images.
            hints: ToF points in the left image, if there are any.
            min_factor: the images are shrunk by at least this whole factor.

        Returns:
            The raw and the filtered match, in pixels of the shrunk images.

        Examples:
            >>> import torch
            >>> from ffx.models import Pair, Sgm
            >>> left = torch.rand(48, 96, generator=torch.Generator().manual_seed(0))
            >>> estimate = Sgm().estimate(Pair(left, left.roll(-6, 1), (0, 15)), None, min_factor=2)
            >>> estimate.factor, round(float(estimate.match.disparity.median()))
            (2, 3)
        """
        search = self._search_for(pair, min_factor)
        tof = TofTerm(hints, pair.left_pyramid, search) if hints else None
        tof_costs, cell = (tof.costs, tof.cell) if tof else (None, 1)
        raw = Match(*search.run(pair, self.paths, tof_costs, cell))
        colour = pair.left_pyramid.colour(search.factor)

        # The left-right check has zeroed the occlusions' uniqueness. Speckles are zeroed too.
        uniqueness = ops.drop_unsupported(
            raw.disparity,
            raw.confidence,
            colour,
            spacing=_SPECKLE_SPACING,
            colour_scale=_SPECKLE_COLOUR_SCALE,
            tolerance=_SPECKLE_TOLERANCE,
            least_share=_SPECKLE_MIN_SHARE,
        )
        disparity = ops.fill_background(raw.disparity, uniqueness, reach=search.count)
        confidence = uniqueness
        if tof:
            tof_maps = tof.disparity, tof.weight, tof.variance[None]
            disparity, confidence = merge_tof(disparity, uniqueness, *tof_maps)

        tolerance = tof.tolerance / 2 if tof else 1.0
        support = torch.ones_like(disparity)
        for spacing in _MEDIAN_SPACINGS:
            disparity, support = ops.guided_median(
                disparity,
                support,
                colour,
                radius=1,
                spacing=spacing,
                colour_scale=COLOUR_SCALE,
                tolerance=tolerance,
            )
        confidence = confidence.lerp_(support, _SUPPORT_WEIGHT).mul_(support)
        return Estimate(
            search.factor, Match(disparity, confidence), raw, tof, tolerance, search.count
        )

    def _search_for(self, pair: Pair, factor: int) -> DisparitySearch:
        """The search at the smallest factor, from `factor` up, whose cost volume fits."""
        low, high = pair.disparity_range or find_range(pair) or fallback_range(pair)
        while True:
            search = DisparitySearch.covering(low, high, factor)
            cells = math.prod(pair.left_pyramid.shape(factor)) * search.count
            if search.count <= MAX_CANDIDATES and cells <= self.most_cells:
                return search
            factor += 1


class TofMaps:
    """The hints as maps over the left image, shrunk by `factor`. Lengths are in shrunk pixels.

    Attributes:
        cell: the side of a cell, which is a block of pixels about as wide as the hints' spacing.
        cells, cell_sigma: each cell's disparity and weight, and its standard deviation, (h, w).
        disparity, weight: the same, upsampled along the left image's edges to the shrunk pixels.
        typical_disparity: about the hints' median disparity.
        variance: 0-d, of a typical hint's disparity.
        tolerance: disparities that differ by less than this count as one surface.
    """

    cells: Match
    cell_sigma: Tensor
    variance: Tensor
    disparity: Tensor
    weight: Tensor

    def __init__(self, hints: Hints, left: ImagePyramid, factor: int) -> None:
        self.cell = min(power_of_two_below(hints.pitch / factor), _MAX_CELL)
        cell_factor = factor * self.cell
        weights = hints.confidence.sqrt()
        values = torch.stack([hints.disparity, hints.sigma, weights])
        if factor > 1:
            values[:2] /= factor
        medians = values[:2].masked_fill(weights == 0, math.nan).nanmedian(1).values
        median_disparity, median_sigma = medians.nan_to_num(0)
        if hints.typical_disparity is None:
            self.typical_disparity = float(median_disparity)
        else:  # Rounded as the median is, so that a stream's first frame equals a single one.
            self.typical_disparity = float(np.float32(hints.typical_disparity / factor))
        self.tolerance = min(_SURFACE_SHARE * abs(self.typical_disparity), _MAX_SURFACE_TOLERANCE)
        self.variance = median_sigma.square().addcmul(
            median_disparity, median_disparity, value=_MULTIPATH_ERROR**2
        )

        # Cells are smaller than the hints' spacing, so the empty ones are filled from nearby.
        cells = rasterise(hints.xy, hints.disparity, values, *left.shape(cell_factor), cell_factor)
        sparse_disparity, _, sparse_weight = cells
        nearby, support = ops.guided_median(
            sparse_disparity,
            sparse_weight,
            left.colour(cell_factor),
            radius=2,
            spacing=1,
            colour_scale=_CELL_COLOUR_SCALE,
            tolerance=self.tolerance,
        )
        fill = torch.stack([nearby, median_sigma.expand_as(nearby), support])
        disparity, sigma, weight = torch.where(cells.isnan(), fill, cells)

        self.cells, self.cell_sigma = Match(disparity, weight), sigma
        self.disparity, self.weight = upsample(
            disparity, weight, left, cell_factor, factor, self.tolerance
        )


class TofTerm(TofMaps):
    """The ToF term in SGM's cost volume.

    Attributes:
        costs: (h, w, candidates) uint8, what each cell adds to its pixels' matching costs.
    """

    def __init__(self, hints: Hints, left: ImagePyramid, search: DisparitySearch) -> None:
        super().__init__(hints, left, search.factor)
        disparity, weight = self.cells
        candidate, spread = (
            search.max_disparity - disparity,
            _TOF_TERM_MIN_WIDTH + 2 * self.cell_sigma,
        )
        self.costs = ops.hint_costs(candidate, spread, weight, search.count, _TOF_TERM_STRENGTH)
