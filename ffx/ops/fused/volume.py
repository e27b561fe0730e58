"""A cost volume at a quarter of the size, aggregated over learned supports, and its peaks."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ffx.layouts.candidates import PEAK_COUNT, VOLUME_STRIDE
from ffx.ops.correlation import correlate_at
from ffx.ops.fused.support import LOGIT_SCALE, SUPPORTS, Support
from ffx.ops.registry import Buffers, fused_op, planes_like

#: After its supports, the volume's head has a gain for a pixel's own correlation, for ToF, and for
#: each support's mean correlation.
GAIN_CHANNELS = 2 + SUPPORTS
#: A term's weight in the logits is this, times one plus half of its gain.
_OWN_WEIGHT, _AGGREGATED_WEIGHT, _TOF_WEIGHT = 3.0, 8.0, 2.0
#: The reference correlates in runs of 2·radius + 1 disparities.
_RADIUS = 4
#: It gives a probability of 0. Minus infinity would give NaN in the loss's interpolation.
_UNUSED_LOGIT = -1e4


def interpolate_channels(volume: Tensor, channel: Tensor) -> Tensor:
    """Samples (B, D, h, w) linearly at fractional channels (B, K, h, w), which are clamped."""
    channel = channel.nan_to_num(0).clamp_(0, volume.shape[1] - 1)
    first = channel.long().clamp_max_(volume.shape[1] - 2)
    return volume.gather(1, first).lerp(volume.gather(1, first + 1), channel - first)


def volume_and_peaks(
    left: Tensor,
    right: Tensor,
    head: Tensor,
    maps: Tensor,
    top: Tensor,
    has_right: Tensor,
    count: int,
    own_counts: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The results of `match_volume`, and then the log-probability (B, count, h, w) for training.

    Args:
        own_counts: (B, 1, 1, 1), how many of the disparities each example uses, if not all.
    """
    top, has_right = top.view(-1, 1, 1, 1), has_right.view(-1, 1, 1, 1)
    fallback, tof_disparity, tof_confidence = maps.split(1, 1)
    centres = torch.arange(_RADIUS, count + _RADIUS, 2 * _RADIUS + 1, device=left.device)
    columns = torch.arange(left.shape[3], device=left.device) - top + centres[:, None, None]
    correlation = correlate_at(left, right, columns.expand(-1, -1, left.shape[2], -1), _RADIUS)
    correlation = correlation[:, :count]

    gains = 1 + LOGIT_SCALE * head[:, -GAIN_CHANNELS:] / 2
    own_gain, tof_gain, *aggregated_gains = gains.split(1, 1)
    logits = correlation * (_OWN_WEIGHT * own_gain)
    means = Support.from_head(head).means(correlation)[0].unbind(1)
    for aggregated, gain in zip(means, aggregated_gains, strict=True):
        logits = torch.addcmul(logits, aggregated, _AGGREGATED_WEIGHT * gain)
    # FloatingFusion's ToF term: each point's confidence is splatted linearly into the volume.
    channels = torch.arange(count, device=logits.device)[:, None, None]
    splat = (1 - (top - tof_disparity / VOLUME_STRIDE - channels).abs_()).clamp_min_(0)
    logits = torch.addcmul(logits, splat, _TOF_WEIGHT * tof_gain * tof_confidence)
    if own_counts is not None:
        logits = logits.masked_fill(channels >= own_counts, _UNUSED_LOGIT)

    log_probability = logits.log_softmax(1)
    probability = functional.pad(log_probability.detach().exp(), (0, 0, 0, 0, 1, 1)) * has_right
    channel, peak_probability = _peaks(probability)
    peaks = torch.where(has_right > 0, (top + 1 - channel) * VOLUME_STRIDE, fallback)
    return probability.sqrt_().mul_(2), peaks, peak_probability, log_probability


def _peaks(probability: Tensor) -> tuple[Tensor, Tensor]:
    """The fractional channels of the highest peaks, and the probability within one channel of each.

    The first and the last channel must be zero.
    """
    offsets = torch.arange(-1, 2, device=probability.device)[:, None, None]
    remaining, channels, totals = probability.clone(), [], []
    for _ in range(PEAK_COUNT):
        best = remaining[:, 1:-1].max(1, keepdim=True).indices + 1
        around = probability.gather(1, best + offsets)
        totals.append(around.sum(1, keepdim=True))
        channels.append(best + (around * offsets).sum(1, keepdim=True) / totals[-1].clamp_min(1e-9))
        remaining.scatter_(1, best + offsets, 0)
    return torch.cat(channels, 1), torch.cat(totals, 1)


def _match_volume(left: Tensor, count: int, **_: Any) -> Buffers:
    peaks = planes_like("left", left, PEAK_COUNT)
    return {
        "score": planes_like("left", left, count + 2),
        "peaks": peaks,
        "peak_probability": peaks,
    }


def _volume_scratch(_launch: Any, arguments: dict[str, Any]) -> Buffers:
    like, count = arguments["left"], max(arguments["count"], 0)
    return {
        "support": planes_like("left", like, 3 * SUPPORTS),
        "sums": planes_like("left", like, SUPPORTS * (count + 1)),
    }


@fused_op(_match_volume, _volume_scratch)
def match_volume(
    left: Tensor,
    right: Tensor,
    head: Tensor,
    maps: Tensor,
    top: Tensor,
    has_right: Tensor,
    count: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """The probability of `count` disparities, in falling steps of `VOLUME_STRIDE` pixels.

    Args:
        left, right: (B, C, h, w) and (B, C, h, w'), descriptors.
        head: the channels of `Support.from_head`, and then `GAIN_CHANNELS` more.
        maps: (B, 3, h, w): the disparity that the peaks repeat where there is no right image, and
            the ToF's disparity and confidence. Disparities are in full-size pixels.
        top: (B,), the first disparity, which is a whole number of this grid's pixels.
        has_right: (B,) uint8, 0 if there is no right image, and otherwise 1.

    Returns:
        score: (B, count + 2, h, w), twice the root of the probability, with a zero at each end.
        peaks: (B, `PEAK_COUNT`, h, w), the likeliest disparities in full-size pixels.
        peak_probability: the probability within one channel of each.
    """
    return volume_and_peaks(left, right, head, maps, top, has_right, count)[:3]
