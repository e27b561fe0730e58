"""How `planar` is trained: `lite`'s loss for each stage, and terms for its planes and its volume.

The weights of the terms are round values; not tuned further.
"""

import torch
from torch import Tensor
from torch.nn import functional

from ffx.core.files import PathLike
from ffx.layouts.candidates import VOLUME_STRIDE
from ffx.models.lite.evidence import RAW_SGM, VALID, Evidence
from ffx.models.planar import Planar
from ffx.models.planar.candidates import STAGES
from ffx.models.planar.model import load_network
from ffx.models.planar.network import PlanarNetwork
from ffx.models.planar.photo_evidence import gather_photo_evidence
from ffx.models.planar.planes import Planes
from ffx.models.planar.uncertainty import ErrorDistribution
from ffx.models.planar.volume import Volume, channel_count
from ffx.ops.fused.subpixels import error_distribution
from ffx.ops.fused.support import Support
from ffx.ops.fused.volume import interpolate_channels
from ffx.ops.graph import constants
from ffx.training.crops import Targets
from ffx.training.example import Example, PhotoExample
from ffx.training.lite_task import EvidenceTask, LiteBatch, PreparedEvidence, robust_error
from ffx.training.losses import masked_mean

#: The weight of each stage's loss, in the order of `STAGES`, and then the full-size stage's.
_STAGE_WEIGHTS = 0.2, 0.2, 0.25, 0.25, 0.6, 1.0
#: The weights of the planes' loss over all stages, of the volume's, and of the confidence's.
_PLANE_WEIGHT, _VOLUME_WEIGHT, _CONFIDENCE_WEIGHT = 0.3, 0.3, 0.3
#: Within the planes' loss, the weight of their slopes and of their gates along each axis.
_SLOPE_WEIGHT, _GATE_WEIGHT = 0.5, 0.5
#: A slope's error counts as the error in disparity that it makes over so many pixels.
_SLOPE_REACH = 16
#: The label is smooth where its second difference is under this, in units.
_MAX_CURVATURE = 0.05
#: Neighbours lie on one plane if their slopes differ by less than this, and if either one's plane
#: meets the other within the given units, plus so many for each pixel between them.
_MAX_SLOPE_CHANGE, _MAX_STEP, _MAX_STEP_PER_PIXEL = 0.03, 0.3, 0.02
#: The confidence learns the probability of an error within each of these, in units.
_TOLERANCES = 0.25, 0.5, 1.0, 2.0, 4.0, 8.0
#: The fine stages train on about this share of a crop's rows, in its middle.
_FINE_SHARE = 1 / 3
#: The most disparities that a crop's volume spans, in pixels. More would rarely hold a match.
_MAX_DISPARITY_COUNT = 208


class PlanarTask(EvidenceTask):
    """Trains `planar` on pairs, and on single photos with depth points."""

    network: PlanarNetwork
    right_margin = 96

    def build(self, weights: PathLike | None) -> PlanarNetwork:
        return load_network(weights) if weights or self.recipe.pretrained else PlanarNetwork()

    def model(self) -> Planar:
        return Planar(self.network)

    def prepare(self, example: Example | PhotoExample) -> PreparedEvidence:
        if isinstance(example, Example):
            return super().prepare(example)
        evidence, unit = gather_photo_evidence(example.photo, example.hints)
        return PreparedEvidence.of(evidence, Targets.from_disparity(example.disparity / unit))

    def loss(self, batch: LiteBatch) -> tuple[Tensor, Tensor]:
        evidence, targets = batch
        # The triplet loss compares whole crops.
        rows = _fine_rows(self.recipe.crop[1]) if self.recipe.photometric == "none" else slice(None)
        spans = _disparity_spans(evidence)
        # A CUDA graph has fixed shapes, and the widest volume gives the same result.
        widest = int(spans.max()) if spans.is_cpu else _MAX_DISPARITY_COUNT
        channels = channel_count(spans)
        output = self.network(evidence, widest, rows, channels)
        strides = [layout.stride for layout in STAGES] + [1]
        stages = zip(output.predictions, strides, _STAGE_WEIGHTS, strict=True)
        total, final, reported = self.stage_losses(batch, list(stages), rows)

        label = (targets.disparity / evidence.unit).where(targets.confidence > 0, torch.nan)
        for (planes, head), stride in zip(output.fits, strides, strict=False):
            loss = _plane_loss(planes, Support.from_head(head), label, targets.confidence, stride)
            total = total + _PLANE_WEIGHT / len(output.fits) * loss
        total = total + _VOLUME_WEIGHT * _volume_loss(output.volume, channels, batch)

        tolerances = constants(_TOLERANCES, final.error)[:, None, None]
        logits = ErrorDistribution(*error_distribution(*output.error)).logit_within(tolerances)
        calibration = _cross_entropy(logits, final.error < tolerances).mean(1, keepdim=True)
        total = total + _CONFIDENCE_WEIGHT * masked_mean(
            calibration, final.confidence > 0, final.confidence
        )
        return total, reported


def _fine_rows(height: int) -> slice:
    """The band's ends are multiples of 8, so that they fall between the pixels of every stage."""
    start = round(height * (1 - _FINE_SHARE) / 16) * 8
    return slice(start, height - start)


def _is_pair(evidence: Evidence) -> Tensor:
    """(B, 1, 1, 1): which examples have a right image."""
    return evidence.right[:, VALID, ::8, ::8].amax((2, 3), keepdim=True) > 0


def _disparity_spans(evidence: Evidence) -> Tensor:
    """(B, 1, 1, 1): the pixels that raw SGM spans. A single photo has no use for the volume."""
    low, high = evidence.disparities[:, RAW_SGM].flatten(1).aminmax(dim=1)
    spans = (high - low).view(-1, 1, 1, 1) * _is_pair(evidence)
    return spans.clamp_max(_MAX_DISPARITY_COUNT).int()


def _cross_entropy(logits: Tensor, truth: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, truth.float(), reduction="none")


def _plane_loss(
    planes: Planes, support: Support, label: Tensor, confidence: Tensor, stride: int
) -> Tensor:
    """Each plane should give the label and its slope, and the widest should end where it does.

    The best of a pixel's planes counts again, which lets the planes specialise.
    """

    def sampled(full_size: Tensor) -> Tensor:
        return full_size[..., ::stride, ::stride]

    coarse, confidence = sampled(label), sampled(confidence)
    disparity, slope_x, slope_y = planes.parts
    errors = robust_error((disparity - coarse.nan_to_num(0)).abs())
    total = masked_mean(errors.mean(1, True) + errors.amin(1, True), coarse.isfinite(), confidence)
    for axis, slopes, gates in (
        (3, slope_x, support.right_logit),
        (2, slope_y, support.down_logit),
    ):
        ahead, behind = sampled(_next(label, axis) - label), sampled(label - _next(label, axis, -1))
        slope = ((ahead + behind) / 2).nan_to_num(0)
        slope_error = (_SLOPE_REACH * (slopes - slope).abs()).log1p().mean(1, True)
        is_smooth = (ahead - behind).abs() < _MAX_CURVATURE
        total = total + _SLOPE_WEIGHT * masked_mean(slope_error, is_smooth, confidence)

        next_slope = _next(slope, axis)
        step = (_next(coarse, axis) - coarse - stride * (slope + next_slope) / 2).abs()
        is_one_plane = (step < _MAX_STEP + _MAX_STEP_PER_PIXEL * stride) & (
            (next_slope - slope).abs() < _MAX_SLOPE_CHANGE
        )
        gate_error = _cross_entropy(gates[:, -1:], is_one_plane)
        total = total + _GATE_WEIGHT * masked_mean(gate_error, step.isfinite(), confidence)
    return total


def _next(planes: Tensor, axis: int, direction: int = 1) -> Tensor:
    """Each pixel's neighbour along an axis. It is NaN beyond the border."""
    neighbours = planes.roll(-direction, axis)
    neighbours.select(axis, -1 if direction > 0 else 0).fill_(torch.nan)
    return neighbours


def _volume_loss(volume: Volume, channels: Tensor, batch: LiteBatch) -> Tensor:
    """The cross-entropy with the label, shared between the two disparities nearest to it."""
    evidence, targets = batch
    label, confidence = (
        p[..., ::VOLUME_STRIDE, ::VOLUME_STRIDE] for p in (targets.disparity, targets.confidence)
    )
    assert volume.log_probability is not None
    channel = volume.top.view(-1, 1, 1, 1) - label / VOLUME_STRIDE
    counted = (channel >= 0) & (channel < channels - 1) & _is_pair(evidence)
    return -masked_mean(interpolate_channels(volume.log_probability, channel), counted, confidence)
