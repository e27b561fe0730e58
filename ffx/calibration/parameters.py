"""What may change in a floating camera, in units of how much it usually does."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ffx.geometry import Camera, lens
from ffx.geometry.camera import rigid_transform, rotate
from ffx.geometry.numbers import Matrix
from ffx.rectification import View

_FOCAL, _ASPECT, _CENTRE = 0, 1, slice(2, 4)
_DISTORTION, _ROTATION, _TRANSLATION = slice(4, 8), slice(8, 11), slice(11, 14)
TOF_OFFSET = 14
COUNT = 15

#: Metres by which multipath and temperature usually shift all of a frame's ToF distances.
TOF_OFFSET_SIGMA = 0.015
#: Multipath only ever lengthens: by this share of the distance, at the median of simulated rigs.
USUAL_MULTIPATH = 0.003
_STEP = 1e-3


@dataclass(frozen=True, eq=False)
class FloatingLens:
    """A camera as 15 numbers with a standard normal prior. All zeros is `factory`."""

    factory: Camera

    @cached_property
    def sigmas(self) -> Matrix:
        camera = self.factory
        # Distortion terms are sized by what they do at the image's corner.
        corner = min(float(np.hypot(*camera.size)) / 2 / camera.focal, 1.5)
        powers = np.array([2, 4, 6, 8] if camera.fisheye else [2, 4, 1, 1])
        distortion = np.array([0.003, 0.0005, 0.0003, 0.0003]) / corner**powers
        centre = 0.02 * camera.size[0]
        pose = [0.003] * 3 + [0.001] * 3
        return np.array([0.01, 0.0003, centre, centre, *distortion, *pose, TOF_OFFSET_SIGMA])

    def camera(self, parameters: Matrix) -> Camera:
        intrinsics, distortion, move = self._parts(parameters)
        pose = move @ self.factory.camera_from_rig
        return replace(self.factory, K=intrinsics, distortion=distortion, camera_from_rig=pose)

    def jacobian(self, view: View, points: Tensor) -> Tensor:
        """How points (N, 3) in the camera's frame move in a view of it, by each parameter.

        Returns (N, 2, 15), in the view's pixels; the ToF offset's column is zero.
        """
        parts = [self._parts(step) for step in np.eye(COUNT)[:TOF_OFFSET] * _STEP]
        fisheye = self.factory.fisheye
        lenses = [lens.pack(intrinsics, distortion, fisheye) for intrinsics, distortion, _ in parts]
        moves = [move[:3] for *_, move in parts]
        # Three more projections give the points themselves, and a step along each view axis.
        pixel_from_ray = view.pixel_from_ray
        for dx, dy in ((0, 0), (_STEP, 0), (0, _STEP)):
            nudge = np.linalg.solve(
                pixel_from_ray, np.array([[1, 0, dx], [0, 1, dy], [0, 0, 1]]) @ pixel_from_ray
            )
            lenses.append(self.factory.packed_lens)
            moves.append(np.pad(nudge, ((0, 0), (0, 1))))

        points = points.double()
        packed, move = (points.new_tensor(np.stack(values))[:, None] for values in (lenses, moves))
        pixels = lens.project(packed, fisheye, rotate(move[..., :3], points) + move[..., 3])
        change = (pixels - pixels[-3]).float()
        (a, c), (b, d), (u, v) = change[-2].T, change[-1].T, change[:-2].unbind(-1)
        in_view = torch.stack([d * u - b * v, a * v - c * u], 1) / (a * d - b * c)
        return in_view.permute(2, 1, 0).contiguous()

    def _parts(self, parameters: Matrix) -> tuple[Matrix, Matrix, Matrix]:
        change = parameters * self.sigmas
        intrinsics = self.factory.K.copy()
        intrinsics[:2, :2] *= 1 + change[_FOCAL]
        intrinsics[1, 1] *= 1 + change[_ASPECT]
        intrinsics[:2, 2] += change[_CENTRE]
        given = self.factory.distortion
        distortion = given.copy() if len(given) else np.zeros(4)
        distortion[:4] += change[_DISTORTION]
        return intrinsics, distortion, rigid_transform(change[_ROTATION], change[_TRANSLATION])
