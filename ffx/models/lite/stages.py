"""The decoder of `lite`: at each stage, every pixel chooses among candidate disparities.

Pixel (i, j) at stride s stands for the image's pixel (s·i, s·j). Disparities are in the unit that
`Evidence` defines. The constants here are design choices that the shipped weights were trained
with, so changing one means training again.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ffx.layouts.candidates import FINE_STRIDE, LOCAL_CUES
from ffx.models.lite.candidates import MAP_COUNT, STAGE_SOURCES, source_count
from ffx.models.lite.layers import Convolution, PointwiseConvolution, ResidualBlock
from ffx.ops import fused
from ffx.ops.fused import subpixels
from ffx.ops.fused.candidates import head_channels

#: Candidates within this many units, times √stride, count as one surface and are averaged.
_SURFACE_TOLERANCE = 0.75
#: The starting value of the learned weight of colour in the affinity's embedding.
_INITIAL_COLOUR_SCALE = 2.0
#: The starting value of the learned weight of a neighbour's colour distance in its logit.
_INITIAL_COLOUR_DISTANCE_SCALE = -2.0


class Level(NamedTuple):
    """What a decoder stage sees of the inputs at its stride.

    Attributes:
        unit: (B,), the disparity unit in pixels.
        stride: 2, 4 or 8.
        fine_features: the left and the right half-size descriptors, interleaved.
        coarse_features: descriptors of images that were shrunk to this stride, which respond to
            faint shading. They are None at stride 2, where they would be the fine ones.
        disparities: (B, 4, h, w): the three maps of `Evidence`, and the features' best match.
        colour: (B, 3, h, w), the normalised left image.
    """

    unit: Tensor
    stride: int
    fine_features: tuple[Tensor, Tensor]
    coarse_features: tuple[Tensor, Tensor] | tuple[None, None]
    disparities: Tensor
    colour: Tensor

    def match(
        self,
        maps: list[Tensor],
        sources: list[int],
        slopes: tuple[Tensor | None, Tensor | None, int] = (None, None, 0),
        volume: tuple[Tensor | None, Tensor | None] = (None, None),
    ) -> tuple[Tensor, Tensor]:
        """The candidates and their cues. See `match_candidates`."""
        coarse_left, coarse_right = self.coarse_features
        features = *self.fine_features, coarse_left, coarse_right
        return fused.match_candidates(
            torch.cat(maps, 1), sources, self.unit, self.stride, *features, *slopes, *volume
        )


class Prediction(NamedTuple):
    """One stage's result.

    Attributes:
        disparity: (B, 1, h, w).
        spread: (B, 1, h, w), the candidates' weighted mean distance from the chosen disparity.
        uncertainty: the squashed spread, for the next stage. The full-size stage has its expected
            absolute error here.
        distribution: the candidates (B, K, h, w) and their logits, which the loss needs. It may be
            None when no gradient is recorded, to save memory.
    """

    disparity: Tensor
    spread: Tensor
    uncertainty: Tensor
    distribution: tuple[Tensor, Tensor] | None


class SelectionStage(nn.Module):
    """The end of a decoder stage: it scores the candidates, chooses, and adds a correction."""

    def __init__(self, stride: int, sources: list[int]) -> None:
        super().__init__()
        self.sources, self.tolerance = sources, _SURFACE_TOLERANCE * stride**0.5

    def add_head(self, channels: int, maps: int, cue_kinds: int) -> None:
        """Makes the layer that gives the scores, for so many maps and kinds of matching cue."""
        outputs = head_channels(source_count(self.sources), maps, cue_kinds)
        self.head = PointwiseConvolution(channels, sum(outputs))
        self.colour_scale = nn.Parameter(torch.full((3, 1, 1), _INITIAL_COLOUR_SCALE))

    def select(
        self, hidden: Tensor, colour: Tensor, candidates: Tensor, cues: Tensor
    ) -> Prediction:
        head, colour = self.head(hidden), colour * self.colour_scale
        disparity, spread, uncertainty, logits = fused.select_candidates(
            candidates, cues, head, colour, self.sources, self.tolerance
        )
        distribution = (candidates, logits) if torch.is_grad_enabled() else None
        return Prediction(disparity, spread, uncertainty, distribution)


class DecoderStage(SelectionStage):
    """Scores each pixel's candidates at one stride, chooses among them, and adds a correction."""

    def __init__(
        self,
        stride: int,
        channels: int,
        inner_channels: int,
        skip_channels: int,
        coarser_channels: int,
    ) -> None:
        super().__init__(stride, STAGE_SOURCES[stride])
        candidates = source_count(self.sources)
        cue_kinds = 2 if stride == FINE_STRIDE else 3
        # In the order of `forward`'s inputs.
        inputs = [candidates, cue_kinds * candidates, LOCAL_CUES, 1, skip_channels]
        self.cues = PointwiseConvolution(sum(inputs), channels)
        self.context = Convolution(coarser_channels, channels, kernel_size=1, bias=False)
        self.body = ResidualBlock(channels, inner_channels)
        self.add_head(channels, MAP_COUNT, cue_kinds)

    def forward(
        self, level: Level, current: Tensor, uncertainty: Tensor, skip: Tensor, coarser: Tensor
    ) -> tuple[Prediction, Tensor]:
        """Returns the prediction, and the hidden features for the next stage.

        Args:
            level: the inputs at this stride.
            current, uncertainty: (B, 1, h, w), the coarser stage's disparity and squashed spread.
            skip: the encoder's features at this stride.
            coarser: the hidden features at twice this stride.
        """
        candidates, cues = level.match([current, level.disparities], self.sources)
        context = self.context(coarser, relu=False)
        hidden = self.body(self.cues(cues, uncertainty, skip, addend=context, relu=True))
        return self.select(hidden, level.colour, candidates, cues), hidden


class FullSizeStage(nn.Module):
    """Lets each pixel choose among the four half-size pixels around it and its two SGM matches."""

    def __init__(self, coarser_channels: int, channels: int) -> None:
        super().__init__()
        self.cues = PointwiseConvolution(subpixels.CUE_CHANNELS + coarser_channels, channels)
        self.head = PointwiseConvolution(channels, subpixels.HEAD_CHANNELS)
        self.unlike_scale = nn.Parameter(torch.tensor(_INITIAL_COLOUR_DISTANCE_SCALE))

    def forward(
        self, half: Prediction, hidden: Tensor, sgm: Tensor, uniqueness: Tensor, colour: Tensor
    ) -> Prediction:
        """Returns the prediction, laid out by `stack_subpixels`.

        Args:
            half, hidden: the half-size stage's prediction and features.
            sgm, uniqueness, colour: as for `subpixel_cues`.
        """
        current = half.disparity.detach()
        cues = fused.subpixel_cues(current, half.uncertainty, sgm, uniqueness, colour)
        head = self.head(self.cues(cues, hidden, relu=True))
        inputs = current, sgm, cues, head, self.unlike_scale[None]
        if not torch.is_grad_enabled():
            return Prediction(*fused.select_subpixels(*inputs), None)
        disparity, spread, error, candidates, logits = subpixels.subpixel_selection(*inputs)
        return Prediction(disparity, spread, error, (candidates, logits))
