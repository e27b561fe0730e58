"""Finds a board's corners in an image, with OpenCV's detectors."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import cv2
import numpy as np

from ffx.boards.board import DICTIONARIES, MAX_CORNERS, MIN_CORNERS, Board, charuco_board
from ffx.boards.corners import Corners, refined
from ffx.boards.growing import grown, seeds
from ffx.geometry.numbers import Matrix, NumpyArray

# Unless a comment says otherwise, the constants here are round values.
#: The detectors work on an image whose longer side is within these, in pixels. They miss squares
#: of under about 8 pixels, and are slow on large photos.
_MIN_SIDE, _MAX_SIDE = 320, 1280
#: They raise an error on an image whose shorter side is much less than this.
_MIN_SHORT_SIDE = 32
#: If that finds nothing, they try at twice the size, but enlarge the image no further than this.
_MAX_ENLARGED_SIDE = 800
#: Refinement's window, in squares. It stays inside the outer squares, which are often cut in half.
#: From 0.3 to 0.45, the reprojection errors of three real cameras differed by under 6%.
_REACH = 0.38
#: Part of a board counts if it has this many corners, in at least MIN_CORNERS rows and columns.
_MIN_VISIBLE = 12
#: A marker fits a layout if a homography puts it within this many squares of its place. That allows
#: for distortion, whereas a wrong layout scatters the markers over the whole board.
_MAX_LAYOUT_ERROR = 0.5
#: The largest dictionary of each family, which begins with the markers of the smaller ones.
_FAMILIES = (
    *(f"{bits}X{bits}_1000" for bits in (4, 5, 6, 7)),
    *(name for name in DICTIONARIES if not name[0].isdigit()),
)


def detect(image: NumpyArray, board: Board) -> Corners | None:
    """The corners in a grey uint8 image, of the whole board or a part. None for too few."""
    reach = _reach(board)
    for resized, scale in _scales(image):
        for found in _candidates(resized, board):
            corners = refined(
                image, found._replace(pixels=(found.pixels + 0.5) / scale - 0.5), reach
            )
            is_whole = len(corners.grid) == math.prod(board.corners)
            part = corners if is_whole or corners.identified else grown(image, corners, reach)
            if part is None or not (is_whole or len(part.grid) >= _MIN_VISIBLE):
                continue
            if _spans_a_plane(part.grid) and (part := _renumbered(part, board)):
                return part
    return None


def as_seen(board: Board, images: Sequence[NumpyArray]) -> Board:
    """The board that sample images show, if its description is incomplete or miscounts it."""
    images = [next(_scales(image))[0] for image in images]
    if board.marker is not None:
        return _charuco_as_seen(board, images)
    stated, seen = sorted(board.corners), Counter[tuple[int, ...]]()
    for image in images:
        found = (grown(image, refined(image, c, _REACH), _REACH) for c in _any_chessboard(image))
        if corners := next(filter(None, found), None):
            if (size := sorted((np.ptp(corners.grid, axis=0) + 1).tolist())) == stated:
                return board
            seen[tuple(size)] += 1
    for (short, long), count in seen.most_common(1):
        counts_squares = [short + 1, long + 1] == stated
        if (
            count > 1
            and MIN_CORNERS <= short <= long <= MAX_CORNERS
            and (counts_squares or short > stated[0] or long > stated[1])
        ):
            return replace(board, corners=(long, short))
    return board


def _scales(image: NumpyArray) -> Iterator[tuple[NumpyArray, Matrix]]:
    """The image at each size that is worth a try, with its scale in x and y."""
    side, size = max(image.shape), np.array(image.shape[::-1])
    first = min(max(side, _MIN_SIDE), _MAX_SIDE)
    second = min(2 * first, max(side, _MAX_ENLARGED_SIDE))
    for target in dict.fromkeys((first, second)):
        resized = (size * target / side).round().astype(int).clip(_MIN_SHORT_SIDE)
        method = cv2.INTER_CUBIC if target > side else cv2.INTER_AREA
        yield cv2.resize(image, resized.tolist(), interpolation=method), resized / size


def _reach(board: Board) -> float:
    """Refinement's window in squares, which must stay clear of any markers."""
    return min(_REACH, (1 - (board.marker or 0) / board.square) / 2)


def _candidates(image: NumpyArray, board: Board) -> Iterator[Corners]:
    """What each detector finds, the quickest first."""
    if board.marker is None:
        flags = (
            cv2.CALIB_CB_ADAPTIVE_THRESH | cv2.CALIB_CB_NORMALIZE_IMAGE | cv2.CALIB_CB_FAST_CHECK
        )
        found, pixels = cv2.findChessboardCorners(image, board.corners, flags=flags)
        if found:
            yield _rectangle(pixels, board.corners)
    elif board.dictionary and (corners := _charuco_corners(image, board)):
        yield corners
    # These also find part of a board, and a ChArUco board whose markers are too small to read.
    yield from _any_chessboard(image)


def _any_chessboard(image: NumpyArray) -> Iterator[Corners]:
    """Corners of a chessboard of any size. OpenCV's detector is Duda and Frese's (BMVC 2018)."""
    yield from seeds(image)
    found, pixels, layout = cv2.findChessboardCornersSBWithMeta(
        image, (MIN_CORNERS, MIN_CORNERS), cv2.CALIB_CB_LARGER | cv2.CALIB_CB_EXHAUSTIVE
    )
    if found:
        yield _rectangle(pixels, layout.shape[::-1])


def _rectangle(pixels: NumpyArray, size: Sequence[int]) -> Corners:
    return Corners(np.indices(size).T.reshape(-1, 2), pixels.reshape(-1, 2).astype(float))


def _renumbered(corners: Corners, board: Board) -> Corners | None:
    """Numbers the corners so that they fit on the board, seen from the front, if they can."""
    if corners.identified:
        return corners
    for grid in (corners.grid, corners.grid[:, ::-1]):
        if (np.ptp(grid, axis=0) < board.corners).all():
            if np.linalg.det((grid - grid.mean(0)).T @ corners.pixels) < 0:
                grid = grid * [1, -1]
            return corners._replace(grid=grid - grid.min(0))
    return None


def _spans_a_plane(grid: NumpyArray) -> bool:
    return all(len(set(axis)) >= MIN_CORNERS for axis in grid.T) and bool(
        np.linalg.matrix_rank(grid - grid[0]) == 2
    )


def _charuco_corners(image: NumpyArray, board: Board) -> Corners | None:
    parameters = cv2.aruco.CharucoParameters()
    # Refinement tests each corner, whereas OpenCV's check rejects a whole board for one marker.
    if hasattr(parameters, "checkMarkers"):  # OpenCV 4.11 has no such switch
        parameters.checkMarkers = False
    pixels, ids, _, _ = cv2.aruco.CharucoDetector(charuco_board(board), parameters).detectBoard(
        image
    )
    if ids is None or len(ids) < MIN_CORNERS**2:
        return None
    grid = np.stack(np.divmod(ids.ravel(), board.corners[0])[::-1], 1)
    if not _spans_a_plane(grid):
        return None
    return Corners(grid, pixels.reshape(-1, 2).astype(float), identified=True)


def _charuco_as_seen(board: Board, images: Sequence[NumpyArray]) -> Board:
    """Tries each dictionary, with rows and columns exchanged, and with one more of each."""
    across, down = board.corners
    sizes = [(across, down), (down, across), (across + 1, down + 1), (down + 1, across + 1)]
    for name in dict.fromkeys([board.dictionary or _FAMILIES[0], *_FAMILIES]):
        detector = cv2.aruco.ArucoDetector(cv2.aruco.getPredefinedDictionary(DICTIONARIES[name]))
        layouts = [
            replace(board, corners=size, dictionary=name, legacy=legacy)
            for size, legacy in product(sizes, (False, True))
            if max(size) <= MAX_CORNERS
        ]
        fitting = np.zeros(len(layouts))
        for image in images:
            quads, ids, _ = detector.detectMarkers(image)
            if ids is not None:
                centres = np.reshape(quads, (-1, 4, 2)).mean(1)
                fitting += [_markers_in_place(layout, centres, ids.ravel()) for layout in layouts]
        if fitting.max() >= _MIN_VISIBLE:
            return layouts[fitting.argmax()]
    return replace(board, dictionary=None)


def _markers_in_place(board: Board, centres: Matrix, ids: NumpyArray) -> int:
    """How many of an image's markers lie where this layout has them."""
    places = np.reshape(charuco_board(board).getObjPoints(), (-1, 4, 3)).mean(1)[:, :2]
    known = ids < len(places)
    if known.sum() < _MIN_VISIBLE / 2:
        return 0
    homography, inliers = cv2.findHomography(
        centres[known], places[ids[known]], cv2.RANSAC, _MAX_LAYOUT_ERROR
    )
    return 0 if homography is None or 2 * inliers.sum() <= len(ids) else int(inliers.sum())
