"""A decoded ToF frame as 3D points, for the other cameras to look at."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ffx.geometry import Camera
from ffx.geometry.camera import fixed_rays
from ffx.tof import TofFrame


@dataclass(frozen=True, eq=False)
class TofPoints:
    """Pixels of a `TofFrame`, as a list.

    Attributes:
        index: (N,), each one's place in the frame, in reading order.
        rays: (N, 3), of unit length, in `camera`'s frame.
        pitch: the angle between neighbouring points, in radians.
    """

    camera: Camera
    pitch: float
    index: Tensor
    rays: Tensor
    distance: Tensor
    sigma: Tensor
    confidence: Tensor

    @classmethod
    def of(cls, frame: TofFrame, camera: Camera, least_confidence: float, most: int) -> "TofPoints":
        """The confident pixels, from a grid that is thinned until it has at most `most`."""
        height, width = frame.distance.shape
        stride = math.ceil(math.sqrt(height * width / most))
        grid = torch.arange(height * width, device=frame.distance.device).view(height, width)
        thinned = (slice(None, None, stride),) * 2
        index = grid[thinned][frame.confidence[thinned] > least_confidence]
        rays = fixed_rays(camera, index.device).flatten(0, 1).index_select(0, index)
        values = (plane.take(index) for plane in (frame.distance, frame.sigma, frame.confidence))
        return cls(camera, stride / camera.focal, index, rays, *values)

    def thinned(self, most: int) -> "TofPoints":
        kept = slice(None, None, math.ceil(len(self) / most))
        lists = (self.index, self.rays, self.distance, self.sigma, self.confidence)
        return TofPoints(self.camera, self.pitch, *(values[kept] for values in lists))

    def __len__(self) -> int:
        return len(self.index)

    def seen_from(self, camera: Camera, extra: Tensor | float = 0.0) -> Tensor:
        """The points (..., N, 3) in a camera's frame, `extra` (..., N) metres further along."""
        return camera.points_from(self.camera, self.rays * (self.distance + extra)[..., None])
