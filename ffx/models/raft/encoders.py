"""RAFT-Stereo's feature and context encoders.

The layers' names and sizes are those of the authors' checkpoints.
"""

from collections.abc import Callable

from torch import Tensor, nn

from ffx.models.convolution import Conv2d, infers_on_kernels
from ffx.models.weights import he_initialise
from ffx.ops.fused.normalisation import instance_norm, standardised

Norm = Callable[[int], nn.Module]
#: The channels of the encoders' trunks, and of each GRU's hidden state.
CHANNELS = 128
#: Added to the variance. It is the default of torch's own layer, which the authors use.
_NORM_EPSILON = 1e-5


class InstanceNorm(nn.Module):
    """Instance normalisation (Ulyanov, Vedaldi and Lempitsky, 2016), with no parameters."""

    def __init__(self, channels: int) -> None:
        super().__init__()

    def forward(self, features: Tensor) -> Tensor:
        # The kernel would reorder the channels-last layout, in which torch's layers are quickest.
        normalise = instance_norm if infers_on_kernels(features) else standardised
        return normalise(features, _NORM_EPSILON)


def convolution(inputs: int, outputs: int, kernel_size: int = 3, stride: int = 1) -> Conv2d:
    """A convolution with "same" padding."""
    return Conv2d(inputs, outputs, kernel_size, stride, padding=kernel_size // 2)


class ResidualBlock(nn.Module):
    """A basic residual block (He et al., CVPR 2016), whose shortcut projects if it strides."""

    def __init__(self, inputs: int, outputs: int, norm: Norm, stride: int = 1) -> None:
        super().__init__()
        self.conv1, self.norm1 = convolution(inputs, outputs, 3, stride), norm(outputs)
        self.conv2, self.norm2 = convolution(outputs, outputs), norm(outputs)
        shortcut = [convolution(inputs, outputs, 1, stride), norm(outputs)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, features: Tensor) -> Tensor:
        branch = self.conv1(features, norm=self.norm1, relu=True)
        branch = self.conv2(branch, norm=self.norm2, relu=True)
        if self.downsample:
            shortcut, norm = self.downsample
            return shortcut(features, norm=norm, addend=branch, relu=True)
        # A gradient needs the branch as it is.
        return (branch + features if branch.requires_grad else branch.add_(features)).relu_()


def _layer(inputs: int, outputs: int, norm: Norm, stride: int) -> nn.Sequential:
    return nn.Sequential(
        ResidualBlock(inputs, outputs, norm, stride), ResidualBlock(outputs, outputs, norm)
    )


def head(outputs: int, norm: Norm) -> nn.Sequential:
    """Turns a trunk's features into an output of so many channels."""
    return nn.Sequential(ResidualBlock(CHANNELS, CHANNELS, norm), convolution(CHANNELS, outputs))


class _Trunk(nn.Module):
    """The layers that both encoders start with, which shrink the image by a `factor` of 4 or 8."""

    def __init__(self, norm: Norm, factor: int) -> None:
        super().__init__()
        self.conv1, self.norm1 = convolution(3, 64, 7, stride=factor // 4), norm(64)
        self.layer1 = _layer(64, 64, norm, stride=1)
        self.layer2 = _layer(64, 96, norm, stride=2)
        self.layer3 = _layer(96, CHANNELS, norm, stride=2)

    def trunk(self, image: Tensor) -> Tensor:
        return self.layer3(self.layer2(self.layer1(self.conv1(image, norm=self.norm1, relu=True))))


class FeatureEncoder(_Trunk):
    """Computes the features whose dot products fill the correlation volume."""

    def __init__(self, factor: int) -> None:
        super().__init__(InstanceNorm, factor)
        self.conv2 = convolution(CHANNELS, 2 * CHANNELS, 1)
        he_initialise(self)

    def forward(self, image: Tensor) -> Tensor:
        return self.conv2(self.trunk(image))


class ContextEncoder(_Trunk):
    """Computes, from the left image, each GRU's initial hidden state and its constant context."""

    def __init__(self, norm: Norm, factor: int, scales: int) -> None:
        super().__init__(norm, factor)
        self.outputs08 = nn.ModuleList(head(CHANNELS, norm) for _ in range(2))
        self.layer4 = _layer(CHANNELS, CHANNELS, norm, stride=2)
        self.outputs16 = nn.ModuleList(head(CHANNELS, norm) for _ in range(2))
        self._downsamplers, self._heads = [self.layer4], [self.outputs08, self.outputs16]
        if scales > 2:
            self.layer5 = _layer(CHANNELS, CHANNELS, norm, stride=2)
            self.outputs32 = nn.ModuleList(convolution(CHANNELS, CHANNELS) for _ in range(2))
            self._downsamplers.append(self.layer5)
            self._heads.append(self.outputs32)
        he_initialise(self)

    def forward(self, features: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Takes the trunk's features. Returns the states and the contexts, finest scale first."""
        states, contexts = [], []
        for scale, (to_state, to_context) in enumerate(self._heads):
            if scale > 0:
                features = self._downsamplers[scale - 1](features)
            states.append(to_state(features).tanh())
            contexts.append(to_context(features).relu_())
        return states, contexts
