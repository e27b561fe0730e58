"""Drops measured depth that stereo between the photos contradicts.

Multipath and glare bias a ToF sensor most on dark and distant things. The bias is much the same
from every viewpoint, so a fit would not average it out.
"""

import torch
from torch import Tensor

from ffx.geometry import Camera
from ffx.geometry.camera import transform_points
from ffx.nerf.observations import DepthObservations

# These are round values.
#: Depths are compared in a grid with so many cells along each side of a photo.
_GRID_SIDE = 48
#: A cell needs so many stereo points, and a measurement must miss all of them by this share.
_MIN_POINTS, _TOLERANCE = 3, 0.015
#: A sensor is trusted if this share of its checked measurements agree.
_MIN_AGREEMENT = 0.5


def check_against_stereo(
    measured: DepthObservations, stereo: DepthObservations, cameras: dict[int, Camera]
) -> tuple[DepthObservations, bool]:
    """Checks each measurement in the nearest photo that has stereo points.

    Returns:
        The measurements that are not contradicted, and whether the sensor is mostly right where
        it could be checked.
    """
    references = stereo.photo.unique().tolist()
    if not references or not len(measured.points):
        return measured, True
    positions = torch.stack([torch.tensor(cameras[index].position) for index in references])
    nearest = torch.cdist(measured.origins, positions).argmin(1)
    checked, agrees = torch.zeros((2, len(nearest)), dtype=torch.bool)
    for rank, index in enumerate(references):
        cell, distance = _cells_and_distances(cameras[index], stereo.points[stereo.photo == index])
        unknown = distance.new_zeros(_GRID_SIDE**2 + 1)
        low, high = (
            unknown.scatter_reduce(0, cell, distance, which, include_self=False)
            for which in ("amin", "amax")
        )
        is_known = cell.bincount(minlength=len(unknown)) >= _MIN_POINTS
        is_known[-1] = False
        own = nearest == rank
        cell, distance = _cells_and_distances(cameras[index], measured.points[own])
        miss = torch.maximum(low[cell] - distance, distance - high[cell])
        checked[own], agrees[own] = is_known[cell], is_known[cell] & (miss < _TOLERANCE * distance)
    return measured.select(agrees | ~checked), bool(agrees.sum() >= _MIN_AGREEMENT * checked.sum())


def _cells_and_distances(camera: Camera, points: Tensor) -> tuple[Tensor, Tensor]:
    """(N,) each. Points that are out of view share the cell after the last."""
    local = transform_points(camera.camera_from_rig, points)
    place = ((camera.project(local) + 0.5) / torch.tensor(camera.size)).nan_to_num(-1)
    x, y = (place.clamp(0, 1) * _GRID_SIDE).long().T
    inside = ((place >= 0) & (place < 1)).all(1)
    return torch.where(inside, y * _GRID_SIDE + x, _GRID_SIDE**2), local.norm(dim=1)
