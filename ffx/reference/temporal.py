"""A recursive filter on depth, whose history follows the camera by reverse reprojection.

Reverse reprojection is due to Nehab et al. (Graphics Hardware 2007). `ffx.layouts.history`
describes the planes. The constants were chosen on the simulated clips of benchmarks/clips.py.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ffx.geometry.camera import rotate
from ffx.geometry.lens import pixel_grid, project, unproject
from ffx.layouts.history import CELL, Evidence, HistoryPlanes
from ffx.reference.common import HUGE

#: Depths within this share of each other count as one surface.
_SAME_SURFACE = 0.03
#: An innovation is an outlier beyond that, and beyond this multiple of the pixel's noise, which
#: counts up to the second value.
_GATE_PER_NOISE, _MAX_GATE = 4, 0.3
#: A frame's vote is its squared confidence plus this, so that pixels of none are averaged too.
_MIN_VOTE = 0.02
#: The share of each innovation in the trend.
_TREND_GAIN = 0.3

#: Of the four pixels around a point, those with this bilinear share may lend it their history.
_MIN_SHARE = 0.1
#: The one of least cost does. Another surface costs 1, each level of colour the first value, and
#: the bilinear share takes off up to the second.
_COLOUR_COST, _SHARE_COST = 0.03, 0.3
#: The share of its weight that a history loses for each squared pixel of interpolation's blur, and
#: for the bilinear share of other surfaces. So neither blur nor an edge's rounding can build up.
_BLUR_LOSS, _EDGE_LOSS = 0.35, 4
#: It keeps at least this share.
_MIN_KEPT = 0.3
#: Until a pixel's noise is measured, it is the first value over the confidence plus the second.
_FIRST_NOISE, _CONFIDENCE_FLOOR = 0.003, 0.1
#: The share of the creep that is left after a frame.
_CREEP_DECAY = 0.9
#: One pixel's drift counts up to so many times its noise.
_MAX_DRIFT = 3
#: An outlier is a surprise above this confidence, if the pixel's noise was below the second value
#: and its history is worth more than so many frames.
_MIN_SURE, _MAX_QUIET_NOISE, _MIN_QUIET_FRAMES = 0.3, 0.008, 1.5

#: An outlier behind its history may be what the camera's motion has uncovered. So that history is
#: dropped if the two surfaces have moved so many pixels against each other.
_MAX_PARALLAX = 0.3

#: A vote for the history's surface outweighs so many against it. This hysteresis keeps a pixel
#: that flickers between two surfaces on one of them.
_LOYALTY = 3
#: Confidence follows each frame's by at least this share, so that a stale depth loses it soon.
_MIN_CONFIDENCE_GAIN = 0.25
#: The result's confidence is at most this multiple of the frame's own, so that earlier frames
#: cannot hide that this one's sensors are in doubt.
_MAX_CONFIDENCE_RATIO = 1.25
#: The creep is kept up to so many levels, so that it fades soon after an object has passed.
_MAX_CREEP = 48
#: The noise is a plain mean of its first few values, and then a running one: these limit the share
#: of each. It stays above the last value, so that exact data still has a scale.
_MIN_NOISE_GAIN, _MAX_NOISE_GAIN, _MIN_NOISE = 0.15, 0.5, 3e-4
#: Where the scene is changing the share is only this, or the onset of motion would pass for noise.
_CHANGE_NOISE_GAIN = 0.05


def warp_history(
    depth: Tensor,
    confidence: Tensor,
    colour: Tensor,
    lens: Tensor,
    history: Tensor,
    colour_before: Tensor,
    lens_before: Tensor,
    fisheye: bool,
    stride: int,
    before_from_now: Tensor,
    gains: Tensor,
) -> tuple[Tensor, Tensor]:
    """Carries a depth filter's history to a new frame's pixels, and compares the two.

    Each pixel looks up where its own depth and the camera's motion put it in the last frame.

    Args:
        depth: (H, W) float32, the frame's own, in metres.
        confidence: (H, W) float32, from 0 to 1.
        colour: (H, W) int32, the frame's image as `shrink` packs it.
        lens: `Camera.packed_lens`, as float32.
        history: (6, H, W) float32, from the last frame's `update_history`.
        colour_before: the last frame's `colour`.
        lens_before: the last frame's `lens`.
        fisheye: `Camera.fisheye`.
        stride: the maps hold every so many of the lenses' pixels, from the first on.
        before_from_now: (3, 4) float32, the camera's motion, in metres.
        gains: (3,) float32, by which exposure has multiplied red, green and blue since.

    Returns:
        predicted: the history on this frame's pixels.
        evidence: (9, ⌈H / 4⌉, W), the planes of `ffx.layouts.history.Evidence`, averaged over
            every four rows.

    Examples:
        >>> import torch
        >>> from ffx import Camera, ops
        >>> camera = Camera((4, 4), [[10, 0, 1.5], [0, 10, 1.5], [0, 0, 1]])
        >>> ones, lens = torch.ones(4, 4), torch.tensor(camera.packed_lens, dtype=torch.float32)
        >>> view = torch.zeros(4, 4, dtype=torch.int32), lens
        >>> history = torch.full((6, 4, 4), 0.5)  # a wall at 2 m
        >>> forwards = torch.tensor([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0.5]])
        >>> predicted, _ = ops.warp_history(
        ...     1.5 * ones, ones, *view, history, *view, False, 1, forwards, torch.ones(3)
        ... )
        >>> round(1 / float(predicted[0, 1, 1]), 2)
        1.5
    """
    measured, sure = _inverse(depth), confidence.nan_to_num(0).clamp(0, 1)
    height, width = depth.shape
    rays = unproject(lens, fisheye, stride * pixel_grid(height, width, depth.device))
    turned = rotate(before_from_now[:, :3], rays / rays[..., 2:])
    moved = turned + before_from_now[:, 3] * measured[..., None]
    corners = _Corners.around(project(lens_before, fisheye, moved) / stride, height, width)
    share, values = corners.share, history[0].take(corners.indices)
    levels, levels_before = _levels(colour), _levels(colour_before.take(corners.indices))

    # One corner lends its history, and those on its surface are blended.
    cost = (~_same_surface(values, measured / moved[..., 2])).float() - _SHARE_COST * share
    cost = cost + _COLOUR_COST * (levels_before - levels).abs().sum(-1)
    best = cost.where(share >= _MIN_SHARE, HUGE).argmin(0, keepdim=True)
    anchor = values.gather(0, best)
    is_same = _same_surface(values, anchor)
    before = (share * values.where(is_same, anchor)).sum(0)
    expected = before * turned[..., 2] / (1 - before_from_now[2, 3] * before)

    past = HistoryPlanes(*history.flatten(1)[:, corners.indices.gather(0, best)[0]])
    kept = 1 - _BLUR_LOSS * corners.blur - _EDGE_LOSS * (share * ~is_same).sum(0)
    weight = past.weight * kept.clamp_min(_MIN_KEPT)
    known = corners.inside & (weight > 0) & (expected > 0) & expected.isfinite()
    steps = levels - gains * (share[..., None] * levels_before).sum(0)
    creep = _CREEP_DECAY * past.creep + steps.sum(-1)
    noise = past.noise.where(known & (past.noise > 0), _FIRST_NOISE / (sure + _CONFIDENCE_FLOOR))
    carried = past._replace(inverse_depth=expected, weight=weight, creep=creep)
    predicted = HistoryPlanes(*(plane.where(known, 0) for plane in carried))._replace(noise=noise)

    innovation = _Innovation.of(measured, predicted)
    was_quiet = (noise < _MAX_QUIET_NOISE) & (weight > _MIN_QUIET_FRAMES * _vote(past.confidence))
    contrast = (levels_before[:2] - levels_before[2:].flip(0)).abs().sum(-1).amax(0)
    evidence = Evidence(
        colour_change=steps.abs().sum(-1),
        brightening=creep,
        contrast=contrast,
        resampling_error=contrast * (1 - share.amax(0)),
        drift=(innovation.trend / noise).clamp(-_MAX_DRIFT, _MAX_DRIFT),
        outliers=innovation.is_outlier.float(),
        surprise=(innovation.is_outlier & was_quiet & (sure > _MIN_SURE)).float(),
        votes=_vote(sure),
        outlier_votes=_vote(sure) * innovation.is_outlier,
    )
    pooled = functional.avg_pool2d(torch.stack(evidence).where(known, 0), (CELL, 1), ceil_mode=True)
    travel = (
        lens[0] * before_from_now[:, 3].norm() / stride
    )  # the lens starts with its focal length
    is_uncovered = innovation.is_outlier & (travel * (expected - measured) > _MAX_PARALLAX)
    return torch.stack(predicted._replace(weight=predicted.weight.where(~is_uncovered, 0))), pooled


def update_history(
    depth: Tensor, confidence: Tensor, predicted: Tensor, limits: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Adds a frame to a depth filter's history.

    A depth near the prediction is averaged with it, by weights that follow the confidence. An
    outlier is never averaged, which would leave a point between two surfaces. It votes against the
    history instead, and replaces it once it has won.

    Args:
        depth: (H, W) float32, the frame's own, in metres.
        confidence: (H, W) float32, from 0 to 1.
        predicted: (6, H, W) float32, from `warp_history`; zeros for a first frame.
        limits: (2, ⌈H / 4⌉, ⌈W / 4⌉) float32. For each cell of 4 × 4 pixels: how many frames the
            history may count for in the average, and how many outliers it may outvote.

    Returns:
        steady_depth: (H, W). It is exactly `depth` where no history counts.
        steady_confidence: (H, W), likewise.
        history: (6, H, W), for the next frame's `warp_history`.

    Examples:
        >>> import torch
        >>> from ffx import ops
        >>> ones, limits = torch.ones(1, 2), torch.full((2, 1, 1), 10.0)
        >>> history = ops.update_history(2 * ones, ones, torch.zeros(6, 1, 2), limits)[2]
        >>> steady = ops.update_history(torch.tensor([[2.02, 3.0]]), ones, history, limits)[0]
        >>> [round(z, 2) for z in steady[0].tolist()]
        [2.01, 2.0]
    """
    measured, sure = _inverse(depth), confidence.nan_to_num(0).clamp(0, 1)
    past, (height, width) = HistoryPlanes(*predicted), depth.shape
    memory, hold = limits.repeat_interleave(CELL, 1).repeat_interleave(CELL, 2)[:, :height, :width]
    vote, past_vote = _vote(sure), _vote(past.confidence)
    frames, innovation = past.weight / past_vote, _Innovation.of(measured, past)

    weight = frames.minimum(memory) * past_vote
    defence = (_LOYALTY * weight).minimum(hold * past_vote)
    is_held = innovation.is_outlier & (defence > vote)
    is_new = (innovation.is_outlier & ~is_held) | ~(weight > 0) | measured.isnan()
    gain = (vote / (weight + vote)).where(~is_held, 0)
    steady = measured.where(is_new, past.inverse_depth.lerp(measured, gain))
    steady_sure = past.confidence.lerp(sure, gain.clamp_min(_MIN_CONFIDENCE_GAIN))
    left = ((defence - vote) / _LOYALTY).where(is_held, weight + vote)

    # An outlier widens the gate, so that a pixel that is merely very noisy ends up averaged.
    deviation = (innovation.relative - past.trend).abs()
    deviation = innovation.gate.where(innovation.is_outlier, deviation)
    noise_gain = (1 / (frames + 1)).clamp(_MIN_NOISE_GAIN, _MAX_NOISE_GAIN)
    noise = past.noise.lerp(deviation, noise_gain.where(memory > 0, _CHANGE_NOISE_GAIN))
    known = (frames > 0) & (measured > 0)
    history = HistoryPlanes(
        inverse_depth=steady,
        weight=vote.where(is_new, left).where(measured > 0, 0),
        confidence=sure.where(is_new, steady_sure),
        noise=noise.clamp_min(_MIN_NOISE).where(known, 0),
        trend=innovation.trend.where(known, 0),
        creep=past.creep.clamp(-_MAX_CREEP, _MAX_CREEP).where(known, 0),
    )
    steady_depth = depth.where(is_new, 1 / steady)
    steady_confidence = confidence.where(is_new, steady_sure.minimum(_MAX_CONFIDENCE_RATIO * sure))
    return steady_depth, steady_confidence, torch.stack(history)


def spread_correction(
    depth: Tensor,
    confidence: Tensor,
    sampled_depth: Tensor,
    depth_ratio: Tensor,
    confidence_change: Tensor,
    stride: int,
) -> tuple[Tensor, Tensor]:
    """Applies what a filter did to every `stride`-th pixel to all pixels, and keeps their detail.

    A pixel takes the correction of the samples around it that show its own surface, if any does.

    Args:
        depth: (H, W) float32, unfiltered.
        confidence: (H, W) float32, unfiltered.
        sampled_depth: `depth[::stride, ::stride]`.
        depth_ratio: the filtered depth of those samples, over `sampled_depth`.
        confidence_change: their filtered confidence, less their own.
        stride: from 1 to 128.

    Returns:
        The corrected depth and confidence, both (H, W).

    Examples:
        >>> import torch
        >>> from ffx import ops
        >>> depth, ratio = torch.tensor([[1.0, 4.0, 4.0]]), torch.tensor([[1.0, 0.5]])
        >>> ops.spread_correction(depth, 0 * depth, depth[:, ::2], ratio, 0 * ratio, 2)[0].tolist()
        [[1.0, 2.0, 2.0]]
    """
    height, width = depth.shape
    position = pixel_grid(height, width, depth.device) * (1 / stride)
    corners = _Corners.around(position, *sampled_depth.shape)
    samples, ratios = sampled_depth.take(corners.indices), depth_ratio.take(corners.indices)
    least, best = (samples - depth).abs().nan_to_num(HUGE, HUGE).min(0, keepdim=True)
    anchor = ratios.gather(0, best)
    ratios = ratios.where(_same_surface(samples, depth) & _same_surface(ratios, anchor), anchor)
    found = (least[0] <= _SAME_SURFACE * depth) & depth.isfinite()
    changed = confidence + confidence_change.take(corners.indices.gather(0, best)[0])
    return (
        (depth * (corners.share * ratios).sum(0)).where(found, depth),
        changed.nan_to_num(0).clamp(0, 1).where(found, confidence),
    )


class _Corners(NamedTuple):
    """The four pixels around each position, which is clamped to the image.

    Attributes:
        indices, share: (4, ...), their flat indices in reading order, and their bilinear weights.
        blur: the variance of those weights, in squared pixels.
    """

    indices: Tensor
    share: Tensor
    blur: Tensor
    inside: Tensor

    @classmethod
    def around(cls, position: Tensor, height: int, width: int) -> "_Corners":
        size = position.new_tensor([width, height])
        clamped = position.nan_to_num(0).clamp_min(0).minimum(size - 1)
        first = clamped.floor().minimum((size - 2).clamp_min(0))
        (left, top), (x, y) = first.long().unbind(-1), (clamped - first).unbind(-1)
        right, down = int(width > 1), width * (height > 1)
        return cls(
            torch.stack([top * width + left + step for step in (0, right, down, down + right)]),
            torch.stack([(1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y]),
            x * (1 - x) + y * (1 - y),
            ((position >= -0.5) & (position <= size - 0.5)).all(-1),
        )


class _Innovation(NamedTuple):
    """A frame's relative difference from its prediction, and the trend that follows from it."""

    relative: Tensor
    gate: Tensor
    is_outlier: Tensor
    trend: Tensor

    @classmethod
    def of(cls, measured: Tensor, predicted: HistoryPlanes) -> "_Innovation":
        expected = predicted.inverse_depth
        relative = (measured - expected) / measured.maximum(expected)
        gate = (_GATE_PER_NOISE * predicted.noise).clamp(_SAME_SURFACE, _MAX_GATE)
        is_outlier = relative.abs() > gate
        trend = predicted.trend.lerp(relative.where(~is_outlier, 0), _TREND_GAIN)
        return cls(relative, gate, is_outlier, trend)


def _vote(confidence: Tensor) -> Tensor:
    return confidence.square() + _MIN_VOTE


def _inverse(depth: Tensor) -> Tensor:
    return (1 / depth).where((depth > 0) & depth.isfinite(), math.nan)


def _same_surface(value: Tensor, anchor: Tensor) -> Tensor:
    return (value - anchor).abs() <= _SAME_SURFACE * anchor


def _levels(colour: Tensor) -> Tensor:
    """Packed colours as (..., 3) float32."""
    return torch.stack([colour >> shift & 255 for shift in (0, 8, 16)], -1).float()
