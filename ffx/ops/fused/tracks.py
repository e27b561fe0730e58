"""Tracks patches between two images, and says how precise each track is."""

import math
from typing import Any

import torch
from torch import Tensor

from ffx.core.grids import cell_index, to_level
from ffx.ops.patches import track_patches
from ffx.ops.registry import Buffer, Buffers, fused_op, shape_of

# These are round values; none is derived from a measurement.
#: How many of a patch's pixels have independent noise.
_INDEPENDENT_PIXELS = 30.0
#: Interpolation and perspective leave this error in any track, in pixels.
_MIN_SIGMA = 0.1
#: The floor on 1 − correlation, so that no patch is taken to be free of noise.
MIN_PATCH_NOISE = 0.003
#: Noise alone adds to both eigenvalues of a patch's structure tensor. So these fractions of their
#: mean and of the noise are subtracted, down to the floor below.
_SPURIOUS_OF_MEAN, _SPURIOUS_OF_NOISE = 0.04, 0.1
_MIN_EIGENVALUE = 1e-5
#: Only 8-bit levels between these show the exposure. The others are mostly noise, or clipped.
_DARKEST, _BRIGHTEST = 16, 250


def _track_level(source_xy: Tensor, **_: Any) -> Buffers:
    count = shape_of("source_xy", source_xy, 2)[0]
    return {"shift": Buffer((2, count)), "quality": Buffer((4, count))}


@fused_op(_track_level)
def track_level(
    source: Tensor, target: Tensor, source_xy: Tensor, target_xy: Tensor, factor: int
) -> tuple[Tensor, Tensor]:
    """`track_patches` on images that were shrunk by `factor`, with positions in full-size pixels.

    Returns:
        Each patch's shift (2, N) from `target_xy`; and (4, N), its correlation followed by xx, xy
        and yy of its structure tensor.
    """
    start = to_level(target_xy, factor)
    planes = track_patches(source, target, to_level(source_xy, factor), start).T.contiguous()
    return (planes[:2] - start.T) * factor, planes[2:].clone()


def _whitening(quality: Tensor, **_: Any) -> Buffers:
    return {"whitening": Buffer((3, shape_of("quality", quality, 2)[1]))}


@fused_op(_whitening)
def whitening(quality: Tensor, sigma_x: Tensor | None, factor: int) -> Tensor:
    """Entries xx, xy and yy (3, N) of an upper triangular W, where WᵀW is a track's precision Λ.

    A track's covariance is its noise times the inverse of the patch's structure tensor. So a patch
    fixes its position only across its edges, and only as well as it correlates.

    Args:
        quality: (4, N), the correlation and the structure tensor, as from `track_level`.
        sigma_x: (N,), the standard deviation of the predicted x, if it has one.
        factor: the side of a pixel that was tracked, in the pixels of `sigma_x` and of the result.
    """
    correlation, xx, xy, yy = quality
    noise = (1 - correlation).clamp_min(MIN_PATCH_NOISE)
    # The structure tensor's eigenvalues are mean ± radius.
    mean, radius = (xx + yy) / 2, torch.hypot((xx - yy) / 2, xy).clamp_min(1e-9)
    spurious = _SPURIOUS_OF_MEAN * mean + _SPURIOUS_OF_NOISE * noise

    def variance(eigenvalue: Tensor) -> Tensor:
        structure = (eigenvalue - spurious).clamp_min(_MIN_EIGENVALUE)
        return 2 * noise / (_INDEPENDENT_PIXELS * structure) + _MIN_SIGMA**2

    across, along = variance(mean + radius), variance(mean - radius)
    middle, anisotropy = (across + along) / 2, (across - along) / (2 * radius)
    var_y, cov = middle - anisotropy * (xx - yy) / 2, anisotropy * xy
    var_x = across * along / var_y
    x_weight = (var_x if sigma_x is None else var_x + (sigma_x / factor).square()).rsqrt()
    return torch.stack([x_weight, -x_weight * cov / var_y, var_y.rsqrt()]) / factor


def _gains_scratch(_launch: Any, arguments: dict[str, Any]) -> Buffers:
    return {"ratios": Buffer((3, len(arguments["xy"])))}


@fused_op(lambda **_: {"gains": Buffer((3,))}, _gains_scratch)
def exposure_gains(
    now: Tensor, before: Tensor, xy: Tensor, xy_before: Tensor, factor: int
) -> Tensor:
    """Each channel's median ratio (3,) between two images, at matching pixels (N, 2); 1 if unknown.

    The images are packed as by `shrink`, which has shrunk them by `factor`.
    """
    height, width = now.shape

    def levels(image: Tensor, pixels: Tensor) -> Tensor:
        cells = cell_index(pixels, (height, width), factor)
        packed = image.take(cells % image.numel()) * (cells < image.numel())
        level = torch.stack([packed >> shift & 255 for shift in (0, 8, 16)]).float()
        return level.where((level > _DARKEST) & (level < _BRIGHTEST), math.nan)

    return (levels(now, xy) / levels(before, xy_before)).nanmedian(1).values.nan_to_num(1)
