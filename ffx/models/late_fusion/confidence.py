"""A confidence for a disparity map that came without one."""

from torch import Tensor

from ffx.models.interface import Pair
from ffx.models.late_fusion.cues import Cues, Grid, agreement, log_odds
from ffx.models.late_fusion.weights import CONFIDENCE
from ffx.models.sgm import Sgm

#: The confidence estimates the probability of an error under this many pixels of the grid.
TOLERANCE = 1.0


def match_confidence(pair: Pair, disparity: Tensor) -> Tensor:
    """(H, W) from 0 to 1, by what the images say and whether semi-global matching agrees."""
    grid = Grid.of(pair)
    cues = confidence_cues(grid, disparity)
    return grid.confidence(log_odds(cues, CONFIDENCE), cues["similarity"])


def confidence_cues(grid: Grid, disparity: Tensor) -> Cues:
    tolerance, second = TOLERANCE * grid.factor, Sgm()(grid.pair)
    agrees = agreement(grid.sample(disparity - second.disparity), tolerance)
    sure = grid.sample(second.confidence)
    return grid.image_cues(disparity, tolerance) | {
        "sgm agrees": agrees,
        "sgm confirms": sure * agrees,
        "sgm contradicts": sure * (1 - agrees),
    }
