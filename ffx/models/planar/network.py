"""The network of `planar`: a U-Net whose decoder chooses disparities and fits planes in turn."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ffx.core.maths import upsample_nearest
from ffx.layouts.candidates import squash
from ffx.models.lite.evidence import FILTERED_SGM, RAW_SGM, Evidence
from ffx.models.lite.layers import Convolution, ResidualBlock, he_convolution
from ffx.models.lite.network import STEM_CHANNELS, STRIDES, EvidenceEncoder, normalised_colour
from ffx.models.lite.stages import FINE_STRIDE, FullSizeStage, Level, Prediction
from ffx.models.planar.aggregation import Support
from ffx.models.planar.candidates import STAGES
from ffx.models.planar.planes import PlaneFit, Planes
from ffx.models.planar.stages import PlanarStage
from ffx.models.planar.uncertainty import ErrorDistribution, ErrorHead
from ffx.models.planar.volume import VOLUME_STRIDE, CostVolume, Volume

#: The encoder's channels at each stride.
_CHANNELS = {2: STEM_CHANNELS, 4: 40, 8: 64, 16: 96, 32: 128}
_FULL_SIZE_CHANNELS = 48


class PlanarOutput(NamedTuple):
    """What the network returns, in the disparity unit of its `Evidence`.

    Attributes:
        predictions: each stage's, and then the full-size one, laid out by `stack_subpixels`.
        error: the distribution of the error of the last of those, in the same layout.
        fits: the planes that follow each stage but the finest, and their supports.
    """

    predictions: list[Prediction]
    error: ErrorDistribution
    fits: list[tuple[Planes, Support]]
    volume: Volume


class PlanarNetwork(EvidenceEncoder):
    """Takes `Evidence` with even sides. Its first and last layers are like those of `lite`."""

    def __init__(self) -> None:
        super().__init__()
        half, quarter, eighth, sixteenth, coarsest = _CHANNELS.values()
        self.encoder = nn.ModuleList(
            [
                nn.Sequential(
                    he_convolution(half, quarter, stride=2), he_convolution(quarter, quarter)
                ),
                nn.Sequential(
                    he_convolution(quarter, eighth, stride=2), ResidualBlock(eighth, eighth)
                ),
                nn.Sequential(
                    he_convolution(eighth, sixteenth, stride=2), ResidualBlock(sixteenth, sixteenth)
                ),
            ]
        )
        self.bottleneck = nn.Sequential(
            he_convolution(sixteenth, coarsest, stride=2),
            ResidualBlock(coarsest, coarsest),
            ResidualBlock(coarsest, coarsest, dilation=2),
            Convolution(coarsest, sixteenth, kernel_size=1),
        )
        self.join = Convolution(sixteenth, sixteenth)
        self.context = ResidualBlock(sixteenth, sixteenth, dilation=2)
        self.volume = CostVolume(quarter, sixteenth)

        self.stages, self.plane_fits = nn.ModuleList(), nn.ModuleList()
        stride, channels = 16, sixteenth
        for layout in STAGES:
            skip_channels = 0 if layout.stride == stride else _CHANNELS[layout.stride]
            self.stages.append(
                PlanarStage(layout, skip_channels, channels, len(self.plane_fits) > 0)
            )
            stride, channels = layout.stride, layout.channels
            if stride > FINE_STRIDE:
                self.plane_fits.append(PlaneFit(channels, stride))
        self.full_size = FullSizeStage(channels, _FULL_SIZE_CHANNELS)
        self.error = ErrorHead(channels)

    def forward(
        self, evidence: Evidence, disparity_count: int, fine_rows: slice = slice(None)
    ) -> PlanarOutput:
        """Runs every stage.

        Args:
            disparity_count: how many pixels of disparity the raw SGM map spans, at most.
            fine_rows: the only rows that the half-size and full-size stages work on. They cost
                most and need little context, so training gives them a band of each crop. The
                band's ends must be multiples of 4.
        """
        disparities = evidence.disparities / evidence.unit
        colour, pyramid = normalised_colour(evidence.left), self.feature_pyramid(evidence)
        levels = dict(
            zip(STRIDES, self.levels(evidence, pyramid, disparities, colour), strict=True)
        )
        *skips, hidden = self.encode(evidence, levels[FINE_STRIDE], colour)
        skip_at = dict(zip(STRIDES, skips, strict=True))
        hidden = self.context(self.join(hidden, addend=self.bottleneck(hidden)))
        volume = self.volume(evidence, pyramid, skip_at[VOLUME_STRIDE], hidden, disparity_count)

        def band(planes: Tensor, stride: int) -> Tensor:
            start, stop = (end and end // stride for end in (fine_rows.start, fine_rows.stop))
            return planes[:, :, start:stop]

        stride, planes = STAGES[0].stride, None
        current = levels[stride].disparities[:, FILTERED_SGM]
        uncertainty = torch.zeros_like(current)
        predictions: list[Prediction] = []
        fits: list[tuple[Planes, Support]] = []
        for index, (layout, stage) in enumerate(zip(STAGES, self.stages, strict=True)):
            level, skip = levels[layout.stride], skip_at[layout.stride]
            if planes and layout.stride == FINE_STRIDE:
                left, right = (band(features, FINE_STRIDE) for features in level.fine_features)
                maps, colours, skip = (
                    band(p, FINE_STRIDE) for p in (level.disparities, level.colour, skip)
                )
                level = Level(FINE_STRIDE, (left, right), None, maps, colours, level.unit)
                current, uncertainty, hidden = (
                    band(p, stride) for p in (current, uncertainty, hidden)
                )
                planes = Planes._make(band(part, stride) for part in planes)
            if planes and layout.stride < stride:
                stride = layout.stride
                planes, current = planes.upsampled(current, level.disparities, stride)
                uncertainty = upsample_nearest(uncertainty, current)

            prediction, hidden = stage(level, current, uncertainty, skip, hidden, planes, volume)
            predictions.append(prediction)
            current, uncertainty = prediction.disparity.detach(), squash(prediction.spread)
            if stride > FINE_STRIDE:
                fits.append(self.plane_fits[index](hidden, current, uncertainty))
                planes = fits[-1][0].detached()

        sgm = band(disparities[:, FILTERED_SGM.start : RAW_SGM.stop], 1)
        uniqueness = band(evidence.confidences[:, RAW_SGM], 1)
        final, error = self.full_size(
            predictions[-1], hidden, sgm, uniqueness, band(colour, FINE_STRIDE)
        )
        distribution = self.error(hidden, error, final.spread)
        return PlanarOutput([*predictions, final], distribution, fits, volume)
