"""OpenCV's rational and fisheye lens models in PyTorch.

A lens is packed into one vector, which the kernels read too (`Lens` in csrc/lens/params.h).
Its leading axes broadcast against the points'.
"""

import math

import numpy as np
import torch
from torch import Tensor

from ffx.geometry.numbers import Matrix

FORWARD, INVERSE, _RADIAL = slice(0, 9), slice(9, 18), slice(18, 24)
_TANGENTIAL, _PRISM, LIMIT = slice(24, 26), slice(26, 30), 30
_NEWTON_STEPS = 11
_WIDEST_ANGLE = math.radians(89)


def pack(intrinsics: Matrix, distortion: Matrix, fisheye: bool) -> Matrix:
    terms = np.zeros(14)
    terms[: len(distortion)] = distortion
    if fisheye:
        radial, others = terms[:6], np.zeros(6)
    else:
        radial, others = terms[[0, 1, 4, 5, 6, 7]], terms[[2, 3, 8, 9, 10, 11]]
    forward = intrinsics @ _sensor_tilt(*terms[12:])
    limit = _fold_back_limit(radial, fisheye)
    return np.concatenate(
        [forward.ravel(), np.linalg.inv(forward).ravel(), radial, others, [limit]]
    )


def _sensor_tilt(about_x: float, about_y: float) -> Matrix:
    cx, sx, cy, sy = math.cos(about_x), math.sin(about_x), math.cos(about_y), math.sin(about_y)
    return np.array([[cx, 0, 0], [-sx * sy, cy, 0], [sy, -cy * sx, cy * cx]])


def _fold_back_limit(k: Matrix, fisheye: bool) -> float:
    """The squared radius past which the polynomial sends rays back into the image."""
    angle = np.linspace(0, 0.99 * math.pi if fisheye else _WIDEST_ANGLE, 512)
    radius = angle if fisheye else np.tan(angle)
    r2 = radius**2
    if fisheye:
        scale = 1 + r2 * (k[0] + r2 * (k[1] + r2 * (k[2] + r2 * k[3])))
    else:
        above, below = (1 + r2 * (a + r2 * (b + r2 * c)) for a, b, c in (k[:3], k[3:]))
        scale = above / np.where(below > 1e-9, below, np.inf)
    falling = np.flatnonzero(np.diff(radius * scale) <= 0)
    return float(r2[max(falling[0], 1) if len(falling) else -1])


def _homography(matrix: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    m = matrix.unbind(-1)
    w = m[6] * x + m[7] * y + m[8]
    return (m[0] * x + m[1] * y + m[2]) / w, (m[3] * x + m[4] * y + m[5]) / w


def _radial_scale(lens: Tensor, fisheye: bool, r2: Tensor) -> tuple[Tensor, Tensor | float]:
    """The radial factor, and its denominator."""
    k = lens[..., _RADIAL].unbind(-1)
    if fisheye:
        return 1 + r2 * (k[0] + r2 * (k[1] + r2 * (k[2] + r2 * k[3]))), 1.0
    below = 1 + r2 * (k[3] + r2 * (k[4] + r2 * k[5]))
    return (1 + r2 * (k[0] + r2 * (k[1] + r2 * k[2]))) / below, below


def _distort(
    lens: Tensor, x: Tensor, y: Tensor, r2: Tensor, scale: Tensor
) -> tuple[Tensor, Tensor]:
    t, s = lens[..., _TANGENTIAL].unbind(-1), lens[..., _PRISM].unbind(-1)
    along = scale + 2 * (t[0] * y + t[1] * x)
    return x * along + r2 * (t[1] + s[0] + r2 * s[1]), y * along + r2 * (t[0] + s[2] + r2 * s[3])


def project(lens: Tensor, fisheye: bool, rays: Tensor) -> Tensor:
    """Rays (..., 3) to pixels (..., 2); NaN where the model does not reach."""
    x, y, z = rays.unbind(-1)
    if fisheye:
        radius = torch.hypot(x, y).clamp_min(1e-12)
        scale = torch.atan2(radius, z) / radius
    else:
        scale = torch.where(z > 0, 1 / z, math.nan)
    x, y = x * scale, y * scale
    r2 = x * x + y * y
    r2 = torch.where(r2 <= lens[..., LIMIT], r2, math.nan)
    moved = _distort(lens, x, y, r2, _radial_scale(lens, fisheye, r2)[0])
    return torch.stack(_homography(lens[..., FORWARD], *moved), -1)


def unproject(lens: Tensor, fisheye: bool, pixels: Tensor) -> Tensor:
    """Pixels (..., 2) to rays (..., 3): at z = 1, or of unit length for a fisheye."""
    target_x, target_y = _homography(lens[..., INVERSE], *pixels.unbind(-1))
    k = lens[..., _RADIAL].unbind(-1)

    def within_limit(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        inwards = (0.98 * lens[..., LIMIT] / (x * x + y * y)).clamp_max(1).sqrt()
        return x * inwards, y * inwards

    x, y = within_limit(target_x, target_y)
    for _ in range(_NEWTON_STEPS):
        r2 = x * x + y * y
        scale, below = _radial_scale(lens, fisheye, r2)
        if fisheye:
            slope = k[0] + r2 * (2 * k[1] + r2 * (3 * k[2] + r2 * (4 * k[3])))
        else:
            up, down = (a + r2 * (2 * b + r2 * (3 * c)) for a, b, c in (k[:3], k[3:]))
            slope = (up - scale * down) / below
        moved_x, moved_y = _distort(lens, x, y, r2, scale)
        ex, ey = moved_x - target_x, moved_y - target_y
        # On the CPU, looking costs nothing; elsewhere it would wait for the device.
        if pixels.is_cpu and not (ex * ex + ey * ey > 1e-12).any():
            break
        along = 2 * slope * (x * ex + y * ey) / (scale + 2 * slope * r2)
        x, y = within_limit(x - (ex - along * x) / scale, y - (ey - along * y) / scale)

    if not fisheye:
        return torch.stack([x, y, torch.ones_like(x)], -1)
    angle = torch.hypot(x, y).clamp_min(1e-12)
    return torch.stack([x * angle.sin() / angle, y * angle.sin() / angle, angle.cos()], -1)


def pixel_grid(height: int, width: int, device: torch.device | str = "cpu") -> Tensor:
    """The (x, y) of every pixel, as (H, W, 2)."""
    x, y = (torch.arange(n, dtype=torch.float32, device=device) for n in (width, height))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)
