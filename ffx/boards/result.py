"""What a calibration from a board returns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ffx.boards import quality
from ffx.boards.board import Board
from ffx.boards.bundle import Bundle
from ffx.boards.picture import draw
from ffx.boards.ranges import Ranges
from ffx.boards.views import CameraViews
from ffx.geometry import Rig


class CameraFit(NamedTuple):
    """How well one camera was calibrated.

    Attributes:
        frames: how many frames were searched.
        used: the names of those that it was fitted to. Frames that repeat a pose are left out.
        dropped: by a frame's name, why it was of no use.
        rms: the root mean square of the corners' reprojection errors, in pixels.
        coverage: the share of the image's cells, 12 by 12, in which a corner was seen.
        focal_sigma: the focal length's relative standard deviation, from the corners' noise alone.

    Examples:
        >>> from ffx.boards import CameraFit
        >>> dropped = {"1.png": "the board was not found"}
        >>> print(CameraFit(3, ["0.png", "2.png"], dropped, 0.1, 0.4, 0.01))
        2 of 3 frames, error 0.10 px rms, coverage 40%
    """

    frames: int
    used: list[str]
    dropped: dict[str, str]
    rms: float
    coverage: float
    focal_sigma: float

    def __str__(self) -> str:
        return (
            f"{len(self.used)} of {self.frames} frames, error {self.rms:.2f} px rms, "
            f"coverage {self.coverage:.0%}"
        )


@dataclass(frozen=True, eq=False)
class BoardCalibration:
    """The result of `calibrate_rig`.

    Attributes:
        rig: the calibration, in the main camera's frame.
        board: the board, as the images showed it.
        cameras: each camera's `CameraFit`, by its role.
        vertical_disparity: the corners' mean between main and wide, in pixels; NaN without a pair.
        range_error: the rms over the views of the ToF camera's median error on the board, in
            metres. It is NaN without depth maps, or raw samples and their sensor.
        notes: what was found out besides the cameras, as sentences.
        advice: what to shoot or check for a better calibration, as sentences.
        picture: uint8 RGB (H, W, 3), with each camera's coverage and residuals.

    Examples:
        >>> from ffx import Rig, sim
        >>> from ffx.boards import Board, board_poses, calibrate_rig, photograph_board
        >>> board, camera = Board.parse("chessboard:5x4:40mm"), sim.make_rig((160, 120), 150).wide
        >>> photograph_board(board, Rig(camera), "boards", board_poses(board, camera, count=5))
        >>> result = calibrate_rig(board, "boards/main")
        >>> result.rig.main.size, result.cameras["main"].frames, result.advice[0]
        ((120, 90), 5, 'main: take at least 5 more views; it has only 5')
    """

    rig: Rig
    board: Board
    cameras: dict[str, CameraFit]
    vertical_disparity: float
    range_error: float
    notes: list[str]
    advice: list[str]
    picture: Tensor


def summarise(
    bundle: Bundle,
    cameras: Mapping[str, CameraViews],
    focal_sigmas: Mapping[str, float],
    ranges: Ranges | None,
    notes: list[str],
) -> BoardCalibration:
    """The result for an adjusted bundle."""
    fits, advice = {}, []
    for role, camera in cameras.items():
        fits[role] = CameraFit(
            len(camera.track.frames),
            [view.frame.name for view in sorted(bundle.views(role), key=lambda view: view.index)],
            camera.dropped,
            math.sqrt((np.concatenate(bundle.residuals(role)) ** 2).sum(1).mean()),
            float((quality.coverage(bundle, role) > 0).mean()),
            float(focal_sigmas[role]),
        )
        advice += quality.advice(bundle, role, focal_sigmas[role])
    sensor = ranges.sensor if ranges else None
    return BoardCalibration(
        Rig(**bundle.cameras, tof_sensor=sensor),
        bundle.board,
        fits,
        quality.vertical_disparity(bundle),
        math.sqrt((ranges.error**2).mean()) if ranges and len(ranges.error) else math.nan,
        notes + (ranges.notes if ranges else []),
        advice + (ranges.advice if ranges else []),
        torch.from_numpy(draw(bundle, ranges)),
    )
