"""Simulated snapshots with known truth, for the demo, the tests and the benchmarks."""

from ffx.sim.capture import Capture, capture
from ffx.sim.photos import PhotoScene, motorcycle
from ffx.sim.planes import Plane, PlaneScene
from ffx.sim.rigs import float_lens, make_rig
from ffx.sim.tof import TofExposure, raw_samples

__all__ = [
    "Capture",
    "PhotoScene",
    "Plane",
    "PlaneScene",
    "TofExposure",
    "capture",
    "float_lens",
    "make_rig",
    "motorcycle",
    "raw_samples",
]
