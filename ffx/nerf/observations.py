"""Depth observations: 3D points that a photo, or its depth sensor, is known to see."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ffx.geometry import Camera
from ffx.geometry.camera import transform_points
from ffx.photos import Photo
from ffx.photos.photo import is_masked

# These are round values.
#: The measured points that a fit keeps, over all of its photos. This bounds their memory.
_MAX_SENSOR_POINTS = 1_000_000
#: A pixel needs this confidence to supervise the fit, where it is also weighted by its confidence.
_MIN_SUPERVISION_CONFIDENCE = 0.05
#: It needs more to count for the poses and their scale, where it is not weighted.
_MIN_POSE_CONFIDENCE = 0.2


class DepthObservations(NamedTuple):
    """Points in the scene's frame. A run stores these tensors under the fields' names.

    Attributes:
        points: (N, 3).
        photo: (N,), the index of the photo that each belongs to.
        origins: (N, 3), the centre of the camera or depth sensor that saw it.
        confidence: (N,), from 0 to 1.
    """

    points: Tensor
    photo: Tensor
    origins: Tensor
    confidence: Tensor

    def select(self, which: Tensor) -> "DepthObservations":
        """The points for which `which` (N,) is true."""
        return DepthObservations._make(column[which] for column in self)

    @classmethod
    def concatenate(cls, parts: Sequence["DepthObservations"]) -> "DepthObservations":
        """All of the parts' points. There may be no parts."""
        no_points = torch.zeros((0, 3), dtype=torch.float64)
        empty = cls(no_points, no_points[:, 0].long(), no_points, no_points[:, 0])
        return cls._make(torch.cat(column) for column in zip(empty, *parts, strict=True))

    @classmethod
    def from_map(
        cls, photo: int, camera: Camera, distance: Tensor, confidence: Tensor, max_points: int
    ) -> "DepthObservations":
        """A random sample of the confident pixels of a map (H, W) of distances along the rays."""
        valid = ((confidence > _MIN_SUPERVISION_CONFIDENCE) & distance.isfinite()).nonzero()
        order = torch.randperm(len(valid), generator=torch.Generator().manual_seed(photo))
        pixels = valid[order[:max_points]].flip(1)
        x, y = pixels.unbind(1)
        local = camera.unproject(pixels).double() * distance[y, x, None]
        points = transform_points(camera.rig_from_camera, local)
        origins = points.new_tensor(camera.position).expand_as(points)
        return cls(points, torch.full_like(x, photo), origins, confidence[y, x])

    @classmethod
    def from_sensors(
        cls, photos: dict[int, Photo], images: Sequence[Tensor]
    ) -> "DepthObservations":
        """From the photos' ToF or RGB-D depth, except on what is masked in their RGBA `images`."""
        parts = []
        for index, photo in photos.items():
            if photo.depth:
                sensor, distance, confidence = photo.depth.read()
                max_points = _MAX_SENSOR_POINTS // len(photos)
                part = cls.from_map(index, photo.in_scene(sensor), distance, confidence, max_points)
                unmasked = ~_is_masked_at(part.points, photo.camera, images[index])
                parts.append(part.select(unmasked))
        return cls.concatenate(parts)


def unproject_depth_at(
    pixels: Tensor, sensor: Camera, distance: Tensor, confidence: Tensor
) -> Tensor:
    """The points (..., 3) in a sensor's frame at the nearest pixels (..., 2); NaN where unknown."""
    pixels = pixels.round()
    inside = ((pixels >= 0) & (pixels < torch.tensor(sensor.size))).all(-1)
    x, y = torch.where(inside[..., None], pixels, 0).long().unbind(-1)
    valid = inside & (confidence[y, x] > _MIN_POSE_CONFIDENCE)
    return sensor.unproject(pixels) * torch.where(valid, distance[y, x], torch.nan)[..., None]


def _is_masked_at(points: Tensor, camera: Camera, image: Tensor) -> Tensor:
    """Whether points (N, 3) project onto a masked pixel. Outside, the nearest pixel decides."""
    height, width = image.shape[:2]
    local = transform_points(camera.camera_from_rig, points)
    x, y = camera.resized((width, height)).project(local).nan_to_num(0).round().T
    return is_masked(image[y.clamp(0, height - 1).long(), x.clamp(0, width - 1).long()])
