"""`Raft`, the stereo model: it loads a checkpoint, sizes the images, and adds a confidence."""

import torch
from torch import Tensor
from torch.nn import functional

from ffx import ops
from ffx.core.files import PathLike
from ffx.image.filters import COLOUR_SCALE
from ffx.models.interface import Hints, Match, Pair
from ffx.models.late_fusion import fuse_tof
from ffx.models.padding import SURFACE_TOLERANCE, Padding, full_size_match, stacked_images
from ffx.models.raft.network import INITIAL_TOF_GAIN, Layout, RaftNetwork, TofSamples
from ffx.models.weights import DeviceCopies, load_state, missing_weights_error, read_weights
from ffx.ops.memory import recycling

#: The authors' realtime checkpoint also holds the layers of a third scale, which never run.
_UNUSED_IN_REALTIME = ("cnet.layer5.", "cnet.outputs32.", "update_block.gru32.")
#: Smaller images are padded to this many pixels, so that every pyramid level has a column.
_MIN_SIDE = 64
#: Far more iterations than the authors' 32, so a larger number is a mistake.
_MAX_ITERS = 1000

# These are round values. They have not been tuned, since ffx comes with no trained RAFT-Stereo.
#: The confidence is a half where the last iteration moved the disparity by this many pixels.
_HALF_CONFIDENCE_UPDATE = 0.25
#: It is lowered further where 5 × 5 neighbours of like colour, 2 pixels apart, disagree.
_SUPPORT_RADIUS, _SUPPORT_SPACING = 2, 2


def load_network(path: PathLike) -> RaftNetwork:
    """Loads a checkpoint of the authors' or of ffx's, whose keys tell which variant it is."""
    state = read_weights(path, "raft")
    layout = Layout(realtime="conv2.1.weight" in state, batch_norm="cnet.norm1.weight" in state)
    unused = _UNUSED_IN_REALTIME if layout.realtime else ()
    # Each norm3 is stored a second time, as its block's downsample.1.
    state = {k: v for k, v in state.items() if ".norm3." not in k and not k.startswith(unused)}
    state.setdefault("tof_gain", torch.tensor(INITIAL_TOF_GAIN))
    return load_state(lambda: RaftNetwork(layout), state, path)


class Raft:
    """RAFT-Stereo (Lipson, Teed and Deng, 3DV 2021), which takes ToF as FloatingFusion does.

    No weights come with ffx. Those of RAFT-Stereo and NeRF-Supervised Deep Stereo load as they are.
    Those never learned to use ToF, so ffx also fuses it with their result.

    Args:
        weights: A checkpoint, a file that `ffx train` wrote, or a network.
        iters: The number of refinement iterations. The authors evaluate with 32.
        upsample: Whether to match at twice the size, as section A.3 of FloatingFusion's supplement
            does for small images.
        most_pixels: The largest pair, in pixels, that is matched at its own size. A larger one is
            shrunk by a whole factor, and its result is upsampled along the left image's edges. A
            megapixel takes about 1.6 GB.

    Raises:
        ValueError: If there are no weights, they do not fit the network, or a number is out of
            range.

    Examples:
        With a published checkpoint, this would be `Raft("raftstereo-middlebury.pth")`.

        >>> import torch
        >>> from ffx.models import Pair, Raft
        >>> from ffx.models.raft.network import Layout, RaftNetwork
        >>> untrained = RaftNetwork(Layout(realtime=True)).eval()
        >>> image = torch.zeros((45, 70, 3), dtype=torch.uint8)
        >>> Raft(untrained, iters=2)(Pair(image, image)).disparity.shape
        torch.Size([45, 70])
    """

    replayable = True

    def __init__(
        self,
        weights: PathLike | RaftNetwork | None,
        iters: int = 32,
        upsample: bool = False,
        most_pixels: int = 6_300_000,
    ) -> None:
        if weights is None:
            raise missing_weights_error(
                "raft", "princeton-vl/RAFT-Stereo", "fabiotosi92/NeRF-Supervised-Deep-Stereo"
            )
        if not 1 <= iters <= _MAX_ITERS:
            raise ValueError(f"iters must be from 1 to {_MAX_ITERS}, got {iters}")
        if most_pixels < 1:
            raise ValueError(f"most_pixels must be positive, got {most_pixels}")
        network = weights if isinstance(weights, RaftNetwork) else load_network(weights)
        self.network = DeviceCopies(network)
        self._learned_tof = network.tof_gain.item() != INITIAL_TOF_GAIN
        self.iters, self.upsample, self.most_pixels = iters, upsample, most_pixels

    @torch.no_grad()
    def __call__(self, pair: Pair, hints: Hints | None = None) -> Match:
        """Matches a rectified pair.

        Args:
            pair: The rectified images.
            hints: ToF points in the left image, if there are any.

        Returns:
            The left image's disparity in pixels and its confidence from 0 to 1, both (H, W).
        """
        pixels, zoom = pair.width * pair.height, 2 if self.upsample else 1
        if zoom > 1 and 4 * pixels > self.most_pixels:
            raise ValueError(
                f"upsample is for pairs of at most {self.most_pixels // 4:,} pixels, got {pixels:,}"
            )
        factor = pair.left_pyramid.factor_within(self.most_pixels)
        images = stacked_images(pair, factor)
        if zoom > 1:
            images = functional.interpolate(images, scale_factor=zoom, mode="bilinear")
        iterates = self._last_two_iterates(images, hints, zoom / factor)
        iterates = functional.avg_pool2d(iterates, zoom) / zoom

        # The network gives no confidence. Its errors lie where it has not converged, and at edges.
        disparity, last_update = iterates[-1], (iterates[-1] - iterates[0]).abs()
        convergence = 1 / (1 + last_update / _HALF_CONFIDENCE_UPDATE)
        colour = pair.left_pyramid.colour(factor)
        window = _SUPPORT_RADIUS, _SUPPORT_SPACING
        _, confidence = ops.guided_median(
            disparity, convergence, colour, *window, COLOUR_SCALE, SURFACE_TOLERANCE
        )
        match = full_size_match(disparity, confidence, pair, factor)
        if hints and not self._learned_tof:
            return fuse_tof(pair, match, hints, factor)
        return match

    def _last_two_iterates(self, images: Tensor, hints: Hints | None, scale: float) -> Tensor:
        """The disparities (2, H, W) after the last two iterations; only one if `iters` is 1."""
        network, padding = self.network.on(images.device), Padding.for_images(images, _MIN_SIDE)
        left, right = padding.pad(images)
        shift = padding.left, padding.top
        tof = tof_samples(hints, network.factor, scale, shift) if hints else None
        with recycling():
            iterates = torch.cat(list(network(left[None], right[None], self.iters, tof, last=2)))
        return padding.unpad(iterates[:, 0])


def tof_samples(hints: Hints, cell: int, scale: float, shift: tuple[int, int]) -> TofSamples:
    """Converts ToF hints to a batch of one, in the pixels that the network sees.

    Args:
        cell: the side of a cell of the correlation volume, in those pixels.
        scale, shift: how the images were resized, and then moved by (x, y).
    """
    x, y = (hints.xy.T + 0.5) * scale - 0.5
    xy = torch.stack([x + shift[0], y + shift[1]], 1)
    # Where several points fall in one cell, together they get the weight of one.
    weight = hints.confidence * min(hints.pitch * scale / cell, 1) ** 2
    return TofSamples(xy[None], scale * hints.disparity[None], weight[None])
