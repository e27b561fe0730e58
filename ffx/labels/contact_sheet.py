"""A picture of some triplets, for a person to check."""

from pathlib import Path

import torch

from ffx import io
from ffx.labels import layout

_ROWS, _PANEL_WIDTH = 12, 320


def write_contact_sheet(path: Path, triplets: list[dict[str, Path]]) -> None:
    """A row for each: left, centre, right, disparity (black where it was filtered out) and AO."""
    rows = []
    for files in triplets[:: -(-len(triplets) // _ROWS)]:
        left, centre, right = (io.read_image(files[kind]) for kind in layout.LISTED[:3])
        disparity = io.colourise(1 / layout.read_disparity(files["disparity"]))
        ao = (255 * layout.read_ao(files["AO"])).byte()[..., None].expand(-1, -1, 3)
        row = torch.cat([left, centre, right, disparity, ao], 1).permute(2, 0, 1)[None]
        size = max(round(len(centre) * _PANEL_WIDTH / centre.shape[1]), 1), 5 * _PANEL_WIDTH
        rows.append(torch.nn.functional.interpolate(row, size, mode="bilinear", antialias=True)[0])
    io.write_image(path, torch.cat(rows, 1).permute(1, 2, 0))
