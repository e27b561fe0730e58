"""Where a scene lies, how it is normalised for scene contraction, and the rays into it.

Scene contraction (Mip-NeRF 360: Barron et al., CVPR 2022) maps unbounded space into the field's
cube. `ffx.layouts.rays.contracted_points` applies it, with the L∞ norm, to the coordinates defined
here.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ffx.geometry import Camera
from ffx.geometry.camera import rotate, transform_points
from ffx.geometry.numbers import Matrix, finite_array
from ffx.layouts import rays as ray
from ffx.nerf.observations import DepthObservations

#: The numbers in a ray; `ffx.layouts.rays` names them.
RAY_COLUMNS = 12

# These are round values; none is derived from a measurement.
#: The surface points that are kept, and the fewest whose quantiles are relied on.
_MAX_POINTS, _MIN_POINTS = 3000, 30
#: `unit` is this quantile of the points' distances.
_UNIT_QUANTILE = 0.7
#: The uncontracted cube holds this share of the points, with a radius of that many units to one.
_RADIUS_QUANTILE, _MIN_RADIUS = 0.8, 0.1
#: `camera_spread` is at least `unit` over this, so that it is safe to divide by.
_MAX_UNIT_TO_SPREAD = 50
#: A point is in view up to this share of the image's size from its middle: 5% past each border.
_VIEW_HALF_SIZE = 0.55
#: The near plane is at this share of the distance to the nearest points, taken at that quantile.
_NEAR_SHARE, _NEAR_QUANTILE = 0.5, 0.02
#: Photos further apart than this share of the depth seldom see the same side of a thing.
_MAX_BASELINE = 0.3
#: The limits of a ray's step, in positions along it. The first bounds the time that a ray takes.
_MIN_STEP, _MAX_STEP = 1 / 1024, 1 / 64
#: Scales the view-dependent part of the colour, so that it is learned more slowly than the rest.
_VIEW_DEPENDENCE = 0.3

#: The optical axes count as parallel below this mean squared sine to a common direction (8°).
_MIN_CONVERGENCE = 0.02
#: A scene without features is then guessed to be so many camera spreads ahead. Guessed points
#: scatter by that share of their depth.
_GUESSED_DEPTH, _GUESSED_SCATTER = 5, 0.25

#: Each attribute's key in run.json, and its shape. None stands for the number of points.
_STORED: dict[str, tuple[str, tuple[int, ...] | None]] = {
    "centre": ("centre", (3,)),
    "radius": ("radius", ()),
    "unit": ("unit", ()),
    "points": ("points", None),
    "mean_position": ("viewpoint", (3,)),
    "camera_spread": ("wander", ()),
    "cone_widths": ("cones", (2,)),
}


@dataclass(frozen=True, eq=False)
class SceneBounds:
    """The extent of a scene and of its cameras. Lengths are in the scene's units.

    Attributes:
        centre, radius: the cube that scene contraction leaves as it is.
        unit: a distance within which most surfaces lie. Beyond it, a ray's samples are evenly
            spaced in inverse depth.
        points: (N, 3), a sample of the surfaces.
        mean_position: (3,), of the cameras.
        camera_spread: the cameras' RMS distance from `mean_position`.
        cone_widths: (2,), a pixel's width at a distance of 1, in the sharpest and coarsest photo.
    """

    centre: Matrix
    radius: float
    unit: float
    points: Matrix
    mean_position: Matrix
    camera_spread: float
    cone_widths: Matrix

    @classmethod
    def from_observations(
        cls, cameras: Sequence[Camera], observations: DepthObservations
    ) -> "SceneBounds":
        """Bounds around the observed points, or around guessed ones if there are too few."""
        positions = np.stack([camera.position for camera in cameras])
        spread = float(np.sqrt(positions.var(0).sum()))
        points, origins = observations.points.numpy(), observations.origins.numpy()
        if len(points) < _MIN_POINTS:
            points, origins = _guess_points(cameras, spread)
        kept = np.random.default_rng(0).permutation(len(points))[:_MAX_POINTS]
        points, distances = points[kept], np.linalg.norm(points[kept] - origins[kept], axis=1)
        centre, unit = np.median(points, 0), float(np.quantile(distances, _UNIT_QUANTILE))
        radius = np.quantile(abs(points - centre).max(1), _RADIUS_QUANTILE)
        cone_widths = [1 / camera.focal for camera in cameras]
        return cls(
            centre=centre,
            radius=float(np.clip(radius, _MIN_RADIUS * unit, unit)),
            unit=unit,
            points=points,
            mean_position=positions.mean(0),
            camera_spread=max(spread, unit / _MAX_UNIT_TO_SPREAD),
            cone_widths=np.array([min(cone_widths), max(cone_widths)]),
        )

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> "SceneBounds":
        """The inverse of `to_dict`, which checks each value."""
        values: dict[str, Any] = {}
        for name, (key, shape) in _STORED.items():
            array = finite_array(key, entry[key], (len(entry[key]), 3) if shape is None else shape)
            values[name] = array if array.ndim else float(array)
        if unknown := entry.keys() - {key for key, _ in _STORED.values()}:
            raise KeyError(min(unknown))
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        """As run.json stores it."""
        return {key: np.asarray(getattr(self, name)).tolist() for name, (key, _) in _STORED.items()}

    @property
    def step(self) -> float:
        """The step along a ray that moves a point by about a pixel in other photos."""
        baseline = min(self.camera_spread / self.unit, _MAX_BASELINE)
        parallax = baseline / float(self.cone_widths.min())
        return min(max(1 / parallax, _MIN_STEP), _MAX_STEP)

    def points_in_view(self, camera: Camera) -> Tensor:
        """The points (N, 3) that a camera sees, in its frame; or all of them, if it sees few."""
        local = transform_points(camera.camera_from_rig, torch.tensor(self.points))
        from_middle = camera.project(local) / torch.tensor(camera.size) - 0.5
        inside = (from_middle.abs() < _VIEW_HALF_SIZE).all(1)
        return local[inside] if inside.sum() >= _MIN_POINTS else local

    def normalise(self, points: Tensor) -> Tensor:
        """Points (..., 3) in coordinates in which the uncontracted cube goes from −1 to 1."""
        return ((points - points.new_tensor(self.centre)) / self.radius).float()

    def ray_template(self, camera: Camera) -> Tensor:
        """A ray (12,) with what all of a camera's rays share. Its direction is left at zero."""
        near = _NEAR_SHARE * self.points_in_view(camera).norm(dim=1).quantile(_NEAR_QUANTILE)
        # View-dependent colour is linear in the camera's position. Where the cameras circle an
        # object, that acts like NeRF's viewing direction; where they hardly move, it still varies.
        view = torch.tensor((camera.position - self.mean_position) / self.camera_spread)
        template = torch.zeros(RAY_COLUMNS)
        template[ray.ORIGIN] = self.normalise(torch.tensor(camera.position))
        template[ray.START] = ray.position_at(near / self.unit)
        # The MLP has learned only those blends of hash levels that the photos' pixels called for.
        template[ray.CONE] = float(np.clip(1 / camera.focal, *self.cone_widths))
        # The offset saturates at two camera spreads, so that a far viewpoint does not extrapolate.
        template[ray.SHADE] = _VIEW_DEPENDENCE * view / (1 + view.square().sum() / 4).sqrt()
        template[ray.UNIT] = self.unit / self.radius
        return template

    def camera_rays(
        self, camera: Camera, directions: Tensor, template: Tensor | None = None
    ) -> Tensor:
        """Rays (N, 12), for unit directions (N, 3) in the camera's frame, from its template."""
        template = self.ray_template(camera) if template is None else template
        rays = template.to(directions.device).repeat(len(directions), 1)
        scene_from_camera = directions.new_tensor(camera.rig_from_camera[:3, :3])
        rays[:, ray.DIRECTION] = rotate(scene_from_camera, directions)
        return rays

    def rays_to(self, observations: DepthObservations, templates: Tensor) -> tuple[Tensor, Tensor]:
        """Rays (N, 12) to the observed points, and each point's position (N,) along its ray.

        Args:
            templates: (V, 12), each photo's `ray_template`.
        """
        offsets = (observations.points - observations.origins).float()
        rays = templates[observations.photo]
        rays[:, ray.ORIGIN] = self.normalise(observations.origins)
        rays[:, ray.DIRECTION] = functional.normalize(offsets, eps=1e-30)
        return rays, ray.position_at(offsets.norm(dim=1) / self.unit)


def _guess_points(cameras: Sequence[Camera], spread: float) -> tuple[Matrix, Matrix]:
    """Points (N, 3) and their cameras' centres, for a capture with no features and no depth.

    They lie around where the optical axes converge, or well ahead if the axes do not.
    """
    if spread == 0:
        raise ValueError("all of the photos were taken from one place, so they show no depth")
    poses = np.stack([camera.rig_from_camera for camera in cameras])
    positions, axes = poses[:, :3, 3], poses[:, :3, 2]
    projectors = np.eye(3) - axes[:, :, None] * axes[:, None]
    focus = np.linalg.lstsq(projectors.sum(0), np.einsum("nij,nj->i", projectors, positions))[0]
    depths = np.einsum("ni,ni->n", focus - positions, axes)
    if np.linalg.eigvalsh(projectors.mean(0))[0] < _MIN_CONVERGENCE or np.median(depths) <= 0:
        depths = np.full(len(cameras), _GUESSED_DEPTH * spread)
    owners = np.arange(_MAX_POINTS) % len(cameras)
    random = np.random.default_rng(0)
    scatter = random.uniform(-_GUESSED_SCATTER, _GUESSED_SCATTER, (_MAX_POINTS, 3))
    offsets = (axes[owners] + scatter) * abs(depths[owners, None])
    return positions[owners] + offsets, positions[owners]
