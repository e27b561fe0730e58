"""The depth that supervises a fit: the sensors', and that of matches between the photos."""

from typing import NamedTuple

import torch
from torch import Tensor

from ffx.geometry import Camera
from ffx.nerf.image_store import ImageStore
from ffx.nerf.observations import DepthObservations
from ffx.nerf.scene_bounds import SceneBounds
from ffx.nerf.sensor_check import check_against_stereo
from ffx.nerf.stereo_prior import stereo_depth_prior

# These are round values.
#: The weight of depth from feature tracks and stereo, where a trusted sensor's is up to 1. Matches
#: only need to lead the field to the right surface, and the photos then place it more exactly.
_MATCHED_DEPTH_WEIGHT = 0.01
#: A run keeps at most so many points of the sensors, and as many of the matches.
_MAX_STORED_POINTS = 500_000


class Supervision(NamedTuple):
    """Sources that each get their own share of the rays, and the points (N, 3) to be trusted."""

    sources: list[DepthObservations]
    observed_points: Tensor


def gather_supervision(
    store: ImageStore,
    cameras: dict[int, Camera],
    bounds: SceneBounds,
    measured: DepthObservations,
    sparse_points: DepthObservations,
) -> Supervision:
    """A sensor that stereo mostly contradicts counts as more matches, and confirms nothing."""
    stereo = stereo_depth_prior(store, cameras, bounds)
    measured, is_trusted = check_against_stereo(measured, stereo, cameras)
    matched = DepthObservations.concatenate([sparse_points, stereo])
    if not is_trusted:
        doubtful = DepthObservations.concatenate([matched, measured])
        return Supervision([_weakened(doubtful)], _thinned(matched))
    points = torch.cat([_thinned(measured), _thinned(matched)])
    return Supervision([measured, _weakened(matched)], points)


def _weakened(observed: DepthObservations) -> DepthObservations:
    return observed._replace(confidence=observed.confidence * _MATCHED_DEPTH_WEIGHT)


def _thinned(observed: DepthObservations) -> Tensor:
    return observed.points[:: len(observed.points) // _MAX_STORED_POINTS + 1].contiguous()
