"""Checks the match of a pair that has no calibration, and repairs or refuses one that failed.

A failed match may be the model's fault, so the pair is then judged by `sgm` and by SIFT features
(Lowe, IJCV 2004).
"""

import warnings
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from ffx.calibration.row_warp import MIN_MATCHES, Features, RowWarp, match_features
from ffx.calibration.rows import (
    HARMFUL_ROW_ERROR,
    MAX_MATCHED_PIXELS,
    MIN_CORRELATION,
    UnrectifiedWarning,
)
from ffx.core.grids import cell_index
from ffx.geometry.numbers import Matrix
from ffx.image.patches import patch_grid, track
from ffx.models import Match, Pair, Sgm, StereoModel

#: A match passes the patch check if it finds this share of the textured patches, and at most this
#: share of those are off their row. On 30 real rectified pairs, `sgm` found at least 37%, with at
#: most 7% off their row. A roll of 2.5 px at the borders put at least 31% off.
_MIN_FOUND_SHARE, _MAX_OFF_ROW_SHARE = 0.3, 0.15
#: The disparities that `find_range` always covers, as shares of the width.
_DEFAULT_RANGE = -0.14, 0.4

# The rest are round values; none is derived or taken from a paper.
#: About how many patches are tracked.
_PATCHES = 250
#: A patch is textured if the precision of its vertical position, relative to its energy, is above
#: this. A blank patch or a lone slanted edge has less.
_MIN_ROW_PRECISION = 0.02
#: A match beats chance if it finds this share of the patches, or this share on shrunk images.
_MIN_MATCHING_SHARE, _MIN_COARSE_SHARE = 0.15, 0.3
#: Noise hides a dim pair's patches, so they are also looked for on images shrunk by these factors.
_NOISE_FACTORS = 1, 2, 4
#: With fewer textured patches, as in a tiny or striped image, a match cannot be judged.
_MIN_PATCHES = 12
#: If this share of the patches have negative disparities, the images may be in the wrong order.
_SWAPPED_SHARE = 0.8
#: So many feature matches, at either end of their disparities, are dropped as outliers.
_OUTLIERS = 3
#: A range from feature matches is widened by this share of the width, for surfaces without any.
_RANGE_MARGIN = 0.06
#: The caller's range is kept if it holds this share of the feature matches.
_MIN_SHARE_IN_RANGE = 0.5
#: An image with this many strong features has texture. One with under this share of its
#: partner's is blank.
_MIN_FEATURES, _MAX_BLANK_SHARE = 30, 0.05
#: The vertical disparity that the warp may leave in four of five matches, in matched pixels.
_MAX_WARP_RESIDUAL = 1.5
#: The right image is left unwarped if the warp is harmless at this share of the matches.
_HARMLESS_QUANTILE = 0.9

_ADVICE = "give their calibration (--calib, or a Fuser with their rig)"


class _PatchStatistics(NamedTuple):
    """How well a grid of tracked patches confirms a match.

    Attributes:
        textured: how many of the left image's patches have enough texture to be tracked.
        found: the share of those that lie near where the match puts them.
        off_row: the share of those found that are off their row.
        negative: the share of those found whose disparity is negative.
    """

    textured: float
    found: float
    off_row: float
    negative: float


def passes_patch_check(pair: Pair, match: Match) -> bool:
    """A quick check that patches lie where the match puts them, and the images are not swapped."""
    _, found, off_row, negative = _track_patches(pair, match)
    return found >= _MIN_FOUND_SHARE and off_row <= _MAX_OFF_ROW_SHARE and negative < _SWAPPED_SHARE


def repair_match(pair: Pair, model: StereoModel, match: Match) -> Match:
    """Matches the pair again, if its rows or its disparity range made `match` fail its check.

    Raises:
        ValueError: if the images have texture, but no vertical warp makes them match.
    """
    features = Features.detect(pair.left_pyramid), Features.detect(pair.right_pyramid)
    left_xy, right_xy = match_features(*features)
    if len(left_xy) < MIN_MATCHES:
        return _without_feature_matches(pair, match, *features)

    factor = pair.left_pyramid.factor_within(MAX_MATCHED_PIXELS)
    warp = RowWarp.fit(left_xy, right_xy, (pair.width, pair.height))
    # Features that were found on smaller images are less exact.
    tolerance = _MAX_WARP_RESIDUAL * max(factor, features[0].factor)
    offset = float(np.median(abs(left_xy - right_xy)[:, 1]))
    no_warp_fits = ValueError(
        f"the vertical disparity is {offset:.1f} px, and no smooth vertical warp lines the rows "
        "up. The cameras are not side by side, or differ too much in angle, zoom or lens; "
        f"{_ADVICE}"
    )
    if warp.misfit > tolerance:
        # Repeated texture misleads SIFT even where the rows do line up.
        if _matches_as_given(pair):
            return match
        raise no_warp_fits
    disparities = np.sort((left_xy - right_xy)[warp.residuals <= tolerance, 0])
    corrections = abs(warp.offsets(right_xy[:, 0], left_xy[:, 1]))
    if np.quantile(corrections, _HARMLESS_QUANTILE) <= HARMFUL_ROW_ERROR * factor:
        return _match_in_feature_range(disparities, pair, model, match)

    right, seen = warp.resample(pair.right_pyramid)
    pair = Pair(pair.left_pyramid, right, pair.disparity_range)
    disparity, confidence = match = _match_in_feature_range(disparities, pair, model)
    if not (
        _beats_chance(pair, match)
        or _beats_chance(pair, _match_in_feature_range(disparities, pair, Sgm()))
    ):
        raise no_warp_fits
    warnings.warn(
        f"the vertical disparity is {offset:.1f} px, so the pair is not rectified. Its rows were "
        f"corrected and disparity is x_left - x_right, but f*B/d is not depth; for that, {_ADVICE}",
        UnrectifiedWarning,
        stacklevel=4,
    )
    columns = torch.arange(pair.width, device=seen.device) - disparity.nan_to_num(0)
    has_partner = seen.gather(1, columns.round().long().clamp(0, pair.width - 1))
    return Match(disparity, confidence * has_partner)


def _match_in_feature_range(
    disparities: Matrix, pair: Pair, model: StereoModel, earlier: Match | None = None
) -> Match:
    """A match whose range covers the features' sorted `disparities`; `earlier`, if its did."""
    width, low, high = pair.width, disparities[_OUTLIERS], disparities[-1 - _OUTLIERS]
    if given := pair.disparity_range:
        # A caller may leave a part of the scene out on purpose.
        in_range = (disparities >= given[0] - 1) & (disparities <= given[1] + 1)
        if in_range.mean() >= _MIN_SHARE_IN_RANGE:
            return earlier or model(pair)
        pair, earlier = pair.with_range(None), None

    is_covered = _DEFAULT_RANGE[0] * width <= low and high <= _DEFAULT_RANGE[1] * width
    is_swapped = high < 1 and np.median(disparities) < -1
    if earlier and is_covered and (not is_swapped or _beats_chance(pair, earlier)):
        return earlier
    if is_swapped:
        # Mirrored, it has the positive disparities and the occlusions that every model expects.
        mirrored = Pair(pair.left_pyramid.image.flip(1), pair.right_pyramid.image.flip(1))
        disparity, confidence = _match_in_feature_range(-disparities[::-1], mirrored, model)
        return Match(-disparity.flip(1), confidence.flip(1))
    if not is_covered:
        margin = _RANGE_MARGIN * width
        span = max(float(low) - margin, -width), min(float(high) + margin, width)
        pair = pair.with_range(span)
    return model(pair)


def _without_feature_matches(pair: Pair, match: Match, left: Features, right: Features) -> Match:
    """Keeps `match` if it may be right, and zeroes its confidence if an image is blank."""
    if _beats_chance(pair, match) or _matches_as_given(pair):
        return match
    fewer, more = sorted([left.strong, right.strong])
    is_one_blank = fewer < _MAX_BLANK_SHARE * more and more >= _MIN_FEATURES
    if not is_one_blank and _track_patches(pair, match).textured < _MIN_PATCHES:
        return match
    if is_one_blank or fewer < _MIN_FEATURES:
        return Match(match.disparity, torch.zeros_like(match.confidence))
    raise ValueError(
        "the two images have texture, but do not match. Check that they show one scene at one "
        f"moment, and that neither is mirrored or turned; if they are not rectified, {_ADVICE}"
    )


def _matches_as_given(pair: Pair) -> bool:
    return _beats_chance(pair, Sgm()(pair))


def _beats_chance(pair: Pair, match: Match) -> bool:
    """Whether a match beats chance, which is more lenient than `passes_patch_check`."""
    for coarser in _NOISE_FACTORS:
        textured, found, off_row, _ = _track_patches(pair, match, coarser)
        # Larger patches overlap and are smoother, so more of them are found by chance.
        min_found = _MIN_MATCHING_SHARE if coarser == 1 else _MIN_COARSE_SHARE
        if textured >= _MIN_PATCHES and found >= min_found:
            return off_row <= 2 * _MAX_OFF_ROW_SHARE
    return False


def _track_patches(pair: Pair, match: Match, coarser: int = 1) -> _PatchStatistics:
    """Tracks a grid of patches from where `match` puts them, on images `coarser` times smaller."""
    left, disparity = pair.left_pyramid, match.disparity.flatten()
    factor, xy = coarser * left.factor_within(MAX_MATCHED_PIXELS), patch_grid(left, _PATCHES)
    matched = disparity[cell_index(xy, (left.height, left.width), 1) % len(disparity)]
    guess = xy - functional.pad(matched[:, None], (0, 1))
    (_, row_error), (correlation, xx, cross, yy) = track(
        left, pair.right_pyramid, factor, xy, guess
    )
    # This Schur complement of the structure tensor is the row's precision with the column free.
    textured = yy - cross.square() / xx > _MIN_ROW_PRECISION
    found = textured & (correlation > MIN_CORRELATION)
    off_row = found & (row_error.abs() > HARMFUL_ROW_ERROR * factor)
    counts = torch.stack([textured, found, off_row, found & (matched < 0)]).sum(1)
    total, tracked, off, negative = counts.tolist()
    return _PatchStatistics(
        total, tracked / max(total, 1), off / max(tracked, 1), negative / max(tracked, 1)
    )
