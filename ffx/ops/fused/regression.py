"""Disparity regression by the soft argmin (Kendall et al., ICCV 2017)."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ffx.ops.registry import Buffers, fused_op, planes_like

#: The most values of a full-size volume to hold at once for an image. In float32 they take 32 MB.
_MAX_BAND_VALUES = 2**23


def softmax_moments(logits: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """The mean of `values` under the softmax of logits (B, D, H, W), and their standard deviation.

    Both are (B, 1, H, W), and only the mean has a gradient.
    """
    probabilities = logits.float().softmax(1)
    mean = (probabilities * values).sum(1, keepdim=True)
    with torch.no_grad():
        deviation = (probabilities * (values - mean).square()).sum(1, keepdim=True).sqrt()
    return mean, deviation


def _soft_argmin(logits: Tensor, **_: Any) -> Buffers:
    return dict.fromkeys(("mean", "deviation"), planes_like("logits", logits, 1))


@fused_op(_soft_argmin)
def soft_argmin(logits: Tensor, count: int, align_corners: bool) -> tuple[Tensor, Tensor]:
    """`softmax_moments` of the disparities from 0 up, after interpolating the logits to `count`.

    The whole volume would be very large, so it is made a band of rows at a time.
    """
    # Interpolating the identity gives the matrix that interpolates along the disparities.
    identity = torch.eye(logits.shape[1], device=logits.device)[None]
    blend = functional.interpolate(identity, count, mode="linear", align_corners=align_corners)[0].T
    disparities = torch.arange(count, device=logits.device)[:, None, None]
    band_rows = max(_MAX_BAND_VALUES // (count * logits.shape[3]), 1)
    bands = [
        softmax_moments(torch.einsum("dc,bchw->bdhw", blend, band), disparities)
        for band in logits.split(band_rows, 2)
    ]
    means, deviations = zip(*bands, strict=True)
    return torch.cat(means, 2), torch.cat(deviations, 2)
