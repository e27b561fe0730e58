"""`Planar`, the model: its network after SGM, or on one photo with depth points."""

import math
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ffx.core.files import PathLike
from ffx.image.filters import Refiner, upsample
from ffx.image.pyramid import ImagePyramid
from ffx.models.edges import EdgeRefiner
from ffx.models.edges.network import EdgeNetwork
from ffx.models.interface import Hints, Match, Pair
from ffx.models.lite.evidence import TOF, Evidence, gather_evidence
from ffx.models.lite.model import NetworkOnSgm
from ffx.models.planar.network import PlanarNetwork
from ffx.models.planar.photo_evidence import gather_photo_evidence
from ffx.models.planar.uncertainty import ErrorDistribution
from ffx.models.weights import load_state, read_weights
from ffx.ops import fused
from ffx.ops.memory import recycling

SHIPPED_WEIGHTS = Path(__file__).with_name("planar.safetensors")

#: A confidence in disparity is the probability of an error within so many pixels.
DISPARITY_TOLERANCE = 2.0
#: A confidence in depth is the probability of an error within this share of the depth.
DEPTH_TOLERANCE = 0.03
#: A photo is shrunk until its depth points are at most so many pixels apart, as in training.
_MAX_PITCH = 16
#: In a photo's disparity units, the step that separates two surfaces: 2% of the typical depth.
_PHOTO_SURFACE_TOLERANCE = 1.6


def load_network(weights: PathLike | None) -> PlanarNetwork:
    """Loads a weights file, or by default the one that comes with ffx."""
    path = weights or SHIPPED_WEIGHTS
    return load_state(PlanarNetwork, read_weights(path, "planar"), path)


class ShrunkMatch(NamedTuple):
    """The network's result on images that were shrunk by `factor`, in their pixels.

    Attributes:
        disparity, error: (h, w), and the distribution of its error.
        refiner: what enlarges the result along an image's edges.
    """

    factor: int
    disparity: Tensor
    error: ErrorDistribution
    refiner: Refiner


class Planar(NetworkOnSgm[PlanarNetwork]):
    """The default model: a network that refines semi-global matching (SGM) and ToF with planes.

    It also upsamples ToF along one photo's edges, where there is no second image.

    Args:
        weights: A file that `ffx train planar` wrote, or a network. The default is the file that
            comes with ffx.
        most_pixels: The largest image, in pixels, that the network takes at its own size. A larger
            one is shrunk by a whole factor, and a second, small network enlarges the result.
        edge_weights: That network's file, from `ffx train edges`. The default comes with ffx.

    Raises:
        ValueError: If a file does not hold such weights, or `most_pixels` is under 1.

    Examples:
        >>> import torch
        >>> from ffx.models import Pair, Planar
        >>> random = torch.Generator().manual_seed(0)
        >>> left = torch.randint(256, (48, 96, 3), generator=random, dtype=torch.uint8)
        >>> match = Planar()(Pair(left, left.roll(-5, 1), disparity_range=(0, 15)))
        >>> round(float(match.disparity.median()))
        5
    """

    def __init__(
        self,
        weights: PathLike | PlanarNetwork | None = None,
        most_pixels: int = 1_700_000,
        edge_weights: PathLike | EdgeNetwork | None = None,
    ) -> None:
        network = weights if isinstance(weights, PlanarNetwork) else load_network(weights)
        super().__init__(network, most_pixels)
        self.edge_refiner: Refiner = EdgeRefiner(edge_weights)

    def __call__(self, pair: Pair, hints: Hints | None = None) -> Match:
        """Matches a rectified pair.

        Args:
            pair: The rectified images.
            hints: ToF points in the left image, if there are any.

        Returns:
            The left image's disparity in pixels, and the probability that it is within 2 pixels of
            the truth, both (H, W). For a pair that was shrunk, those are pixels of that size.
        """
        estimate = self.estimate(pair, hints)
        disparity, error = self._run(gather_evidence(pair, estimate), estimate.disparity_count)
        confidence = error.logit_within(disparity.new_full((), DISPARITY_TOLERANCE)).sigmoid_()
        refined = estimate._replace(match=Match(disparity, confidence))
        return refined.enlarged(pair.left_pyramid, self.edge_refiner)

    def match_shrunk(self, pair: Pair, hints: Hints | None) -> ShrunkMatch:
        """Matches a pair without enlarging the result, which a `Fuser` does on main's own image."""
        estimate = self.estimate(pair, hints)
        disparity, error = self._run(gather_evidence(pair, estimate), estimate.disparity_count)
        return ShrunkMatch(estimate.factor, disparity, error, self.edge_refiner)

    def upsample_hints(self, photo: ImagePyramid, hints: Hints) -> tuple[Tensor, Tensor]:
        """Upsamples depth points along a photo's edges, for `Fuser` and `upsample_depth`.

        Args:
            photo: The image that gets depth.
            hints: The points, with inverse depth in 1/m as their disparity.

        Returns:
            Depth in metres, and the probability that it is within 3% of the truth, both (H, W).
            The probability is given as zero where there is no point nearby.
        """
        factor = max(photo.factor_within(self.most_pixels), math.ceil(hints.pitch / _MAX_PITCH))
        evidence, unit = gather_photo_evidence(photo, hints, factor)
        disparity, error = self._run(evidence, disparity_count=0)
        # A fitted plane may run past infinity.
        disparity = disparity.clamp_min_(evidence.disparities.amin() / 2)
        confidence = error.logit_within(DEPTH_TOLERANCE * disparity).sigmoid_()
        confidence *= evidence.confidences[0, TOF][0] > 0
        disparity, confidence = upsample(
            disparity, confidence, photo, factor, 1, _PHOTO_SURFACE_TOLERANCE, self.edge_refiner
        )
        return disparity.mul_(unit).reciprocal_(), confidence

    @torch.no_grad()
    def _run(self, evidence: Evidence, disparity_count: int) -> tuple[Tensor, ErrorDistribution]:
        """The disparity (h, w) and the distribution of its error, both in the evidence's pixels."""
        device, (height, width) = evidence.left.device, evidence.left.shape[2:]
        with torch.autocast(device.type, enabled=False), recycling():
            output = self.network.on(device)(evidence.padded_to_even(), disparity_count)
        disparity, unit = output.predictions[-1].disparity, evidence.unit.flatten()
        terms: tuple[Tensor, Tensor, Tensor, Tensor] = output.error
        maps = fused.unstack_with_errors(disparity, *terms, unit, height, width)
        disparity, logit, shape = (plane[0, 0] for plane in maps)
        return disparity, ErrorDistribution(logit, shape)
