"""Refines a depth sensor's pose and focal length against the points that the photos triangulate.

It is point-to-plane ICP (Chen and Medioni, 1992) with a Cauchy loss. One correction, in the
sensor's own frame, serves all the photos that share the sensor.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ffx import ops
from ffx.geometry.camera import pinhole, rigid_transform, transform_points
from ffx.nerf.depth_planes import planes_around
from ffx.nerf.observations import DepthObservations
from ffx.photos import Photo

# These are round values.
#: The prior's standard deviations: of the rotation in radians, of the position in metres, and of
#: the logarithm of the focal length.
_PRIOR_SIGMAS = (0.02,) * 3 + (0.02,) * 3 + (0.05,)
#: The Gauss-Newton steps, the most depth maps that they read, and the fewest points that they need.
_ITERATIONS, _MAX_MAPS, _MIN_POINTS = 6, 12, 100
#: The correction is used only if it leaves less than this share of the cost.
_MAX_COST_SHARE = 0.8


def register_sensors(photos: Sequence[Photo], points: DepthObservations) -> list[Photo]:
    """The photos with their sensors corrected. Photos and points are in metres."""
    groups: dict[bytes, list[int]] = defaultdict(list)
    for index, photo in enumerate(photos):
        if photo.depth:
            groups[photo.depth.camera.K.tobytes()].append(index)
    result = list(photos)
    for indices in groups.values():
        seen = [(photos[i], points.points[points.photo == i]) for i in indices]
        seen = [(photo, found) for photo, found in seen if len(found)]
        correction = _find_correction(seen[:: len(seen) // _MAX_MAPS + 1])
        if correction is not None:
            for index in indices:
                result[index] = _corrected(photos[index], correction)
    return result


def _find_correction(seen: list[tuple[Photo, Tensor]]) -> Tensor | None:
    """A rotation vector, a translation and a log focal scale (7,); None if it would gain little."""
    if sum(len(points) for _, points in seen) < _MIN_POINTS:
        return None
    precision = torch.tensor(_PRIOR_SIGMAS, dtype=torch.float64) ** -2
    correction, costs = torch.zeros_like(precision), []
    for _ in range(_ITERATIONS):
        rows = torch.cat([_linearise(_corrected(photo, correction), at) for photo, at in seen])
        if len(rows) < _MIN_POINTS:
            return None
        jacobian, residual = rows[:, :-1], rows[:, -1]
        costs.append(float(residual.square().log1p().mean()))
        weighted = jacobian.T / (1 + residual.square())
        gradient = weighted @ residual + precision * correction
        hessian = weighted @ jacobian + precision.diag()
        correction = correction - ops.invert_positive(hessian) @ gradient
    return correction if costs[-1] < _MAX_COST_SHARE * costs[0] else None


def _linearise(photo: Photo, points: Tensor) -> Tensor:
    """(N, 8) for the points that have a plane: the residual's Jacobian, and the residual."""
    assert photo.depth is not None
    sensor, distance, confidence = photo.depth.read()
    local = transform_points(photo.in_scene(sensor).camera_from_rig, points)
    normal, centre = planes_around(local, sensor, distance, confidence)
    by_focal = (normal * local)[:, :2].sum(1, keepdim=True)
    residual = (normal * (local - centre)).sum(1, keepdim=True)
    rows = torch.cat([torch.linalg.cross(local, normal), normal, by_focal, residual], 1)
    return rows[normal.any(1)]


def _corrected(photo: Photo, correction: Tensor) -> Photo:
    assert photo.depth is not None
    sensor, values = photo.depth.camera, correction.numpy()
    scale = float(np.exp(values[6]))
    pose = rigid_transform(values[:3], values[3:6]) @ sensor.camera_from_rig
    sensor = replace(sensor, K=sensor.K @ pinhole(scale, scale, 0, 0), camera_from_rig=pose)
    return replace(photo, depth=replace(photo.depth, camera=sensor))
