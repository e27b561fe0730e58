"""How the learned enlargement is trained: true disparity is spoiled, shrunk and enlarged again.

The shares and ranges are round values; not tuned further.
"""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ffx import ops
from ffx.core.files import PathLike
from ffx.geometry.numbers import NumpyArray
from ffx.image.filters import fill_gaps
from ffx.image.pyramid import ImagePyramid
from ffx.models import Hints, Match, Pair, Sgm, StereoModel
from ffx.models.edges import EdgeRefiner
from ffx.models.edges.network import EdgeNetwork, bounded_error, choose
from ffx.models.edges.refiner import load_network
from ffx.models.edges.tiles import largest_jumps
from ffx.rendering.depth_sensors import smooth_noise
from ffx.sim.layouts import log_uniform
from ffx.training.crops import Crop
from ffx.training.example import Example
from ffx.training.losses import masked_mean
from ffx.training.task import Task, concatenate_fields

#: The enlargements that crops are drawn from.
_STEPS = 1, 2, 2, 2, 3, 3
#: A crop gives at most this many tiles, so that foliage does not crowd out plain edges.
_MAX_TILES = 40
#: How often a crop's photo is blurred. A large photo's edges are several pixels wide.
_BLUR_SHARE = 0.45
#: The tolerance of one surface, as a share of the median disparity.
_TOLERANCE_RANGE = 0.01, 0.05
#: A candidate's likelihood falls by this many nats from the best one's error to a full error.
_ERROR_NATS = 4
#: Keeps the loss finite where the network gives the good candidates nothing.
_MIN_PROBABILITY = 1e-4


class LabelledPhoto(NamedTuple):
    """On the CPU: an image (1, 3, H, W), and its label (1, 2, H, W) as given and with no gaps."""

    image: Tensor
    label: Tensor


class TileBatch(NamedTuple):
    """The arguments of `EdgeNetwork`, and the tiles' true values."""

    colour: Tensor
    value: Tensor
    step: Tensor
    truth: Tensor


class EdgeTask(Task):
    """Trains `edges`. It uses only the left image of a pair, and its label."""

    network: EdgeNetwork
    crops_on_device = False

    def build(self, weights: PathLike | None) -> EdgeNetwork:
        return load_network(weights) if weights or self.recipe.pretrained else EdgeNetwork()

    def model(self) -> StereoModel:
        def enlarged_sgm(pair: Pair, hints: Hints | None = None) -> Match:
            estimate = Sgm().estimate(pair, hints, min_factor=2)
            return estimate.enlarged(pair.left_pyramid, EdgeRefiner(self.network))

        return enlarged_sgm

    def prepare(self, example: Example) -> LabelledPhoto:
        label, image = example.disparity, example.pair.left_pyramid.planes(1)
        return LabelledPhoto(image[None], torch.stack([label, fill_gaps(label)])[None])

    def crop(self, prepared: LabelledPhoto, random: Generator) -> TileBatch:
        crop = Crop.at_random(prepared.image.shape, self.recipe.crop, 0.5, random)
        image, (label, filled) = (
            crop.apply(prepared.image)[0],
            crop.apply(prepared.label, np.nan)[0],
        )
        if random.random() < 0.5:
            image, label, filled = image.mT, label.mT, filled.mT
        photo = image[random.permutation(3)].permute(1, 2, 0).contiguous().numpy()
        if random.random() < _BLUR_SHARE:
            photo = _blurred(photo, random)

        step = int(random.choice(_STEPS))
        tolerance = log_uniform(random, *_TOLERANCE_RANGE) * max(1, float(label.nanmedian()))
        small = torch.from_numpy(_spoiled(filled.numpy(), step, random)).nan_to_num(0)
        value, _ = ops.enlarge(small, torch.ones_like(small), step, tolerance, *label.shape)
        tiles, jumps = largest_jumps(value, step, value.numel())
        # The first tile is kept even without an edge, so that no batch is empty.
        edges = max(int((jumps > tolerance).sum()), 1)
        tiles = tiles.selected(torch.from_numpy(random.permutation(edges)[:_MAX_TILES]))
        return TileBatch(
            tiles.patches(ImagePyramid(torch.from_numpy(photo)).colour()),
            tiles.patches(value) / tolerance,
            torch.full((len(tiles.top),), float(step)),
            tiles.patches(label, 0) / tolerance,
        )

    def collate(self, crops: list[TileBatch]) -> TileBatch:
        device = self.network.head.weight.device
        return TileBatch._make(field.to(device) for field in concatenate_fields(crops))

    def loss(self, batch: TileBatch) -> tuple[Tensor, Tensor]:
        candidates, logits = self.network(batch.colour, batch.value, batch.step)
        known, truth = batch.truth[:, None].isfinite(), batch.truth[:, None].nan_to_num(0)
        errors = bounded_error(candidates, truth)
        likelihood = (_ERROR_NATS * (errors.amin(1, keepdim=True) - errors)).exp()
        loss = -((logits.softmax(1) * likelihood).sum(1, keepdim=True) + _MIN_PROBABILITY).log()
        error = (choose(candidates, logits.detach())[0][:, None] - truth).abs()
        reported = torch.stack([masked_mean(error, known), error.new_full((), torch.nan)])
        return masked_mean(loss, known), reported


def _blurred(photo: NumpyArray, random: Generator) -> NumpyArray:
    """A lens blurs the light, which is about the square of the levels. Noise comes after it."""
    light = cv2.GaussianBlur(np.square(photo, dtype=np.float32), (0, 0), random.uniform(0.4, 2))
    noise = log_uniform(random, 0.3, 3) * random.standard_normal(photo.shape, np.float32)
    return (np.sqrt(light) + noise + 0.5).clip(0, 255).astype(np.uint8)


def _spoiled(disparity: NumpyArray, step: int, random: Generator) -> NumpyArray:
    """A map `step` times smaller. Its edges are mostly near the truth, and in places pixels off."""
    height, width = (-(-side // step) for side in disparity.shape)
    size = width, height
    if random.random() < 0.3:  # a matcher fattens near things, or loses thin ones
        operation = int(random.choice([cv2.MORPH_DILATE, cv2.MORPH_CLOSE, cv2.MORPH_ERODE]))
        changed = cv2.morphologyEx(disparity, operation, np.ones((int(random.choice([3, 5])),) * 2))
        where = smooth_noise(disparity.shape[::-1], 12, random) > random.uniform(0, 1.2)
        disparity = np.where(where, changed, disparity)
    slip = log_uniform(random, 0.08, 0.7) * step**0.5 * np.exp(0.7 * smooth_noise(size, 10, random))
    columns, rows = (
        (position + 0.5) * step
        + random.uniform(-1, 0)
        + slip * smooth_noise(size, random.uniform(3, 12), random)
        for position in np.meshgrid(*(np.arange(side, dtype=np.float32) for side in size))
    )
    return cv2.remap(disparity, columns, rows, cv2.INTER_NEAREST, None, cv2.BORDER_REPLICATE)
