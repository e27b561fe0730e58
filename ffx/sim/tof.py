import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ffx.geometry import TofSensor


@dataclass(frozen=True)
class TofExposure:
    """Levels are in the sensor's counts.

    Attributes:
        signal: the median amplitude.
        ambient: the level that other light adds to every sample.
        read_noise: the standard deviation without light. Shot noise comes on top.
        multipath: the strength of light that arrives by other surfaces, as a share of the direct.
        dead_share: the share of pixels that are stuck at one level.
    """

    signal: float = 120.0
    ambient: float = 200.0
    read_noise: float = 6.0
    multipath: float = 0.04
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
    detour = 0.3 + 0.1 * distance
    indirect = exposure.multipath / (1 - 1j * wavenumbers * detour)
    returns = strength * torch.exp(1j * wavenumbers * distance) * (1 + indirect)

    shifts = sensor.phase_offsets_rad[:, None] - sensor.phase_steps_rad
    waves = returns[:, None] * torch.exp(1j * distance.new_tensor(shifts))[..., None, None]
    light = functional.avg_pool2d(exposure.ambient + strength + waves.real, oversampling)
    noise = (exposure.read_noise**2 + 0.3 * light.clamp_min(0)).sqrt()
    samples = light + noise * torch.randn(light.shape, generator=generator)
    dead = torch.rand(light.shape[2:], generator=generator) < exposure.dead_share
    samples = torch.where(dead, exposure.ambient, samples)
    return samples.round().clamp(0, sensor.saturation or 2**16 - 1).to(torch.uint16)
