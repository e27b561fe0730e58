"""The stages of `planar`, and where each takes a pixel's disparity candidates from.

Offsets are in pixels of the stage's own grid. Two stages at one stride use different patterns, so
that together they reach more pixels. A change here means training again.
"""

from typing import NamedTuple

from ffx.models.lite.candidates import (
    BEST_MATCH,
    CURRENT,
    RAW_SGM_MAP,
    TOF_MAP,
    cross,
    diagonals,
    offsets,
)


class StageLayout(NamedTuple):
    """A stage offers each of its maps' own pixel, and these candidates.

    Attributes:
        channels, inner_channels, blocks: the widths and the number of its residual blocks.
        nearby: sources in other maps than the current one.
        neighbours: sources in the current map, which are carried to the pixel along their slopes.
    """

    stride: int
    channels: int
    inner_channels: int
    blocks: int
    nearby: list[int]
    neighbours: list[int]


#: The first stage of stride 4 reaches furthest along the row, because an occluded pixel's surface
#: continues to its left, and at the image's left border to its right.
STAGES = (
    StageLayout(
        8,
        64,
        64,
        2,
        offsets(TOF_MAP, (-1, 0), (1, -1), (1, 1)),
        cross(CURRENT, 1)
        + cross(CURRENT, 3)
        + diagonals(CURRENT, 2)
        + cross(CURRENT, 7)
        + offsets(CURRENT, (0, 14), (0, -14)),
    ),
    StageLayout(
        8,
        64,
        64,
        2,
        cross(BEST_MATCH, 1),
        diagonals(CURRENT, 1) + cross(CURRENT, 2) + diagonals(CURRENT, 4) + cross(CURRENT, 11),
    ),
    StageLayout(
        4,
        48,
        48,
        1,
        diagonals(BEST_MATCH, 1),
        cross(CURRENT, 2)
        + diagonals(CURRENT, 2)
        + cross(CURRENT, 5)
        + offsets(CURRENT, (0, -14), (0, -8), (0, 14)),
    ),
    StageLayout(
        4,
        48,
        48,
        1,
        cross(RAW_SGM_MAP, 1),
        cross(CURRENT, 1) + diagonals(CURRENT, 3) + cross(CURRENT, 8) + offsets(CURRENT, (0, -4)),
    ),
    StageLayout(
        2,
        32,
        24,
        1,
        offsets(BEST_MATCH, (-1, -1), (1, 1)) + offsets(RAW_SGM_MAP, (0, 2), (0, -2)),
        cross(CURRENT, 2) + diagonals(CURRENT, 2) + offsets(CURRENT, (0, -5), (0, 5)),
    ),
)

#: A plane fit sees how the disparity steps to these neighbours.
PLANE_FIT_SOURCES = cross(CURRENT, 1) + cross(CURRENT, 2)
