"""What the commands write and say about a fused frame."""

from pathlib import Path

from torch import Tensor

from ffx import io
from ffx.cli.common import Report
from ffx.fusion import FusionResult


def write_result(folder: Path, result: FusionResult, image: Tensor, ply: bool, png: bool) -> None:
    io.write_npy(folder / "depth.npy", result.depth)
    io.write_npy(folder / "confidence.npy", result.confidence)
    result.rig.save(folder / "rig.json")
    io.write_preview(folder / "preview.png", image, result.depth, result.confidence)
    if ply:
        io.write_ply(folder / "cloud.ply", result.rig.camera("main").points(result.depth), image)
    if png:
        io.write_depth_png(folder / "depth.png", result.depth)


def describe(result: FusionResult) -> tuple[Report, str]:
    report: Report = {"source": result.source, "seconds": result.seconds, "calibration": None}
    summary = f"depth from {result.source} in {1000 * sum(result.seconds.values()):.0f} ms"
    fit = result.calibration
    if fit is None:
        return report, summary
    keys = ("accepted", "reason", "residual", "matches", "inliers", "tof_offset")
    report["calibration"] = {key: getattr(fit, key) for key in keys}
    if not fit.accepted:
        return report, f"{summary}; kept the prior calibration: {fit.reason}"
    summary += f"; calibrated to {fit.residual:.2f} px on {fit.inliers} of {fit.matches} points"
    return report, f"{summary} ({fit.reason})" if fit.reason else summary
