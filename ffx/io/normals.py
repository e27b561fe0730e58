"""Surface normals for a depth map's point cloud."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ffx.core.inputs import Array, as_tensor
from ffx.io.tof import MAX_SURFACE_STEP

#: The pixels on each side over which tangents are averaged. A round value: a smaller one shows the
#: depth's noise, and a larger one rounds corners off.
_RADIUS = 4


def surface_normals(points: Array) -> Tensor:
    """Estimates the surface normal at each pixel's point.

    A normal is the cross product of the mean horizontal and vertical tangents around its pixel,
    after Holzer et al. (IROS 2012). The mean stops at depth edges.

    Args:
        points: (H, W, 3) in the camera's frame, as from `Camera.points`. NaN is unknown.

    Returns:
        float32 (H, W, 3) on the CPU: unit vectors on the camera's side of the surface. A point that
        has no neighbours faces the camera, and an unknown one has NaN.

    Examples:
        >>> import numpy as np
        >>> from ffx import Camera, io
        >>> camera = Camera((4, 3), [[400, 0, 1.5], [0, 400, 1], [0, 0, 1]])
        >>> wall = camera.points(np.full((3, 4), 2.0))
        >>> round(float(io.surface_normals(wall)[1, 1, 2]), 3)
        -1.0
    """
    cloud = as_tensor("points", points, "cpu").float().numpy()
    if cloud.ndim != 3 or cloud.shape[2] != 3:
        raise ValueError(f"points must have shape (H, W, 3), got {cloud.shape}")
    with np.errstate(invalid="ignore", divide="ignore"):
        down, across = _tangents(np.moveaxis(cloud, 2, 0).copy())
        normals = np.cross(down, across, axis=0).transpose(1, 2, 0)
        normals = np.where(normals.any(-1, keepdims=True), normals, cloud)
        away = np.where((normals * cloud).sum(-1, keepdims=True) < 0, -1, 1)
        normals /= -away * np.linalg.norm(normals, axis=-1, keepdims=True)
    normals[~np.isfinite(cloud).all(-1)] = np.nan
    return torch.from_numpy(np.ascontiguousarray(normals))


def _tangents(cloud: NDArray[np.float32]) -> NDArray[np.float32]:
    """Sums of the steps down and across, (2, 3, H, W), around each of the points (3, H, W)."""
    tangents = np.zeros((2, *cloud.shape), np.float32)
    # The two neighbours of each link, down and across, and whether they lie on one surface.
    ends = (np.s_[..., :-1, :], np.s_[..., 1:, :]), (np.s_[..., :-1], np.s_[..., 1:])
    links = []
    for tangent, (first, second) in zip(tangents, ends, strict=True):
        steps = cloud[second] - cloud[first]
        links.append(abs(steps[2]) < MAX_SURFACE_STEP * cloud[first][2])
        steps = np.where(links[-1], steps, 0)
        tangent[first] += steps
        tangent[second] += steps
    for _ in range(_RADIUS):
        for is_linked, (first, second) in zip(links, ends, strict=True):
            from_first, from_second = tangents[first] * is_linked, tangents[second] * is_linked
            tangents[first] += from_second
            tangents[second] += from_first
    return tangents
