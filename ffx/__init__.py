"""Metric depth from a ToF sensor, a wide camera and a main camera with a floating lens."""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING, Any

# In a source checkout, this folder hides the installed package, which has the compiled kernels.
# Extending the path lets Python find them there.
__path__ = extend_path(__path__, __name__)

if TYPE_CHECKING:
    from ffx.calibration import CalibrationReport, UnrectifiedWarning, calibrate
    from ffx.fusion import Fuser, FusionResult
    from ffx.geometry import Camera, Rig, TofSensor
    from ffx.io import Snapshot, TofDepth
    from ffx.rectification import Rectification
    from ffx.sequences import Sequence
    from ffx.stereo import match_stereo
    from ffx.tof import TofFrame, decode_tof
    from ffx.upsampling import UpsampledDepth, upsample_depth

__all__ = [
    "CalibrationReport",
    "Camera",
    "Fuser",
    "FusionResult",
    "Rectification",
    "Rig",
    "Sequence",
    "Snapshot",
    "TofDepth",
    "TofFrame",
    "TofSensor",
    "UnrectifiedWarning",
    "UpsampledDepth",
    "calibrate",
    "decode_tof",
    "match_stereo",
    "upsample_depth",
]

#: The packages that define the names in `__all__`. The lowest come first, so that looking a name up
#: imports no more than it needs.
_EXPORTING_PACKAGES = (
    "geometry",
    "io",
    "tof",
    "rectification",
    "calibration",
    "stereo",
    "fusion",
    "upsampling",
    "sequences",
)
#: The packages that `import ffx` alone makes available, as in `ffx.sim.room()`.
_SUBMODULES = (
    *_EXPORTING_PACKAGES,
    "adaptation",
    "boards",
    "evaluation",
    "export",
    "labels",
    "models",
    "nerf",
    "ops",
    "photos",
    "reference",
    "rendering",
    "sim",
    "training",
)


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the command line can answer before torch has loaded."""
    if name == "__version__":
        return import_module("importlib.metadata").version("ffx-depth")
    if name in _SUBMODULES:
        return import_module(f"ffx.{name}")
    if name in __all__:
        for package_name in _EXPORTING_PACKAGES:
            package = import_module(f"ffx.{package_name}")
            if hasattr(package, name):
                globals()[name] = getattr(package, name)
                return globals()[name]
    raise AttributeError(f"module 'ffx' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
