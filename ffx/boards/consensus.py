"""Finds a camera's pose in a rig, by consensus among the ways in which its views may pair up.

Two things are uncertain. A frame may be missing, so that the later ones are out of step. And a
chessboard looks the same from its other end, while part of one could lie anywhere on it. So each
way to pair a view with a moment, and to renumber its corners, gives a hypothesis for the camera's
pose. As in RANSAC, the pose on which most moments agree decides.
"""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from ffx.boards.board import Board
from ffx.boards.bundle import Bundle, board_points
from ffx.boards.corners import Corners
from ffx.boards.lenses import board_pose
from ffx.boards.views import CameraViews, View
from ffx.geometry.numbers import Matrix, NumpyArray

# The constants here are round values.
#: A view agrees with a moment if their corners are within this many squares, across the line of
#: sight. A wrong numbering moves them by at least one.
TOLERANCE = 0.6
#: Along the line of sight an error counts this much, since a camera alone measures that poorly.
_DEPTH_WEIGHT = 0.2
#: A moment that lacks a partner is tried with so many of the nearest views.
_NEAREST_VIEWS = 4
#: Limits on the hypotheses that are scored, and on those that are tested as poses.
_MAX_HYPOTHESES, _MAX_POSES = 4000, 600
_REFITS = 3
#: The four turns of a grid, as matrices.
TURNS = [np.linalg.matrix_power([[0, -1], [1, 0]], count) for count in range(4)]


class Hypotheses(NamedTuple):
    """H ways to pair a view with a moment, and to renumber the view's corners.

    Attributes:
        moment, view: (H,), indices.
        turn, shift: (H, 2, 2) and (H, 2). A corner's new number is turn · grid + shift.
        in_rig, in_camera: (H, 4, 3), the corners of the view's bounding box on the board, as
            the moment places them and as the camera saw them.
    """

    moment: NumpyArray
    view: NumpyArray
    turn: NumpyArray
    shift: NumpyArray
    in_rig: Matrix
    in_camera: Matrix


class Pairing:
    """The moments of a rig, and the views of the camera that is added to it."""

    def __init__(self, rig: Bundle, alone: Bundle, camera: CameraViews) -> None:
        self.board, self.moments, self.views = rig.board, rig.moments, camera.views
        lens = alone.cameras[camera.role]
        self.poses = np.stack([board_pose(lens, view.corners, rig.board) for view in self.views])

    def hypotheses(
        self, pairs: Iterable[tuple[int, int]], limit: float = np.inf
    ) -> Hypotheses | None:
        """All that the pairs (moment, view) allow. Past `limit`, the most ambiguous go."""
        groups = [list(self._numberings(moment, view)) for moment, view in pairs]
        rows: list[tuple[object, ...]] = []
        for group in sorted(groups, key=len):
            rows += group if len(rows) < limit else []
        if not rows:
            return None
        moment, view, turn, shift, box = map(np.array, zip(*rows, strict=True))
        in_rig = np.stack([m.rig_from_board for m in self.moments])[moment]
        renumbered = board_points(self.board, box @ turn.swapaxes(1, 2) + shift[:, None])
        seen = _moved(self.poses[view], board_points(self.board, box))
        return Hypotheses(moment, view, turn, shift, _moved(in_rig, renumbered), seen)

    def _numberings(self, moment: int, view: int) -> Iterator[tuple[object, ...]]:
        known, new = next(iter(self.moments[moment].views.values())), self.views[view]
        box = _box(new.corners.grid)
        for turn, shift in _placements(known.corners, new.corners, self.board):
            yield moment, view, turn, shift, box

    def errors(self, hypotheses: Hypotheses, camera_from_rig: Matrix) -> Matrix:
        """(H,): how far a pose puts each hypothesis's corners from those seen, in squares."""
        seen = hypotheses.in_camera
        offset = _moved(camera_from_rig, hypotheses.in_rig) - seen
        along = (offset * seen).sum(2) ** 2 / (seen**2).sum(2)
        squares = (offset**2).sum(2) - (1 - _DEPTH_WEIGHT**2) * along
        return np.asarray(np.sqrt(squares.mean(1)) / self.board.square)

    def consensus(self, pairs: Iterable[tuple[int, int]]) -> tuple[Matrix, int]:
        """The `camera_from_rig` that most of the moments agree on, and how many do."""
        if (found := self.hypotheses(pairs, _MAX_HYPOTHESES)) is None:
            return np.eye(4), 0

        def score(pose: Matrix) -> float:
            best = np.full(len(self.moments), TOLERANCE)
            np.minimum.at(best, found.moment, self.errors(found, pose))
            return float(best.sum())

        pose = min(_procrustes(found.in_rig[:_MAX_POSES], found.in_camera[:_MAX_POSES]), key=score)
        for _ in range(_REFITS):
            if not (rows := one_to_one(found, self.errors(found, pose), TOLERANCE)):
                break
            in_rig, seen = (p[rows].reshape(1, -1, 3) for p in (found.in_rig, found.in_camera))
            pose = _procrustes(in_rig, seen)[0]
        return pose, len(rows)

    def nearest(self, camera_from_rig: Matrix) -> set[tuple[int, int]]:
        """Pairs each moment with the views whose boards lie most nearly in its plane and place."""
        pairs = set()
        seen = [
            _moved(p, _centre(v, self.board)) for p, v in zip(self.poses, self.views, strict=True)
        ]
        for index, moment in enumerate(self.moments):
            pose = camera_from_rig @ moment.rig_from_board
            centre = _moved(pose, _centre(next(iter(moment.views.values())), self.board))
            tilts = np.linalg.norm(self.poses[:, :3, 2] - pose[:3, 2], axis=1)
            size = max(self.board.corners) * self.board.square
            gaps = tilts + np.linalg.norm(np.concatenate(seen) - centre, axis=1) / size
            pairs |= {(index, int(view)) for view in gaps.argsort()[:_NEAREST_VIEWS]}
        return pairs


def _placements(known: Corners, new: Corners, board: Board) -> Iterator[tuple[NumpyArray, ...]]:
    """The turns and shifts of the new grid with which it fits on one board with the known one."""
    if known.identified and new.identified:
        yield TURNS[0], np.zeros(2, int)
        return
    span, first, last = np.array(board.corners) - 1, known.grid.min(0), known.grid.max(0)
    # Part of a board may have been numbered sideways.
    spans = {
        tuple(s) for s in (span, span[::-1])[: 2 - known.identified] if (last - first <= s).all()
    }
    if known.identified:
        first, last = np.zeros(2, int), span
    for turn in TURNS:
        turned, shifts = new.grid @ turn.T, set[tuple[int, ...]]()
        for own in spans:
            if (np.ptp(turned, axis=0) <= own).all():
                low, high = last - own - turned.min(0), first + own - turned.max(0)
                shifts |= set(product(*map(range, low, high + 1)))
        yield from ((turn, np.array(shift)) for shift in sorted(shifts))


def one_to_one(hypotheses: Hypotheses, errors: Matrix, limit: float) -> list[int]:
    """The hypotheses within the limit, the best first, with each moment and view used once."""
    rows, moments, views = [], set(), set()
    for row in np.argsort(errors)[: (errors < limit).sum()]:
        if hypotheses.moment[row] not in moments and hypotheses.view[row] not in views:
            rows.append(int(row))
            moments.add(hypotheses.moment[row])
            views.add(hypotheses.view[row])
    return rows


def _procrustes(source: Matrix, target: Matrix) -> Matrix:
    """The rigid transforms (B, 4, 4) that best take points (B, N, 3) to others (Kabsch, 1976)."""
    source_mean, target_mean = source.mean(1, keepdims=True), target.mean(1, keepdims=True)
    u, _, vt = np.linalg.svd((target - target_mean).swapaxes(1, 2) @ (source - source_mean))
    u[..., 2] *= np.linalg.det(u @ vt)[:, None]
    poses = np.tile(np.eye(4), (len(source), 1, 1))
    poses[:, :3, :3] = u @ vt
    poses[:, :3, 3] = (target_mean - _moved(poses, source_mean))[:, 0]
    return poses


def _moved(pose: Matrix, points: Matrix) -> Matrix:
    """Applies poses (..., 4, 4) to points (..., N, 3)."""
    return points @ pose[..., :3, :3].swapaxes(-1, -2) + pose[..., None, :3, 3]


def _box(grid: NumpyArray) -> NumpyArray:
    return np.array(list(product(*zip(grid.min(0), grid.max(0), strict=True))))


def _centre(view: View, board: Board) -> Matrix:
    return board_points(board, view.corners.grid.mean(0, keepdims=True))
