"""The layers that PSMNet and CFNet share.

How the modules nest gives the tensors their names, which must be those of published checkpoints.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ffx.models.convolution import Conv2d, Conv3d, double_volume
from ffx.models.weights import he_initialise
from ffx.ops.fused import soft_argmin
from ffx.ops.fused.regression import softmax_moments

#: ImageNet's RGB statistics, for values from 0 to 1, as torchvision gives them.
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
#: `--maxdisp` in the NeRF-Supervised authors' test script.
_NERF_SUPERVISED_DISPARITIES = 256


class SoftArgmin(NamedTuple):
    """Disparity regression by the soft argmin (Kendall et al., ICCV 2017).

    Attributes:
        mean: (B, 1, H, W), the expected disparity under the softmax of the logits.
        deviation: (B, 1, H, W), its standard deviation, which has no gradient.
    """

    mean: Tensor
    deviation: Tensor

    @classmethod
    def from_logits(cls, logits: Tensor, disparities: Tensor) -> "SoftArgmin":
        """Takes logits (B, D, H, W), and the disparity of each, in a shape that broadcasts."""
        return cls(*softmax_moments(logits, disparities))

    @classmethod
    def from_coarse_logits(
        cls, logits: Tensor, count: int, size: torch.Size, align_corners: bool
    ) -> "SoftArgmin":
        """First upsamples the logits trilinearly, to `count` disparities and a `size` (H, W)."""
        with torch.autocast(logits.device.type, enabled=False):
            logits = functional.interpolate(
                logits.float(), size, mode="bilinear", align_corners=align_corners
            )
            return cls(*soft_argmin(logits, count, align_corners))


class ConvBn(nn.Sequential):
    """A convolution and its batch norm, then optionally a residual, and a ReLU if `relu` is set."""

    relu = False

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        convolution, norm = self
        return convolution(x, norm=norm, addend=addend, relu=self.relu)


class LayerFactory(NamedTuple):
    """Makes layers for images (rank 2) or volumes (rank 3), with one activation."""

    rank: int
    activation: type[nn.Module]

    def conv(
        self, inputs: int, outputs: int, size: int = 3, stride: int = 1, dilation: int = 1
    ) -> nn.Module:
        kind = Conv2d if self.rank == 2 else Conv3d
        return kind(inputs, outputs, size, stride, size // 2 * dilation, dilation, bias=False)

    def conv_bn(
        self, inputs: int, outputs: int, size: int = 3, stride: int = 1, dilation: int = 1
    ) -> ConvBn:
        norm = (nn.BatchNorm2d if self.rank == 2 else nn.BatchNorm3d)(outputs)
        return ConvBn(self.conv(inputs, outputs, size, stride, dilation), norm)

    def conv_bn_act(
        self, *widths: int, stride: int = 1, size: int = 3, dilation: int = 1
    ) -> nn.Sequential:
        """Convolution, batch norm and activation, from each width to the next.

        Only the first convolution has the stride.
        """
        layers = nn.Sequential()
        for index, (inputs, outputs) in enumerate(pairwise(widths)):
            layer = self.conv_bn(inputs, outputs, size, 1 if index else stride, dilation)
            # A ReLU is fused with its layer. Its place stays, since the places give the names.
            layer.relu = self.activation is nn.ReLU
            layers.extend([layer, nn.Identity() if layer.relu else self.activation(inplace=True)])
        return layers

    def residual_branch(self, width: int) -> nn.Sequential:
        """Two convolutions, whose result the caller adds to their input."""
        return self.conv_bn_act(width, width).append(self.conv_bn(width, width))

    def head(self, inputs: int, hidden: int, outputs: int) -> nn.Sequential:
        """One hidden layer, and then a bare convolution."""
        return self.conv_bn_act(inputs, hidden).append(
            self.conv(hidden, outputs, 1 if self.rank == 2 else 3)
        )

    def residual_stage(
        self, inputs: int, outputs: int, count: int, stride: int = 1, dilation: int = 1
    ) -> nn.Sequential:
        """`count` residual blocks, of which the first has the stride."""
        first = ResidualBlock(self, inputs, outputs, stride, dilation)
        return nn.Sequential(
            first, *(ResidualBlock(self, outputs, outputs, 1, dilation) for _ in range(count - 1))
        )


class DeconvBn(nn.Sequential):
    """A transposed convolution that doubles a volume's sides, batch norm, and a residual."""

    def __init__(self, inputs: int, outputs: int) -> None:
        convolution = nn.ConvTranspose3d(
            inputs, outputs, 3, 2, padding=1, output_padding=1, bias=False
        )
        super().__init__(convolution, nn.BatchNorm3d(outputs))

    def forward(self, x: Tensor, addend: Tensor) -> Tensor:  # type: ignore[override]
        convolution, norm = self
        assert isinstance(convolution, nn.ConvTranspose3d) and isinstance(norm, nn.BatchNorm3d)
        return double_volume(convolution, x, norm, addend)


class ResidualBlock(nn.Module):
    """A basic residual block (He et al., CVPR 2016), with no activation after the sum."""

    def __init__(
        self, make: LayerFactory, inputs: int, outputs: int, stride: int, dilation: int
    ) -> None:
        super().__init__()
        self.conv1 = make.conv_bn_act(inputs, outputs, stride=stride, dilation=dilation)
        self.conv2 = make.conv_bn(outputs, outputs, dilation=dilation)
        same_shape = stride == 1 and inputs == outputs
        self.downsample = nn.Identity() if same_shape else make.conv_bn(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv2(self.conv1(x), addend=self.downsample(x))


class VolumeNetwork(nn.Module):
    """What PSMNet's and CFNet's networks have in common.

    Attributes:
        min_side: the shortest side of an image that the network takes, in pixels.
        disparities: it searches from 0 to below this many pixels.
        convention: how its weights were trained. With "imagenet", images are normalised by
            ImageNet's mean and deviation. With "nerf-supervised", they stay levels from 0 to 255.
    """

    name: str
    min_side: int
    disparities: int
    convention = "imagenet"

    def forward(self, left: Tensor, right: Tensor) -> list[SoftArgmin]:
        """Returns the final full-size disparity. In training, the intermediate ones follow it.

        Images are (B, 3, H, W), RGB from 0 to 255, with sides that are multiples of 32.
        """
        raise NotImplementedError

    def set_convention(self, convention: str) -> None:
        """Sets the images' normalisation and the search range that these weights expect."""
        if convention not in ("imagenet", "nerf-supervised"):
            raise ValueError(f"convention must be imagenet or nerf-supervised, got {convention!r}")
        self.convention = convention
        if convention == "nerf-supervised":
            self.disparities = _NERF_SUPERVISED_DISPARITIES

    def normalised_batch(self, left: Tensor, right: Tensor) -> Tensor:
        """Both views as one batch (2B, 3, H, W), in the units that the weights expect."""
        images = torch.cat([left, right])
        if self.convention == "imagenet":
            mean = images.new_tensor(_IMAGENET_MEAN)[:, None, None]
            deviation = images.new_tensor(_IMAGENET_DEVIATION)[:, None, None]
            images = (images / 255 - mean) / deviation
        return images.contiguous(memory_format=torch.channels_last)

    def initialise_filters(self) -> None:
        """Draws the filters as the authors do, and stores them channels-last, which is faster."""
        he_initialise(self)
        for parameter in self.parameters():
            if order := {4: torch.channels_last, 5: torch.channels_last_3d}.get(parameter.ndim):
                parameter.data = parameter.data.contiguous(memory_format=order)
