"""The network that lets each pixel of a tile keep its value, or join a nearer or further surface.

Values are disparities in *tolerances*: two that differ by under 1 are of one surface. The constants
are design choices, and changing one means training again.
"""

import torch
from torch import Tensor, nn

from ffx.models.edges.tiles import HALO, SIDE

_CHANNELS = 16
#: A pixel may take the greatest or the least value within each of these radii.
_RADII = 1, HALO
#: Grey levels that are added to a patch's standard deviation, so that noise is not amplified.
_CONTRAST_FLOOR = 3
#: Keeps the colour axis finite in a patch whose colour does not vary with its depth.
_MIN_AXIS_LENGTH = 0.02
#: An error counts fully from this many tolerances beyond the first.
_FULL_ERROR = 4


class EdgeNetwork(nn.Module):
    """Unpadded 3 × 3 convolutions, which use up the halo."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(5, _CHANNELS, 3)
        self.scales = nn.Linear(3, _CHANNELS)
        self.body = nn.ModuleList(nn.Conv2d(_CHANNELS, _CHANNELS, 3) for _ in range(HALO - 1))
        self.head = nn.Conv2d(_CHANNELS, 1 + 2 * len(_RADII), 1)

    def forward(self, colour: Tensor, value: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each tile's candidates (N, K, `SIDE`, `SIDE`), its own value first, and logits.

        Args:
            colour, value: patches (N, s, s). The colour is packed as `ImagePyramid.colour` has it.
            step: (N,), how many times each value was enlarged.
        """
        rgb = torch.stack([colour >> shift & 255 for shift in (0, 8, 16)], 1).float()
        rgb = rgb - rgb.mean((2, 3), keepdim=True)
        contrast = rgb.square().mean((1, 2, 3), keepdim=True).sqrt() + _CONTRAST_FLOOR
        rgb = rgb / contrast

        # The tile's far surface becomes −1, and its near one 1.
        value = value[:, None]
        inner = value[..., HALO // 2 : -HALO // 2, HALO // 2 : -HALO // 2]
        low = inner.amin((2, 3), keepdim=True)
        span = inner.amax((2, 3), keepdim=True) - low + 1e-3
        layer = (2 * (value - low) / span - 1).clamp(-1.5, 1.5)
        # Along this axis in RGB, the near surface differs most from the far one.
        axis = (rgb * layer).mean((2, 3), keepdim=True)
        axis = axis / (axis.norm(dim=1, keepdim=True) + _MIN_AXIS_LENGTH)
        planes = torch.cat([rgb, layer, (rgb * axis).sum(1, keepdim=True)], 1)

        # The offsets bring typical values near 0.
        scales = torch.stack([contrast.flatten().log() - 3, span.flatten().log() - 2, step - 2], 1)
        hidden = self.stem(planes.contiguous(memory_format=torch.channels_last))
        hidden = (hidden + self.scales(scales)[..., None, None]).relu()
        for layer_filter in self.body:
            hidden = (hidden[..., 1:-1, 1:-1] + layer_filter(hidden)).relu()
        return _candidates(value), 2 * self.head(hidden).contiguous()


def bounded_error(value: Tensor, truth: Tensor) -> Tensor:
    """0 within a surface, and 1 on a clearly different one."""
    return ((value - truth).abs() - 1).clamp(0, _FULL_ERROR) / _FULL_ERROR


def choose(candidates: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    """The candidate of the least expected `bounded_error`, and that error: each (N, h, w).

    Candidates of one surface thus pool their probability. Of equals, a pixel keeps its own.
    """
    errors = bounded_error(candidates[:, :, None], candidates[:, None])
    risk, best = (errors * logits.softmax(1)[:, None]).sum(2).min(1, keepdim=True)
    chosen, own = candidates.gather(1, best), candidates[:, :1]
    return chosen.where((chosen - own).abs() > 1, own)[:, 0], risk[:, 0]


def _candidates(value: Tensor) -> Tensor:
    both, found = torch.cat([value, -value], 1), [value[..., HALO:-HALO, HALO:-HALO]]
    for radius in _RADII:
        extremes = both[..., HALO - radius : HALO + SIDE + radius, :]
        extremes = extremes.unfold(2, 2 * radius + 1, 1).amax(-1)
        extremes = extremes[..., HALO - radius : HALO + SIDE + radius]
        greatest, negated_least = extremes.unfold(3, 2 * radius + 1, 1).amax(-1).split(1, 1)
        found += [greatest, -negated_least]
    return torch.cat(found, 1)
