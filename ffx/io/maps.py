"""Depth and disparity in the formats that other tools read."""

import re
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ffx.files import PathLike, read_bytes
from ffx.inputs import Array, as_tensor, check_size
from ffx.io.arrays import read_npy, write_npy
from ffx.io.images import read_image, write_image

DISPARITY_SUFFIXES = (".npy", ".pfm", ".png")
_LARGEST_LEVEL = 2**16 - 1


def read_map(path: PathLike) -> Tensor:
    """(H, W) as stored, from .npy or an image of one channel."""
    values = read_npy(path) if Path(path).suffix.lower() == ".npy" else read_image(path)
    if values.ndim != 2:
        raise ValueError(f"{path}: must have one channel, got shape {tuple(values.shape)}")
    return values


def read_depth(path: PathLike) -> Tensor:
    """Metres, from a map of floats, or of integers in millimetres. NaN is unknown."""
    values = read_map(path)
    depth = values.float() if values.is_floating_point() else values.float() / 1000
    return depth.where((depth > 0) & depth.isfinite(), torch.nan)


def read_disparity(path: PathLike) -> Tensor:
    """What `write_disparity` writes. NaN is unknown."""
    suffix = check_disparity_suffix(path)
    values = _read_pfm(path) if suffix == ".pfm" else read_map(path)
    if suffix != ".png":
        return values.float().nan_to_num(torch.nan, torch.nan, torch.nan)
    if values.dtype != torch.uint16:
        raise ValueError(f"{path}: a PNG of disparity must have 16 bits, got {values.dtype}")
    return torch.where(values.float() > 0, values.float() / 256, torch.nan)


def _read_pfm(path: PathLike) -> Tensor:
    """Only the scale's sign counts. OpenCV's reader divides by it."""
    data = read_bytes(path)
    header = re.match(rb"Pf\s+(\d{1,9})\s+(\d{1,9})\s+(-?)[\d.eE+-]+\s", data)
    if not header:
        raise ValueError(f"{path}: not a PFM file of one channel")
    width, height = int(header[1]), int(header[2])
    check_size(str(path), width, height)
    # A header with Windows line ends is one byte longer.
    start = header.end() + (
        data.startswith(b"\r\n", header.end() - 1) and (len(data) - header.end()) % 4 == 1
    )
    if len(data) - start < 4 * width * height:
        raise ValueError(f"{path}: truncated")
    rows = np.frombuffer(data, "<f4" if header[3] else ">f4", width * height, start)
    return as_tensor("the map", rows.reshape(height, width)[::-1])


def write_depth_png(path: PathLike, depth: Array) -> None:
    """Millimetres in 16 bits. Zero stands for unknown, and for anything past 65.535 m."""
    write_levels(path, (as_tensor("depth", depth) * 1000).round())


def write_disparity(path: PathLike, disparity: Array) -> None:
    """As .npy; as .pfm (unknown is infinity); or as KITTI's .png (× 256, unknown is zero)."""
    disparity = as_tensor("disparity", disparity).float()
    suffix = check_disparity_suffix(path)
    if suffix == ".npy":
        write_npy(path, disparity)
    elif suffix == ".pfm":
        write_image(path, torch.where(disparity.isnan(), torch.inf, disparity))
    else:
        levels = (disparity * 256).round()
        # A few strays are written as unknown. More would silently lose part of the scene.
        misfits = float(((disparity < -1) | (levels > _LARGEST_LEVEL)).float().mean())
        if misfits > 0.01:
            raise ValueError(
                f"{path}: PNG holds disparities from 0 to 256, and {misfits:.0%} of these are "
                "outside that; write .pfm or .npy"
            )
        write_levels(path, torch.where(disparity >= -1, levels.clamp_min(1), 0))


def check_disparity_suffix(path: PathLike) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in DISPARITY_SUFFIXES:
        raise ValueError(f"{path}: disparity is written as {', '.join(DISPARITY_SUFFIXES)}")
    return suffix


def write_levels(path: PathLike, levels: Tensor) -> None:
    """Whole numbers in 16 bits. Those that don't fit become zero."""
    fits = (levels > 0) & (levels <= _LARGEST_LEVEL)
    write_image(path, torch.where(fits, levels, 0).cpu().to(torch.uint16))
