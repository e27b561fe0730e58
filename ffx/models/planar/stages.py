"""A decoder stage of `planar`, whose candidates are slanted planes."""

from torch import Tensor, nn

from ffx.layouts.candidates import FINE_STRIDE, LOCAL_CUES, PEAK_COUNT, VOLUME_STRIDE
from ffx.models.lite.candidates import MAP_COUNT, own_pixel, source_count
from ffx.models.lite.layers import Convolution, PointwiseConvolution, ResidualBlock
from ffx.models.lite.stages import Level, Prediction, SelectionStage
from ffx.models.planar.candidates import StageLayout
from ffx.models.planar.planes import PLANE_CUES, Planes
from ffx.models.planar.volume import Volume
from ffx.ops.fused.support import SUPPORTS


class PlanarStage(SelectionStage):
    """Chooses among the maps, the fitted planes, the volume's peaks and the neighbours' planes.

    Args:
        skip_channels, coarser_channels: of the encoder's features, and of the previous stage's.
            With no skip channels, that stage has the same stride and width as this one.
        has_planes: whether an earlier stage has fitted planes.
    """

    def __init__(
        self, layout: StageLayout, skip_channels: int, coarser_channels: int, has_planes: bool
    ) -> None:
        has_volume = layout.stride >= VOLUME_STRIDE
        maps = MAP_COUNT + SUPPORTS * has_planes + PEAK_COUNT * has_volume
        super().__init__(layout.stride, own_pixel(*range(maps)) + layout.nearby + layout.neighbours)
        self.has_volume, self.sloped = has_volume, source_count(layout.neighbours)
        cue_kinds = (2 if layout.stride == FINE_STRIDE else 3) + has_volume
        # In the order of `forward`'s inputs.
        inputs = [
            (1 + cue_kinds) * source_count(self.sources),
            LOCAL_CUES + 1 + PEAK_COUNT * has_volume,
            skip_channels,
            PLANE_CUES * has_planes,
        ]
        self.cues = PointwiseConvolution(sum(inputs), layout.channels)
        self.context = None
        if skip_channels:
            self.context = Convolution(coarser_channels, layout.channels, kernel_size=1, bias=False)
        self.body = nn.Sequential(
            *(
                ResidualBlock(layout.channels, layout.inner_channels, 1 + n)
                for n in range(layout.blocks)
            )
        )
        self.add_head(layout.channels, maps, cue_kinds)

    def forward(
        self,
        level: Level,
        current: Tensor,
        uncertainty: Tensor,
        skip: Tensor,
        hidden: Tensor,
        planes: Planes | None,
        volume: Volume,
    ) -> tuple[Prediction, Tensor]:
        """Returns the prediction, and the hidden features for the next stage."""
        maps, inputs = [current, level.disparities], [uncertainty]
        slopes: tuple[Tensor | None, Tensor | None, int] = None, None, 0
        if planes:
            disparity, slope_x, slope_y = planes.parts
            maps.append(disparity)
            slopes = slope_x[:, :1], slope_y[:, :1], self.sloped
        if self.has_volume:
            step = level.stride // VOLUME_STRIDE
            maps.append(volume.peaks[..., ::step, ::step])
            inputs.append(volume.peak_probability[..., ::step, ::step])
        scores = (volume.score, volume.top) if self.has_volume else (None, None)
        candidates, cues = level.match(maps, self.sources, slopes, scores)

        if self.context:
            inputs.append(skip)
            hidden = self.context(hidden, relu=False)
        if planes:
            inputs.append(planes.cues)
        hidden = self.body(self.cues(cues, *inputs, addend=hidden, relu=True))
        return self.select(hidden, level.colour, candidates, cues), hidden
