from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ffx import ops
from ffx.models.raft.encoders import (
    WIDTH,
    ContextEncoder,
    FeatureEncoder,
    InstanceNorm,
    convolution,
    head,
)
from ffx.models.raft.update import LEVELS, RADIUS, Update

FIRST_TOF_GAIN = 140.0


class Layout(NamedTuple):
    """Which of the published variants a network is.

    Attributes:
        realtime: one encoder for features and context, an eighth of the size, and two scales.
        batch_norm: in the context encoder, in place of instance norm.
    """

    realtime: bool = False
    batch_norm: bool = True


class TofSamples(NamedTuple):
    """Positions in the left image (B, N, 2) and disparities (B, N), in pixels; weights (B, N)."""

    xy: Tensor
    disparity: Tensor
    weight: Tensor


class RaftNetwork(nn.Module):
    """Attributes:
    tof_gain: FloatingFusion's τ, by which the splatted ToF confidence joins the correlation.
    """

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        self.factor, scales = (8, 2) if layout.realtime else (4, 3)
        # The realtime variant updates its cheap, coarse scale twice.
        self._order = (1, 1, 0) if layout.realtime else (2, 1, 0)
        self.cnet = ContextEncoder(
            nn.BatchNorm2d if layout.batch_norm else InstanceNorm, self.factor, scales
        )
        self.context_zqr_convs = nn.ModuleList(convolution(WIDTH, 3 * WIDTH) for _ in range(scales))
        if layout.realtime:
            self.conv2 = head(2 * WIDTH, InstanceNorm)
        else:
            self.fnet = FeatureEncoder(self.factor)
        self.update_block = Update(self.factor, scales)
        self.tof_gain = nn.Parameter(torch.tensor(FIRST_TOF_GAIN))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(
        self, left: Tensor, right: Tensor, iters: int, tof: TofSamples | None = None, last: int = 1
    ) -> Iterator[Tensor]:
        """The disparity (B, 1, H, W) after each of the `last` iterations.

        Images are (B, 3, H, W), RGB from 0 to 255, with sides that are multiples of 32.
        """
        left, right = (
            (i / 127.5 - 1).contiguous(memory_format=torch.channels_last) for i in (left, right)
        )
        trunk = self.cnet.trunk(left)
        if self.layout.realtime:
            features = self.conv2(trunk), self.conv2(self.cnet.trunk(right))
        else:
            features = self.fnet(left), self.fnet(right)
        states, contexts = self.cnet(trunk)
        contexts = [layer(c) for layer, c in zip(self.context_zqr_convs, contexts, strict=True)]

        points = weights = None
        if tof is not None:
            x, y = ((tof.xy + 0.5) / self.factor - 0.5).unbind(2)
            points = torch.stack([y, x, x - tof.disparity / self.factor], 2)
            weights = self.tof_gain * tof.weight
        with torch.autocast(left.device.type, enabled=False):
            pyramid = ops.CorrelationPyramid(
                features[0].float(), features[1].float(), LEVELS, points, weights
            )

        columns = torch.arange(trunk.shape[3], device=left.device)
        shift = torch.zeros_like(trunk[:, :1], dtype=torch.float32)
        for remaining in reversed(range(iters)):
            shift = shift.detach()
            samples = pyramid(columns + shift, RADIUS)
            shift = shift + self.update_block(states, contexts, shift, samples, self._order)
            if remaining < last:
                logits = 0.25 * self.update_block.mask(states[0])
                yield ops.convex_upsample(-self.factor * shift, logits, "constant")
