"""What a crop's disparity is judged by: labels, and NeRF-Supervised Deep Stereo's triplet."""

from typing import NamedTuple

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from ffx import ops
from ffx.training.examples import Example
from ffx.training.recipe import Recipe


class Window(NamedTuple):
    """A crop. Beyond the image there is a fill."""

    top: int
    first: int
    height: int
    width: int
    upside_down: bool

    @classmethod
    def within(
        cls, shape: torch.Size, size: tuple[int, int], flips: float, random: Generator
    ) -> "Window":
        # Windows are pushed in from outside, so that borders are seen as often as the middle.
        top, first = (
            max(min(int(random.integers(-16, max(side - extent, 0) + 17)), side - extent), 0)
            for side, extent in zip(shape[-2:], size[::-1], strict=True)
        )
        return cls(top, first, size[1], size[0], random.random() < flips)

    def moved(self, columns: int, wider: int = 0) -> "Window":
        return self._replace(first=self.first + columns, width=self.width + wider)

    def cut(self, planes: Tensor, fill: float = 0) -> Tensor:
        """From (B, C, H, W)."""
        planes = planes[:, :, self.top : self.top + self.height]
        padding = (
            -self.first,
            self.first + self.width - planes.shape[3],
            0,
            self.height - planes.shape[2],
        )
        planes = functional.pad(planes, padding, value=fill)
        return planes.flip(2) if self.upside_down else planes


class Targets(NamedTuple):
    """A batch. Its views may be cropped apart, which lowers every disparity by `shift`.

    Attributes:
        disparity, trust: (B, 1, H, W). Trust is zero where there is no label.
        triplet: (B, 9, H, W) uint8; black for an example that has none.
        shift: (B, 1, 1, 1).
    """

    disparity: Tensor
    trust: Tensor
    triplet: Tensor
    shift: Tensor

    @classmethod
    def of(cls, example: Example, factor: int = 1) -> "Targets":
        """A batch of one, shrunk by a factor. Without a triplet, it has no planes for one."""
        every = ..., slice(None, None, factor), slice(None, None, factor)
        disparity = example.disparity[None, None][every] / factor
        trust = disparity.new_ones(()) if example.trust is None else example.trust[every]
        triplet = disparity.new_zeros((1, 0, *disparity.shape[2:]), dtype=torch.uint8)
        if example.triplet is not None:
            triplet = example.triplet.permute(0, 3, 1, 2).flatten(0, 1)[None][every]
        return cls(
            disparity, trust.half().expand_as(disparity), triplet, disparity.new_zeros((1, 1, 1, 1))
        )

    def cut(self, window: Window, shift: int = 0) -> "Targets":
        disparity = window.cut(self.disparity, torch.nan) - shift
        trust = window.cut(self.trust).float() * disparity.isfinite()
        triplet = self.triplet.new_zeros((1, 9, window.height, window.width))
        if self.triplet.numel():
            views = zip((shift, 0, -shift), self.triplet.split(3, 1), strict=True)
            triplet = torch.cat([window.moved(columns).cut(view) for columns, view in views], 1)
        return Targets(disparity, trust, triplet, self.shift + shift)


def mean_where(values: Tensor, weights: Tensor, counted: Tensor) -> Tensor:
    """Of weights × values over each example's counted pixels, and then over the examples.

    An example with no such pixel gives zero. Since each is on its own, a batch can be split.
    """
    total = (torch.where(counted, values, 0) * weights).sum((1, 2, 3))
    return (total / counted.sum((1, 2, 3)).clamp_min(1)).mean()


class Photometric:
    """The photometric part of the loss, where labels are not trusted."""

    def __init__(self, targets: Targets, recipe: Recipe) -> None:
        self.use_left, self.wanted = recipe.photometric == "triplet", recipe.photometric != "none"
        if self.wanted:
            self.weights = recipe.photometric_weight * (1 - targets.trust)
            self.views = [view.contiguous() / 255 for view in targets.triplet.split(3, 1)]
            # Only pixels that a disparity explains better than none at all have a say.
            self.unwarped = self._error(-targets.shift.expand_as(targets.disparity))

    def __call__(self, disparity: Tensor) -> Tensor:
        if not self.wanted:
            return disparity.new_zeros(())
        error = self._error(disparity.float())
        return mean_where(error, self.weights, error < self.unwarped)

    def _error(self, disparity: Tensor) -> Tensor:
        left, centre, right = self.views
        return ops.triplet_error(left, centre, right, disparity, self.use_left)[0]
