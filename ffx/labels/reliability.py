"""Which of a rendering's depths can be trusted as labels.

Ambient occlusion does not tell: regularisers make a sharp surface at any depth on a blank wall. So
the depth must be confirmed by the points that stereo and depth sensors found, from any photo.
"""

import cv2
import torch
from torch import Tensor

from ffx.geometry import Camera
from ffx.geometry.camera import transform_points

# These are round values.
#: A point confirms the surface within a share of its depth: the points' median error, since sensors
#: differ in noise, but within these limits.
_MIN_TOLERANCE, _MAX_TOLERANCE = 0.01, 0.03
#: It contradicts the surface from so many tolerances in front. One behind it may just be hidden.
_CONTRADICTION = 3
#: Points are counted within this share of the image's longer side, and a pixel needs so many.
_POINT_RADIUS, _MIN_POINTS = 0.008, 3
#: Points that cover less than this share of a view are too few for their absence to mean anything.
_MIN_COVERAGE = 0.5
#: A pixel has texture if the standard deviation is over so many grey levels, within this share of
#: the image's longer side.
_MIN_CONTRAST, _TEXTURE_RADIUS = 0.9, 0.017


def is_reliable(image: Tensor, depth: Tensor, camera: Camera, points: Tensor | None) -> Tensor:
    """(H, W), where the scene's `points` (N, 3) confirm a rendered depth.

    In a view that few points cover, it is enough for the other pixels to have texture.
    """
    if points is None:
        return has_texture(image)
    local = transform_points(camera.camera_from_rig, points)
    pixels = camera.project(local).round()
    inside = ((pixels >= 0) & (pixels < torch.tensor(camera.size))).all(1)
    x, y = pixels[inside].long().T
    nearer = depth.cpu()[y, x] / local[inside, 2] - 1

    def count_nearby(which: Tensor) -> Tensor:
        counts = (y * depth.shape[1] + x)[which].bincount(minlength=depth.numel()).view(depth.shape)
        window = _window(depth, _POINT_RADIUS)
        return torch.from_numpy(cv2.boxFilter(counts.float().numpy(), -1, window, normalize=False))

    errors = nearer.abs()
    typical = errors[errors < _CONTRADICTION * _MAX_TOLERANCE].median().nan_to_num(0)
    tolerance = typical.clamp(_MIN_TOLERANCE, _MAX_TOLERANCE)
    confirming = count_nearby(errors < tolerance)
    contradicting = count_nearby(nearer > _CONTRADICTION * tolerance)
    reliable = (confirming >= _MIN_POINTS) & (confirming > contradicting)
    covered = count_nearby(nearer.isfinite()) >= _MIN_POINTS
    if covered.sum() < _MIN_COVERAGE * depth.isfinite().sum().cpu():
        reliable |= has_texture(image).cpu() & ~covered
    return reliable.to(depth.device)


def has_texture(image: Tensor) -> Tensor:
    """(H, W), where a uint8 image (H, W, 3) has some contrast nearby."""
    # Centring the levels keeps float32 precise in the variance.
    levels, window = image.cpu().float().numpy() - 128, _window(image, _TEXTURE_RADIUS)
    mean = cv2.blur(levels, window)
    variance = cv2.blur(levels * levels, window) - mean * mean
    return torch.from_numpy(variance.mean(2) > _MIN_CONTRAST**2).to(image.device)


def _window(image: Tensor, radius: float) -> tuple[int, int]:
    side = 2 * round(radius * max(image.shape[:2])) + 3
    return side, side
