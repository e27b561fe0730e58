"""How each benchmark is scored."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Protocol:
    """A benchmark's published way of scoring.

    Attributes:
        benchmark: "middlebury", "eth3d", "kitti", "sceneflow", "snapshots" or "nerf".
        title: the data set's name, with the size or the rendering that its scores depend on.
        headline: the key of the metric that the benchmark ranks by.
        error_map_limit: the error at which an error map is white, in pixels or metres. For a
            bad-pixel rate, it is twice the threshold.
        pooled: whether the mean is over all scenes' pixels together, or else over the scenes.
        fills_gaps: whether pixels without a prediction first take their background's disparity.
        max_disparity: pixels whose truth is this or more are not scored.
    """

    benchmark: str
    title: str
    headline: str
    error_map_limit: float
    pooled: bool = False
    fills_gaps: bool = False
    max_disparity: float = math.inf


SNAPSHOTS = Protocol("snapshots", "Snapshots", "mae", error_map_limit=0.2)
NERF = Protocol("nerf", "Rendered depth", "mae", error_map_limit=0.2)
ETH3D = Protocol("eth3d", "ETH3D", "bad1", error_map_limit=2)
KITTI_2012 = Protocol(
    "kitti", "KITTI 2012", "bad3", error_map_limit=6, pooled=True, fills_gaps=True
)
KITTI_2015 = Protocol("kitti", "KITTI 2015", "d1", error_map_limit=6, pooled=True, fills_gaps=True)

#: Middlebury's name for each factor by which it shrinks its images.
_SIZES = {1: "full", 2: "half", 3: "third", 4: "quarter"}


def middlebury(downscale: int) -> Protocol:
    """For images whose sides are 1 / `downscale` of the full size's."""
    size = _SIZES.get(downscale, f"1/{downscale}")
    return Protocol("middlebury", f"Middlebury at {size} size", "bad2", error_map_limit=4)


def scene_flow(rendering: str) -> Protocol:
    """For the "clean" or the "final" pass, with the limit of RAFT-Stereo's evaluation code."""
    return Protocol(
        "sceneflow", f"Scene Flow, {rendering} pass", "mae", error_map_limit=2, max_disparity=192
    )
