"""One call of a network: sizing and normalising its images, and finding the maps in its outputs."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ffx.core.maths import sample_surface
from ffx.geometry.lens import pixel_grid
from ffx.models.external.convention import LEVELS, Convention
from ffx.models.padding import SURFACE_TOLERANCE, Padding

#: Smaller images are padded to this many pixels. PSMNet and CFNet pool over windows this large.
_MIN_SIDE = 256
#: The luma weights of ITU-R BT.601, as OpenCV's conversion to grey has them.
_LUMA = 0.299, 0.587, 0.114


class Network(Protocol):
    """A network, with one way to hand it two images.

    Attributes:
        name: what messages call it.
        channels: of each image, 1 or 3.
        size: the only (width, height) that it takes, if it says so.
        takes_bytes: whether its input is uint8, and so can only be from 0 to 255.
    """

    name: str
    channels: int
    size: tuple[int, int] | None
    takes_bytes: bool

    def __call__(self, images: Tensor) -> Any:
        """Runs it on the left and right image, (2, channels, H, W) float32."""
        ...


class Output(NamedTuple):
    """A map that a network gave, and where the images lie in it.

    Attributes:
        values: (h, w) float32.
        stride: how many pixels of the network's input one of its own spans.
        padding: of that input.
        zoom: by how much the images were resized along x and y to become that input.
    """

    values: Tensor
    stride: int
    padding: Padding
    zoom: tuple[float, float]

    def factor(self, convention: Convention) -> float:
        """The factor from the values to disparity in the images' own pixels."""
        width = self.values.shape[1] * self.stride
        return (width if convention.scale == "width" else convention.scale or 1) / self.zoom[0]

    def resampled(self, shape: tuple[int, ...], factor: float = 1, cell: float = 1) -> Tensor:
        """The values times `factor`, on a grid whose cells are `cell` pixels of the images."""
        values = factor * self.values
        centres = (pixel_grid(shape[0], shape[1], values.device) + 0.5) * cell
        in_input = centres * values.new_tensor(self.zoom) + values.new_tensor(self.padding[::2])
        step = SURFACE_TOLERANCE * self.stride / self.zoom[0]
        return sample_surface(values, values, in_input / self.stride - 0.5, step)[0]


def run(
    network: Network, images: Tensor, convention: Convention, shrink: float = 1
) -> dict[str, Output]:
    """The maps that a network gives for images (2, 3, H, W) from 0 to 255, by their names.

    Args:
        shrink: the images are shrunk by at least this, and further if the network's size needs it.

    Raises:
        ValueError: if the network raises an error, or gives no map.
    """
    (height, width), size = images.shape[2:], convention.size
    shape = tuple(max(round(side / shrink), 1) for side in (height, width))
    if size:
        # Each axis is shrunk only as far as it must be, since the width sets the precision.
        shape = min(shape[0], size[1]), min(shape[1], size[0])
    if shape != (height, width):
        images = functional.interpolate(images, shape, mode="bilinear", antialias=True)
    if size:
        padding = Padding.to_size(images, size)
    else:
        padding = Padding.for_images(images, _MIN_SIDE, convention.multiple or 1)
    images = _normalised(padding.pad(images), network.channels, convention)

    described = f"{images.shape[3]}×{images.shape[2]} images"
    try:
        arrays = dict(_named_arrays(network(images)))
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # it is the user's code, and may raise anything
        raise ValueError(f"it fails on {described}: {type(error).__name__}: {error}") from error

    outputs, zoom = {}, (shape[1] / width, shape[0] / height)
    for name, array in arrays.items():
        if found := _as_map(array, images.shape[2:]):
            outputs[name] = Output(
                found[0].to(images.device, torch.float32), found[1], padding, zoom
            )
    if not outputs:
        shapes = ", ".join(str(tuple(array.shape)) for array in arrays.values()) or "no tensor"
        raise ValueError(f"for {described} it gives {shapes}, and no map of the images' shape")
    return outputs


def is_confidence(name: str) -> bool:
    """Whether an output's name says that it is a confidence."""
    return "conf" in name.lower()


def _normalised(images: Tensor, channels: int, convention: Convention) -> Tensor:
    mean, divisor = images.new_tensor(LEVELS[convention.levels or "0..255"])[..., None, None]
    if channels == 1:
        grey = (images * images.new_tensor(_LUMA)[:, None, None]).sum(1, keepdim=True)
        return (grey - mean.mean()) / divisor.mean()
    images = (images - mean) / divisor
    return images.flip(1) if convention.channels == "bgr" else images


def _named_arrays(result: Any, *path: object) -> Iterator[tuple[str, Tensor]]:
    """The tensors and arrays in nested lists, tuples and dictionaries, in order."""
    if hasattr(result, "_asdict"):
        result = result._asdict()
    if isinstance(result, Tensor | np.ndarray):
        yield ".".join(map(str, path or [0])), torch.as_tensor(result)
    elif isinstance(result, Mapping | list | tuple):
        for key, part in result.items() if isinstance(result, Mapping) else enumerate(result):
            yield from _named_arrays(part, *path, key)


def _as_map(array: Tensor, shape: torch.Size) -> tuple[Tensor, int] | None:
    """The (h, w) map in an array, and its stride; None if no axes are a whole fraction of `shape`.

    Of two channels it takes the first, which is a flow's x. More are taken to be iterations, and
    it takes the last.
    """
    array = array.squeeze()
    for candidate in (array, array.movedim(-1, 0)) if array.ndim > 1 else ():
        stride = max(round(shape[1] / max(candidate.shape[-1], 1)), 1)
        sides = zip(shape, candidate.shape[-2:], strict=True)
        if all(own in (side // stride, math.ceil(side / stride)) for side, own in sides):
            while candidate.ndim > 2:
                candidate = candidate[0 if len(candidate) == 2 else -1]
            return candidate, stride
    return None
