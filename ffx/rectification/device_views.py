"""Rectified views as tensors, which follow a camera that moves. See `ffx.geometry.optics`."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ffx import ops
from ffx.geometry.optics import Optics, inverted, to_blocks, transformed


class DeviceView(NamedTuple):
    """The device's counterpart of a `View`. Its tensors are float32.

    Attributes:
        size: (width, height) in pixels.
        lens: the camera's packed lens.
        pixel_from_ray, ray_from_pixel: the 3×3 homography from rays in the camera's frame to the
            view's pixels, and its inverse.
        pixel_from_base: the 3×4 projection matrix for points in the base camera's frame.
    """

    size: tuple[int, int]
    camera: Optics
    lens: Tensor
    pixel_from_ray: Tensor
    ray_from_pixel: Tensor
    pixel_from_base: Tensor

    @classmethod
    def from_optics(
        cls, camera: Optics, size: tuple[int, int], pixel_from_ray: Tensor
    ) -> "DeviceView":
        pixel_from_base = pixel_from_ray @ camera.camera_from_base[:3]
        return cls(
            size,
            camera,
            lens=camera.lens.float(),
            pixel_from_ray=pixel_from_ray.float(),
            ray_from_pixel=inverted(pixel_from_ray).float(),
            pixel_from_base=pixel_from_base.float(),
        )

    def shrunk(self, factor: int) -> "DeviceView":
        """The same view and camera, with pixels that are blocks of `factor` × `factor` of these."""
        if factor == 1:
            return self
        size = -(-self.size[0] // factor), -(-self.size[1] // factor)
        pixel_from_ray = to_blocks(self.pixel_from_ray.double(), factor)
        return self.from_optics(self.camera.shrunk(factor), size, pixel_from_ray)

    def sample(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Rectifies a uint8 image of 1, 3 or 4 channels. Also returns a mask of what it covers."""
        width, height = self.size
        fisheye = self.camera.fisheye
        return ops.rectify(image, self.lens, fisheye, self.ray_from_pixel, height, width)

    def project(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Projects points (3, ...) to pixels (..., 2) and inverse depth (...); NaN if behind."""
        x, y, z = transformed(self.pixel_from_base, points)
        inverse_depth = torch.where(z > 0, z.reciprocal(), math.nan)
        return torch.stack([x * inverse_depth, y * inverse_depth], -1), inverse_depth

    def depth_on_camera(
        self, inverse_depth: Tensor, confidence: Tensor, step: float
    ) -> tuple[Tensor, Tensor]:
        """Depth and confidence on the camera's own pixels. See `ops.unrectify`."""
        (width, height), fisheye = self.camera.size, self.camera.fisheye
        return ops.unrectify(
            inverse_depth, confidence, self.lens, fisheye, self.pixel_from_ray, step, height, width
        )


class DeviceViews(NamedTuple):
    """The device's counterpart of a `Rectification`, always with main on the left."""

    main: DeviceView
    wide: DeviceView
    focal_baseline: Tensor


def axes_along(direction: Tensor) -> Tensor:
    """The rotation whose x axis lies along `direction`, and whose z axis is nearest the old one."""
    x = direction / direction.norm()
    y = torch.stack([-x[1], x[0], torch.zeros_like(x[0])])
    y = y / y.norm()
    return torch.stack([x, y, torch.linalg.cross(x, y)])
