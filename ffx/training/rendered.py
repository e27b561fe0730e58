"""Training examples from a store of rendered scenes, each time through other cameras and sensors.

The shares and ranges are round values. They were checked by looking at examples, and not tuned.
"""

import math
from dataclasses import replace

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from ffx.geometry import Rig, TofSensor
from ffx.geometry.lens import pixel_grid
from ffx.geometry.numbers import NumpyArray
from ffx.image.pyramid import ImagePyramid
from ffx.models import Hints, Pair
from ffx.ops.fused.points import visible
from ffx.rendering import RenderedScene
from ffx.rendering.cameras import photograph
from ffx.rendering.depth_sensors import registered_depth, tof_distance, tof_samples, view_camera
from ffx.sim.variety import FREQUENCY_SETS_MHZ, random_exposure
from ffx.tof import decode
from ffx.training import augment
from ffx.training.example import Example, PhotoExample
from ffx.upsampling.learned import registered_hints

#: A ToF pixel of a lower confidence gives no hint, and a frame with fewer hints is not used.
_MIN_TOF_CONFIDENCE, _MIN_HINTS = 0.05, 30
#: How often the ToF's median bias is removed, as calibrating a floating lens removes it.
_UNBIASED_SHARE = 0.65
#: How often a pair without ToF is given its disparity range. Otherwise a coarse match finds one.
_KNOWN_RANGE_SHARE = 0.4
#: How often both images have black margins that no mask marks, as other rectifiers leave them.
_BLACK_MARGIN_SHARE = 0.1
#: The share of photos whose depth is a registered map, as a phone gives, and not a ToF camera's.
_REGISTERED_SHARE = 0.55
#: A photo's pixels to one of that map's.
_REGISTERED_FACTORS = 1, 1.5, 2, 2.5, 3.75, 4, 4, 5.25, 6, 7.5, 8, 8, 8, 12, 16
#: A photo has no label for what is further than this multiple of its median depth, such as the sky.
_MAX_RELATIVE_DEPTH = 20


def pair_example(scene: RenderedScene, with_tof: bool, random: Generator) -> Example:
    """A rectified pair. One that has no ToF is also mirrored, scaled and sheared at random."""
    lights = [scene.light["left"], scene.light["right"]]
    disparities = [scene.disparity("left"), scene.disparity("right")]
    hints = _tof_hints(scene, random) if with_tof else None
    if hints is None:
        lights, disparities = _reshaped(lights, disparities, random)
    else:
        if random.random() < _UNBIASED_SHARE:
            hints = replace(hints, disparity=hints.disparity / _bias(hints, disparities[0]))
        if random.random() < 0.7:  # a wide camera has fewer pixels across main's view
            scale = random.uniform(0.55, 1)
            small = cv2.resize(lights[1], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            lights[1] = cv2.resize(small, disparities[0].shape[::-1])
    if random.random() < 0.6:
        lights[1] = _misaligned(lights[1], random)

    left, right = photograph(lights, [np.nan_to_num(d) for d in disparities], random)
    label = torch.from_numpy(disparities[0])
    if random.random() < _BLACK_MARGIN_SHARE:
        in_left, in_right = (_warped_frame(label.shape, random) for _ in range(2))
        left, right = left * in_left[..., None], right * in_right[..., None]
        label = label.where(in_left, math.nan)
    seen = _window(right.shape[:2], 0.1, random) if random.random() < 0.15 else None
    masked = ImagePyramid(right if seen is None else right * seen[..., None], seen)
    low, high = np.nanpercentile(disparities[0][::4, ::4], [0.2, 99.8]).tolist()
    is_range_known = hints is not None or random.random() < _KNOWN_RANGE_SHARE
    span = (max(low - 4, -1), high + 4) if is_range_known else None
    return Example(Pair(left, masked, span), hints, label)


def photo_example(scene: RenderedScene, random: Generator) -> PhotoExample:
    """The left view alone, with a ToF camera's points or a small registered depth map."""
    disparity = scene.disparity("left")
    furthest = float(np.median(disparity[disparity > 0])) / _MAX_RELATIVE_DEPTH
    (photo,) = photograph([scene.light["left"]], [disparity], random)
    label = torch.from_numpy(np.where(disparity > furthest, disparity, np.nan))
    if random.random() >= _REGISTERED_SHARE and (hints := _tof_hints(scene, random)):
        # One photo cannot reveal a bias of the whole frame.
        return PhotoExample(ImagePyramid(photo), hints, label * _bias(hints, disparity))

    factor = random.choice(_REGISTERED_FACTORS)
    height, width = disparity.shape
    size = round(width / factor), round(height / factor)
    maps = registered_depth(1 / disparity.clip(furthest), size, random)
    depth, confidence = map(torch.from_numpy, maps)
    hints = registered_hints(depth, confidence, (height, width))
    return PhotoExample(ImagePyramid(photo), hints, label)


def _block_centres(shape: tuple[int, ...], factor: int) -> Tensor:
    return (pixel_grid(shape[0], shape[1], "cpu").flatten(0, 1) + 0.5) * factor - 0.5


def _window(shape: tuple[int, ...], max_border: float, random: Generator) -> Tensor:
    """A mask (H, W) without a random border, for a camera whose view is narrower than main's."""
    top, bottom, left, right = (random.uniform(0, max_border, 4) * np.repeat(shape, 2)).astype(int)
    mask = torch.zeros(shape, dtype=torch.bool)
    mask[top : shape[0] - bottom, left : shape[1] - right] = True
    return mask


def _warped_frame(shape: tuple[int, ...], random: Generator) -> Tensor:
    """A mask (H, W) with the tilted and bowed outline of a camera's image after rectification."""
    y, x = torch.meshgrid(*(torch.linspace(-1, 1, side) for side in shape), indexing="ij")
    scale = 1 + random.uniform(-0.03, 0.06) + random.normal(0, 0.02) * (x**2 + y**2)
    shift_x, shift_y, tilt = random.normal(0, 0.03, 3).tolist()
    return ((scale * x + tilt * y + shift_x).abs() < 1) & (
        (scale * y - tilt * x + shift_y).abs() < 1
    )


def _tof_hints(scene: RenderedScene, random: Generator) -> Hints | None:
    """Simulates a random ToF camera, decodes its samples and projects them into the left view."""
    factor = int(3 + 14 * random.random() ** 2)
    frequencies = 1e6 * np.array(FREQUENCY_SETS_MHZ[random.integers(len(FREQUENCY_SETS_MHZ))])
    steps = np.arange(4) * np.pi / 2
    sensor = TofSensor(frequencies, steps, np.zeros(len(frequencies)), 4095, phase_sign=1)
    main, camera = view_camera(scene, (0, 0)), view_camera(scene, scene.tof_position, factor)
    noise = torch.Generator().manual_seed(int(random.integers(2**31)))
    samples = tof_samples(
        scene, sensor, factor, random_exposure(random), noise, random.uniform(0.1, 1.1)
    )
    frame = decode(samples, Rig(main, None, camera, sensor))

    # The truth stands in for the pipeline's phase unwrapping by stereo, which reaches a few wraps.
    period = frame.unambiguous_range
    true = functional.avg_pool2d(tof_distance(scene, factor)[None], factor)[0]
    distance = frame.distance + period * ((true - frame.distance) / period).round().nan_to_num(
        0
    ).clamp(0, 4)
    usable = (frame.confidence > _MIN_TOF_CONFIDENCE) & (distance > 0)
    if random.random() < 0.15:
        usable &= _window(usable.shape, 0.3, random)
    inverse_depth = (1 / (distance * camera.rays()[..., 2])).where(usable, math.nan).flatten()
    parallax = scene.focal * torch.tensor(scene.tof_position) * inverse_depth[:, None]
    pose_sigma = factor * random.uniform(0, 0.12 if random.random() < 0.85 else 0.5)
    pose_error = torch.tensor(random.normal(0, pose_sigma, 2), dtype=torch.float32)
    xy = _block_centres(usable.shape, factor) + parallax + pose_error
    kept = visible(xy, inverse_depth, main.size, factor)
    if kept.sum() < _MIN_HINTS:
        return None
    disparity = scene.focal * scene.baseline * inverse_depth
    sigma = (disparity * (frame.sigma / distance).flatten()).nan_to_num(0, 0)
    return Hints(xy[kept], disparity[kept], sigma[kept], frame.confidence.flatten()[kept], factor)


def _bias(hints: Hints, disparity: NumpyArray) -> float:
    """The median ratio of the hints to the true disparity."""
    x, y = (hints.xy.numpy() + 0.5).astype(int).T
    true = disparity[y.clip(0, disparity.shape[0] - 1), x.clip(0, disparity.shape[1] - 1)]
    ratios = hints.disparity.numpy()[true > 0] / true[true > 0]
    return float(np.median(ratios)) if len(ratios) else 1.0


def _reshaped(
    lights: list[NumpyArray], disparities: list[NumpyArray], random: Generator
) -> tuple[list[NumpyArray], list[NumpyArray]]:
    """Shearing the right view adds a slope to every disparity, as a floor or a ceiling has."""
    if random.random() < 0.5:
        lights, disparities = (
            [view[:, ::-1].copy() for view in views[::-1]] for views in (lights, disparities)
        )
    if random.random() < 0.4:
        return lights, disparities
    full_size = np.array(disparities[0].shape[::-1])
    scales = np.exp(random.uniform(-0.12, 0.3) + random.uniform(-0.1, 0.1, 2))
    width, height = np.minimum(full_size * scales, full_size).astype(int).tolist()
    corner = random.random(2) * (full_size * scales - [width, height])
    shear = random.normal(0, 0.05) * (random.random() < 0.4)
    added = shear * np.arange(height) - min(shear * height, 0)
    left_warp = np.column_stack([np.diag(scales), -corner])
    right_warp = np.array([[1, -shear, -added[0]], [0, 1, 0]]) @ np.vstack([left_warp, [0, 0, 1]])

    new_lights, new_disparities = [], []
    for light, disparity, warp in zip(lights, disparities, (left_warp, right_warp), strict=True):
        new_lights.append(_warped(light, warp, (width, height)))
        nearest, linear = (
            cv2.warpAffine(disparity, warp, (width, height), flags=method, borderValue=(math.nan,))
            for method in (cv2.INTER_NEAREST, cv2.INTER_LINEAR)
        )
        resampled = augment.interpolate_within_surfaces(
            *map(torch.from_numpy, (linear, nearest))
        ).numpy()
        new_disparities.append((resampled * scales[0] + added[:, None]).astype(np.float32))
    return new_lights, new_disparities


def _misaligned(light: NumpyArray, random: Generator) -> NumpyArray:
    """Imperfect rectification: rows are shifted, tilted and stretched by a fraction of a pixel."""
    height, width = light.shape[:2]
    tilt, stretch, shift = random.normal(0, random.uniform(0, 0.35), 3)
    warp = np.array([[1, 0, 0], [tilt / width, 1 + stretch / height, shift - (tilt + stretch) / 2]])
    return _warped(light, warp, (width, height))


def _warped(light: NumpyArray, warp: NumpyArray, size: tuple[int, int]) -> NumpyArray:
    return cv2.warpAffine(
        light, warp, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
    ).clip(0)
