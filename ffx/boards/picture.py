"""A picture by which to judge a calibration: each camera's coverage and residuals."""

import cv2
import numpy as np

from ffx.boards.bundle import Bundle
from ffx.boards.quality import coverage, view_errors
from ffx.boards.ranges import Ranges
from ffx.geometry.numbers import Matrix, NumpyArray

# These are round values, which affect only how the picture looks.
#: A panel's size, and the margins inside it, in pixels.
_WIDTH, _HEIGHT, _TOP, _MARGIN = 440, 360, 30, 24
#: The median residual is drawn about this many pixels long.
_ARROW_PIXELS = 5
#: In RGB.
_INK, _DATA, _GRID = (30, 30, 30), (30, 100, 190), (200, 200, 200)
_BARE, _COVERED = (250, 205, 195), (225, 240, 225)
#: OpenCV draws at fractions of a pixel with this many bits.
_SHIFT = 4


class _Panel:
    """A titled plot of the rectangle from `low` to `high`, with y downwards."""

    def __init__(self, title: str, low: Matrix, high: Matrix, square: bool = False) -> None:
        self.image = np.full((_HEIGHT, _WIDTH, 3), 255, np.uint8)
        self.scale = np.array([_WIDTH - 2 * _MARGIN, _HEIGHT - _TOP - _MARGIN]) / (high - low)
        self.scale = np.full(2, self.scale.min()) if square else self.scale
        self.origin = np.array([_MARGIN, _TOP]) - low * self.scale
        self.text(title, (_MARGIN, _TOP - 10))

    def text(self, text: str, place: tuple[int, int] = (_MARGIN, _HEIGHT - 7)) -> None:
        cv2.putText(self.image, text, place, cv2.FONT_HERSHEY_SIMPLEX, 0.45, _INK, 1, cv2.LINE_AA)

    def _placed(self, points: Matrix) -> NumpyArray:
        return ((self.origin + points * self.scale).clip(-1e4, 1e4) * 2**_SHIFT).astype(np.int32)

    def lines(self, lines: Matrix, colour: tuple[int, int, int], width: int = 1) -> None:
        """Draws polylines (N, points, 2)."""
        cv2.polylines(
            self.image, list(self._placed(lines)), False, colour, width, cv2.LINE_AA, _SHIFT
        )

    def dots(self, points: Matrix, width: int) -> None:
        self.lines(np.stack([points, points], 1), _DATA, width)

    def box(self, low: Matrix, high: Matrix, colour: tuple[int, int, int], width: int = -1) -> None:
        corners = self._placed(np.stack([low, high])).tolist()
        cv2.rectangle(self.image, corners[0], corners[1], colour, width, cv2.LINE_8, _SHIFT)


def draw(bundle: Bundle, ranges: Ranges | None) -> NumpyArray:
    """An RGB image with a row of panels for each camera, and one for the ToF camera's ranges."""
    rows = [
        [panel(bundle, role).image for panel in (_coverage, _residuals, _view_errors)]
        for role in bundle.cameras
    ]
    if ranges and len(ranges.distance):
        image = _ranges(ranges).image
        rows.append([image, *np.full((2, *image.shape), 255, np.uint8)])
    return np.vstack([np.hstack(row) for row in rows])


def _pixels(bundle: Bundle, role: str) -> Matrix:
    return np.concatenate([view.corners.pixels for view in bundle.views(role)])


def _coverage(bundle: Bundle, role: str) -> _Panel:
    size, counts = np.array(bundle.cameras[role].size, float), coverage(bundle, role)
    panel = _Panel(f"{role}: corners cover {(counts > 0).mean():.0%}", 0 * size, size, square=True)
    for (row, column), count in np.ndenumerate(counts):
        low, high = (np.array([column + step, row + step]) * size / len(counts) for step in (0, 1))
        panel.box(low, high, _COVERED if count else _BARE)
    panel.dots(_pixels(bundle, role), 2)
    panel.text("red cells have no corner")
    return panel


def _residuals(bundle: Bundle, role: str) -> _Panel:
    size, pixels = np.array(bundle.cameras[role].size, float), _pixels(bundle, role)
    panel = _Panel(f"{role}: residuals, median {bundle.noise(role):.2f} px", 0 * size, size, True)
    gain = float(f"{_ARROW_PIXELS / panel.scale[0] / max(bundle.noise(role), 1e-3):.1g}")
    panel.box(0 * size, size, _GRID, 1)
    panel.lines(
        np.stack([pixels, pixels + gain * np.concatenate(bundle.residuals(role))], 1), _DATA
    )
    panel.text(f"drawn {gain:g} times their length")
    return panel


def _view_errors(bundle: Bundle, role: str) -> _Panel:
    views, errors = bundle.views(role), view_errors(bundle, role)
    title = f"{role}: each view's mean error, up to {errors.max():.2f} px"
    panel = _Panel(title, np.array([0, -errors.max() - 1e-9]), np.array([len(views), 0.0]))
    for place, error in enumerate(errors[np.argsort([view.index for view in views])]):
        panel.box(np.array([place + 0.15, -error]), np.array([place + 0.85, 0]), _DATA)
    # OpenCV's fonts have only ASCII.
    panel.text(f"the worst is {views[errors.argmax()].frame.name!a}")
    return panel


def _ranges(ranges: Ranges) -> _Panel:
    near, far, reach = ranges.distance.min(), ranges.distance.max(), abs(ranges.error).max() + 1e-4
    low, high = np.array([near - 0.01, -1.1 * reach]), np.array([far + 0.01, 1.1 * reach])
    panel = _Panel(f"tof: each view's range error, up to {1000 * reach:.1f} mm", low, high)
    panel.box(low, high, _GRID, 1)
    panel.lines(np.array([[[low[0], 0], [high[0], 0]]]), _GRID)
    panel.dots(np.stack([ranges.distance, -ranges.error], 1), 6)
    panel.text(f"against the board's distance, {near:.2f} to {far:.2f} m")
    return panel
