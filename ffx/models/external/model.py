"""`External`, the stereo model: it fits a pair to a network, and completes the network's result."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ffx.core.files import PathLike, naming
from ffx.models.external.completion import on_pair
from ffx.models.external.convention import Convention
from ffx.models.external.network import Network, Output, is_confidence, run
from ffx.models.external.onnx_network import OnnxNetwork
from ffx.models.external.probe import DisparityLimit, find_convention
from ffx.models.external.torch_network import torch_networks
from ffx.models.interface import Hints, Match, Pair
from ffx.models.late_fusion import fuse_tof, match_confidence
from ffx.models.padding import (
    needed_range,
    shift_right_view,
    stacked_images,
)
from ffx.models.semi_global import find_range

#: A range may reach this many pixels below zero without a shift. `Fuser` pads its ranges so far.
_NEGATIVE_MARGIN = 1


class External:
    """Any stereo network as a model: ffx sizes its images, and adds a confidence and ToF.

    On its first call, it runs the network on a few small pairs of known disparity to find its
    `Convention`. Make it once and keep it, so that this is done only once.

    Args:
        network: an ONNX file, or a `torch.nn.Module` or function that takes a left and a right
            image as (1, 3, H, W) tensors. A module runs on its own device and in its own type.
        convention: what you know of it, as a `Convention` or its text. With both `levels` and
            `scale`, it is run even if it does not find the known disparities.
        iters: the value for a module's argument `iters`.

    Attributes:
        convention: as it was given, and after the first call as it was found.

    Raises:
        ValueError: if the file is not a stereo network, or an option is malformed.
        ImportError: for an ONNX file, if the extra `onnx` is not installed.

    Examples:
        This stand-in for a network takes images from 0 to 1, and gives optical flow.

        >>> import torch
        >>> from ffx.models import External, Pair, Sgm
        >>> def flow(left, right):
        ...     return -Sgm()(Pair(left[0], right[0], (0, 63))).disparity
        >>> model = External(flow, "levels=0..1,size=96x48")
        >>> left = torch.rand(48, 96, generator=torch.Generator().manual_seed(0))
        >>> round(float(model(Pair(left, left.roll(-5, 1))).disparity.median()))
        5
        >>> model.convention.scale
        -1
    """

    def __init__(
        self,
        network: PathLike | Callable[..., Any],
        convention: Convention | str | None = None,
        iters: int | None = None,
    ) -> None:
        if not isinstance(convention, Convention):
            convention = Convention.parse(convention or "")
        self._candidates: Sequence[Network]
        if isinstance(network, str | os.PathLike):
            if iters is not None:
                raise ValueError("iters cannot be set for an ONNX file, whose export fixed them")
            self._candidates = [OnnxNetwork(network)]
        else:
            self._candidates = torch_networks(network, iters)
        self.convention, self._name = convention, self._candidates[0].name
        with naming(self._name):
            _check_stated(self._candidates[0], convention)
        self._probed: tuple[Network, DisparityLimit] | None = None

    @torch.no_grad()
    def __call__(self, pair: Pair, hints: Hints | None = None) -> Match:
        """Matches a rectified pair.

        Args:
            pair: The rectified images.
            hints: ToF points in the left image, if there are any.

        Returns:
            The left image's disparity in pixels and its confidence from 0 to 1, both (H, W).

        Raises:
            ValueError: If the network fails, or no convention makes it find a known disparity.
        """
        with naming(self._name):
            if self._probed is None:
                network, self.convention = find_convention(self._candidates, self.convention, pair)
                self._probed = network, DisparityLimit(network, self.convention)
            return self._match(pair, hints, *self._probed)

    def _match(
        self, pair: Pair, hints: Hints | None, network: Network, limit: DisparityLimit
    ) -> Match:
        convention = self.convention
        # A few wrong ToF points can widen the range a lot, so then the images alone decide.
        shrink, shift = _fit_range(pair.with_range(None) if hints else pair, convention, limit)
        # The pyramid's box filter does the bulk of the shrinking, in less memory.
        width, height = convention.size or (pair.width, pair.height)
        factor = int(max(shrink, min(pair.width / width, pair.height / height)))
        shift = math.ceil(shift / factor)
        images = shift_right_view(stacked_images(pair, factor), shift)
        outputs = run(network, images, convention, max(shrink / factor, 1))
        if convention.output not in outputs:
            raise ValueError(f"it gave no map {convention.output!r} for this pair")
        output, own = outputs[convention.output], _confidence_output(outputs)
        disparity, weight = on_pair(pair, factor, output, output.factor(convention), own)
        disparity -= shift * factor
        if hints:
            return fuse_tof(pair, Match(disparity, weight), hints, factor / output.zoom[0])
        return Match(disparity, weight if own else (weight > 0) * match_confidence(pair, disparity))


def _check_stated(network: Network, stated: Convention) -> None:
    if network.takes_bytes and stated.levels not in (None, "0..255"):
        raise ValueError(f"its input is uint8, so its levels are 0..255 and not {stated.levels}")
    if network.size and stated.size not in (None, network.size):
        raise ValueError("it takes only {}×{} images, so leave out size".format(*network.size))


def _fit_range(pair: Pair, convention: Convention, limit: DisparityLimit) -> tuple[float, float]:
    """By how much to shrink a pair, and what to add to its disparities, to suit the network."""
    if convention.size:
        shrink, own_shrink = 1, max(pair.width / convention.size[0], 1)
    else:
        shrink = own_shrink = pair.left_pyramid.factor_within(convention.most_pixels)
    low, high = pair.disparity_range or find_range(pair) or (0, 0)
    largest = limit.below((high - min(low, 0)) / own_shrink, pair.left.device)
    reach = largest * own_shrink
    low, high = pair.disparity_range or needed_range(pair, min(reach, pair.width))
    shift = -low if low < -_NEGATIVE_MARGIN else 0
    if high + shift <= reach:
        return shrink, shift
    # A shift costs no resolution, so the pair is shrunk only if its range is still too wide.
    return ((high - low) / largest if high - low > reach else shrink), -low


def _confidence_output(outputs: dict[str, Output]) -> Output | None:
    """The network's own confidence, if an output has such a name and lies from 0 to 1."""
    for name, output in outputs.items():
        if is_confidence(name) and ((output.values >= 0) & (output.values <= 1)).all():
            return output
    return None
