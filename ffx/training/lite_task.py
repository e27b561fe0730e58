"""How `lite` learns: what is kept of an example, how it is cropped, and the loss."""

from typing import NamedTuple

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from ffx.models.lite import Lite
from ffx.models.lite.evidence import Evidence, gather_evidence
from ffx.models.lite.network import LiteNetwork
from ffx.models.lite.stages import Decision, by_position
from ffx.training.examples import Example

#: How much wider than the left crop the right one is.
_RIGHT_MARGIN = 48
_STAGE_WEIGHTS = (0.3, 0.4, 0.6, 1.0)


class Labelled(NamedTuple):
    evidence: Evidence
    disparity: Tensor


def prepare(example: Example, model: Lite) -> Labelled:
    """Runs the classical matching, once for all of an example's crops."""
    estimate = model.estimate(example.pair, example.hints)
    evidence = gather_evidence(example.pair, estimate)
    factor = estimate.factor
    disparity = example.disparity[None, None, ::factor, ::factor] / factor
    return Labelled(evidence._replace(weights=evidence.weights.half()), disparity)


def crop(whole: Labelled, size: tuple[int, int], random: Generator) -> Labelled:
    """A random window, at times upside down or with its colours swapped."""
    (width, height), (left, right, maps, weights, scales) = size, whole.evidence
    # Windows may overhang, so that the image's borders are seen as often as its middle.
    top, first = (
        max(min(int(random.integers(-16, max(side - extent, 0) + 17)), side - extent), 0)
        for side, extent in zip(maps.shape[2:], (height, width), strict=True)
    )
    upside_down = random.random() < 0.25
    channels = [*random.permutation(3), 3] if random.random() < 0.5 else [0, 1, 2, 3]

    def window(planes: Tensor, start: int, extent: int, fill: float = 0) -> Tensor:
        planes = planes[:, :, top : top + height]
        padding = (-start, start + extent - planes.shape[3], 0, height - planes.shape[2])
        planes = functional.pad(planes, padding, value=fill)
        return planes.flip(2) if upside_down else planes

    maps = window(maps, first, width)
    # The right window follows the disparity, so the disparities within the pair shift.
    shift = min(max(int(maps[0, 0, ::8, ::8].median()) + _RIGHT_MARGIN // 2, 0), first + width)
    evidence = Evidence(
        window(left, first, width)[:, channels[:3]],
        window(right, first - shift, width + _RIGHT_MARGIN)[:, channels],
        maps - shift,
        window(weights, first, width).float(),
        scales,
    )
    return Labelled(evidence, window(whole.disparity, first, width, torch.nan) - shift)


def collate(crops: list[Labelled]) -> Labelled:
    evidence = Evidence(*map(torch.cat, zip(*(c.evidence for c in crops), strict=True)))
    return Labelled(evidence, torch.cat([c.disparity for c in crops]))


def loss(network: LiteNetwork, batch: Labelled) -> tuple[Tensor, Tensor]:
    """The loss; and to report, the mean error in units of the result and of the classical one."""
    output, truth = network(batch.evidence), batch.disparity / batch.evidence.unit
    truths = [truth[..., ::s, ::s] for s in (8, 4, 2)] + [by_position(truth)]
    total = sum(
        weight * _mean_where_known(_decision_loss(decision, true.nan_to_num(0)), true)
        for weight, decision, true in zip(_STAGE_WEIGHTS, output.decisions, truths, strict=True)
    )
    # A Laplace likelihood, which is greatest where the expected error is the mean one.
    error = (output.decisions[-1].disparity.detach() - truths[-1]).abs().nan_to_num(0)
    ratio = error / output.error
    surprise = output.error.log() + torch.where(
        ratio < 10, ratio, 10 * (ratio.clamp_min(10) / 10).log() + 10
    )
    classical = (batch.evidence.maps[:, :1] / batch.evidence.unit - truth).abs().nan_to_num(0)
    errors = torch.stack(
        [_mean_where_known(error, truths[-1]), _mean_where_known(classical, truth)]
    )
    return total + 0.1 * _mean_where_known(surprise, truths[-1]), errors


def _decision_loss(decision: Decision, truth: Tensor) -> Tensor:
    """A robust error, and how little of the softmax's weight lies on candidates near the truth."""
    assert decision.offer is not None
    (candidates, logits), error = decision.offer, (decision.disparity - truth).abs()
    nearness = (candidates - truth).square_().mul_(0.5).add_(1).reciprocal_()
    # Relative to the best on offer, so that a pixel with no good candidate still has a gradient.
    support = (logits.softmax(1) * nearness).sum(1, keepdim=True) / nearness.amax(1, keepdim=True)
    return error.log1p() + 0.05 * error.clamp_max(60) - 0.5 * (support + 1e-4).log()


def _mean_where_known(values: Tensor, truth: Tensor) -> Tensor:
    known = truth.isfinite()
    return (values * known).sum() / known.sum().clamp_min(1)
