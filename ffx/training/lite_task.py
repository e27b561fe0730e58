"""How `lite` is trained: its crops and its loss, which `planar` builds on.

The constants are those that the shipped weights were trained with. They are round values.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from ffx.core.files import PathLike
from ffx.geometry.numbers import NumpyArray
from ffx.layouts.candidates import FINE_STRIDE
from ffx.layouts.subpixels import stack_subpixels, unstack_subpixels
from ffx.models.lite import Lite
from ffx.models.lite.evidence import FILTERED_SGM, Evidence, gather_evidence
from ffx.models.lite.model import NetworkOnSgm, load_network
from ffx.models.lite.network import STRIDES, LiteNetwork
from ffx.models.lite.stages import Prediction
from ffx.training.crops import Crop, Targets
from ffx.training.example import Example
from ffx.training.losses import TripletLoss, masked_mean
from ffx.training.task import Task, concatenate_fields

#: How often a crop is flipped upside down, and how often its colour channels are permuted.
_FLIP_PROBABILITY, _CHANNEL_SHUFFLE_PROBABILITY = 0.25, 0.5
#: A crop's median disparity is taken over a grid of this spacing.
_COARSE_STRIDE = 8

#: The weight of each stage's loss, by the stage's stride. Finer stages count more.
_STAGE_WEIGHTS = {8: 0.3, 4: 0.4, 2: 0.6, 1: 1.0}
#: log(1 + error) hardly pulls on a gross error, so an L1 term of this weight is added. It is cut
#: off at this error, in disparity units.
_L1_WEIGHT, _MAX_L1_ERROR = 0.05, 60
#: The weight of the term that teaches a stage which of its candidates to choose.
_CANDIDATE_WEIGHT = 0.5
#: Keeps that term's logarithm finite where the softmax gives the good candidates nothing.
_MIN_PROBABILITY = 1e-4
#: The weight of the negative log-likelihood that trains the predicted error.
_LIKELIHOOD_WEIGHT = 0.1
#: Beyond this ratio of the true error to the predicted one, the likelihood grows logarithmically,
#: so that a few outliers cannot dominate the gradient.
_MAX_LINEAR_RATIO = 10


class LiteBatch(NamedTuple):
    """The network's inputs, and what they are supervised with."""

    evidence: Evidence
    targets: Targets


class PreparedEvidence(NamedTuple):
    """An uncropped example.

    Attributes:
        coarse_sgm: filtered SGM at `_COARSE_STRIDE`. It stays on the host, so that placing a crop
            does not wait for a GPU.
    """

    evidence: Evidence
    targets: Targets
    coarse_sgm: NumpyArray

    @classmethod
    def of(cls, evidence: Evidence, targets: Targets) -> "PreparedEvidence":
        coarse = evidence.disparities[:, FILTERED_SGM, ::_COARSE_STRIDE, ::_COARSE_STRIDE]
        halved = evidence._replace(confidences=evidence.confidences.half())  # to save memory
        return cls(halved, targets, coarse[0, 0].numpy().copy())

    def median_disparity(self, crop: Crop) -> int:
        rows, columns = (
            slice(start // _COARSE_STRIDE, (start + length) // _COARSE_STRIDE + 1)
            for start, length in ((crop.top, crop.height), (crop.left, crop.width))
        )
        return int(np.median(self.coarse_sgm[rows, columns]))


class FinalError(NamedTuple):
    """The full-size stage's absolute error, without a gradient, and its labels' confidence."""

    error: Tensor
    confidence: Tensor


class EvidenceTask(Task):
    """For a network on `Evidence`. SGM runs once on each example, and its result is cropped."""

    #: The right crop is this many pixels wider than the left one, half of them on each side, so
    #: that it also holds the matches of surfaces that are nearer or further than the median.
    right_margin = 48
    replayable = True

    @abstractmethod
    def model(self) -> NetworkOnSgm[Any]: ...

    def prepare(self, example: Example) -> PreparedEvidence:
        estimate = self.model().estimate(example.pair, example.hints)
        evidence = gather_evidence(example.pair, estimate)
        return PreparedEvidence.of(evidence, Targets.from_example(example, estimate.factor))

    def crop(self, prepared: PreparedEvidence, random: Generator) -> LiteBatch:
        whole = prepared.evidence
        crop = Crop.at_random(whole.left.shape, self.recipe.crop, _FLIP_PROBABILITY, random)
        # The right crop moves left to where the matches lie, which lowers every disparity.
        median = prepared.median_disparity(crop)
        shift = min(max(median + self.right_margin // 2, 0), crop.left + crop.width)
        right_crop = crop.shifted(-shift, extra_width=self.right_margin)
        left, right = crop.apply(whole.left), right_crop.apply(whole.right)
        if random.random() < _CHANNEL_SHUFFLE_PROBABILITY:
            rgb = random.permutation(3).tolist()
            left, right = _reordered(left, rgb), _reordered(right, [*rgb, 3])
        evidence = Evidence(
            left=left,
            right=right,
            disparities=crop.apply(whole.disparities) - shift,
            confidences=crop.apply(whole.confidences).float(),
            scales=whole.scales,
        )
        return LiteBatch(evidence, prepared.targets.cropped(crop, shift))

    def collate(self, crops: list[LiteBatch]) -> LiteBatch:
        return LiteBatch(
            concatenate_fields([crop.evidence for crop in crops]),
            concatenate_fields([crop.targets for crop in crops]),
        )

    def stage_losses(
        self,
        batch: LiteBatch,
        stages: Sequence[tuple[Prediction, int, float]],
        fine_rows: slice = slice(None),
    ) -> tuple[Tensor, FinalError, Tensor]:
        """The weighted sum of the stages' losses, the last stage's error, and the errors to report.

        Args:
            stages: each one's prediction, stride and weight. The full-size stage comes last.
            fine_rows: the rows that the stages at half and at full size predicted.
        """
        evidence, targets = batch
        triplet_loss = TripletLoss(targets, self.recipe)
        full_size_label = (targets.disparity / evidence.unit).nan_to_num(0)
        total = full_size_label.new_zeros(())
        for prediction, stride, weight in stages:
            rows = fine_rows if stride <= FINE_STRIDE else slice(None)
            label = _to_stage_layout(full_size_label[:, :, rows], stride)
            confidence = _to_stage_layout(targets.confidence[:, :, rows], stride)
            labelled = confidence > 0
            label_loss = masked_mean(_stage_loss(prediction, label), labelled, confidence)
            total = total + weight * label_loss
            if triplet_loss.enabled:
                disparity = _to_full_size(prediction.disparity, stride, full_size_label.shape)
                total = total + weight * triplet_loss(disparity * evidence.unit)

        # `prediction`, `label`, `confidence` and `labelled` are now those of the full-size stage.
        error = (prediction.disparity.detach() - label).abs()
        sgm = stack_subpixels(evidence.disparities[:, FILTERED_SGM, fine_rows] / evidence.unit)
        reported = [masked_mean(error, labelled), masked_mean((sgm - label).abs(), labelled)]
        return total, FinalError(error, confidence), torch.stack(reported)


class LiteTask(EvidenceTask):
    """Trains `lite`."""

    network: LiteNetwork

    def build(self, weights: PathLike | None) -> LiteNetwork:
        return load_network(weights) if weights or self.recipe.pretrained else LiteNetwork()

    def model(self) -> Lite:
        return Lite(self.network)

    def loss(self, batch: LiteBatch) -> tuple[Tensor, Tensor]:
        predictions, strides = self.network(batch.evidence), (*reversed(STRIDES), 1)
        stages = [(p, s, _STAGE_WEIGHTS[s]) for p, s in zip(predictions, strides, strict=True)]
        total, (error, confidence), reported = self.stage_losses(batch, stages)
        likelihood = _laplace_nll(error, predictions[-1].uncertainty)
        likelihood_loss = masked_mean(likelihood, confidence > 0, confidence)
        return total + _LIKELIHOOD_WEIGHT * likelihood_loss, reported


def robust_error(error: Tensor) -> Tensor:
    """The loss of an absolute error, in disparity units."""
    return error.log1p() + _L1_WEIGHT * error.clamp_max(_MAX_L1_ERROR)


def _reordered(planes: Tensor, channels: list[int]) -> Tensor:
    """Indexing by the list would copy it to a GPU, and wait for that."""
    each = planes.split(1, 1)
    return torch.cat([each[channel] for channel in channels], 1)


def _to_stage_layout(planes: Tensor, stride: int) -> Tensor:
    """Samples full-size planes at the pixels of the stage with this stride."""
    return stack_subpixels(planes) if stride == 1 else planes[..., ::stride, ::stride]


def _to_full_size(disparity: Tensor, stride: int, shape: torch.Size) -> Tensor:
    """Upsamples a stage's disparity by nearest neighbours, to a `shape` of (B, 1, H, W)."""
    if stride == 1:
        return unstack_subpixels(disparity)
    padded = functional.pad(disparity, (0, 1, 0, 1), "replicate")
    blocks = functional.interpolate(padded, scale_factor=stride)
    # A stage's pixel stands for its block's corner, so each block is moved to centre on that.
    centred = blocks[..., stride // 2 :, stride // 2 :]
    return centred[..., : shape[2], : shape[3]]


def _stage_loss(prediction: Prediction, label: Tensor) -> Tensor:
    """Each pixel's robust error, plus the negative log-probability of candidates near its label."""
    assert prediction.distribution is not None
    candidates, logits = prediction.distribution
    error = (prediction.disparity - label).abs()
    # A Cauchy kernel, 1 / (1 + d²/2), says how close each candidate is to the label.
    closeness = (candidates - label).square_().mul_(0.5).add_(1).reciprocal_()
    # This is relative to the best candidate, so that a pixel with no good one still has a gradient.
    expected_closeness = (logits.softmax(1) * closeness).sum(1, keepdim=True)
    probability = expected_closeness / closeness.amax(1, keepdim=True)
    return robust_error(error) - _CANDIDATE_WEIGHT * (probability + _MIN_PROBABILITY).log()


def _laplace_nll(error: Tensor, predicted_error: Tensor) -> Tensor:
    """The negative log-likelihood of a Laplace distribution (Kendall and Gal, NeurIPS 2017).

    It is lowest where the predicted error is the mean absolute error.
    """
    ratio, limit = error / predicted_error, _MAX_LINEAR_RATIO
    log_scale = predicted_error.log()
    tail = limit * (ratio.clamp_min(limit) / limit).log() + limit
    return log_scale + torch.where(ratio < limit, ratio, tail)
