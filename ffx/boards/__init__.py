"""Calibration of a rig from its cameras' frames of a chessboard or a ChArUco board."""

from ffx.boards.board import Board
from ffx.boards.calibration import calibrate_rig
from ffx.boards.result import BoardCalibration, CameraFit
from ffx.boards.simulation import BoardScene, board_poses, photograph_board

__all__ = [
    "Board",
    "BoardCalibration",
    "BoardScene",
    "CameraFit",
    "board_poses",
    "calibrate_rig",
    "photograph_board",
]
