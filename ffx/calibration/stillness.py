"""A quick test of whether a frame still fits the calibration and the plan of an earlier one.

It takes a few statistics of the rectified pair, which must stay near those of that earlier frame.
Nothing is read on the host. The constants are round values.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ffx.calibration.rows import MAX_MATCHED_PIXELS
from ffx.image.patches import patch_grid, track
from ffx.models import Hints, Pair
from ffx.models.semi_global import DisparityMap
from ffx.ops.fused import compare_hints, median_shifts
from ffx.ops.fused.stillness import count_outside

#: About so many points are compared with the coarse match, and one in so many of them is tracked.
_POINTS, _TRACKED_STEP = 2800, 7

#: The difference of two medians of n Gaussian samples has a standard error of this many median
#: absolute deviations over √n: √2 · √(π/2) · 1.4826. A shift may change by three such errors.
_SHIFT_TOLERANCE = 3 * 2.63
#: That tolerance is at least the first value, in pixels. Above the second, it is of no use.
_MIN_SHIFT, _MAX_SHIFT = 0.03, 0.12
#: For a camera that does not float it is at least this, which is half of a typical row error.
_MIN_FIXED_SHIFT = 0.25
#: A median needs so many patches.
_MIN_PATCHES = 12
#: The patches that are found may fall to this share, and the agreeing hints' share by this much.
_MIN_FOUND_SHARE, _MAX_AGREEMENT_LOSS = 0.7, 0.05
#: Outliers may grow by half of their number, and by so many more.
_MORE_OUTLIERS = 6
#: The hints' median disparity may change by this share.
_MAX_TYPICAL_CHANGE = 0.25


class Stillness(NamedTuple):
    """A frame's statistics.

    Attributes:
        values: those of `median_shifts`, and then those of `compare_hints`. Without hints, only
            the first of the latter follows.
        halves: as from `median_shifts`.
        pixel: the side of the pixels that were tracked.
    """

    values: Tensor
    halves: Tensor
    pixel: int

    @classmethod
    def of(cls, pair: Pair, coarse: DisparityMap, hints: Hints | None) -> "Stillness":
        """Takes a pair that has its disparity range."""
        assert pair.disparity_range is not None
        left, right = pair.left_pyramid, pair.right_pyramid
        if hints:
            # An odd step does not fall into the columns of the ToF's grid.
            points, step = (
                (hints.xy, hints.disparity, hints.confidence),
                len(hints.xy) // _POINTS | 1,
            )
            compared, xy, guess = compare_hints(
                *points, *coarse, *pair.disparity_range, step, _TRACKED_STEP
            )
        else:
            xy = patch_grid(left, _POINTS // _TRACKED_STEP)
            guess = xy - functional.pad(coarse.at(xy)[:, None], (0, 1))
            compared = count_outside(coarse.disparity, *pair.disparity_range)[None]
        pixel = left.factor_within(MAX_MATCHED_PIXELS)
        tracks = track(left, right, pixel, xy, guess)
        values, halves = median_shifts(xy, *tracks, pair.width, pair.height)
        return cls(torch.cat([values, compared]), halves, pixel)

    def bounds(self, floating: bool) -> Tensor | None:
        """(2, values): the range of each for a later frame. This reads the device.

        It is None if too few patches could show that a floating lens has moved.
        """
        shifts, values = self.halves.cpu(), self.values.cpu()
        medians, counts = values[:8].view(2, 4), shifts.isfinite().sum(2)
        deviations = (shifts - medians[..., None]).abs().nanmedian(2).values
        tolerances = _SHIFT_TOLERANCE * deviations / counts.sqrt()
        tolerances = tolerances.where(counts >= _MIN_PATCHES, math.inf)
        found, outside, *of_hints = values[8:].tolist()
        # Without ToF, nothing shows a shift along the baseline.
        telling = (tolerances < _MAX_SHIFT * self.pixel)[0 if of_hints else 1 :]
        if floating and telling.sum(1).min() < 2:
            return None
        tolerances = tolerances.clamp_min(
            (_MIN_SHIFT if floating else _MIN_FIXED_SHIFT) * self.pixel
        )
        if not of_hints:
            tolerances[0] = math.inf
        pairs = zip(
            medians.nan_to_num(0).flatten().tolist(), tolerances.flatten().tolist(), strict=True
        )
        ends = [(median - tolerance, median + tolerance) for median, tolerance in pairs]

        def few_more(count: float) -> tuple[float, float]:
            return 0, 1.5 * count + _MORE_OUTLIERS

        ends += [(_MIN_FOUND_SHARE * found, math.inf), few_more(outside)]
        if of_hints:
            outside, wrapped, agreement, typical = of_hints
            ends += [few_more(outside), few_more(wrapped), (agreement - _MAX_AGREEMENT_LOSS, 1)]
            ends.append((typical * (1 - _MAX_TYPICAL_CHANGE), typical * (1 + _MAX_TYPICAL_CHANGE)))
        return self.values.new_tensor(ends).T.contiguous()

    def is_within(self, bounds: Tensor) -> Tensor:
        """A 0-d bool. A value that could not be measured passes only if it has no bounds."""
        values = self.values.nan_to_num(-math.inf)
        return (values.clamp(*bounds) == values).all()
