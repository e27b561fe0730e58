"""False-colour pictures of depth, confidence and error."""

import math
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ffx.core.files import PathLike
from ffx.core.inputs import Array, as_image, as_tensor
from ffx.io.images import write_image

#: In pixels. Larger maps are subsampled, which keeps a preview quick to write.
_MAX_PANEL_SIDE = 1024
#: The colours span these percentiles of inverse depth, so that outliers do not flatten the rest.
_PERCENTILES = (2, 98)
#: Where those percentiles lie among the colour map's 256 levels, and the lowest level that is used.
#: The map's far end is nearly black, and would look like unknown depth.
_FAR_LEVEL, _NEAR_LEVEL, _MIN_LEVEL = 25, 240, 10
#: The colour map in RGB. Level 0 is black, for unknown.
_TURBO = cv2.applyColorMap(np.arange(256, dtype=np.uint8)[:, None], cv2.COLORMAP_TURBO)[
    :, 0, ::-1
].copy()
_TURBO[0] = 0
#: In pixels. A video's panels are smaller, as they are drawn and encoded for every frame.
_MAX_VIDEO_PANEL_SIDE = 512
#: A video's colour range is measured on every so many rows and columns of a panel.
_RANGE_STEP = 4
#: The colours reach this share of the range past either end of it, so the range need not widen.
_RANGE_SLACK = (255 - _NEAR_LEVEL) / (_NEAR_LEVEL - _FAR_LEVEL)
#: The share of what lies beyond the range that it gains in a frame. A round value, at which it
#: follows a scene within a second or so, and hardly moves for one bad frame.
_WIDENING_RATE = 0.1
#: A dark blue, in RGB, which the colour map for errors does not contain.
_UNKNOWN_ERROR_COLOUR = (30, 50, 110)


def colourise(depth: Array) -> Tensor:
    """Colours a depth map from red (near) to blue (far).

    The Turbo colour map is spread over inverse depth, between its 2nd and 98th percentiles.

    Args:
        depth: (H, W), in any unit. NaN is unknown, and comes out black.

    Returns:
        uint8 RGB (H, W, 3), on the CPU.

    Examples:
        >>> import numpy as np
        >>> from ffx import io
        >>> near, far, unknown = io.colourise(np.array([[1.0, 5.0, np.nan]]))[0]
        >>> "RGB"[near.argmax()], "RGB"[far.argmax()], unknown.tolist()
        ('R', 'B', [0, 0, 0])
    """
    inverse_depth = (1 / as_tensor("depth", depth, "cpu").float()).numpy()
    return torch.from_numpy(_turbo(inverse_depth, *_colour_range(inverse_depth) or (0, 1)))


def _colour_range(inverse_depth: NDArray[Any]) -> tuple[float, float] | None:
    """The inverse depths of the far and the near colour, or None if none is known."""
    known = inverse_depth[np.isfinite(inverse_depth)]
    return tuple(np.percentile(known, _PERCENTILES).tolist()) if known.size else None


def _turbo(inverse_depth: NDArray[Any], far: float, near: float) -> NDArray[np.uint8]:
    gain = (_NEAR_LEVEL - _FAR_LEVEL) / max(near - far, 1e-9)
    levels = np.clip((inverse_depth - far) * gain + _FAR_LEVEL, _MIN_LEVEL, 255)
    levels = np.where(np.isfinite(inverse_depth), levels, 0).astype(np.uint8)
    return np.take(_TURBO, levels, axis=0)


class SteadyPreview:
    """Draws a video's frames, each as its image beside its depth in the colours of `colourise`.

    A colour keeps its meaning from frame to frame. The scale is that of the first frame, and only
    widens, slowly, while a part of the scene lies beyond its ends.
    """

    def __init__(self) -> None:
        self._range: tuple[float, float] | None = None

    def draw(self, image: Tensor, depth: Tensor | None, disparity: Tensor | None) -> Tensor:
        """Returns RGB, for a uint8 image (H, W, C) and its depth or else disparity, on the CPU."""
        step = math.ceil(max(image.shape[:2]) / _MAX_VIDEO_PANEL_SIDE)
        if depth is None:
            assert disparity is not None
            inverse_depth = disparity.numpy()[::step, ::step]
        else:
            with np.errstate(divide="ignore"):
                inverse_depth = 1 / depth.numpy()[::step, ::step]
        if own := _colour_range(inverse_depth[::_RANGE_STEP, ::_RANGE_STEP]):
            far, near = self._range or own
            slack = _RANGE_SLACK * (near - far)
            far += _WIDENING_RATE * min(own[0] - (far - slack), 0)
            near += _WIDENING_RATE * max(own[1] - (near + slack), 0)
            self._range = far, near
        colours = _turbo(inverse_depth, *self._range or (0, 1))
        photo = cv2.resize(image.numpy(), colours.shape[1::-1], interpolation=cv2.INTER_LINEAR)
        return torch.from_numpy(
            np.hstack([np.broadcast_to(np.atleast_3d(photo), colours.shape), colours])
        )


def write_error_map(path: PathLike, error: Tensor) -> None:
    """Writes errors as an image: black at 0, through red and yellow, to white at 1 and above.

    Args:
        path: the image file.
        error: (H, W) on the CPU, divided by the error that should be white. NaN comes out blue.

    Examples:
        >>> import torch
        >>> from ffx import io
        >>> io.write_error_map("error.png", torch.tensor([[0.0, 3.0]]))
        >>> io.read_image("error.png").tolist()
        [[[0, 0, 0], [255, 255, 255]]]
    """
    levels = (255 * error.nan_to_num(0).clamp(0, 1)).byte().numpy()
    colours = torch.from_numpy(cv2.applyColorMap(levels, cv2.COLORMAP_HOT)).flip(-1)
    unknown = colours.new_tensor(_UNKNOWN_ERROR_COLOUR)
    write_image(path, torch.where(error.isnan()[..., None], unknown, colours))


def write_preview(path: PathLike, image: Array, depth: Array, confidence: Array) -> None:
    """Writes an image, its depth and its confidence side by side, each at most 1024 pixels a side.

    Args:
        path: the image file.
        image: (H, W, 3) in RGB, or (H, W).
        depth: (H, W), which is shown as by `colourise`.
        confidence: (H, W), from 0 (black) to 1 (white).

    Examples:
        >>> import numpy as np
        >>> from ffx import io
        >>> image, ones = np.zeros((3, 4, 3), np.uint8), np.ones((3, 4))
        >>> io.write_preview("preview.png", image, depth=ones, confidence=ones)
        >>> tuple(io.read_image("preview.png").shape)
        (3, 12, 3)
    """
    step = math.ceil(max(depth.shape) / _MAX_PANEL_SIDE)
    confidence_panel = as_tensor("confidence", confidence[::step, ::step], "cpu")
    # Confidence keeps its own scale here, whereas `as_image` would stretch a narrow range.
    if confidence_panel.is_floating_point():
        confidence_panel = (255 * confidence_panel).round().clamp(0, 255).byte()
    panels = (
        as_image("image", image[::step, ::step], "cpu"),
        colourise(depth[::step, ::step]),
        as_image("confidence", confidence_panel),
    )
    write_image(path, torch.cat([panel.expand(-1, -1, 3) for panel in panels], 1))
