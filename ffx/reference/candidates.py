"""The ops with which `lite` lets each pixel choose among its neighbours' disparities.

Taking candidates from neighbours is the propagation step of PatchMatch (Barnes et al., SIGGRAPH
2009). Here a network scores them.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ffx.core.maths import falloff
from ffx.layouts.candidates import squash
from ffx.reference.common import shifted

# Both are round values, fixed by the shipped weights.
#: The logit that an equal embedding adds. It is also the squared distance that halves that logit.
_AFFINITY_SCALE = 8.0
#: The logit of a candidate from beyond the border, which leaves it no weight after a softmax.
_OUTSIDE_AFFINITY = -40.0


def propose(maps: Tensor, sources: list[int]) -> tuple[Tensor, Tensor]:
    """Takes each pixel's disparity candidates from its neighbours. The border is repeated.

    Args:
        maps: (B, M, H, W) float32, the disparity maps to take them from.
        sources: a map, a row step and a column step for each of K ≤ 32 candidates, in one list.

    Returns:
        candidates: (B, K, H, W).
        gaps: (B, K, H, W), each one's difference g from the first map, as 2·g / (|g| + 3).

    Examples:
        >>> import torch
        >>> from ffx import ops
        >>> maps = torch.tensor([[[[1.0, 4.0, 7.0]]]])
        >>> candidates, gaps = ops.propose(maps, sources=[0, 0, 1])  # from the right neighbour
        >>> candidates.flatten().tolist(), gaps.flatten().tolist()
        ([4.0, 7.0, 7.0], [1.0, 1.0, 0.0])
    """
    candidates = _gather_sources(maps, sources)
    return candidates, squash(candidates - maps[:, :1])


def unlikeness(blocks: Tensor) -> Tensor:
    """The colour difference of each pixel of a 2 × 2 block from the first pixels of four blocks.

    Args:
        blocks: (B, 12, H, W) float32, a colour image after `pixel_unshuffle`.

    Returns:
        (B, 16, H, W): 2·d / (d + 1), for the L1 colour distance d. The channels are ordered by
        block (its own, the right, the lower and the lower right) and then by pixel.

    Examples:
        >>> import torch
        >>> from ffx import ops
        >>> blocks = torch.zeros(1, 12, 1, 1)
        >>> blocks[0, 3] = 3  # the last pixel is red
        >>> ops.unlikeness(blocks).flatten()[:4].tolist()
        [0.0, 0.0, 0.0, 1.5]
    """
    pixels = blocks.unflatten(1, (3, 1, 4))
    firsts = shifted(blocks[:, ::4], [(0, 0), (0, 1), (1, 0), (1, 1)])
    difference = (pixels - torch.stack(firsts, 2)[:, :, :, None]).abs().sum(1).flatten(1, 2)
    return 2 * difference / (difference + 1)


def best_match(left: Tensor, right: Tensor, span: Tensor) -> Tensor:
    """Winner-takes-all over feature correlation, with a parabola for the sub-pixel offset.

    Args:
        left: (B, 16, H, W) float32 features.
        right: (B, 16, H, W') float32 features. A pixel beyond the row scores 0.
        span: (B, 2), the minimum and the maximum disparity to try, rounded outwards.

    Returns:
        (B, 1, H, W), the disparity in pixels.

    Examples:
        >>> import torch
        >>> from ffx import ops
        >>> right = torch.eye(16).view(1, 16, 1, 16)  # each column has a feature of its own
        >>> ops.best_match(right.roll(3, 3), right, torch.tensor([[0.0, 8.0]]))[0, 0, 0, 10].item()
        3.0
    """
    width = max(left.shape[3], right.shape[3])
    span = span.nan_to_num(-width).clamp(-width, width)
    min_disparity, max_disparity = (
        span[:, 0].floor().view(-1, 1, 1, 1),
        span[:, 1].ceil().view(-1, 1, 1, 1),
    )
    # A spare column of zeros at each end stands for all that lies beyond the row. With the right
    # view mirrored, disparity rises along the last axis, so the least of equal peaks wins.
    volume = torch.einsum("bchw,bchv->bhwv", left, functional.pad(right.flip(3), (1, 1)))
    last = volume.shape[3] - 1
    first_disparity = torch.arange(left.shape[3], device=left.device)[:, None] - right.shape[3]
    max_disparity = max_disparity.maximum(min_disparity)

    def position_of(disparity: Tensor) -> Tensor:
        return (disparity - first_disparity).clamp(0, last).long()

    positions = torch.arange(last + 1, device=left.device)
    tried = (positions >= position_of(min_disparity)) & (positions <= position_of(max_disparity))
    peak, index = torch.where(tried, volume, -torch.inf).max(3, keepdim=True)
    best = torch.where(index > 0, first_disparity + index, min_disparity).maximum(min_disparity)
    before, after = (volume.gather(3, position_of(best + step)) for step in (-1, 1))
    fraction = (after - before) / (2 * (2 * peak - before - after)).clamp_min(1e-6)
    return (best + fraction.clamp(-0.5, 0.5)).permute(0, 3, 1, 2)


def occlusion(candidates: Tensor, nearest: Tensor, scale: Tensor) -> Tensor:
    """Tests whether a nearer surface covers the right pixel that each candidate points to.

    Args:
        candidates: (B, K, H, W) float32 disparities.
        nearest: (B, 1, H, W'), the maximum disparity at each right pixel, after a first column
            that stands for all that lies left of the image.
        scale: (B,), the pixels in one unit of disparity.

    Returns:
        (B, K, H, W). It rises from 0 to 1 as the covering disparity exceeds the candidate by 0.5
        to 1.5 pixels.

    Examples:
        >>> import torch
        >>> from ffx import ops
        >>> nearest = torch.tensor([[[[0.0, 0.0, 5.0, 0.0]]]])  # something near at right pixel 1
        >>> ops.occlusion(torch.zeros(1, 1, 1, 3), nearest, torch.ones(1)).flatten().tolist()
        [0.0, 1.0, 0.0]
    """
    scale, columns = scale.view(-1, 1, 1, 1), torch.arange(candidates.shape[3], device=scale.device)
    # 1.5 is a half for rounding, and 1 for the column that stands for all left of the image.
    cells = (columns + 1.5 - candidates * scale).nan_to_num(0).clamp(0, nearest.shape[3] - 1)
    covering = nearest.expand(-1, candidates.shape[1], -1, -1).gather(3, cells.long())
    return ((covering - candidates) * scale - 0.5).clamp(0, 1)


def affinity(embedding: Tensor, trust: Tensor, sources: list[int]) -> Tensor:
    """Scores `propose`'s candidates by how similar their source pixels are to the pixel itself.

    Args:
        embedding: (B, 8, H, W) float32. A squared distance d adds 64 / (8 + d) to the score.
        trust: (B, M, H, W) float32, a logit for each source map, which is added as it is.
        sources: as for `propose`.

    Returns:
        (B, K, H, W) logits; −40 for a source beyond the border. Both tensors get gradients.

    Examples:
        >>> import torch
        >>> from ffx import ops
        >>> embedding = torch.tensor([0.0, 0.0, 1.0]).repeat(1, 8, 1, 1)
        >>> ops.affinity(embedding, torch.zeros(1, 1, 1, 3), sources=[0, 0, 1]).flatten().tolist()
        [8.0, 4.0, -40.0]
    """
    steps = [step for _, *step in _triples(sources)]
    similarity = _similarity(embedding[:, :, None], torch.stack(shifted(embedding, steps), 2))[:, 0]
    scores = _AFFINITY_SCALE * similarity + _gather_sources(trust, sources)
    return torch.where(_inside(trust, steps), scores, _OUTSIDE_AFFINITY)


def affinity_backward(
    embedding: Tensor, trust: Tensor, sources: list[int], grad_affinity: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of `affinity` for embedding and trust."""
    grad_embedding, grad_trust = torch.zeros_like(embedding), torch.zeros_like(trust)
    for grad, (m, down, right) in zip(grad_affinity.split(1, 1), _triples(sources), strict=True):
        (theirs,), inside = shifted(embedding, [(down, right)]), _inside(trust, [(down, right)])
        grad_own = (
            2 * grad * inside * _similarity(embedding, theirs).square() * (theirs - embedding)
        )
        (at_source,) = shifted(torch.cat([grad, grad_own], 1), [(-down, -right)])
        is_source = _inside(trust, [(-down, -right)])
        grad_embedding += grad_own - at_source[:, 1:] * is_source
        grad_trust[:, m] += at_source[:, 0] * is_source
    return grad_embedding, grad_trust


def choose(candidates: Tensor, logits: Tensor, tolerance: float) -> tuple[Tensor, Tensor]:
    """The softmax-weighted mean of those candidates that lie near their weighted median.

    Unlike a plain soft argmax, it never lands between two surfaces. Only the logits get a gradient.

    Args:
        candidates: (B, K, H, W) float32, with K ≤ 32.
        logits: (B, K, H, W) float32.
        tolerance: the distance from the median at which a candidate counts about a third. At
            twice that, it does not count at all.

    Returns:
        chosen: (B, 1, H, W).
        spread: (B, 1, H, W), the weighted mean distance of all candidates from the choice.

    Examples:
        >>> import torch
        >>> from ffx import ops
        >>> candidates = torch.tensor([10.0, 10.0, 10.0, 50.0]).view(1, 4, 1, 1)
        >>> chosen, spread = ops.choose(candidates, torch.zeros(1, 4, 1, 1), tolerance=1.0)
        >>> chosen.item(), spread.item()
        (10.0, 10.0)
    """
    chosen, _ = _choice(candidates, logits, tolerance)
    return chosen, (logits.softmax(1) * (candidates - chosen).abs()).sum(1, keepdim=True)


def choose_backward(
    candidates: Tensor, logits: Tensor, tolerance: float, grad_chosen: Tensor
) -> Tensor:
    """The gradient of `choose`'s choice for the logits."""
    chosen, normalised = _choice(candidates, logits, tolerance)
    return grad_chosen * normalised * (candidates - chosen)


def _choice(candidates: Tensor, logits: Tensor, tolerance: float) -> tuple[Tensor, Tensor]:
    """The chosen value, and each candidate's normalised weight in it."""
    weights = logits.softmax(1)
    ordered, order = candidates.sort(1)
    middle = (weights.gather(1, order).cumsum(1) < 0.5).sum(1, keepdim=True)
    inlier_weights = weights * falloff(
        ((candidates - ordered.gather(1, middle)) / tolerance).square()
    )
    normalised = inlier_weights / inlier_weights.sum(1, keepdim=True)
    return (normalised * candidates).sum(1, keepdim=True), normalised


def _triples(sources: list[int]) -> list[list[int]]:
    return [sources[first : first + 3] for first in range(0, len(sources), 3)]


def _gather_sources(maps: Tensor, sources: list[int]) -> Tensor:
    triples = _triples(sources)
    neighbours = shifted(maps, [step for _, *step in triples])
    return torch.stack([own[:, m] for own, (m, *_) in zip(neighbours, triples, strict=True)], 1)


def _inside(planes: Tensor, steps: Sequence[Sequence[int]]) -> Tensor:
    """(K, H, W): where each step ends within the image."""

    def stays_within(side: int, offsets: list[int]) -> Tensor:
        start = torch.arange(side, device=planes.device)
        end = start + torch.tensor(offsets, device=planes.device)[:, None]
        return (end >= 0) & (end < side)

    height, width = planes.shape[-2:]
    rows = stays_within(height, [down for down, _ in steps])
    columns = stays_within(width, [right for _, right in steps])
    return rows[..., None] & columns[:, None]


def _similarity(own: Tensor, theirs: Tensor) -> Tensor:
    """A Cauchy kernel: 1 for an equal embedding, and towards 0 for a distant one."""
    return _AFFINITY_SCALE / (_AFFINITY_SCALE + (own - theirs).square().sum(1, keepdim=True))
