"""The network of `lite`: a U-Net whose decoder chooses among candidate disparities."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ffx import ops
from ffx.core.maths import upsample_nearest
from ffx.layouts.candidates import FINE_STRIDE
from ffx.models.lite.candidates import MAP_COUNT, STEM_SOURCES, source_count
from ffx.models.lite.evidence import FILTERED_SGM, RAW_SGM, RGB, VALID, Evidence
from ffx.models.lite.layers import (
    Descriptors,
    FeatureExtractor,
    PointwiseConvolution,
    ResidualBlock,
    he_convolution,
)
from ffx.models.lite.stages import DecoderStage, FullSizeStage, Level, Prediction
from ffx.ops import fused
from ffx.ops.correlation import sample_correlation
from ffx.ops.fused.candidates import right_columns

#: The strides of the decoder's stages, from fine to coarse.
STRIDES = FINE_STRIDE, 4, 8
STEM_CHANNELS = 24

#: Grey levels that are added to the image's standard deviation before it is normalised, so that
#: the noise of a flat image is not amplified. The shipped weights were trained with this value.
_CONTRAST_FLOOR = 15


class Inputs(NamedTuple):
    """What a network's first layers make of its `Evidence`. Disparities are in that one's unit.

    Attributes:
        pyramid: the left and the right descriptors at each of `STRIDES`.
        levels: what the decoder sees, by stride.
        colour: the normalised left image after `space_to_depth`.
        sgm: (B, 2, H, W), the filtered and the raw SGM disparity.
    """

    pyramid: list[tuple[Descriptors, Descriptors]]
    levels: dict[int, Level]
    colour: Tensor
    sgm: Tensor


class EvidenceEncoder(nn.Module):
    """The first layers of a network on `Evidence`. A subclass adds the `encoder`'s three steps."""

    encoder: nn.ModuleList

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.ModuleList(FeatureExtractor() for _ in STRIDES)
        # In the order of `encode`: colour, differences, correlations, confidences and scales.
        stem_inputs = [3 * 4, source_count(STEM_SOURCES), MAP_COUNT - 1, 3, 3]
        self.stem = PointwiseConvolution(sum(stem_inputs), STEM_CHANNELS)

    def prepare(self, evidence: Evidence) -> Inputs:
        left, right, right_valid = evidence.left, evidence.right[:, RGB], evidence.right[:, VALID]
        pyramid = []
        for stride, extractor in zip(STRIDES, self.features, strict=True):
            (left_blocks, left), (right_blocks, right) = map(fused.pad_blocks, (left, right))
            pyramid.append(extractor(left_blocks, right_blocks, right_valid, stride))
            if stride == FINE_STRIDE:
                colour = _normalised_colour(left_blocks[..., 1:-1, 1:-1])

        # The features' winner-takes-all match, over the range that SGM found, is a fourth map.
        raw = evidence.disparities[:, RAW_SGM].flatten(1)
        search_range = torch.stack(raw.aminmax(dim=1), 1) / FINE_STRIDE
        left, right = (side.planes.detach() for side in pyramid[0])
        best_match = ops.best_match(left, right, search_range)
        sampled = evidence.disparities[..., ::FINE_STRIDE, ::FINE_STRIDE]
        maps = torch.cat([sampled, best_match.mul_(FINE_STRIDE)], 1).div_(evidence.unit)

        unit, levels = evidence.unit.flatten(), {}
        features = [(left.interleaved, right.interleaved) for left, right in pyramid]
        for stride, own in zip(STRIDES, features, strict=True):
            step, coarse = stride // FINE_STRIDE, (None, None) if stride == FINE_STRIDE else own
            disparities, pixels = (p[..., ::step, ::step] for p in (maps, _top_left_pixels(colour)))
            levels[stride] = Level(unit, stride, features[0], coarse, disparities, pixels)
        sgm = evidence.disparities[:, FILTERED_SGM.start : RAW_SGM.stop] / evidence.unit
        return Inputs(pyramid, levels, colour, sgm)

    def encode(self, evidence: Evidence, inputs: Inputs) -> list[Tensor]:
        """The encoder's features at strides 2, 4, 8 and 16."""
        finest, colour = inputs.levels[FINE_STRIDE], inputs.colour
        # The unit becomes a logarithm like the other two scales. Halving brings them near ±1.
        scales = torch.cat([evidence.scales[:, :1].log(), evidence.scales[:, 1:]], 1) / 2
        columns = right_columns(finest.disparities, finest.unit, FINE_STRIDE, FINE_STRIDE)
        parts = [
            colour,
            ops.propose(finest.disparities, STEM_SOURCES)[1],
            sample_correlation(*finest.fine_features, columns, 0),
            evidence.confidences[..., ::FINE_STRIDE, ::FINE_STRIDE],
            scales[..., None, None].expand(-1, -1, *colour.shape[2:]),
        ]
        skips = [self.stem(*parts, relu=True)]
        for block in self.encoder:
            skips.append(block(skips[-1]))
        return skips


class LiteNetwork(EvidenceEncoder):
    """A U-Net (Ronneberger, Fischer and Brox, MICCAI 2015) on `Evidence` with even sides.

    Choosing a disparity, where most networks regress one, keeps a depth edge a sharp step. The
    modules' names and positions are the keys of weights files, so a change to them needs a
    migration in `ffx.models.weights`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(
            [
                nn.Sequential(he_convolution(STEM_CHANNELS, 32, stride=2), he_convolution(32, 32)),
                nn.Sequential(he_convolution(32, 48, stride=2)),
                nn.Sequential(
                    he_convolution(48, 80, stride=2),
                    ResidualBlock(80, 80),
                    ResidualBlock(80, 80, dilation=2),
                ),
            ]
        )
        self.stages = nn.ModuleList(
            [
                DecoderStage(8, 64, inner_channels=64, skip_channels=48, coarser_channels=80),
                DecoderStage(4, 48, inner_channels=48, skip_channels=32, coarser_channels=64),
                DecoderStage(
                    2, 32, inner_channels=24, skip_channels=STEM_CHANNELS, coarser_channels=48
                ),
            ]
        )
        self.full_size = FullSizeStage(coarser_channels=32, channels=48)

    def forward(self, evidence: Evidence) -> list[Prediction]:
        """The predictions at strides 8, 4 and 2 and at full size, in the evidence's unit."""
        inputs = self.prepare(evidence)
        skips, levels = self.encode(evidence, inputs), list(inputs.levels.values())

        hidden, current = skips.pop(), levels[-1].disparities[:, FILTERED_SGM]
        uncertainty = torch.zeros_like(current)
        predictions: list[Prediction] = []
        for stage, level in zip(self.stages, reversed(levels), strict=True):
            if predictions:
                coarser = predictions[-1]
                current = upsample_nearest(coarser.disparity.detach(), level.disparities)
                uncertainty = upsample_nearest(coarser.uncertainty, level.disparities)
            prediction, hidden = stage(level, current, uncertainty, skips.pop(), hidden)
            predictions.append(prediction)

        uniqueness = evidence.confidences[:, RAW_SGM]
        final = self.full_size(predictions[-1], hidden, inputs.sgm, uniqueness, inputs.colour)
        return [*predictions, final]


def _normalised_colour(blocks: Tensor) -> Tensor:
    """An image after `space_to_depth`, given a mean near 0 and a standard deviation under 1."""
    # In float64, the number of threads changes these by far less than rounding them does.
    samples = _top_left_pixels(blocks)[..., ::2, ::2].double()
    deviation, mean = torch.stack(
        torch.std_mean(samples, (1, 2, 3), correction=0, keepdim=True)
    ).float()
    return (blocks - mean).div_(deviation + _CONTRAST_FLOOR)


def _top_left_pixels(blocks: Tensor) -> Tensor:
    """One pixel of each 2 × 2 block that `space_to_depth` made."""
    return blocks[:, ::4]
