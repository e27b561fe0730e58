"""Reading ToF frames: raw samples, phasors, depth maps, and the two formats called DEPTH16."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import register_pytree_node

from ffx.core.files import PathLike, naming, read_bytes
from ffx.core.inputs import Array, as_tensor
from ffx.io.arrays import read_npy
from ffx.io.maps import read_map

HEADERLESS_SUFFIXES = (".bin", ".raw")
#: Android's DEPTH16 has millimetres in the low 13 bits of a word, and a confidence code above.
_RANGE_BITS = 13
# The next values tell Android's DEPTH16 from plain depth. They are round ones, not fitted to data.
#: Neighbours on one surface differ by less than this fraction of their depth.
MAX_SURFACE_STEP = 0.04
#: Android marks an invalid pixel by a code with no millimetres. Words are Android's if more than
#: this fraction of those with a code look so.
_MAX_EMPTY_FRACTION = 0.1
#: Words are also Android's if, where the top bits change, continuous low bits outnumber continuous
#: words by this fraction of the changes.
_MAX_ANDROID_LEAD = 0.25
#: In plain depth, at least this fraction of neighbours beyond 8191 lie on one surface.
_MIN_CONTINUOUS_FRACTION = 0.5
#: Without other evidence, depth is plain if this fraction of the high words is under 16,384 mm,
#: which is about as far as a ToF camera reaches.
_MIN_IN_RANGE_FRACTION = 0.9


@dataclass(frozen=True, eq=False)
class TofDepth:
    """The frame of a ToF sensor that decodes its own samples into a depth map.

    Attributes:
        depth: (H, W), in millimetres if integers and in metres if floats, unless the rig states a
            `depth_unit_m`. Zero or NaN is unknown.
        amplitude: (H, W), the strength of the return, on any scale.
        confidence: (H, W), from 0 to 1 if floats. Integers count relative to their largest.
        radial: whether `depth` is the distance along each pixel's ray. Otherwise it is z.

    Examples:
        >>> import numpy as np
        >>> from ffx import TofDepth
        >>> words = np.array([[1500, 1 << 13]], np.uint16)  # Android's DEPTH16
        >>> frame = TofDepth.from_depth16(words)
        >>> frame.depth.tolist(), frame.confidence.tolist()
        ([[1500, 0]], [[1.0, 0.0]])
    """

    depth: Array
    amplitude: Array | None = None
    confidence: Array | None = None
    radial: bool = False

    @classmethod
    def from_depth16(cls, samples: Array) -> "TofDepth":
        """Unpacks Android's DEPTH16.

        Args:
            samples: (H, W) 16-bit words, with 13 bits of millimetres under 3 bits of confidence.
        """
        code, millimetres = _split_depth16(_as_words(samples))
        # Code 0 is full confidence, and the others rise from none in sevenths.
        return cls(millimetres, confidence=(code - 1) % 8 / 7)


# As a pytree, a TofDepth can be sliced, copied and moved by the code that does so for tensors.
register_pytree_node(
    TofDepth,
    lambda tof: ([tof.depth, tof.amplitude, tof.confidence], tof.radial),
    lambda maps, radial: replace(TofDepth(*maps), radial=radial),
)


def is_headerless(path: PathLike) -> bool:
    """Tells whether a file's suffix is that of bare 16-bit words, whose size must be given.

    Examples:
        >>> from ffx import io
        >>> io.is_headerless("depth.BIN"), io.is_headerless("depth.png")
        (True, False)
    """
    return Path(path).suffix.lower() in HEADERLESS_SUFFIXES


def read_tof(path: PathLike, size: tuple[int, int] | None = None) -> Tensor | TofDepth:
    """Reads one ToF frame, in any form that `Fuser` and `decode_tof` take.

    A file is DEPTH16 if its name says so, or if it is headerless. Its words then show whether it is
    Android's DEPTH16 or plain depth, as the Azure Kinect's is. A map with "distance" in its name
    is taken to be along the ray.

    Args:
        path: a .npy file, an image, or a headerless .bin or .raw file.
        size: the (width, height) of a headerless file.

    Returns:
        Raw samples or phasors as a tensor, or a map (H, W) as a `TofDepth`.

    Raises:
        ValueError: if the file is damaged, or is headerless and not of the given size.

    Examples:
        >>> import numpy as np
        >>> from ffx import io
        >>> np.array([1500, 2000], "<u2").tofile("tof_distance.bin")
        >>> frame = io.read_tof("tof_distance.bin", size=(2, 1))
        >>> frame.depth.tolist(), frame.radial
        ([[1500, 2000]], True)
    """
    path = Path(path)
    if is_headerless(path):
        values = read_words(path, size)
    else:
        values = read_npy(path, real=False) if path.suffix.lower() == ".npy" else read_map(path)
    name = path.stem.lower()
    if is_headerless(path) or "depth16" in name:
        with naming(path):
            depth = unpack_depth16(values)
    elif values.ndim == 2 and not values.is_complex():
        depth = TofDepth(values)
    else:
        return values
    return replace(depth, radial="distance" in name)


def unpack_depth16(samples: Tensor) -> TofDepth:
    """Reads 16-bit words as Android's DEPTH16 or as plain depth, whichever they show to be."""
    words = _as_words(samples)
    return TofDepth(words) if _is_plain_depth(words) else TofDepth.from_depth16(samples)


def _as_words(samples: Array) -> Tensor:
    samples = as_tensor("DEPTH16", samples)
    if samples.dtype not in (torch.uint16, torch.int16):
        raise ValueError(f"DEPTH16 must be 16-bit integers, got {samples.dtype}")
    return samples.int() & 0xFFFF


def _split_depth16(words: Tensor) -> tuple[Tensor, Tensor]:
    """Splits words into Android's confidence code and its millimetres."""
    return words >> _RANGE_BITS, words & (2**_RANGE_BITS - 1)


def _is_plain_depth(words: Tensor) -> bool:
    """Whether the top three bits are part of the depth, and not Android's confidence code.

    Where those bits change between neighbours on one surface, Android's low bits are continuous.
    In plain depth, the whole word is.
    """
    if words.ndim != 2:
        return False
    words = words.where(words != 0xFFFF, 0)  # this value marks an invalid pixel
    code, low = _split_depth16(words)
    high = code > 0
    if not high.any():
        return True
    if (low[high] == 0).float().mean() > _MAX_EMPTY_FRACTION:
        return False

    code_pairs, low_pairs, word_pairs = map(_neighbour_pairs, (code, low, words))
    changing = (code_pairs[:, 0] != code_pairs[:, 1]) & (low_pairs > 0).all(1)
    android_votes = int(_is_continuous(low_pairs[changing]).sum())
    plain_votes = int(_is_continuous(word_pairs[changing]).sum())
    if android_votes > _MAX_ANDROID_LEAD * changing.sum() + plain_votes:
        return False
    far_pairs = word_pairs[(code_pairs > 0).all(1)]
    if _is_continuous(far_pairs).float().mean() < _MIN_CONTINUOUS_FRACTION:
        return False
    is_in_range = (code[high] == 1).float().mean() > _MIN_IN_RANGE_FRACTION
    return plain_votes > android_votes or bool(is_in_range)


def _neighbour_pairs(plane: Tensor) -> Tensor:
    """The values (N, 2) of all horizontal and vertical neighbours in a map (H, W)."""
    across = plane.unfold(1, min(2, plane.shape[1]), 1)
    down = plane.unfold(0, min(2, len(plane)), 1)
    return torch.cat([windows[..., [0, -1]].reshape(-1, 2) for windows in (across, down)])


def _is_continuous(pairs: Tensor) -> Tensor:
    """Whether each pair (N, 2) of depths may lie on one surface."""
    return (pairs[:, 0] - pairs[:, 1]).abs() < MAX_SURFACE_STEP * pairs.amax(1)


def read_words(path: Path, size: tuple[int, int] | None) -> Tensor:
    """Reads (H, W) little-endian 16-bit words from a headerless file of this (width, height)."""
    if size is None:
        raise ValueError(f"{path}: the file has no header, so its size must be given")
    data, (width, height) = read_bytes(path), size
    if len(data) != 2 * width * height:
        raise ValueError(
            f"{path}: has {len(data):,} bytes, but DEPTH16 of {width}×{height} has "
            f"{2 * width * height:,}; it may be truncated, or have padded rows"
        )
    return as_tensor("DEPTH16", np.frombuffer(data, "<u2").reshape(height, width))
