"""The files that the commands write for a fused frame, and the report that they print."""

from pathlib import Path

from torch import Tensor

from ffx import io
from ffx.cli.common import Report
from ffx.cli.staging import replacing_result
from ffx.fusion import FusionResult
from ffx.io.clouds import write_cloud
from ffx.sequences import Outputs
from ffx.sequences.result_folder import MANIFEST

RESULT_FILES = ("depth.npy", "confidence.npy", "preview.png", "rig.json", "cloud.ply", "depth.png")


def write_result(folder: Path, result: FusionResult, image: Tensor, ply: bool, png: bool) -> None:
    """Replaces the result in `folder` with a fused frame. `image` is the main camera's."""
    snapshot = io.Snapshot(result.rig, image)
    write_depth(folder, snapshot, result.depth, result.confidence, Outputs(png=png, ply=ply))


def write_depth(
    folder: Path,
    snapshot: io.Snapshot,
    depth: Tensor,
    confidence: Tensor,
    outputs: Outputs,
    viewer: io.Viewer | None = None,
) -> None:
    """Replaces the result in `folder`. Without a main camera there is no rig.json, and no cloud."""
    if (folder / "distance.npy").exists():
        raise ValueError(f"{folder} holds a result of `ffx tof`; choose another folder")
    if (folder / MANIFEST).exists():
        raise ValueError(f"{folder} holds the results of a sequence; choose another folder")
    image, camera = snapshot.main, snapshot.rig.main
    assert image is not None
    depth = io.mask_unconfident(depth, confidence, outputs.min_confidence)
    optional = [folder / name for name in ("rig.json", "cloud.ply", "depth.png")]
    with replacing_result(folder / "depth.npy", optional) as staging:
        io.write_npy(staging / "depth.npy", depth)
        io.write_npy(staging / "confidence.npy", confidence)
        io.write_preview(staging / "preview.png", image, depth, confidence)
        if camera:
            snapshot.rig.save(staging / "rig.json")
        if camera and outputs.has_cloud:
            write_cloud(staging / "cloud.ply", camera, depth, image, confidence, outputs.normals)
        if outputs.png:
            io.write_depth_png(staging / "depth.png", depth)
    if viewer:
        viewer.show(snapshot, depth, confidence)


def require_depth(result: FusionResult) -> FusionResult:
    """Returns the result, and raises if no sensor was usable, so that it has no depth."""
    if result.source == "none":
        raise ValueError(f"there is no depth, because {result.reason}")
    return result


def describe(result: FusionResult) -> tuple[Report, str]:
    """Returns a fused frame's report for `--json`, and a line that sums it up."""
    report: Report = {"source": result.source, "reason": result.reason}
    report |= {"seconds": result.seconds, "calibration": None}
    summary = f"depth from {result.source} in {1000 * sum(result.seconds.values()):.0f} ms"
    summary += f" ({result.reason})" if result.reason else ""
    fit = result.calibration
    if fit is None:
        return report, summary
    keys = ("accepted", "reason", "residual", "matches", "inliers", "tof_offset", "uncertainty")
    report["calibration"] = {key: getattr(fit, key) for key in keys}
    if not fit.accepted:
        return report, f"{summary}; kept the prior calibration: {fit.reason}"
    summary += f"; calibrated to {fit.residual:.2f} px on {fit.inliers} of {fit.matches} points"
    return report, f"{summary} ({fit.reason})" if fit.reason else summary
