import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ffx.geometry import TofSensor
from ffx.sim.optics import blurred


@dataclass(frozen=True)
class TofExposure:
    """Levels are in the sensor's counts.

    Attributes:
        signal: the median amplitude.
        ambient: the level that other light adds to every sample.
        read_noise: the standard deviation without light. Shot noise comes on top.
        multipath: the strength of light that arrives by other surfaces, as a share of the direct.
        glare: the share of the light that the lens scatters over nearby pixels.
        darkest: the albedo of what looks black; white has 1 more.
        dead_share: the share of pixels that are stuck at one level.
    """

    signal: float = 120.0
    ambient: float = 200.0
    read_noise: float = 6.0
    multipath: float = 0.04
    glare: float = 0.0
    darkest: float = 0.03
    dead_share: float = 0.001


def raw_samples(
    sensor: TofSensor,
    distance: Tensor,
    albedo: Tensor,
    exposure: TofExposure,
    generator: torch.Generator,
    oversampling: int = 1,
) -> Tensor:
    """Simulated uint16 samples (frequencies, phase steps, H, W).

    `distance` (metres; NaN for no surface) and `albedo` have `oversampling` times the sensor's
    resolution. A pixel sums the returns within it, which is what makes pixels fly at edges.
    """
    strength = (albedo / distance.square()).nan_to_num(0)
    strength = strength * exposure.signal / strength[strength > 0].median().nan_to_num(1)
    wavenumbers = 2 * math.pi / distance.new_tensor(sensor.periods)[:, None, None]
    distance = distance.nan_to_num(0)

    # Indirect light comes by a range of longer paths, and more of it where the scene is far.
    lag = wavenumbers * (0.3 + 0.1 * distance)
    indirect = exposure.multipath / (1 + lag.square())
    phase = wavenumbers * distance + torch.atan2(indirect * lag, 1 + indirect)
    amplitude = strength * torch.hypot(indirect * lag, 1 + indirect)
    parts = torch.cat([strength[None], amplitude * phase.cos(), amplitude * phase.sin()])
    parts = functional.avg_pool2d(parts, oversampling)
    if exposure.glare:
        parts = parts.lerp(blurred(parts, 3), exposure.glare)

    shifts = distance.new_tensor(sensor.phase_offsets_rad[:, None] - sensor.phase_steps_rad)
    real, imaginary = parts[1:, None].chunk(2)
    waves = real * shifts.cos()[..., None, None] - imaginary * shifts.sin()[..., None, None]
    light = exposure.ambient + parts[0] + waves
    noise = (exposure.read_noise**2 + 0.3 * light.clamp_min(0)).sqrt()
    samples = light + noise * torch.randn(light.shape, generator=generator, device=light.device)
    dead = (
        torch.rand(light.shape[2:], generator=generator, device=light.device) < exposure.dead_share
    )
    samples = torch.where(dead, exposure.ambient, samples)
    return samples.round().clamp(0, sensor.saturation or 2**16 - 1).to(torch.uint16)
