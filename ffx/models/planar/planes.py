"""Fits slanted planes to a disparity map, by least squares with learned weights.

A plane in space is a plane in disparity too. So a fit to a wall's reliable pixels gives the
disparity of its blank or occluded ones. The network decides which pixels are reliable, and where
one surface ends. The constants are design choices, and changing one means training again.
"""

from typing import NamedTuple

from torch import Tensor, nn

from ffx import ops
from ffx.models.lite.candidates import source_count
from ffx.models.lite.layers import PointwiseConvolution
from ffx.models.planar.candidates import PLANE_FIT_SOURCES
from ffx.models.planar.support_head import support_head
from ffx.ops import fused
from ffx.ops.fused.support import SUPPORTS

#: The first fit starts out local, and the second starts out reaching about 20 pixels.
_GATE_LOGITS = 0.5, 3.0
_CHANNELS = 24
#: So many of the network's features are averaged over the wider fit's support too. They tell a
#: pixel how well its whole surface matches.
_CONTEXT_CHANNELS = 8
#: Each fit gives its residual, its total weight and the pixel's own weight.
PLANE_CUES = 3 * SUPPORTS + _CONTEXT_CHANNELS


class Planes(NamedTuple):
    """`SUPPORTS` planes for each pixel of a stage, from the most local to the widest.

    Attributes:
        values, cues: as `fit_planes` gives them.
    """

    values: Tensor
    cues: Tensor

    @property
    def parts(self) -> tuple[Tensor, ...]:
        """The planes' disparities, and their slopes along x and y, each (B, `SUPPORTS`, h, w)."""
        return self.values.chunk(3, 1)

    def detached(self) -> "Planes":
        """The planes have losses of their own, so a later stage trains only their cues."""
        return Planes(self.values.detach(), self.cues)


class PlaneFit(nn.Module):
    """Predicts each pixel's supports from a stage's features, and fits a plane over each."""

    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.mix = PointwiseConvolution(channels + source_count(PLANE_FIT_SOURCES) + 1, _CHANNELS)
        self.head = support_head(_CHANNELS, _GATE_LOGITS)
        self.context = PointwiseConvolution(channels, _CONTEXT_CHANNELS)

    def forward(
        self, hidden: Tensor, disparity: Tensor, uncertainty: Tensor
    ) -> tuple[Planes, Tensor]:
        """Returns the planes, and the layer's output that gave their supports."""
        _, steps = ops.propose(disparity, PLANE_FIT_SOURCES)
        head = self.head(self.mix(hidden, steps, uncertainty, relu=True), relu=False)
        fit = fused.fit_planes(disparity, head, self.context(hidden), self.stride)
        return Planes(*fit), head
