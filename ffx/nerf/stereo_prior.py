"""A depth prior, from the default stereo model's matches between the photos.

With the photometric loss alone, a field settles on wrong surfaces wherever contrast is low, and
misses thin things.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ffx.geometry import Camera
from ffx.image.pyramid import ImagePyramid
from ffx.models import Pair, Planar
from ffx.nerf.image_store import ImageStore
from ffx.nerf.observations import DepthObservations
from ffx.nerf.scene_bounds import SceneBounds
from ffx.rectification import Rectification

# These are round values; none is derived from a measurement.
#: The reference views, their size in pixels, and the points kept of each. These bound the time.
_MAX_VIEWS, _MAX_PIXELS, _POINTS_PER_VIEW = 32, 260_000, 15_000
#: The search reaches from this multiple of the nearest sparse depth to that of the farthest.
_NEAR_MARGIN, _FAR_MARGIN = 0.7, 3
#: A match needs a greater probability than this of being right.
_MIN_CONFIDENCE = 0.5
#: The two source views must agree to this many pixels of the shorter baseline's disparity.
_MAX_DISAGREEMENT = 0.7

#: A source view's baseline as a share of the depth: the shortest, the ideal and the longest.
_MIN_BASELINE, _IDEAL_BASELINE, _MAX_BASELINE = 0.01, 0.12, 0.5
#: A pair rectifies badly if more of its baseline than this is along the optical axis (44°), or if
#: the cosine between its optical axes is lower than that (37°).
_MAX_FORWARD_MOTION, _MIN_AXIS_COSINE = 0.7, 0.8
#: What a source view costs for forward motion, for looking past the reference's subject, and for
#: lying on the same side as the other source view. A baseline e times off the ideal costs 1.
_FORWARD_COST, _OFF_TARGET_COST, _SAME_SIDE_COST = 2, 20, 0.7


class _View(NamedTuple):
    image: Tensor
    camera: Camera


def stereo_depth_prior(
    store: ImageStore, cameras: dict[int, Camera], bounds: SceneBounds
) -> DepthObservations:
    """The points on which a reference view's matches with two source views agree.

    Args:
        cameras: those of the images that are fitted, by their index in the store.
    """
    indices, parts, model = list(cameras), [], Planar()
    for index in indices[:: math.ceil(len(indices) / _MAX_VIEWS)]:
        depths = bounds.points_in_view(cameras[index])[:, 2].abs()
        near, median, far = depths.quantile(depths.new_tensor([0.01, 0.5, 0.99])).tolist()
        sources = _select_source_views(index, cameras, median)
        if len(sources) < 2:
            continue
        reference, first, second = (
            _View(*store.shrunk(i, cameras[i], _MAX_PIXELS)) for i in (index, *sources)
        )
        # fb is focal length times baseline, which turns inverse depth into disparity.
        (depth_1, fb_1), (depth_2, fb_2) = (
            _stereo_depth(model, reference, source, _NEAR_MARGIN * near, _FAR_MARGIN * far)
            for source in (first, second)
        )
        agree = (1 / depth_1 - 1 / depth_2).abs() < _MAX_DISAGREEMENT / min(fb_1, fb_2)
        # The variance of inverse depth goes with 1/fb², so this is the inverse-variance mean.
        inverse_depth = (fb_1**2 / depth_1 + fb_2**2 / depth_2) / (fb_1**2 + fb_2**2)
        distance = 1 / (inverse_depth * reference.camera.rays()[..., 2])
        opaque = reference.image[..., 3] == 255
        valid = (agree & opaque).float()
        parts.append(
            DepthObservations.from_map(index, reference.camera, distance, valid, _POINTS_PER_VIEW)
        )
    return DepthObservations.concatenate(parts)


def _select_source_views(index: int, cameras: dict[int, Camera], depth: float) -> list[int]:
    """Up to two photos beside the reference, on different sides, that look at the same things."""
    # Poses are in the reference's frame and in units of `depth`, so its subject is at (0, 0, 1).
    poses = cameras[index].camera_from_rig @ np.stack([c.rig_from_camera for c in cameras.values()])
    positions, axes = poses[:, :3, 3] / depth, poses[:, :3, 2]
    baselines = np.linalg.norm(positions, axis=1).clip(1e-9)
    directions, to_subject = positions / baselines[:, None], [0, 0, 1] - positions
    off_target = 1 - (axes * to_subject).sum(1) / np.linalg.norm(to_subject, axis=1).clip(1e-9)
    cost = (
        abs(np.log(baselines / _IDEAL_BASELINE))
        + _FORWARD_COST * directions[:, 2] ** 2
        + _OFF_TARGET_COST * off_target
    )
    cost[(baselines < _MIN_BASELINE) | (baselines > _MAX_BASELINE)] = np.inf
    cost[(abs(directions[:, 2]) > _MAX_FORWARD_MOTION) | (axes[:, 2] < _MIN_AXIS_COSINE)] = np.inf
    sources: list[int] = []
    while len(sources) < 2 and np.isfinite(cost[best := cost.argmin()]):
        sources.append(list(cameras)[best])
        cost += _SAME_SIDE_COST * (directions @ directions[best] + 1) ** 2 / 2
        cost[best] = np.inf
    return sources


def _stereo_depth(
    model: Planar, reference: _View, source: _View, near: float, far: float
) -> tuple[Tensor, float]:
    """Depth on the reference's pixels, NaN where unknown; and focal length times baseline."""
    camera = reference.camera
    baseline = float(np.linalg.norm(camera.position - source.camera.position))
    margin = min(camera.focal * baseline / near, camera.size[0] / 2)
    views = Rectification.between(camera, source.camera, margin).with_main_on_left()
    left = ImagePyramid(*views.main.sample(reference.image))
    right = ImagePyramid(*views.wide.sample(source.image))
    fb = views.focal_baseline
    disparity_range = min(fb / far, left.width), min(fb / near, left.width)
    disparity, confidence = model(Pair(left, right, disparity_range))
    depth, confidence = views.main.depth_on_camera(disparity / fb, confidence, 1 / fb)
    return torch.where((confidence > _MIN_CONFIDENCE) & (depth > 0), depth, torch.nan), fb
