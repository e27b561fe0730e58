"""RAFT-Stereo's update operator: convolutional GRUs at up to three scales.

The layers' names and sizes are those of the authors' checkpoints. As in RAFT, the estimate is a
horizontal *flow*, which is the negative of the disparity.
"""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from ffx.models.raft.encoders import CHANNELS, convolution

#: The correlation pyramid's levels, and the taps to each side in each. The checkpoints fix both.
PYRAMID_LEVELS, LOOKUP_RADIUS = 4, 4


class _ConvGru(nn.Module):
    """A gated recurrent unit made of convolutions. The context is added to each gate as a bias."""

    def __init__(self, input_count: int) -> None:
        super().__init__()
        channels = (1 + input_count) * CHANNELS
        self.convz = convolution(channels, CHANNELS)
        self.convr = convolution(channels, CHANNELS)
        self.convq = convolution(channels, CHANNELS)

    def forward(self, state: Tensor, context: Tensor, inputs: list[Tensor]) -> Tensor:
        update_bias, reset_bias, candidate_bias = context.chunk(3, 1)
        update = self.convz(state, *inputs, addend=update_bias).sigmoid_()
        reset = self.convr(state, *inputs, addend=reset_bias).sigmoid_()
        candidate = self.convq(reset * state, *inputs, addend=candidate_bias).tanh_()
        return state.lerp(candidate, update)


class _MotionEncoder(nn.Module):
    """Encodes the current flow and the correlation around it, as the finest GRU's input."""

    def __init__(self) -> None:
        super().__init__()
        taps = PYRAMID_LEVELS * (2 * LOOKUP_RADIUS + 1)
        self.convc1, self.convc2 = convolution(taps, 64, 1), convolution(64, 64)
        self.convf1, self.convf2 = convolution(2, 64, 7), convolution(64, 64)
        self.conv = convolution(128, CHANNELS - 2)

    def forward(self, flow_x: Tensor, correlation: Tensor) -> Tensor:
        # The weights expect optical flow, whose vertical part is zero here.
        flow = functional.pad(flow_x, (0, 0, 0, 0, 0, 1))
        flow = flow.contiguous(memory_format=torch.channels_last)
        branches = (
            self.convc2(self.convc1(correlation, relu=True), relu=True),
            self.convf2(self.convf1(flow, relu=True), relu=True),
        )
        merged = self.conv(*branches, relu=True)
        return torch.cat([merged, flow.to(merged.dtype)], 1)


class UpdateBlock(nn.Module):
    """One iteration. `mask` gives the logits for convex upsampling by `factor`."""

    def __init__(self, factor: int, scales: int) -> None:
        super().__init__()
        self.encoder = _MotionEncoder()
        self.gru08, self.gru16 = _ConvGru(2), _ConvGru(scales - 1)
        self._grus = [self.gru08, self.gru16]
        if scales > 2:
            self.gru32 = _ConvGru(1)
            self._grus.append(self.gru32)
        self.flow_head = nn.Sequential(
            OrderedDict(
                conv1=convolution(CHANNELS, 256),
                relu=nn.ReLU(inplace=True),
                conv2=convolution(256, 2),
            )
        )
        self.mask = nn.Sequential(
            convolution(CHANNELS, 256), nn.ReLU(inplace=True), convolution(256, 9 * factor**2, 1)
        )

    def forward(
        self,
        states: list[Tensor],
        contexts: list[Tensor],
        flow_x: Tensor,
        correlation: Tensor,
        order: tuple[int, ...],
    ) -> Tensor:
        """Runs the GRUs of the scales in `order`, and returns the change in flow (B, 1, h, w).

        Scale 0 is the finest. The new hidden states replace the old ones in `states`.
        """
        for scale in order:
            if scale == 0:
                finer = self.encoder(flow_x, correlation)
            else:
                finer = functional.avg_pool2d(states[scale - 1], 3, stride=2, padding=1)
            inputs = [finer]
            if scale + 1 < len(states):
                coarser = states[scale + 1]
                upsampled = functional.interpolate(
                    coarser, finer.shape[2:], mode="bilinear", align_corners=True
                )
                inputs.append(upsampled.to(coarser.dtype))
            states[scale] = self._grus[scale](states[scale], contexts[scale], inputs)
        return self.flow_head(states[0])[:, :1].float()
