"""Simulated snapshots with ground truth, for training, the demo, the tests and the benchmarks."""

from ffx.sim.capture import Capture, Scene, capture
from ffx.sim.layouts import clutter, room, still_life, wall
from ffx.sim.motion import Motion, film
from ffx.sim.optics import Look
from ffx.sim.photos import PhotoScene, motorcycle
from ffx.sim.rigs import float_lens, make_rig
from ffx.sim.shapes import Shape, ShapeScene, Surface
from ffx.sim.textures import Atlas
from ffx.sim.tof import TofExposure, depth_map, raw_samples
from ffx.sim.variety import random_capture
from ffx.sim.walk import orbit, photograph, sweep, take_snapshots

__all__ = [
    "Atlas",
    "Capture",
    "Look",
    "Motion",
    "PhotoScene",
    "Scene",
    "Shape",
    "ShapeScene",
    "Surface",
    "TofExposure",
    "capture",
    "clutter",
    "depth_map",
    "film",
    "float_lens",
    "make_rig",
    "motorcycle",
    "orbit",
    "photograph",
    "random_capture",
    "raw_samples",
    "room",
    "still_life",
    "sweep",
    "take_snapshots",
    "wall",
]
