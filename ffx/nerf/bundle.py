"""Bundle adjustment: Levenberg-Marquardt on the tie points' reprojection errors.

The given cameras are the prior, which keeps the scene's frame and scale. Cameras without
distortion, whose focal length is often a guess, have that refined too, once for each lens.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ffx.geometry import Camera
from ffx.nerf.ties import Ties

#: How far off the given values may be: in radians, and as shares of depth and focal length.
_TURN_SIGMA, _SHIFT_SIGMA, _FOCAL_SIGMA = 0.01, 0.01, 0.05
_STEPS, _CHUNK = 14, 2000
_BEHIND = 1e4


class Planes(NamedTuple):
    """Surfaces that depth sensors measured, on which the points should lie.

    Attributes:
        normal, offset: (P, K, 3) and (P, K). normal·point − offset is in standard deviations; both
            are zero where nothing was measured.
        attached: (P, K), whether the plane is in the photo's camera's frame, or in the scene's.
    """

    normal: Tensor
    offset: Tensor
    attached: Tensor


@dataclass(frozen=True, eq=False)
class Bundle:
    """Attributes:
    rotation, position: (V, 3, 3) from the scene to each camera, and (V, 3).
    zoom: (V,), by how much each focal length has grown.
    points: (P, 3).
    """

    given: Sequence[Camera]
    ties: Ties
    rotation: Tensor
    position: Tensor
    zoom: Tensor
    points: Tensor
    planes: Planes | None = None

    @classmethod
    def of(cls, cameras: Sequence[Camera], ties: Ties) -> "Bundle":
        poses = torch.from_numpy(np.stack([camera.rig_from_camera for camera in cameras]))
        zoom, nowhere = poses.new_ones(len(poses)), poses.new_zeros((0, 3))
        return cls(cameras, ties, poses[:, :3, :3].mT, poses[:, :3, 3], zoom, nowhere).seen_by(ties)

    def seen_by(self, ties: Ties) -> "Bundle":
        """With the points that lie nearest to these ties' rays."""
        rays = functional.pad(ties.xy / self.zoom[ties.photo, None], (0, 1), value=1)
        rays = functional.normalize((rays[..., None] * self.rotation[ties.photo]).sum(2), dim=2)
        across = torch.eye(3) - rays[..., None] * rays[..., None, :]
        across *= (ties.photo >= 0)[..., None, None]
        middle = self.position.mean(0)
        pull = (across * (self.position - middle)[ties.photo][..., None, :]).sum((1, 3))
        points = torch.linalg.solve(across.sum(1) + 1e-9 * torch.eye(3), pull) + middle
        return replace(self, ties=ties, points=points, planes=None)

    @property
    def seen(self) -> Tensor:
        return self.ties.photo >= 0

    def offsets(self) -> Tensor:
        """From the cameras to the points that they see, (P, K, 3)."""
        return self.points[:, None] - self.position[self.ties.photo]

    def errors(self) -> Tensor:
        """In pixels, (P, K): large behind a camera, and NaN in spare places."""
        local, residual = self._residuals()
        errors = torch.where(local[..., 2] > 0, residual.norm(dim=2), _BEHIND)
        return torch.where(self.seen, errors, torch.nan)

    def cameras(self) -> list[Camera]:
        cameras = []
        for index, camera in enumerate(self.given):
            pose, intrinsics = np.eye(4), camera.K.copy()
            pose[:3, :3] = self.rotation[index].numpy()
            pose[:3, 3] = -pose[:3, :3] @ self.position[index].numpy()
            intrinsics[:2, :2] *= float(self.zoom[index])
            cameras.append(replace(camera, K=intrinsics, camera_from_rig=pose))
        return cameras

    def adjusted(self) -> "Bundle":
        views, lenses = len(self.given), dict[bytes, int]()
        lens = torch.tensor([lenses.setdefault(c.K.tobytes(), len(lenses)) for c in self.given])
        columns = torch.cat([torch.arange(6 * views).view(-1, 6), 6 * views + lens[:, None]], 1)
        depth = float(self.offsets().norm(dim=2)[self.seen].median())
        pose = [_TURN_SIGMA] * 3 + [_SHIFT_SIGMA * depth] * 3
        sigmas = [[*pose, 1e-7 if c.distortion.any() else _FOCAL_SIGMA] for c in self.given]
        stiffness = self.zoom.new_zeros(6 * views + len(lenses))
        stiffness[columns] = self.zoom.new_tensor(sigmas) ** -2

        best, moved, damping = self, torch.zeros_like(stiffness), 1e-4
        for _ in range(_STEPS):
            scale = max(2 * float(best.errors().nanmedian()), 0.5)
            step, shift = best._solve(columns, stiffness, moved, scale, damping)
            trial = best._moved(step[columns], shift)
            before, after = (
                bundle._cost(scale) + float((stiffness * change.square()).sum())
                for bundle, change in ((best, moved), (trial, moved + step))
            )
            damping *= 0.1 if after < before else 30
            if after < before:
                best, moved = trial, moved + step
                if after > 0.998 * before:
                    break
        return best

    def _focals(self) -> Tensor:
        return self.zoom.new_tensor([camera.focal for camera in self.given])[self.ties.photo, None]

    def _residuals(self) -> tuple[Tensor, Tensor]:
        local = (self.rotation[self.ties.photo] * self.offsets()[..., None, :]).sum(3)
        xy = (
            self.zoom[self.ties.photo, None]
            * local[..., :2]
            / local[..., 2:].abs().clamp_min(1e-12)
        )
        return local, self._focals() * (xy - self.ties.xy)

    def _cost(self, scale: float) -> float:
        """Cauchy's, with a pixel as the ties' standard deviation."""
        cost = scale**2 * (self.errors() / scale).square().log1p().nansum()
        return float(cost + self._gaps(self._residuals()[0]).square().log1p().sum())

    def _gaps(self, local: Tensor) -> Tensor:
        """From each point to its planes, (P, K)."""
        if self.planes is None:
            return local[..., :0]
        points = torch.where(self.planes.attached[..., None], local, self.points[:, None])
        return (self.planes.normal * points).sum(2) - self.planes.offset

    def _solve(
        self, columns: Tensor, stiffness: Tensor, moved: Tensor, scale: float, damping: float
    ) -> tuple[Tensor, Tensor]:
        """One damped step for the cameras and the points, which are eliminated first."""
        photo, (local, residual) = self.ties.photo, self._residuals()
        root = (1 + (self.errors() / scale).square()).rsqrt().nan_to_num(0) * (local[..., 2] > 0)
        depth = local[..., 2:].abs().clamp_min(1e-12)
        gain = root[..., None] * self._focals() * self.zoom[photo, None]
        xy = local[..., :2] / depth
        by_local = torch.cat([torch.eye(2).expand(*photo.shape, 2, 2), -xy[..., None]], 3)
        by_local *= (gain / depth)[..., None]
        by_zoom, residual = (gain * xy)[..., None], (residual * root[..., None])[..., None]
        by_point = by_local @ self.rotation[photo]
        by_shift = -by_point
        if self.planes is not None:
            gaps = self._gaps(local)[..., None, None]
            root = (1 + gaps.square()).rsqrt()
            normal, attached = (
                self.planes.normal[:, :, None] * root,
                self.planes.attached[..., None, None],
            )
            in_scene = torch.where(attached, normal @ self.rotation[photo], normal)
            by_local, by_point, by_shift, by_zoom, residual = (
                torch.cat(rows, 2)
                for rows in (
                    (by_local, normal * attached),
                    (by_point, in_scene),
                    (by_shift, -in_scene * attached),
                    (by_zoom, 0 * gaps),
                    (residual, root * gaps),
                )
            )
        by_turn = torch.linalg.cross(local[..., None, :], by_local)
        by_camera = torch.cat([by_turn, by_shift, by_zoom], 3)

        own = (by_point.mT @ by_point).sum(1)
        floor = own.diagonal(dim1=1, dim2=2).mean(1)[:, None, None] * (damping + 1e-6) + 1e-30
        inverse = torch.linalg.inv(own + floor * torch.eye(3))
        coupling, index = (by_camera.mT @ by_point).flatten(1, 2), columns[photo]
        pull = inverse @ (by_point.mT @ residual).sum(1)
        slope = (by_camera.mT @ residual).flatten(1) - (coupling @ pull)[..., 0]
        slope = (stiffness * moved).index_add_(0, index.flatten(), slope.flatten())

        system, size = stiffness.diag(), len(stiffness)

        def add(blocks: Tensor, at: Tensor) -> None:
            places = at[..., None] * size + at[..., None, :]
            system.view(-1).index_add_(0, places.flatten(), blocks.flatten())

        add(by_camera.mT @ by_camera, index)
        system.diagonal().mul_(1 + damping)
        index = index.flatten(1)
        for start in range(0, len(index), _CHUNK):
            part = slice(start, start + _CHUNK)
            add(-coupling[part] @ inverse[part] @ coupling[part].mT, index[part])
        step = -torch.linalg.solve(system, slope)
        return step, -(pull + inverse @ coupling.mT @ step[index][..., None])[..., 0]

    def _moved(self, step: Tensor, shift: Tensor) -> "Bundle":
        skew = torch.linalg.cross(torch.eye(3).double()[None], step[:, None, :3])
        return replace(
            self,
            rotation=torch.linalg.matrix_exp(skew) @ self.rotation,
            position=self.position + step[:, 3:6],
            zoom=self.zoom * step[:, 6].exp(),
            points=self.points + shift,
        )
