"""The full-size stage, where a pixel chooses among four half-size pixels and its two SGM matches.

It runs at half size, with a channel for each of the four pixels of a 2 × 2 block.
"""

from typing import Any

import torch
from torch import Tensor

from ffx.layouts.candidates import squash
from ffx.layouts.subpixels import space_to_depth, stack_subpixel_channels, unstack_subpixels
from ffx.ops.candidates import choose, propose, unlikeness
from ffx.ops.registry import Buffer, Buffers, fused_op, planes_like, shape_of

#: The four half-size pixels around a block, as `propose` takes them.
_SOURCES = [0, 0, 0, 0, 0, 1, 0, 1, 0, 0, 1, 1]
_NEIGHBOURS, _OWN_MATCHES = 4, 2
#: The neighbours' differences and uncertainties, and then for each of a block's pixels: its own
#: matches' differences, its colour's distance from each neighbour's, and its match's uniqueness.
_CUES = [_NEIGHBOURS, _NEIGHBOURS, 4 * _OWN_MATCHES, 4 * _NEIGHBOURS, 4]
#: Each pixel gets its candidates' logits, a correction, and the logarithm of its error.
_HEAD = [_NEIGHBOURS + _OWN_MATCHES, 1, 1]
CUE_CHANNELS, HEAD_CHANNELS = sum(_CUES), 4 * sum(_HEAD)

#: The tolerance for one surface, and the scale of the correction, in units.
_TOLERANCE, _CORRECTION_SCALE = 1.0, 0.2
#: Subtracted from the logits of a pixel's own matches, so that the refined neighbours lead.
_OWN_MATCH_PENALTY = 2
#: The limit on the logarithm of the predicted error, which allows 0.0025 to 400 units.
_MAX_LOG_ERROR = 6
#: The share of the candidates' spread that is added to the predicted error.
_SPREAD_IN_ERROR = 0.3
#: The shape of the error's distribution lies between 0 and this.
_MAX_SHAPE = 4.0


def _subpixel_cues(current: Tensor, **_: Any) -> Buffers:
    return {"cues": planes_like("current", current, CUE_CHANNELS)}


@fused_op(_subpixel_cues)
def subpixel_cues(
    current: Tensor, uncertainty: Tensor, sgm: Tensor, uniqueness: Tensor, colour: Tensor
) -> Tensor:
    """What the full-size stage's layers see, (B, `CUE_CHANNELS`, h, w).

    Args:
        current, uncertainty: (B, 1, h, w), the half-size stage's disparity and squashed spread.
        sgm: (B, 2, H, W), the filtered and the raw SGM disparity.
        uniqueness: (B, 1, H, W), the raw match's confidence.
        colour: the normalised left image after `space_to_depth`.
    """
    cues = (
        propose(current, _SOURCES)[1],
        propose(uncertainty, _SOURCES)[0],
        squash(space_to_depth(sgm) - current),
        unlikeness(colour),
        space_to_depth(uniqueness),
    )
    return torch.cat(cues, 1)


def subpixel_selection(
    current: Tensor, sgm: Tensor, cues: Tensor, head: Tensor, colour_weight: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The results of `select_subpixels`, and then the candidates and their logits, for training."""
    first_own, end_own = 4 * _NEIGHBOURS, 4 * (_NEIGHBOURS + _OWN_MATCHES)
    head = head.clone()
    head[:, :first_own].addcmul_(cues.split(_CUES, 1)[3], colour_weight)
    head[:, first_own:end_own].sub_(_OWN_MATCH_PENALTY)
    logits, correction, log_error = stack_subpixel_channels(head).split(_HEAD, 1)

    neighbours = propose(current, _SOURCES)[0].repeat(1, 1, 4, 1)
    candidates = torch.cat([neighbours, stack_subpixel_channels(space_to_depth(sgm))], 1)
    chosen, spread = choose(candidates, logits, _TOLERANCE)
    error = log_error.clamp(-_MAX_LOG_ERROR, _MAX_LOG_ERROR).exp() + _SPREAD_IN_ERROR * spread
    return chosen + _CORRECTION_SCALE * correction, spread, error, candidates, logits


def _select_subpixels(current: Tensor, **_: Any) -> Buffers:
    batch, _channels, height, width = shape_of("current", current, 4)
    return dict.fromkeys(("disparity", "spread", "error"), Buffer((batch, 1, 4 * height, width)))


@fused_op(_select_subpixels)
def select_subpixels(
    current: Tensor, sgm: Tensor, cues: Tensor, head: Tensor, colour_weight: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Each pixel's disparity, spread and expected absolute error, laid out by `stack_subpixels`.

    Args:
        current, sgm, cues: as `subpixel_cues` takes and gives them.
        head: (B, `HEAD_CHANNELS`, h, w), the stage's last layer.
        colour_weight: (1,), of a neighbour's colour distance in its logit.
    """
    return subpixel_selection(current, sgm, cues, head, colour_weight)[:3]


def error_distribution(
    error: Tensor, spread: Tensor, shape: Tensor, coefficients: Tensor
) -> tuple[Tensor, Tensor]:
    """The logit and the shape of a log-logistic distribution of each pixel's error, in units.

    Args:
        error, spread: from `select_subpixels`, whose layout the results have.
        shape: (B, 1, h, w), each block's term of the shape, before a sigmoid.
        coefficients: (3,), of the error's logarithm in the negated logit and in the shape, and of
            the squashed spread in the shape.
    """
    log_error, (gain, by_error, by_spread) = error.log(), coefficients
    shape = shape.repeat(1, 1, 4, 1) + by_error * log_error + by_spread * squash(spread)
    return -gain * log_error, _MAX_SHAPE * shape.sigmoid()


def _unstack_with_errors(shape: Tensor, height: int, width: int, **_: Any) -> Buffers:
    full_size = Buffer((shape_of("shape", shape, 4)[0], 1, height, width))
    return dict.fromkeys(("full_disparity", "full_logit", "full_shape"), full_size)


@fused_op(_unstack_with_errors)
def unstack_with_errors(
    disparity: Tensor,
    error: Tensor,
    spread: Tensor,
    shape: Tensor,
    coefficients: Tensor,
    unit: Tensor,
    height: int,
    width: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """The disparity and its `error_distribution` as images (B, 1, height, width), in pixels.

    Args:
        unit: (B,), the pixels in one unit of disparity.
        height, width: twice those of `shape`, or one less.
    """
    unit = unit.view(-1, 1, 1, 1)
    logit, shape = error_distribution(error, spread, shape, coefficients)
    disparity, logit, shape = (
        unstack_subpixels(plane)[..., :height, :width].contiguous()
        for plane in (disparity * unit, logit - shape * unit.log(), shape)
    )
    return disparity, logit, shape
