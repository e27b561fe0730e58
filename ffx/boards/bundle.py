"""Bundle adjustment of all cameras, the board's poses and its shape, on the corners' errors.

OpenCV's `stereoCalibrate` takes two cameras of one lens model, which see the same corners of a flat
board. This takes any mix, a bent board and a floating lens. It is Levenberg-Marquardt with a Cauchy
loss (Triggs et al., Vision Algorithms 1999), on OpenCV's projections and their Jacobians.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from ffx.boards.board import Board
from ffx.boards.views import View
from ffx.geometry import Camera
from ffx.geometry.camera import pinhole, rigid_transform
from ffx.geometry.numbers import Matrix, NumpyArray

# The constants here are round values. The priors are Gaussian, and wide: they only settle what the
# views leave open.
#: The standard deviations of the distortion coefficients, in OpenCV's order.
_DISTORTION_SIGMAS = {
    "opencv": (1, 0.5, 0.005, 0.005, 0.5, 1, 0.5, 0.5),
    "fisheye": (0.3, 0.15, 0.05, 0.03),
}
#: That of the principal point about the image's centre, as a share of the image's size.
_CENTRE_SIGMA = 0.1
#: Those of the board's shape: its stretch by the printer, and three bends as shares of its size.
_SHAPE_SIGMAS = (0.002, 0.005, 0.005, 0.005)
#: The Cauchy loss's scale, in median errors. A camera's median counts as at least so many pixels.
_CAUCHY_SCALE, _MIN_NOISE = 3, 0.02
#: The solver stops after so many steps, or once one leaves over this share of the cost.
_MAX_STEPS, _CONVERGED = 60, 0.9999
#: Levenberg-Marquardt's λ at the start and at most, and its factor after each step.
_FIRST_DAMPING, _MAX_DAMPING, _DAMPING_FACTOR = 1e-5, 1e3, 10
#: OpenCV projects only what lies in front. A corner behind the camera gets this error, in pixels.
_BEHIND_ERROR = 1e3

#: A camera's unknowns: log fx, log fy, cx and cy; its distortion; and its pose. A moment's: the
#: board's pose, and main's shift and zoom.
_INTRINSICS, _POSE, _LENS_MOTION = 4, 6, 3


@dataclass(frozen=True, eq=False)
class Moment:
    """One pose of the board, and the cameras' views of it, whose corners are numbered alike.

    Attributes:
        lens_motion: the shift (x, y) of main's image in pixels, and its relative zoom.
    """

    views: dict[str, View]
    rig_from_board: Matrix
    lens_motion: Matrix = field(default_factory=lambda: np.zeros(_LENS_MOTION))


class _Corners(NamedTuple):
    """One camera's N corners, in the order of the moments."""

    moment: NumpyArray
    grid: NumpyArray
    pixels: Matrix


@dataclass(frozen=True, eq=False)
class Bundle:
    """The unknowns of a calibration, and the views that they should explain.

    Attributes:
        cameras: by role. The first one's pose is fixed.
        shape: the board's relative stretch across, and its bend by x², y² and xy.
        noise_alone: each camera's `noise` when it was calibrated by itself, if it has been.
        motion_sigmas: the priors of each moment's `lens_motion`, shift and zoom; None for none.
    """

    board: Board
    cameras: dict[str, Camera]
    moments: list[Moment]
    shape: Matrix = field(default_factory=lambda: np.zeros(len(_SHAPE_SIGMAS)))
    noise_alone: dict[str, float] = field(default_factory=dict)
    motion_sigmas: tuple[float, float] | None = None

    def views(self, role: str) -> list[View]:
        return [moment.views[role] for moment in self.moments if role in moment.views]

    def residuals(self, role: str) -> list[Matrix]:
        """For each of `views(role)`: where its corners should be less where they are, (N, 2)."""
        residual, _, _ = self._linearised[role]
        return np.split(residual, np.flatnonzero(np.diff(self._corners[role].moment)) + 1)

    def noise(self, role: str) -> float:
        """A camera's median reprojection error, in pixels."""
        return float(np.median(np.linalg.norm(self._linearised[role][0], axis=1)))

    def error_growth(self) -> float:
        """The largest ratio of a camera's error in the rig to its error alone."""
        alone = self.noise_alone
        return max(self.noise(role) / max(alone[role], _MIN_NOISE) for role in self.cameras)

    def adjusted(self, only_moments: bool = False) -> "Bundle":
        """The bundle that fits best. Each camera is weighted by its own noise."""
        bundle, damping = self, _FIRST_DAMPING
        fixed = self._moment_columns.min() if only_moments else 0
        for _ in range(_MAX_STEPS):
            noise = bundle._noises()
            (hessian, gradient), cost = bundle._normal_equations(noise), bundle._cost(noise)
            while True:
                damped = hessian + np.diag(damping * hessian.diagonal() + 1e-9)
                step = -np.linalg.solve(damped[fixed:, fixed:], gradient[fixed:])
                stepped = bundle._stepped(np.pad(step, (fixed, 0)))
                if stepped and stepped._cost(noise) < cost:
                    break
                if (damping := damping * _DAMPING_FACTOR) > _MAX_DAMPING:
                    return bundle
            bundle, damping = stepped, damping / _DAMPING_FACTOR
            if bundle._cost(noise) > _CONVERGED * cost:
                break
        return bundle

    def focal_sigmas(self) -> dict[str, float]:
        """The relative standard deviation that the corners' noise leaves in each focal length."""
        hessian, _ = self._normal_equations(self._noises())
        variances = np.linalg.inv(hessian + np.diag(1e-12 * hessian.diagonal() + 1e-9)).diagonal()
        return {role: abs(variances[own[0]]) ** 0.5 for role, own in self._columns.items()}

    def _noises(self) -> dict[str, float]:
        """The cameras' noises, kept in the ratio that they have alone.

        Otherwise one camera would gain ever more weight, and leave all disagreement to the others.
        """
        own = np.array([self.noise(role) for role in self.cameras]).clip(_MIN_NOISE)
        if self.noise_alone:
            alone = np.array([self.noise_alone[role] for role in self.cameras]).clip(_MIN_NOISE)
            own = alone * (own / alone).mean()
        return dict(zip(self.cameras, own, strict=True))

    @cached_property
    def _corners(self) -> dict[str, _Corners]:
        corners = {}
        for role in self.cameras:
            seen = {i: m.views[role].corners for i, m in enumerate(self.moments) if role in m.views}
            grids, pixels, _ = zip(*seen.values(), strict=True)
            moment = np.repeat(list(seen), [len(grid) for grid in grids])
            corners[role] = _Corners(moment, np.concatenate(grids), np.concatenate(pixels))
        return corners

    @cached_property
    def _columns(self) -> dict[str, NumpyArray]:
        """Each camera's unknowns. The board's shape comes before them, and the moments after."""
        counts = [_INTRINSICS + len(camera.distortion) + _POSE for camera in self.cameras.values()]
        columns = np.split(len(self.shape) + np.arange(sum(counts)), np.cumsum(counts)[:-1])
        return dict(zip(self.cameras, columns, strict=True))

    @cached_property
    def _moment_columns(self) -> NumpyArray:
        width = _POSE + _LENS_MOTION * bool(self.motion_sigmas)
        start = len(self.shape) + sum(map(len, self._columns.values()))
        return start + np.arange(len(self.moments) * width).reshape(-1, width)

    @cached_property
    def _prior(self) -> tuple[Matrix, Matrix]:
        """Each unknown's distance from its prior's mean, and that prior's precision."""
        count = self._moment_columns.max() + 1
        offset, sigma = np.zeros(count), np.full(count, np.inf)
        offset[: len(self.shape)], sigma[: len(self.shape)] = self.shape, _SHAPE_SIGMAS
        for role, camera in self.cameras.items():
            own, size = self._columns[role][2:-_POSE], np.array(camera.size)
            offset[own] = *(camera.K[:2, 2] - (size - 1) / 2), *camera.distortion
            sigma[own] = np.r_[_CENTRE_SIGMA * size, _DISTORTION_SIGMAS[camera.model]][: len(own)]
        if self.motion_sigmas:
            motion, (shift, zoom) = self._moment_columns[:, _POSE:], self.motion_sigmas
            offset[motion] = [moment.lens_motion for moment in self.moments]
            sigma[motion] = shift, shift, zoom
        return offset, sigma**-2

    @cached_property
    def _linearised(self) -> dict[str, tuple[Matrix, Matrix, Matrix]]:
        return {role: self._linearise(role) for role in self.cameras}

    def _linearise(self, role: str) -> tuple[Matrix, Matrix, Matrix]:
        """Residuals (N, 2), and their Jacobians by the shape and the camera, and by the moment."""
        camera, corners = self.cameras[role], self._corners[role]
        basis = _shape_basis(self.board, corners.grid)
        on_board = board_points(self.board, corners.grid) + basis @ self.shape
        poses = camera.camera_from_rig @ np.stack([m.rig_from_board for m in self.moments])
        rotation, translation = poses[corners.moment, :3, :3], poses[corners.moment, :3, 3]
        points = (rotation @ on_board[..., None])[..., 0] + translation
        pixels, by_point, by_lens = _project(camera, points)

        by_board = by_point @ rotation
        by_pose = np.dstack([np.cross(points[:, None], by_point), by_point])
        by_pose *= role != next(iter(self.cameras))
        by_moment = np.zeros((len(points), 2, self._moment_columns.shape[1]))
        by_moment[..., :_POSE] = np.dstack([np.cross(on_board[:, None], by_board), by_board])
        if self.motion_sigmas and role == "main":
            motion = np.stack([moment.lens_motion for moment in self.moments])[corners.moment]
            by_moment[..., _POSE:-1], by_moment[..., -1] = np.eye(2), pixels - camera.K[:2, 2]
            pixels = pixels + (by_moment[..., _POSE:] @ motion[..., None])[..., 0]
        residual = np.where(points[:, 2:] > 0, pixels - corners.pixels, _BEHIND_ERROR)
        return residual, np.dstack([by_board @ basis, by_lens, by_pose]), by_moment

    def _cost(self, noise: dict[str, float]) -> float:
        offset, precision = self._prior
        cost = precision @ offset**2
        for role, (residual, _, _) in self._linearised.items():
            squares = (residual**2).sum(1) / (_CAUCHY_SCALE * noise[role]) ** 2
            cost += _CAUCHY_SCALE**2 * np.log1p(squares).sum()
        return float(cost)

    def _normal_equations(self, noise: dict[str, float]) -> tuple[Matrix, Matrix]:
        offset, precision = self._prior
        hessian, gradient = np.diag(precision), precision * offset
        for role, (residual, by_shared, by_moment) in self._linearised.items():
            root = (noise[role] ** 2 + (residual**2).sum(1) / _CAUCHY_SCALE**2) ** -0.5
            rows = np.dstack([by_shared, by_moment, residual]) * root[:, None, None]
            moments, starts = np.unique(self._corners[role].moment, return_index=True)
            shared = np.r_[: len(self.shape), self._columns[role]]
            for moment, block in zip(moments, np.split(rows, starts[1:]), strict=True):
                block = block.reshape(-1, block.shape[2])
                own, product = np.append(shared, self._moment_columns[moment]), block.T @ block
                hessian[own[:, None], own] += product[:-1, :-1]
                gradient[own] += product[:-1, -1]
        return hessian, gradient

    def _stepped(self, step: Matrix) -> "Bundle | None":
        """The bundle after a step, or None if the step would more than double a focal length."""
        cameras, moments = {}, []
        for role, camera in self.cameras.items():
            zoom, shift, distortion, turn, move = np.split(
                step[self._columns[role]], [2, 4, -6, -3]
            )
            if not abs(zoom).max() < np.log(2):
                return None
            cameras[role] = replace(
                camera,
                K=pinhole(*camera.K.diagonal()[:2] * np.exp(zoom), *camera.K[:2, 2] + shift),
                distortion=camera.distortion + distortion,
                camera_from_rig=rigid_transform(turn, move) @ camera.camera_from_rig,
            )
        for moment, own in zip(self.moments, step[self._moment_columns], strict=True):
            pose = moment.rig_from_board @ rigid_transform(own[:3], own[3:_POSE])
            motion = moment.lens_motion + (own[_POSE:] if len(own) > _POSE else 0)
            moments.append(Moment(moment.views, pose, motion))
        return replace(
            self, cameras=cameras, moments=moments, shape=self.shape + step[: len(self.shape)]
        )


def board_points(board: Board, grid: NumpyArray) -> Matrix:
    """The points (..., 3) in metres of corners (..., 2) on a flat board."""
    return np.concatenate([grid * board.square, np.zeros((*grid.shape[:-1], 1))], -1)


def _shape_basis(board: Board, grid: NumpyArray) -> Matrix:
    """(N, 3, 4): how far each term of the board's shape moves each corner, in metres.

    The terms stay the same if the board is numbered from its other end. Shifting the numbers
    changes only the board's pose.
    """
    half = (np.array(board.corners) - 1) / 2
    x, y = ((grid - half) * board.square).T
    basis = np.zeros((len(grid), 3, len(_SHAPE_SIGMAS)))
    basis[:, 0, 0], basis[:, 1, 0] = x, -y
    basis[:, 2, 1:] = np.stack([x * x, y * y, x * y], 1) / (half.max() * board.square)
    return basis


def _project(camera: Camera, points: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """Pixels (N, 2), and their Jacobians by the points and by the camera's lens."""
    project = cv2.fisheye.projectPoints if camera.fisheye else cv2.projectPoints
    in_front = np.where(points[:, 2:] > 0, points, [0, 0, 1])[None]
    pixels, jacobian = project(in_front, np.zeros(3), np.zeros(3), camera.K, camera.distortion)
    rows: NumpyArray = jacobian.reshape(len(points), 2, -1) * (points[:, 2:, None] > 0)
    # The two models order their Jacobians' columns differently.
    point, lens = (slice(11, 14), slice(0, 8)) if camera.fisheye else (slice(3, 6), slice(6, None))
    by_lens = rows[..., lens]
    by_lens[..., :2] *= camera.K.diagonal()[:2]
    return np.asarray(pixels, float).reshape(-1, 2), rows[..., point], by_lens
