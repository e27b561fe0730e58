"""The files of a set of triplets, laid out as NeRF-Supervised Deep Stereo's are."""

import re
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ffx import io
from ffx.files import read_text, write_text
from ffx.io.maps import write_levels

LISTED = ("left", "center", "right", "disparity", "AO")
PROXIES = ("sgm_pair", "sgm_triplet")
LIST = "triplets.txt"
DISPARITY_LEVELS, AO_LEVELS = 64, 65536


def plain(name: str) -> str:
    """The list separates its paths with spaces, so those in a name are escaped as in a URL."""
    return re.sub(r"[\s%]", lambda found: "".join(f"%{b:02X}" for b in found[0].encode()), name)


def paths_of(photo: str, baseline: float, section: str = "Q") -> dict[str, Path]:
    """A triplet's files, from its scene's folder."""
    folder = Path(section, f"baseline_{np.format_float_positional(baseline, min_digits=2)}")
    return {kind: folder / kind / f"{plain(photo)}.png" for kind in LISTED + PROXIES}


def write_disparity(path: Path, disparity: Tensor) -> None:
    """Zero stands for unknown, and for anything past 1024 pixels."""
    write_levels(path, (disparity * DISPARITY_LEVELS).round())


def write_ao(path: Path, ao: Tensor) -> None:
    write_levels(path, (ao * AO_LEVELS).round().clamp_max(AO_LEVELS - 1))


def read_disparity(path: Path) -> Tensor:
    levels = _read_levels(path)
    return torch.where(levels > 0, levels / DISPARITY_LEVELS, torch.nan)


def read_ao(path: Path) -> Tensor:
    return _read_levels(path) / AO_LEVELS


def _read_levels(path: Path) -> Tensor:
    levels = io.read_map(path)
    if levels.dtype != torch.uint16:
        raise ValueError(f"{path}: expected 16 bits a pixel, got {levels.dtype}")
    return levels.float()


def join_lists(out: Path) -> None:
    """Writes the list of all scenes' triplets. Another process may finish a scene meanwhile."""
    written = None
    while written != (text := "".join(map(_lines, sorted(out.glob(f"*/{LIST}"))))):
        write_text(out / LIST, written := text)


def _lines(path: Path) -> str:
    return read_text(path) if path.stat().st_size else ""
