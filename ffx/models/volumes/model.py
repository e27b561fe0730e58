import math

import torch

from ffx.files import PathLike
from ffx.guided import upsample
from ffx.models.interface import Hints, Match, Pair
from ffx.models.padding import Padding
from ffx.models.volumes.cfnet import CfNetwork
from ffx.models.volumes.layers import VolumeNetwork
from ffx.models.volumes.psmnet import PsmNetwork
from ffx.models.weights import OnEachDevice, load_state, no_weights, read_weights

_UNUSED_IN_CFNET = ("combine1.combine3.", "combine1.redir3.")


def load_network(kind: type[VolumeNetwork], path: PathLike) -> VolumeNetwork:
    state = read_weights(path, kind.name)
    state = {
        name: tensor for name, tensor in state.items() if not name.startswith(_UNUSED_IN_CFNET)
    }
    # Checkpoints from before PyTorch 0.4.1 don't count their batches.
    for name in [name for name in state if name.endswith(".running_mean")]:
        state.setdefault(name.replace("running_mean", "num_batches_tracked"), torch.tensor(0))
    return load_state(kind, state, path)


class VolumeModel:
    """These networks use no ToF hints, and find no disparity below zero.

    Args:
        weights: one of the authors' checkpoints, a file that `ffx train` wrote, or a network.
        most_pixels: larger pairs are matched shrunk, and enlarged along the image's edges. So are
            pairs that are known to have larger disparities than the network finds.
    """

    kind: type[VolumeNetwork]
    repository: str

    def __init__(
        self, weights: PathLike | VolumeNetwork | None, most_pixels: int = 2_200_000
    ) -> None:
        if weights is None:
            raise no_weights(self.kind.name, self.repository)
        if most_pixels < 1:
            raise ValueError(f"most_pixels must be positive, got {most_pixels}")
        network = (
            weights if isinstance(weights, VolumeNetwork) else load_network(self.kind, weights)
        )
        self._network, self.most_pixels = OnEachDevice(network), most_pixels

    @torch.no_grad()
    def __call__(self, pair: Pair, hints: Hints | None = None) -> Match:
        network = self._network.on(pair.left.image.device)
        greatest = pair.disparity_range[1] if pair.disparity_range else 0
        factor = max(
            pair.left.factor_within(self.most_pixels), math.ceil(greatest / network.disparities)
        )
        images = torch.stack([guide.planes(factor) for guide in (pair.left, pair.right)]).float()
        padding = Padding.of(images, network.shortest_side)
        belief = network(*padding.added(images).split(1))[0]
        disparity, deviation = (padding.removed(part[0, 0]).contiguous() for part in belief)
        return Match(
            *upsample(disparity * factor, 1 / (1 + deviation / 4), pair.left, factor, 1, factor)
        )


class PsmNet(VolumeModel):
    kind, repository = PsmNetwork, "JiaRenChang/PSMNet"


class CfNet(VolumeModel):
    kind, repository = CfNetwork, "gallenszl/CFNet"
