"""Finds a network's convention by running it on pairs whose disparity is known."""

import bisect
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ffx.models.external.convention import LEVELS, Convention, Scale
from ffx.models.external.known_pairs import KnownPair, layered_pair, matched_pair, wall_pair
from ffx.models.external.network import Network, Output, is_confidence, run
from ffx.models.interface import Pair

#: The multiples that are tried in turn. RAFT-Stereo, IGEV and FoundationStereo need the first, and
#: the last also suits the 14-pixel patches of vision transformers.
_MULTIPLES = 32, 64, 128, 224
#: The probe's (width, height). Both are odd multiples of 32, so a need for more shows.
_SIZE = 352, 288
#: OpenCV's matchers give sixteenths of a pixel.
_FIXED_POINT_SCALE = 1 / 16
#: The limits of disparity that are told apart, in pixels. A wall two pixels short of each tests it.
_LIMITS = (
    *range(16, 64, 8),
    *range(64, 128, 16),
    *range(128, 256, 32),
    *range(256, 512, 64),
    512,
    768,
    1024,
)
_LIMIT_MARGIN = 2

# The rest are round values; none is derived or taken from a paper.
#: A network passes if it answers at this share of the known pixels, and this share of its answers
#: are right. A constant is right at under a third of the probe's.
_MIN_ANSWERED_SHARE, _MIN_RIGHT_SHARE = 0.2, 0.5
#: The network may add up to this many tolerances to all disparities, and still pass.
_MAX_BIAS = 2
#: Two outputs, or two kinds of input levels, are equally good if the worse one's error is within
#: this factor of the better one's. The last of a network's iterations is not always its best, but
#: wrong levels may raise the error by only 3%.
_OUTPUT_TIE, _LEVELS_TIE = 1.2, 1.01
#: Errors below this many tolerances are all as good.
_NEGLIGIBLE_ERROR = 0.02
#: The user's pair can stand in for the probe if the disparity of this share of it is known.
_MIN_KNOWN_SHARE = 0.1
#: The wall's disparity is at most this share of its image's width.
_MAX_WALL_SHARE = 0.5


class _Reading(NamedTuple):
    """One way to read a network's outputs, and how it did.

    Attributes:
        error: the mean over the known pixels, in tolerances, with each pixel's cut off at 1.
    """

    convention: Convention
    error: float
    passed: bool


def find_convention(
    networks: Sequence[Network], stated: Convention, pair: Pair
) -> tuple[Network, Convention]:
    """Fills in all of a convention but `max_disparity`.

    Args:
        networks: the ways in which the network may take its images.
        pair: the first that it is to match, which is the last probe if it fails the others.

    Raises:
        ValueError: if the network cannot be run, or if no convention makes it find the disparity.
    """
    network, sized, probe, outputs = _first_that_runs(networks, stated, pair)
    if stated.output and stated.output not in outputs:
        raise ValueError(f"it has no output {stated.output!r}; its maps are {', '.join(outputs)}")
    all_levels = (
        [stated.levels] if stated.levels else [*LEVELS][: 1 if network.takes_bytes else None]
    )
    conventions = [replace(sized, levels=levels) for levels in all_levels]

    def read(known: KnownPair, convention: Convention) -> list[_Reading]:
        is_done = known is probe and convention is conventions[0]
        maps = outputs if is_done else _run_or_nothing(network, known, convention)
        return [*_readings(maps, known, convention)]

    for known in _probes(probe, pair, stated):
        by_levels = [read(known, convention) for convention in conventions]
        if best := _best([_best(own, _OUTPUT_TIE) for own in by_levels], _LEVELS_TIE):
            return network, best.convention
        if stated.scale and len(conventions) == 1:
            # The user vouches for the output, as for a network that is still untrained.
            return network, by_levels[0][0].convention
    raise ValueError(
        f"none of its outputs ({', '.join(outputs)}) is the disparity of a test pair, with input "
        f"levels of {' or '.join(all_levels)}. Check that its weights are loaded, and that it "
        "gives disparity and not depth. To run it unchecked, state its levels and scale, as in "
        "--convention levels=0..255,scale=1 or External(network, Convention(...))"
    )


def _probes(first: KnownPair, pair: Pair, stated: Convention) -> Iterator[KnownPair]:
    """The faint probe, and then others for a network that was trained on unlike scenes."""
    yield first
    height, width = first.disparity.shape
    yield layered_pair((width, height), bold=True).to(pair.left.device)
    own = matched_pair(pair, pair.left_pyramid.factor_within(stated.most_pixels))
    if own.disparity.isfinite().float().mean() >= _MIN_KNOWN_SHARE:
        yield own


def _first_that_runs(
    networks: Sequence[Network], stated: Convention, pair: Pair
) -> tuple[Network, Convention, KnownPair, dict[str, Output]]:
    """The first way to call the network that raises no error, with the probe and its outputs."""
    if size := networks[0].size or stated.size:
        sizings = [replace(stated, size=size)]
    elif stated.multiple:
        sizings = [stated]
    else:
        sizings = [replace(stated, multiple=multiple) for multiple in _MULTIPLES]
        # A traced network takes only the size that it was traced at, which is likely the pair's.
        if pair.width * pair.height <= stated.most_pixels:
            sizings.append(replace(stated, size=(pair.width, pair.height)))
    errors = []
    for sized in sizings:
        probe = layered_pair(sized.size or _SIZE).to(pair.left.device)
        for network in networks:
            try:
                return network, sized, probe, run(network, probe.images, sized)
            except ValueError as error:
                errors.append(error)
    advice = "" if size else ". If it takes only one size, state it as the convention size=WxH"
    raise ValueError(f"{errors[0]}{advice}") from errors[0].__cause__


def _run_or_nothing(network: Network, pair: KnownPair, convention: Convention) -> dict[str, Output]:
    """A network may well refuse levels that are not its own, or a pair that it cannot match."""
    try:
        return run(network, pair.images, convention)
    except ValueError:
        return {}


def _readings(
    outputs: dict[str, Output], pair: KnownPair, convention: Convention
) -> Iterator[_Reading]:
    """Scores each output at each scale. The finest and latest come first, as the likely result."""
    names = [name for name in reversed(outputs) if not is_confidence(name)] or [*outputs]
    if convention.output:
        names = [convention.output] if convention.output in outputs else []
    for name in sorted(names, key=lambda name: outputs[name].stride):
        output, scales = outputs[name], [convention.scale]
        if convention.scale is None:
            unusual: list[Scale] = [output.stride, -output.stride, _FIXED_POINT_SCALE, "width"]
            scales = [1, -1] if pair.may_be_flat else [*dict.fromkeys([1, -1, *unusual])]
        values = output.resampled(pair.disparity.shape)
        for scale in scales:
            read = replace(convention, output=name, scale=scale)
            yield _Reading(read, *_score(output.factor(read) * values, pair))


def _score(disparity: Tensor, pair: KnownPair) -> tuple[float, bool]:
    """A reading's error, and whether it passes."""
    known = pair.disparity.isfinite()
    disparity, error = disparity[known], (disparity - pair.disparity)[known] / pair.tolerance
    # Classical matchers mark the pixels that they leave out with zero or less.
    answers = error[disparity.isfinite() & (disparity > 0)]
    if len(answers) <= _MIN_ANSWERED_SHARE * len(error):
        return 1, False
    unbiased = answers - answers.median().clamp(-_MAX_BIAS, _MAX_BIAS) * (not pair.may_be_flat)
    passed = (unbiased.abs() <= 1).float().mean() >= _MIN_RIGHT_SHARE
    return float(error.abs().nan_to_num(1).clamp_max(1).mean()), bool(passed)


def _best(readings: Sequence[_Reading | None], tie: float) -> _Reading | None:
    """Of the readings that passed, the first that is as good as any."""
    passed = [reading for reading in readings if reading and reading.passed]
    limit = max(tie * min((reading.error for reading in passed), default=0), _NEGLIGIBLE_ERROR)
    return next((reading for reading in passed if reading.error <= limit), None)


class DisparityLimit:
    """Finds the largest disparity that a network follows, as far as pairs have needed to know."""

    def __init__(self, network: Network, convention: Convention) -> None:
        self._network, self._convention = network, convention
        self._follows: dict[int, bool] = {}

    def below(self, needed: float, device: torch.device) -> float:
        """The network's limit in pixels of its input; infinity if it reaches `needed`."""
        if self._convention.max_disparity:
            return self._convention.max_disparity
        widest = _MAX_WALL_SHARE * self._convention.size[0] if self._convention.size else math.inf
        limits = [n for n in _LIMITS[: bisect.bisect_left(_LIMITS, needed) + 1] if n <= widest]
        if not limits or self._reaches(limits[-1], device):
            return math.inf
        first_missed = bisect.bisect(limits, False, key=lambda n: not self._reaches(n, device))
        # Nothing can be learned about a network that follows no wall at all.
        return limits[first_missed - 1] - 1 if first_missed else math.inf

    def _reaches(self, limit: int, device: torch.device) -> bool:
        if limit not in self._follows:
            convention = self._convention
            size = convention.size or (max(_SIZE[0], round(limit / _MAX_WALL_SHARE)), _SIZE[1])
            wall = wall_pair(size, limit - _LIMIT_MARGIN).to(device)
            readings = _readings(_run_or_nothing(self._network, wall, convention), wall, convention)
            self._follows[limit] = any(reading.passed for reading in readings)
        return self._follows[limit]
