"""Judges a calibration: drops bad views, refuses too few, and says what to shoot."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ffx.boards.bundle import Bundle
from ffx.boards.lenses import folds
from ffx.boards.pairing import MIN_SHARED
from ffx.boards.views import CameraViews, View
from ffx.geometry import Camera
from ffx.geometry.numbers import Matrix, NumpyArray
from ffx.rectification import Rectification

# The constants here are round values.
#: A camera needs the first many different views. With fewer than the second, more are advised.
MIN_VIEWS, _GOOD_VIEWS = 4, 10
#: Likewise for the largest angle between two of the board's poses. Parallel boards cannot tell a
#: focal length from a distance (Zhang, TPAMI 2000).
_MIN_TILT, _GOOD_TILT = math.radians(10), math.radians(30)
#: Likewise for the focal length's relative standard deviation.
_MAX_FOCAL_SIGMA, _GOOD_FOCAL_SIGMA = 0.03, 0.005
#: A view is bad if its error is over this many times the camera's median, and over so many pixels.
_OUTLIER_FACTOR, _MIN_OUTLIER = 3.5, 0.25
_OUTLIER_ROUNDS = 3
#: A camera's median error may be this share of its diagonal, which is 1 px at 640×480.
_MAX_ERROR = 1 / 800
#: In the rig, it may also be this many times the error of the camera alone.
_MAX_ERROR_GROWTH = 3
#: Coverage is counted on a grid of this many cells a side. More views are advised for each ninth of
#: the image that has less than the given share of its cells covered.
COVERAGE_CELLS, _GOOD_COVERAGE = 12, 0.2
_NINTHS = (
    ("top left", "top", "top right"),
    ("left", "middle", "right"),
    ("bottom left", "bottom", "bottom right"),
)
_HOW_TO_SHOOT = (
    f"Take {_GOOD_VIEWS} to 30 views, with the board filling about half of the image's width: in "
    "the middle, at each edge and in each corner, and tilted by about 30° up, down, left and right"
)


def check_views(camera: CameraViews, distinct: Sequence[View]) -> None:
    """Raises ValueError if a camera has too few different views."""
    if len(distinct) >= MIN_VIEWS:
        return
    found = f"the board was found in {len(camera.views)} of {len(camera.track.frames)} frames"
    if len(camera.views) >= MIN_VIEWS:
        raise ValueError(
            f"{camera.role}: the views are too similar. {found.capitalize()}, but in only "
            f"{len(distinct)} of the {MIN_VIEWS} different poses that are needed. {_HOW_TO_SHOOT}"
        )
    raise ValueError(
        f"{camera.role}: too few views; {found}, and {MIN_VIEWS} are needed. {_HOW_TO_SHOOT}"
    )


def check_lens(alone: Bundle) -> None:
    """Raises ValueError if a camera's own views do not determine its lens, or contradict it."""
    ((role, camera),) = alone.cameras.items()
    if len(alone.moments) < MIN_VIEWS:
        raise ValueError(f"{role}: too few views are left without the bad ones. {_HOW_TO_SHOOT}")
    if alone.noise(role) > max(1, _max_error(camera)):
        raise ValueError(
            f"{role}: no lens fits the views; the median error is {alone.noise(role):.1f} px. The "
            "board must be flat and its squares square, the zoom and focus fixed, and the lens "
            "model right"
        )
    if (tilt := _tilt_range(alone, role)) < _MIN_TILT:
        raise ValueError(
            f"{role}: the views are too similar. The board's tilt varies by only "
            f"{math.degrees(tilt):.0f}°, which leaves the focal length open. {_HOW_TO_SHOOT}"
        )


def check_rig(bundle: Bundle, sigmas: Mapping[str, float]) -> None:
    """Raises ValueError if the cameras contradict each other, or a focal length is uncertain."""
    for role, camera in bundle.cameras.items():
        alone = bundle.noise_alone[role]
        shared = sum(role in m.views and len(m.views) > 1 for m in bundle.moments)
        is_adrift = len(bundle.cameras) > 1 and shared < MIN_SHARED
        if is_adrift or bundle.noise(role) > max(_MAX_ERROR_GROWTH * alone, _max_error(camera)):
            raise ValueError(
                f"the cameras disagree: {role}'s median error is {alone:.2f} px alone "
                f"and {bundle.noise(role):.2f} px in the rig, with {shared} views that another "
                "camera confirms. Hold the board and the rig still for each view, and fix the "
                "cameras to each other. Only main's lens may float"
            )
        if not sigmas[role] < _MAX_FOCAL_SIGMA:
            raise ValueError(
                f"{role}: the views are too similar or the board too small, so the focal length is "
                f"uncertain by {sigmas[role]:.0%}. {_HOW_TO_SHOOT}"
            )


def without_outliers(bundle: Bundle, cameras: Mapping[str, CameraViews]) -> Bundle:
    """Drops the views that fit far worse than the rest, records why, and adjusts again."""
    for _ in range(_OUTLIER_ROUNDS):
        errors: dict[View, float] = {}
        excess: dict[View, float] = {}
        for role in bundle.cameras:
            errors |= dict(zip(bundle.views(role), own := view_errors(bundle, role), strict=True))
            limit = max(_OUTLIER_FACTOR * float(np.median(own)), _MIN_OUTLIER)
            excess |= dict(zip(bundle.views(role), own / limit, strict=True))
        if max(excess.values()) <= 1:
            break
        moments = []
        for moment in bundle.moments:
            # One bad view spoils its moment's others, which may fit once it is gone.
            role, view = max(moment.views.items(), key=lambda item: excess[item[1]])
            if excess[view] > 1:
                cameras[role].dropped[view.frame.name] = (
                    f"its corners are {errors[view]:.2f} px off; the board may have moved or bent"
                )
                moment = replace(moment, views={r: v for r, v in moment.views.items() if r != role})
            moments += [moment] * bool(moment.views)
        bundle = replace(bundle, moments=moments).adjusted()
    return bundle


def view_errors(bundle: Bundle, role: str) -> Matrix:
    """Each view's mean reprojection error, in pixels."""
    return np.array([np.linalg.norm(own, axis=1).mean() for own in bundle.residuals(role)])


def coverage(bundle: Bundle, role: str) -> NumpyArray:
    """The number of corners in each cell (COVERAGE_CELLS, COVERAGE_CELLS) of the image."""
    x, y = np.concatenate([view.corners.pixels for view in bundle.views(role)]).T
    width, height = bundle.cameras[role].size
    return np.histogram2d(y, x, COVERAGE_CELLS, [(0, height), (0, width)])[0]


def advice(bundle: Bundle, role: str, focal_sigma: float) -> list[str]:
    """What to shoot to improve a camera's calibration."""
    wanted, count = [], len(bundle.views(role))
    if count < _GOOD_VIEWS:
        wanted.append(f"take at least {_GOOD_VIEWS - count} more views; it has only {count}")
    if (tilt := _tilt_range(bundle, role)) < _GOOD_TILT:
        wanted.append(
            "tilt the board by about 30° up, down, left and right; its tilt varies by only "
            f"{math.degrees(tilt):.0f}°"
        )
    elif focal_sigma > _GOOD_FOCAL_SIGMA:
        wanted.append(
            f"bring the board nearer, or use a larger one; the focal length is uncertain by "
            f"{focal_sigma:.1%}"
        )
    third = COVERAGE_CELLS // 3
    covered = (coverage(bundle, role) > 0).reshape(3, third, 3, third).mean((1, 3))
    if bare := [_NINTHS[row][column] for row, column in np.argwhere(covered < _GOOD_COVERAGE)]:
        wanted.append(f"show the board in these parts of the image: {', '.join(bare)}")
    elif folds(bundle.cameras[role]) and not bundle.cameras[role].fisheye:
        wanted.append("show the board in the image's very corners, where the lens model fails")
    return [f"{role}: {sentence}" for sentence in wanted]


def vertical_disparity(bundle: Bundle) -> float:
    """The corners' mean vertical disparity in pixels, between main and wide; NaN without any."""
    rows = []
    try:
        views = Rectification.between(bundle.cameras["main"], bundle.cameras["wide"])
    except (KeyError, ValueError):
        return math.nan
    for moment in bundle.moments:
        if {"main", "wide"} <= moment.views.keys():
            main, wide = moment.views["main"].corners, moment.views["wide"].corners
            own, other = (main.grid[:, None] == wide.grid).all(2).nonzero()
            centre, shift, zoom = views.main.camera.K[:2, 2], *np.split(moment.lens_motion, [2])
            at_rest = centre + (main.pixels[own] - centre - shift) / (1 + zoom)
            rows += [row_differences(views, at_rest, wide.pixels[other])] if len(own) else []
    return float(np.nanmean(abs(np.concatenate(rows)))) if rows else math.nan


def row_differences(views: Rectification, main: Matrix, wide: Matrix) -> Matrix:
    """The differences (N,) in row, in the rectified views, between matching pixels (N, 2)."""
    own, other = (
        view.project(view.camera.unproject(pixels).float())[0][:, 1].numpy()
        for view, pixels in ((views.main, main), (views.wide, wide))
    )
    return np.asarray(own - other)


def _max_error(camera: Camera) -> float:
    return _MAX_ERROR * math.hypot(*camera.size)


def _tilt_range(bundle: Bundle, role: str) -> float:
    """The largest angle between the normals of two boards that a camera saw."""
    normals = np.array([m.rig_from_board[:3, 2] for m in bundle.moments if role in m.views])
    return math.acos(min((normals @ normals.T).min(), 1))
