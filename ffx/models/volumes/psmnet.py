"""The Pyramid Stereo Matching Network (Chang and Chen, CVPR 2018), with stacked hourglasses.

The layers' names and sizes are those of the authors' checkpoints.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ffx import ops
from ffx.models.volumes.layers import DeconvBn, LayerFactory, SoftArgmin, VolumeNetwork

_IMAGE, _VOLUME = LayerFactory(2, nn.ReLU), LayerFactory(3, nn.ReLU)
#: The features, and so the cost volume, are this many times smaller than the image.
_STRIDE = 4


class _Features(nn.Module):
    """A residual encoder with spatial pyramid pooling."""

    def __init__(self) -> None:
        super().__init__()
        self.firstconv = _IMAGE.conv_bn_act(3, 32, 32, 32, stride=2)
        self.layer1, self.layer2 = (
            _IMAGE.residual_stage(32, 32, 3),
            _IMAGE.residual_stage(32, 64, 16, stride=2),
        )
        self.layer3, self.layer4 = (
            _IMAGE.residual_stage(64, 128, 3),
            _IMAGE.residual_stage(128, 128, 3, dilation=2),
        )
        self.branch1, self.branch2, self.branch3, self.branch4 = (
            _IMAGE.conv_bn_act(128, 32, size=1).insert(0, nn.AvgPool2d(side))
            for side in (64, 32, 16, 8)
        )
        self.lastconv = _IMAGE.head(320, 128, 32)

    def forward(self, images: Tensor) -> Tensor:
        shallow = self.layer2(self.layer1(self.firstconv(images)))
        deep = self.layer4(self.layer3(shallow))
        pooled = (
            functional.interpolate(branch(deep), deep.shape[2:], mode="bilinear")
            for branch in (self.branch4, self.branch3, self.branch2, self.branch1)
        )
        return self.lastconv(torch.cat([shallow, deep, *pooled], 1))


class _Hourglass(nn.Module):
    """A 3D encoder and decoder, with skip connections from the hourglasses before it."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = _VOLUME.conv_bn_act(32, 64, stride=2), _VOLUME.conv_bn(64, 64)
        self.conv3, self.conv4 = _VOLUME.conv_bn_act(64, 64, stride=2), _VOLUME.conv_bn_act(64, 64)
        self.conv5, self.conv6 = DeconvBn(64, 64), DeconvBn(64, 32)

    def forward(
        self, x: Tensor, base: Tensor, first_down: Tensor | None, last_up: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the result plus `base`, and the half-size volumes on the way down and up."""
        down = self.conv2(self.conv1(x), addend=last_up).relu_()
        up = self.conv5(self.conv4(self.conv3(down)), down if first_down is None else first_down)
        return self.conv6(up.relu_(), base), down, up


class PsmNetwork(VolumeNetwork):
    """Three hourglasses filter a concatenation volume. Each adds to the logits of the last."""

    # The largest pooling window is 64 features wide, which is 256 pixels.
    name, min_side, disparities = "psmnet", 256, 192

    def __init__(self) -> None:
        super().__init__()
        self.feature_extraction = _Features()
        self.dres0, self.dres1 = _VOLUME.conv_bn_act(64, 32, 32), _VOLUME.residual_branch(32)
        self.dres2, self.dres3, self.dres4 = (_Hourglass() for _ in range(3))
        self.classif1, self.classif2, self.classif3 = (_VOLUME.head(32, 32, 1) for _ in range(3))
        self.initialise_filters()

    def forward(self, left: Tensor, right: Tensor) -> list[SoftArgmin]:
        left_features, right_features = self.feature_extraction(
            self.normalised_batch(left, right)
        ).chunk(2)
        base = self.dres0(
            ops.concatenation_volume(left_features, right_features, self.disparities // _STRIDE)
        )
        volume = base = self.dres1(base) + base
        first_down, up, logits = None, None, list[Tensor]()
        for hourglass, head in (
            (self.dres2, self.classif1),
            (self.dres3, self.classif2),
            (self.dres4, self.classif3),
        ):
            volume, down, up = hourglass(volume, base, first_down, up)
            if first_down is None:
                first_down = down
            logits.insert(0, head(volume)[:, 0] + (logits[0] if logits else 0))
        outputs = logits if self.training else logits[:1]
        return [
            SoftArgmin.from_coarse_logits(
                part, self.disparities, left.shape[2:], align_corners=False
            )
            for part in outputs
        ]
