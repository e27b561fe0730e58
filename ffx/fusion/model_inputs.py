"""From a calibrated frame to what a stereo model takes: a rectified pair, and ToF hints."""

import math
from dataclasses import replace

import numpy as np
from torch import Tensor

from ffx.fusion.wraps import settle_wraps
from ffx.geometry import Camera, Rig
from ffx.guided import Guide, cell_index
from ffx.models import Hints, Pair
from ffx.models.semi_global import find_range, robust_range
from ffx.rectification import Rectification
from ffx.tof import TofFrame
from ffx.tof_points import TofPoints

_SURE = 0.7
_LEAST_TOF_CONFIDENCE = 0.05
_MOST_TOF_POINTS = 320_000


def usable_points(frame: TofFrame, rig: Rig) -> TofPoints:
    return TofPoints.of(frame, rig.camera("tof"), _LEAST_TOF_CONFIDENCE, _MOST_TOF_POINTS)


def rectified(
    rig: Rig, main: Tensor, wide: Tensor, points: TofPoints | None
) -> tuple[Rectification, Pair]:
    cameras = rig.camera("main"), rig.camera("wide")
    views = Rectification.between(*cameras, largest_disparity(points, *cameras)).with_main_on_left()
    return views, Pair(Guide(*views.main.sample(main)), Guide(*views.wide.sample(wide)))


def with_hints(
    pair: Pair, views: Rectification, frame: TofFrame | None, points: TofPoints | None
) -> tuple[Pair, Hints | None]:
    """The pair with its disparity range, and the ToF points once their wraps are settled."""
    stereo_range, hints = find_range(pair, signed=False), None
    if points and frame:
        if stereo_range:
            points = settle_wraps(points, frame.unambiguous_range, views, pair, stereo_range)
        hints = tof_hints(points, views)
    return replace(pair, disparity_range=disparity_range(stereo_range, hints, pair)), hints


def largest_disparity(points: TofPoints | None, main: Camera, wide: Camera) -> float:
    """A rough guess, in main's pixels, from before the views are made."""
    ceiling = 0.25 * max(main.size)
    span = robust_range(1 / points.distance[points.confidence > _SURE], 0) if points else None
    baseline = np.linalg.norm((main.camera_from_rig @ wide.rig_from_camera)[:3, 3])
    return ceiling if span is None else min(1.1 * main.focal * float(baseline) * span[1], ceiling)


def visible(xy: Tensor, nearness: Tensor, size: tuple[int, int], pitch: float) -> Tensor:
    """The indices of points within an image, less those that a clearly nearer one hides."""
    pitch *= 0.6  # so that only parallax brings two points into one cell
    shape = math.ceil(size[1] / pitch), math.ceil(size[0] / pitch)
    cell, outside = cell_index(xy, shape, pitch), math.prod(shape)
    nearest = nearness.new_zeros(outside + 1).scatter_reduce_(0, cell, nearness, "amax")
    return ((cell < outside) & (nearness > 0.9 * nearest[cell])).nonzero()[:, 0]


def tof_hints(points: TofPoints, views: Rectification) -> Hints | None:
    """None if main sees none of the points."""
    xy, nearness = views.main.project(points.seen_from(views.main.camera))
    pitch = max(points.pitch * abs(views.main.K[0, 0]), 1.0)
    kept = visible(xy, nearness, views.main.size, pitch)
    if len(kept) == 0:
        return None
    disparity = views.focal_baseline * nearness
    sigma = disparity * points.sigma / points.distance
    return Hints(xy[kept], disparity[kept], sigma[kept], points.confidence[kept], pitch)


def disparity_range(
    stereo: tuple[float, float] | None, hints: Hints | None, pair: Pair
) -> tuple[float, float] | None:
    """What either sensor has seen, from infinity to the image's width."""
    tof = robust_range(hints.disparity[hints.confidence > _SURE], 3) if hints else None
    spans = [span for span in (stereo, tof) if span]
    if not spans:
        return None
    least, greatest = np.clip([np.min(spans), np.max(spans)], -1, pair.left.width)
    return float(least), float(greatest)
