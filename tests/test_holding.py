"""A stream holds a key frame's calibration, and gives it up as soon as it no longer fits."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from ffx import Fuser, sim
from ffx.fusion import holding
from ffx.fusion.holding import KeyFrames

RIG = sim.make_rig((240, 180), 225, (0.12, 0, 0))
FIXED = replace(RIG, main=replace(RIG.main, floating=False))
HAND_HELD = sim.Motion((0.004, 0, 0.002), (0, 0.003, 0))


@pytest.fixture(scope="module")
def clip():
    return list(sim.film(sim.room(), RIG, 5, camera=HAND_HELD))


def fuse(fuser, truth, **changes):
    shot = replace(truth.snapshot, **changes)
    return fuser(shot.main, shot.wide, shot.tof)


def is_held(fuser):
    return fuser._key_frames._key is not None and fuser._key_frames._age > 0


def holding_fuser(clip, **changes):
    fuser = Fuser(clip[0].snapshot.rig, model="sgm")
    for truth in clip[:3]:
        fuse(fuser, truth, **changes)
    assert is_held(fuser)
    return fuser


def error(result, truth):
    return float((result.depth / truth.depth - 1).abs().clamp_max(0.2).mean())


def with_lens_moved(truth, x=0.0, y=0.0, zoom=1.0):
    intrinsics = truth.rig.main.K * [[zoom, 1, 1], [1, zoom, 1], [1, 1, 1]]
    intrinsics[:2, 2] += x, y
    return sim.capture(truth.scene, replace(truth.rig, main=replace(truth.rig.main, K=intrinsics)))


@pytest.mark.parametrize("changes", [{}, {"tof": None}])
def test_held_frames_skip_calibration_and_are_as_good(clip, changes, monkeypatch):
    fuser = holding_fuser(clip, **changes)
    held = [fuse(fuser, truth, **changes) for truth in clip[3:]][-1]
    assert "calibration" not in held.seconds and held.calibration.accepted
    monkeypatch.setattr(KeyFrames, "offer", lambda *_: None)
    fuser.reset()
    whole = [fuse(fuser, truth, **changes) for truth in clip][-1]
    assert "calibration" in whole.seconds and whole.source == held.source
    assert error(held, clip[-1]) < 1.05 * error(whole, clip[-1])


@pytest.mark.parametrize("move", [{"x": 0.25}, {"y": -0.25}, {"zoom": 1.004}, {"x": 4, "y": 3}])
def test_a_small_movement_of_the_lens_is_calibrated_in_the_same_frame(clip, move):
    moved = with_lens_moved(clip[3], **move)
    result = fuse(holding_fuser(clip), moved)
    assert "calibration" in result.seconds
    assert moved.calibration_error(result.rig).norm(dim=1).mean() < 0.2


@pytest.mark.parametrize("part", ["main", "wide", "tof"])
@pytest.mark.parametrize("fault", ["blank", "of another scene"])
@pytest.mark.filterwarnings("ignore::ffx.UnrectifiedWarning")
def test_a_sensor_that_fails_is_still_left_out(clip, part, fault):
    scene = sim.clutter(RIG.main, 0.9, 2, np.random.default_rng(0))
    other = getattr(sim.capture(scene, clip[3].rig).snapshot, part)
    other = torch.zeros_like(other) if fault == "blank" else other
    result = fuse(holding_fuser(clip), clip[3], **{part: other})
    assert result.source != "stereo+tof" and result.reason


@pytest.mark.parametrize("changes", [{}, {"tof": None}])
def test_something_far_nearer_than_the_range_is_found_at_once(changes):
    plate = sim.ShapeScene((sim.Shape("plate", (0.05, 0, 0.5), (0.1, 0.1, 0.1)),))
    fuser = holding_fuser(list(sim.film(sim.room(), FIXED, 3)), **changes)
    truth = next(sim.film(sim.room(), FIXED, 1, objects=[(plate, sim.Motion())]))
    depth = fuse(fuser, truth, **changes).depth
    assert float(depth[truth.depth < 0.6].median()) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("options", [{"temporal": False}, {"wait": False}])
def test_independent_frames_and_those_that_do_not_wait_are_each_calibrated(clip, options):
    fuser = Fuser(RIG, model="sgm", **options)
    assert all("calibration" in fuse(fuser, truth).seconds for truth in clip[:3])


def attempts(fits, frames):
    """The frames that become key frames, if each later one fits or not."""
    key_frames, made = KeyFrames(), []
    for frame in range(frames):
        if is_tried := key_frames.key_for("inputs") is not None:
            key_frames.report(fits)
        if not (is_tried and fits):
            key_frames.offer("inputs", lambda frame=frame: made.append(frame) or "key")
    return made


def test_a_still_lens_is_calibrated_now_and_then_and_a_restless_one_is_tried_ever_less():
    period = holding._MAX_HELD_FRAMES + 1
    assert attempts(True, 3 * period) == [1, 1 + period, 1 + 2 * period]
    assert np.diff(attempts(False, 70)).tolist() == [2, 3, 5, 9, 17, 17]
