"""Grows a few of a chessboard's corners into all that an image shows.

OpenCV's detectors return only whole rectangles of corners, and often a small or a wrong one if the
board is cut off or partly hidden. Yet the corners near the image's border say most about a lens.
Growing from a seed follows Geiger et al. (ICRA 2012).
"""

from collections.abc import Iterator

import cv2
import numpy as np

from ffx.boards.corners import Corners, refined
from ffx.geometry.numbers import NumpyArray

# The constants here are round values.
#: A seed is a block of 3×3 corners, of which this many are real.
_MIN_SEED = 7
#: A new corner is predicted from this many of the nearest ones.
_NEIGHBOURS = 12
#: It must be found within this many squares of that prediction.
_MAX_MISS = 0.25
#: Saddle points are found after a blur of so many pixels, and at least the second many apart. The
#: strongest few are kept.
_SADDLE_BLUR, _SADDLE_SPACING, _MAX_SADDLES = 2, 4, 200
#: The sine of the smallest angle between a board's rows and its columns in an image.
_MIN_SINE = 0.5
#: At most this many blocks of saddle points are tried.
_MAX_SEEDS = 3
_STEPS = ((1, 0), (-1, 0), (0, 1), (0, -1))


def seeds(image: NumpyArray) -> Iterator[Corners]:
    """Blocks of 3×3 saddle points that form a regular grid, the strongest first."""
    smooth = cv2.GaussianBlur(image.astype(np.float32), (0, 0), _SADDLE_BLUR)
    xx, yy, xy = (cv2.Sobel(smooth, -1, *order) for order in ((2, 0), (0, 2), (1, 1)))
    strength = xy * xy - xx * yy
    window = np.ones((2 * _SADDLE_SPACING + 1,) * 2, np.uint8)
    y, x = ((strength == cv2.dilate(strength, window)) & (strength > 0)).nonzero()
    points = np.stack([x, y], 1)[np.argsort(-strength[y, x])[:_MAX_SADDLES]].astype(float)
    block, count = np.indices((3, 3)).reshape(2, -1).T, 0
    for point in points if len(points) >= len(block) else ():
        steps = points - point
        lengths = np.hypot(*steps.T)
        steps, lengths = steps[order := lengths.argsort()[1:]], lengths[order]
        is_across = abs(steps @ [steps[0, 1], -steps[0, 0]]) > _MIN_SINE * lengths * lengths[0]
        expected = point + (block - 1) @ steps[[0, is_across.argmax()]]
        misses = np.linalg.norm(expected[:, None] - points, axis=2)
        if is_across.any() and misses.min(1).max() < _MAX_MISS * lengths[0]:
            yield Corners(block, points[misses.argmin(1)])
            if (count := count + 1) == _MAX_SEEDS:
                return


def grown(image: NumpyArray, found: Corners, reach: float) -> Corners | None:
    """All corners that connect to the best block of those found; None if no block is good.

    Args:
        found: corners that `refined` has kept.
        reach: as for `refined`.
    """
    if len(found.grid) < _MIN_SEED:
        return None
    blocks = abs(found.grid[:, None] - found.grid).max(2) <= 1
    off_centre = np.linalg.norm(found.grid - found.grid.mean(0), axis=1)
    seed = blocks[np.lexsort([off_centre, -blocks.sum(1)])[0]]
    if seed.sum() < _MIN_SEED:
        return None
    known = dict(zip(map(tuple, found.grid[seed].tolist()), found.pixels[seed], strict=True))
    tried, newest = set(known), list(known)
    while frontier := sorted({(x + i, y + j) for x, y in newest for i, j in _STEPS} - tried):
        tried |= set(frontier)
        so_far = Corners(np.array(list(known)), np.array(list(known.values())))
        guesses = {place: guess for place in frontier if (guess := _predicted(so_far, place))}
        inside = {
            place: pixel
            for place, (pixel, _) in guesses.items()
            if (pixel > 0).all() and (pixel < image.shape[::-1]).all()
        }
        # The last round's corners give the new ones their squares' shape and colour.
        trial = {place: known[place] for place in list(known)[-2 * len(frontier) :]} | inside
        kept = refined(image, Corners(np.array(list(trial)), np.array(list(trial.values()))), reach)
        newest = []
        for place, pixel in zip(map(tuple, kept.grid.tolist()), kept.pixels, strict=True):
            if place in inside and np.hypot(*pixel - inside[place]) < _MAX_MISS * guesses[place][1]:
                known[place] = pixel
                newest.append(place)
    return Corners(np.array(list(known)), np.array(list(known.values())))


def _predicted(known: Corners, place: tuple[int, int]) -> tuple[NumpyArray, float] | None:
    """Where a local homography puts a corner, and the shorter side of a square there, in pixels."""
    offsets = (known.grid - place).astype(float)
    nearest = np.linalg.norm(offsets, axis=1).argsort()[:_NEIGHBOURS]
    homography = cv2.findHomography(offsets[nearest], known.pixels[nearest])[0]
    if homography is None:
        return None
    pixel, *beside = cv2.perspectiveTransform(np.array([[(0.0, 0.0), *_STEPS]]), homography)[0]
    return pixel, float(np.linalg.norm(beside - pixel, axis=1).min())
