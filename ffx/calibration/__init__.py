"""Online calibration of the main camera, from one snapshot."""

from ffx.calibration.online import calibrate
from ffx.calibration.report import CalibrationReport
from ffx.calibration.rows import UnrectifiedWarning

__all__ = ["CalibrationReport", "UnrectifiedWarning", "calibrate"]
