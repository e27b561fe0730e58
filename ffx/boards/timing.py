"""Synchronises cameras that filmed a moving board, to a fraction of a frame.

A lag between them looks much like another pose of the camera, so it would go into the rig unseen.
Each view's corners are therefore interpolated between the frames before and after it, at the lag
that makes the cameras agree best.
"""

from dataclasses import replace

import numpy as np

from ffx.boards.bundle import Bundle
from ffx.boards.consensus import TURNS
from ffx.boards.corners import Corners
from ffx.boards.quality import view_errors
from ffx.boards.views import CameraViews, View
from ffx.geometry.numbers import Matrix

# The constants here are round values.
#: A lag is looked for if a camera's median error in the rig is this many times its error alone.
_ERROR_GROWTH = 1.3
#: The misfit is nearly a parabola in the lag. It is sampled this far to each side, in frames, first
#: of zero and then of the parabola's minimum.
_SPANS = (0.5, 0.1)
#: A lag is kept if it leaves under this share of the squared error.
_WORTHWHILE = 0.7
#: Motion is smooth if its change from frame to frame is under this share of itself.
_MAX_ACCELERATION = 0.5
#: If the board moves, a camera's error in the rig may be at most this many times its error alone,
#: or this many pixels.
_MAX_ERROR_GROWTH, _HARMLESS_ERROR = 2, 0.1


def synchronised(bundle: Bundle, camera: CameraViews, notes: list[str]) -> Bundle:
    """The bundle with a camera's views at the other cameras' times, if it lags behind them."""
    role, by_index = camera.role, {view.index: view.corners for view in camera.views}
    shared = [m.views[role] for m in bundle.moments if role in m.views and len(m.views) > 1]
    paths = {view: path for view in shared if (path := _path(view, by_index)) is not None}
    if 2 * len(paths) < len(shared) or bundle.error_growth() < _ERROR_GROWTH:
        return bundle

    def retimed(lag: float) -> Bundle:
        moments = list(bundle.moments)
        for index, moment in enumerate(moments):
            if (view := moment.views.get(role)) and view in paths:
                pixels = view.corners.pixels + lag * paths[view][0] + lag**2 / 2 * paths[view][1]
                known = np.isfinite(pixels[:, 0])
                corners = view.corners._replace(grid=view.corners.grid[known], pixels=pixels[known])
                views = moment.views | {role: replace(view, corners=corners)}
                moments[index] = replace(moment, views=views)
        return replace(bundle, moments=moments).adjusted()

    lag, best = 0.0, bundle
    for span in _SPANS:
        before, at, after = map(_misfit, (retimed(lag - span), best, retimed(lag + span)))
        if (curvature := before + after - 2 * at) > 0:
            lag = float(np.clip(lag + span * (before - after) / (2 * curvature), -1, 1))
            best = retimed(lag)
    if _misfit(best) > _WORTHWHILE * _misfit(bundle):
        return bundle
    notes.append(
        f"{role}'s frames were {abs(lag):.2f} of a frame out of step, which was allowed for"
    )
    return best


def check_still(bundle: Bundle, main: CameraViews) -> None:
    """Raises ValueError if the cameras disagree about a moving board, which suggests a lag."""
    views = bundle.views("main")
    is_off = max(map(bundle.noise, bundle.cameras)) > _HARMLESS_ERROR
    is_moving = 2 * len(main.moving(views)) > len(views)
    if is_moving and is_off and bundle.error_growth() > _MAX_ERROR_GROWTH:
        raise ValueError(
            "the cameras disagree, and the board is moving in most frames. Hold it still for two "
            "seconds in each pose. If the cameras are synchronised and main's lens is stabilised, "
            "say --floating"
        )


def _misfit(bundle: Bundle) -> float:
    return sum(float(np.median(view_errors(bundle, role))) ** 2 for role in bundle.cameras)


def _path(view: View, by_index: dict[int, Corners]) -> tuple[Matrix, Matrix] | None:
    """The corners' velocity and acceleration (N, 2) in pixels and frames, if they move smoothly."""
    if not {view.index - 1, view.index + 1} <= by_index.keys():
        return None
    own = by_index[view.index]
    before, after = (_same_corners(own, by_index[view.index + step]) for step in (-1, 1))
    velocity, acceleration = (after - before) / 2, after + before - 2 * own.pixels
    known = np.isfinite(velocity[:, 0])
    is_smooth = abs(acceleration[known]).sum() < _MAX_ACCELERATION * abs(velocity[known]).sum()
    return (velocity, acceleration) if is_smooth and 2 * known.sum() > len(known) else None


def _same_corners(own: Corners, other: Corners) -> Matrix:
    """(N, 2): where the next or the previous frame shows each corner; NaN if it does not."""
    grids = [other.grid @ turn.T for turn in TURNS]
    grids = grids[:1] if other.identified else [grid - grid.min(0) for grid in grids]
    options = []
    for grid in grids:
        pixels = dict(zip(map(tuple, grid), other.pixels, strict=True))
        options.append(np.array([pixels.get(tuple(place), (np.nan,) * 2) for place in own.grid]))
    return min(options, key=lambda p: np.median(np.nan_to_num(abs(p - own.pixels), nan=np.inf)))
