"""Bundle adjustment: Levenberg-Marquardt on the feature tracks' reprojection errors.

It follows Triggs et al., "Bundle Adjustment: A Modern Synthesis" (Vision Algorithms 1999), with a
Cauchy loss, and with the points eliminated by the Schur complement. The given cameras act as a
Gaussian prior, which fixes the gauge: the scene keeps its frame and its scale. A camera without
distortion often has a guessed lens, so its focal length is refined too, once for each lens; and so
are its principal point and radial distortion, if enough photos share it.

Shapes use V photos, P points and K observations of each point.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ffx.geometry import Camera
from ffx.geometry.camera import pinhole
from ffx.nerf.tracks import Tracks

# These are round values; none is derived from a measurement.
#: The prior's standard deviations: in radians, as a share of the median distance to the points,
#: and as a share of the focal length.
_ROTATION_SIGMA, _POSITION_SIGMA, _FOCAL_SIGMA = 0.01, 0.01, 0.05
#: The same for the principal point, as a share of the focal length, and for k1 and k2.
_CENTRE_SIGMA, _RADIAL_SIGMA = 0.005, 0.03
#: In fewer photos, those two can't be told from a turn of the camera and from the scene's shape.
_MIN_PHOTOS_FOR_DISTORTION = 8
#: This prior holds a parameter fixed, such as those of a lens that has been calibrated.
_FIXED_SIGMA = 1e-9
#: The solver stops after so many iterations, or once a step leaves over this share of the cost.
_MAX_ITERATIONS, _CONVERGED_COST_RATIO = 25, 0.999
#: The Gauss-Newton steps that move only the points.
_POINT_ITERATIONS = 10
#: Levenberg-Marquardt's λ, and its factors after an accepted step and after a rejected one.
_INITIAL_DAMPING, _DAMPING_DECREASE, _DAMPING_INCREASE = 1e-4, 0.1, 30
#: The Cauchy loss's scale is twice the median error, but at least this many pixels.
_MIN_CAUCHY_SCALE = 0.5
#: The error in pixels of a point behind its camera. Any value that marks an outlier would do.
_BEHIND_CAMERA_ERROR = 1e4
#: Distortion is constant beyond 63° from the axis, so that a stray point can't swamp it.
_MAX_SQUARED_RADIUS = 4
#: The Schur complement is summed over so many points at once, which bounds its memory.
_POINTS_PER_CHUNK = 2000

#: A camera's parameters: a rotation vector, a change of position, and a change of its lens.
_ROTATION, _POSITION, _LENS = slice(0, 3), slice(3, 6), slice(6, 11)
#: That change: the log of the focal length's scale, the principal point's shift, and k1 and k2.
_LOG_FOCAL, _CENTRE, _RADIAL, _LENS_PARAMETERS = slice(0, 1), slice(1, 3), slice(3, 5), 5


class DepthPlanes(NamedTuple):
    """For each observation, the plane that a depth sensor measured, on which its point should lie.

    Attributes:
        normal, offset: (P, K, 3) and (P, K). The point-to-plane residual, normal·point − offset, is
            in standard deviations. Both are zero where nothing was measured.
        attached: (P, K), true if the plane is in the camera's frame, false if in the scene's.
    """

    normal: Tensor
    offset: Tensor
    attached: Tensor


class _Linearisation(NamedTuple):
    """Each observation's R residuals (P, K, R, 1) and their Jacobians, with the robust weights.

    The Jacobians (P, K, R, ·) are by the point in the camera's frame, the point in the scene's
    frame, the camera's position, and its lens.
    """

    residual: Tensor
    by_local: Tensor
    by_point: Tensor
    by_position: Tensor
    by_lens: Tensor


@dataclass(frozen=True, eq=False)
class Bundle:
    """Cameras and triangulated points, as one state of the adjustment.

    Attributes:
        given: the cameras that it started from. The tracks are normalised by their lenses.
        rotation: (V, 3, 3), from the scene's frame to each camera's.
        position: (V, 3), each camera's centre.
        lens_change: (V, 5), from each given lens. It is zero except within `adjusted`.
        points: (P, 3), one for each track.
        planes: measured depth, as a further term of the cost.
    """

    given: Sequence[Camera]
    tracks: Tracks
    rotation: Tensor
    position: Tensor
    lens_change: Tensor
    points: Tensor
    planes: DepthPlanes | None = None

    @classmethod
    def from_cameras(cls, cameras: Sequence[Camera], tracks: Tracks) -> "Bundle":
        """The cameras as given, with the tracks triangulated."""
        poses = torch.from_numpy(np.stack([camera.rig_from_camera for camera in cameras]))
        without_points = cls(
            cameras,
            tracks,
            rotation=poses[:, :3, :3].mT,
            position=poses[:, :3, 3],
            lens_change=poses.new_zeros((len(poses), _LENS_PARAMETERS)),
            points=poses.new_zeros((0, 3)),
        )
        return without_points.triangulated(tracks)

    def triangulated(self, tracks: Tracks) -> "Bundle":
        """With these tracks, each at the point nearest to its rays (the midpoint method)."""
        rays = functional.pad(tracks.xy, (0, 1), value=1)
        rays = functional.normalize((rays[..., None] * self.rotation[tracks.photo]).sum(2), dim=2)
        # I − r·rᵀ keeps the part of a vector that is perpendicular to the ray r.
        projectors = torch.eye(3) - rays[..., None] * rays[..., None, :]
        projectors *= (tracks.photo >= 0)[..., None, None]
        centroid = self.position.mean(0)
        rhs = (projectors * (self.position - centroid)[tracks.photo][..., None, :]).sum((1, 3))
        points = torch.linalg.solve(projectors.sum(1) + 1e-9 * torch.eye(3), rhs) + centroid
        return replace(self, tracks=tracks, points=points, planes=None)

    @property
    def observed(self) -> Tensor:
        """(P, K), false in the tracks' padding."""
        return self.tracks.photo >= 0

    def camera_to_point(self) -> Tensor:
        """(P, K, 3), the vector from each observation's camera to its point."""
        return self.points[:, None] - self.position[self.tracks.photo]

    def reprojection_errors(self) -> Tensor:
        """(P, K), in pixels. They are large behind a camera, and NaN in the tracks' padding."""
        local = self._points_in_cameras()
        errors = self._reprojection_residuals(local).norm(dim=2)
        errors = torch.where(local[..., 2] > 0, errors, _BEHIND_CAMERA_ERROR)
        return torch.where(self.observed, errors, torch.nan)

    def median_error(self) -> float:
        """The median reprojection error, in pixels."""
        return float(self.reprojection_errors().nanmedian())

    def cameras(self) -> list[Camera]:
        """The given cameras, with this state's poses and lenses."""
        cameras = []
        for index, camera in enumerate(self.given):
            pose, change = np.eye(4), self.lens_change[index].numpy()
            pose[:3, :3] = self.rotation[index].numpy()
            pose[:3, 3] = -pose[:3, :3] @ self.position[index].numpy()
            scale = float(np.exp(change[_LOG_FOCAL][0]))
            intrinsics = camera.K @ pinhole(scale, scale, *change[_CENTRE])
            radial = change[_RADIAL]
            distortion = camera.distortion
            if radial.any():
                distortion = np.r_[radial, 0, 0] + (distortion[:4] if distortion.any() else 0)
            cameras.append(
                replace(camera, K=intrinsics, distortion=distortion, camera_from_rig=pose)
            )
        return cameras

    def with_points_adjusted(self) -> "Bundle":
        """The best that these cameras can do, against which `adjusted` can be judged."""
        best = self
        for _ in range(_POINT_ITERATIONS):
            rows = best._linearise_reprojection(best._points_in_cameras(), best._cauchy_scale())
            _, step = _solve_points(rows.residual, rows.by_point, _INITIAL_DAMPING)
            best = replace(best, points=best.points - step[..., 0])
        return best

    def adjusted(self, original: Sequence[Camera] | None = None) -> "Bundle":
        """The result of Levenberg-Marquardt, with this state as its start and as its prior.

        Args:
            original: the cameras before any earlier adjustment, which tell whose lens is a guess.
        """
        columns = self._parameter_columns()
        precision = self._prior_precision(columns, original or self.given)
        is_free = precision < _FIXED_SIGMA**-2 / 2
        best, from_prior, damping = self, torch.zeros_like(precision), _INITIAL_DAMPING
        for _ in range(_MAX_ITERATIONS):
            cauchy_scale = best._cauchy_scale()
            step, point_step = best._solve(columns, precision, from_prior, cauchy_scale, damping)
            trial = best._stepped((step * is_free)[columns], point_step)
            cost = best._cost(cauchy_scale, precision, from_prior)
            trial_cost = trial._cost(cauchy_scale, precision, from_prior + step)
            if trial_cost < cost:
                best, from_prior, damping = trial, from_prior + step, damping * _DAMPING_DECREASE
                if trial_cost > _CONVERGED_COST_RATIO * cost:
                    break
            else:
                damping *= _DAMPING_INCREASE
        cameras = best.cameras()
        tracks = self.tracks.through_lenses(self.given, cameras)
        return replace(best, given=cameras, tracks=tracks, lens_change=self.lens_change)

    def _cauchy_scale(self) -> float:
        return max(2 * self.median_error(), _MIN_CAUCHY_SCALE)

    def _parameter_columns(self) -> Tensor:
        """(V, 11), where each camera's parameters are among the unknowns.

        All the poses come first. Cameras with equal intrinsics then share one lens.
        """
        pose_count, lenses = 6 * len(self.given), dict[bytes, int]()
        lens = torch.tensor([lenses.setdefault(c.K.tobytes(), len(lenses)) for c in self.given])
        lens_columns = (
            pose_count + _LENS_PARAMETERS * lens[:, None] + torch.arange(_LENS_PARAMETERS)
        )
        return torch.cat([torch.arange(pose_count).view(-1, 6), lens_columns], 1)

    def _prior_precision(self, columns: Tensor, original: Sequence[Camera]) -> Tensor:
        """1/σ² for each of the cameras' unknowns."""
        distance = float(self.camera_to_point().norm(dim=2)[self.observed].median())
        pose_sigmas = [_ROTATION_SIGMA] * 3 + [_POSITION_SIGMA * distance] * 3
        photo_counts = columns[:, -1].bincount()[columns[:, -1]].tolist()
        sigmas = [
            pose_sigmas + _lens_sigmas(*lens) for lens in zip(original, photo_counts, strict=True)
        ]
        precision = self.points.new_zeros(int(columns.max()) + 1)
        precision[columns] = self.points.new_tensor(sigmas) ** -2
        return precision

    def _given_focals(self) -> Tensor:
        focals = self.points.new_tensor([camera.focal for camera in self.given])
        return focals[self.tracks.photo, None]

    def _points_in_cameras(self) -> Tensor:
        return (self.rotation[self.tracks.photo] * self.camera_to_point()[..., None, :]).sum(3)

    def _reprojection_residuals(self, local: Tensor) -> Tensor:
        """(P, K, 2) in pixels, for the points (P, K, 3) in their cameras' frames."""
        change, xy = self.lens_change[self.tracks.photo], local[..., :2] / _safe_depth(local)
        bend = (change[..., _RADIAL] * _radial_terms(xy)).sum(2, keepdim=True)
        xy = change[..., _LOG_FOCAL].exp() * (1 + bend) * xy + change[..., _CENTRE]
        return self._given_focals() * (xy - self.tracks.xy)

    def _plane_residuals(self, local: Tensor, planes: DepthPlanes) -> Tensor:
        """(P, K) in standard deviations, for the points (P, K, 3) in their cameras' frames."""
        points = torch.where(planes.attached[..., None], local, self.points[:, None])
        return (planes.normal * points).sum(2) - planes.offset

    def _cost(self, cauchy_scale: float, precision: Tensor, from_prior: Tensor) -> float:
        """The Cauchy loss, with a pixel as the features' standard deviation, plus the prior."""
        errors = self.reprojection_errors()
        cost = cauchy_scale**2 * (errors / cauchy_scale).square().log1p().nansum()
        if self.planes is not None:
            residuals = self._plane_residuals(self._points_in_cameras(), self.planes)
            cost = cost + residuals.square().log1p().sum()
        return float(cost) + float((precision * from_prior.square()).sum())

    def _linearise_reprojection(self, local: Tensor, cauchy_scale: float) -> _Linearisation:
        """Two rows for each observation. Padding and points behind a camera get no weight.

        The Jacobians leave out the slight change of distortion, which only slows convergence.
        """
        photo, depth = self.tracks.photo, _safe_depth(local)
        sqrt_weight = _cauchy_sqrt_weight(self.reprojection_errors() / cauchy_scale)
        sqrt_weight = (sqrt_weight.nan_to_num(0) * (local[..., 2] > 0))[..., None]
        weighted_focal = (
            sqrt_weight * self._given_focals() * self.lens_change[photo][..., _LOG_FOCAL].exp()
        )
        xy = local[..., :2] / depth
        identity = torch.eye(2).expand(*photo.shape, 2, 2)
        by_radial = xy[..., None] * _radial_terms(xy)[..., None, :]
        by_local = torch.cat([identity, -xy[..., None]], 3)
        by_local *= (weighted_focal / depth)[..., None]
        by_point = by_local @ self.rotation[photo]
        return _Linearisation(
            residual=(self._reprojection_residuals(local) * sqrt_weight)[..., None],
            by_local=by_local,
            by_point=by_point,
            by_position=-by_point,
            by_lens=weighted_focal[..., None] * torch.cat([xy[..., None], identity, by_radial], 3),
        )

    def _linearise_planes(self, local: Tensor, planes: DepthPlanes) -> _Linearisation:
        """One row for each observation. Only an attached plane moves with its camera."""
        residual = self._plane_residuals(local, planes)[..., None, None]
        sqrt_weight, attached = _cauchy_sqrt_weight(residual), planes.attached[..., None, None]
        normal = planes.normal[:, :, None] * sqrt_weight
        normal_in_scene = torch.where(attached, normal @ self.rotation[self.tracks.photo], normal)
        return _Linearisation(
            residual=sqrt_weight * residual,
            by_local=normal * attached,
            by_point=normal_in_scene,
            by_position=-normal_in_scene * attached,
            by_lens=residual.new_zeros((*residual.shape[:3], _LENS_PARAMETERS)),
        )

    def _linearise(self, cauchy_scale: float) -> tuple[Tensor, Tensor, Tensor]:
        """The residuals, and their Jacobians by the cameras' parameters and by the points."""
        local = self._points_in_cameras()
        rows = self._linearise_reprojection(local, cauchy_scale)
        if self.planes is not None:
            plane_rows = self._linearise_planes(local, self.planes)
            rows = _Linearisation._make(
                torch.cat(both, 2) for both in zip(rows, plane_rows, strict=True)
            )
        by_rotation = torch.linalg.cross(local[..., None, :], rows.by_local)
        by_camera = torch.cat([by_rotation, rows.by_position, rows.by_lens], 3)
        return rows.residual, by_camera, rows.by_point

    def _solve(
        self,
        columns: Tensor,
        precision: Tensor,
        from_prior: Tensor,
        cauchy_scale: float,
        damping: float,
    ) -> tuple[Tensor, Tensor]:
        """One damped Gauss-Newton step, for the cameras' unknowns and for the points (P, 3)."""
        residual, by_camera, by_point = self._linearise(cauchy_scale)
        index = columns[self.tracks.photo]

        # The points' part of the Hessian is block diagonal, so each 3×3 block is inverted alone.
        point_inverse, point_solution = _solve_points(residual, by_point, damping)
        coupling = (by_camera.mT @ by_point).flatten(1, 2)

        # The Schur complement leaves a dense system in the cameras alone.
        gradient = (by_camera.mT @ residual).flatten(1) - (coupling @ point_solution)[..., 0]
        gradient = (precision * from_prior).index_add_(0, index.flatten(), gradient.flatten())
        hessian = precision.diag()
        seen = by_camera[self.observed]
        _add_blocks(hessian, seen.mT @ seen, index[self.observed])
        hessian.diagonal().mul_(1 + damping)
        # Most tracks are short, so those of each length are summed without their padding.
        slots = (self.observed * torch.arange(1, index.shape[1] + 1)).amax(1)
        index = index.flatten(1)
        for length in slots.unique().tolist():
            used = slice(length * columns.shape[1])
            for chunk in (slots == length).nonzero()[:, 0].split(_POINTS_PER_CHUNK):
                part = coupling[chunk, used]
                _add_blocks(hessian, -part @ point_inverse[chunk] @ part.mT, index[chunk, used])
        step = -torch.linalg.solve(hessian, gradient)

        # Back-substitution gives the points' step.
        point_step = -(point_solution + point_inverse @ coupling.mT @ step[index][..., None])
        return step, point_step[..., 0]

    def _stepped(self, camera_step: Tensor, point_step: Tensor) -> "Bundle":
        skew = torch.linalg.cross(torch.eye(3).double()[None], camera_step[:, None, _ROTATION])
        return replace(
            self,
            rotation=torch.linalg.matrix_exp(skew) @ self.rotation,
            position=self.position + camera_step[:, _POSITION],
            lens_change=self.lens_change + camera_step[:, _LENS],
            points=self.points + point_step,
        )


def _solve_points(residual: Tensor, by_point: Tensor, damping: float) -> tuple[Tensor, Tensor]:
    """Each point's inverse Hessian (P, 3, 3), and its step's negative if the cameras stay."""
    hessian = (by_point.mT @ by_point).sum(1)
    mean_diagonal = hessian.diagonal(dim1=1, dim2=2).mean(1)[:, None, None]
    inverse = torch.linalg.inv(hessian + (mean_diagonal * (damping + 1e-6) + 1e-30) * torch.eye(3))
    return inverse, inverse @ (by_point.mT @ residual).sum(1)


def _lens_sigmas(camera: Camera, photo_count: int) -> list[float]:
    """The prior of the change of a lens that so many photos share."""
    if camera.distortion.any():
        return [_FIXED_SIGMA] * _LENS_PARAMETERS
    if camera.fisheye or photo_count < _MIN_PHOTOS_FOR_DISTORTION:
        return [_FOCAL_SIGMA] + [_FIXED_SIGMA] * (_LENS_PARAMETERS - 1)
    return [_FOCAL_SIGMA, _CENTRE_SIGMA, _CENTRE_SIGMA, _RADIAL_SIGMA, _RADIAL_SIGMA]


def _radial_terms(xy: Tensor) -> Tensor:
    """r² and r⁴ (..., 2) of normalised coordinates (..., 2)."""
    r2 = xy.square().sum(-1, keepdim=True).clamp_max(_MAX_SQUARED_RADIUS)
    return torch.cat([r2, r2.square()], -1)


def _safe_depth(local: Tensor) -> Tensor:
    """|z| (..., 1) of points (..., 3), kept away from zero."""
    return local[..., 2:].abs().clamp_min(1e-12)


def _cauchy_sqrt_weight(residual: Tensor) -> Tensor:
    """The square root of the Cauchy loss's weight in iteratively reweighted least squares."""
    return (1 + residual.square()).rsqrt()


def _add_blocks(matrix: Tensor, blocks: Tensor, index: Tensor) -> None:
    """Adds blocks (..., n, n) to a square matrix, at the rows and columns `index` (..., n)."""
    flat_index = index[..., None] * len(matrix) + index[..., None, :]
    matrix.view(-1).index_add_(0, flat_index.flatten(), blocks.flatten())
