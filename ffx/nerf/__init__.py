"""A hash-grid NeRF: fitting it to photos of a scene, and rendering colour and depth."""

from ffx.nerf.fitter import FitOptions, Fitter, Progress, fit
from ffx.nerf.run import Nerf, Rendering

__all__ = ["FitOptions", "Fitter", "Nerf", "Progress", "Rendering", "fit"]
