"""Reading and writing files. Every write replaces its file whole, or not at all."""

from ffx.io.arrays import read_npy, write_npy
from ffx.io.images import read_image, write_image
from ffx.io.maps import read_depth, read_disparity, read_map, write_depth_png, write_disparity
from ffx.io.ply import write_ply
from ffx.io.preview import colourise, write_error_map, write_preview
from ffx.io.snapshot import Snapshot
from ffx.io.tof import TofDepth, is_headerless, read_tof

__all__ = [
    "Snapshot",
    "TofDepth",
    "colourise",
    "is_headerless",
    "read_depth",
    "read_disparity",
    "read_image",
    "read_map",
    "read_npy",
    "read_tof",
    "write_depth_png",
    "write_disparity",
    "write_error_map",
    "write_image",
    "write_npy",
    "write_ply",
    "write_preview",
]
