"""A camera as tensors, so that it can move from frame to frame without the host knowing.

Points here are planes (3, ...), in the frame of a base camera: main, as the factory left it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ffx.geometry import lens
from ffx.geometry.camera import Camera


class Optics(NamedTuple):
    """Attributes:
    lens, camera_from_base: a packed lens and a 4×4 transform, in float64.
    """

    size: tuple[int, int]
    fisheye: bool
    lens: Tensor
    camera_from_base: Tensor

    @classmethod
    def of(cls, camera: Camera, base: Camera, device: torch.device) -> "Optics":
        pose = camera.camera_from_rig @ base.rig_from_camera
        tensors = (torch.tensor(values, device=device) for values in (camera.packed_lens, pose))
        return cls(camera.size, camera.fisheye, *tensors)

    @property
    def distorted_from_pixel(self) -> Tensor:
        return self.lens[lens.INVERSE].view(3, 3)

    def project(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Pixels (..., 2) and depth."""
        own = transformed(self.camera_from_base[:3].float(), points)
        return lens.project(self.lens.float(), self.fisheye, own.movedim(0, -1)), own[2]


def transformed(matrix: Tensor, points: Tensor) -> Tensor:
    """A 3×4 matrix times points (3, ...), at full precision whatever TF32 or autocast say."""
    *columns, result = matrix.T.reshape(4, 3, *[1] * (points.ndim - 1))
    for column, plane in zip(columns, points, strict=True):
        result = result + column * plane
    return result


def inverted(matrix: Tensor) -> Tensor:
    """The inverse of a 3×3 matrix. Unlike torch's solvers, it never waits for the device."""
    adjugate = torch.linalg.cross(matrix.roll(-1, 0), matrix.roll(1, 0)).T
    return adjugate / matrix[0].dot(adjugate[:, 0])
