"""Surface normals for a depth map's point cloud."""

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ffx.core.inputs import Array, as_tensor
from ffx.io.tof import MAX_SURFACE_STEP

#: The side of the window over which tangents are averaged, in pixels. A round value: a smaller one
#: shows the depth's noise, and a larger one rounds corners off.
_WINDOW = 7


def surface_normals(points: Array) -> Tensor:
    """Estimates the surface normal at each pixel's point.

    A normal is the cross product of the mean horizontal and vertical tangents around its pixel,
    after Holzer et al. (IROS 2012). A step across a depth edge is no tangent, and is left out.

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
        normals = np.cross(_tangents(cloud, axis=0), _tangents(cloud, axis=1))
        normals = np.where(normals.any(-1, keepdims=True), normals, cloud)
        away = np.where((normals * cloud).sum(-1, keepdims=True) < 0, -1, 1)
        normals /= -away * np.linalg.norm(normals, axis=-1, keepdims=True)
    normals[~np.isfinite(cloud).all(-1)] = np.nan
    return torch.from_numpy(normals)


def _tangents(cloud: NDArray[np.float32], axis: int) -> NDArray[np.float32]:
    """The sum of the steps between neighbours along an axis, over each pixel's window."""
    steps = np.diff(cloud, axis=axis, append=np.float32("nan"))
    steps[~(abs(steps[..., 2]) < MAX_SURFACE_STEP * cloud[..., 2])] = 0
    # A running sum, as in a box filter, would leave rounding errors where there are no steps.
    ones = np.ones(_WINDOW, np.float32)
    return np.asarray(cv2.sepFilter2D(steps, -1, ones, ones, borderType=cv2.BORDER_CONSTANT))
