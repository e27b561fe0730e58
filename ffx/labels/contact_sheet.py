"""A picture of some triplets, for a person to check."""

import math
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from ffx import io
from ffx.labels import layout

#: The most triplets on a sheet, and each panel's width in pixels: a row of five fits on a screen.
_MAX_ROWS, _PANEL_WIDTH = 12, 320


def write_contact_sheet(path: Path, triplets: list[dict[str, Path]]) -> None:
    """Writes a row for each triplet: left, centre, right, disparity and ambient occlusion (AO).

    The disparity is black where there is no label.
    """
    rows = []
    for files in triplets[:: math.ceil(len(triplets) / _MAX_ROWS)]:
        views = [io.read_image(files[kind]) for kind in layout.VIEWS]
        disparity = io.colourise(1 / layout.read_disparity(files["disparity"]))
        ao = (255 * layout.read_ao(files["AO"])).byte()[..., None].expand(-1, -1, 3)
        rows.append([*views, disparity, ao])
    write_sheet(path, rows)


def write_sheet(path: Path, panels: list[list[Tensor]]) -> None:
    """Writes rows of equally many panels (H, W, 3) uint8. A row's panels have one size."""
    rows = []
    for own in panels:
        row, (height, width) = torch.cat(own, 1).permute(2, 0, 1)[None], own[0].shape[:2]
        size = max(round(height * _PANEL_WIDTH / width), 1), len(own) * _PANEL_WIDTH
        rows.append(functional.interpolate(row, size, mode="bilinear", antialias=True)[0])
    io.write_image(path, torch.cat(rows, 1).permute(1, 2, 0))
