"""The statistics by which a frame is compared with a stream's key frame."""

import math
from typing import Any

import torch
from torch import Tensor

from ffx.ops.fused.points import look_up_cells
from ffx.ops.registry import Buffer, Buffers, fused_op, shape_of

# These are round values.
#: Only hints above this confidence count, and only patches above this correlation.
_MIN_CONFIDENCE, _MIN_CORRELATION = 0.5, 0.8
#: A patch fixes its shift along an axis if its structure tensor is above this there, in 1/px².
_MIN_STRUCTURE = 0.01
#: A hint agrees with the coarse match within so many of its pixels, plus this share.
_PIXEL_TOLERANCE, _RELATIVE_TOLERANCE = 0.5, 0.03
#: A point that has wrapped has at most half of its hint's disparity. This leaves a margin.
_WRAPPED_SHARE = 0.6


def count_outside(disparity: Tensor, low: float, high: float) -> Tensor:
    return ((disparity < low) | (disparity > high)).sum()


def _compare_hints(xy: Tensor, step: int, probe_step: int, **_: Any) -> Buffers:
    probes = Buffer((-(-shape_of("xy", xy, 2)[0] // max(step * probe_step, 1)), 2))
    return {"values": Buffer((5,)), "probe_xy": probes, "probe_guess": probes}


def _compare_scratch(_launch: Any, arguments: dict[str, Any]) -> Buffers:
    count = -(-len(arguments["xy"]) // max(arguments["step"], 1))
    return {"samples": Buffer((4, count)), "row_counts": Buffer(arguments["coarse"].shape[:1])}


@fused_op(_compare_hints, _compare_scratch)
def compare_hints(
    xy: Tensor,
    disparity: Tensor,
    confidence: Tensor,
    coarse: Tensor,
    factor: int,
    low: float,
    high: float,
    step: int,
    probe_step: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Compares every `step`-th hint with a `coarse` match, whose cells are `factor` pixels a side.

    Returns:
        values: (5,): how many of the coarse disparities and of the hints lie outside the range from
            `low` to `high`, how many hints seem to have wrapped, the share that agrees, and the
            hints' median.
        probe_xy, probe_guess: every `probe_step`-th of those hints in the left view and the right.
    """
    xy = xy[::step]
    disparity = disparity[::step].where(confidence[::step] > _MIN_CONFIDENCE, math.nan)
    stereo = look_up_cells(coarse, xy, factor)
    tolerance = _RELATIVE_TOLERANCE * disparity + _PIXEL_TOLERANCE * factor
    error = (stereo - disparity).abs()
    values = (
        count_outside(coarse, low, high),
        count_outside(disparity, low, high),
        (stereo + tolerance < _WRAPPED_SHARE * disparity).sum(),
        (error < tolerance).sum() / (error >= 0).sum(),
        disparity.nanmedian(0).values,
    )
    x, y = xy[::probe_step].unbind(1)
    probes = (torch.stack([column, y], 1) for column in (x, x - disparity[::probe_step]))
    return torch.stack(values), next(probes), next(probes)


def _median_shifts(xy: Tensor, **_: Any) -> Buffers:
    return {"values": Buffer((9,)), "halves": Buffer((2, 4, shape_of("xy", xy, 2)[0]))}


@fused_op(_median_shifts)
def median_shifts(
    xy: Tensor, shift: Tensor, quality: Tensor, width: int, height: int
) -> tuple[Tensor, Tensor]:
    """Sorts the results of `track_level` at `xy` (N, 2) into the halves of an image.

    Returns:
        values: (9,), the median of each of the eight rows below, and how many patches were found.
        halves: (2, 4, N), the shifts in x and y in the left, right, top and bottom halves. They
            are NaN where they do not count.
    """
    found, (x, y) = quality[0] > _MIN_CORRELATION, xy.unbind(1)
    first = torch.stack([x < width / 2, y < height / 2])
    counts = torch.stack([first, ~first], 1).flatten(0, 1) & found
    halves = shift[:, None].where(counts & (quality[1::2, None] > _MIN_STRUCTURE), math.nan)
    return torch.cat([halves.nanmedian(2).values.flatten(), found.sum()[None]]), halves
