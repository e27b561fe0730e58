"""The layers of `lite`, on the fused `convolve` op. Each takes and returns (B, C, H, W)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ffx import ops
from ffx.layouts.candidates import FEATURES
from ffx.ops import fused
from ffx.ops.dense import convolve_under_autocast

#: Added to a descriptor's squared length before it is normalised, so that a descriptor of mere
#: noise stays short and correlates weakly. The shipped weights were trained with this value.
_DESCRIPTOR_EPSILON = 4.0
#: Under autocast, a 3 × 3 layer runs in half precision if it has so many inputs and outputs. The
#: other layers read or write images, descriptors and disparities, which need all of their digits.
_MIN_AUTOCAST_CHANNELS = 24


class PointwiseConvolution(nn.Linear):
    """A 1 × 1 convolution of several inputs, as if they were concatenated along the channels."""

    def forward(self, *parts: Tensor, addend: Tensor | None = None, relu: bool = False) -> Tensor:
        weight = self.weight[..., None, None]
        return _convolve(list(parts), weight, self.bias, addend, relu_after=relu)


class Convolution(nn.Conv2d):
    """A convolution with "same" padding, fused with a residual addition and the ReLUs around it."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel_size: int = 3,
        stride: int = 1,
        dilation: int = 1,
        bias: bool = True,
    ) -> None:
        padding = kernel_size // 2 * dilation
        super().__init__(inputs, outputs, kernel_size, stride, padding, dilation, bias=bias)

    def forward(
        self,
        planes: Tensor,
        addend: Tensor | None = None,
        relu: bool = True,
        relu_before: bool = False,
    ) -> Tensor:
        return _convolve(
            [planes],
            self.weight,
            self.bias,
            addend,
            stride=self.stride[0],
            padding=int(self.padding[0]),
            dilation=self.dilation[0],
            relu_before=relu_before,
            relu_after=relu,
        )


def he_convolution(inputs: int, outputs: int, stride: int = 1) -> Convolution:
    """A 3 × 3 convolution, initialised for the ReLU that follows it (He et al., ICCV 2015)."""
    layer = Convolution(inputs, outputs, stride=stride)
    nn.init.kaiming_normal_(layer.weight)
    return layer


class ResidualBlock(nn.Module):
    """Two 3 × 3 convolutions with a skip connection around them (He et al., CVPR 2016)."""

    def __init__(self, channels: int, inner_channels: int, dilation: int = 1) -> None:
        super().__init__()
        self.first = he_convolution(channels, inner_channels)
        self.second = Convolution(inner_channels, channels, dilation=dilation)

    def forward(self, features: Tensor) -> Tensor:
        return self.second(self.first(features), addend=features)


class Descriptors(NamedTuple):
    """One image's descriptors, as (B, C, h, w) and as (B, h, w, C)."""

    planes: Tensor
    interleaved: Tensor


class FeatureExtractor(nn.Module):
    """Computes descriptors for matching, at half of the image's size.

    Zero-mean filters with no bias make them ignore an offset in brightness, and normalising them
    removes the gain. So two cameras with different exposures still match.
    """

    def __init__(self) -> None:
        super().__init__()
        self.first = Convolution(3 * 4, FEATURES, bias=False)
        self.second = Convolution(FEATURES, FEATURES, bias=False)

    def forward(
        self, left: Tensor, right: Tensor, right_valid: Tensor, stride: int
    ) -> tuple[Descriptors, Descriptors]:
        """Takes each image's `pad_blocks`, and the full-size mask of what the right camera saw."""
        by_colour = self.first.weight.unflatten(1, (3, 4))
        zero_mean = (by_colour - by_colour.mean((2, 3, 4), keepdim=True)).flatten(1, 2)

        def describe(blocks: Tensor, valid: Tensor | None) -> Descriptors:
            edges = _convolve([blocks], zero_mean)
            features = self.second(edges, addend=edges, relu=False, relu_before=True)
            return Descriptors(
                *fused.normalise_descriptors(features, valid, stride, _DESCRIPTOR_EPSILON)
            )

        return describe(left, None), describe(right, right_valid)


def _convolve(
    parts: list[Tensor],
    weight: Tensor,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    *,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    relu_before: bool = False,
    relu_after: bool = False,
) -> Tensor:
    """`ops.convolve`, whose own arguments have no defaults. The result is always float32."""
    arguments = parts, weight, bias, addend, stride, padding, dilation, relu_before, relu_after
    is_wide = weight.shape[2] == 3 and min(weight.shape[:2]) >= _MIN_AUTOCAST_CHANNELS
    if is_wide and torch.is_autocast_enabled(weight.device.type):
        return convolve_under_autocast(*arguments)
    return ops.convolve(*arguments)
