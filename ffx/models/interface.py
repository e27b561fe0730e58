"""The interface of every stereo model: its inputs and its result."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from torch import Tensor

from ffx.core.inputs import Array, as_image
from ffx.image.pyramid import ImagePyramid


class Pair:
    """Two rectified images of one size, on one device.

    Args:
        left, right: grey, RGB or RGBA images, as `ffx.match_stereo` takes them. An `ImagePyramid`
            may stand for either.
        disparity_range: the minimum and maximum disparity in pixels, if known.

    Attributes:
        left, right: (H, W, 3) uint8 RGB. A grey image is a view that repeats its one channel, so
            read these and do not write to them.
        height, width: H and W.
        disparity_range: as given.
        left_pyramid, right_pyramid: the images at smaller sizes, each made once for all stages.

    Raises:
        ValueError: if either is not an image, or if their sizes or devices differ.

    Examples:
        >>> import numpy as np
        >>> from ffx.models import Pair
        >>> pair = Pair(np.ones((48, 64)), np.ones((48, 64)))  # grey, from 0 to 1
        >>> tuple(pair.left.shape), pair.left[0, 0].tolist()
        ((48, 64, 3), [255, 255, 255])
    """

    def __init__(
        self,
        left: Array | ImagePyramid,
        right: Array | ImagePyramid,
        disparity_range: tuple[float, float] | None = None,
    ) -> None:
        self.left_pyramid, self.right_pyramid = _pyramid("left", left), _pyramid("right", right)
        self.left, self.right = _rgb(self.left_pyramid.image), _rgb(self.right_pyramid.image)
        self.height, self.width = self.left.shape[:2]
        self.disparity_range = disparity_range
        if self.right.shape != self.left.shape:
            raise ValueError(
                f"left is {self.width}×{self.height} and right is {self.right.shape[1]}×"
                f"{self.right.shape[0]}; images of different sizes need a calibration"
            )
        if self.right.device != self.left.device:
            raise ValueError(f"left is on {self.left.device}, but right is on {self.right.device}")

    def with_range(self, disparity_range: tuple[float, float] | None) -> "Pair":
        """Makes a pair of the same images with another disparity range. No image is copied.

        Args:
            disparity_range: the minimum and maximum disparity in pixels, or None if not known.

        Returns:
            The new pair.

        Examples:
            >>> import numpy as np
            >>> from ffx.models import Pair
            >>> Pair(np.ones((48, 64)), np.ones((48, 64))).with_range((0, 20)).disparity_range
            (0, 20)
        """
        return Pair(self.left_pyramid, self.right_pyramid, disparity_range)


def _pyramid(name: str, image: Array | ImagePyramid) -> ImagePyramid:
    return image if isinstance(image, ImagePyramid) else ImagePyramid(as_image(name, image))


def _rgb(image: Tensor) -> Tensor:
    return image if image.shape[2] == 3 else image[..., :3].expand(-1, -1, 3)


@dataclass(frozen=True, eq=False)
class Hints:
    """ToF points projected into the left image. All values are finite, and lengths are in pixels.

    Attributes:
        xy: (N, 2), each point's column and row.
        disparity, sigma: (N,), each point's disparity and its standard deviation.
        confidence: (N,), from 0 to 1.
        pitch: the typical distance between neighbouring points.
        typical_disparity: about the median disparity of the points that have any confidence. A
            stream gives it to a replayable model, which then need not read it from the device.

    Examples:
        On a blank pair, hints alone decide the disparity.

        >>> import torch
        >>> from ffx.models import Hints, Pair, Sgm
        >>> xy = torch.cartesian_prod(torch.arange(2.0, 96, 4), torch.arange(2.0, 48, 4))
        >>> ones = torch.ones(len(xy))
        >>> hints = Hints(xy, disparity=12 * ones, sigma=0.2 * ones, confidence=ones, pitch=4)
        >>> blank = torch.full((48, 96), 0.5)
        >>> round(float(Sgm()(Pair(blank, blank, (0, 30)), hints).disparity.median()))
        12
    """

    xy: Tensor
    disparity: Tensor
    sigma: Tensor
    confidence: Tensor
    pitch: float
    typical_disparity: float | None = None

    def without_padding(self) -> "Hints":
        """Drops the points of no confidence, with which a stream pads hints to a fixed length.

        Returns:
            The remaining hints. On a GPU, this waits for the device.

        Examples:
            >>> import torch
            >>> from ffx.models import Hints
            >>> disparity, confidence = torch.tensor([7.0, 0.0]), torch.tensor([0.9, 0.0])
            >>> hints = Hints(torch.zeros(2, 2), disparity, torch.ones(2), confidence, pitch=4)
            >>> hints.without_padding().disparity.tolist()
            [7.0]
        """
        kept = self.confidence.nonzero()[:, 0]
        per_point = "xy", "disparity", "sigma", "confidence"
        return replace(self, **{name: getattr(self, name)[kept] for name in per_point})


class Match(NamedTuple):
    """A stereo model's result, on the left image's pixels.

    Attributes:
        disparity: (H, W) float32, x_left − x_right in pixels; (B, H, W) for a batch.
        confidence: the same shape, from 0 to 1.

    Examples:
        >>> import torch
        >>> from ffx.models import Match
        >>> match = Match(torch.tensor([[20.0, 40.0]]), confidence=torch.tensor([[0.9, 0.1]]))
        >>> match.disparity[match.confidence > 0.5].tolist()
        [20.0]
    """

    disparity: Tensor
    confidence: Tensor


class StereoModel(Protocol):
    """Any callable that turns a rectified pair and optional ToF hints into a `Match`.

    If a model does not read the hints' disparity, a `Fuser` fuses ToF with the model's result. A
    model may also state whether it uses them, by the attribute `uses_hints`.

    A model that sets `replayable = True` can be recorded in a CUDA graph. It must read no tensor on
    the host, and copy none from it. In return a stream always gives it `Pair.disparity_range` and
    `Hints.typical_disparity`, and hints of a fixed length, padded with points of no confidence.

    Examples:
        >>> import torch
        >>> import ffx
        >>> from ffx.models import Match, Sgm
        >>> def whole_pixels(pair, hints=None):
        ...     disparity, confidence = Sgm()(pair, hints)
        ...     return Match(disparity.round(), confidence)
        >>> left = torch.rand(48, 96, generator=torch.Generator().manual_seed(0))
        >>> float(ffx.match_stereo(left, left.roll(-5, 1), model=whole_pixels).disparity.median())
        5.0
    """

    def __call__(self, pair: Pair, hints: Hints | None = None) -> Match:
        """Matches `pair`, with the ToF points `hints` if there are any."""
        ...
