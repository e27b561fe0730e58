"""The pixels of `sensor_msgs/Image` and `sensor_msgs/CompressedImage`."""

import re
import struct
import zlib
from typing import Any

import cv2
import numpy as np

from ffx.core.inputs import check_size
from ffx.io.images import decode_image
from ffx.sequences.formats.bags.rvl import decode_rvl
from ffx.sequences.formats.bags.storage import MAX_RECORD_BYTES, ZSTD_MAGIC, decompress

#: OpenCV names a Bayer pattern by its second row, and ROS by its first.
_BAYER = {
    "rggb": cv2.COLOR_BayerBG2RGB,
    "bggr": cv2.COLOR_BayerRG2RGB,
    "gbrg": cv2.COLOR_BayerGR2RGB,
    "grbg": cv2.COLOR_BayerGB2RGB,
}
_COLOURS = {
    "mono": (1, None),
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    **{f"bayer_{pattern}": (1, code) for pattern, code in _BAYER.items()},
}
#: For each encoding: the type of its values, their number for each pixel, and the change to RGB.
_ENCODINGS: dict[str, tuple[str, int, int | None]] = {
    **{f"{name}{8 * n}": (f"u{n}", *layout) for name, layout in _COLOURS.items() for n in (1, 2)},
    # These name no colours. They come from OpenCV's arrays, whose order is BGR.
    **{f"{8 * n}uc1": (f"u{n}", *_COLOURS["mono"]) for n in (1, 2)},
    **{f"{8 * n}uc3": (f"u{n}", *_COLOURS["bgr"]) for n in (1, 2)},
    **{f"{8 * n}uc4": (f"u{n}", *_COLOURS["bgra"]) for n in (1, 2)},
    "32fc1": ("f4", 1, None),
    "64fc1": ("f8", 1, None),
    **dict.fromkeys(("yuv422", "uyvy"), ("u1", 2, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), ("u1", 2, cv2.COLOR_YUV2RGB_YUY2)),
    "nv12": ("u1", 1, cv2.COLOR_YUV2RGB_NV12),
    "nv21": ("u1", 1, cv2.COLOR_YUV2RGB_NV21),
}
_VIDEO_CODECS = re.compile(r"h\.?26[45]|hevc|av1|vp[89]|theora")
#: `compressedDepth` starts with an unused number, and the two that scale inverse depth.
_DEPTH_HEADER = struct.Struct("<iff")
#: The `zstd` transport starts with the height, width, byte order, step and the encoding's length.
_ZSTD_HEADER = struct.Struct("<IIBII")


def is_readable(encoding: str) -> bool:
    """Whether an image of this `encoding`, or a compressed one of this `format`, may be decoded."""
    return not _VIDEO_CODECS.search(encoding.lower())


def pixels_of(message: Any) -> np.ndarray:
    """Decodes a message to grey or depth (H, W), or to RGB (H, W, 3), in its own bit depth."""
    if hasattr(message, "encoding"):
        layout = message.height, message.width, message.is_bigendian, message.step
        return _raw(message.data, message.encoding, *layout)
    data, form = message.data.tobytes(), message.format.lower()
    if not is_readable(form):
        raise ValueError(
            f"the images are a video stream ({message.format}); decode them with image_transport's "
            "`republish`, and record that"
        )
    try:
        if "compresseddepth" in form:
            return _compressed_depth(data, form)
        return _zstd(data) if form == "zstd" else _compressed(data, form)
    except (struct.error, zlib.error):
        raise ValueError("the image is truncated or damaged") from None


def _raw(
    data: np.ndarray, encoding: str, height: int, width: int, is_big_endian: int, step: int
) -> np.ndarray:
    if encoding.lower() not in _ENCODINGS:
        raise ValueError(f"the encoding is {encoding!r}; ffx reads {', '.join(_ENCODINGS)}")
    check_size("the image", width, height)
    kind, channels, conversion = _ENCODINGS[encoding.lower()]
    dtype = np.dtype((">" if is_big_endian else "<") + kind)
    # Half as many rows of colour follow those of brightness.
    rows = height * 3 // 2 if encoding.lower().startswith("nv") else height
    row_bytes = width * channels * dtype.itemsize
    # Rows may be padded. Some drivers state no step, or one in pixels.
    step = row_bytes if len(data) == rows * row_bytes else step
    if step < row_bytes or len(data) < rows * step:
        raise ValueError(f"{len(data):,} bytes do not make a {width}×{height} {encoding} image")
    values = np.ascontiguousarray(data[: rows * step].reshape(rows, step)[:, :row_bytes])
    pixels = values.view(dtype).astype(kind).reshape(rows, width, channels)
    return _converted(pixels[..., 0] if channels == 1 else pixels, conversion)


def _converted(pixels: np.ndarray, conversion: int | None) -> np.ndarray:
    try:
        return pixels if conversion is None else cv2.cvtColor(pixels, conversion)
    except cv2.error:
        raise ValueError("the image's size does not suit its encoding") from None


def _compressed(data: bytes, form: str) -> np.ndarray:
    """Decodes JPEG, PNG or TIFF. `form` is just that, or like "rgb8; jpeg compressed bgr8"."""
    pixels = decode_image(data, "the image").numpy()
    original, _, stored = form.partition(";")
    if pixels.ndim == 3:
        # Early publishers gave OpenCV's encoder RGB, so that the file has red and blue swapped.
        return pixels[..., ::-1].copy() if "compressed rgb" in stored else pixels
    # A mosaic is compressed as a grey image, unless the publisher made it a true one first.
    is_mosaic = original.startswith("bayer_") and "mono" not in stored
    return _converted(pixels, _BAYER.get(original[6:10])) if is_mosaic else pixels


def _compressed_depth(data: bytes, form: str) -> np.ndarray:
    _, scale, offset = _DEPTH_HEADER.unpack_from(data)
    data = data[_DEPTH_HEADER.size :]
    if "rvl" in form:
        width, height = struct.unpack_from("<II", data)
        check_size("the image", width, height)
        values = decode_rvl(data[8:], width, height)
    else:
        values = decode_image(data, "the image").numpy()
    if not form.startswith("32f"):
        return values
    # Floats are stored as scale / depth + offset, rounded down, with 0 for unknown.
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(values > 0, scale / (values.astype(np.float32) - offset), np.nan)


def _zstd(data: bytes) -> np.ndarray:
    height, width, is_big_endian, step, length = _ZSTD_HEADER.unpack_from(data)
    start = _ZSTD_HEADER.size + length
    encoding, packed = data[_ZSTD_HEADER.size : start].decode(), data[start:]
    # Despite its name, this transport compresses with zlib.
    if packed.startswith(ZSTD_MAGIC):
        unpacked = decompress(packed, "zstd")
    else:
        unpacked = zlib.decompressobj(zlib.MAX_WBITS + 32).decompress(packed, MAX_RECORD_BYTES)
    return _raw(np.frombuffer(unpacked, np.uint8), encoding, height, width, is_big_endian, step)
