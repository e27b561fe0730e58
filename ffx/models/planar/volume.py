"""A cost volume of learned features at a quarter of the size, aggregated over learned supports.

It finds matches that SGM's census misses, in noise and in faint shading. The constants are design
choices, and changing one means training again.
"""

from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from ffx.layouts.candidates import FEATURES, VOLUME_STRIDE
from ffx.models.lite.evidence import FILTERED_SGM, RAW_SGM, TOF, VALID, Evidence
from ffx.models.lite.layers import Convolution, Descriptors, PointwiseConvolution, ResidualBlock
from ffx.models.planar.support_head import support_head
from ffx.ops import fused
from ffx.ops.fused.volume import GAIN_CHANNELS, volume_and_peaks

_FEATURE_CHANNELS, _HEAD_CHANNELS = 32, 24
#: Descriptors have unit length, so this brings their channels to a variance near 1.
_DESCRIPTOR_GAIN = 4
#: The volume is aggregated twice: at first over about 2 pixels, and over about 8.
_GATE_LOGITS = 0.0, 2.0
#: The volume has a multiple of so many disparities.
_COUNT_STEP = 9

Count = TypeVar("Count", int, Tensor)


def channel_count(disparity_count: Count) -> Count:
    """The channels of a volume that spans so many whole pixels, with a spare one at each end."""
    return -((disparity_count + 2 * VOLUME_STRIDE) // -(VOLUME_STRIDE * _COUNT_STEP)) * _COUNT_STEP


class Volume(NamedTuple):
    """The arguments and the results of `match_volume` that the decoder and the loss need.

    Attributes:
        peaks: in the evidence's unit.
        log_probability: (B, D, h, w). It is None when no gradient is recorded.
    """

    top: Tensor
    score: Tensor
    peaks: Tensor
    peak_probability: Tensor
    log_probability: Tensor | None = None


class CostVolume(nn.Module):
    """Builds the `Volume` from the feature pyramids and the encoder's features."""

    def __init__(self, skip_channels: int, context_channels: int) -> None:
        super().__init__()
        self.features = PointwiseConvolution(3 * FEATURES, _FEATURE_CHANNELS)
        self.body = ResidualBlock(_FEATURE_CHANNELS, _FEATURE_CHANNELS)
        self.descriptor = PointwiseConvolution(_FEATURE_CHANNELS, _FEATURE_CHANNELS)
        self.context = Convolution(context_channels, _HEAD_CHANNELS, kernel_size=1)
        self.mix = PointwiseConvolution(skip_channels + _HEAD_CHANNELS, _HEAD_CHANNELS)
        self.head = support_head(_HEAD_CHANNELS, _GATE_LOGITS, GAIN_CHANNELS)

    def forward(
        self,
        evidence: Evidence,
        pyramid: list[tuple[Descriptors, Descriptors]],
        skip: Tensor,
        context: Tensor,
        disparity_count: int,
        own_channels: Tensor | None,
    ) -> Volume:
        """Searches so many pixels of disparity, down from the greatest that SGM found.

        Args:
            pyramid: the left and right descriptors at strides 2, 4 and 8.
            skip, context: the encoder's features at strides 4 and 16.
            own_channels: as for `PlanarNetwork.forward`.
        """
        sampled = ..., slice(None, None, VOLUME_STRIDE), slice(None, None, VOLUME_STRIDE)
        (left_levels, right_levels), valid = zip(*pyramid, strict=True), evidence.right[:, VALID]
        left, right = self._describe(left_levels, None), self._describe(right_levels, valid)
        context = functional.interpolate(self.context(context), scale_factor=4)
        context = context[..., : skip.shape[2], : skip.shape[3]]
        head = self.head(self.mix(skip, context, relu=True), relu=False)

        disparities, confidences = evidence.disparities[sampled], evidence.confidences[sampled]
        maps = torch.cat(
            [disparities[:, FILTERED_SGM], disparities[:, TOF], confidences[:, TOF]], 1
        )
        top = (disparities[:, RAW_SGM].amax((1, 2, 3)) / VOLUME_STRIDE).ceil()
        has_right = valid[sampled].amax((1, 2, 3))
        arguments = left, right, head, maps, top, has_right, channel_count(disparity_count)
        if torch.is_grad_enabled() or own_channels is not None:
            volume = Volume(top, *volume_and_peaks(*arguments, own_channels))
        else:
            volume = Volume(top, *fused.match_volume(*arguments))
        return volume._replace(peaks=volume.peaks / evidence.unit)

    def _describe(self, levels: tuple[Descriptors, ...], valid: Tensor | None) -> Tensor:
        stacked = fused.stack_scales(*(level.planes for level in levels))
        features = self.descriptor(self.body(_DESCRIPTOR_GAIN * self.features(stacked, relu=True)))
        return fused.normalise_descriptors(features, valid, VOLUME_STRIDE, 1.0)[0]
