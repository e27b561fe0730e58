"""Points whose place in the wide view is known, and a coarse search for them in main's."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ffx import ops
from ffx.geometry import Camera
from ffx.geometry.lens import pixel_grid
from ffx.guided import Guide
from ffx.rectification import Rectification
from ffx.tof import TofFrame
from ffx.tof_points import TofPoints

#: The largest lens shift that is searched for, as a share of the image's longer side.
SEARCH_REACH = 0.04
_MOST_ANCHORS = 3000
_FEWEST_ANCHORS = 60
_FURTHEST_WRAP = 8.0
_MOST_WRAPS = 6
_VOTERS = 400


@dataclass(frozen=True, eq=False)
class Anchors:
    """Attributes:
    points: (N, 3), in the wide camera's frame.
    sigma: (N,), the standard deviation of each one's disparity, in pixels.
    per_metre: (N,), how much larger that disparity is if the ToF reads a metre too far.
    shift: (2,), from where main's calibration puts the points to where they are, in pixels.
    metric: whether the points come from ToF. If not, only their rows tell anything.
    """

    points: Tensor
    sigma: Tensor
    per_metre: Tensor
    shift: Tensor
    metric: bool


@dataclass(frozen=True, eq=False)
class CoarseSearch:
    views: Rectification
    main: Guide
    wide: Guide
    factor: int

    @property
    def radius(self) -> int:
        return math.ceil(SEARCH_REACH * max(self.views.main.camera.size) / self.factor)

    def anchors(self, frame: TofFrame | None, camera: Camera | None) -> Anchors:
        if frame is not None and camera is not None:
            points = TofPoints.of(frame, camera, 0.5, _MOST_ANCHORS)
            if len(points) >= _FEWEST_ANCHORS:
                return self._from_tof(points, frame)
        return self._from_stereo()

    def _scores(self, wide_xy: Tensor, main_xy: Tensor, rows: int, columns: int) -> Tensor:
        source, target = (
            (xy.reshape(-1, 2) + 0.5) / self.factor - 0.5 for xy in (wide_xy, main_xy)
        )
        greys = self.wide.grey(self.factor), self.main.grey(self.factor)
        # Patches sit on whole pixels, so the target moves by what rounding moves the source.
        return ops.score_shifts(
            *greys, source.round(), target + source.round() - source, rows, columns
        )

    def _from_tof(self, points: TofPoints, frame: TofFrame) -> Anchors:
        views, side = self.views, 2 * self.radius + 1
        wraps = min(math.ceil(_FURTHEST_WRAP / frame.unambiguous_range), _MOST_WRAPS)
        wrap = torch.arange(max(wraps, 1), device=points.rays.device)[:, None]
        extra = wrap * min(frame.unambiguous_range, _FURTHEST_WRAP)
        in_wide = points.seen_from(views.wide.camera, extra)
        wide_xy, nearness = views.wide.project(in_wide)
        main_xy = views.main.project(points.seen_from(views.main.camera, extra))[0]

        # Every point votes for every shift, at whichever wrap suits it. Nearer wraps are likelier.
        favour = 0.9**wrap
        voters = slice(None, None, math.ceil(len(points) / _VOTERS))
        scores = self._scores(wide_xy[:, voters], main_xy[:, voters], side, side)
        votes = (scores.view(len(wrap), -1, side * side) * favour[..., None]).amax(0)
        best = votes.clamp_min(0).square().square().sum(0).argmax()
        shift = (torch.stack([best % side, best // side]) - self.radius) * float(self.factor)

        near_shift = self._scores(wide_xy, main_xy + shift, 1, 3).amax((1, 2)).view(len(wrap), -1)
        chosen = (near_shift.clamp_min(0.3) * favour).argmax(0), torch.arange(len(points))
        distance = (points.distance + extra)[chosen]
        per_metre = views.focal_baseline * nearness[chosen] / distance
        # A patch that spans several depths has no one disparity.
        planes = frame.distance.nan_to_num(0)[None]
        far, near = functional.max_pool2d(torch.cat([planes, -planes]), 3, 1, 1)
        span = (far + near).take(points.index)
        sigma = per_metre * (2 * points.sigma + 0.15 * span) + 0.1
        return Anchors(in_wide[chosen], sigma, per_metre, shift, metric=True)

    def _from_stereo(self) -> Anchors:
        views, device = self.views, self.main.image.device
        width, height = views.wide.size
        pitch = math.sqrt(width * height / (2 * _VOTERS))
        grid = pixel_grid(math.ceil(height / pitch), math.ceil(width / pitch), device)
        wide_xy = (grid.flatten(0, 1) + 0.5) * pitch

        reach = math.ceil(0.15 * width / self.factor)
        middle = wide_xy + wide_xy.new_tensor([reach * self.factor, 0])
        scores = self._scores(wide_xy, middle, 2 * self.radius + 1, 2 * (reach + self.radius) + 1)
        by_row, columns = scores.max(2)
        row = by_row.clamp_min(0).square().square().sum(0).argmax()
        disparity = (columns[:, row] - self.radius) * float(self.factor)

        # Disparity may be negative if the lens has shifted. The shift takes that up.
        shift_x = (
            disparity[by_row[:, row].topk(len(disparity) // 4 + 1).indices]
            .quantile(0.02)
            .clamp_max(0)
        )
        depth = views.focal_baseline / (disparity - shift_x).clamp_min(0.1)
        points = views.wide.unproject(wide_xy) * depth[:, None]
        shift = torch.stack([shift_x, (row - self.radius) * float(self.factor)])
        return Anchors(
            points, torch.full_like(depth, 1e4), torch.zeros_like(depth), shift, metric=False
        )
