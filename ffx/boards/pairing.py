"""Adds a camera to a rig: finds its pose, and which of its views shows which moment."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from ffx.boards.bundle import Bundle, Moment
from ffx.boards.consensus import TOLERANCE, Pairing, one_to_one
from ffx.boards.views import CameraViews, View

# The constants here are round values.
#: A camera's pose must rest on this many moments.
MIN_SHARED = 3
#: If less than this share of the stated pairs agree, every view is tried with a few moments.
_MIN_AGREEING = 0.5
_SEARCHED_MOMENTS, _SEARCHED_VIEWS = 8, 80
#: A pair that no name or order suggests must be within this many median errors of the others, so
#: that a similar pose is not taken for the same one.
_UNSTATED_TOLERANCE = 3


def with_camera(rig: Bundle, alone: Bundle, camera: CameraViews) -> Bundle:
    """Places a camera in the rig, and adds its views to the moments that they show.

    A view that disagrees with its namesake in another camera is recorded as dropped.

    Args:
        alone: the new camera, calibrated by itself.
        camera: all that it saw.
    """
    ((role, lens),) = alone.cameras.items()
    pairing = Pairing(rig, alone, camera)
    stated, namesakes = _stated_pairs(rig.moments, camera)
    pose, agreeing = pairing.consensus(sorted(stated))
    if agreeing < max(MIN_SHARED, _MIN_AGREEING * len({moment for moment, _ in stated})):
        moments = np.linspace(0, len(rig.moments) - 1, _SEARCHED_MOMENTS).round().astype(int)
        views = [camera.views.index(v) for v in camera.distinct(camera.views, _SEARCHED_VIEWS)]
        searched, _ = pairing.consensus(product(np.unique(moments), views))
        other, count = pairing.consensus(sorted(pairing.nearest(searched)))
        if count > max(agreeing, MIN_SHARED):
            pose, agreeing, stated, namesakes = other, count, pairing.nearest(other), set()
    found = pairing.hypotheses(sorted(stated | pairing.nearest(pose)))
    if found is None or agreeing < MIN_SHARED:
        raise ValueError(
            f"{role} and {' or '.join(rig.cameras)} agree on the board's place in fewer than "
            f"{MIN_SHARED} views. Take the frames at the same moments, with the board held still "
            "where the cameras all see it. The cameras must be fixed to each other, and no image "
            "may be mirrored"
        )

    errors = pairing.errors(found, pose)
    is_stated = np.array([pair in stated for pair in zip(found.moment, found.view, strict=True)])
    typical = np.median(errors[one_to_one(found, errors, TOLERANCE) or slice(None)])
    errors[~is_stated & (errors > _UNSTATED_TOLERANCE * typical)] = np.inf
    rows, joined = one_to_one(found, errors, TOLERANCE), list(rig.moments)
    for row in rows:
        view, moment = camera.views[found.view[row]], joined[found.moment[row]]
        corners = view.corners._replace(
            grid=view.corners.grid @ found.turn[row].T + found.shift[row]
        )
        joined[found.moment[row]] = replace(
            moment, views=moment.views | {role: replace(view, corners=corners)}
        )
    for index, number in namesakes:
        if index not in found.moment[rows] and number not in found.view[rows]:
            other_role, other_view = next(iter(joined[index].views.items()))
            camera.dropped[camera.views[number].frame.name] = (
                f"the board is not where {other_role} saw it in {other_view.frame.name}"
            )

    # Views that no other camera shares still tell about the lens.
    paired = [camera.views[view] for view in found.view[rows]]
    for moment in alone.moments:
        view = moment.views[role]
        if view.frame.name not in camera.dropped and not camera.is_like(view, paired):
            joined.append(Moment(moment.views, np.linalg.inv(pose) @ moment.rig_from_board))
    return replace(rig, cameras=rig.cameras | {role: lens.placed(pose)}, moments=joined)


def _stated_pairs(
    moments: Sequence[Moment], camera: CameraViews
) -> tuple[set[tuple[int, int]], set[tuple[int, int]]]:
    """Pairs (moment, view) that frames' numbers or order suggest, and those that both do."""
    by_index = {view.index: place for place, view in enumerate(camera.views)}
    by_number = {_number(view): place for place, view in enumerate(camera.views)}
    in_order, numbered = set(), set()
    for index, moment in enumerate(moments):
        for view in moment.views.values():
            if _number(view) in by_number:
                numbered.add((index, by_number[_number(view)]))
            if view.index in by_index:
                in_order.add((index, by_index[view.index]))
    return in_order | numbered, in_order & numbered


def _number(view: View) -> int | str:
    return view.frame.name.rpartition(".")[0] if view.frame.number is None else view.frame.number
