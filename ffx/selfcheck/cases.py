"""Seeded inputs of any size, on which every kernel is compared with its PyTorch reference."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ffx.geometry import Camera, TofSensor
from ffx.geometry.camera import pinhole, rigid_transform
from ffx.layouts.rays import CONE, DIRECTION, RAY_COLUMNS, START, TOTAL_COLUMNS, UNIT
from ffx.ops.registry import REFERENCES
from ffx.selfcheck.compare import Case
from ffx.selfcheck.fused_cases import fused_cases
from ffx.selfcheck.inputs import Inputs
from ffx.sim import Atlas, TofExposure, clutter, raw_samples

_PRECISIONS = torch.float32, torch.float16, torch.bfloat16
#: Tensor cores round their inputs to TF32, which changes each by up to this fraction of itself.
_TF32_ROUNDING = 2**-11
#: What that can do to an MLP's values, as a fraction of their root mean square. Over four layers
#: and back, the largest error that the emulator showed is under half of this.
_TF32_NOISE = 30 * _TF32_ROUNDING
#: For results of about 1 that come from tensor cores, such as a colour or cuDNN's convolution.
_TF32_TOLERANCE = 0.02
#: How many candidates are drawn for each input that must stay clear of a threshold.
_SPARE_INPUTS = 16


def cases(height: int = 45, width: int = 83, seed: int = 0) -> Iterator[Case]:
    """Calls that take every op through each of its variants."""
    inputs = Inputs(height, width, seed)
    for family in (
        _image_cases,
        _lens_cases,
        _patch_cases,
        _sgm_cases,
        _tof_cases,
        _volume_cases,
        _sampling_cases,
        _blend_cases,
        _candidate_cases,
        _scan_cases,
        _scene_cases,
        _field_cases,
        _ray_cases,
        _triplet_cases,
        _cost_cases,
        _dense_cases,
        _temporal_cases,
        fused_cases,
    ):
        yield from family(inputs)


def _image_cases(make: Inputs) -> Iterator[Case]:
    for channels, factor, masked in (
        (1, 1, False),
        (3, 1, True),
        (3, 3, False),
        (4, 2, True),
        (3, 4, True),
        (1, 8, False),
    ):
        seen = make.uniform() > 0.05 / factor if masked else None
        yield Case("shrink", (make.image(channels), seen, factor), tolerance=1e-5)
    value, weight = make.with_holes(make.surfaces()), make.with_holes(make.uniform(), 0, 0.3)
    colour = REFERENCES["shrink"](make.image(3), None, 1)[0]
    for radius, spacing in ((1, 5), (2, 1)):
        yield Case(
            "guided_median",
            (value, weight, colour, radius, spacing, 40.0, 0.5),
            tolerance=1e-4,
            max_outliers=0.003,
        )
    yield Case(
        "drop_unsupported",
        (value, weight, colour, 2, 40.0, 0.5, 0.5),
        tolerance=0,
        max_outliers=0.002,
    )
    for factor in (2, 3):
        size = (factor * side - 1 for side in make.shape)
        yield Case(
            "enlarge", (value, weight, factor, 0.5, *size), tolerance=1e-4, max_outliers=0.001
        )


def _lens_cases(make: Inputs) -> Iterator[Case]:
    height, width = make.shape
    focal = 0.7 * max(make.shape)
    intrinsics = np.array([[focal, 0, width / 2], [0, 1.02 * focal, height / 2], [0, 0, 1]])
    rational = [0.3, -0.1, 2e-3, -1e-3, 0.02, 0.45, -0.05, 0.01, 1e-3, 0, -1e-3, 0, 0.01, -0.02]
    for model, distortion, channels, roll in (
        ("opencv", rational, 3, 0.02),
        ("opencv", rational[:5], 4, 1.5),
        ("fisheye", [0.05, -0.02, 0.01, -0.002], 1, -0.1),
    ):
        camera = Camera((width, height), intrinsics, np.array(distortion), model)
        view = intrinsics @ rigid_transform(np.array([0.03, -0.05, roll]), np.zeros(3))[:3, :3]
        lens, forward, backward = (
            torch.tensor(a, dtype=torch.float32)
            for a in (camera.packed_lens, view, np.linalg.inv(view))
        )
        yield Case("pixel_rays", (lens, camera.fisheye, 0.25, -0.5, height, width), tolerance=1e-5)
        image = make.image(channels)
        yield Case(
            "rectify", (image, lens, camera.fisheye, backward, height + 2, width + 3), tolerance=1
        )
        maps = make.surfaces(), make.uniform()
        yield Case(
            "unrectify",
            (*maps, lens, camera.fisheye, forward, 0.5, *make.shape),
            tolerance=1e-4,
            max_outliers=0.003,
        )


def _patch_cases(make: Inputs) -> Iterator[Case]:
    source = 255 * make.smooth()[..., 0]
    target = make.with_holes(
        0.8 * source.roll((1, -1), (0, 1)) + 4 * make.uniform(), fraction=0.0005
    )
    xy = make.with_holes(make.uniform(67, 2) * torch.tensor(make.shape[::-1]))
    yield Case("score_shifts", (source, target, xy, xy + 0.3, 3, 19), tolerance=1e-3)
    yield Case("track_patches", (source, target, xy, xy + 0.3), tolerance=2e-3, max_outliers=0.02)


def _sgm_cases(make: Inputs) -> Iterator[Case]:
    # Whole grey levels keep the gradient's rounding exact.
    grey = make.with_holes(make.image(1)[..., 0].float(), fraction=0.01)
    yield Case("census", (grey,))
    left = REFERENCES["census"](grey)
    other = REFERENCES["census"](grey + (20 * make.uniform()).floor())
    for count, paths, cell_bits in ((64, 8, 2), (128, 4, None), (192, 8, None), (512, 4, 1)):
        right = functional.pad(other, (count - 6, 5))
        cells = (-(-side >> (cell_bits or 0)) for side in make.shape)
        prior = None if cell_bits is None else (80 * make.uniform(*cells, count)).byte()
        yield Case("sgm", (left, right, prior, cell_bits or 0, paths, 20, 127, 3), tolerance=1e-6)
    hints = (
        make.with_holes(8 * make.surfaces()),
        1 + make.uniform(),
        make.with_holes(make.uniform()),
    )
    yield Case("hint_costs", (*hints, 64, 40.0), tolerance=1)
    yield Case(
        "fill_background", (make.surfaces(), (make.smooth(grain=12)[..., 0] - 0.5).relu(), 9)
    )


def _tof_cases(make: Inputs) -> Iterator[Case]:
    for megahertz, steps in (([100], 3), ([20, 100], 4), ([16, 120, 80], 3), ([30, 40, 70, 90], 5)):
        sensor = TofSensor(
            np.array(megahertz) * 1e6, (np.arange(steps) + 0.1) * 2 * math.pi / steps
        )
        exposure = TofExposure(signal=60, dead_share=0.01)
        raw = raw_samples(sensor, make.surfaces(), make.uniform(), exposure, make.generator)
        raw = make.with_holes(raw.float(), fraction=0.002) if steps == 3 else raw
        arguments = raw, torch.tensor(sensor.demodulation, dtype=torch.float32), 900.0
        yield Case("tof_demodulate", arguments, tolerance=1e-3, max_outliers=0.001)
        phasors = REFERENCES["tof_demodulate"](*arguments)[0]
        unwrapping = phasors, torch.tensor([8.0]), sensor.periods.tolist(), sensor.wraps, 0.05
        yield Case("tof_unwrap", unwrapping, tolerance=2e-3, max_outliers=0.005)
    yield Case(
        "tof_confidence",
        (make.with_holes(make.surfaces()), make.uniform() / 9, make.uniform(), 0.03),
        tolerance=1e-4,
    )


def _volume_cases(make: Inputs) -> Iterator[Case]:
    rows, width = min(make.shape[0], 3), make.shape[1]
    for dtype, levels, radius in zip(_PRECISIONS, (4, 6, 1), (4, 0, 9), strict=True):
        length = width + 2 ** (levels - 1)
        volume = make.normal(2, rows, width, length).to(dtype)
        yield Case("pool_volume", (volume, levels), tolerance=4 * torch.finfo(dtype).eps)
        columns = make.with_holes((length + 60) * make.uniform(2, rows, width) - 30)
        coarse = REFERENCES["pool_volume"](volume, levels)
        yield Case("look_up", (volume, coarse, columns, levels, radius), tolerance=1e-5)
        grad = make.normal(2, rows, width, levels * (2 * radius + 1))
        yield Case("look_up_backward", (columns, length, levels, radius, grad), tolerance=1e-5)
    volume = make.normal(2, rows, width, 7)
    points = make.with_holes(make.uniform(2, 300, 3) * torch.tensor([rows + 2, width + 2, 9]) - 1.5)
    yield Case("splat_points", (volume, points, make.uniform(2, 300)), tolerance=1e-4)
    yield Case("splat_points_backward", (points, make.uniform(2, 300), volume), tolerance=1e-4)


def _sampling_cases(make: Inputs) -> Iterator[Case]:
    rows, width = min(make.shape[0], 2), make.shape[1]
    variants = zip((torch.float32, *_PRECISIONS), (16, 48, 16, 32), (0, 1, 0, 2), strict=True)
    for dtype, channels, radius in variants:
        features = (make.normal(2, rows, side, channels).to(dtype) for side in (width, width + 3))
        columns = make.with_holes((width + 12) * make.uniform(2, 2, rows, width) - 5)
        arguments = *features, columns, radius
        yield Case("sample_correlation", arguments, tolerance=1e-4)
        grad = make.normal(2, 2 * (2 * radius + 1), rows, width)
        yield Case("sample_correlation_backward", (*arguments, grad), tolerance=1e-4)


def _blend_cases(make: Inputs) -> Iterator[Case]:
    for dtype in _PRECISIONS:
        arguments = make.normal(2, 9, *make.shape), (4 * make.normal(2, 36, *make.shape)).to(dtype)
        yield Case("softmax_blend", arguments, tolerance=1e-5)
        grad, rounding = make.normal(2, 4, *make.shape), torch.finfo(dtype).eps
        yield Case("softmax_blend_backward", (*arguments, grad), tolerance=max(rounding, 1e-5))


def _candidate_cases(make: Inputs) -> Iterator[Case]:
    sources = [0, 0, 0, 1, 0, 0, 0, -1, 2, 1, 3, -11, 0, 0, 40]
    maps, embedding, grad = (make.normal(2, count, *make.shape) for count in (2, 8, 5))
    yield Case("propose", (maps, sources), tolerance=1e-6)
    yield Case("unlikeness", (make.normal(2, 12, *make.shape),), tolerance=1e-5)
    yield Case("affinity", (embedding, maps, sources), tolerance=1e-5)
    yield Case("affinity_backward", (embedding, maps, sources, grad), tolerance=1e-5)
    height, width = make.shape
    features = (make.normal(2, 16, height, side) for side in (width, width + 5))
    yield Case(
        "best_match",
        (*features, torch.tensor([[-3.5, 9.2], [2, 30]])),
        tolerance=1e-3,
        max_outliers=0.001,
    )
    nearest = 4 * make.normal(2, 1, height, width + 2)
    yield Case(
        "occlusion",
        (4 * grad, nearest, torch.tensor([0.25, 1])),
        tolerance=1e-5,
        max_outliers=0.001,
    )
    for count in (5, 24, 29):
        arguments = *(3 * make.normal(2, 1, count, *make.shape)), 1.5
        yield Case("choose", arguments, tolerance=1e-4, max_outliers=0.001)
        yield Case(
            "choose_backward",
            (*arguments, make.normal(1, 1, *make.shape)),
            tolerance=1e-4,
            max_outliers=0.001,
        )


def _scan_cases(make: Inputs) -> Iterator[Case]:
    values, grad = make.normal(2, 2, 6, *make.shape)
    gates = (3 * make.normal(2, 2, *make.shape) + 2).sigmoid()
    yield Case("scan_columns", (values, gates), tolerance=1e-4)
    yield Case("scan_columns_backward", (values, gates, grad), tolerance=1e-3)


def _scene_cases(make: Inputs) -> Iterator[Case]:
    (height, width), atlas = make.shape, Atlas.generate(2)
    intrinsics = [[60 + width, 0, width / 2], [0, 60 + width, height / 2], [0, 0, 1]]
    for seed, model in enumerate(("opencv", "fisheye")):
        camera = Camera((width, height), np.array(intrinsics), np.array([0.05, 0, 0, 0]), model)
        scene = clutter(camera, 1, 3, np.random.default_rng(seed), atlas)
        yield Case("cast_rays", scene.ray_arguments(camera), tolerance=5e-3, max_outliers=0.005)


def _field_cases(make: Inputs) -> Iterator[Case]:
    count = min(math.prod(make.shape), 2500)
    points = make.with_holes(1.1 * make.uniform(4, count) - 0.05)
    points[3] *= 0.05
    for resolutions, entries in (([1], 16), ([4, 9, 33, 100, 517], 2048)):
        table, grad = make.normal(len(resolutions), entries, 4), make.normal(count, 4)
        grad = grad.repeat(1, len(resolutions))
        yield Case("hash_encode", (points, table, resolutions), tolerance=1e-3)
        yield Case("hash_encode_backward", (points, resolutions, entries, grad), tolerance=1e-3)
        yield Case(
            "hash_encode_slopes",
            (points, table, resolutions, grad),
            tolerance=0.02,
            max_outliers=0.002,
        )
        squares = make.with_holes(make.uniform(*table.shape[:2]), 0, 0.3)
        grad = make.with_holes(grad, fraction=1e-4)
        # A kernel may skip a point that has faded out, or multiply its NaN by zero. So none with
        # a NaN gradient fades.
        unfaded = points.clone()
        unfaded[3, grad.isnan().any(1)] = 0
        stepping = table, squares, unfaded, resolutions, grad, 0.1, 0.9, 0.5
        yield Case("step_table", stepping, tolerance=1e-3, max_outliers=0.001)
    for widths in ([16, 16], [64, 48, 64, 64, 32], [32, 64, 16]):
        weights = make.normal(_weight_count(widths)) / 6
        rows = min(count, 700)
        inputs = _clear_of_kinks(make.normal(_SPARE_INPUTS * rows, widths[0]), weights, widths)
        arguments = inputs[:rows], weights, widths
        yield Case("fused_mlp", arguments, noise=_TF32_NOISE)
        grad = make.normal(len(arguments[0]), widths[-1])
        yield Case("fused_mlp_backward", (*arguments, grad), noise=_TF32_NOISE)


def _clear_of_kinks(inputs: Tensor, weights: Tensor, widths: list[int]) -> Tensor:
    """The rows of an MLP's inputs, those first whose ReLUs are furthest from switching.

    The gradient jumps where a ReLU switches. Within rounding error of that point, two correct
    kernels can differ by a whole term, in every weight of the layers below.
    """
    margin = torch.full((len(inputs),), math.inf)
    for layers in range(1, len(widths) - 1):
        first = widths[: layers + 1]
        values = REFERENCES["fused_mlp"](inputs, weights[: _weight_count(first)], first)
        margin = margin.minimum(values.abs().amin(1) / values.square().mean(1).sqrt())
    return inputs[margin.argsort(descending=True, stable=True)]


def _weight_count(widths: list[int]) -> int:
    return sum(a * b for a, b in pairwise(widths))


def _clear_of_thresholds(rays: Tensor, occupied: Tensor, *field: Any) -> Tensor:
    """The rays, those first whose samples stay the same if rounding scales the field's logits."""
    table, resolutions, weights, *rest = field
    fainter, denser = (
        REFERENCES["march_rays"](rays, occupied, table * scale, resolutions, weights, *rest, 64)[0]
        for scale in (1 - _TF32_NOISE, 1 + _TF32_NOISE)
    )
    changes = ~fainter.isclose(denser, equal_nan=True).all(1)
    return rays[changes.byte().argsort(stable=True)]


def _ray_cases(make: Inputs) -> Iterator[Case]:
    height, width = make.shape
    # Only a large size gets enough rays for several groups, since the reference is slow.
    count = 2 * height * (height > 100) + min(width, 21)
    rays = make.normal(_SPARE_INPUTS * count, RAY_COLUMNS)
    rays[:, DIRECTION] = functional.normalize(rays[:, DIRECTION])
    rays[:, START], rays[:, CONE], rays[:, UNIT] = -1 - make.uniform(len(rays)), 0.2, 1.5
    occupied = (make.uniform(32, 32, 4) * 256).byte().view(torch.int32)
    field = 3 * make.normal(4, 512, 4), [2, 5, 11, 23], make.normal(1024) / 4, [16, 32, 16]
    scene = occupied, *field, 0.05, -1.0
    rays = _clear_of_thresholds(rays, *scene)[:count]
    tracing = rays, *scene
    yield Case("render_rays", tracing, tolerance=_TF32_TOLERANCE, max_outliers=0.03)
    yield Case("march_rays", (*tracing, 9), tolerance=1e-5, max_outliers=0.03)

    counts = (30 * make.uniform(count)).int() + (torch.arange(count) == 0)
    ends, total = counts.cumsum(0).int(), int(counts.sum())
    marched = (3 * make.uniform(count, 30) - 2.1).sort().values
    yield Case("place_samples", (rays, marched, ends, total), tolerance=1e-5)
    positions = REFERENCES["place_samples"](rays, marched, ends, total)[1]
    arguments = 2 * make.normal(total, 16), positions, rays, ends, 0.05
    yield Case("composite", arguments, tolerance=1e-4)
    yield Case(
        "composite_backward", (*arguments, make.normal(count, TOTAL_COLUMNS)), tolerance=1e-4
    )


def _triplet_cases(make: Inputs) -> Iterator[Case]:
    views = [torch.stack([make.smooth(3), make.smooth(3)]).permute(0, 3, 1, 2) for _ in range(3)]
    disparity = make.with_holes(9 * make.uniform(2, 1, *make.shape) - 2)
    for use_left in (True, False):
        yield Case(
            "triplet_error", (*views, disparity, use_left), tolerance=1e-3, max_outliers=0.002
        )
        _, side, slopes = REFERENCES["triplet_error"](*views, disparity, use_left)
        grad = make.normal(2, 1, *make.shape)
        yield Case(
            "triplet_error_backward",
            (*views, disparity, side, slopes, grad),
            tolerance=1e-4,
            max_outliers=0.001,
        )


def _cost_cases(make: Inputs) -> Iterator[Case]:
    shape = min(make.shape[0], 3), make.shape[1]
    features = make.normal(2, 2, 6, *shape)
    uniform = (torch.arange(4)[:, None, None] - 1).expand(2, 4, *shape).int()
    scattered = (12 * make.normal(2, 4, *shape)).int()
    for shifts, groups, mask_left in (
        (uniform, 0, True),
        (scattered, 0, False),
        (uniform, 2, False),
        (scattered, 3, False),
    ):
        arguments = *features, shifts, groups, mask_left
        yield Case("cost_volume", arguments, tolerance=1e-5)
        yield Case(
            "cost_volume_backward",
            (*arguments, make.normal(2, groups or 12, 4, *shape)),
            tolerance=1e-4,
        )


def _dense_cases(make: Inputs) -> Iterator[Case]:
    for channels, outputs, side, stride, padding, dilation, halving in (
        ((5, 2), 11, 3, 1, 1, 1, 1),
        ((3,), 4, 3, 1, 2, 1, 2),
        ((4, 1, 9), 17, 1, 1, 0, 1, 2),
        ((6,), 8, 3, 2, 1, 1, None),
        ((140,), 3, 3, 1, 2, 2, 1),
        ((1,), 9, 3, 1, 3, 2, 2),
        ((7,), 5, 3, 1, 3, 3, 1),
    ):
        parts = [make.normal(2, count, *make.shape) for count in channels]
        weight = make.normal(outputs, sum(channels), side, side) / side / math.sqrt(sum(channels))
        growth = 2 * padding - dilation * (side - 1)
        sides = (-(-(n + growth) // (stride * (halving or 1))) for n in make.shape)
        extras = (
            (make.normal(outputs), make.normal(2, outputs, *sides)) if halving else (None, None)
        )
        options = stride, padding, dilation, halving == 1, outputs > 4
        yield Case("convolve", (parts, weight, *extras, *options), tolerance=_TF32_TOLERANCE)
    for dilation in (1, 2):
        planes, grad = make.normal(2, 7, *make.shape), make.normal(2, 5, *make.shape)
        yield Case("convolve_backward", (planes, grad, dilation, dilation), noise=_TF32_NOISE)
    for stride in (1, 2):
        slices, weight = make.normal(3, 4, *make.shape), make.normal(5, 12, 3, 3) / 10
        addend = make.normal(3, 5, *make.shape)[::stride, :, ::stride, ::stride]
        layer = slices, weight, make.normal(5), addend, stride, stride == 1
        yield Case("convolve_volume", layer, tolerance=_TF32_TOLERANCE)
    root = make.normal(min(make.shape[1], 15), 40).double()
    yield Case("invert_positive", (root @ root.T,), tolerance=1e-10)


def _temporal_cases(make: Inputs) -> Iterator[Case]:
    height, width = make.shape
    depth, confidence = make.surfaces(), make.uniform()
    colour = REFERENCES["shrink"](make.image(3), None, 1)[0]
    history = make.uniform(6, height, width)
    history[0] = make.with_holes((1 + 0.02 * make.normal(height, width)) / depth)
    history[1] = make.with_holes(8 * history[1], 0)
    history[3:5] = make.with_holes(history[3:5] / 50, 0)
    measured = make.with_holes(depth), confidence
    motion = rigid_transform(np.array([0.01, -0.02, 0.03]), np.array([0.02, 0.01, -0.03]))
    before_from_now = torch.tensor(motion[:3], dtype=torch.float32)
    for model, stride, count in (("opencv", 1, 67), ("fisheye", 3, 256)):
        size, focal = (stride * width, stride * height), stride * max(make.shape)
        cameras = (
            Camera(
                size,
                pinhole(focal, focal, size[0] / 2 + shift, size[1] / 2),
                np.full(4, 0.05),
                model,
            )
            for shift in (0, 0.3)
        )
        lens, lens_before = (torch.tensor(c.packed_lens, dtype=torch.float32) for c in cameras)
        fisheye, gains = model == "fisheye", 0.9 + 0.2 * make.uniform(3)
        views = colour, lens, history, colour.roll(1, 1), lens_before
        warping = *measured, *views, fisheye, stride, before_from_now, gains
        yield Case("warp_history", warping, tolerance=5e-3, max_outliers=0.005)

        xy, z = make.uniform(2, count) * torch.tensor(size)[:, None], 1 + 3 * make.uniform(count)
        flow = 0.02 * focal * (1 / z + make.with_holes(0.01 * make.normal(2, count), 1, 0.1))
        whitening = (0.5 + make.uniform(3, count)) * 300 / focal
        start = 0.01 * make.normal(6) if fisheye else None
        tracks = xy, make.with_holes(z), make.with_holes(xy + flow), whitening
        yield Case("fit_motion", (*tracks, lens, lens, fisheye, start), tolerance=5e-3)

        samples = measured[0][::stride, ::stride]
        ratio, change = 1 + 0.03 * make.normal(2, *samples.shape)
        spreading = *measured, samples, ratio, change - 1, stride
        yield Case("spread_correction", spreading, tolerance=1e-4, max_outliers=0.002)
    limits = make.with_holes(6 * make.uniform(2, -(-height // 4), -(-width // 4)), 0, 0.2)
    updating = *measured, history.nan_to_num(0), limits
    yield Case("update_history", updating, tolerance=1e-4, max_outliers=0.002)
