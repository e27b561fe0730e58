"""Random furniture, plants and small objects. Each stands on the origin and faces +z."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ffx.geometry.numbers import NumpyArray
from ffx.rendering import meshes
from ffx.rendering.assets import ModelPart
from ffx.rendering.materials import Material, Palette
from ffx.rendering.meshes import Mesh, box, cushion, joined, panel, rotation, tube
from ffx.sim.layouts import log_uniform

Thing = list[tuple[Mesh, Material]]


def placed(
    thing: Thing, at: ArrayLike, turn: NumpyArray | float = 0.0, scale: float = 1.0
) -> Thing:
    """Scaled, turned by a matrix or by an angle about the vertical, and moved."""
    matrix = turn if isinstance(turn, np.ndarray) else rotation(y=turn)
    return [(mesh.turned(scale * matrix).moved(at), material) for mesh, material in thing]


class Workshop:
    """Makes things, in one scene's palette. Sizes are in metres."""

    def __init__(self, palette: Palette) -> None:
        self.palette, self.random, self.assets = palette, palette.random, palette.assets
        self.uniform = self.random.uniform
        #: How crowded this scene's tables and shelves are.
        self.crowding = self.uniform(0.2, 1.7)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def small_object(self, size: float) -> Thing:
        """A scan, a model or a basic shape, whose longest side is about `size`."""
        choice, assets = self.random.random(), self.assets
        if choice < 0.28 and assets.scans:
            return self.model(assets.scans, size)
        if choice < 0.58 and assets.models:
            return self.model(assets.models, size)
        sides = size * self.uniform(0.25, 1, 3)
        if choice < 0.74:
            mesh = box(sides)
        elif choice < 0.82:
            mesh = cushion(sides, self.uniform(0.15, 1))
        else:
            mesh = self._vessel(sides[0] / 2, sides[1])
        return [(mesh, self.palette.any(size))]

    def model(self, choices: list[list[ModelPart]], size: float) -> Thing:
        """One of the assets' meshes, in its own colours or in new ones."""
        parts, palette = choices[self.random.integers(len(choices))], self.palette
        one = palette.any(size) if self.chance(0.25) else None
        thing = []
        for mesh, colour, texture in parts:
            if one or (texture is None and self.chance(0.4)):
                thing.append((mesh._replace(uv=None), one or palette.any(size)))
            elif texture is None:
                thing.append((mesh, palette.blank(0.7 * colour**2 + 0.01)))
            else:
                thing.append((mesh, palette.coated(Material(colour, texture, 1.0))))
        return placed(thing, (0, 0, 0), scale=size)

    def _vessel(self, radius: float, height: float) -> Mesh:
        """A can, a vase or a bucket, with a lid or open."""
        profile = 1 + self.uniform(0, 0.6) * self.chance(0.6) * meshes.wave(self.random, 12, 1.5)
        radii, sides = radius * profile.clip(0.2), int(self.random.choice([6, 24, 24, 24]))
        lid = height * (1 if self.chance(0.5) else 0.05)
        return joined(
            [
                meshes.lathe(radii, np.linspace(0, height, 12), sides),
                meshes.lathe(
                    np.array([1e-4, radii[-1 if lid == height else 0]]), np.full(2, lid), sides
                ),
            ]
        )

    def objects_on(self, width: float, depth: float, at: ArrayLike, tallest: float) -> Thing:
        """Small objects and papers, scattered over a level rectangle."""
        thing = []
        for _ in range(self.random.poisson(self.crowding * (1 + 4 * width))):
            size = tallest * log_uniform(self.random, 0.25, 1)
            spot = np.add(at, self.uniform(-0.45, 0.45, 3) * [width, 0, depth])
            if self.chance(0.12):
                page = panel(size, size, (0, -size / 2, self.uniform(0.001, 0.004)))
                one = [(page.turned(rotation(x=-np.pi / 2)), self.palette.printed())]
            else:
                one = self.small_object(size)
            thing += placed(one, spot, self.uniform(0, 2 * np.pi))
        return thing

    def _legs(self, width: float, height: float, depth: float) -> Mesh:
        side, is_round = log_uniform(self.random, 0.015, 0.07), self.chance(0.5)
        splay = 1 + self.uniform(0, 0.25) * self.chance(0.4)
        tops = [(x * width, height, z * depth) for x in (-0.45, 0.45) for z in (-0.43, 0.43)]
        return joined(
            [
                tube([(x * splay, 0, z * splay), (x, y, z)], side / 2)
                if is_round
                else box((side, y, side), (x, 0, z))
                for x, y, z in tops
            ]
        )

    def table(self) -> Thing:
        width, height, depth = self.uniform([0.6, 0.4, 0.5], [2, 0.9, 1])
        top, thickness = self.palette.any(1), self.uniform(0.015, 0.07)
        thing = [
            (box((width, thickness, depth), (0, height - thickness, 0)), top),
            (
                self._legs(width, height - thickness, depth),
                top if self.chance(0.5) else self.palette.any(0.5),
            ),
        ]
        if self.chance(0.35):
            spot = (self.uniform(-0.3, 0.3) * width, height, -0.2 * depth)
            thing += placed(self.monitor(), spot, self.uniform(-0.7, 0.7))
        return thing + self.objects_on(width, depth, (0, height, 0), 0.4)

    def monitor(self) -> Thing:
        width, case = self.uniform(0.3, 0.9), self.palette.blank()
        lift, height = self.uniform(0.02, 0.2), 0.6 * width
        body = [
            box((width, height, 0.03), (0, lift, 0)),
            box((0.05, lift, 0.03)),
            box((0.25, 0.015, 0.18)),
        ]
        face = panel(width - 0.03, height - 0.03, (0, lift + 0.015, 0.016))
        return [(joined(body), case), (face, self.palette.screen())]

    def chair(self) -> Thing:
        width, seat, back = self.uniform([0.38, 0.35, 0.3], [0.6, 0.6, 0.65])
        frame = self.palette.any(0.5)
        cover = frame if self.chance(0.5) else self.palette.any(0.5)
        if self.chance(0.6):
            rest = self.bars(width, back, log_uniform(self.random, 0.04, 0.2))
        else:
            rest = cushion((width, back, self.uniform(0.02, 0.1)), 0.3)
        rest = rest.turned(rotation(x=-self.uniform(0, 0.35))).moved((0, seat, -width / 2))
        pad = cushion((width, self.uniform(0.03, 0.1), width), self.uniform(0.1, 0.4), (0, seat, 0))
        return [(self._legs(width, seat + 0.01, width), frame), (joined([pad, rest]), cover)]

    def bars(self, width: float, height: float, pitch: float) -> Mesh:
        """A railing, slats or a grid, in a frame."""
        bar = pitch * log_uniform(self.random, 0.07, 0.85)
        depth, choice = min(bar, 0.03), self.random.random()
        xs, ys = np.array([-width / 2, width / 2]), np.array([0, height - bar])
        if choice < 0.7:
            xs = np.linspace(xs[0], xs[1], int(width / pitch) + 2)
        if choice > 0.45:
            ys = np.linspace(ys[0], ys[1], int(height / pitch) + 2)
        upright = [box((bar, height, depth), (x, 0, 0)) for x in xs]
        return joined(upright + [box((width, bar, 0.9 * depth), (0, y, 0)) for y in ys])

    def fence(self, width: float | None = None) -> Thing:
        width, height = width or self.uniform(0.6, 2.5), self.uniform(0.5, 1.9)
        return [
            (self.bars(width, height, log_uniform(self.random, 0.05, 0.4)), self.palette.any(1))
        ]

    def sofa(self) -> Thing:
        width, cover, soft = self.uniform(0.8, 2.2), self.palette.any(1), self.uniform(0.12, 0.45)
        body = [
            cushion((width, 0.42, 0.85), soft),
            cushion((width, 0.9, 0.25), soft, (0, 0, -0.35)),
        ]
        body += [cushion((0.2, 0.62, 0.85), soft, (side * width / 2, 0, 0)) for side in (-1, 1)]
        return [(joined(body), cover), *self.objects_on(width / 2, 0.4, (0, 0.41, 0), 0.5)]

    def shelves(self) -> Thing:
        width = log_uniform(self.random, 0.6, 3.5)
        height, depth = self.uniform([0.8, 0.22], [2.2, 0.55])
        board, count = self.uniform(0.012, 0.04), int(height / self.uniform(0.28, 0.55)) + 1
        levels = np.linspace(0.05, height, count + 1)
        frame = [box((width, board, depth), (0, y - board, 0)) for y in levels]
        if self.chance(0.7):
            frame += [box((board, height, depth * 1.01), (x * width, 0, 0)) for x in (-0.5, 0.5)]
        else:
            frame.append(self._legs(width, height, depth))
        thing = [(joined(frame), self.palette.any(1))]
        if self.chance(0.6):
            back = self.palette.wall() if self.chance(0.6) else thing[0][1]
            thing.append((box((width, height, 0.01), (0, 0, -depth / 2)), back))
        for y in levels[:-1]:
            room = 0.85 * (levels[1] - levels[0])
            if self.chance(0.3):
                thing += placed(
                    self._books(width * self.uniform(0.2, 0.9), room), (-0.47 * width, y, 0)
                )
            else:
                thing += self.objects_on(0.7 * width, depth / 2, (0, y, 0), room)
        return thing

    def _books(self, length: float, tallest: float) -> Thing:
        thing, x, covers = [], 0.0, [self.palette.any(0.3) for _ in range(6)]
        while x < length:
            size = self.uniform([0.015, 0.6 * tallest, 0.15], [0.07, tallest, 0.24])
            thing.append((box(size, (x + size[0] / 2, 0, 0)), covers[self.random.integers(6)]))
            x += size[0] + 0.002
        return thing

    def cabinet(self) -> Thing:
        width, height, depth = self.uniform([0.4, 0.5, 0.35], [1.8, 2, 0.7])
        columns, rows = self.random.integers(1, 4, 2)
        door = np.array([width / columns, height / rows, 0.04])
        spots = [
            ((column + 0.5) * door[0] - width / 2, row * door[1], depth / 2)
            for column in range(columns)
            for row in range(rows)
        ]
        body = [box((width, height, depth))] + [box(door - 0.008, spot) for spot in spots]
        handles = [box((0.1, 0.015, 0.04), np.add(spot, (0, door[1] / 2, 0.02))) for spot in spots]
        thing = [(joined(body), self.palette.any(1)), (joined(handles), self.palette.metal())]
        return thing + self.objects_on(width, depth, (0, height, 0), 0.4)

    def boxes(self) -> Thing:
        """A stack of cartons or bins."""
        thing, y = [], 0.0
        for _ in range(self.random.integers(1, 4)):
            size = self.uniform(0.2, 0.8, 3)
            mesh = box(size) if self.chance(0.65) else self._vessel(size[0] / 2, size[1])
            thing += placed([(mesh, self.palette.any(0.6))], (0, y, 0), self.uniform(0, np.pi))
            y += size[1]
        return thing

    def board(self, width: float, height: float) -> Thing:
        """A picture, a whiteboard, a screen or a mirror, with a border."""
        palette = self.palette
        faces = palette.printed, palette.blank, palette.screen, palette.mirror, palette.lamp
        face = faces[self.random.choice(5, p=[0.6, 0.2, 0.12, 0.025, 0.055])]()
        thickness, border = (
            log_uniform(self.random, 0.002, 0.05),
            self.uniform(0, 0.12) * min(width, height),
        )
        picture = panel(width - 2 * border, height - 2 * border, (0, border, thickness / 2 + 0.001))
        return [(box((width, height, thickness)), palette.blank()), (picture, face)]

    def leaning_board(self) -> Thing:
        board = self.board(*self.uniform(0.4, 1.6, 2))
        return placed(board, (0, 0, 0), rotation(x=-self.uniform(0, 0.6)))

    def stairs(self) -> Thing:
        width, steps = self.uniform(0.7, 1.5), range(self.random.integers(3, 10))
        thickness = 0.18 if self.chance(0.6) else 0.04
        treads = [box((width, thickness, 0.3), (0, 0.18 * n, 0.6 - 0.27 * n)) for n in steps]
        return [(joined(treads), self.palette.any(1))]

    def wheel(self, radius: float) -> Thing:
        angles = np.linspace(0, np.pi, self.random.integers(2, 14), endpoint=False)
        ends = radius * np.stack([np.cos(angles), np.sin(angles), 0 * angles], 1)
        spoke = radius * log_uniform(self.random, 0.004, 0.05)
        spokes = joined([tube([-end, end], spoke, 5) for end in ends])
        rim = meshes.ring(radius, radius * self.uniform(0.03, 0.2))
        thing = [(rim, self.palette.any(radius)), (spokes, self.palette.any(radius))]
        return placed(thing, (0, radius, 0))

    def pipes(self, size: float) -> Thing:
        """A few cables, rods or pipes."""
        parts, radius = [], size * log_uniform(self.random, 0.002, 0.04)
        for _ in range(self.random.integers(1, 6)):
            bend = self.uniform(0, 0.3) * self.chance(0.6)
            wobble = np.stack([meshes.wave(self.random, 24, 1.5) for _ in range(3)], 1)
            ends = self.random.normal(0, 0.25, (2, 3)) * [[1, 0, 1], [1, 1, 1]] + [
                [0],
                [1],
            ] * np.array([0, 1, 0])
            parts.append(tube(size * (np.linspace(ends[0], ends[1], 24) + bend * wobble), radius))
        return [(joined(parts), self.palette.any(size))]

    def machine(self, size: float) -> Thing:
        """A frame of rods with parts on its joints, like a cart, a stand or a bicycle."""
        random = self.random
        extent = size * self.uniform([0.5, 0.5, 0.15], 1)
        joints = self.uniform([-0.5, 0, -0.5], [0.5, 1, 0.5], (random.integers(6, 16), 3)) * extent
        thing = []
        for _ in range(random.integers(2, 5)):
            radius = size * log_uniform(random, 0.003, 0.025)
            rods = [tube(random.choice(joints, 2, replace=False), radius) for _ in range(4)]
            thing.append((joined(rods), self.palette.any(size)))
        for joint in joints:
            side = size * log_uniform(random, 0.06, 0.45)
            part = self.wheel(side / 2) if self.chance(0.2) else self.small_object(side)
            centred = placed(part, (0, -side / 2, 0))
            thing += placed(centred, joint, rotation(*random.normal(0, 0.6, 3)))
        return thing

    def plant(self, height: float) -> Thing:
        """A trunk with branches, which carry leaves unless it is winter."""
        random, trunk = self.random, height * self.uniform(0.006, 0.035)
        spread, bare = self.uniform(0.15, 0.45) * height, self.uniform(0.05, 0.5)
        stems, tips = [tube([(0, 0, 0), (0, 0.8 * height, 0)], [trunk, trunk / 3])], []
        for _ in range(random.integers(5, 24)):
            start = np.array([0, height * self.uniform(bare, 0.8), 0])
            steps = random.normal(0, 0.06, (5, 3)) + random.normal([0, 0.12, 0], [0.18, 0.08, 0.18])
            path = np.vstack([start, start + spread * steps.cumsum(0)])
            stems.append(tube(path, np.linspace(trunk / 2.5, trunk / 8, 6), 5))
            tips.append(path[2:])
        thing = [(joined(stems), self.palette.textured(height / 4))]
        if self.chance(0.85):
            share = log_uniform(random, 0.025, 0.2)
            count = int(min(self.uniform(1, 5) / share**2, 2500))
            stalks = random.choice(np.concatenate(tips), count) + random.normal(
                0, 0.12 * spread, (count, 3)
            )
            length = share * height
            foliage = meshes.leaves(random, stalks, length, length * self.uniform(0.08, 0.7))
            thing.append((foliage, self.palette.foliage()))
        return thing

    def potted_plant(self) -> Thing:
        pot = self._vessel(self.uniform(0.1, 0.2), self.uniform(0.2, 0.5))
        return [(pot, self.palette.any(0.4)), *self.plant(self.uniform(0.7, 1.8))]

    def sheet(self, width: float, height: float) -> Thing:
        """A curtain or a crumpled cloth."""
        depth = min(width, height) * self.uniform(0.01, 0.1)
        mesh = meshes.cloth(self.random, width, height, depth, hanging=self.chance(0.5))
        return [(mesh, replace(self.palette.any(width), metal=0.0))]

    def furniture(self) -> Thing:
        makers = [
            *[self.table, self.chair, self.shelves] * 3,
            *[self.cabinet, self.boxes, self.potted_plant, lambda: self.machine(1.4)] * 2,
            self.sofa,
            self.fence,
            self.stairs,
            self.leaning_board,
            self.leaning_board,
            lambda: self.wheel(self.uniform(0.2, 0.45)),
            lambda: self.pipes(self.uniform(0.8, 2.2)),
            lambda: self.small_object(self.uniform(0.5, 1.6)),
            lambda: self.small_object(self.uniform(0.5, 1.6)),
        ]
        return makers[self.random.integers(len(makers))]()

    def floating(self) -> Thing:
        """Anything, about 1 m across and centred on the origin."""
        makers = [
            *[lambda: self.small_object(1)] * 7,
            *[lambda: placed([(meshes.cutout(self.random), self.palette.any(1))], (0, 0.5, 0))] * 2,
            *[lambda: self.board(*self.uniform(0.5, 1.2, 2))] * 2,
            *[self.chair, lambda: self.pipes(1.3)] * 2,
            lambda: placed(self.fence(), (0, 0, 0), scale=0.7),
            lambda: self.wheel(0.5),
            *[lambda: self.plant(1.2), lambda: self.machine(1)] * 2,
            lambda: self.sheet(1, 1),
        ]
        return placed(makers[self.random.integers(len(makers))](), (0, -0.4, 0))
