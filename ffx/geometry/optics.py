"""A camera held as tensors on the device, so that online calibration can update it there.

Points here are channel-first, (3, ...). They are in the frame of a *base* camera, which is the main
camera with its factory calibration.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ffx.geometry import lens
from ffx.geometry.camera import Camera


class Optics(NamedTuple):
    """The device's counterpart of a `Camera`.

    Attributes:
        size: (width, height) in pixels.
        fisheye: whether the lens model is the fisheye one.
        lens: the packed lens (31,), in float64.
        camera_from_base: the 4×4 pose relative to the base camera, in float64 and metres.
    """

    size: tuple[int, int]
    fisheye: bool
    lens: Tensor
    camera_from_base: Tensor

    @classmethod
    def from_camera(cls, camera: Camera, base: Camera, device: torch.device) -> "Optics":
        """Copies a camera to the device, with its pose relative to `base`."""
        pose = camera.camera_from_rig @ base.rig_from_camera
        tensors = (torch.tensor(values, device=device) for values in (camera.packed_lens, pose))
        return cls(camera.size, camera.fisheye, *tensors)

    @property
    def distorted_from_pixel(self) -> Tensor:
        """The 3×3 homography from pixels to distorted normalised coordinates: K⁻¹, if untilted."""
        return self.lens[lens.INVERSE].view(3, 3)

    def shrunk(self, factor: int) -> "Optics":
        """The camera whose pixels are blocks of `factor` × `factor` of these, as in a pyramid."""
        packed, forward = self.lens.clone(), to_blocks(self.lens[lens.FORWARD].view(3, 3), factor)
        packed[lens.FORWARD], packed[lens.INVERSE] = forward.flatten(), inverted(forward).flatten()
        width, height = (-(-side // factor) for side in self.size)
        return self._replace(size=(width, height), lens=packed)

    def project(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Projects points (3, ...) of the base frame. Returns pixels (..., 2) and depth (...)."""
        in_camera = transformed(self.camera_from_base[:3].float(), points)
        return lens.project(self.lens.float(), self.fisheye, in_camera.movedim(0, -1)), in_camera[2]


def transformed(matrix: Tensor, points: Tensor) -> Tensor:
    """Applies a 3×4 matrix to points (3, ...), without `matmul`, which TF32 would make inexact."""
    *columns, result = matrix.T.reshape(4, 3, *[1] * (points.ndim - 1))
    for column, plane in zip(columns, points, strict=True):
        result = result + column * plane
    return result


def to_blocks(to_pixels: Tensor, factor: int) -> Tensor:
    """Makes a 3×3 homography to pixels give blocks of `factor` × `factor` pixels instead."""
    xy, w = to_pixels.split(2)
    return torch.cat([(xy - w * ((factor - 1) / 2)) / factor, w])


def inverted(matrix: Tensor) -> Tensor:
    """Inverts a 3×3 matrix by its adjugate. Unlike PyTorch's solvers, it never waits for a GPU."""
    adjugate = torch.linalg.cross(matrix.roll(-1, 0), matrix.roll(1, 0)).T
    return adjugate / matrix[0].dot(adjugate[:, 0])
