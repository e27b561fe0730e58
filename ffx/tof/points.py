"""A decoded ToF frame as 3D points, ready to be projected into the other cameras."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import torch
from torch import Tensor

from ffx.core.grids import window_max
from ffx.core.plan import NO_PLAN, Plan
from ffx.geometry import Camera, Rig
from ffx.geometry.camera import cached_rays, rotate
from ffx.tof.frame import TofFrame

#: Depth is made from the points above this confidence. A round value, which drops only the worst.
_MIN_USABLE_CONFIDENCE = 0.05
#: Larger frames are subsampled to this many points, to bound the work. 640 × 480 is kept whole.
_MAX_USABLE_POINTS = 320_000

NO_TOF_IN_VIEW = (
    "no usable ToF pixel lies in the main camera's view. If the frame is not empty, check the ToF "
    "camera's pose, and that the unit of its translation is metres"
)


@dataclass(frozen=True, eq=False)
class TofPoints:
    """A grid of a `TofFrame`'s pixels, as a list whose length does not depend on the data.

    Attributes:
        camera: the ToF camera.
        pitch: the angle between neighbouring points, in radians.
        origin: (3, 1), the ToF camera's centre in the main camera's frame, in metres.
        rays: (3, N), unit vectors in the main camera's frame.
        index: (N,), each point's row-major pixel index in the frame.
        distance: (N,), along the ray, in metres; NaN for an unusable point.
        sigma: (N,), the distance's standard deviation, in metres; NaN for an unusable point.
        confidence: (N,), from 0 to 1; 0 for an unusable point.
    """

    camera: Camera
    pitch: float
    origin: Tensor
    rays: Tensor
    index: Tensor
    distance: Tensor
    sigma: Tensor
    confidence: Tensor

    @classmethod
    def from_frame(
        cls, frame: TofFrame, rig: Rig, min_confidence: float, max_points: int, plan: Plan = NO_PLAN
    ) -> "TofPoints":
        """Takes a grid of about `max_points` or fewer. Those above `min_confidence` are usable."""
        camera, device = rig.camera("tof"), frame.distance.device
        stride = math.ceil(math.sqrt(math.prod(camera.size) / max_points))
        origin, rays, index = plan.constant(_grid, camera, rig.camera("main"), stride, device)
        distance, sigma, confidence = (
            plane[::stride, ::stride].flatten()
            for plane in (frame.distance, frame.sigma, frame.confidence)
        )
        unusable = ~(confidence > min_confidence)
        return cls(
            camera=camera,
            pitch=stride / camera.focal,
            origin=origin,
            rays=rays,
            index=index,
            distance=distance.masked_fill(unusable, math.nan),
            sigma=sigma.masked_fill(unusable, math.nan),
            confidence=confidence.masked_fill(unusable, 0),
        )

    @property
    def grid_shape(self) -> tuple[int, int]:
        """The rows and columns of the whole grid, as `from_frame` gives it."""
        stride, (width, height) = round(self.pitch * self.camera.focal), self.camera.size
        return math.ceil(height / stride), math.ceil(width / stride)

    def count(self) -> Tensor:
        """The number of usable points, as a 0-d tensor."""
        return (self.confidence > 0).sum()

    def local_distance_range(self, radius: int) -> tuple[Tensor, Tensor]:
        """The max minus min distance (N,) in a window about each point, and whether it has a hole.

        The points must be a whole grid, as `from_frame` gives them.
        """
        grid = self.distance.view(self.grid_shape)
        planes = torch.stack([grid, -grid, grid.isnan()]).nan_to_num(-math.inf)
        max_distance, negated_min, hole = window_max(planes, radius).flatten(1)
        return max_distance + negated_min, hole > 0

    def confident(self, min_confidence: float) -> "TofPoints":
        """A copy in which only the points above `min_confidence` are usable."""
        kept = self.confidence > min_confidence
        distance, sigma = (part.where(kept, math.nan) for part in (self.distance, self.sigma))
        return replace(self, distance=distance, sigma=sigma, confidence=self.confidence * kept)

    def subsample(self, count: int) -> "TofPoints":
        """`count` usable points, evenly spaced in the list. Some repeat if there are fewer."""
        ranks = (self.confidence > 0).cumsum(0)
        count = min(count, len(ranks))
        wanted = torch.arange(count, device=ranks.device) * ranks[-1] // count + 1
        kept = torch.searchsorted(ranks, wanted).clamp_max(len(ranks) - 1)
        names = "rays", "index", "distance", "sigma", "confidence"
        return replace(self, **{name: getattr(self, name)[..., kept] for name in names})

    def positions(self, extra: Tensor | None = None) -> Tensor:
        """The points (3, N) in metres; or (3, M, N), with each `extra` distance (M, 1) added."""
        if extra is None:
            return self.origin + self.rays * self.distance
        return self.origin[:, None] + self.rays[:, None] * (self.distance + extra)


def usable_points(frame: TofFrame, rig: Rig, plan: Plan = NO_PLAN) -> TofPoints:
    """The points that depth is made from."""
    return TofPoints.from_frame(frame, rig, _MIN_USABLE_CONFIDENCE, _MAX_USABLE_POINTS, plan)


@lru_cache(maxsize=8)
def _grid(
    camera: Camera, base: Camera, stride: int, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """The `origin`, `rays` and `index` of `TofPoints`, in the frame of the camera `base`."""
    width, height = camera.size
    index = torch.arange(height * width, device=device).view(height, width)[::stride, ::stride]
    rays = cached_rays(camera, device)[::stride, ::stride].flatten(0, 1)
    pose = rays.new_tensor(base.camera_from_rig @ camera.rig_from_camera)
    return pose[:3, 3:], rotate(pose[:3, :3], rays).T.contiguous(), index.flatten()
