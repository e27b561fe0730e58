"""Convolutions run channels-last, and the kernels on planes. A 1 × 1 product converts for free."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ffx.reference.candidates import FEATURES


class Mix(nn.Linear):
    """A 1 × 1 convolution of several batches, each of them planar or channels-last."""

    def __init__(self, inputs: int, outputs: int, planar: bool = False) -> None:
        super().__init__(inputs, outputs)
        self.planar = planar

    def forward(self, *parts: Tensor) -> Tensor:
        return _Mixing.apply(self.planar, self.weight, self.bias, *parts)


class _Mixing(torch.autograd.Function):
    """Gives each gradient its input's layout. Autograd's own choice makes slow copies."""

    @staticmethod
    def forward(ctx: Any, planar: bool, weight: Tensor, bias: Tensor, *parts: Tensor) -> Tensor:
        ctx.save_for_backward(weight, *parts)
        mixed = _empty(parts[0], len(weight), planar).copy_(bias[:, None, None])
        for part, columns in zip(parts, _split(weight, parts), strict=True):
            _multiply(columns, part, mixed, keep=1)
        return mixed

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weight, *parts = ctx.saved_tensors
        grad_parts = (
            _multiply(columns.T, grad, _empty(part, part.shape[1], part.is_contiguous()), keep=0)
            if needed
            else None
            for part, columns, needed in zip(
                parts, _split(weight, parts), ctx.needs_input_grad[3:], strict=True
            )
        )
        grad_weight = torch.cat([grad.flatten(2).bmm(part.flatten(2).mT) for part in parts], 2)
        return None, grad_weight.sum(0), grad.sum((0, 2, 3)), *grad_parts


def _split(weight: Tensor, parts: Sequence[Tensor]) -> Sequence[Tensor]:
    return weight.split([part.shape[1] for part in parts], 1)


def _empty(like: Tensor, channels: int, planar: bool) -> Tensor:
    layout = torch.contiguous_format if planar else torch.channels_last
    shape = len(like), channels, *like.shape[2:]
    return torch.empty(shape, dtype=torch.float32, device=like.device, memory_format=layout)


def _multiply(matrix: Tensor, planes: Tensor, out: Tensor, keep: int) -> Tensor:
    for source, target in zip(planes.flatten(2), out.flatten(2), strict=True):
        target.addmm_(matrix, source, beta=keep)
    return out


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, 3, stride, 1)
    nn.init.kaiming_normal_(layer.weight)
    return layer


class Residual(nn.Module):
    def __init__(self, channels: int, inner: int, dilation: int = 1) -> None:
        super().__init__()
        self.first, self.second = (
            convolution(channels, inner),
            nn.Conv2d(inner, channels, 3, 1, dilation, dilation),
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.second(self.first(features).relu_()).add_(features).relu_()


class Features(nn.Module):
    """Half-size descriptors. With no bias and zero-mean filters they ignore gain and offset."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(12, FEATURES, 3, bias=False)
        self.second = nn.Conv2d(FEATURES, FEATURES, 3, 1, 1, bias=False)

    def forward(self, image: Tensor, seen: Tensor | float = 1.0) -> Tensor:
        filters = self.first.weight.unflatten(1, (3, 4))
        filters = (filters - filters.mean((2, 3, 4), keepdim=True)).flatten(1, 2)
        padding = 2, 2 + image.shape[3] % 2, 2, 2 + image.shape[2] % 2
        blocks = in_blocks(functional.pad(image, padding, "replicate"), planar=False)
        edges = functional.conv2d(blocks, filters)
        features = self.second(edges.relu()).add_(edges)
        # Where there is only noise, the descriptor stays short.
        length = torch.linalg.vector_norm(features, dim=1, keepdim=True)
        return features * (seen * (length.square() + 4).rsqrt())


def in_blocks(planes: Tensor, planar: bool = True) -> Tensor:
    """`pixel_unshuffle` by 2, to float32, in a single pass."""
    batch, channels, height, width = planes.shape
    blocks = planes.view(batch, channels, height // 2, 2, width // 2, 2).permute(0, 1, 3, 5, 2, 4)
    result = _empty(blocks[:, :, 0, 0], 4 * channels, planar)
    result.view(blocks.shape).copy_(blocks)
    return result


def doubled(coarse: Tensor, like: Tensor) -> Tensor:
    """Repeats each pixel 2 × 2, up to the size of `like`."""
    fine = functional.interpolate(coarse, scale_factor=2)
    return fine if fine.shape[2:] == like.shape[2:] else fine[..., : like.shape[2], : like.shape[3]]
