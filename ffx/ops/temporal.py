"""The ops that steady a stream's depth."""

from typing import Any

from torch import Tensor

from ffx.layouts.history import CELL, EVIDENCE_PLANES, HISTORY_PLANES
from ffx.ops.registry import Buffer, Buffers, native_op, shape_of
from ffx.reference import odometry
from ffx.reference import temporal as reference


def _steady(depth: Tensor) -> Buffers:
    return dict.fromkeys(("steady_depth", "steady_confidence"), Buffer(depth.shape))


@native_op(odometry.fit_motion)
def fit_motion(xy: Tensor, **_: Any) -> Buffers:
    return {"twist": Buffer((6,)), "before_from_now": Buffer((3, 4)), "predicted": Buffer(xy.shape)}


@native_op(reference.warp_history)
def warp_history(depth: Tensor, **_: Any) -> Buffers:
    height, width = shape_of("depth", depth, 2)
    return {
        "predicted": Buffer((HISTORY_PLANES, height, width)),
        "evidence": Buffer((EVIDENCE_PLANES, -(-height // CELL), width)),
    }


@native_op(reference.update_history)
def update_history(depth: Tensor, **_: Any) -> Buffers:
    return _steady(depth) | {"history": Buffer((HISTORY_PLANES, *depth.shape))}


@native_op(reference.spread_correction)
def spread_correction(depth: Tensor, **_: Any) -> Buffers:
    return _steady(depth)
