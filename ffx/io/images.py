"""Reading and writing images, with control over EXIF rotation and a limit on their size."""

from io import BytesIO
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ffx.core.files import PathLike, read_bytes, replacing
from ffx.core.inputs import MAX_PIXELS, Array, as_tensor, check_size
from ffx.io.exif import read_exif, to_stored

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".ppm", ".pgm")
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".wmv"),
    *(".h264", ".h265", ".hevc", ".mjpeg", ".mjpg", ".y4m"),
)
_PILLOW_FORMATS = ("PNG", "JPEG", "BMP", "PPM", "TIFF", "WEBP")
_TIFF_BYTE_ORDERS = (b"II", b"MM")
#: The formats that hold 8 bits, and those that hold 8 or 16. OpenCV clips anything else to 8 bits.
_8_BIT_SUFFIXES, _16_BIT_SUFFIXES = (".jpg", ".jpeg", ".bmp", ".webp"), (".png", ".ppm", ".pgm")


def read_image(
    path: PathLike, size: tuple[int, int] | None = None, alpha: bool = False, upright: bool = False
) -> Tensor:
    """Reads an image as a CPU tensor, in the file's own bit depth.

    By default the pixels come as they are stored, without EXIF rotation, because that is the grid
    that a calibration describes.

    Args:
        path: a PNG, JPEG, TIFF, BMP, WebP, PPM or PGM file.
        size: the expected (width, height). If only EXIF rotation gives that size, it is applied.
        alpha: whether to keep an alpha channel, if the file has one.
        upright: whether to apply EXIF rotation in any case.

    Returns:
        Grey (H, W), RGB (H, W, 3) or RGBA (H, W, 4).

    Raises:
        ValueError: if the file is damaged, too large, or not an image.

    Examples:
        >>> from PIL import Image
        >>> from ffx import io
        >>> Image.new("RGB", (4, 3), "red").save("red.png")
        >>> image = io.read_image("red.png")
        >>> tuple(image.shape), image[0, 0].tolist()
        ((3, 4, 3), [255, 0, 0])
    """
    return decode_image(read_bytes(path), path, size, alpha, upright)


def decode_image(
    content: bytes,
    path: PathLike,
    size: tuple[int, int] | None = None,
    alpha: bool = False,
    upright: bool = False,
) -> Tensor:
    """`read_image` for a file's content. `path` is what errors call it."""
    _check_header_size(path, content)
    data = np.frombuffer(content, np.uint8)
    flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
    try:
        stored = cv2.IMREAD_UNCHANGED if alpha else flags | cv2.IMREAD_IGNORE_ORIENTATION
        pixels = cv2.imdecode(data, flags if upright else stored)
        if pixels is not None and is_sideways(pixels.shape, size):
            pixels = cv2.imdecode(data, flags)
    except cv2.error as error:
        raise ValueError(f"{path}: too large or damaged to decode ({error.err})") from None
    if pixels is None:
        raise ValueError(f"{path}: truncated, damaged or not an image")
    check_size(str(path), pixels.shape[1], pixels.shape[0])
    if pixels.ndim == 3:
        cv2.cvtColor(
            pixels, cv2.COLOR_BGRA2RGBA if pixels.shape[2] == 4 else cv2.COLOR_BGR2RGB, pixels
        )
    image = torch.from_numpy(pixels)
    # OpenCV turns a TIFF upright whatever the flags say.
    if content.startswith(_TIFF_BYTE_ORDERS) and not upright:
        as_stored = to_stored(image, read_exif(BytesIO(content)).orientation)
        if not is_sideways(as_stored.shape, size):
            return as_stored.contiguous()
    return image


def is_sideways(shape: tuple[int, ...], size: tuple[int, int] | None) -> bool:
    """Whether an image of shape (H, W, ...) needs a quarter turn to be of this (width, height)."""
    return tuple(shape[:2]) == size and shape[0] != shape[1]


def _check_header_size(path: PathLike, content: bytes) -> None:
    """Refuses an image that is too large, by its header.

    A small file may decompress to gigabytes, and OpenCV gives no size until it has done so.
    """
    try:
        size = Image.open(BytesIO(content), formats=_PILLOW_FORMATS).size
    except Image.DecompressionBombError:
        raise ValueError(f"{path}: the limit is {MAX_PIXELS // 10**6} megapixels") from None
    except (OSError, ValueError, SyntaxError):
        return  # OpenCV reads more formats than these, and reports damage itself
    check_size(str(path), *size)


def write_image(path: PathLike, image: Array) -> None:
    """Writes an image in the format that the file's suffix names.

    Args:
        path: the file.
        image: grey (H, W), RGB (H, W, 3) or RGBA (H, W, 4), of a type that the format can hold.

    Raises:
        ValueError: if no format has that suffix, or the format cannot hold the image.

    Examples:
        >>> import numpy as np
        >>> from ffx import io
        >>> io.write_image("deep.png", np.array([[0, 40000]], np.uint16))
        >>> io.read_image("deep.png").tolist()
        [[0, 40000]]
    """
    path, pixels = Path(path), as_tensor("image", image, "cpu").contiguous().numpy()
    if _would_be_clipped(pixels, path.suffix.lower()):
        raise ValueError(
            f"{path}: this format cannot hold these {pixels.dtype} values; convert them to uint8, "
            "or write a .tif"
        )
    if pixels.ndim == 3 and pixels.shape[2] > 1:
        pixels = cv2.cvtColor(
            pixels, cv2.COLOR_RGBA2BGRA if pixels.shape[2] == 4 else cv2.COLOR_RGB2BGR
        )
    if not cv2.haveImageWriter(path.suffix):
        raise ValueError(f"{path}: no image format has the suffix {path.suffix!r}")
    written, data = cv2.imencode(path.suffix, pixels)
    if not written:
        raise ValueError(f"{path}: this format cannot hold {pixels.dtype} of shape {pixels.shape}")
    with replacing(path) as file:
        file.write(data.data)


def _would_be_clipped(pixels: np.ndarray, suffix: str) -> bool:
    """Whether OpenCV would convert the pixels to 8 bits for this format, and so change them."""
    if pixels.dtype == np.uint8 or suffix not in _8_BIT_SUFFIXES + _16_BIT_SUFFIXES:
        return False
    if pixels.dtype == np.uint16 and suffix in _16_BIT_SUFFIXES:
        return False
    return not np.array_equal(pixels, pixels.clip(0, 255).round())


def shrunk(image: Tensor, max_pixels: float) -> Tensor:
    """Downsamples a CPU image (H, W, C) by area averaging, if it has over `max_pixels`."""
    height, width = image.shape[:2]
    if (scale := (max_pixels / (width * height)) ** 0.5) >= 1:
        return image
    size = max(int(width * scale), 1), max(int(height * scale), 1)
    return torch.from_numpy(cv2.resize(image.numpy(), size, interpolation=cv2.INTER_AREA))
