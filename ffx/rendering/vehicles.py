"""Random cars and vans. Each stands on the origin and faces +z. Sizes are in metres.

Their paint and windows show other things than their own surface, which misleads a matcher.
"""

from typing import NamedTuple

import numpy as np

from ffx.geometry.numbers import NumpyArray
from ffx.rendering.meshes import Mesh, box, cushion, joined, surface
from ffx.rendering.things import Thing, Workshop

#: The body's cross-sections, from its tail to its nose.
_SECTIONS = 48
#: The points of half a cross-section: on the door, on the side window and on the top.
_DOOR_POINTS, _WINDOW_POINTS, _TOP_POINTS = 7, 4, 6
_FLOOR_HEIGHT, _WHEEL_SIZE = 0.2, 0.65


class _Shape(NamedTuple):
    """`waist` is the height at which the windows begin.

    `cabin` holds the rear window's foot and top, and the windscreen's top and foot, as shares of
    the length from the tail.
    """

    width: float
    length: float
    waist: float
    roof: float
    cabin: NumpyArray


def vehicle(shop: Workshop) -> Thing:
    """One of the assets', or a generated one with glossy paint, and windows dark or clear."""
    if shop.assets.vehicles and shop.chance(0.2):
        return shop.model(shop.assets.vehicles, shop.uniform(3, 4.5))
    palette = shop.palette
    width, length, waist, window = shop.uniform([1.6, 3.5, 0.8, 0.4], [1.95, 5, 1.15, 0.7])
    boot = shop.uniform(0.1, 0.2) if shop.chance(0.35) else 0.015
    bonnet = shop.uniform(0.72, 0.88)
    cabin = np.array(
        [boot, boot + shop.uniform(0.04, 0.15), bonnet - shop.uniform(0.12, 0.2), bonnet]
    )
    shape = _Shape(width, length, waist, waist + window, cabin)

    body, windows, bumpers = _body(shop, shape)
    paint = palette.polished(np.full(3, 0.01) if shop.chance(0.3) else palette.colour())
    black = palette.blank(np.full(3, 0.02))
    sides = (-1, 1)
    tyres = [
        cushion((0.25, _WHEEL_SIZE, _WHEEL_SIZE), 0.8, (x * 0.45 * width, 0, z * 0.3 * length))
        for x in sides
        for z in sides
    ]
    seats = [
        cushion((0.4, 0.8 * window, 0.15), 0.6, (x * 0.2 * width, waist - 0.1, (z - 0.5) * length))
        for x in sides
        for z in (cabin[1] + 0.05, cabin[2] - 0.08)
    ]
    inside = box((0.8 * width, 0.05, 0.6 * length), (0, waist - 0.2, -0.07 * length))
    lamp = shop.uniform([0.15, 0.1, 0.2], [0.45, 0.25, 0.3])
    lamps = [
        cushion(lamp, 0.5, (x * 0.3 * width, 0.65 * waist, z * (length / 2 - 0.1)))
        for x in sides
        for z in sides
    ]
    plate = box((0.5, 0.12, length + 0.02), (0, shop.uniform(0.35, 0.6), 0))
    return [
        (body, paint),
        (windows, palette.glass() if shop.chance(0.6) else palette.polished(np.full(3, 0.01))),
        (bumpers, black if shop.chance(0.4) else paint),
        (joined([*tyres, *seats, inside]), black),
        (joined(lamps), palette.any(0.3)),
        (plate, palette.textured(0.4)),
    ]


def _body(shop: Workshop, shape: _Shape) -> tuple[Mesh, Mesh, Mesh]:
    """One smooth surface, parted into its painted panels, its windows and its bumpers."""
    # Sections crowd at both ends, where the outline turns fastest.
    along = (1 - np.cos(np.linspace(0, np.pi, _SECTIONS)))[:, None] / 2
    waist, roof, squareness = shape.waist, shape.roof, shop.uniform(5, 10)
    top = np.interp(
        along, [0, *shape.cabin, 1], [0.9 * waist, waist, roof, roof, waist, 0.75 * waist]
    )
    shoulder = np.minimum(top, waist) - 0.02
    half_width = shape.width / 2 * (1 - abs(2 * along - 1) ** squareness) ** (1 / squareness)
    lean, bulge = shop.uniform([0.2, 0.03], [0.45, 0.1])

    door = np.linspace(0, 1, _DOOR_POINTS)
    window, crown = (np.linspace(0, 1, n + 1)[1:] for n in (_WINDOW_POINTS, _TOP_POINTS))
    window_x = half_width * (1 - bulge) * (1 - lean * (top - shoulder) * window**1.4)
    x = np.hstack(
        [half_width * (1 - bulge * (2 * door - 1) ** 2), window_x, window_x[:, -1:] * (1 - crown)]
    )
    y = np.hstack(
        [
            _FLOOR_HEIGHT + (shoulder - _FLOOR_HEIGHT) * door,
            shoulder + (top - shoulder) * window,
            top + 0.08 * (1 - (1 - crown) ** 3),
        ]
    )
    z = np.broadcast_to((along - 0.5) * shape.length, x.shape)
    half = np.dstack([x, y, z])
    skin = surface(np.concatenate([half, half[:, -2::-1] * [-1, 1, 1]], 1))

    # Each cell of the grid is two triangles.
    middle, cell = (along[1:] + along[:-1]) / 2, np.arange(x.shape[1] - 1)
    cell = np.concatenate([cell, cell[::-1]])
    rear_foot, rear_top, front_top, front_foot = shape.cabin
    pillars = np.linspace(rear_top, front_top + 0.08, shop.random.integers(3, 5))[:-1]
    is_pillar = (abs(middle - pillars) < 0.017).any(1, keepdims=True)
    first_top = _DOOR_POINTS + _WINDOW_POINTS - 1
    is_side = (cell >= _DOOR_POINTS - 1) & (cell < first_top - 1) & ~is_pillar
    is_screen = (cell > first_top) & ((middle < rear_top) | (middle > front_top))
    is_window = (is_side & (middle > rear_top) | is_screen) & (middle > rear_foot)
    is_window &= middle < front_foot
    is_bumper = (cell < 2) & (abs(middle - 0.5) > 0.38)
    panels, windows, bumpers = (
        Mesh(skin.corners[chosen], skin.normals[chosen])
        for cells in (~is_window & ~is_bumper, is_window, is_bumper)
        for chosen in [cells.flatten().repeat(2)]
    )
    return panels, windows, bumpers
