"""What is learned before a fit: whether the poses hold, the scale, and where the scene is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ffx.geometry import Camera
from ffx.geometry.camera import transform_points
from ffx.nerf.bundle import Bundle
from ffx.nerf.gallery import Gallery
from ffx.nerf.sightings import Sightings
from ffx.nerf.ties import Ties, find_ties
from ffx.photos import Photo

_FEWEST_POINTS = 30
#: As shares of the focal length: the error of a good tie, and of poses that are plain wrong.
_GOOD_ERROR, _HOPELESS_ERROR = 0.003, 0.06
#: Poses are replaced only if adjusting them leaves less than this share of the error.
_WORTHWHILE = 0.7
#: Poses whose scale is this near to the depth maps' are taken to be in metres already.
_METRIC_WITHIN = 0.05


@dataclass(frozen=True, eq=False)
class Survey:
    """Attributes:
    cameras: each photo's, refined, in a frame that is `scale` times the given one.
    ties: from the fitted photos alone.
    errors: the ties' median error in pixels, with the given cameras and with these.
    """

    cameras: list[Camera]
    scale: float
    ties: Sightings
    errors: tuple[float, float]


def survey(gallery: Gallery, fitted: Tensor, use_depth: bool) -> Survey:
    """`fitted` (V,) says which photos the field will learn from. All of them get a pose."""
    photos = gallery.photos
    cameras = [photo.camera for photo in photos]
    ties = find_ties(gallery, cameras)
    if len(ties.photo) < _FEWEST_POINTS:
        return Survey(cameras, 1.0, Sightings.joined([]), (math.nan, math.nan))

    bundle, focal = Bundle.of(cameras, ties), float(np.median([c.focal for c in cameras]))
    before = after = float(bundle.errors().nanmedian())
    if before < _HOPELESS_ERROR * focal:
        adjusted = bundle.adjusted()
        if (error := float(adjusted.errors().nanmedian())) < _WORTHWHILE * before:
            bundle, after, cameras = adjusted, error, adjusted.cameras()
    if after > 2 * _GOOD_ERROR * max(focal, 300):
        raise ValueError(
            "the poses do not fit the photos: matched features miss each other, or meet behind "
            "the cameras. Check the poses' axes, that they go from camera to world, the focal "
            "length, and which photo each belongs to"
        )
    bundle = bundle.seen_by(Ties(torch.where(fitted[ties.photo], ties.photo, -1), ties.xy))
    seen = _sightings(bundle, _GOOD_ERROR * max(focal, 300), focal)
    scale = _metres_per_unit(photos, cameras, seen) if use_depth else 1.0
    seen = seen._replace(points=seen.points * scale, origins=seen.origins * scale)
    return Survey([in_scale(camera, scale) for camera in cameras], scale, seen, (before, after))


def in_scale(camera: Camera, scale: float) -> Camera:
    pose = camera.camera_from_rig.copy()
    pose[:3, 3] *= scale
    return replace(camera, camera_from_rig=pose, floating=False)


def _sightings(bundle: Bundle, tolerance: float, focal: float) -> Sightings:
    seen, rays = bundle.seen, functional.normalize(bundle.offsets(), dim=2)
    count = seen.sum(1)
    # How far the rays fan out says how well they fix the depth.
    fan = (
        (1 - ((rays * seen[..., None]).sum(1) / count[:, None]).square().sum(1)).clamp_min(0).sqrt()
    )
    sound = (bundle.errors().nan_to_num(0).amax(1) < tolerance) & (fan * focal > 1)
    # Two photos can agree on a wrong match; three hardly can.
    enough = (sound & (count > 2)).sum() > 10 * _FEWEST_POINTS
    point, place = (seen & (sound & (count > (2 if enough else 1)))[:, None]).nonzero().T
    photo, confidence = bundle.ties.photo[point, place], 1 / (1 + (15 / (fan * focal)).square())
    return Sightings(bundle.points[point], photo, bundle.position[photo], confidence[point])


def _metres_per_unit(photos: Sequence[Photo], cameras: Sequence[Camera], seen: Sightings) -> float:
    """Compares the tie points with the depth that was measured in their direction."""
    measured = [index for index in seen.photo.unique().tolist() if photos[index].depth]
    maps = {}
    for index in measured[:: len(measured) // 30 + 1]:
        source = photos[index].depth
        assert source is not None
        maps[index] = source.read()
    scale = 1.0
    # The depth camera's offset is in metres, so it counts only once the scale is roughly known.
    for offset in (0, 1, 1):
        ratios = [torch.zeros(0)]
        for index, (camera, distance, confidence) in maps.items():
            local = transform_points(
                cameras[index].camera_from_rig, seen.points[seen.photo == index]
            )
            points = transform_points(in_scale(camera, offset).camera_from_rig, scale * local)
            pixels = camera.project(points).round()
            inside = ((pixels >= 0) & (pixels < torch.tensor(camera.size))).all(1)
            x, y = pixels[inside].long().T
            ratios.append((distance[y, x] / points[inside].norm(dim=1))[confidence[y, x] > 0.2])
        if sum(map(len, ratios)) < _FEWEST_POINTS:
            return 1.0
        scale *= float(torch.cat(ratios).nanmedian())
    return 1.0 if abs(scale - 1) < _METRIC_WITHIN else scale
