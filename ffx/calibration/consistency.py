"""Measures how well a frame's sensors agree under a calibration, without waiting for the device.

The two images are first matched along their rows, using neither the ToF nor the calibration's own
tracks. A calibration is therefore tested on data that it was not fitted to.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ffx.calibration.control_points import default_wrap_count
from ffx.calibration.observations import Observations, Rectified, without_tof_offset
from ffx.calibration.report import CalibrationResult
from ffx.calibration.rows import (
    MAX_MATCHED_PIXELS,
    MIN_CORRELATION,
    constrains_row,
    track_disparity,
)
from ffx.image.patches import patch_grid, track
from ffx.image.pyramid import ImagePyramid
from ffx.models.semi_global import DisparityMap
from ffx.ops.fused.tracks import MIN_PATCH_NOISE
from ffx.tof.points import TofPoints

# Unless an origin is given, these are round values.
#: On each frame, this many patches are tracked on a grid, and about as many at ToF points.
PROBES = 176
#: A metric that rests on fewer patches than this is NaN.
MIN_SAMPLES = 12
#: Phase unwrapping by stereo adds at most this many of the ToF's unambiguous ranges. After a
#: wrap scan, which ties the points of a surface together, it may add the second number.
MAX_WRAPS, MAX_FAR_WRAPS = 12, 48
#: Stereo and ToF agree within this many pixels, for the match's error, plus this fraction of the
#: disparity, for multipath, plus twice the ToF's noise.
_PIXEL_TOLERANCE, _RELATIVE_TOLERANCE = 0.5, 0.025
#: The fraction that `TofDisparity.fit` allows. It is smaller, since the frame's bias is removed.
_STRICT_RELATIVE_TOLERANCE = _RELATIVE_TOLERANCE / 5
#: The largest fraction by which multipath lengthens the median distance of a simulated frame.
_MAX_MULTIPATH = 0.015
#: Half the side of a patch of `ops.track_patches`, in pixels.
PATCH_RADIUS = 8
#: The ToF's points are moved by this many of its pixels, to see whether they fit better there.
_POSE_STEP = 1.5
#: The median residual is taken from one point in this many, to save time.
_MEDIAN_STRIDE = 7
#: The cost of a ToF point that stereo has no match for. It is about a correct rig's mean cost.
_UNMATCHED_COST = 0.15
#: A block of the coarse image, this many pixels a side, has texture and not only noise if its
#: neighbouring pixels differ by more than this many grey levels on average.
_TEXTURE_BLOCK, _MIN_CONTRAST = 4, 2.0
#: A match is behind the cameras if its disparity is below zero by a pixel plus this many standard
#: deviations of the calibration's error.
_BEHIND_SIGMAS = 3
#: The difference between the medians of two halves of n Gaussian samples has a standard error of
#: this many median absolute deviations over √n: 2 · √(π/2) · 1.4826.
_MEDIAN_DIFFERENCE_ERROR = 3.7


class ConsistencyMetrics(NamedTuple):
    """How well a frame's sensors agree.

    Lengths are in pixels at the resolution of matching. A metric that cannot be measured is NaN.

    Attributes:
        matches: the fraction of a grid of main's patches that is found in the wide image.
        aligned: the same, with each patch weighted by how small its vertical disparity is.
        row_error: the matches' median vertical disparity.
        behind: the fraction of the matches that triangulate behind the cameras.
        shift: how far calibration has moved main's image.
        tof_consistent: 1 if the raw ToF samples fit the sensor's parameters, and otherwise 0.
        tof_in_view: the fraction of the confident ToF points that lie in main's view.
        tof_compared: the number of ToF points that have a stereo match, leaving out those whose
            disagreement a depth edge explains.
        tof_agreement: the fraction of those that stereo agrees with, at some phase wrap.
        tof_overlap: the same fraction with the depth edges left in. It is lower even with a
            correct rig, because stereo resolves thin objects and edges that ToF does not.
        tof_fit: the mean of `TofDisparity.fit`, a soft and stricter form of `tof_overlap`.
        tof_bias: the median of stereo's disparity less the ToF's, in units of the tolerance.
        tof_slope: how much that bias differs between the nearer and the further points, less two
            standard errors. A wrong scale or wrap shows here, even after calibration has
            absorbed the bias as a lens shift.
        tof_radial_bias: the same between the middle of the ToF's view and its border. Distance
            along the ray that is read as z shows here.
        tof_offset: the offset that calibration finds in all distances, less two standard errors,
            as a multiple of what multipath and temperature explain.
        tof_misalignment: the z-score by which the ToF points fit better after the best of a few
            small shifts and rotations. It is negative if the ToF camera's pose is right.
        tof_wraps: the agreeing points' mean number of phase wraps, if a floating lens was fitted
            to them without a wrap scan. A false lens shift may then hide wrong wraps.
        wrap_ambiguity: see `FitStatistics`.
    """

    matches: float
    aligned: float
    row_error: float
    behind: float
    shift: float
    tof_consistent: float
    tof_in_view: float
    tof_compared: float
    tof_agreement: float
    tof_overlap: float
    tof_fit: float
    tof_bias: float
    tof_slope: float
    tof_radial_bias: float
    tof_offset: float
    tof_misalignment: float
    tof_wraps: float
    wrap_ambiguity: float


class TofDisparity(NamedTuple):
    """ToF points as the rectified main view sees them, with any leading axes.

    Attributes:
        xy: (..., 2), in pixels.
        disparity, distance, sigma: (...), at the nearest wrap; in pixels, metres and metres.
        period: the unambiguous range, in metres.
        max_wraps: how many times a point may have wrapped.
    """

    xy: Tensor
    disparity: Tensor
    distance: Tensor
    sigma: Tensor
    period: float
    max_wraps: int = MAX_WRAPS

    @classmethod
    def from_points(
        cls,
        points: TofPoints,
        rectified: Rectified,
        period: float,
        positions: Tensor | None = None,
    ) -> "TofDisparity":
        """Projects the points, or `positions` (3, ..., N) in their place, into main's view."""
        positions = points.positions() if positions is None else positions
        xy, inverse_depth = rectified.views.main.project(positions)
        disparity = rectified.views.focal_baseline * inverse_depth
        return cls(xy, disparity, points.distance, points.sigma, period)

    def strided(self, step: int) -> "TofDisparity":
        """Keeps one point in `step`."""
        return self._replace(
            xy=self.xy[::step],
            disparity=self.disparity[::step],
            distance=self.distance[::step],
            sigma=self.sigma[::step],
        )

    def unwrapped(self, stereo: Tensor) -> "TofDisparity":
        """Phase unwrapping: moves each point to the wrap nearest to the disparity `stereo`."""
        if self.period == math.inf:
            return self
        product = self.disparity * self.distance
        wraps = (product / stereo.clamp_min(1e-3) - self.distance) / self.period
        wraps_left = self.max_wraps - (self.distance / self.period).floor()
        wraps = wraps.round().minimum(wraps_left).clamp_min(0).nan_to_num(0)
        distance = self.distance.add(wraps, alpha=self.period)
        return self._replace(disparity=product / distance, distance=distance)

    def tolerance(self, pixel: float) -> Tensor:
        """How far stereo's disparity may differ, if matched at the downsampling factor `pixel`."""
        relative = 2 * self.sigma / self.distance + _RELATIVE_TOLERANCE
        return self.disparity * relative + _PIXEL_TOLERANCE * pixel

    def fit(self, stereo: Tensor, pixel: float) -> Tensor:
        """How closely each point agrees, from 0 to 1. It is far stricter than `tolerance`."""
        relative = self.sigma / self.distance + _STRICT_RELATIVE_TOLERANCE
        residual = stereo - self.disparity
        # Multipath biases all of a frame's points alike.
        bias = (residual / self.disparity).nanmedian(-1, keepdim=True).values
        residual = residual - self.disparity * bias.clamp(-_MAX_MULTIPATH, _MAX_MULTIPATH)
        return cauchy_weight(residual / (self.disparity * relative + _PIXEL_TOLERANCE * pixel))

    def truncated_cost(
        self, stereo: Tensor, pixel: float, unknown: float = _UNMATCHED_COST
    ) -> Tensor:
        """Each point's squared residual against `stereo` (..., N), in tolerances, capped at 1.

        The median residual is taken off first, since calibration may not have found it yet.
        A point without a stereo match costs `unknown`.
        """
        residual = stereo - self.disparity
        residual -= residual[..., ::_MEDIAN_STRIDE].nanmedian(-1, keepdim=True).values
        return residual.div_(self.tolerance(pixel)).square_().clamp_max_(1).nan_to_num_(unknown)


def allowed_wraps(observations: Observations, calibration: CalibrationResult | None) -> int:
    """Only the wraps that the fit tried are allowed, as some far wrap agrees with anything."""
    if calibration is None:
        return MAX_WRAPS
    if calibration.far:
        return MAX_FAR_WRAPS
    return default_wrap_count(observations.unambiguous_range) - 1


def unwrap_by_coarse_match(points: TofPoints, rectified: Rectified, period: float) -> TofDisparity:
    """Phase unwrapping: puts each point at the nearest wrap that the coarse match agrees with.

    A far wall that reads as very near would otherwise be projected to quite the wrong pixels.
    Only the wraps that calibration tries on every frame are considered.
    """
    if (count := default_wrap_count(period)) == 1:
        return TofDisparity.from_points(points, rectified, period)
    extra = torch.arange(count, device=points.rays.device)[:, None] * period
    each = TofDisparity.from_points(points, rectified, period, points.positions(extra))
    each = each._replace(distance=points.distance + extra)
    residual = (rectified.coarse.at(each.xy) - each.disparity).abs_()
    wrap = (residual < each.tolerance(rectified.coarse.factor)).max(0, keepdim=True).indices
    return each._replace(
        xy=each.xy.take_along_dim(wrap[..., None], 0)[0],
        disparity=each.disparity.gather(0, wrap)[0],
        distance=each.distance.gather(0, wrap)[0],
    )


class Probes(NamedTuple):
    """Tracked patches. Each field is (N,), in pixels, and NaN where it could not be measured."""

    disparity: Tensor
    row_error: Tensor


def probe(rectified: Rectified, xy: Tensor) -> Probes:
    """Tracks the patches at `xy` (N, 2) from where the coarse match puts them, in both axes."""
    tracks = track_disparity(rectified.pair, xy, rectified.coarse.at(xy), rectified.coarse.padding)
    row_error = tracks.vertical_disparity.abs().where(_row_is_measurable(tracks.quality), math.nan)
    return Probes(tracks.disparity, row_error)


def measure_consistency(
    observations: Observations,
    rectified: Rectified,
    calibration: CalibrationResult | None,
    probes: int = PROBES,
) -> Tensor:
    """The fields of `ConsistencyMetrics`, as one tensor."""
    return Comparison(observations, rectified, calibration, probes).metric_values()


class Comparison:
    """A frame's patches, matched on a grid and at ToF points."""

    def __init__(
        self,
        observations: Observations,
        rectified: Rectified,
        calibration: CalibrationResult | None,
        probes: int,
    ) -> None:
        self.observations, self.rectified, self.calibration = observations, rectified, calibration
        self.pixel = rectified.pair.left_pyramid.factor_within(MAX_MATCHED_PIXELS)
        xy = grid = patch_grid(rectified.pair.left_pyramid, probes)
        if points := without_tof_offset(observations.confident_points, calibration):
            radius = PATCH_RADIUS * self.pixel / (points.pitch * rectified.layout.main.K[1, 1])
            span, hole = points.local_distance_range(min(math.ceil(radius), PATCH_RADIUS))
            wraps = allowed_wraps(observations, calibration)
            self.tof = unwrap_by_coarse_match(
                points, rectified, observations.unambiguous_range
            )._replace(max_wraps=wraps)
            # An odd step does not fall into the columns of the ToF's grid.
            step = len(span) // probes | 1
            self.probed, self.ray_z = self.tof.strided(step), points.rays[2, ::step]
            self.span, self.hole = span[::step], hole[::step]
            xy = torch.cat([grid, self.probed.xy])
        found = probe(rectified, xy)
        self.on_grid = Probes(*(part[: len(grid)] for part in found))
        self.stereo = found.disparity[len(grid) :]

    def metric_values(self) -> Tensor:
        """The fields of `ConsistencyMetrics`."""
        unknown = self.stereo.new_full((), math.nan)
        found = self._image_metrics(unknown)
        found += self._tof_metrics(unknown) if self.observations.confident_points else []
        return torch.stack(found + [unknown] * (len(ConsistencyMetrics._fields) - len(found)))

    def drop_ambiguous_matches(self) -> None:
        """Drops each stereo match for which the ToF's disparity is a second, different match.

        Repeating texture matches at many disparities, so there stereo cannot refute ToF.
        """
        if self.observations.confident_points:
            pair, tof = self.rectified.pair, self.probed
            guess = tof.xy - functional.pad(tof.disparity[:, None], (0, 1))
            moved, quality = track(pair.left_pyramid, pair.right_pyramid, self.pixel, tof.xy, guess)
            is_near = moved.abs().amax(0) < tof.tolerance(self.pixel).clamp_min(self.pixel)
            is_other = (tof.disparity - moved[0] - self.stereo).abs() > 2 * self.pixel
            repeats = (quality[0] > MIN_CORRELATION) & is_near & is_other
            self.stereo = self.stereo.where(~repeats, math.nan)

    def fit_by_chance(self) -> Tensor:
        """`ConsistencyMetrics.tof_fit` if each ToF point is given another one's match."""
        stereo = self.stereo.roll(len(self.stereo) // 2)
        fit = self.probed.unwrapped(stereo).fit(stereo, self.pixel)
        return fit.nanmean()

    def column_error(self) -> tuple[float, float] | None:
        """The median of stereo's disparity less the ToF's, and its standard error, in pixels."""
        residual = (self.stereo - self.probed.disparity)[~self.hole]
        residual = residual[residual.isfinite()]
        if len(residual) < MIN_SAMPLES / 2:
            return None
        median = residual.median()
        spread = float((residual - median).abs().median())
        return float(median), _PIXEL_TOLERANCE * self.pixel + 2 * spread / math.sqrt(len(residual))

    def _image_metrics(self, unknown: Tensor) -> list[Tensor]:
        disparity, row_errors = self.on_grid
        fit = self.calibration.statistics if self.calibration else None
        row_errors, matches = row_errors / self.pixel, disparity.isfinite().sum()
        slack = self.pixel + (_BEHIND_SIGMAS * fit.uncertainty.nan_to_num(0) if fit else 0)
        return [
            matches / len(disparity),
            cauchy_weight(row_errors).nansum() / len(disparity),
            row_errors.nanmedian(0).values,
            (disparity < -slack).sum() / matches,
            fit.row_shift.hypot(fit.column_shift) if fit else unknown,
        ]

    def _tof_metrics(self, unknown: Tensor) -> list[Tensor]:
        assert self.observations.tof is not None
        consistent, calibration = self.observations.tof.consistent, self.calibration
        left, (x, y) = self.rectified.pair.left_pyramid, self.tof.xy.unbind(1)
        in_view = ((x - left.width / 2).abs() < left.width / 2) & (y > 0) & (y < left.height)
        usable = self.tof.distance.isfinite().sum()
        distance_metrics, wraps = self._distance_metrics()
        is_floating = self.observations.rig.camera("main").floating
        is_unscanned = is_floating and calibration and calibration.metric and not calibration.far
        return [
            unknown if consistent is None else consistent.float(),
            (in_view.sum() / usable).where(usable >= MIN_SAMPLES, math.nan),
            *distance_metrics,
            calibration.statistics.unexplained_offset
            if calibration and calibration.metric
            else unknown,
            _misalignment(
                self.tof, self.rectified.coarse, tof_pitch(self.observations, self.rectified)
            ),
            wraps if is_unscanned else unknown,
            calibration.statistics.wrap_ambiguity if calibration else unknown,
        ]

    def _distance_metrics(self) -> tuple[Tensor, Tensor]:
        """The metrics from `tof_compared` to `tof_radial_bias`; and `tof_wraps`."""
        stereo, tof = self.stereo, self.probed.unwrapped(self.stereo)
        tolerance = tof.tolerance(self.pixel)
        residual = (stereo - tof.disparity) / tolerance
        # A patch on a depth edge follows the nearer surface, of which ToF may have only a hole.
        spread = (
            tof.disparity * self.span / ((tof.distance - self.span).clamp_min(1e-3) * tolerance)
        )
        at_depth_edge = (residual.abs() < spread) | (self.hole & (residual > 0))
        agrees, matched = residual.abs() < 1, residual.isfinite().sum()
        residual = residual.where(agrees | ~at_depth_edge, math.nan)

        count, bias = residual.isfinite().sum().float(), residual.nanmedian(0).values
        # The points are split at the median of two keys: disparity, and closeness to the ToF's
        # axis. The first sums both sensors, so that neither's noise makes a slope. Adding
        # 0 · residual copies its NaNs.
        keys = torch.stack([stereo + tof.disparity, self.ray_z]) + 0 * residual
        upper = keys > keys.nanmedian(1, keepdim=True).values
        halves = residual.where(torch.stack([upper, ~upper]), math.nan).nanmedian(2).values
        deviation = (residual - bias).abs().nanmedian(0).values
        chance = 2 * _MEDIAN_DIFFERENCE_ERROR * deviation * count.rsqrt()
        agreeing, fit = agrees.sum(), tof.fit(stereo, self.pixel).nanmean()
        contrasts = (halves[0] - halves[1]).abs() - chance
        found = torch.stack([count, agreeing / count, agreeing / matched, fit, bias, *contrasts])
        wraps = (tof.distance / tof.period).trunc().where(agrees, math.nan).nanmean()
        return found.where(count >= MIN_SAMPLES, math.nan), wraps


def tof_pitch(observations: Observations, rectified: Rectified) -> float:
    """The distance between neighbouring ToF pixels in the rectified views, in pixels."""
    return rectified.layout.main.K[1, 1] / observations.rig.camera("tof").focal


def _misalignment(tof: TofDisparity, stereo: DisparityMap, pitch: float) -> Tensor:
    """The largest paired z-score by which one of four shifts or two rolls improves the fit."""
    height, width = (side * stereo.factor for side in stereo.disparity.shape)
    x, y = tof.xy.unbind(1)
    # This roll moves the image's corners as far as a shift moves everything.
    turn = torch.stack([height / 2 - y, x - width / 2], 1) * (2 / math.hypot(width, height))
    moves = torch.cat([torch.eye(2, device=x.device)[:, None].expand(-1, len(x), -1), turn[None]])
    moves = torch.cat([torch.zeros_like(moves[:1]), moves, -moves])
    found = stereo.at(tof.xy.add(moves, alpha=_POSE_STEP * max(pitch, stereo.factor)))
    cost = tof.unwrapped(found[0]).truncated_cost(found, stereo.factor)
    gain = cost[:1] - cost[1:]
    return (gain.sum(1) * (gain.square().sum(1) + 1).rsqrt()).amax()


def _row_is_measurable(quality: Tensor) -> Tensor:
    """Whether each patch fixes its row: it is sharp, or has structure well above its noise."""
    correlation, xx, xy, yy = quality
    noise = (2 - 2 * correlation).clamp_min(MIN_PATCH_NOISE)
    return constrains_row(quality) | (yy - xy * xy / xx > noise)


def cauchy_weight(error: Tensor) -> Tensor:
    """A weight that is 1 for no error, and a half for an error of 0.5."""
    return (1 + 4 * error.square()).reciprocal()


def textured_share(rectified: Rectified) -> Tensor:
    """(2,): the share of main's view and of wide's that has enough contrast to be matched."""

    def share(image: ImagePyramid) -> Tensor:
        grey = image.grey(rectified.coarse.factor)
        steps = functional.pad((grey[1:, 1:] - grey[:-1, :-1]).abs().nan_to_num(0), (0, 1, 0, 1))
        contrast = functional.avg_pool2d(steps[None], _TEXTURE_BLOCK, ceil_mode=True)
        return (contrast > _MIN_CONTRAST).float().mean()

    return torch.stack([share(rectified.pair.left_pyramid), share(rectified.pair.right_pyramid)])
