"""Reading and writing files. Every write replaces its file whole, or not at all."""

from ffx.io.arrays import read_npy, write_npy
from ffx.io.clouds import mask_unconfident
from ffx.io.images import read_image, write_image
from ffx.io.maps import read_depth, read_disparity, read_map, write_depth_png, write_disparity
from ffx.io.normals import surface_normals
from ffx.io.ply import write_ply
from ffx.io.preview import colourise, write_error_map, write_preview
from ffx.io.snapshot import Snapshot
from ffx.io.tof import TofDepth, is_headerless, read_tof
from ffx.io.viewer import Viewer

__all__ = [
    "Snapshot",
    "TofDepth",
    "Viewer",
    "colourise",
    "is_headerless",
    "mask_unconfident",
    "read_depth",
    "read_disparity",
    "read_image",
    "read_map",
    "read_npy",
    "read_tof",
    "surface_normals",
    "write_depth_png",
    "write_disparity",
    "write_error_map",
    "write_image",
    "write_npy",
    "write_ply",
    "write_preview",
]
