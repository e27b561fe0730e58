"""A picture by which to judge a rig's calibration."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ffx.calibration.rows import vertical_disparity
from ffx.geometry.optics import Optics
from ffx.image.pyramid import ImagePyramid
from ffx.io import Snapshot, colourise
from ffx.ops.fused import rasterise
from ffx.rectification import Rectification
from ffx.tof import decode_tof
from ffx.tof.points import TofPoints

# These are round values, which affect only how the picture looks.
#: Each panel is downsampled to at most this many pixels.
_PANEL_PIXELS = 800_000
#: About this many epipolar lines are drawn, in this RGB colour.
_LINES, _LINE_COLOUR = 16, (0, 255, 0)
#: ToF points are drawn above this confidence.
_MIN_CONFIDENCE = 0.05
#: Each is drawn as a square of this many ToF pixels a side, so that no gaps open between them.
_SPLAT_SIZE = 1.2


class RigCheck(NamedTuple):
    """What `check_rig` returns.

    Attributes:
        picture: (H, W, 3) uint8. It shows the rectified views with epipolar lines, and below
            them the ToF's depth over main's image.
        vertical_disparity: in the rectified views, in pixels; NaN without a pair or texture.
    """

    picture: Tensor
    vertical_disparity: float


def check_rig(snapshot: Snapshot) -> RigCheck:
    """Draws a snapshot under its rig's calibration, and measures its vertical disparity."""
    rig, rows, row_error = snapshot.rig, [], math.nan
    if snapshot.main is None or (snapshot.wide is None and snapshot.tof is None):
        raise ValueError("a check needs a main image, and a wide image or ToF data")
    if snapshot.wide is not None:
        views = Rectification.between(rig.camera("main"), rig.camera("wide"))
        own, other = (
            ImagePyramid(*views.main.sample(snapshot.main)),
            ImagePyramid(*views.wide.sample(snapshot.wide)),
        )
        pair = (own, other) if views.focal_baseline > 0 else (other, own)
        row_error = vertical_disparity(*pair)
        rows.append(torch.cat([_panel(pyramid) for pyramid in pair], 1))
        rows[0][:: max(len(rows[0]) // _LINES, 2)] = rows[0].new_tensor(_LINE_COLOUR)
    if snapshot.tof is not None:
        rows.append(
            _tof_overlay(snapshot, ImagePyramid(rig.camera("main").image("main", snapshot.main)))
        )
    width = max(row.shape[1] for row in rows)
    return RigCheck(
        torch.cat([functional.pad(r, (0, 0, 0, width - r.shape[1])) for r in rows]), row_error
    )


def _panel(pyramid: ImagePyramid) -> Tensor:
    """The downsampled image, black where the camera saw nothing."""
    factor = pyramid.factor_within(_PANEL_PIXELS)
    return pyramid.pixels(factor)[..., :3] * (pyramid.grey(factor) >= 0)[..., None]


def _tof_overlay(snapshot: Snapshot, pyramid: ImagePyramid) -> Tensor:
    """Main's image, blended with the colour-mapped ToF depth."""
    assert snapshot.tof is not None
    rig, main, device = snapshot.rig, snapshot.rig.camera("main"), pyramid.image.device
    points = TofPoints.from_frame(
        decode_tof(snapshot.tof, rig, device), rig, _MIN_CONFIDENCE, _PANEL_PIXELS
    )
    xy, depth = Optics.from_camera(main, main, device).project(points.positions())
    photo, factor = _panel(pyramid), pyramid.factor_within(_PANEL_PIXELS)
    cell = math.ceil(_SPLAT_SIZE * points.pitch * main.focal / factor)
    cells = rasterise(xy, -depth, depth[None], *pyramid.shape(factor * cell), factor * cell)[0]
    height, width = photo.shape[:2]
    seen = cells.repeat_interleave(cell, 0).repeat_interleave(cell, 1)[:height, :width]
    return torch.where(seen.isnan()[..., None], photo, photo // 2 + colourise(seen).to(device) // 2)
