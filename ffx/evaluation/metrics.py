"""Error metrics for disparity, depth and calibration. Shares are in per cent.

Every pixel with ground truth counts. One without a prediction is bad at every threshold, and its
prediction is taken as zero in the means.
"""

import torch
from torch import Tensor

from ffx.geometry import Camera

Metrics = dict[str, float]

#: The bad-pixel thresholds of ETH3D, Middlebury and KITTI 2012, in pixels.
_BAD_DISPARITIES = 1, 2, 3
#: KITTI 2015's D1 (Menze and Geiger, CVPR 2015): off by over 3 pixels and over 5% of the truth.
_D1_PIXELS, _D1_SHARE = 3, 0.05
#: The thresholds of the bad ratios in table 2 of FloatingFusion's supplement, here in metres.
_BAD_DEPTHS = 0.2, 0.05


def disparity_metrics(disparity: Tensor, truth: Tensor) -> Metrics:
    """The bad-pixel rates, D1, and the mean errors in pixels. "mae" is the end-point error."""
    error, true, missing = _errors(disparity, truth)
    return {
        **{f"bad{limit}": _percent((error > limit) | missing) for limit in _BAD_DISPARITIES},
        "d1": _percent(((error > _D1_PIXELS) & (error > _D1_SHARE * true)) | missing),
        "mae": float(error.mean()),
        "mse": float(error.square().mean()),
        "rmse": float(error.square().mean().sqrt()),
    }


def density(predicted: Tensor, truth: Tensor) -> float:
    """The per cent of the pixels with truth that have a prediction."""
    return _percent(predicted[truth.isfinite()].isfinite())


def with_gaps_filled(disparity: Tensor) -> Tensor:
    """Fills a sparse prediction (H, W) by background interpolation, as KITTI's kit does.

    A gap in a row takes the smaller disparity of its two ends, or that of its only end. Empty rows
    at the top and the bottom then repeat the nearest row. Empty rows between others stay NaN.
    """
    known, width = disparity.isfinite(), disparity.shape[1]
    rows = known.any(1).nonzero()[:, 0]
    if not len(rows):
        return disparity
    # A row's ends point at unknown pixels where no known one lies beyond, and fmin skips those.
    values, columns = disparity.where(known, torch.nan), torch.arange(width)
    before = columns.where(known, 0).cummax(1).values
    after = columns.where(known, width - 1).flip(1).cummin(1).values.flip(1)
    filled = torch.fmin(values.gather(1, before), values.gather(1, after))
    return filled[torch.arange(len(filled)).clamp(rows[0], rows[-1])]


def depth_metrics(depth: Tensor, truth: Tensor, focal_baseline: float | None) -> Metrics:
    """The metrics of section A.1 of FloatingFusion's supplement, for depths in metres.

    Given a stereo pair's focal length times its baseline, it adds errors in pixels of disparity.
    """
    error, true, missing = _errors(depth, truth)
    metrics = {f"bad>{limit}": _percent((error > limit) | missing) for limit in _BAD_DEPTHS}
    for suffix, values in (("_rel", error / true), ("", error)):
        metrics[f"mae{suffix}"] = float(values.mean())
        metrics[f"rmse{suffix}"] = float(values.square().mean().sqrt())
    if focal_baseline:
        in_pixels = disparity_metrics(focal_baseline / depth, focal_baseline / truth)
        metrics |= {f"disparity_{key}": in_pixels[key] for key in ("mae", "mse")}
    return metrics


def calibration_metrics(given: Camera, true: Camera, depth: Tensor) -> Metrics:
    """A camera's mean reprojection error on the true scene in pixels, and its vertical part."""
    error = given.reprojection_error(true, depth).double()
    return {"calib_px": float(error.norm(dim=1).mean()), "calib_y": float(error[:, 1].abs().mean())}


def _errors(predicted: Tensor, truth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """At each pixel with truth: the absolute error, the truth, and whether none was predicted."""
    known = truth.isfinite()
    given, true = predicted[known].double(), truth[known].double()
    return (given.nan_to_num(nan=0, posinf=0, neginf=0) - true).abs(), true, ~given.isfinite()


def _percent(mask: Tensor) -> float:
    return 100 * float(mask.to(torch.float64).mean())
