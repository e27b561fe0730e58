"""`Lite`, the stereo model: SGM, then the network, then two checks on its result."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Generic

import torch

from ffx.core.files import PathLike
from ffx.layouts.subpixels import unstack_subpixels
from ffx.models.interface import Hints, Match, Pair
from ffx.models.lite.evidence import FILTERED_SGM, gather_evidence
from ffx.models.lite.guards import contradicts_tof, evidence_density
from ffx.models.lite.network import LiteNetwork
from ffx.models.sgm import Estimate, Sgm
from ffx.models.weights import DeviceCopies, Network, load_state, read_weights

SHIPPED_WEIGHTS = Path(__file__).with_name("lite.safetensors")


def load_network(weights: PathLike | None) -> LiteNetwork:
    """Loads a weights file, or by default the one that comes with ffx."""
    path = weights or SHIPPED_WEIGHTS
    return load_state(LiteNetwork, read_weights(path, "lite"), path)


class NetworkOnSgm(ABC, Generic[Network]):
    """A stereo model whose network starts from semi-global matching (SGM)."""

    replayable = True

    def __init__(self, network: Network, most_pixels: int) -> None:
        if most_pixels < 1:
            raise ValueError(f"most_pixels must be positive, got {most_pixels}")
        self.network, self.most_pixels = DeviceCopies(network), most_pixels

    def estimate(self, pair: Pair, hints: Hints | None) -> Estimate:
        """Runs the semi-global matching that the network starts from.

        Args:
            pair: The rectified images.
            hints: ToF points in the left image, if there are any.

        Returns:
            SGM's raw and filtered matches, on the images shrunk to at most `most_pixels`.

        Examples:
            >>> import torch
            >>> from ffx.models import Lite, Pair
            >>> image = torch.zeros((48, 96, 3), dtype=torch.uint8)
            >>> estimate = Lite(most_pixels=2000).estimate(Pair(image, image, (0, 15)), None)
            >>> estimate.factor, tuple(estimate.match.disparity.shape)
            (2, (24, 48))
        """
        return Sgm(paths=4).estimate(pair, hints, pair.left_pyramid.factor_within(self.most_pixels))

    @abstractmethod
    def __call__(self, pair: Pair, hints: Hints | None = None) -> Match: ...


class Lite(NetworkOnSgm[LiteNetwork]):
    """The quicker network: it refines semi-global matching (SGM) and ToF, and fits no planes.

    Args:
        weights: A file that `ffx train` wrote, or a network. The default is the file that comes
            with ffx.
        most_pixels: The largest pair, in pixels, that is matched at its own size. A larger one is
            shrunk by a whole factor, and its result is upsampled along the left image's edges.

    Raises:
        ValueError: If the file does not hold weights for `lite`, or `most_pixels` is under 1.

    Examples:
        >>> import torch
        >>> from ffx.models import Lite, Pair
        >>> random = torch.Generator().manual_seed(0)
        >>> left = torch.randint(256, (48, 96, 3), generator=random, dtype=torch.uint8)
        >>> match = Lite()(Pair(left, left.roll(-5, 1), disparity_range=(0, 15)))
        >>> round(float(match.disparity.median()))
        5
    """

    def __init__(
        self, weights: PathLike | LiteNetwork | None = None, most_pixels: int = 1_700_000
    ) -> None:
        network = weights if isinstance(weights, LiteNetwork) else load_network(weights)
        super().__init__(network, most_pixels)

    @torch.no_grad()
    def __call__(self, pair: Pair, hints: Hints | None = None) -> Match:
        """Matches a rectified pair.

        Args:
            pair: The rectified images.
            hints: ToF points in the left image, if there are any.

        Returns:
            The left image's disparity in pixels and its confidence from 0 to 1, both (H, W).
        """
        estimate = self.estimate(pair, hints)
        evidence = gather_evidence(pair, estimate).padded_to_even()
        device = evidence.left.device
        with torch.autocast(device.type, enabled=False):
            final = self.network.on(device)(evidence)[-1]

        disparity = unstack_subpixels(final.disparity).mul_(evidence.unit)
        confidence = evidence_density(evidence).div_(unstack_subpixels(final.uncertainty).add_(1))
        if hints:
            rejected = contradicts_tof(disparity, evidence)
            disparity = torch.where(rejected, evidence.disparities[:, FILTERED_SGM], disparity)

        return estimate.replaced(disparity, confidence).enlarged(pair.left_pyramid)
