"""`PsmNet` and `CfNet`, the stereo models: they load a checkpoint and fit a pair to its range."""

import math

import torch

from ffx.core.files import PathLike, naming
from ffx.models.interface import Hints, Match, Pair
from ffx.models.late_fusion import fuse_tof
from ffx.models.padding import (
    Padding,
    full_size_match,
    needed_range,
    shift_right_view,
    stacked_images,
)
from ffx.models.volumes.cfnet import CfNetwork
from ffx.models.volumes.layers import VolumeNetwork
from ffx.models.volumes.psmnet import PsmNetwork
from ffx.models.weights import (
    DeviceCopies,
    State,
    load_state,
    missing_weights_error,
    read_weights_and_notes,
)
from ffx.ops.memory import recycling

#: CFNet's checkpoints hold these layers, which its code never runs.
_UNUSED_IN_CFNET = ("combine1.combine3.", "combine1.redir3.")
#: The variance of a first-layer filter's output, at unit norm, that tells the conventions apart.
#: Normalised pixels have a variance near 1.3, so a 3 × 3 × 3 filter gives 35 at most. Levels from
#: 0 to 255 give 3,300 times as much.
_MAX_NORMALISED_VARIANCE = 100
#: The confidence is a half where the network's standard deviation is this many pixels. A round
#: value; not tuned further.
_HALF_CONFIDENCE_DEVIATION = 4


def load_network(kind: type[VolumeNetwork], path: PathLike) -> VolumeNetwork:
    """Loads a checkpoint, with the convention that it names or else that its statistics show."""
    state, notes = read_weights_and_notes(path, kind.name)
    state = {
        name: tensor for name, tensor in state.items() if not name.startswith(_UNUSED_IN_CFNET)
    }
    # Checkpoints from before PyTorch 0.4.1 don't count their batches.
    for name in [name for name in state if name.endswith(".running_mean")]:
        state.setdefault(name.replace("running_mean", "num_batches_tracked"), torch.tensor(0))
    network = load_state(kind, state, path)
    with naming(path):
        network.set_convention(notes.get("convention") or _infer_convention(state))
    return network


def _infer_convention(state: State) -> str:
    """Tells the scale of the training images from the variance in the first batch norm."""
    filters = state["feature_extraction.firstconv.0.0.weight"].double()
    variances = state["feature_extraction.firstconv.0.1.running_var"].double()
    saw_levels = variances.sum() > _MAX_NORMALISED_VARIANCE * filters.square().sum()
    return "nerf-supervised" if saw_levels else "imagenet"


class VolumeModel:
    """What `PsmNet` and `CfNet` share.

    Attributes:
        kind: The class of the network.
        repository: Where on GitHub its authors publish their weights.
    """

    kind: type[VolumeNetwork]
    repository: str

    def __init__(
        self, weights: PathLike | VolumeNetwork | None, most_pixels: int = 2_200_000
    ) -> None:
        if weights is None:
            raise missing_weights_error(self.kind.name, self.repository)
        if most_pixels < 1:
            raise ValueError(f"most_pixels must be positive, got {most_pixels}")
        network = (
            weights if isinstance(weights, VolumeNetwork) else load_network(self.kind, weights)
        )
        self._network, self.most_pixels = DeviceCopies(network), most_pixels

    @torch.no_grad()
    def __call__(self, pair: Pair, hints: Hints | None = None) -> Match:
        """Matches a rectified pair.

        Args:
            pair: The rectified images.
            hints: ToF points in the left image, which are fused with the network's result.

        Returns:
            The left image's disparity in pixels and its confidence from 0 to 1, both (H, W).
        """
        network = self._network.on(pair.left.device)
        min_disparity, max_disparity = pair.disparity_range or needed_range(
            pair, network.disparities
        )
        below_zero = max(-min_disparity, 0)
        factor = max(
            pair.left_pyramid.factor_within(self.most_pixels),
            math.ceil((max_disparity + below_zero) / network.disparities),
        )
        # The network finds no negative disparity. Moving the right view left raises all of them.
        shift = math.ceil(below_zero / factor)
        images = shift_right_view(stacked_images(pair, factor), shift)
        padding = Padding.for_images(images, network.min_side)
        images = padding.pad(images, black=network.convention == "nerf-supervised")
        with recycling():
            estimate = network(*images.split(1))[0]
        disparity, deviation = (padding.unpad(part[0, 0]).contiguous() for part in estimate)
        confidence = 1 / (1 + deviation / _HALF_CONFIDENCE_DEVIATION)
        match = full_size_match(disparity - shift, confidence, pair, factor)
        return fuse_tof(pair, match, hints, factor) if hints else match


class PsmNet(VolumeModel):
    """PSMNet, the Pyramid Stereo Matching Network (Chang and Chen, CVPR 2018).

    No weights come with ffx. The network takes no ToF, so ffx fuses that with its result. Its
    confidence falls with the standard deviation of its distribution over disparities.

    Args:
        weights: One of the authors' checkpoints, a file that `ffx train` wrote, or a network.
        most_pixels: The largest pair, in pixels, that is matched at its own size. A larger one, or
            one with more disparities than the network searches, is shrunk by a whole factor.

    Raises:
        ValueError: If there are no weights, or they do not fit the network.

    Examples:
        >>> from ffx.models import PsmNet
        >>> PsmNet.kind.disparities  # how many it searches
        192
        >>> model = PsmNet("psmnet-NS.tar")  # doctest: +SKIP
    """

    kind, repository = PsmNetwork, "JiaRenChang/PSMNet"


class CfNet(VolumeModel):
    """CFNet, a network of cascade and fused cost volumes (Shen, Dai and Rao, CVPR 2021).

    No weights come with ffx. The network takes no ToF, so ffx fuses that with its result. Its
    confidence falls with the standard deviation of its distribution over disparities.

    Args:
        weights: One of the authors' checkpoints, a file that `ffx train` wrote, or a network.
        most_pixels: The largest pair, in pixels, that is matched at its own size. A larger one, or
            one with more disparities than the network searches, is shrunk by a whole factor.

    Raises:
        ValueError: If there are no weights, or they do not fit the network.

    Examples:
        With a published checkpoint, give its path in place of the untrained network.

        >>> import torch
        >>> from ffx.models import CfNet, Pair
        >>> untrained = CfNet.kind().eval()
        >>> image = torch.zeros((45, 60, 3), dtype=torch.uint8)
        >>> CfNet(untrained)(Pair(image, image, disparity_range=(0, 30))).disparity.shape
        torch.Size([45, 60])
    """

    kind, repository = CfNetwork, "gallenszl/CFNet"
