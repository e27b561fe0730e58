"""ToF gives 3D points, the wide camera says how they look, and tracking finds them in main."""

import math
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from ffx.calibration import robust_fit
from ffx.calibration.anchors import Anchors, CoarseSearch
from ffx.calibration.parameters import COUNT, TOF_OFFSET, TOF_OFFSET_SIGMA, USUAL_MULTIPATH
from ffx.calibration.report import CalibrationReport, Finding
from ffx.calibration.setup import Setup
from ffx.geometry import Rig
from ffx.guided import Guide
from ffx.inputs import Array
from ffx.patches import track
from ffx.replay import decide, holds
from ffx.tof import TofFrame
from ffx.tof_points import TofPoints

_MOST_ANCHORS = 3000
_FEWEST_ANCHORS = 60
_LEAST_CORRELATION = 0.6
_FEWEST_INLIERS = 30
_LEAST_INLIER_SHARE = 0.4
_INLIER_SURPRISE = 16.0
#: The fit must place the image's rows to this share of its longer side, and its columns to five.
_LARGEST_UNCERTAINTY = 0.001
_LARGEST_CHANGE = 8.0

_setup = lru_cache(maxsize=4)(Setup)


def calibrate(
    rig: Rig,
    main: Array,
    wide: Array,
    tof: TofFrame | None = None,
    previous: CalibrationReport | None = None,
) -> CalibrationReport:
    """Refines main's focal length, principal point, distortion and pose.

    Args:
        rig: the factory calibration, which is the prior on every frame.
        tof: without it, only what moves the image across the baseline can be found.
        previous: the last frame's report, for the same rig, to start from.
    """
    main = rig.camera("main").image("main", main)
    wide = rig.camera("wide").image("wide", wide, main.device)
    start = None if previous is None else torch.tensor(previous.parameters, device=main.device)
    with torch.autocast(main.device.type, enabled=False):
        return refine(rig, main, wide, tof, start, floating=True).report()


def refine(
    rig: Rig, main: Tensor, wide: Tensor, tof: TofFrame | None, start: Tensor | None, floating: bool
) -> Finding:
    """`calibrate`, with no step that waits for the device. See `LooseCamera` for `floating`."""
    setup = decide(lambda: _setup(rig.camera("main"), rig.camera("wide"), floating, main.device))
    points = TofPoints.of(tof, rig, 0.5, _MOST_ANCHORS) if tof and rig.tof else None
    if points and not holds(points.count() >= _FEWEST_ANCHORS):
        points = None
    frame = _Frame(setup, *setup.images(main, wide), tof, points)
    factory, all_levels = main.new_zeros(COUNT, dtype=torch.float64), [*setup.levels, 1]
    if start is None:
        finding = frame.fit(factory, all_levels)
    else:
        finding = frame.fit(start, all_levels[-3:-1])
    if holds(finding.accepted) or start is None:
        return finding
    # The lens may have swung from one end of its travel to the other.
    retry = frame.fit(factory, all_levels)
    return retry._replace(parameters=retry.parameters.where(retry.accepted, start))


@dataclass(frozen=True, eq=False)
class _Frame:
    setup: Setup
    main: Tensor
    wide: Guide
    tof: TofFrame | None
    points: TofPoints | None

    def fit(self, start: Tensor, levels: list[int]) -> Finding:
        """Tracks and fits at each level, on main's image as the last fit rectifies it."""
        setup, parameters = self.setup, start
        view = setup.main_view(start)
        guide = Guide(*view.sample(self.main))
        search = CoarseSearch(setup, view, guide, self.wide)
        if self.points and self.tof:
            anchors = search.from_tof(self.points, self.tof)
        else:
            anchors = search.from_stereo()
        wide_xy = setup.wide.project(anchors.points)[0]
        by_offset = functional.pad(anchors.per_metre[None] * TOF_OFFSET_SIGMA, (0, 0, 0, 1))
        expected, nearness = view.project(anchors.points)
        jacobian = torch.cat([setup.movements(expected, nearness), by_offset[:, None]], 1)
        usual = torch.zeros_like(start)
        if anchors.metric:
            distance = anchors.points.square().sum(0).nanmedian(0).values.sqrt().nan_to_num(0)
            usual[TOF_OFFSET:] += USUAL_MULTIPATH / TOF_OFFSET_SIGMA * distance

        slack = anchors.shift[:, None]
        for index, factor in enumerate(levels):
            if index:
                view = setup.main_view(parameters)
                guide, expected = Guide(*view.sample(self.main)), view.project(anchors.points)[0]
            guess = expected + (by_offset * parameters[TOF_OFFSET].float() + slack).T
            moved, quality = track(self.wide, guide, factor, wide_xy, guess)
            whiten = robust_fit.whitening(quality, anchors.sigma / factor) / factor
            found = quality[0] > _LEAST_CORRELATION
            fit = robust_fit.fit(jacobian, moved + slack, whiten, found, parameters, usual)
            parameters = fit.parameters.nan_to_num(0).clamp(
                -4 * _LARGEST_CHANGE, 4 * _LARGEST_CHANGE
            )
            # Without ToF, each point keeps the column in which it was found.
            slack = torch.zeros_like(moved)
            if not anchors.metric:
                slack[0] = fit.residual[0].nan_to_num(0)
        return self._judged(fit, jacobian, anchors, start)

    def _judged(
        self, fit: robust_fit.Fit, jacobian: Tensor, anchors: Anchors, start: Tensor
    ) -> Finding:
        inlier = fit.surprise < _INLIER_SURPRISE
        matches, inliers = fit.surprise.isfinite().sum(), inlier.sum()
        misses = fit.residual[0 if anchors.metric else 1 :].square().sum(0).where(inlier, math.nan)
        moves = jacobian[:, :TOF_OFFSET, ::8].double()
        variance = (fit.covariance[:TOF_OFFSET, :TOF_OFFSET] @ moves * moves).sum(1)
        # The cap keeps a few points at a wrong, tiny distance from speaking for all.
        x, y = variance / (_LARGEST_UNCERTAINTY * self.setup.side) ** 2
        loose_x, loose_y = (looseness.clamp_max(20).nanmean() > 1 for looseness in (x / 25, y))
        faults = [
            matches < _FEWEST_INLIERS,
            inliers < (_LEAST_INLIER_SHARE * matches).clamp_min(_FEWEST_INLIERS),
            loose_y | loose_x if anchors.metric else loose_y,
            ~(fit.parameters.abs().amax() <= _LARGEST_CHANGE),
        ]
        row_shift = (fit.parameters[:TOF_OFFSET] @ moves[1]).abs().nanmedian(0).values.float()
        residual = misses.nanmedian(0).values.sqrt() * self.setup.factor
        measures = torch.stack([residual, matches.float(), inliers.float(), row_shift])
        refused = torch.stack(faults)
        parameters = start.where(refused.any(), fit.parameters)
        return Finding(self.setup.loose, parameters, refused, measures, anchors.metric)
