"""The self-check's cases for the fused ops."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ffx.ops.registry import REFERENCES
from ffx.selfcheck.compare import Case
from ffx.selfcheck.inputs import Inputs

_SOURCES = [0, 0, 0, 1, 0, 0, 1, 3, -11, 0, -1, 2, 0, 0, 9]
#: The share of values at which rounding may tip a choice or a z-buffer's cell.
_TIPPED = 0.002


def fused_cases(make: Inputs) -> Iterator[Case]:
    for family in (
        _descriptor_cases,
        _candidate_cases,
        _subpixel_cases,
        _support_cases,
        _point_cases,
        _track_cases,
        _map_cases,
    ):
        yield from family(make)


def _planes(make: Inputs, channels: int, scale: int = 1, short: int = 0) -> Tensor:
    """A batch of two, whose sides are `scale` times the inputs' less `short`."""
    return make.normal(2, channels, *(scale * side - short for side in make.shape))


def _disparities(make: Inputs, channels: int) -> Tensor:
    return 2 * make.surfaces() + 0.3 * _planes(make, channels)


def _descriptor_cases(make: Inputs) -> Iterator[Case]:
    features = _planes(make, 16)
    for image in ((255 * make.uniform(2, 3, *make.shape)).byte(), _planes(make, 2, 2)):
        yield Case("pad_blocks", (image,), tolerance=1e-6)
    for valid in (None, (_planes(make, 1, 4, 3) > -1).byte()):
        yield Case("normalise_descriptors", (features, valid, 4, 0.5), tolerance=1e-6)
    yield Case("instance_norm", (9 + features, 1e-3), tolerance=1e-4)
    scales = _planes(make, 16, 2, 1), features, features[..., ::2, ::2] + 1
    yield Case("stack_scales", scales, tolerance=1e-6)


def _candidate_cases(make: Inputs) -> Iterator[Case]:
    (height, width), unit = make.shape, torch.tensor([1, 0.4])

    def pair(step: int) -> list[Tensor]:
        return [make.normal(2, step * height, step * w, 16) / 4 for w in (width, width + 3)]

    slopes = _planes(make, 1) / 20, _planes(make, 1) / 20, 2
    volume = _planes(make, 6, 2, 1), torch.tensor([5.0, 2])
    for stride, extras in ((2, (None,) * 4 + (0, None, None)), (8, (*pair(1), *slopes, *volume))):
        maps = stride * _disparities(make, 2) / 2
        matching = maps, _SOURCES, unit, stride, *pair(stride // 2), *extras
        yield Case("match_candidates", matching, tolerance=1e-3, max_outliers=_TIPPED)
        candidates, cues = REFERENCES["match_candidates"](*matching)
        head = _planes(make, 5 + 5 + 2 + cues.shape[1] // 5 - 2 + 1)
        selecting = candidates, cues, head, _planes(make, 3), _SOURCES, 1.5
        yield Case("select_candidates", selecting, tolerance=1e-4, max_outliers=_TIPPED)


def _subpixel_cases(make: Inputs) -> Iterator[Case]:
    current, sgm = _disparities(make, 1), 8 + 4 * _planes(make, 2, 2)
    inputs = current, _planes(make, 1), sgm, _planes(make, 1, 2), _planes(make, 12)
    yield Case("subpixel_cues", inputs, tolerance=1e-5)
    selecting = current, sgm, _planes(make, 36), 3 * _planes(make, 32), torch.tensor([-0.7])
    yield Case("select_subpixels", selecting, tolerance=1e-4, max_outliers=_TIPPED)
    disparity, spread, error = REFERENCES["select_subpixels"](*selecting)
    terms = _planes(make, 1), make.normal(3), torch.tensor([1, 0.4])
    for short in (0, 1):
        size = (2 * side - short for side in make.shape)
        yield Case("unstack_with_errors", (disparity, error, spread, *terms, *size), tolerance=1e-5)


def _support_cases(make: Inputs) -> Iterator[Case]:
    (height, width), disparity = make.shape, _disparities(make, 1)
    head = _planes(make, 10) / 2 + 0.7
    fitting = disparity, head[:, :6], _planes(make, 3), 4
    # A variance is a small difference of large moments, so it shows the order of their sums.
    yield Case("fit_planes", fitting, tolerance=0.01, max_outliers=_TIPPED)
    coarse = disparity, _planes(make, 1), _planes(make, 6), _planes(make, 3)
    yield Case("upsample_planes", (*coarse, 2 * height - 1, 2 * width, 4), tolerance=1e-5)

    for count, align_corners in ((19, False), (1, True), (16, True)):
        yield Case("soft_argmin", (4 * _planes(make, 5), count, align_corners), tolerance=1e-4)

    features = _planes(make, 4) / 4, make.normal(2, 4, height, width + 5) / 4
    maps = torch.cat([_disparities(make, 2), make.uniform(2, 1, height, width)], 1)
    for has_right, count in (([1, 0], 4), ([1, 1], 9)):
        flags = torch.tensor(has_right, dtype=torch.uint8)
        matching = *features, head, maps, torch.tensor([6.0, 1]), flags, count
        yield Case("match_volume", matching, tolerance=1e-3, max_outliers=_TIPPED)


def _point_cases(make: Inputs) -> Iterator[Case]:
    (height, width), count = make.shape, min(2 * math.prod(make.shape), 5000)
    xy = make.with_holes((1.2 * make.uniform(count, 2) - 0.1) * torch.tensor([width, height]))
    distance, confidence = make.with_holes(1 + make.uniform(count)), make.uniform(count)
    rays = torch.cat([xy.T / 50, torch.ones(1, count)])
    view = torch.tensor([[50.0, 0, 0, 1], [0, 50, 0, -1], [0, 0, 1, 0]]), torch.tensor([6.0])
    projecting = distance, distance / 99, confidence, make.normal(3, 1) / 99, rays, *view
    yield Case(
        "project_points", (*projecting, width, height, 2.5), tolerance=1e-4, max_outliers=_TIPPED
    )
    keys = (4 * make.normal(count)).round()
    yield Case("rasterise", (xy, keys, make.normal(2, count), -(-height // 3), -(-width // 3), 3))
    coarse = make.with_holes(make.surfaces()[::2, ::2])
    yield Case("look_up_cells", (coarse, xy, 2))
    comparing = xy, 9 * make.uniform(count), confidence, coarse, 2, 1.5, 7.0, 3, 2
    yield Case("compare_hints", comparing, tolerance=1e-6)


def _track_cases(make: Inputs) -> Iterator[Case]:
    (height, width), source = make.shape, 255 * make.smooth()[..., 0]
    xy = 2 * make.with_holes(make.uniform(67, 2) * torch.tensor([width, height]))
    tracking = source, source.roll(1, 1) + 4 * make.uniform(), xy, xy + 0.7, 2
    yield Case("track_level", tracking, tolerance=4e-3, max_outliers=0.02)
    quality = make.with_holes(make.uniform(4, 67) * torch.tensor([[0.5], [0.2], [0.01], [0.1]]))
    quality[0] += 0.5
    for sigma in (None, make.uniform(67)):
        yield Case("whitening", (quality, sigma, 2), tolerance=2e-3)
    yield Case("median_shifts", (xy, make.normal(2, 67), quality, 2 * width, 2 * height))
    colours = (REFERENCES["shrink"](make.image(3), None, 1)[0] for _ in range(2))
    yield Case("exposure_gains", (*colours, xy, xy + 3, 2), tolerance=1e-6)


def _map_cases(make: Inputs) -> Iterator[Case]:
    matched, uniqueness = make.surfaces(), make.with_holes(make.uniform(), 0, 0.3)
    tof = make.with_holes(matched + make.normal(*make.shape)), make.uniform()
    yield Case("merge_tof", (matched, uniqueness, *tof, torch.tensor([0.1])), tolerance=1e-5)
    for cells in ((None, None), (tof[0][::4, ::4], uniqueness[::4, ::4])):
        yield Case("stack_maps", (matched, make.uniform(), *tof, *cells, 4))
    error = 5 * make.normal(*make.shape), 3 * make.uniform()
    for uncertainty in (None, torch.tensor([0.1])):
        yield Case("relative_probability", (matched, *error, uncertainty, 0.03), tolerance=1e-5)
    # Each plane of the evidence spans its test's threshold, and the second case is a cut.
    scales = torch.tensor([30, 99, 20, 1, 2, 0.8, 0.1, 1, 0.5])
    evidence = (make.smooth(9, grain=9) ** 3 * scales).permute(2, 0, 1)
    for used_tof, outlier_votes in ((True, 1), (False, 4)):
        planes = torch.cat([evidence[:-1], outlier_votes * evidence[-1:]])
        yield Case("judge_changes", (planes, used_tof), tolerance=2e-3, max_outliers=_TIPPED)
