"""From a depth map and its confidence to the pixels that are kept, and to their point cloud."""

import torch
from torch import Tensor

from ffx.core.files import PathLike
from ffx.core.inputs import Array, as_tensor
from ffx.geometry import Camera
from ffx.io.normals import surface_normals
from ffx.io.ply import write_ply


def check_min_confidence(min_confidence: float) -> None:
    """Raises ValueError unless the threshold is a confidence."""
    if not 0 <= min_confidence <= 1:
        raise ValueError(f"the minimum confidence must be from 0 to 1, got {min_confidence}")


def mask_unconfident(values: Array, confidence: Array, min_confidence: float) -> Tensor:
    """Returns a map of depth or disparity with NaN where its confidence is below a threshold.

    Args:
        values, confidence: floats of one shape.
        min_confidence: from 0, which keeps every pixel, to 1.

    Examples:
        >>> import numpy as np
        >>> from ffx import io
        >>> io.mask_unconfident(np.array([1.5, 2.0]), np.array([0.9, 0.1]), 0.5).tolist()
        [1.5, nan]
    """
    check_min_confidence(min_confidence)
    values = as_tensor("values", values)
    if min_confidence == 0:
        return values
    return values.where(as_tensor("confidence", confidence) >= min_confidence, torch.nan)


def write_cloud(
    path: PathLike, camera: Camera, depth: Tensor, image: Tensor, confidence: Tensor, normals: bool
) -> None:
    """Writes a depth map's points as `write_ply` does, with their normals if those are wanted."""
    points = camera.points(depth)
    write_ply(path, points, image, confidence, surface_normals(points) if normals else None)
