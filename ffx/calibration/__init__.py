"""Online calibration of the floating main camera, from one snapshot."""

from ffx.calibration.online import CalibrationReport, calibrate

__all__ = ["CalibrationReport", "calibrate"]
