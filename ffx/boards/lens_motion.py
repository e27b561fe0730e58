"""Lets main's image shift from view to view, against the other cameras' images.

A floating lens shifts it by pixels. A hand that trembles between unsynchronised exposures shifts it
by tenths of one. A camera alone shows neither, since it takes them for the board's own movement.
"""

from dataclasses import replace

import numpy as np

from ffx.boards.bundle import Bundle
from ffx.geometry.numbers import Matrix

# The constants here are round values.
#: The standard deviations of a floating lens's shift, as a share of the image's width, and of its
#: relative zoom.
_SHIFT_SIGMA, _ZOOM_SIGMA = 0.01, 0.005
#: Main may float if a camera's median error in the rig is this many times its error alone. It does
#: if its median shift is then over the given share of the image's width.
_FLOATING_ERROR_GROWTH, _FLOATING_SHIFT = 2, 0.002
#: A standard deviation that holds an unknown at zero.
_FIXED = 1e-6


def with_floating_lens(bundle: Bundle, floating: bool | None, notes: list[str]) -> Bundle:
    """Makes main's lens float, if it is said to, or if nothing is said and the views show it."""
    main = replace(bundle.cameras["main"], floating=True)
    marked = replace(bundle, cameras=bundle.cameras | {"main": main})
    if len(bundle.cameras) == 1:
        return marked if floating else bundle
    is_suspect = bundle.error_growth() > _FLOATING_ERROR_GROWTH
    if not (is_suspect if floating is None else floating):
        return bundle
    moving = replace(marked, motion_sigmas=(_SHIFT_SIGMA * main.size[0], _ZOOM_SIGMA)).adjusted()
    shifts = _shifts(moving)
    shift = float(np.median(np.linalg.norm(shifts - np.median(shifts, 0), axis=1)))
    if not floating and shift < _FLOATING_SHIFT * main.size[0]:
        return bundle
    notes.append(
        f"main's image shifts by about {shift:.1f} px from view to view, and the rig calls its "
        "lens floating" + ". If it is fixed, hold the board still and shoot again" * (not floating)
    )
    return moving


def allowing_for_tremble(bundle: Bundle) -> Bundle:
    """Adjusts a rig with fixed lenses so that a view's common shift counts once, not per corner.

    The shifts' prior is estimated from a first fit, so it is tight for synchronised cameras.
    """
    if len(bundle.cameras) == 1 or bundle.cameras["main"].floating:
        return bundle
    shaken = replace(bundle, motion_sigmas=(bundle.noise("main") + _FIXED, _FIXED)).adjusted()
    sigma = float(np.sqrt((_shifts(shaken) ** 2).mean()))
    shaken = replace(shaken, motion_sigmas=(sigma + _FIXED, _FIXED)).adjusted()
    # The errors that are reported are those of the rig as it is saved, without the shifts.
    moments = [replace(moment, lens_motion=np.zeros(3)) for moment in shaken.moments]
    return replace(shaken, moments=moments, motion_sigmas=None).adjusted(only_moments=True)


def _shifts(bundle: Bundle) -> Matrix:
    """(N, 2): main's shift in the moments that it shares with another camera."""
    shared = [m for m in bundle.moments if "main" in m.views and len(m.views) > 1]
    return np.stack([moment.lens_motion[:2] for moment in shared])
