"""Calibrates one camera alone, and chooses its lens model."""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from ffx.boards.board import Board
from ffx.boards.bundle import Bundle, Moment, board_points
from ffx.boards.corners import Corners
from ffx.boards.sources import Size
from ffx.boards.views import CameraViews, View
from ffx.geometry import Camera
from ffx.geometry.camera import pinhole, rigid_transform
from ffx.geometry.numbers import Matrix

LENSES = ("auto", "pinhole", "fisheye")

# The constants here are round values.
#: The first guess is made from so many views, since OpenCV's solver is cubic in their number.
_GUESS_VIEWS = 10
#: The fields of view across the diagonal, in radians, at which a fisheye's first guess is tried.
_FISHEYE_FIELDS = np.radians([40, 80, 120, 160, 200, 260])
#: The numbers of distortion coefficients that are tried for a pinhole camera, in this order.
_PINHOLE_TERMS = (4, 5, 8)
#: A later model replaces an earlier one if it leaves under this share of the error. Real errors are
#: correlated, so a statistical test would take every term, and extrapolate badly.
_WORTHWHILE = 0.95
#: The error of a model that folds counts this many times, since it fails in the image's corners.
_FOLD_PENALTY = 1.4
#: A pinhole camera whose k1 is above this has too little barrel distortion to be a fisheye.
_MAX_FISHEYE_K1 = -0.15
#: A lens that sees further from its axis than this, in radians, is a fisheye if that fits as well.
_WIDE_ANGLE = math.radians(55)
#: A lens model folds if a pixel's ray projects further than this from it, in pixels.
_MAX_ROUND_TRIP = 0.5


def calibrate_lens(camera: CameraViews, views: Sequence[View], board: Board, lens: str) -> Bundle:
    """Fits each lens model that `lens` allows to the views, and returns the simplest good one."""
    few = camera.distinct(views, _GUESS_VIEWS)

    def fitted(guess: Camera) -> Bundle:
        moments = [Moment({camera.role: v}, board_pose(guess, v.corners, board)) for v in views]
        return Bundle(board, {camera.role: guess}, moments).adjusted()

    if lens == "fisheye":
        return fitted(_fisheye_guess(camera.size, few, board))
    best = last = fitted(_pinhole_guess(camera.size, few, board))
    for terms in _PINHOLE_TERMS[1:]:
        simpler = _camera(last)
        distortion = np.pad(simpler.distortion, (0, terms - len(simpler.distortion)))
        last = replace(last, cameras={camera.role: replace(simpler, distortion=distortion)})
        last = last.adjusted()
        best = last if _is_better(last, best) else best
    is_plain = len(_camera(best).distortion) < _PINHOLE_TERMS[-1] and not folds(_camera(best))
    if lens == "pinhole" or (is_plain and _camera(best).distortion[0] > _MAX_FISHEYE_K1):
        return best
    fisheye = fitted(_fisheye_guess(camera.size, few, board))
    is_wide = _camera(fisheye).border_rays[:, 2].min() < math.cos(_WIDE_ANGLE)
    # Beyond the corners that it was fitted to, the fisheye model stays nearer the truth.
    prefers_fisheye = not _is_better(best, fisheye) if is_wide else _is_better(fisheye, best)
    return fisheye if prefers_fisheye else best


def board_pose(camera: Camera, corners: Corners, board: Board) -> Matrix:
    """The 4×4 `camera_from_board` of one view."""
    rays = camera.unproject(corners.pixels).numpy()
    # A fisheye may see the board far from its axis, so PnP is solved for a camera that faces it.
    x, y, z = rays.mean(0)
    turn = np.array([y, -x, 0]) * math.atan2(math.hypot(x, y), z) / max(math.hypot(x, y), 1e-12)
    facing = rigid_transform(turn, np.zeros(3))
    rays = rays @ facing[:3, :3].T
    _, rotation, translation = cv2.solvePnP(
        board_points(board, corners.grid), rays[:, :2] / rays[:, 2:].clip(0.01), np.eye(3), None
    )
    return np.matmul(facing.T, rigid_transform(*np.array([rotation, translation], float)[..., 0]))


def folds(camera: Camera) -> bool:
    """Whether the distortion turns back on itself before the image's corners."""
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1.0]]) * (np.array(camera.size) - 1)
    back = camera.project(camera.unproject(corners)).numpy()
    return not abs(back - corners).max() < _MAX_ROUND_TRIP


def _camera(bundle: Bundle) -> Camera:
    (camera,) = bundle.cameras.values()
    return camera


def _error(bundle: Bundle) -> float:
    """The mean of the views' mean errors in pixels, without the worst quarter, which may be bad."""
    (role,) = bundle.cameras
    errors = sorted(np.linalg.norm(own, axis=1).mean() for own in bundle.residuals(role))
    return float(np.mean(errors[: len(errors) - len(errors) // 4]))


def _is_better(new: Bundle, old: Bundle) -> bool:
    penalty = _FOLD_PENALTY ** (folds(_camera(new)) - folds(_camera(old)))
    return penalty * _error(new) < _WORTHWHILE * _error(old)


def _centred(size: Size, focal: float, model: str) -> Camera:
    intrinsics = pinhole(focal, focal, (size[0] - 1) / 2, (size[1] - 1) / 2)
    return Camera(size, intrinsics, np.zeros(4), model)


def _pinhole_guess(size: Size, views: Sequence[View], board: Board) -> Camera:
    """Zhang's method (TPAMI 2000), for the focal lengths and the radial distortion alone."""
    points = [board_points(board, view.corners.grid).astype(np.float32) for view in views]
    pixels = [view.corners.pixels.astype(np.float32) for view in views]
    flags = cv2.CALIB_FIX_PRINCIPAL_POINT | cv2.CALIB_ZERO_TANGENT_DIST | cv2.CALIB_FIX_K3
    try:
        _, intrinsics, distortion, _, _ = cv2.calibrateCamera(
            points, pixels, size, None, None, flags=flags
        )
        guess = Camera(
            size, np.asarray(intrinsics, float), np.asarray(distortion, float).ravel()[:4]
        )
    except (cv2.error, ValueError):  # views that all face the camera give no focal length
        return _centred(size, max(size), "opencv")
    return replace(guess, distortion=np.zeros(4)) if folds(guess) else guess


def _fisheye_guess(size: Size, views: Sequence[View], board: Board) -> Camera:
    """The equidistant lens that fits best. OpenCV's fisheye solver often fails without a guess."""

    def error(camera: Camera) -> float:
        errors = []
        for view in views:
            pose = board_pose(camera, view.corners, board)
            points = board_points(board, view.corners.grid) @ pose[:3, :3].T + pose[:3, 3]
            errors.append(abs(camera.project(points).numpy() - view.corners.pixels).mean())
        return float(np.median(np.nan_to_num(errors, nan=np.inf)))

    diagonal = math.hypot(*size)
    return min((_centred(size, diagonal / f, "fisheye") for f in _FISHEYE_FIELDS), key=error)
