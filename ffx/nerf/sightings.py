"""Points of a scene that a photo, or its depth sensor, is known to see."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ffx.geometry import Camera
from ffx.geometry.camera import transform_points
from ffx.photos import Photo

_MOST_MEASURED = 1_000_000
_LEAST_CONFIDENCE = 0.05


class Sightings(NamedTuple):
    """Points (N, 3), each with its photo, where it was seen from (N, 3), and a confidence."""

    points: Tensor
    photo: Tensor
    origins: Tensor
    confidence: Tensor

    @classmethod
    def joined(cls, parts: Sequence["Sightings"]) -> "Sightings":
        none = torch.zeros((0, 3), dtype=torch.float64)
        empty = none, none[:, 0].long(), none, none[:, 0]
        return cls(*map(torch.cat, zip(empty, *parts, strict=True)))

    @classmethod
    def of_map(
        cls, photo: int, camera: Camera, distance: Tensor, confidence: Tensor, most: int
    ) -> "Sightings":
        """A sample of a camera's confident pixels."""
        sure = ((confidence > _LEAST_CONFIDENCE) & distance.isfinite()).nonzero()
        kept = sure[
            torch.randperm(len(sure), generator=torch.Generator().manual_seed(photo))[:most]
        ]
        x, y = kept[:, 1], kept[:, 0]
        local = camera.unproject(kept.flip(1)).double() * distance[y, x, None]
        points = transform_points(camera.rig_from_camera, local)
        origins = points.new_tensor(camera.position).expand_as(points)
        return cls(points, torch.full_like(x, photo), origins, confidence[y, x])

    @classmethod
    def measured(cls, photos: dict[int, Photo]) -> "Sightings":
        """From the photos' ToF or RGB-D depth."""
        parts = []
        for index, photo in photos.items():
            if photo.depth:
                camera, distance, confidence = photo.depth.read()
                parts.append(
                    cls.of_map(
                        index,
                        photo.in_scene(camera),
                        distance,
                        confidence,
                        _MOST_MEASURED // len(photos),
                    )
                )
        return cls.joined(parts)
