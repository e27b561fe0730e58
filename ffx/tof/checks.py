"""Checks on the device, from a subsample of pixels, that raw samples fit the sensor's model."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ffx.core.plan import NO_PLAN, Plan
from ffx.geometry import TofSensor
from ffx.tof.demodulation import SINUSOID_TERMS, Demodulated

# Unless a comment derives one, the constants here are round values, not fitted to any sensor.

#: The checks read about this many pixels, which keeps them cheap enough for every frame.
CHECKED_PIXELS = 600
#: Real sensors leave a few samples undefined. More than this share of pixels is a broken input.
MAX_NAN_SHARE = 0.1
#: The phase error in radians, besides noise, that is allowed for multipath, glare and wiggling.
#: Two real OPT8241 frames with strong multipath have up to 0.17.
MAX_PHASE_ERROR = 0.2
#: In a bright room, multipath delays the phases by about this many radians on top of that.
_MULTIPATH_DELAY = 0.25
#: Even there, at least this share of the pixels have a closure phase under this many radians.
_MIN_DIRECT_SHARE, _MAX_DIRECT_CLOSURE = 0.15, 0.5
#: The share of the amplitude by which samples may miss their sinusoid, besides noise. It is twice
#: the largest harmonic of a square-wave sensor, which is a ninth.
MAX_DISTORTION = 0.25
#: The amplitude of light cannot exceed its mean. Small signed numbers that are read as unsigned
#: have an amplitude of up to 1.41 times their mean, and of at least 64 counts in an 8-bit word.
MAX_MODULATION_DEPTH, MIN_WRAPPED_AMPLITUDE = 1.15, 64
#: The share of pixels that may exceed that. With three steps, only half of them show the fault.
_MAX_WRAPPED_SHARE = 0.3
#: Samples may be left-aligned if over this share of pixels pass the saturation by this factor.
_MAX_OVERFLOW_SHARE, _OVERFLOW_FACTOR = 0.02, 1.1
#: A residual of up to this many standard deviations is put down to noise.
_NOISE_SIGMAS = 3
#: The pixels that miss their sinusoid may outnumber those that fit it by this share of all pixels.
_MAX_OUTLIER_EXCESS = 0.1
#: The phase variance, in rad², of a pixel with no signal. It is enough to give it no weight.
_NO_SIGNAL_VARIANCE = 1e6
#: Chance moves the closure test's sum by up to 0.7 of the weights' norm. The test allows about
#: three times that, and a few pixels more.
_CLOSURE_MARGIN_NORMS, _CLOSURE_MARGIN_PIXELS = 2, 3


class Checks(NamedTuple):
    """The result of each check, as a 0-d bool. A frame with too little signal passes.

    Attributes:
        finite: few samples are NaN or infinite.
        in_range: the words' sign and alignment are as described.
        sinusoid: each pixel's samples lie on a sinusoid. It takes four steps to tell.
        frequencies_agree: the frequencies give the same distance.
    """

    finite: Tensor
    in_range: Tensor
    sinusoid: Tensor
    frequencies_agree: Tensor

    def passed(self) -> Tensor:
        return torch.stack(self).all()


def subsampling_stride(planes: Tensor, pixels: int = CHECKED_PIXELS) -> int:
    """The stride along rows and columns that leaves about `pixels` pixels of (..., H, W)."""
    return max(round(math.sqrt(math.prod(planes.shape[-2:]) / pixels)), 1)


def check_samples(
    raw: Tensor, signal: Demodulated, noise: Tensor, sensor: TofSensor, plan: Plan = NO_PLAN
) -> Checks:
    """Runs every check. `signal` is `raw` demodulated, and `noise` is from `estimate_noise`."""
    stride = subsampling_stride(signal.phase)
    samples, phase, amplitude = (
        planes[..., ::stride, ::stride].float().flatten(-2)
        for planes in (signal.samples, signal.phase, signal.amplitude)
    )
    fit, closures = plan.constant(_sensor_matrices, sensor, samples.device)
    # This avoids a matrix product, whose inputs a GPU may round to ten bits (TF32).
    terms = (fit[..., None] * samples[:, None]).sum(2)
    coefficients, residuals = terms[:, :SINUSOID_TERMS], terms[:, SINUSOID_TERMS:]
    return Checks(
        _is_finite(raw),
        _is_in_range(samples, coefficients, sensor),
        _is_sinusoid(residuals, amplitude, noise),
        _frequencies_agree(closures, phase, amplitude, noise),
    )


def _sensor_matrices(sensor: TofSensor, device: torch.device) -> tuple[Tensor, Tensor]:
    fit = torch.tensor(sensor.sinusoid_fit, dtype=torch.float32, device=device)
    return fit, fit.new_tensor(sensor.closures)


def nan_share(raw: Tensor) -> Tensor:
    """The share of pixels that have a NaN or infinite sample."""
    return (~raw.sum((0, 1), dtype=torch.float32).isfinite()).float().mean()


def _is_finite(raw: Tensor) -> Tensor:
    if raw.is_floating_point():
        return nan_share(raw) <= MAX_NAN_SHARE
    return raw.new_ones((), dtype=torch.bool)


def _is_in_range(samples: Tensor, coefficients: Tensor, sensor: TofSensor) -> Tensor:
    """False for signed samples that are read as unsigned, and for left-aligned ones."""
    in_phase, quadrature, mean = coefficients.unbind(1)
    lowest, highest = samples.amin(1), samples.amax(1)
    max_amplitude = (MAX_MODULATION_DEPTH * mean).clamp_min(MIN_WRAPPED_AMPLITUDE)
    wrapped = (lowest >= 0) & (torch.hypot(in_phase, quadrature) > max_amplitude)
    in_range = wrapped.sum() <= _MAX_WRAPPED_SHARE * wrapped.numel()
    if sensor.saturation is None:
        return in_range
    # Samples that are left-aligned in their words pass the saturation, and end in zero bits.
    overflows = (highest > _OVERFLOW_FACTOR * sensor.saturation).sum()
    low_bits_are_zero = (samples % 4).nansum() == 0
    return in_range & ~((overflows > _MAX_OVERFLOW_SHARE * highest.numel()) & low_bits_are_zero)


def _is_sinusoid(residuals: Tensor, amplitude: Tensor, noise: Tensor) -> Tensor:
    """False if, at some frequency, clearly more pixels miss their sinusoid than lie on it."""
    degrees_of_freedom = residuals.shape[1]
    if not degrees_of_freedom:
        return noise.new_ones((), dtype=torch.bool)
    # A sample has √(steps / 2) times a phasor's noise.
    steps = degrees_of_freedom + SINUSOID_TERMS
    margin = noise * (_NOISE_SIGMAS * math.sqrt(steps / 2))
    rms = residuals.square().mean(1).sqrt()
    is_outlier = rms > margin.add(amplitude, alpha=MAX_DISTORTION)
    # An outlier votes 1, an inlier −1, and a pixel that is too weak to tell 0.
    votes = torch.where(is_outlier, (amplitude > 0).float(), -(amplitude > margin).float())
    return votes.mean(1).max() < _MAX_OUTLIER_EXCESS


def _frequencies_agree(closures: Tensor, phase: Tensor, amplitude: Tensor, noise: Tensor) -> Tensor:
    """Whether each closure phase lies as near to zero as noise and MAX_PHASE_ERROR would leave it.

    A normal error of variance v has a mean cosine of exp(−v / 2). Each pixel is weighted by that
    value for its noise alone, so weak pixels count for nothing.

    Strong multipath moves the closure phases one way, as a wrong offset may. But unlike an offset
    it spares some surfaces, so a delay is allowed where some pixels do not show it.
    """
    squares = closures.square()[..., None]
    variance = (noise / amplitude).square().nan_to_num(_NO_SIGNAL_VARIANCE, _NO_SIGNAL_VARIANCE)
    weight = (-0.5 * (squares * variance).sum(1)).exp()
    expected = weight * (-0.5 * MAX_PHASE_ERROR**2 * squares.sum(1)).exp()
    closure = (closures[..., None] * phase.nan_to_num(0)).sum(1)
    cosines = torch.stack([closure, closure - _MULTIPATH_DELAY * closures.sum(1, True)]).cos()
    margin = _CLOSURE_MARGIN_NORMS * weight.norm(dim=1) + _CLOSURE_MARGIN_PIXELS
    fits, fits_delayed = (weight * (expected - cosines)).sum(2) < margin
    is_direct = cosines[0] > math.cos(_MAX_DIRECT_CLOSURE)
    some_are_direct = (weight * is_direct).sum(1) > _MIN_DIRECT_SHARE * weight.sum(1)
    return (fits | (fits_delayed & some_are_direct)).all()
