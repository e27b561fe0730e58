"""Depth for a frame that has no usable stereo pair: from ToF and main's image, or none at all."""

import math
from dataclasses import replace

import torch

from ffx.calibration.hypothesis import Hypothesis
from ffx.calibration.observations import main_optics
from ffx.calibration.photo_edges import ProjectedTof
from ffx.calibration.report import CalibrationResult
from ffx.fusion.confidence import penalise_edges
from ffx.fusion.edge_check import EdgeCheck, check_edges
from ffx.fusion.frame import Frame, Fused
from ffx.fusion.sensor_selection import SensorSelection, check_tof_alone, tof_correction
from ffx.fusion.tof_only import upsample_tof
from ffx.geometry import Camera
from ffx.geometry.camera import angle_between
from ffx.tof import TofFrame
from ffx.tof.points import TofPoints, usable_points


def fuse_without_stereo(frame: Frame, first: Hypothesis, selection: SensorSelection) -> Fused:
    """Guided ToF upsampling for a frame whose images failed their checks; no depth without ToF."""
    calibration = first.calibration and first.calibration.rejected(frame.prior.start)
    tof, points = first.observations.tof, first.observations.points
    if selection.use_tof and tof and points and frame.plan.branch("has ToF", points.count() > 0):
        projected, edges = _project_and_check(frame, tof, points, calibration)
        fused = _upsample(frame, projected, edges, calibration, selection.reason)
        if selection.confidence_scale < 1:
            fused.confidence.mul_(selection.confidence_scale)
    else:
        fused = _no_depth(frame, calibration, selection.reason)
    return fused._replace(repeatable=fused.repeatable and selection.bounds is not None)


def fuse_without_wide(frame: Frame, tof: TofFrame | None) -> Fused:
    """Guided ToF upsampling. The photo's edges check the ToF frame, since stereo cannot."""
    assert tof is not None and frame.raw_tof is not None
    with frame.timing("tof"):
        points = usable_points(tof, frame.rig, frame.plan)
    if reason := check_tof_alone(tof, points, frame.raw_tof, frame.history, frame.plan):
        return _no_depth(frame, None, reason)
    projected, edges = _project_and_check(frame, tof, points, None)
    if edges.camera and frame.settings.repair:
        return _upsample_in_new_pose(frame, tof, projected, edges.camera)
    fused = _upsample(frame, projected, edges, None, "")
    return fused._replace(history=replace(frame.history, tof_agreed=True))


def _upsample_in_new_pose(
    frame: Frame, tof: TofFrame, projected: ProjectedTof, camera: Camera
) -> Fused:
    """Guided ToF upsampling, with the ToF camera in the pose that aligns the edges."""
    # A late ToF frame looks like a rotation, and the next good frame must undo that exactly.
    given, half_pixel = frame.settings.rig, math.degrees(projected.points.pitch / 2)
    is_undone = angle_between(given.camera("tof"), camera) < half_pixel
    rig = given if is_undone and frame.rig is not given else replace(frame.rig, tof=camera)
    projected = ProjectedTof.from_points(
        usable_points(tof, rig), projected.main, projected.optics, projected.photo
    )
    aligned = EdgeCheck(frame.main.new_ones((), dtype=torch.bool))
    fused = _upsample(frame, projected, aligned, None, tof_correction(frame.rig, rig))

    history = replace(frame.history, tof_agreed=True)
    # Where stereo calibrates the lens, its shift must not stay in the ToF camera's pose.
    if not (frame.rig.camera("main").floating and history.images_agreed):
        history = replace(history, rig=rig)
    return fused._replace(history=history, repeatable=False)


def _project_and_check(
    frame: Frame, tof: TofFrame, points: TofPoints, calibration: CalibrationResult | None
) -> tuple[ProjectedTof, EdgeCheck]:
    """The ToF points in main's image, and whether their depth edges lie on its edges."""
    with frame.timing("upsampling"):
        main, photo = frame.rig.camera("main"), frame.photo
        optics = main_optics(frame.rig, calibration, frame.main.device, frame.plan)
        projected = ProjectedTof.from_points(points, main, optics, photo)
    with frame.timing("checks"):
        may_refuse = frame.wide is None and not frame.history.tof_agreed
        return projected, check_edges(projected, tof.unambiguous_range, may_refuse, frame.plan)


def _upsample(
    frame: Frame,
    projected: ProjectedTof,
    edges: EdgeCheck,
    calibration: CalibrationResult | None,
    reason: str,
) -> Fused:
    with frame.timing("upsampling"):
        depth, confidence = upsample_tof(projected, frame.settings.model, frame.plan)
        if not edges.same_scene:
            confidence = torch.zeros_like(confidence)
        elif projected.main.floating or edges.camera:
            confidence = penalise_edges(depth, confidence, ~edges.aligned)
    reason = "; and ".join(filter(None, [reason, edges.reason]))
    fused = Fused(depth, confidence, "tof", reason, calibration, frame.history, frame.prior)
    return fused._replace(repeatable=not edges.reason)


def _no_depth(frame: Frame, calibration: CalibrationResult | None, reason: str) -> Fused:
    depth = frame.main.new_full(frame.main.shape[:2], math.nan, dtype=torch.float32)
    confidence = torch.zeros_like(depth)
    return Fused(depth, confidence, "none", reason, calibration, frame.history, frame.prior)
