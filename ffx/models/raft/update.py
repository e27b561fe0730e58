"""One refinement step. Attribute names are those of the tensors in the authors' checkpoints."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from ffx.models.raft.encoders import WIDTH, convolution

LEVELS, RADIUS = 4, 4


class _Gru(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.convz, self.convr, self.convq = (
            convolution((1 + inputs) * WIDTH, WIDTH) for _ in "zrq"
        )

    def forward(self, state: Tensor, context: Tensor, inputs: list[Tensor]) -> Tensor:
        seen, biases = torch.cat([state, *inputs], 1), context.chunk(3, 1)
        update = self.convz(seen).add_(biases[0]).sigmoid_()
        reset = self.convr(seen).add_(biases[1]).sigmoid_()
        proposal = self.convq(torch.cat([reset * state, *inputs], 1)).add_(biases[2]).tanh_()
        return state.lerp(proposal, update)


class _Motion(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convc1, self.convc2 = (
            convolution(LEVELS * (2 * RADIUS + 1), 64, 1),
            convolution(64, 64),
        )
        self.convf1, self.convf2 = convolution(2, 64, 7), convolution(64, 64)
        self.conv = convolution(128, WIDTH - 2)

    def forward(self, shift: Tensor, samples: Tensor) -> Tensor:
        # The weights expect optical flow, whose vertical part is zero here.
        flow = functional.pad(shift, (0, 0, 0, 0, 0, 1)).contiguous(
            memory_format=torch.channels_last
        )
        branches = (
            self.convc2(self.convc1(samples).relu_()),
            self.convf2(self.convf1(flow).relu_()),
        )
        merged = self.conv(torch.cat(branches, 1).relu_()).relu_()
        return torch.cat([merged, flow.to(merged.dtype)], 1)


class Update(nn.Module):
    def __init__(self, factor: int, scales: int) -> None:
        super().__init__()
        self.encoder = _Motion()
        self.gru08, self.gru16 = _Gru(2), _Gru(scales - 1)
        self._grus = [self.gru08, self.gru16]
        if scales > 2:
            self.gru32 = _Gru(1)
            self._grus.append(self.gru32)
        self.flow_head = nn.Sequential(
            OrderedDict(
                conv1=convolution(WIDTH, 256), relu=nn.ReLU(True), conv2=convolution(256, 2)
            )
        )
        self.mask = nn.Sequential(
            convolution(WIDTH, 256), nn.ReLU(True), convolution(256, 9 * factor**2, 1)
        )

    def forward(
        self,
        states: list[Tensor],
        contexts: list[Tensor],
        shift: Tensor,
        samples: Tensor,
        order: tuple[int, ...],
    ) -> Tensor:
        """Advances the states of the scales in `order`, in place. Returns the change in shift."""
        for scale in order:
            finer = (
                functional.avg_pool2d(states[scale - 1], 3, 2, 1)
                if scale
                else self.encoder(shift, samples)
            )
            coarser = [
                functional.interpolate(
                    state, finer.shape[2:], mode="bilinear", align_corners=True
                ).to(state.dtype)
                for state in states[scale + 1 : scale + 2]
            ]
            states[scale] = self._grus[scale](states[scale], contexts[scale], [finer, *coarser])
        return self.flow_head(states[0])[:, :1].float()
