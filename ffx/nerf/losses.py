"""What a field is fitted to."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ffx.nerf.supply import DepthRays, PixelRays
from ffx.reference.rays import COLOUR, OPACITY, POSITION, SPREAD, distance_at

SPREAD_WEIGHT, BEND_WEIGHT = 0.005, 0.003
DEPTH_SCALE = 0.02
DEPTH = 1.0
ALIKE = 0.05
LOSS, KNEE, RAMP = 0.2, 0.01, 0.5


def colour_error(totals: Tensor, batch: PixelRays, gains: Tensor, backdrop: Tensor) -> Tensor:
    """The mean squared error. A random backdrop makes a ray as opaque as its pixel is."""
    shown = (
        totals[..., COLOUR] * gains
        + (batch.colour[..., 3:] - totals[..., OPACITY, None]) * backdrop
    )
    squares = (shown - batch.colour[..., :3]).square() * batch.used[..., None]
    return LOSS * (squares.mean(2) + KNEE**2).sqrt().mean(), squares.detach().mean()


def roughness(totals: Tensor, batch: PixelRays, progress: float) -> Tensor:
    """Fog, and surfaces that bend where their colour does not change."""
    solid = (totals[..., OPACITY].detach() > 0.5) * batch.used
    position = totals[..., POSITION] / totals[..., OPACITY].clamp_min(0.1)
    # On a plane, inverse depth is linear in the pixel.
    before, middle, after = 1 / (distance_at(position) * batch.forward.clamp_min(0.1))
    bend = (before + after - 2 * middle).abs() / middle.detach().clamp_min(1)
    contrast = (batch.colour[::2] - batch.colour[1]).abs().sum((0, 2)) / 6
    alike = (-contrast / ALIKE).exp() * solid.prod(0)
    return (
        min(progress / RAMP, 1) ** 2 * SPREAD_WEIGHT * totals[..., SPREAD].mean()
        + BEND_WEIGHT * (alike * bend).mean()
    )


def depth_error(totals: Tensor, batch: DepthRays) -> Tensor:
    """Squared while small, and then linear. It is about the relative error in distance."""
    error = totals[:, POSITION] - batch.position * totals[:, OPACITY]
    robust = functional.huber_loss(error, torch.zeros_like(error), "none", DEPTH_SCALE)
    return DEPTH * 2 * (robust * batch.confidence).mean()


def depth_weight(progress: float) -> float:
    """FloatingFusion's: measured depth leads at first, and then the photos sharpen it."""
    return 10 * math.exp(-8 * progress)
