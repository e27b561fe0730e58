"""`Planar`, the stereo model: SGM, and then the network."""

import torch

from ffx.core.files import PathLike
from ffx.models.interface import Hints, Match, Pair
from ffx.models.lite.evidence import gather_evidence
from ffx.models.lite.layers import unstack_subpixels
from ffx.models.lite.model import NetworkOnSgm
from ffx.models.planar.network import PlanarNetwork
from ffx.models.weights import load_state, read_weights

#: Confidence is the probability that the error is within so many disparity units.
CONFIDENCE_TOLERANCE = 2.0


def load_network(weights: PathLike) -> PlanarNetwork:
    return load_state(PlanarNetwork, read_weights(weights, "planar"), weights)


class Planar(NetworkOnSgm[PlanarNetwork]):
    """A network that refines semi-global matching (SGM) and ToF with slanted planes.

    Its confidence is the probability that the disparity is within 2 pixels of the truth. Where ToF
    shows that the typical disparity is under 40 pixels, the tolerance is 5% of that instead.

    Args:
        weights: A file that `ffx train planar` wrote, or a network.
        most_pixels: The largest pair, in pixels, that is matched at its own size. A larger one is
            shrunk by a whole factor, which multiplies the tolerance in pixels, and its result is
            upsampled along the left image's edges.

    Raises:
        ValueError: If the file does not hold weights for `planar`, or `most_pixels` is under 1.

    Examples:
        >>> import torch
        >>> from ffx.models import Pair, Planar
        >>> from ffx.models.planar.network import PlanarNetwork
        >>> left = torch.zeros((48, 96, 3), dtype=torch.uint8)
        >>> Planar(PlanarNetwork())(Pair(left, left, (0, 15))).disparity.shape
        torch.Size([48, 96])
    """

    def __init__(
        self, weights: PathLike | PlanarNetwork | None, most_pixels: int = 1_700_000
    ) -> None:
        if weights is None:
            raise ValueError(
                "planar needs a weights file: give --weights one that `ffx train planar` wrote"
            )
        network = weights if isinstance(weights, PlanarNetwork) else load_network(weights)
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
        network = self.network.on(evidence.left.device)
        with torch.autocast(evidence.left.device.type, enabled=False):
            output = network(evidence, estimate.disparity_count)
        disparity = output.predictions[-1].disparity.mul_(evidence.unit)
        confidence = output.error.logit_within(
            disparity.new_full((), CONFIDENCE_TOLERANCE)
        ).sigmoid_()
        return estimate.replaced(
            unstack_subpixels(disparity), unstack_subpixels(confidence)
        ).enlarged(pair.left_pyramid)
