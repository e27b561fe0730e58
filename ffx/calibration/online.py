"""ToF gives 3D points, the wide camera says how they look, and tracking finds them in main."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from ffx import ops
from ffx.calibration import robust_fit
from ffx.calibration.anchors import Anchors, CoarseSearch
from ffx.calibration.parameters import (
    COUNT,
    TOF_OFFSET,
    TOF_OFFSET_SIGMA,
    USUAL_MULTIPATH,
    FloatingLens,
)
from ffx.geometry import Camera, Rig
from ffx.geometry.numbers import Matrix
from ffx.guided import Guide
from ffx.inputs import Array, as_image
from ffx.rectification import Rectification, View
from ffx.tof import TofFrame

_FINEST_SIDE = 1600
_COARSEST_SIDE = 180
_LEAST_CORRELATION = 0.6
_FEWEST_INLIERS = 30
_LEAST_INLIER_SHARE = 0.4
_INLIER_SURPRISE = 16.0
#: The fit must place the image's rows to this share of its longer side, and its columns to five.
_LARGEST_UNCERTAINTY = 0.001
_LARGEST_CHANGE = 8.0


@dataclass(frozen=True, eq=False)
class CalibrationReport:
    """How online calibration went.

    Attributes:
        camera: the refined main camera if `accepted`, and otherwise the one that it started from.
        reason: why the fit was refused, or what an accepted one could not tell.
        residual: the inliers' median distance from where the fit puts them, in main's pixels.
        matches, inliers: how many points were found in main's image, and how many the fit explains.
        tof_offset: by how many metres the ToF seems to read too far.
    """

    camera: Camera
    accepted: bool
    reason: str = ""
    residual: float = math.nan
    matches: int = 0
    inliers: int = 0
    tof_offset: float = 0.0
    parameters: Matrix = field(default_factory=lambda: np.zeros(COUNT), repr=False)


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
    main = as_image("main", main)
    factor = math.ceil(max(main.shape[:2]) / _FINEST_SIDE)
    small_main = _Source.of("main", main, rig, factor)
    wide_factor = factor * rig.camera("wide").focal / rig.camera("main").focal
    small_wide = _Source.of("wide", as_image("wide", wide, main.device), rig, wide_factor)
    lens = FloatingLens(rig.camera("main"))
    start = np.zeros(COUNT) if previous is None else previous.parameters
    report = _Attempt(lens, small_main, small_wide, start).run(tof, rig.tof)
    if not report.accepted and start.any():
        # The lens may have swung from one end of its travel to the other.
        retry = _Attempt(lens, small_main, small_wide, np.zeros(COUNT)).run(tof, rig.tof)
        return retry if retry.accepted else report
    return report


@dataclass(frozen=True, eq=False)
class _Source:
    """A camera's image, shrunk to about the size that matching needs."""

    pixels: Tensor
    camera: Camera
    factor: int

    @classmethod
    def of(cls, name: str, image: Tensor, rig: Rig, shrink: float) -> "_Source":
        camera = rig.camera(name)
        camera.check_shape(name, image.shape[:2])
        factor = max(math.floor(shrink + 1e-6), 1)
        pixels = image if factor == 1 else Guide(image).pixels(factor)
        return cls(pixels, camera.scaled(1 / factor), factor)

    def through(self, view: View) -> Guide:
        return Guide(*view.sample_any(self.pixels))


class _Attempt:
    """One coarse-to-fine fit. The two views stay fixed while main's calibration moves."""

    def __init__(self, lens: FloatingLens, main: _Source, wide: _Source, start: Matrix) -> None:
        self.lens, self.main, self.start = lens, main, start
        camera = lens.camera(start).scaled(1 / main.factor)
        self.side = max(camera.size)
        self.views = Rectification.between(camera, wide.camera, 0.2 * self.side).with_main_on_left()
        self.wide_guide = wide.through(self.views.wide)

    def run(self, frame: TofFrame | None, tof_camera: Camera | None) -> CalibrationReport:
        view, parameters = self.views.main, self.start
        guide = self.main.through(view)
        coarsest = 2 ** max(round(math.log2(self.side / _COARSEST_SIDE)), 0)
        anchors = CoarseSearch(self.views, guide, self.wide_guide, coarsest).anchors(
            frame, tof_camera
        )
        wide_xy = self.views.wide.project(anchors.points)[0]
        jacobian = self._jacobian(anchors)
        usual = jacobian.new_zeros(COUNT, dtype=torch.float64)
        if anchors.metric:
            distance = anchors.points.norm(dim=1).nanmedian()
            usual[TOF_OFFSET] = USUAL_MULTIPATH / TOF_OFFSET_SIGMA * distance

        factors = [coarsest >> level for level in range(coarsest.bit_length())] + [1]
        if self.start.any() and not anchors.shift.any():
            factors = factors[-3:-1]
        slack = anchors.shift
        for index, factor in enumerate(factors):
            if index:
                view = self._view(parameters)
                guide = self.main.through(view)
            expected = view.project(
                view.camera.points_from(self.views.wide.camera, anchors.points)
            )[0]
            expected[:, 0] += anchors.per_metre * float(parameters[TOF_OFFSET] * TOF_OFFSET_SIGMA)
            source, target = ((xy + 0.5) / factor - 0.5 for xy in (wide_xy, expected + slack))
            tracks = ops.track_patches(
                self.wide_guide.grey(factor), guide.grey(factor), source, target
            )
            flow = (tracks[:, :2] - target) * factor + slack
            found = (
                (tracks[:, 2] > _LEAST_CORRELATION) & jacobian.sum((1, 2)).isfinite()
            ).nonzero()[:, 0]
            if len(found) < _FEWEST_INLIERS:
                return self._refusal(
                    "too little texture is seen by both cameras", matches=len(found)
                )

            whiten = robust_fit.whitening(tracks[found], anchors.sigma[found] / factor) / factor
            start = torch.from_numpy(parameters).to(flow.device)
            fit = robust_fit.fit(jacobian[found], flow[found], whiten, start, usual)
            step = (fit.parameters - start).float()
            parameters = fit.parameters.cpu().numpy()
            if abs(parameters).max() > 4 * _LARGEST_CHANGE:
                return self._refusal(
                    "the fit is too far from the factory calibration", matches=len(found)
                )
            # Without ToF, each point keeps the column in which it was found.
            slack = torch.zeros_like(flow)
            if not anchors.metric:
                slack[:, 0] = flow[:, 0].nan_to_num(0) - (jacobian[:, 0] * step).sum(1)
        return self._judge(fit, jacobian, anchors)

    def _view(self, parameters: Matrix) -> View:
        first = self.views.main
        camera = self.lens.camera(parameters).scaled(1 / self.main.factor)
        turn = (first.camera.camera_from_rig @ camera.rig_from_camera)[:3, :3]
        return replace(first, camera=camera, view_from_camera=first.view_from_camera @ turn)

    def _jacobian(self, anchors: Anchors) -> Tensor:
        view = self.views.main
        jacobian = self.lens.jacobian(
            view, view.camera.points_from(self.views.wide.camera, anchors.points)
        )
        jacobian[:, 0, TOF_OFFSET] = anchors.per_metre * TOF_OFFSET_SIGMA
        return jacobian

    def _judge(self, fit: robust_fit.Fit, jacobian: Tensor, anchors: Anchors) -> CalibrationReport:
        inlier = fit.surprise < _INLIER_SURPRISE
        misses = fit.residual[inlier, (0 if anchors.metric else 1) :].norm(dim=1)
        parameters = fit.parameters.cpu().numpy()
        report = CalibrationReport(
            camera=self.lens.camera(parameters),
            accepted=True,
            reason="" if anchors.metric else "without ToF, shifts along the baseline stay unknown",
            residual=float(misses.median()) * self.main.factor,
            matches=len(inlier),
            inliers=len(misses),
            tof_offset=float(parameters[TOF_OFFSET] * TOF_OFFSET_SIGMA),
            parameters=parameters,
        )
        moves = jacobian[::8, :, :TOF_OFFSET].double()
        variance = (moves @ fit.covariance[:TOF_OFFSET, :TOF_OFFSET] * moves).sum(2).nanmean(0)
        loose_x, loose_y = (variance.sqrt() / (_LARGEST_UNCERTAINTY * self.side)).tolist()
        if report.inliers < max(_FEWEST_INLIERS, _LEAST_INLIER_SHARE * report.matches):
            reason = "the matches do not agree on one calibration"
        elif loose_y > 1 or (anchors.metric and loose_x > 5):
            reason = "the texture does not fix the calibration over the whole image"
        elif abs(parameters).max() > _LARGEST_CHANGE:
            reason = "the fit is too far from the factory calibration"
        else:
            return report
        return self._refusal(reason, report.matches, report.inliers, report.residual)

    def _refusal(
        self, reason: str, matches: int, inliers: int = 0, residual: float = math.nan
    ) -> CalibrationReport:
        camera = self.lens.camera(self.start) if self.start.any() else self.lens.factory
        return CalibrationReport(camera, False, reason, residual, matches, inliers, 0.0, self.start)
