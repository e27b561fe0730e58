"""The self-check's cases for the networks' fused steps."""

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
    for family in (_descriptor_cases, _candidate_cases, _subpixel_cases, _support_cases):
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
    span = disparity.amin((1, 2, 3)), disparity.amax((1, 2, 3))
    fitting = disparity, *span, head[:, :6], _planes(make, 3), 4
    # A variance is a small difference of large moments, so it shows the order of their sums.
    yield Case("fit_planes", fitting, tolerance=0.01, max_outliers=_TIPPED)
    coarse = disparity, _planes(make, 1), _planes(make, 6), _planes(make, 3)
    yield Case("upsample_planes", (*coarse, 2 * height - 1, 2 * width, 4), tolerance=1e-5)

    features = _planes(make, 4) / 4, make.normal(2, 4, height, width + 5) / 4
    maps = torch.cat([_disparities(make, 2), make.uniform(2, 1, height, width)], 1)
    for has_right, count in (([1, 0], 4), ([1, 1], 9)):
        flags = torch.tensor(has_right, dtype=torch.uint8)
        matching = *features, head, maps, torch.tensor([6.0, 1]), flags, count
        yield Case("match_volume", matching, tolerance=1e-3, max_outliers=_TIPPED)
