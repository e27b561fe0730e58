"""Decodes RVL, the lossless code that `compressedDepth` topics may use in place of PNG.

Wilson, "Fast Lossless Depth Image Compression", ISS 2017.
"""

import numpy as np

#: The largest number is a run over all of an image's pixels, whose 32 bits take 11 nibbles.
_MAX_NIBBLES = 11


def decode_rvl(data: bytes, width: int, height: int) -> np.ndarray:
    """Returns the uint16 image (H, W).

    The code is a series of runs: a count of zeros, a count of other pixels, and for each of those
    its difference from the one before.
    """
    numbers, pixels = _numbers(data), width * height
    is_known, is_difference = np.zeros(pixels, bool), np.zeros(len(numbers), bool)
    pixel = position = 0
    while pixel < pixels and position + 2 <= len(numbers):
        zeros, others = numbers[position : position + 2].tolist()
        is_known[pixel + zeros : pixel + zeros + others] = True
        is_difference[position + 2 : position + 2 + others] = True
        pixel, position = pixel + zeros + others, position + 2 + others
    if pixel != pixels or position > len(numbers):
        raise ValueError("the RVL data is damaged")
    zigzag, image = numbers[is_difference], np.zeros(pixels, np.uint16)
    image[is_known] = np.cumsum((zigzag >> 1) ^ -(zigzag & 1))
    return image.reshape(height, width)


def _numbers(data: bytes) -> np.ndarray:
    """Unpacks numbers of varying length. A nibble has three bits, and a flag if more follow."""
    # The nibbles fill little-endian words from the top.
    octets = np.frombuffer(data, "<u4", len(data) // 4).astype(">u4").view(np.uint8)
    nibbles = np.stack([octets >> 4, octets & 15], 1).ravel()
    ends = np.flatnonzero(nibbles < 8)
    lengths = np.diff(ends, prepend=-1)
    numbers = nibbles[ends].astype(np.int64)
    for back in range(1, min(lengths.max(initial=0), _MAX_NIBBLES)):
        longer = np.flatnonzero(lengths > back)
        numbers[longer] = numbers[longer] << 3 | nibbles[ends[longer] - back] & 7
    return numbers
