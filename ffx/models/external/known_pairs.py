"""Pairs whose disparity is known, with which a network is probed."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ffx.models.interface import Pair
from ffx.models.padding import COARSE_MAX_DISPARITY, stacked_images
from ffx.models.semi_global import coarse_match

# These are round values; none is derived or taken from a paper.
#: Each layer of the probe from far to near: its disparity in pixels, its left, top, right and
#: bottom as shares of the image, its mean colour and its contrast in levels. The disparities suit
#: even a network that searches few, and no one of them covers a third of the image. The textures
#: are faint, because on bold ones a trained network does about as well with wrong input levels.
_LAYERS = (
    (3.3, (-1, 0, 2, 1), (150, 160, 175), 9),
    (8.4, (-1, 0.52, 2, 1), (110, 90, 60), 7),
    (13.6, (0.10, 0.10, 0.28, 0.75), (170, 70, 60), 9),
    (13.6, (0.62, 0.30, 0.80, 0.90), (60, 70, 60), 2.5),
    (19.5, (0.38, 0.20, 0.53, 0.85), (70, 110, 170), 9),
    (19.5, (0.86, 0.05, 0.98, 0.60), (200, 195, 150), 2.5),
)
#: A bold probe has this many times that contrast.
_BOLD = 4
#: In a narrower image than this, in pixels, those disparities shrink with the width.
_MIN_WIDTH = 96
#: The sizes of a texture's octaves, in pixels. With equal contrast in each, it has the spectrum of
#: natural images.
_OCTAVES = 2, 4, 8, 16, 32
#: The standard deviation of each view's own noise, in levels.
_NOISE = 1.0
#: On the user's pair the tolerance is this share of the typical disparity, and at least so many
#: pixels. It is strict, because a constant would fit a flat scene or a short baseline.
_TOLERANCE_SHARE, _MIN_TOLERANCE = 0.1, 0.5


class KnownPair(NamedTuple):
    """Images (2, 3, H, W) from 0 to 255, and the left one's disparity (H, W), NaN where unknown.

    Attributes:
        tolerance: a disparity within this many pixels of the known one is right.
        may_be_flat: whether a constant could fit it. No bias or unusual scale is then excused.
    """

    images: Tensor
    disparity: Tensor
    tolerance: float = 2.0
    may_be_flat: bool = False

    def to(self, device: torch.device) -> "KnownPair":
        return self._replace(images=self.images.to(device), disparity=self.disparity.to(device))


def layered_pair(size: tuple[int, int], bold: bool = False) -> KnownPair:
    """Textured rectangles at four disparities."""
    scale = min(size[0] / _MIN_WIDTH, 1)
    pair = _render(size, [(scale * disparity, *rest) for disparity, *rest in _LAYERS], bold)
    return pair._replace(tolerance=scale * pair.tolerance)


def wall_pair(size: tuple[int, int], disparity: float) -> KnownPair:
    """One textured plane."""
    return _render(size, [(disparity, *_LAYERS[0][1:])], bold=True)


def matched_pair(pair: Pair, factor: int) -> KnownPair:
    """The user's pair shrunk by `factor`, with the reliable pixels of a semi-global match."""
    coarse, images = coarse_match(pair, COARSE_MAX_DISPARITY), stacked_images(pair, factor)
    disparity = functional.interpolate(coarse.disparity[None, None], images.shape[2:])[0, 0]
    typical = float(disparity.abs().nanmedian().nan_to_num(0))
    tolerance = min(max(_TOLERANCE_SHARE * typical, _MIN_TOLERANCE), coarse.padding)
    return KnownPair(images, disparity / factor, tolerance / factor, may_be_flat=True)


def _render(size: tuple[int, int], layers: list[tuple], bold: bool) -> KnownPair:
    (width, height), random = size, np.random.default_rng(0)
    images = torch.zeros(2, 3, height, width, device="cpu", dtype=torch.float32)
    truth = torch.zeros_like(images[0, 0])
    x = torch.arange(width).to(images)
    y = torch.arange(height).to(images)[:, None] / height
    for disparity, (left, top, right, bottom), colour, contrast in layers:
        contrast *= _BOLD if bold else 1
        texture = contrast * _texture(height, width + math.ceil(disparity) + 1, random)
        texture += texture.new_tensor(colour)[:, None, None]
        for view, columns in enumerate([x, x + disparity]):
            whole = columns.long()
            seen = torch.lerp(texture[..., whole], texture[..., whole + 1], columns - whole)
            covered = (
                (columns >= left * width) & (columns < right * width) & (y >= top) & (y < bottom)
            )
            images[view] = seen.where(covered, images[view])
            if view == 0:
                truth[covered] = disparity
    images += _NOISE * torch.from_numpy(random.standard_normal(images.shape, np.float32))
    # The right camera does not see what lies left of its image.
    return KnownPair(images.round().clamp(0, 255), truth.where(x >= truth, torch.nan))


def _texture(height: int, width: int, random: np.random.Generator) -> Tensor:
    """(3, H, W), of about unit variance, and mostly the same in all channels."""
    octaves = []
    for grain in _OCTAVES:
        shape = 1, 4, height // grain + 2, width // grain + 2
        noise = torch.from_numpy(random.standard_normal(shape, np.float32))
        smooth = functional.interpolate(noise, scale_factor=grain, mode="bicubic")
        octaves.append(smooth[0, :, :height, :width])
    grey, colour = (torch.stack(octaves).sum(0) / math.sqrt(len(octaves))).split([1, 3])
    return grey + colour / 3
