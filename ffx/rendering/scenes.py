"""Random scenes: furnished rooms, still lifes, streets, gardens and floating clutter."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ffx.geometry.numbers import NumpyArray
from ffx.rendering import meshes
from ffx.rendering.assets import Assets
from ffx.rendering.materials import Palette
from ffx.rendering.meshes import box, rotation
from ffx.rendering.things import Thing, Workshop, placed
from ffx.rendering.vehicles import vehicle
from ffx.sim.layouts import log_uniform

#: The share of scenes of each kind.
KINDS = {"room": 0.46, "still life": 0.18, "clutter": 0.11, "street": 0.17, "garden": 0.08}
#: How far away the sun is put, in metres.
_SUN_DISTANCE = 1e3


class Light(NamedTuple):
    """A spherical lamp, whose `colour` (3,) is the light that it casts at `reach` metres."""

    position: NumpyArray
    radius: float
    colour: NumpyArray
    reach: float


@dataclass(eq=False)
class World:
    """A scene, and where it is seen from.

    Attributes:
        eye, target: (3,), the left camera's position and the point that it looks at.
        key, fill: the lights that cast sharp and soft shadows.
        ambient: (3,), the light that has bounced more than once.
        sky: (H, W, 3), a light probe.
    """

    kind: str
    parts: Thing
    eye: NumpyArray
    target: NumpyArray
    key: Light
    fill: Light
    ambient: NumpyArray
    sky: NumpyArray
    roll: float = 0.0
    world_from_camera: NumpyArray = field(init=False)

    def __post_init__(self) -> None:
        forward = (self.target - self.eye) / np.linalg.norm(self.target - self.eye)
        right = np.cross(forward, [0, 1, 0])
        right /= np.linalg.norm(right)
        axes = np.stack([right, np.cross(forward, right), forward], 1)
        self.world_from_camera = axes @ rotation(z=self.roll)

    @property
    def distance(self) -> float:
        return float(np.linalg.norm(self.target - self.eye))


def random_world(assets: Assets, random: Generator, half_view: NumpyArray) -> World:
    """For a camera that sees `half_view` (2,) to each side and up, at a distance of 1."""
    shop = Workshop(Palette(assets, random))
    kind = str(random.choice(list(KINDS), p=list(KINDS.values())))
    builders = dict(zip(KINDS, [_room, _still_life, _backdrop, _street, _garden], strict=True))
    parts, eye, target, lamps = builders[kind](shop)
    roll = random.uniform(-np.pi, np.pi) if kind == "clutter" else random.normal(0, 0.06)
    world = World(kind, parts, eye, target, *_lighting(shop, target, lamps), roll)

    if kind == "clutter":
        floating = random.integers(5, 30)
    else:
        floating = random.integers(1, 12) * shop.chance(0.55 if kind == "room" else 0.3)
    for _ in range(floating):
        depth = world.distance * random.uniform(0.5, 1.3)
        spot = eye + world.world_from_camera @ [*random.uniform(-1, 1, 2) * half_view, 1] * depth
        size = depth * half_view[0] * log_uniform(random, 0.2, 1.1)
        turn = (
            world.world_from_camera
            @ rotation(x=np.pi)
            @ rotation(*random.normal(0, random.uniform(0.2, 1.5), 3))
        )
        world.parts += placed(shop.floating(), spot, turn, size)
    return world


class _Layout(NamedTuple):
    """A scene's parts and viewpoint. `lamps` (2, 3) is None under the open sky."""

    parts: Thing
    eye: NumpyArray
    target: NumpyArray
    lamps: NumpyArray | None = None


def _lighting(
    shop: Workshop, target: NumpyArray, lamps: NumpyArray | None
) -> tuple[Light, Light, NumpyArray, NumpyArray]:
    random, probes = shop.random, shop.assets.probes

    def tint() -> NumpyArray:
        return np.exp(random.normal(0, 0.12) * np.array([1, 0, -1]))

    if probes:
        sky = probes[random.integers(len(probes))]
        sky = np.roll(sky, random.integers(sky.shape[1]), 1)
    else:
        sky = np.linspace(tint() * [0.8, 1.1, 1.6], tint() * 0.6, 512)[:, None].repeat(1024, 1)
    key_colour = tint() * log_uniform(random, 0.1, 3)
    if lamps is None:
        sun = (
            _SUN_DISTANCE
            * rotation(y=random.uniform(0, 2 * np.pi))
            @ [0, *random.uniform(0.3, 1, 2)]
        )
        key = Light(sun, 0.01 * _SUN_DISTANCE, 1.5 * key_colour, _SUN_DISTANCE)
        fill = Light(sun, 0.4 * _SUN_DISTANCE, tint() * random.uniform(0, 0.7), _SUN_DISTANCE)
        return key, fill, np.full(3, 0.7), sky * random.uniform(0.4, 1)
    reach = np.linalg.norm(lamps - target, axis=1).clip(1)
    key = Light(lamps[0], log_uniform(random, 0.01, 0.08), key_colour / 2, reach[0])
    fill = Light(lamps[1], random.uniform(0.15, 0.7), tint() * random.uniform(0.2, 1.3), reach[1])
    return key, fill, tint() * log_uniform(random, 0.08, 1.2), 3 * sky


def _wall(shop: Workshop, length: float, height: float) -> Thing:
    """What hangs on a wall that runs along x, or is built into it."""
    random, palette = shop.random, shop.palette
    thing = [(box((length, random.uniform(0.05, 0.15), 0.03)), palette.blank())] * shop.chance(0.7)
    for _ in range(random.poisson(length * shop.crowding * 0.7)):
        choice, x = random.random(), random.uniform(-0.5, 0.5) * length
        if choice < 0.55:
            one, y, z = (
                shop.board(*random.uniform(0.2, 1.3, 2)),
                random.uniform(0.6, 1.7),
                random.uniform(0, 0.01),
            )
        elif choice < 0.65:
            one, y, z = (
                shop.sheet(random.uniform(0.7, 2.2), random.uniform(0.6, 1) * height),
                0,
                0.12,
            )
        elif choice < 0.78:  # a door, a pillar or a duct
            size = random.uniform([0.2, 2, 0.04], [1.2, height, 0.6])
            one, y, z = [(box(size), palette.wall())], 0, 0
        elif choice < 0.86:  # blinds or a radiator
            one, y, z = shop.fence(), random.uniform(0, 1), 0.08
        elif choice < 0.93:
            one, y, z = shop.pipes(height), 0, 0.1
        else:
            width = random.uniform(0.5, 1.5)
            ledge = [(box((width, 0.025, 0.25)), palette.any(1))]
            one, y, z = (
                ledge + shop.objects_on(width, 0.2, (0, 0.025, 0), 0.3),
                random.uniform(0.9, 1.8),
                0.12,
            )
        thing += placed(one, (x, y, z))
    return thing


def _room(shop: Workshop) -> _Layout:
    """Only the half of the room that the camera faces, towards −z, is furnished."""
    random, palette = shop.random, shop.palette
    width, depth = log_uniform(random, 2.5, 8), log_uniform(random, 3.5, 11)
    height, paint = random.uniform(2.4, 3.6), palette.wall()
    floor = palette.textured(1.5) if shop.chance(0.7) else palette.blank()
    parts = [
        (box((width + 1, 0.1, depth + 1), (0, -0.1, 0)), floor),
        (box((width + 1, 0.1, depth + 1), (0, height, 0)), palette.wall()),
    ]
    for side, (length, away) in enumerate([(width, depth), (depth, width)] * 2):
        turn = rotation(y=side * np.pi / 2)
        wall = [
            (
                box((length + 1, height, 0.1), (0, 0, -0.05)),
                paint if shop.chance(0.7) else palette.wall(),
            )
        ]
        if side == 2:  # behind the camera, a window gives glossy things something to reflect
            sill = (random.uniform(-0.4, 0.4) * length, 1, 0.01)
            window = meshes.panel(random.uniform(0.6, 1.5), random.uniform(0.6, 1.5), sill)
            wall.append((window, palette.lamp()))
        else:
            wall += _wall(shop, length, height)
            for _ in range(random.poisson(0.35 * min(length, 5))):
                wall += placed(shop.furniture(), (random.uniform(-0.45, 0.45) * length, 0, 0.4))
        parts += placed(wall, turn @ [0, 0, -away / 2], turn)

    def spot() -> NumpyArray:
        return random.uniform([-0.38, 0, -0.4], [0.38, 0, 0]) * [width, 0, depth]

    subject = spot()
    for at in [subject, *(spot() for _ in range(random.integers(1, 7)))]:
        parts += placed(shop.furniture(), at, random.normal(0, 0.8))
    parts += shop.objects_on(0.6 * width, 0.4 * depth, (0, 0, -0.2 * depth), 0.5)

    target = subject + np.array([random.normal(0, 0.2), random.uniform(0.4, 1.3), 0])
    back = rotation(y=random.normal(0, 0.55)) @ [0, random.uniform(-0.1, 0.6), 1]
    inside = np.array(
        [[-width / 2 + 0.3, 0.3, -depth / 2], [width / 2 - 0.3, 2.1, depth / 2 - 0.3]]
    )
    eye = (target + back * log_uniform(random, 1.1, 5)).clip(*inside)
    lamps = random.uniform([-0.3, 0.55, -0.2], [0.3, 0.75, 0.35], (2, 3)) * [width, height, depth]
    return _Layout(parts, eye, target, lamps)


def _still_life(shop: Workshop) -> _Layout:
    """Things in rows on a table, so that each is seen through the gaps in those before it."""
    random, palette = shop.random, shop.palette
    depth = random.uniform(0.8, 2)
    backdrop = shop.sheet(8, 4) if shop.chance(0.4) else [(box((8, 4, 0.1)), palette.any(3))]
    parts = [(box((4, 0.05, depth + 0.6), (0, -0.05, 0.3 - depth / 2)), palette.any(1.5))]
    parts += placed(backdrop, (0, -1, -depth - random.uniform(0.3, 1)), random.normal(0, 0.3))
    makers = [
        *[lambda: shop.plant(1), lambda: shop.machine(1), lambda: shop.small_object(0.7)] * 2,
        lambda: placed(shop.floating(), (0, 0.4, 0)),
        lambda: shop.sheet(1, 1),
        shop.boxes,
    ]
    for away in random.uniform(0, depth, random.integers(6, 16)):
        thing, scale = makers[random.integers(len(makers))](), random.uniform(0.35, 0.8)
        spot = (random.normal(0, 0.25) * (1 + away), 0, -away)
        parts += placed(thing, spot, random.normal(0, 0.6), scale * (1 + away / 2))
    eye = random.uniform([-0.3, 0.2, 0.9], [0.3, 0.9, 1.8])
    lamps = random.uniform([-1.5, 0.8, 0.3], [1.5, 2, 2], (2, 3))
    return _Layout(parts, eye, np.array([0, 0.35, -0.3 * depth]), lamps)


def _backdrop(shop: Workshop) -> _Layout:
    """A few large slanted planes, for things to float in front of."""
    random, distance = shop.random, log_uniform(shop.random, 0.7, 4)
    parts = []
    for index in range(random.integers(1, 5)):
        side = distance * (12 if index == 0 else random.uniform(0.6, 2.5))
        slab = [(box((side, side, 0.02), (0, -side / 2, 0)), shop.palette.any(distance))]
        away = log_uniform(random, 1.2, 4) if index == 0 else random.uniform(1.1, 1.8)
        spot = distance * np.array([*random.normal(0, 0.5, 2), -away])
        parts += placed(slab, spot, rotation(*random.normal(0, 0.45, 3)))
    lamps = distance * random.uniform([-0.8, -0.8, -0.2], [0.8, 0.8, 0.4], (2, 3))
    return _Layout(parts, np.zeros(3), np.array([0, 0, -distance]), lamps)


def _ground(shop: Workshop, tile: float) -> Thing:
    return [(box((300, 0.1, 300), (0, -0.1, 0)), shop.palette.textured(tile))]


def _street(shop: Workshop) -> _Layout:
    random, palette = shop.random, shop.palette
    half, parts = random.uniform(3, 8), _ground(shop, 4)
    asphalt = palette.blank(np.full(3, random.uniform(0.05, 0.25)))
    asphalt = replace(asphalt, contrast=log_uniform(random, 0.05, 1))
    parts.append((box((2 * half, 0.01, 200)), asphalt))
    line = random.uniform(-2, 2)
    dashes = [
        box((0.13, 0.012, 2.5), (line, 0, z)) for z in np.arange(-80, 5, random.uniform(2.5, 8))
    ]
    parts.append((meshes.joined(dashes), palette.blank(np.full(3, 0.7))))
    for side in (-1, 1):
        parts.append((box((2, 0.12, 200), (side * (half + 1), 0, 0)), palette.any(2)))
        z = 5.0
        while z > -70:
            size = random.uniform([6, 3, 5], [12, 16, 18])
            if shop.chance(0.7):
                spot = (side * (half + random.uniform(2, 7) + size[0] / 2), 0, z - size[2] / 2)
                parts.append(
                    (box(size, spot), palette.textured(10) if shop.chance(0.7) else palette.wall())
                )
            z -= size[2]
        for _ in range(random.integers(3, 9)):
            choice, spot = (
                random.random(),
                (side * (half + random.uniform(0.3, 4)), 0, -log_uniform(random, 5, 50)),
            )
            if choice < 0.45:
                parts += placed(shop.plant(log_uniform(random, 1.2, 10)), spot)
            elif choice < 0.8:
                top = random.uniform(1, 6)
                pole = meshes.tube([(0, 0, 0), (0, top, 0)], random.uniform(0.03, 0.1))
                sign = placed(shop.board(*random.uniform(0.3, 1, 2)), (0, top - 0.3, 0.1))
                parts += placed([(pole, palette.any(1)), *sign], spot)
            else:
                fence = shop.fence(log_uniform(random, 1, 10))
                parts += placed(fence, spot, random.choice([0, np.pi / 2]), 1.5)
    eye = np.array([random.uniform(-0.6, 0.6) * half, random.uniform(0.8, 2), 0])
    for lane in np.arange(0.9 - half, half, 2.7):
        # In the camera's own lane, the nearest vehicle keeps its distance.
        away = random.uniform(3, 12) + 3 * (abs(lane - eye[0]) < 1.5)
        for _ in range(random.integers(4)):
            turn = random.choice([0, np.pi]) + random.normal(0, 0.8 if shop.chance(0.2) else 0.05)
            parts += placed(vehicle(shop), (lane, 0, -away), turn)
            away += log_uniform(random, 5, 20)
    return _Layout(
        parts, eye, eye + 10 * np.array([random.normal(0, 0.25), random.uniform(-0.2, 0.03), -1])
    )


def _garden(shop: Workshop) -> _Layout:
    random, parts = shop.random, _ground(shop, 2)
    for _ in range(random.integers(5, 16)):
        away = log_uniform(random, 2.5, 20)
        spot = (random.normal(0, 0.4) * away, 0, -away)
        thing = (
            shop.plant(away * log_uniform(random, 0.2, 1)) if shop.chance(0.7) else shop.furniture()
        )
        parts += placed(thing, spot, random.uniform(0, 2 * np.pi))
    tufts = random.normal([0, 0, -4], [2, 0, 1.5], (random.integers(1, 4000), 3))
    parts.append(
        (meshes.leaves(random, tufts, random.uniform(0.05, 0.3), 0.02), shop.palette.foliage())
    )
    if shop.chance(0.6):
        house = [(box((30, random.uniform(2, 9), 1)), shop.palette.wall())]
        parts += placed(house, (0, 0, -random.uniform(6, 20)), random.normal(0, 0.5))
    eye = np.array([0, random.uniform(0.5, 1.8), 0])
    return _Layout(parts, eye, np.array([0, random.uniform(0, 1.5), -4]))
