"""Late fusion: ToF corrects a network's finished disparity.

The ToF points are sparse, so they are first made dense by semi-global matching with its ToF term.
That map is the network's *rival*. Each ToF point then votes for whichever of the two it agrees
with. The votes, near a pixel and over the frame, decide which map the pixel takes where the two
conflict, and how they are averaged where they do not. So a good network keeps its edges.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ffx.core.grids import cell_index
from ffx.models.interface import Hints, Match, Pair
from ffx.models.late_fusion import weights
from ffx.models.late_fusion.cues import Cues, Grid, agreement, log_odds, window_mean
from ffx.models.sgm import Sgm

# These are round values; none is derived or taken from a paper.
#: The unit of differences in disparity is a pixel, or this share of the typical disparity if that
#: is less, as on a phone's short baseline. It is at least so many pixels.
_UNIT_SHARE, _MIN_UNIT = 0.02, 0.01
#: Two maps conflict where they differ by this many units.
_CONFLICT = 1.5
#: A ToF point agrees with a map within a unit, plus so many of its standard deviations, plus this
#: share of its disparity for multipath.
_SIGMAS, _MULTIPATH_SHARE = 2, 0.01
#: Votes are counted within so many spacings of the ToF points: near a pixel, and in its region.
_RADII = {"near": 1, "region": 5}
#: These are added to the votes before their logarithm is taken: per ToF point's area for those
#: two, and as a share of all votes for the frame.
_VOTE_FLOORS = {"near": 0.01, "region": 0.003, "frame": 0.003}
#: However good the network is elsewhere, it loses where the votes near a pixel are at these odds
#: against it and the rival is this confident.
_OVERRULING_ODDS, _OVERRULING_CONFIDENCE = 10, 0.5


def fuse_tof(pair: Pair, match: Match, hints: Hints, shrink: float = 1) -> Match:
    """Fuses a match that was made without ToF with the ToF points.

    A pixel of the match that is not finite, or has no confidence, is taken to be missing.

    Args:
        shrink: by how much the pair was shrunk for the network, which made its result less precise.
    """
    rivals = Rivals(pair, match, hints)
    grid, cues = rivals.grid, rivals.cues(shrink)
    chosen = (log_odds(cues, weights.CHOICE) > 0) | _is_overruled(cues)
    share = grid.enlarge(log_odds(cues, weights.BLEND).sigmoid_())
    share = torch.where(rivals.conflict, grid.enlarge(chosen.float()), share)
    disparity = rivals.network.lerp(rivals.rival, share)

    cues = rivals.confidence_cues(disparity)
    evidence = cues["similarity"] + cues["for fused, near"].exp() - _VOTE_FLOORS["near"]
    return Match(disparity, grid.confidence(log_odds(cues, weights.FUSED_CONFIDENCE), evidence))


def _is_overruled(cues: Cues) -> Tensor:
    in_favour = cues["for network, near"].logaddexp(cues["for both, near"])
    is_outvoted = cues["for rival, near"] - in_favour > math.log(_OVERRULING_ODDS)
    return is_outvoted & (cues["rival confidence"] > _OVERRULING_CONFIDENCE)


class Rivals:
    """A network's disparity and its rival's, both (H, W), and the cues to which is right.

    Attributes:
        missing, conflict: (H, W), where the network has no value, and where the two differ.
        tolerance: the difference in pixels that counts as a conflict.
    """

    def __init__(self, pair: Pair, match: Match, hints: Hints) -> None:
        self.grid, self._hints = Grid.of(pair), hints
        estimate = Sgm().estimate(pair, hints)
        assert estimate.tof is not None
        self.rival, self._rival_confidence = estimate.enlarged(pair.left_pyramid)
        self.missing = ~(match.disparity.isfinite() & (match.confidence > 0))
        self.network = torch.where(self.missing, self.rival, match.disparity.to(self.rival))

        typical = abs(estimate.tof.typical_disparity) * estimate.factor
        self._unit = max(min(_UNIT_SHARE * typical, self.grid.factor), _MIN_UNIT)
        self.tolerance = _CONFLICT * self._unit
        self.conflict = (self.network - self.rival).abs() > self.tolerance

    def cues(self, shrink: float = 1) -> Cues:
        """The cues to whether the rival is nearer to the truth than the network."""
        grid = self.grid
        network, rival = self._tof_agrees(self.network), self._tof_agrees(self.rival)
        votes = {
            "for rival": rival * (1 - network),
            "for network": network * (1 - rival),
            "for both": network * rival,
        }
        cues = self._count(votes)
        for name, disparity in (("network", self.network), ("rival", self.rival)):
            own = grid.image_cues(disparity, self.tolerance)
            cues |= {f"{name} {cue}": values for cue, values in own.items()}
        gap = grid.sample(self.network - self.rival).abs_() / self.tolerance
        conflict, support = gap > 1, cues["network support"] - cues["rival support"]
        return cues | {
            # These two mark a poor matcher, which should lose even where no ToF point is near.
            "more support, frame": (support * conflict).sum() / (conflict.sum() + 1),
            "missing, frame": self.missing.float().mean(),
            "rival confidence": grid.sample(self._rival_confidence),
            "log gap": gap.log1p_(),
            # A pixel of disparity is a larger share of the depth where the disparity is small.
            "log disparity": (grid.sample(self.rival) / shrink).clamp_min_(0).log1p_(),
        }

    def confidence_cues(self, fused: Tensor) -> Cues:
        """The cues to whether the fused disparity is within `tolerance` of the truth."""
        grid, agrees = self.grid, self._tof_agrees(fused)
        sure = grid.sample(self._rival_confidence)
        by_rival = agreement(grid.sample(fused - self.rival), self.tolerance)
        by_network = agreement(grid.sample(fused - self.network), self.tolerance)
        by_network *= ~grid.sample(self.missing)
        return (
            grid.image_cues(fused, self.tolerance)
            | self._count({"for fused": agrees, "against fused": 1 - agrees})
            | {
                "rival confirms": sure * by_rival,
                "network agrees": by_network,
                "both agree": by_network * by_rival,
            }
        )

    def _tof_agrees(self, disparity: Tensor) -> Tensor:
        """(N,), from 0 to 1."""
        hints, (height, width) = self._hints, disparity.shape
        pixel = cell_index(hints.xy, (height, width), 1).clamp_max(height * width - 1)
        tolerance = self._unit + _SIGMAS * hints.sigma + _MULTIPATH_SHARE * hints.disparity.abs()
        return agreement(disparity.take(pixel) - hints.disparity, tolerance)

    def _count(self, votes: Cues) -> Cues:
        """The logarithm of each kind of vote (N,): near each pixel, in its region, and in all."""
        hints, grid = self._hints, self.grid
        shape = grid.pair.left_pyramid.shape(grid.factor)
        side = max(round(hints.pitch / grid.factor), 1)
        rows, columns = (math.ceil(length / side) for length in shape)
        cell = cell_index(hints.xy, (rows, columns), side * grid.factor)
        weighted = torch.stack([*votes.values()]) * hints.confidence
        sums = weighted.new_zeros(len(votes), rows * columns + 1).index_add_(1, cell, weighted)
        density = sums[:, :-1].view(-1, rows, columns) * (hints.pitch / (side * grid.factor)) ** 2

        counts = {"frame": sums[:, :-1].sum(1) / (hints.confidence.sum() + 1)}
        for scope, radius in _RADII.items():
            local = functional.interpolate(
                window_mean(density, radius)[None], scale_factor=side, mode="bilinear"
            )
            counts[scope] = local[0, :, : shape[0], : shape[1]]
        return {
            f"{kind}, {scope}": (count + _VOTE_FLOORS[scope]).log_()
            for scope, by_kind in counts.items()
            for kind, count in zip(votes, by_kind, strict=True)
        }
