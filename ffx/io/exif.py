"""What a photo's EXIF tags say of its orientation and its lens."""

import math
from numbers import Real
from typing import BinaryIO, NamedTuple

import torch
from PIL import ExifTags, Image
from torch import Tensor

from ffx.core.files import PathLike

#: The values of EXIF's Orientation tag. 1 is upright as stored.
ORIENTATIONS = range(1, 9)
#: How to turn each orientation upright: whether to transpose, and then which axes to flip.
_TRANSPOSE_AND_FLIPS = {
    1: (False, ()),
    2: (False, (1,)),
    3: (False, (0, 1)),
    4: (False, (0,)),
    5: (True, ()),
    6: (True, (1,)),
    7: (True, (0, 1)),
    8: (True, (0,)),
}
#: Of a frame of 35 mm film, to which an equivalent focal length refers.
_FILM_DIAGONAL_MM = math.hypot(36, 24)
#: A photo of another shape, such as 16:9 or square, is a crop of the sensor. Its tag may still
#: describe the whole sensor.
_SENSOR_ASPECTS = (4 / 3, 3 / 2)
#: Relative. It allows for sides that are rounded to whole blocks of pixels.
_ASPECT_TOLERANCE = 0.01


class Exif(NamedTuple):
    """The EXIF tags that ffx uses.

    Attributes:
        orientation: from 1 to 8; 1 if the file has no such tag.
        focal: the focal length in pixels, from its 35 mm equivalent. It is None if there is no such
            tag, or if the photo is cropped or digitally zoomed.
    """

    orientation: int = 1
    focal: float | None = None


def read_exif(path: PathLike | BinaryIO) -> Exif:
    """Reads a photo's tags. A file that has none, or is no image, gives the defaults."""
    try:
        with Image.open(path) as image:
            tags = image.getexif()
            lens, size = tags.get_ifd(ExifTags.IFD.Exif), image.size
    except (OSError, ValueError, SyntaxError):
        return Exif()
    orientation = tags.get(ExifTags.Base.Orientation, 1)
    return Exif(
        int(orientation) if orientation in ORIENTATIONS else 1, _focal_in_pixels(lens, size)
    )


def _focal_in_pixels(tags: dict[int, object], size: tuple[int, int]) -> float | None:
    def number(tag: int) -> float:
        value = tags.get(tag)
        return float(value) if isinstance(value, Real) else 0

    def has_aspect(aspect: float) -> bool:
        return math.isclose(max(size) / min(size), aspect, rel_tol=_ASPECT_TOLERANCE)

    millimetres = number(ExifTags.Base.FocalLengthIn35mmFilm)
    # Makers differ in whether the tag includes a digital zoom.
    is_zoomed = number(ExifTags.Base.DigitalZoomRatio) > 1
    if not millimetres > 0 or is_zoomed or not any(map(has_aspect, _SENSOR_ASPECTS)):
        return None
    return millimetres * math.hypot(*size) / _FILM_DIAGONAL_MM


def to_upright(pixels: Tensor, orientation: int) -> Tensor:
    """Turns stored pixels (H, W, ...) as a viewer does for this EXIF orientation."""
    transposes, flipped_axes = _TRANSPOSE_AND_FLIPS[orientation]
    pixels = pixels.transpose(0, 1) if transposes else pixels
    if pixels.dtype == torch.uint16:  # PyTorch cannot flip this type
        return pixels.view(torch.int16).flip(flipped_axes).view(torch.uint16)
    return pixels.flip(flipped_axes) if flipped_axes else pixels


def to_stored(pixels: Tensor, orientation: int) -> Tensor:
    """Undoes `to_upright`. Each orientation is its own inverse, except the two quarter turns."""
    return to_upright(pixels, {6: 8, 8: 6}.get(orientation, orientation))
