"""Cameras, lenses and rigs."""

from ffx.geometry.camera import Camera, transform_points
from ffx.geometry.rig import Rig
from ffx.geometry.tof_sensor import SPEED_OF_LIGHT, TofSensor

__all__ = ["SPEED_OF_LIGHT", "Camera", "Rig", "TofSensor", "transform_points"]
