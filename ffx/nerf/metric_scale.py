"""The metric scale of a capture's poses, from its ToF or RGB-D depth maps."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ffx.geometry.camera import transform_points
from ffx.nerf.bundle_adjustment import Bundle
from ffx.nerf.observations import DepthObservations, unproject_depth_at
from ffx.photos import Photo

# These are round values. The counts keep the search quick on a capture of any size.
#: The scale from tracks needs so many points with a measured depth, and reads so many maps.
_MIN_POINTS, _MAX_MAPS = 30, 30
#: If that scale is this near to 1, the poses are taken to be in metres already. It is the second
#: figure if the depth is distorted, since the sensor is then the likelier one to be off.
_METRIC_TOLERANCE, _DISTORTED_METRIC_TOLERANCE = 0.01, 0.06
#: The depth is distorted if half of the points differ from that scale by more than this share.
_MAX_DEVIATION = 0.02

#: The scale from overlap compares so many pairs of maps, at so many points of each.
_MAX_PAIRS, _POINTS_PER_MAP = 12, 300
#: The baselines that it tries, as shares of the distance to the scene. They are 0.8% apart.
_MIN_BASELINE, _MAX_BASELINE, _CANDIDATES = 1e-3, 2.0, 1000
#: Relative errors are truncated here, as a larger one means that the surfaces differ.
_MAX_RELATIVE_ERROR = 0.05
#: Two maps that overlap by less than this share say nothing about the scale.
_MIN_OVERLAP = 0.2
#: The poses are rescaled only if that leaves less than this share of their error, and if that error
#: is above a depth sensor's relative noise, which is taken to be half a percent.
_MAX_ERROR_SHARE, _SENSOR_NOISE = 0.5, 0.005


class Scale(NamedTuple):
    """Metres per unit of the poses, and whether the depth fails to fit them at any one scale."""

    metres: float
    is_distorted: bool = False


def scale_from_tracks(bundle: Bundle, photos: dict[int, Photo]) -> Scale | None:
    """Metres per unit of the poses: the median ratio of measured to triangulated distance.

    Args:
        photos: those whose depth may be used, by their index in the bundle.

    Returns:
        The scale, or None if too few of the tracks' points have a measured depth.
    """
    sources = {i: p.depth for i, p in photos.items() if p.depth and p.depth.attached}
    cameras, scale = bundle.cameras(), 1.0
    maps = {i: sources[i].read() for i in list(sources)[:: len(sources) // _MAX_MAPS + 1]}
    # The sensor's offset from its photo's camera is in metres. So the first pass leaves it out, and
    # two more include it, now that the scale is roughly known.
    for offset_scale in (0, 1, 1):
        parts = [torch.zeros(0)]
        for index, (sensor, distance, confidence) in maps.items():
            observed = bundle.points[(bundle.tracks.photo == index).any(1)]
            in_camera = scale * transform_points(cameras[index].camera_from_rig, observed)
            in_sensor = transform_points(
                sensor.with_world_scale(offset_scale).camera_from_rig, in_camera
            )
            measured = unproject_depth_at(sensor.project(in_sensor), sensor, distance, confidence)
            parts.append(measured.norm(dim=1) / in_sensor.norm(dim=1))
        ratios = torch.cat(parts)
        if ratios.isfinite().sum() < _MIN_POINTS:
            return None
        scale *= float(ratios.nanmedian())
    is_distorted = bool((ratios - 1).abs().nanmedian() > _MAX_DEVIATION)
    tolerance = _DISTORTED_METRIC_TOLERANCE if is_distorted else _METRIC_TOLERANCE
    return Scale(1.0 if abs(scale - 1) < tolerance else scale, is_distorted)


def scale_from_overlap(photos: list[Photo]) -> float:
    """Metres per unit of the poses: the scale at which consecutive depth maps lie on each other.

    It needs no texture. Where the maps do not tell the scale, the result is 1.
    """
    pairs = list(pairwise(photo for photo in photos if photo.depth and photo.depth.attached))
    pairs = pairs[:: len(pairs) // _MAX_PAIRS + 1]
    given = [np.linalg.norm(one.camera.position - other.camera.position) for one, other in pairs]
    if not any(given):
        return 1.0
    points = [_sample_points(one) for one, _ in pairs]
    if not len(distances := torch.cat(points).norm(dim=1)):
        return 1.0
    baselines = torch.from_numpy(np.geomspace(_MIN_BASELINE, _MAX_BASELINE, _CANDIDATES))
    scales = torch.cat([torch.ones(1), baselines * distances.median() / float(np.mean(given))])
    errors = torch.stack(
        [_overlap_errors(sample, *pair, scales) for sample, pair in zip(points, pairs, strict=True)]
    ).mean(0)
    unscaled_error = errors[0]
    is_better = unscaled_error > _SENSOR_NOISE and errors.min() < _MAX_ERROR_SHARE * unscaled_error
    return float(scales[errors.argmin()]) if is_better else 1.0


def _sample_points(photo: Photo) -> Tensor:
    """A sample (N, 3) of the measured points, in metres, in the frame of the photo's camera."""
    assert photo.depth is not None
    sensor, distance, confidence = photo.depth.read()
    return DepthObservations.from_map(0, sensor, distance, confidence, _POINTS_PER_MAP).points


def _overlap_errors(points: Tensor, one: Photo, other: Photo, scales: Tensor) -> Tensor:
    """For each scale, the mean relative error between one photo's points and the other's map."""
    assert other.depth is not None
    sensor, distance, confidence = other.depth.read()
    other_from_one = torch.from_numpy(other.camera.camera_from_rig @ one.camera.rig_from_camera)
    in_other = points @ other_from_one[:3, :3].T + scales[:, None, None] * other_from_one[:3, 3]
    in_sensor = transform_points(sensor.camera_from_rig, in_other)
    measured = unproject_depth_at(sensor.project(in_sensor), sensor, distance, confidence)
    errors = (measured.norm(dim=2) / in_sensor.norm(dim=2) - 1).abs().clamp_max(_MAX_RELATIVE_ERROR)
    overlaps = errors.isfinite().double().mean(1) >= _MIN_OVERLAP
    return errors.nanmean(1).where(overlaps, _MAX_RELATIVE_ERROR)
