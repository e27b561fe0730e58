"""Textures that repeat, on which a stereo matcher can be a whole period off."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

_KINDS = "chessboard", "dots", "tiles", "bricks", "windows", "stripes"
_SIDE = 256
#: Patterns are drawn at this multiple of their size and shrunk, which smooths their edges.
_OVERSAMPLING = 2


def repeating_pattern(random: Generator, kind: str | None = None) -> NDArray[np.uint8]:
    """An sRGB tile (256, 256, 3) of one of the `_KINDS`; by default, a random one."""
    columns = 2 * random.integers(1, 9)
    rows = columns if random.random() < 0.6 else 2 * random.integers(1, 12)
    steps = (np.arange(_SIDE * _OVERSAMPLING) + 0.5) / (_SIDE * _OVERSAMPLING)
    x, y = np.meshgrid(steps * columns, steps * rows)
    kind = kind or random.choice(_KINDS)
    if kind == "bricks":
        x = x + 0.5 * (y.astype(int) % 2)
    across, down = abs(x % 1 - 0.5), abs(y % 1 - 0.5)
    if kind == "chessboard":
        inside = (x.astype(int) + y.astype(int)) % 2 == 0
    elif kind == "dots":
        inside = np.hypot(across, down) < random.uniform(0.12, 0.45)
    elif kind == "stripes":
        inside = across < random.uniform(0.05, 0.45)
    else:
        half_sides = random.uniform(*((0.15, 0.4) if kind == "windows" else (0.43, 0.485)), 2)
        inside = (across < half_sides[0]) & (down < half_sides[1])

    if random.random() < 0.4:
        colours = random.permutation([random.uniform(10, 60), random.uniform(190, 250)])[:, None]
    else:
        colours = random.uniform(30, 230, (2, 1)) + random.normal(0, random.uniform(0, 40), (2, 3))
    # Half of the patterns repeat exactly. In the others each cell has a shade of its own.
    variation = random.uniform(0, 0.2) * (random.random() < 0.5)
    shades = random.normal(1, variation, (rows, columns + 1, 1))[y.astype(int), x.astype(int)]
    image = np.where(inside[..., None], colours[0] * shades, colours[1]) * np.ones(3)
    image = image.clip(0, 255).astype(np.uint8)
    return cv2.resize(image, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
