"""Online calibration: fits main's intrinsics, distortion and pose to a single frame."""

import math
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from ffx.calibration import robust_fit
from ffx.calibration.control_points import CoarseSearch, ControlPoints, SearchWindow
from ffx.calibration.observations import Observations
from ffx.calibration.parameters import TOF_OFFSET, TOF_OFFSET_SIGMA, TYPICAL_MULTIPATH
from ffx.calibration.report import CalibrationResult, FitStatistics, Prior
from ffx.calibration.tracking_views import TrackingViews
from ffx.core.plan import NO_PLAN, Plan
from ffx.image.patches import track
from ffx.image.pyramid import ImagePyramid
from ffx.ops.fused import whitening
from ffx.tof import TofFrame
from ffx.tof.points import TofPoints

# These are round values; none is derived from a measurement.
#: With fewer confident ToF points than this, the fit uses the two images alone.
_MIN_TOF_POINTS = 60
#: A tracked patch counts as a match above this correlation.
_MIN_CORRELATION = 0.6
#: A fit needs this many inliers, which must also be this fraction of the matches.
_MIN_INLIERS = 30
_MIN_INLIER_SHARE = 0.4
#: An inlier's squared Mahalanobis residual is below this, which is four standard deviations.
_MAX_INLIER_MAHALANOBIS = 16.0
#: A fit is rejected if any parameter is more prior standard deviations than this from zero.
_MAX_PARAMETER = 8.0
#: Between pyramid levels, parameters are clamped to this, so that a diverged fit stays finite.
_PARAMETER_CLAMP = 4 * _MAX_PARAMETER
#: The medians of shift and uncertainty are taken over one point in this many, to save time.
_STATISTICS_STRIDE = 8
#: A ToF offset is tolerated up to its prior standard deviation plus this many times the typical
#: multipath.
_MULTIPATH_TOLERANCE = 3
#: A lens or mount moves as readily one way as another. So without ToF, its shift along the baseline
#: is taken to have a standard deviation of this many times the shift across it.
_UNOBSERVED_SHIFT_RATIO = 1.5

_cached_views = lru_cache(maxsize=4)(TrackingViews)


def refine_calibration(
    observations: Observations,
    prior: Prior,
    window: SearchWindow,
    tracking: bool = False,
    plan: Plan = NO_PLAN,
) -> CalibrationResult:
    """Fits main's calibration to one frame, with no step that waits for the device.

    As in FloatingFusion (Meuleman et al., ECCV 2022), ToF gives 3D points, the fixed wide camera
    gives their appearance, and main is fitted to where its image shows them. ffx finds them by
    tracking patches from coarse to fine (Lucas and Kanade, IJCAI 1981).

    Args:
        window: the lens shifts that the coarse search tries.
        tracking: whether `prior.start` is the last frame's result. Only the two finest pyramid
            levels are then used, once each.
    """
    main, wide = observations.rig.camera("main"), observations.rig.camera("wide")
    views = plan.constant(_cached_views, main, wide, main.floating, observations.main.device)
    points = observations.confident_points
    if points and not plan.branch("calibration has ToF", points.count() >= _MIN_TOF_POINTS):
        points = None
    # The finest level is fitted twice when there is no earlier frame to start from.
    levels = [*views.levels, 1]
    frame = _Frame(
        views, *views.images(observations.main, observations.wide), observations.tof, points
    )
    return frame.fit(prior, window, levels[-3:-1] if tracking else levels)


@dataclass(frozen=True, eq=False)
class _Frame:
    """One frame's inputs: main's image downsampled, the wide one rectified, and the ToF."""

    views: TrackingViews
    main: Tensor
    wide: ImagePyramid
    tof: TofFrame | None
    points: TofPoints | None

    def fit(self, prior: Prior, window: SearchWindow, levels: list[int]) -> CalibrationResult:
        """Tracks and fits at each level, on main's image as the last fit rectifies it."""
        views, parameters = self.views, prior.start
        view = views.main_view(parameters)
        rectified_main = ImagePyramid(*view.sample(self.main))
        search = CoarseSearch(views, view, rectified_main, self.wide, window)
        if self.points and self.tof:
            control = search.from_tof(self.points, self.tof)
        else:
            control = search.from_stereo()
        wide_xy = views.wide.project(control.points)[0]
        # The ToF offset changes only a point's disparity, so its Jacobian is zero in y.
        offset_x = control.disparity_per_metre * TOF_OFFSET_SIGMA
        offset_jacobian = functional.pad(offset_x[None], (0, 0, 0, 1))
        predicted, inverse_depth = view.project(control.points)
        camera_jacobian = views.jacobian(predicted, inverse_depth)
        jacobian = torch.cat([camera_jacobian, offset_jacobian[:, None]], 1)
        prior_mean = torch.zeros_like(parameters) if control.metric else prior.metric
        if control.metric:
            distance = control.points.square().sum(0).nanmedian(0).values.sqrt().nan_to_num(0)
            prior_mean[TOF_OFFSET:] += TYPICAL_MULTIPATH / TOF_OFFSET_SIGMA * distance

        # `shift` is the displacement from the predicted pixels that is known before tracking.
        shift = control.shift[:, None]
        for index, factor in enumerate(levels):
            if index:
                view = views.main_view(parameters)
                rectified_main = ImagePyramid(*view.sample(self.main))
                predicted = view.project(control.points)[0]
            guess = predicted + (offset_jacobian * parameters[TOF_OFFSET].float() + shift).T
            moved, quality = track(self.wide, rectified_main, factor, wide_xy, guess)
            whiten = whitening(quality, control.sigma, factor)
            found = quality[0] > _MIN_CORRELATION
            fit = robust_fit.fit(jacobian, moved + shift, whiten, found, parameters, prior_mean)
            parameters = fit.parameters.nan_to_num(0).clamp(-_PARAMETER_CLAMP, _PARAMETER_CLAMP)
            # Without ToF, each point keeps the column in which it was found.
            shift = torch.zeros_like(moved)
            if not control.metric:
                shift[0] = fit.residual[0].nan_to_num(0)
        return self._validated(fit, jacobian, control, prior, prior_mean)

    def _validated(
        self,
        fit: robust_fit.Fit,
        jacobian: Tensor,
        control: ControlPoints,
        prior: Prior,
        prior_mean: Tensor,
    ) -> CalibrationResult:
        """Accepts or rejects the fit, and gathers its statistics."""
        inlier = fit.mahalanobis < _MAX_INLIER_MAHALANOBIS
        matches, inliers = fit.mahalanobis.isfinite().sum(), inlier.sum()
        # Without ToF, only the residual in y says anything.
        constrained = fit.residual if control.metric else fit.residual[1:]
        squared_errors = constrained.square().sum(0).where(inlier, math.nan)
        sampled_jacobian = jacobian[:, :TOF_OFFSET, ::_STATISTICS_STRIDE].double()
        covariance, x_jacobian = fit.covariance[:TOF_OFFSET, :TOF_OFFSET], sampled_jacobian[0]
        variance = (covariance @ x_jacobian * x_jacobian).sum(0)
        # These follow REJECTION_REASONS, whose last entry is decided later, by verification.
        failures = [
            matches < _MIN_INLIERS,
            inliers < (_MIN_INLIER_SHARE * matches).clamp_min(_MIN_INLIERS),
            ~(fit.parameters.abs().amax() <= _MAX_PARAMETER),
        ]
        rejections = functional.pad(torch.stack(failures), (0, 1))
        parameters = prior.start.where(rejections.any(), fit.parameters)
        change = parameters if control.metric else parameters - prior.metric
        column_shift, row_shift = (change[:TOF_OFFSET] @ sampled_jacobian).abs().nanmedian(1).values
        uncertainty = variance.nanmedian(0).values.sqrt() * self.views.factor
        if not control.metric:
            unobserved = _UNOBSERVED_SHIFT_RATIO * self.views.factor * row_shift
            uncertainty = uncertainty.fmin(unobserved.hypot(prior.uncertainty))
        residual = squared_errors.nanmedian(0).values.sqrt() * self.views.factor
        offset = _unexplained_offset(fit, prior_mean)
        wrap_ambiguity = torch.zeros_like(offset)
        statistics = FitStatistics(
            residual, matches, inliers, row_shift, column_shift, uncertainty, offset, wrap_ambiguity
        )
        return CalibrationResult(
            self.views.parametric, parameters, rejections, statistics.packed(), control.metric
        )


def _unexplained_offset(fit: robust_fit.Fit, prior_mean: Tensor) -> Tensor:
    """The ToF offset that the data alone imply, less two standard errors, over its tolerance.

    The prior pulls the fitted offset towards its mean, and would hide a large one. So the prior,
    whose precision is 1, is first divided out of the posterior.
    """
    posterior_variance = fit.covariance[TOF_OFFSET, TOF_OFFSET].clamp_max(0.9999)
    offset = (fit.parameters[TOF_OFFSET] - prior_mean[TOF_OFFSET]) / (1 - posterior_variance)
    sigma = (posterior_variance / (1 - posterior_variance)).sqrt()
    return (offset.abs() - 2 * sigma) / (1 + _MULTIPATH_TOLERANCE * prior_mean[TOF_OFFSET])
