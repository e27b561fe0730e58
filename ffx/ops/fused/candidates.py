"""A decoder stage's first and last steps: it tests disparity candidates, and selects among them."""

from typing import Any

import torch
from torch import Tensor

from ffx.layouts.candidates import (
    EMBEDDING,
    FINE_STRIDE,
    LOCAL_CUES,
    LOCAL_RADIUS,
    VOLUME_STRIDE,
    squash,
)
from ffx.ops.candidates import affinity, choose, occlusion, propose
from ffx.ops.correlation import sample_correlation
from ffx.ops.fused.volume import interpolate_channels
from ffx.ops.graph import constants
from ffx.ops.registry import Buffer, Buffers, fused_op, planes_like, shape_of

#: A disparity beyond any real one, which marks a z-buffer cell as empty (−) or as blocked (+).
_HUGE_DISPARITY = 1e4
#: Each pixel is drawn into the z-buffer this many cells to either side of where it lands, so that
#: a slanted surface, which the right view stretches, leaves no holes.
_SPLAT_RADIUS = 0.35
#: A stage's regressed correction is scaled by this share of its tolerance for one surface.
_CORRECTION_SCALE = 0.3
#: A matching cue's weight in the logits is the offset, plus the scale times the head's output.
_GATE_OFFSET, _GATE_SCALE = 1.5, 2


def right_columns(disparity: Tensor, unit: Tensor, stride: int, right_stride: int) -> Tensor:
    """The columns of a right map that disparities (B, K, h, w) point to, given both strides."""
    step = stride / right_stride
    left = torch.arange(0, step * disparity.shape[3], step, device=disparity.device)
    return torch.addcmul(left, disparity, unit.view(-1, 1, 1, 1) / -right_stride)


def _match_candidates(
    maps: Tensor, sources: list[int], coarse_left: Tensor | None, score: Tensor | None, **_: Any
) -> Buffers:
    count, kinds = len(sources) // 3, 2 + (coarse_left is not None) + (score is not None)
    return {
        "candidates": planes_like("maps", maps, count),
        "cues": planes_like("maps", maps, (1 + kinds) * count + LOCAL_CUES),
    }


def _match_scratch(_launch: Any, arguments: dict[str, Any]) -> Buffers:
    maps, right = arguments["maps"], shape_of("fine_right", arguments["fine_right"], 4)
    cells = right[2] * FINE_STRIDE // max(arguments["stride"], 1) + 2
    return {
        "z_buffer": Buffer((len(maps), 1, maps.shape[2], cells)),
        "windows": planes_like("maps", maps, 2 * (LOCAL_CUES + 2)),
    }


@fused_op(_match_candidates, _match_scratch)
def match_candidates(
    maps: Tensor,
    sources: list[int],
    unit: Tensor,
    stride: int,
    fine_left: Tensor,
    fine_right: Tensor,
    coarse_left: Tensor | None,
    coarse_right: Tensor | None,
    slope_x: Tensor | None,
    slope_y: Tensor | None,
    sloped: int,
    score: Tensor | None,
    top: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Takes each pixel's candidates from its neighbours, and tests them against the right view.

    Args:
        maps, sources: as for `propose`. The first map is the current disparity.
        unit: (B,), the pixels in one unit of disparity.
        stride: of the maps: 2, 4 or 8.
        fine_left, fine_right: (B, H / 2, W / 2, 16), descriptors. Their widths may differ.
        coarse_left, coarse_right: the same for images that were shrunk to `stride`, if any.
        slope_x, slope_y, sloped: (B, 1, h, w), over one pixel of the full-size image. The last
            `sloped` candidates are carried to the pixel along their source's slopes.
        score, top: a cost volume, as `match_volume` gives and takes them, if there is one.

    Returns:
        candidates: (B, K, h, w).
        cues: K channels each of the candidates' squashed differences from the current disparity,
            their fine correlation, their occlusion, their coarse correlation if any, and their
            score if any. Then come `LOCAL_CUES` of fine correlation around the current disparity.
    """
    current, step = maps[:, :1], stride // FINE_STRIDE
    candidates, differences = propose(maps, sources)
    if slope_x is not None and slope_y is not None and sloped:
        neighbours = [0 if i % 3 == 0 else n for i, n in enumerate(sources[-3 * sloped :])]
        for axis, slope in ((1, slope_y), (2, slope_x)):
            steps = -stride * constants(neighbours[axis::3], maps)[:, None, None]
            candidates[:, -sloped:].addcmul_(propose(slope, neighbours)[0], steps)
        differences[:, -sloped:] = squash(candidates[:, -sloped:] - current)

    # The right descriptors keep all their columns, so that matches stay precise.
    fine = fine_left[:, ::step, ::step], fine_right[:, ::step]
    z_buffer = _z_buffer(current, unit, stride, fine_right.shape[2] * FINE_STRIDE // stride)
    cues = [
        differences,
        sample_correlation(*fine, right_columns(candidates, unit, stride, FINE_STRIDE), 0),
        occlusion(candidates, z_buffer, unit / stride),
    ]
    if coarse_left is not None and coarse_right is not None:
        columns = right_columns(candidates, unit, stride, stride)
        cues.append(sample_correlation(coarse_left, coarse_right, columns, 0))
    if score is not None and top is not None:
        channel = top.view(-1, 1, 1, 1) + 1 - candidates * unit.view(-1, 1, 1, 1) / VOLUME_STRIDE
        skip = stride // VOLUME_STRIDE
        cues.append(interpolate_channels(score[..., ::skip, ::skip], channel))
    columns = right_columns(current, unit, stride, FINE_STRIDE)
    return candidates, torch.cat([*cues, sample_correlation(*fine, columns, LOCAL_RADIUS)], 1)


def _z_buffer(disparity: Tensor, unit: Tensor, stride: int, width: int) -> Tensor:
    """Warps a disparity map to the right view, keeping the greatest disparity in each cell.

    It has a spare cell at each end. The left one blocks all that falls outside the image.
    """
    z_buffer = disparity.new_full((*disparity.shape[:3], width + 2), -_HUGE_DISPARITY)
    # 1 skips the spare cell, and 0.5 makes the truncation below round to the nearest.
    position = right_columns(disparity, unit, stride, stride) + 1.5
    for offset in (-_SPLAT_RADIUS, _SPLAT_RADIUS):
        cells = (position + offset).nan_to_num_(0).clamp_(0, width + 1).long()
        z_buffer.scatter_reduce_(3, cells, disparity, "amax")
    z_buffer[..., 0].fill_(_HUGE_DISPARITY)
    return z_buffer


def head_channels(count: int, maps: int, cue_kinds: int) -> list[int]:
    """What `select_candidates` takes from a stage's head, for so many candidates, maps and cues.

    They are each candidate's bias, the embedding without its colour, each map's score, each cue's
    gate, and a correction.
    """
    return [count, EMBEDDING - 3, maps, cue_kinds, 1]


def _select_candidates(candidates: Tensor, **_: Any) -> Buffers:
    plane = planes_like("candidates", candidates, 1)
    names = "disparity", "spread", "uncertainty"
    return dict.fromkeys(names, plane) | {"logits": Buffer(candidates.shape)}


@fused_op(_select_candidates)
def select_candidates(
    candidates: Tensor,
    cues: Tensor,
    head: Tensor,
    colour: Tensor,
    sources: list[int],
    tolerance: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Scores the results of `match_candidates`, chooses among them, and adds a correction.

    Args:
        head: a stage's last layer, with the channels of `head_channels`.
        colour: (B, 3, h, w), the end of the embedding that `affinity` compares.
        tolerance: as for `choose`.

    Returns:
        The disparity, the spread of `choose`, that spread squashed, and the candidates' logits.
    """
    count = candidates.shape[1]
    kinds = (cues.shape[1] - LOCAL_CUES) // count
    _differences, *matching_cues, _local = cues.split([count] * kinds + [LOCAL_CUES], 1)
    maps = head.shape[1] - sum(head_channels(count, 0, len(matching_cues)))
    parts = head.split(head_channels(count, maps, len(matching_cues)), 1)
    bias, embedding, map_scores, gates, correction = parts
    logits = affinity(torch.cat([embedding, colour], 1), map_scores, sources).add_(bias)
    gates = _GATE_OFFSET + _GATE_SCALE * gates
    for cue, gate in zip(matching_cues, gates.split(1, 1), strict=True):
        logits.addcmul_(cue, gate)
    chosen, spread = choose(candidates, logits, tolerance)
    return chosen + _CORRECTION_SCALE * tolerance * correction, spread, squash(spread), logits
