"""The network of `planar`: a U-Net whose decoder chooses disparities and fits planes in turn."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ffx.layouts.candidates import FINE_STRIDE, VOLUME_STRIDE
from ffx.models.lite.evidence import FILTERED_SGM, RAW_SGM, Evidence
from ffx.models.lite.layers import Convolution, ResidualBlock, he_convolution
from ffx.models.lite.network import STEM_CHANNELS, STRIDES, EvidenceEncoder
from ffx.models.lite.stages import FullSizeStage, Prediction
from ffx.models.planar.candidates import STAGES
from ffx.models.planar.planes import PlaneFit, Planes
from ffx.models.planar.stages import PlanarStage
from ffx.models.planar.uncertainty import ErrorHead
from ffx.models.planar.volume import CostVolume, Volume
from ffx.ops import fused

#: The encoder's channels at each stride.
_CHANNELS = {2: STEM_CHANNELS, 4: 40, 8: 64, 16: 96, 32: 128}
_FULL_SIZE_CHANNELS = 48


class PlanarOutput(NamedTuple):
    """What the network returns, in the disparity unit of its `Evidence`.

    Attributes:
        predictions: each stage's, and then the full-size one, laid out by `stack_subpixels`.
        error: the arguments of `error_distribution`, for the last of those.
        fits: the planes that follow each stage but the finest, and their supports' layers.
    """

    predictions: list[Prediction]
    error: tuple[Tensor, Tensor, Tensor, Tensor]
    fits: list[tuple[Planes, Tensor]]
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
        self,
        evidence: Evidence,
        disparity_count: int,
        fine_rows: slice = slice(None),
        own_channels: Tensor | None = None,
    ) -> PlanarOutput:
        """Runs every stage.

        Args:
            disparity_count: how many pixels of disparity the raw SGM map spans, at most.
            fine_rows: the only rows that the half-size and full-size stages work on. They cost
                most and need little context, so training gives them a band of each crop. The
                band's ends must be multiples of 4.
            own_channels: (B, 1, 1, 1), how many of the volume's channels each example uses. In
                training, this keeps an example's result independent of the others in its batch.
        """
        inputs = self.prepare(evidence)
        *skips, hidden = self.encode(evidence, inputs)
        skip_at = dict(zip(STRIDES, skips, strict=True))
        hidden = self.context(self.join(hidden, addend=self.bottleneck(hidden)))
        volume = self.volume(
            evidence, inputs.pyramid, skip_at[VOLUME_STRIDE], hidden, disparity_count, own_channels
        )

        def band(planes: Tensor, stride: int, axis: int = 2) -> Tensor:
            start, stop = (end and end // stride for end in (fine_rows.start, fine_rows.stop))
            return planes[(slice(None),) * axis + (slice(start, stop),)]

        stride, planes = STAGES[0].stride, None
        current = inputs.levels[stride].disparities[:, FILTERED_SGM]
        uncertainty = torch.zeros_like(current)
        predictions: list[Prediction] = []
        fits: list[tuple[Planes, Tensor]] = []
        for index, (layout, stage) in enumerate(zip(STAGES, self.stages, strict=True)):
            level, skip = inputs.levels[layout.stride], skip_at[layout.stride]
            if planes and layout.stride == FINE_STRIDE:
                left, right = (band(side, FINE_STRIDE, axis=1) for side in level.fine_features)
                maps, colour, skip = (
                    band(p, FINE_STRIDE) for p in (level.disparities, level.colour, skip)
                )
                level = level._replace(fine_features=(left, right), disparities=maps, colour=colour)
                current, uncertainty, hidden = (
                    band(p, stride) for p in (current, uncertainty, hidden)
                )
                planes = Planes._make(band(part, stride) for part in planes)
            if planes and layout.stride < stride:
                stride, (height, width) = layout.stride, level.disparities.shape[2:]
                current, uncertainty, *parts = fused.upsample_planes(
                    current, uncertainty, *planes, height, width, stride
                )
                planes = Planes(*parts)

            prediction, hidden = stage(level, current, uncertainty, skip, hidden, planes, volume)
            predictions.append(prediction)
            current, uncertainty = prediction.disparity.detach(), prediction.uncertainty
            if stride > FINE_STRIDE:
                fits.append(self.plane_fits[index](hidden, current, uncertainty))
                planes = fits[-1][0].detached()

        sgm, uniqueness = band(inputs.sgm, 1), band(evidence.confidences[:, RAW_SGM], 1)
        colour = band(inputs.colour, FINE_STRIDE)
        final = self.full_size(predictions[-1], hidden, sgm, uniqueness, colour)
        error = final.uncertainty, final.spread, *self.error(hidden)
        return PlanarOutput([*predictions, final], error, fits, volume)
