"""Random tensors for the self-check's cases."""

import math

import torch
from torch import Tensor
from torch.nn import functional


class Inputs:
    """Draws random tensors for one image size, all from one seeded generator."""

    def __init__(self, height: int, width: int, seed: int) -> None:
        self.shape = height, width
        self.generator = torch.Generator().manual_seed(seed)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape or self.shape, generator=self.generator)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator)

    def smooth(self, channels: int = 1, grain: int = 4) -> Tensor:
        """(H, W, channels), from 0 to 1."""
        coarse = self.uniform(1, channels, *(side // grain + 2 for side in self.shape))
        return functional.interpolate(coarse, self.shape, mode="bilinear")[0].permute(1, 2, 0)

    def image(self, channels: int) -> Tensor:
        return (255 * self.smooth(channels)).byte().contiguous()

    def surfaces(self) -> Tensor:
        """Values from 1 to 8, with slopes and edges."""
        return 1 + self.smooth(grain=20)[..., 0] + 3 * (self.smooth(grain=9)[..., 0] * 3).floor()

    def with_holes(self, values: Tensor, hole: float = math.nan, fraction: float = 0.02) -> Tensor:
        """The values, with a random fraction of them replaced by `hole`."""
        return torch.where(self.uniform(*values.shape) < fraction, hole, values)
