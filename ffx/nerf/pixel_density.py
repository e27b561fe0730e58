"""Where in each photo a fit draws its pixels: most often where there is contrast.

A short fit sees under a tenth of the pixels. Drawn evenly, too few of them would lie on edges and
thin things, which hold most of the error.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from ffx.core.threads import parallel_map

# These are round values.
#: The density is constant over cells of this side in pixels, or larger if there would be too many.
_CELL_SIDE, _MAX_CELLS = 4, 2**22
#: Contrast is the difference from a Gaussian blur of this many pixels.
_BLUR_SIGMA = 2
#: This share of the pixels is drawn evenly.
_EVEN_SHARE = 0.3


class PixelDensity:
    """A probability density over each of these RGBA images."""

    def __init__(self, images: Sequence[Tensor], device: torch.device) -> None:
        pixels = sum(image.shape[0] * image.shape[1] for image in images)
        side = max(_CELL_SIDE, math.sqrt(pixels / _MAX_CELLS))
        maps = parallel_map(lambda image: _cell_probabilities(image, side), images)
        self._shapes = torch.tensor([cells.shape for cells in maps], device=device)
        counts = self._shapes.prod(1)
        self._first_cells = counts.cumsum(0) - counts
        # Each image's cells sum to 1, so image i spans from i to i + 1.
        self._cumulative = torch.cat([cells.flatten() for cells in maps]).cumsum(0).to(device)

    def draw(self, view: Tensor, generator: torch.Generator) -> Tensor:
        """A random x and y (2, N) in each of these images, as shares of its width and height."""
        choice, x, y = torch.rand((3, len(view)), generator=generator, device=view.device)
        cell = torch.searchsorted(self._cumulative, view + choice.double())
        rows, columns = self._shapes[view].T
        cell = (cell - self._first_cells[view]).clamp_min(0).minimum(rows * columns - 1)
        return torch.stack([(cell % columns + x) / columns, (cell // columns + y) / rows])


def _cell_probabilities(image: Tensor, side: float) -> Tensor:
    pixels = image.numpy()
    detail = cv2.absdiff(pixels, cv2.GaussianBlur(pixels, (0, 0), _BLUR_SIGMA))
    energy = cv2.transform(np.square(detail, dtype=np.float32), np.ones((1, 4)))
    size = [math.ceil(length / side) for length in energy.shape[::-1]]
    cells = cv2.resize(energy, size, interpolation=cv2.INTER_AREA)
    contrast = torch.from_numpy(cells).double().sqrt() + 1e-6
    return (1 - _EVEN_SHARE) * contrast / contrast.sum() + _EVEN_SHARE / contrast.numel()
