"""Decides, for each cell of a few pixels, how far earlier frames may still be trusted.

Each test gives a value from 0 to 1. The thresholds were chosen on the simulated clips of
benchmarks/clips.py, as a compromise between steadiness and lag.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ffx.core.grids import window_max
from ffx.layouts.history import CELL, EVIDENCE_PLANES, Evidence
from ffx.ops.registry import Buffer, Buffers, fused_op, shape_of

#: Where nothing changes, about so many frames are averaged.
_MAX_MEMORY = 32
#: There, a depth outlasts up to so many equally confident frames that contradict it. Near motion
#: it is less than one, so only a clearly more confident depth is held.
_MAX_HOLD, _HOLD_NEAR_MOTION = 12, 0.7
#: The colour has changed above the sum of these multiples: of the frame's median change, of one
#: level, of the contrast, and of the resampling error.
_COLOUR_THRESHOLD = 1.3, 1.5, 0.08, 0.3
#: The same for slow brightening. That is signed, so noise mostly cancels within a cell.
_CREEP_THRESHOLD = 4.5, 1.0, 0.03, 6.0
#: Noise changes a pixel no more than it differs from its neighbours, give or take so many levels,
#: which compression smooths away. A median change above that is no noise.
_SMOOTHED_NOISE = 3
#: Drift and surprise are averaged over the cells within this many.
_POOLING_RADIUS = 2
#: A region's depth is drifting from this many median absolute deviations of all regions' drift,
#: but within these limits, in units of a pixel's noise.
_DRIFT_DEVIATIONS, _MIN_DRIFT, _MAX_DRIFT = 5, 0.35, 0.8
#: The share of surprising pixels at which ToF is believed, though the image shows nothing.
_SURPRISE_SHARE = 0.05
#: Something moves in a block of so many cells a side, if this share of it changed in both colour
#: and depth. Its blank parts may show no change for this share of the image's longer side around.
_BLOCK, _MOVING_SHARE, _OBJECT_RADIUS = 4, 0.2, 0.2
#: It is a cut if this share of the cells changed colour, or this share of the votes are outliers.
_CUT_COLOUR_SHARE, _CUT_VOTE_SHARE = 0.5, 0.4
#: Medians are taken over about so many cells.
_MEDIAN_SAMPLES = 1000


def _judge_changes(evidence: Tensor, **_: Any) -> Buffers:
    _planes, rows, width = shape_of("evidence", evidence, 3)
    return {"limits": Buffer((2, rows, -(-width // CELL))), "continues": Buffer((1,))}


def _judge_scratch(_launch: Any, arguments: dict[str, Any]) -> Buffers:
    # The pooled evidence, and the planes and statistics that csrc/frames/params.h lists.
    cells = _judge_changes(**arguments)["limits"].shape[1:]
    return {"cells": Buffer((EVIDENCE_PLANES + 10, *cells)), "statistics": Buffer((5,))}


@fused_op(_judge_changes, _judge_scratch)
def judge_changes(evidence: Tensor, used_tof: bool) -> tuple[Tensor, Tensor]:
    """The limits for `ops.update_history`, and (1,): 0 if the scene is another one, or else 1.

    Args:
        evidence: from `ops.warp_history`.
        used_tof: whether ToF took part. Stereo alone cannot see what leaves the image unchanged,
            so its sudden changes there are mismatches.
    """
    cells = Evidence(*_pool_columns(evidence))
    changed, creeping = _colour_changes(cells)
    drift, surprise = _box_mean(torch.stack([cells.drift, cells.surprise]))
    moved = creeping.maximum(_exceeds(surprise, _SURPRISE_SHARE)) if used_tof else creeping
    # Pooling dilutes the drift at an object's rim, so only a clear drift is widened by a cell.
    drifting = _drifting(drift)
    tests = torch.stack([changed, moved, drifting.floor()])
    near_change, near_moved, near_drift = window_max(tests, 1)
    near_motion = near_change.maximum(_near_objects(near_change * cells.outliers))

    kept = 1 - changed.maximum(drifting).maximum(near_drift)
    memory = kept / (1 + 1 / _MAX_MEMORY - kept)
    hold = (_MAX_HOLD - (_MAX_HOLD - _HOLD_NEAR_MOTION) * near_motion) * kept * (1 - near_moved)

    shares = torch.stack([changed, cells.votes, cells.outlier_votes]).mean(2).mean(1)
    is_cut = (shares[0] > _CUT_COLOUR_SHARE) | (shares[2] > _CUT_VOTE_SHARE * shares[1])
    return torch.stack([memory, hold]), (~is_cut).float()[None]


def _pool_columns(planes: Tensor) -> Tensor:
    """The mean of each cell's columns, with 0 beyond the last. Torch's pooling is slower."""
    sums = planes[..., ::CELL].clone()
    for first in range(1, CELL):
        columns = planes[..., first::CELL]
        sums[..., : columns.shape[-1]].add_(columns)
    return sums.div_(CELL)


def _colour_changes(cells: Evidence) -> tuple[Tensor, Tensor]:
    """Where the colour changed since the last frame, and where it has been changing slowly."""
    values = torch.stack([cells.colour_change, cells.brightening.abs(), cells.contrast])
    samples = _samples(values)
    # Clipped and unseen parts have no contrast, and say nothing of the noise.
    medians = samples.where(samples[2] > 0, math.nan).nanmedian(1).values.nan_to_num(0)
    noise = medians[:2].minimum(medians[2] + _SMOOTHED_NOISE)

    def test(index: int, factors: tuple[float, float, float, float]) -> Tensor:
        threshold = torch.add(factors[0] * noise[index] + factors[1], values[2], alpha=factors[2])
        return _exceeds(values[index], threshold.add_(cells.resampling_error, alpha=factors[3]))

    return test(0, _COLOUR_THRESHOLD), test(1, _CREEP_THRESHOLD)


def _drifting(drift: Tensor) -> Tensor:
    """Where depth keeps missing its prediction to one side, as on a slow approach.

    This is the tracking signal of Trigg and Leach (Operational Research Quarterly, 1967). The part
    that the whole frame shares is tested apart, since calibration's noise moves all of it together.
    """
    samples = _samples(drift)
    shared = samples.median(0).values
    deviation = (samples - shared).abs().median(0).values
    threshold = (_DRIFT_DEVIATIONS * deviation).clamp(_MIN_DRIFT, _MAX_DRIFT)
    excess = ((drift - shared).abs() / threshold).maximum(shared.abs() / _MAX_DRIFT)
    # A part that stands still has not drifted, whatever the rest does. The ramp starts at 1.
    return _exceeds(excess.minimum(drift.abs() / _MIN_DRIFT), 4 / 3)


def _near_objects(moving: Tensor) -> Tensor:
    """The wide surroundings of whatever clearly moves."""
    blocks = functional.avg_pool2d(moving[None], _BLOCK, ceil_mode=True)
    near = window_max(
        _exceeds(blocks, _MOVING_SHARE), math.ceil(_OBJECT_RADIUS * max(blocks.shape))
    )
    height, width = moving.shape
    return functional.interpolate(near[None], scale_factor=_BLOCK)[0, 0, :height, :width]


def _exceeds(value: Tensor, threshold: Tensor | float) -> Tensor:
    """A ramp from 0 at three quarters of the threshold to 1 at five quarters."""
    return (value / threshold).mul_(2).sub_(1.5).clamp_(0, 1)


def _box_mean(planes: Tensor) -> Tensor:
    """The mean over each cell's surroundings, for planes (C, h, w) whose borders are repeated."""
    side = 2 * _POOLING_RADIUS + 1
    planes = functional.pad(planes, (_POOLING_RADIUS,) * 4, "replicate")
    for axis in (1, 2):
        first, *others = planes.unfold(axis, side, 1).unbind(-1)
        planes = sum(others, first)
    return planes / side**2


def _samples(planes: Tensor) -> Tensor:
    """(..., N): cells on a sparse grid over planes (..., h, w)."""
    stride = math.ceil(math.sqrt(math.prod(planes.shape[-2:]) / _MEDIAN_SAMPLES))
    return planes[..., ::stride, ::stride].flatten(-2)
