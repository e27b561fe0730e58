"""Calibration of a rig from its cameras' frames of a chessboard or a ChArUco board."""

from ffx.boards.board import Board
from ffx.boards.calibration import calibrate_rig
from ffx.boards.result import BoardCalibration, CameraFit

__all__ = ["Board", "BoardCalibration", "CameraFit", "calibrate_rig"]
