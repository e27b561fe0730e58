"""A board's corners in one image, and their refinement to a fraction of a pixel.

The image is point-symmetric about a chessboard's corner, whatever the perspective, the blur and the
tone curve. Refinement moves each corner to the centre of that symmetry, after Schöps et al., "Why
Having 10,000 Parameters in Your Camera Model Is Better Than Twelve" (CVPR 2020). Unlike OpenCV's
`cornerSubPix`, its window follows the squares' shape, and its residual exposes a false corner.
"""

from typing import NamedTuple

import cv2
import numpy as np

from ffx.geometry.numbers import Matrix, NumpyArray

# The constants here are round values.
#: The window has this many samples along a side.
_SAMPLES = 16
#: The window reaches at least this many pixels from a corner, however small the squares are.
_MIN_REACH = 1.5
#: The image is blurred by the first many pixels, or the second share of the window's reach if that
#: is more. It lowers noise, and keeps the samples from skipping over an edge.
_MIN_BLUR, _BLUR_SHARE = 0.6, 0.08
#: Refinement stops after so many steps, or once no corner moves by so many pixels.
_MAX_STEPS, _CONVERGED = 8, 0.01
#: A true corner leaves less than this share of its window's variance as asymmetry.
_MAX_ASYMMETRY = 0.1
#: Its window also correlates this well with four alternating quadrants, which a line does not.
_MIN_CORRELATION = 0.5


class Corners(NamedTuple):
    """The corners that one image shows.

    Attributes:
        grid: (N, 2) whole numbers, each corner's column and row on the board.
        pixels: (N, 2), as (x, y).
        identified: whether markers told which corner is which. Otherwise `grid` may be turned, and
            if it covers only part of the board, shifted.
    """

    grid: NumpyArray
    pixels: Matrix
    identified: bool = False


def refined(image: NumpyArray, corners: Corners, reach: float) -> Corners:
    """Refines the corners in a grey image, and leaves out those that are none.

    Args:
        reach: how far the window extends from a corner, in squares.
    """
    axes = reach * _square_axes(corners)
    lengths = np.linalg.norm(axes, axis=2, keepdims=True).clip(1e-6)
    axes *= (_MIN_REACH / lengths).clip(1)
    blur = max(_MIN_BLUR, _BLUR_SHARE * float(np.median(lengths)))
    # Only the board's part of a large photo is blurred.
    margin = 3 * lengths.max() + 4 * blur + 4
    left, top = origin = (corners.pixels.min(0) - margin).clip(0).astype(int)
    right, bottom = (corners.pixels.max(0) + margin).astype(int)
    if not image[top : max(bottom, 0), left : max(right, 0)].size:
        return corners._replace(grid=corners.grid[:0], pixels=corners.pixels[:0])
    smooth = cv2.GaussianBlur(image[top:bottom, left:right].astype(np.float32), (0, 0), blur)

    # Reversing the order of the samples reflects the window through its centre.
    places = (np.indices((_SAMPLES, _SAMPLES)).reshape(2, -1).T + 0.5) * 2 / _SAMPLES - 1
    weight = np.exp(-(places**2).sum(1))
    offsets, pixels = places @ axes, corners.pixels - origin

    def sample(shift: tuple[float, float] = (0, 0)) -> NumpyArray:
        at = (pixels[:, None] + offsets + shift).astype(np.float32)
        return cv2.remap(
            smooth, at[..., 0], at[..., 1], cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE
        )

    for _ in range(_MAX_STEPS):
        levels = sample()
        gradient = np.stack([sample(h) - sample((-h[0], -h[1])) for h in ((0.5, 0), (0, 0.5))], 1)
        jacobian = gradient - gradient[..., ::-1]
        normal = (jacobian * weight) @ jacobian.swapaxes(1, 2) + 1e-9 * np.eye(2)
        slope = (jacobian * weight) @ (levels - levels[:, ::-1])[..., None]
        limit = lengths.min(1) / 2
        step = np.linalg.solve(normal, slope)[..., 0].clip(-limit, limit)
        pixels = pixels - step
        if abs(step).max() < _CONVERGED:
            break

    levels = sample()
    levels -= levels.mean(1, keepdims=True)
    variance = levels.var(1) + 1e-12
    asymmetry = ((levels - levels[:, ::-1]) ** 2).mean(1) / (4 * variance)
    correlation = (levels * np.sign(places.prod(1))).mean(1) / np.sqrt(variance)
    correlation *= 1 - 2 * (corners.grid.sum(1) % 2)  # the colours alternate
    correlation *= np.sign(np.median(correlation))
    pixels = pixels + origin
    extent = abs(axes).sum(1) / 2
    inside = ((pixels >= extent) & (pixels <= np.array(image.shape[::-1]) - 1 - extent)).all(1)
    good = inside & (asymmetry < _MAX_ASYMMETRY) & (correlation > _MIN_CORRELATION)
    return corners._replace(grid=corners.grid[good], pixels=pixels[good])


def _square_axes(corners: Corners) -> Matrix:
    """(N, 2, 2): at each corner, the steps in pixels to the next column and to the next row."""
    index = corners.grid - corners.grid.min(0) + 1
    table = np.full((*(index.max(0) + 2), 2), np.nan)
    table[*index.T] = corners.pixels
    # An affine fit to all corners stands in for the neighbours of a corner that has none.
    typical = np.linalg.lstsq(index - index.mean(0), corners.pixels, rcond=None)[0]
    axes = []
    for step, fallback in zip(np.eye(2, dtype=int), typical, strict=True):
        after, before = (table[*(index + s).T] for s in (step, -step))
        steps = np.stack([after - corners.pixels, corners.pixels - before])
        count = np.isfinite(steps).sum(0)
        axes.append(np.where(count, np.nansum(steps, 0) / count.clip(1), fallback))
    return np.stack(axes, 1)
