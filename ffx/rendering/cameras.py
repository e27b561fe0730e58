"""What real cameras make of rendered light: optics, exposure, noise and processing.

The ranges are round values, meant to span cameras from a studio's to a cheap robot's.
"""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ffx.geometry.numbers import NumpyArray
from ffx.sim.layouts import log_uniform

_GREY_SHARE, _PROJECTOR_SHARE = 0.2, 0.06
_UNEVEN_SHARE, _ONE_CAMERA_SHARE = 0.6, 0.25


def photograph(
    lights: Sequence[NumpyArray], disparities: Sequence[NumpyArray], random: Generator
) -> list[Tensor]:
    """The images (H, W, 3) uint8 that a random rig takes of one view, or of a left and a right.

    Args:
        lights: linear RGB (H, W, 3), with white near 1.
        disparities: each view's (H, W) in pixels, which place a projector's dots.
    """
    is_grey = random.random() < _GREY_SHARE
    # Automatic exposure aims at a mean brightness, and stops short of washing the image out.
    exposure = min(
        log_uniform(random, 0.05, 0.45) / (lights[0][::8, ::8].clip(0, 1).mean() + 1e-6), 2.5
    )
    colours = _colour_matrix(random, is_grey) * exposure
    if random.random() < _PROJECTOR_SHARE / _GREY_SHARE and is_grey:
        lights = _with_dots(lights, disparities, random)
    gamma = log_uniform(random, 1.3, 2.6)
    noise = log_uniform(random, 0.25, 1.5) if random.random() < 0.55 else log_uniform(random, 1, 7)
    blur = random.uniform(0.3, 1.1) * (random.random() < 0.5)
    vignetting = random.uniform(0, 0.5) * (random.random() < 0.5)
    sharpening = random.uniform(0, 1.2) * (random.random() < 0.25)
    jpeg = int(random.integers(60, 98)) if random.random() < 0.25 else None
    # A stereo head's cameras are alike. A phone's are not.
    mismatch = random.choice([0.005, 0.03, 0.15], p=[0.35, 0.35, 0.3])

    # Dust, smears and a sensor's own unevenness mislead a matcher on a blank wall. They mislead
    # it most if one camera takes both views, since they then match at zero disparity.
    unevenness = log_uniform(random, 0.002, 0.03) * (random.random() < _UNEVEN_SHARE)
    is_one_camera = random.random() < _ONE_CAMERA_SHARE

    images: list[Tensor] = []
    for light in lights:
        gains = np.exp(random.normal(0, mismatch) * 1.5 + random.normal(0, mismatch / 2, 3))
        if not (images and is_one_camera):
            response = _response(light.shape[:2], unevenness, random)
        light = cv2.transform(light * response, colours * gains[: len(colours), None])
        light = _through_lens(
            light,
            blur + abs(random.normal(0, 2.5 * mismatch)),
            vignetting * random.uniform(0.7, 1.3),
        )
        levels = 255 * cv2.pow(
            light.clip(0, 1.1), 1 / (gamma * np.exp(random.normal(0, mismatch / 2)))
        )
        levels = _with_noise(levels, noise * np.exp(random.normal(0, 2 * mismatch)), random)
        if sharpening:
            levels = cv2.addWeighted(
                levels, 1 + sharpening, cv2.GaussianBlur(levels, (5, 5), 1), -sharpening, 0
            )
        image = (levels + 0.5).clip(0, 255).astype(np.uint8)
        if jpeg:
            data = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, jpeg])[1]
            image = np.asarray(cv2.imdecode(data, cv2.IMREAD_UNCHANGED))
        images.append(torch.from_numpy(np.atleast_3d(image)).expand(-1, -1, 3).contiguous())
    return images


def _colour_matrix(random: Generator, is_grey: bool) -> NumpyArray:
    """(3, 3) for saturation and white balance, or (1, 3) for a monochrome sensor."""
    if is_grey:
        return random.dirichlet([2, 3, 1])[None]
    saturation = random.uniform(0.5, 1.15)
    mixing = np.eye(3) * saturation + (1 - saturation) / 3
    if random.random() < 0.4:
        mixing = random.permutation(mixing)
    return mixing * np.exp(random.normal(0, 0.12, (3, 1)))


def _response(shape: tuple[int, ...], unevenness: float, random: Generator) -> NumpyArray:
    """Each pixel's gain (H, W, 1) around 1: blotches of three sizes, and at times stripes."""
    height, width = shape
    gain = np.ones(shape, np.float32)
    if not unevenness:
        return gain[..., None]
    for side, strength in ((150.0, 2), (25.0, 0.7), (3.0, 0.4)):
        side *= log_uniform(random, 0.5, 2)
        knots = random.standard_normal((int(height / side) + 2, int(width / side) + 2), np.float32)
        knots *= unevenness * strength * random.uniform(0, 1.5)
        gain += cv2.resize(knots, (width, height), interpolation=cv2.INTER_CUBIC)
    if random.random() < 0.2:
        gain += random.normal(0, unevenness / 2, width)
    return gain[..., None]


def _with_dots(
    lights: Sequence[NumpyArray], disparities: Sequence[NumpyArray], random: Generator
) -> list[NumpyArray]:
    """Adds the dots of an infrared projector that sits midway between the cameras."""
    height, width = disparities[0].shape
    dots: NumpyArray = random.random((height, width)) < log_uniform(random, 0.005, 0.06)
    dots = cv2.GaussianBlur(
        dots.astype(np.float32), (0, 0), random.uniform(0.7, 1.3)
    ) * log_uniform(random, 2, 20)
    x, y = np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32))
    near = np.percentile(disparities[0][::8, ::8], 80) + 1e-6
    lit = []
    for light, disparity, side in zip(lights, disparities, (-0.5, 0.5), strict=False):
        pattern = cv2.remap(dots, x + side * disparity, y, cv2.INTER_LINEAR, None, cv2.BORDER_WRAP)
        falloff = np.minimum(disparity / near, 1.3) ** 2
        lit.append(light + (light + 0.02) * (pattern * falloff).astype(np.float32)[..., None])
    return lit


def _through_lens(light: NumpyArray, blur: float, vignetting: float) -> NumpyArray:
    if blur > 0.25:
        light = cv2.GaussianBlur(light, (0, 0), blur)
    if vignetting:
        y, x = (
            1 - vignetting / 2 * np.linspace(-1, 1, n, dtype=np.float32) ** 2
            for n in light.shape[:2]
        )
        light = light * np.float32(np.outer(y, x)).reshape(
            *light.shape[:2], *[1] * (light.ndim - 2)
        )
    return light


def _with_noise(levels: NumpyArray, sigma: float, random: Generator) -> NumpyArray:
    """After the tone curve, shot noise is about even, and read noise grows in the dark.

    Demosaicing and denoising spread noise over neighbouring pixels.
    """
    noise = random.standard_normal(levels.shape, np.float32)
    if random.random() < 0.5:
        noise = 1.8 * cv2.GaussianBlur(noise, (3, 3), 0.65)
    return levels + noise * (float(sigma) * (0.7 + 25 / (levels + 25)))
