"""How the published networks are trained: RAFT-Stereo, PSMNet and CFNet."""

import math
from abc import abstractmethod
from typing import NamedTuple

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ffx.core.files import PathLike
from ffx.models import CfNet, Hints, PsmNet, Raft
from ffx.models.raft import model as raft
from ffx.models.raft.network import Layout, RaftNetwork, TofSamples
from ffx.models.volumes import model as volumes
from ffx.models.volumes.layers import VolumeNetwork
from ffx.training.crops import Crop, Targets
from ffx.training.example import Example
from ffx.training.losses import TripletLoss, label_loss, masked_mean
from ffx.training.task import Task, concatenate_fields

#: How often a crop is flipped upside down, if the recipe augments. RAFT's augmentation has this.
_FLIP_PROBABILITY = 0.1
#: RAFT-Stereo's sequence loss weights the last of n iterations by 1 and the first by 0.9^15,
#: whatever n is. Both numbers are from its authors' training code.
_SEQUENCE_GAMMA, _SEQUENCE_EXPONENT = 0.9, 15
#: Each earlier output of PSMNet or CFNet weighs this share of the next. It is one round value for
#: both networks, and not the weights of their papers.
_INTERMEDIATE_DECAY = 0.5


class PreparedPair(NamedTuple):
    """An uncropped example. `images` is (1, 6, H, W) uint8: the left RGB, then the right.

    The hints stay on the CPU.
    """

    images: Tensor
    targets: Targets
    hints: Hints | None


class PairBatch(NamedTuple):
    """Crops. `images` is (B, 6, H, W), and `tof` is padded with points of zero weight."""

    images: Tensor
    targets: Targets
    tof: TofSamples


class PairTask(Task):
    """Trains a network that takes just the two images, with the NeRF-Supervised loss."""

    #: Labels of this many pixels or more are ignored. A round value, for a network with no limit.
    max_disparity = 512

    @abstractmethod
    def predict(self, batch: PairBatch) -> list[tuple[float, Tensor]]:
        """Returns each output's weight in the loss and its disparity, the final output first."""

    def crop_tof(self, crop: Crop, hints: Hints | None) -> TofSamples | None:
        """The ToF points inside a crop, for a network that takes them."""
        return None

    def prepare(self, example: Example) -> PreparedPair:
        pair = example.pair
        images = torch.cat([pair.left_pyramid.planes(1), pair.right_pyramid.planes(1)])
        return PreparedPair(images[None], Targets.from_example(example), example.hints)

    def crop(self, prepared: PreparedPair, random: Generator) -> PairBatch:
        flip_probability = _FLIP_PROBABILITY if self.recipe.augment else 0
        crop = Crop.at_random(prepared.images.shape, self.recipe.crop, flip_probability, random)
        tof = self.crop_tof(crop, prepared.hints)
        if tof is None:
            tof = TofSamples(
                xy=torch.zeros(1, 0, 2), disparity=torch.zeros(1, 0), weight=torch.zeros(1, 0)
            )
        return PairBatch(crop.apply(prepared.images), prepared.targets.cropped(crop), tof)

    def collate(self, crops: list[PairBatch]) -> PairBatch:
        def padded(batches_of_one: list[Tensor]) -> Tensor:
            joined = pad_sequence([batch[0] for batch in batches_of_one], batch_first=True)
            return joined.to(images.device)

        images = torch.cat([crop.images for crop in crops]).float()
        tof = TofSamples(
            padded([crop.tof.xy for crop in crops]),
            padded([crop.tof.disparity for crop in crops]),
            padded([crop.tof.weight for crop in crops]),
        )
        return PairBatch(images, concatenate_fields([crop.targets for crop in crops]), tof)

    def loss(self, batch: PairBatch) -> tuple[Tensor, Tensor]:
        label = batch.targets.disparity.nan_to_num(0)
        confidence = batch.targets.confidence * (label < self.max_disparity)
        outputs = self.predict(batch)
        triplet_loss = TripletLoss(batch.targets._replace(confidence=confidence), self.recipe)
        terms = [
            weight * (label_loss(disparity, label, confidence) + triplet_loss(disparity))
            for weight, disparity in outputs
        ]
        _, final = outputs[0]
        error = masked_mean((final.detach() - label).abs(), confidence > 0)
        return torch.stack(terms).sum(), torch.stack([error, torch.full_like(error, math.nan)])


class RaftTask(PairTask):
    """Trains RAFT-Stereo by its sequence loss (Lipson, Teed and Deng, 3DV 2021)."""

    network: RaftNetwork

    def build(self, weights: PathLike | None) -> RaftNetwork:
        return raft.load_network(weights) if weights else RaftNetwork(Layout())

    def model(self) -> Raft:
        return Raft(self.network)

    def set_train_mode(self) -> None:
        """Freezes batch norm, as the authors do. The batches are too small for their statistics."""
        self.network.train()
        for module in self.network.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()

    def crop_tof(self, crop: Crop, hints: Hints | None) -> TofSamples | None:
        if hints is None:
            return None
        tof = raft.tof_samples(hints, self.network.factor, scale=1, shift=(-crop.left, -crop.top))
        if crop.vertical_flip:
            tof.xy[..., 1] = crop.height - 1 - tof.xy[..., 1]
        xy = tof.xy[0]
        inside = ((xy >= 0) & (xy < xy.new_tensor([crop.width, crop.height]))).all(1)
        return TofSamples._make(field[:, inside] for field in tof)

    def predict(self, batch: PairBatch) -> list[tuple[float, Tensor]]:
        left, right = batch.images.split(3, 1)
        iters, tof = self.recipe.iters, batch.tof if batch.tof.xy.numel() else None
        outputs = list(self.network(left, right, iters, tof, last=iters))
        decay = _SEQUENCE_GAMMA ** (_SEQUENCE_EXPONENT / max(iters - 1, 1))
        return [(decay**age, output) for age, output in enumerate(reversed(outputs))]


class VolumeTask(PairTask):
    """Trains PSMNet or CFNet, with a loss on each of their intermediate outputs too."""

    network: VolumeNetwork

    def build(self, weights: PathLike | None) -> VolumeNetwork:
        network_class = self._model_class().kind
        network = volumes.load_network(network_class, weights) if weights else network_class()
        self.max_disparity = network.disparities
        return network

    def metadata(self) -> dict[str, str]:
        return {"convention": self.network.convention}

    def model(self) -> volumes.VolumeModel:
        return self._model_class()(self.network)

    def predict(self, batch: PairBatch) -> list[tuple[float, Tensor]]:
        outputs = self.network(*batch.images.split(3, 1))
        return [(_INTERMEDIATE_DECAY**age, output.mean) for age, output in enumerate(outputs)]

    def _model_class(self) -> type[volumes.VolumeModel]:
        return PsmNet if self.recipe.model == "psmnet" else CfNet
