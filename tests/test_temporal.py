"""Steady depth: less noise, and neither ghosts nor lag.

Most tests give the filter true depth with known noise, so that no model's faults hide its own.
"""

from dataclasses import replace

import numpy as np
import pytest
import torch

from ffx import Camera, Fuser, sim
from ffx.core.grids import window_max
from ffx.fusion.temporal import filter as temporal_filter
from ffx.fusion.temporal import steady
from ffx.fusion.temporal.odometry import measure_odometry
from ffx.geometry import Rig
from ffx.geometry.camera import pinhole
from ffx.image.pyramid import ImagePyramid

CAMERA = Camera((128, 96), pinhole(120, 120, 63.5, 47.5), [0.05, 0, 0, 0, 0])
FISHEYE = Camera((128, 96), pinhole(80, 80, 63.5, 47.5), [0.05, 0, 0, 0], "fisheye")
ROOM = sim.room(grain=0.012)
BLANK = sim.Surface(tint=(0.6, 0.6, 0.55), contrast=0)
HAND_HELD = sim.Motion(velocity=(0.012, 0.004, 0.015), spin=(0.002, -0.006, 0.004))
NOISE = 0.004


def film(frames, scene=ROOM, lens=CAMERA, **options):
    return list(sim.film(scene, Rig(main=lens), frames, **options))


def plate(surface, velocity):
    shape = sim.Shape("plate", (0, -0.1, 1), (0.3, 0.3, 1), surface=surface)
    return [(sim.ShapeScene((shape,)), sim.Motion(velocity))]


def lens_of(truth):
    return torch.tensor(truth.rig.main.packed_lens, dtype=torch.float32)


def noisy(clip):
    truth = torch.stack([frame.depth for frame in clip])
    noise = torch.randn(truth.shape, generator=torch.Generator().manual_seed(0))
    return truth * (1 + NOISE * noise), truth


def filtered(clip, measured, confidence=None, used_tof=False):
    history, results = None, []
    confidence = torch.full_like(measured, 0.9) if confidence is None else confidence
    for truth, *own in zip(clip, measured, confidence, strict=True):
        view = ImagePyramid(truth.snapshot.main), lens_of(truth)
        depth, _, history = steady(*own, *view, history, truth.rig.main.fisheye, used_tof)
        results.append(depth)
    return torch.stack(results)


def error(depth, truth):
    return (depth / truth - 1).abs()


@pytest.fixture(scope="module")
def still():
    return film(20)


@pytest.mark.parametrize("lens", [CAMERA, FISHEYE])
def test_odometry_finds_the_cameras_motion_and_exposure_despite_a_moving_object(lens):
    motion = sim.Motion((0.03, -0.01, 0.04), (0.01, 0.04, -0.02))
    before, now = film(2, lens=lens, camera=motion, objects=plate(sim.Surface(), (-0.03, 0, 0)))
    images = ImagePyramid((0.8 * now.snapshot.main).byte()), ImagePyramid(before.snapshot.main)
    found = measure_odometry(*images, now.depth, (lens_of(now),) * 2, lens.fisheye, 1)
    np.testing.assert_allclose(found.before_from_now, motion.pose(1)[:3], atol=0.004)
    np.testing.assert_allclose(found.gains, 0.8, atol=0.03)


@pytest.mark.parametrize("max_pixels", [10**6, 4000])
def test_noise_and_flicker_on_a_still_scene_fade(still, monkeypatch, max_pixels):
    monkeypatch.setattr(temporal_filter, "_MAX_FILTERED_PIXELS", max_pixels)
    truth = torch.stack([frame.depth for frame in still])
    # A model's errors are shared by neighbours, which a large frame's filter counts on.
    draws = torch.randn(2, 20, 6, 8, generator=torch.Generator().manual_seed(0))
    noise = torch.nn.functional.interpolate(draws[:1], truth.shape[1:], mode="bicubic")[0]
    flips = torch.nn.functional.interpolate(draws[1:], truth.shape[1:])[0] > 1.7
    flips[:3] = False
    measured = truth * (1 + NOISE * noise) * (1 + 0.5 * flips)
    result = filtered(still, measured)
    assert result[0].equal(measured[0])
    assert result.std(0).median() < measured.std(0).median() / 3
    assert (error(result, truth)[flips] < 0.02).float().mean() > 0.9


@pytest.mark.parametrize("lens", [CAMERA, FISHEYE, replace(CAMERA, floating=True)])
def test_the_history_follows_the_camera_and_its_lens(lens):
    clip = film(10, lens=lens, camera=HAND_HELD, lens_jumps=True)
    measured, truth = noisy(clip)
    errors = error(filtered(clip, measured), truth)[-1]
    assert errors.median() < 0.6 * error(measured, truth).median()
    assert (errors > 0.05).float().mean() < 0.004


@pytest.mark.parametrize(("sideways", "is_held"), [(0, True), (0.02, False)])
def test_a_further_surface_wins_at_once_only_if_the_camera_may_have_uncovered_it(sideways, is_held):
    clip = film(6, sim.wall(2), camera=sim.Motion((sideways, 0, 0)))
    measured = torch.stack([frame.depth for frame in clip])
    measured[-1, 20:23, 30:33] *= 2
    assert (float(filtered(clip, measured)[-1, 21, 31]) < 3) == is_held


def test_a_long_slow_pan_neither_blurs_nor_shifts_an_edge():
    clip = film(40, camera=sim.Motion(spin=(0, 0.0015, 0)), oversampling=2)
    measured, truth = noisy(clip)
    result = filtered(clip, measured)[-1]
    nearest, furthest = -window_max(-truth[-1], 1), window_max(truth[-1], 1)
    assert ((result > 0.98 * nearest) & (result < 1.02 * furthest)).all()
    assert (error(result, truth[-1]) > 0.03).float().mean() < 0.003


@pytest.mark.parametrize(
    ("surface", "velocity"),
    [
        (sim.Surface(2, grain=0.012), (0.03, 0, 0)),
        (BLANK, (-0.02, 0.01, 0)),
        (BLANK, (0.002, 0, 0)),
        (BLANK, (0, 0, -0.04)),
        (BLANK, (0, 0, 0.015)),
    ],
)
def test_a_moving_object_leaves_no_ghost(surface, velocity):
    clip = film(12, objects=plate(surface, velocity), oversampling=2)
    measured, truth = noisy(clip)
    assert (error(filtered(clip, measured), truth) > 0.03).float().mean((1, 2)).max() < 0.002


def test_tof_is_believed_about_an_object_that_the_image_does_not_show():
    wall = sim.ShapeScene((sim.Shape("plate", (0, 0, 2), surface=BLANK),))
    clip = film(10, wall, objects=plate(BLANK, (0.03, 0, 0)))
    measured, truth = noisy(clip)
    assert error(filtered(clip, measured, used_tof=True), truth)[3:].max() < 0.03


@pytest.mark.parametrize("rate", [0.001, 0.02])
@pytest.mark.parametrize("whole", [False, True])
def test_a_slow_approach_lags_by_less_than_a_frames_noise(still, whole, rate):
    region = np.s_[:, :, :] if whole else np.s_[:, 30:70, 40:90]
    measured, truth = noisy(still)
    for depth in (measured, truth):
        depth[region] *= (1 - rate) ** torch.arange(20.0)[:, None, None]
    lag = (filtered(still, measured) / truth - 1)[region].mean((1, 2))
    assert lag.max() < NOISE


@pytest.mark.parametrize("scene", [sim.room(0.6, 0.012), sim.wall(3.0), sim.still_life()])
def test_the_first_frame_after_a_cut_is_left_as_it_is(still, scene):
    """The first of these looks exactly like the scene before it, and the last has gaps."""
    clip = still[:6] + film(1, scene, seed=1)
    measured, _ = noisy(clip)
    torch.testing.assert_close(
        filtered(clip, measured)[-1], measured[-1], rtol=0, atol=0, equal_nan=True
    )


def test_a_change_of_exposure_keeps_the_history(still):
    clip = still[:10] + film(1, seed=1, looks=(sim.Look(gains=(0.7, 0.75, 0.8)),) * 2)
    measured, truth = noisy(clip)
    assert error(filtered(clip, measured), truth)[-1].median() < error(measured, truth).median() / 2


@pytest.mark.parametrize(("wrong_frames", "confidence", "limit"), [(1, 0.9, 3), (7, 0.3, 24)])
def test_a_wrong_depth_does_not_lock_in(still, wrong_frames, confidence, limit):
    """Even if the right one comes with far less confidence."""
    measured, truth = noisy(2 * still)
    measured[:wrong_frames, 30:50, 40:70] *= 1.5
    confidences = torch.full_like(measured, 0.9)
    confidences[wrong_frames:, 30:50, 40:70] = confidence
    result = filtered(2 * still, measured, confidences)
    assert error(result, truth)[wrong_frames + limit :].max() < 0.03


def test_unknown_depth_stays_unknown_and_does_not_spread(still):
    measured, _ = noisy(still[:5])
    measured[1], measured[3, 20:40, 20:40] = torch.nan, torch.nan
    assert filtered(still[:5], measured).isnan().equal(measured.isnan())


RIG = sim.make_rig((160, 120), 150, (0.12, 0, 0), tof_scale=0.25)


@pytest.fixture(scope="module")
def snapshots():
    return [frame.snapshot for frame in sim.film(sim.room(grain=0.008), RIG, 9)]


@pytest.mark.parametrize("sensors", [("wide", "tof"), ("wide",), ("tof",)])
def test_a_stream_is_steadier_than_independent_frames(snapshots, sensors):
    spreads = []
    for fuser in (Fuser(RIG, model="sgm"), Fuser(RIG, model="sgm", temporal=False)):
        results = [fuser(s.main, **{name: getattr(s, name) for name in sensors}) for s in snapshots]
        spreads.append(torch.stack([result.depth for result in results[4:]]).std(0).median())
    assert spreads[0] < spreads[1] / 3


def test_a_stream_shares_no_memory_with_its_caller_and_forgets_on_reset(snapshots):
    careless, careful = Fuser(RIG, model="sgm"), Fuser(RIG, model="sgm")
    results = []
    for snapshot in snapshots[:3]:
        main = snapshot.main.clone()
        result = careless(main, tof=snapshot.tof)
        results.append(careful(snapshot.main, tof=snapshot.tof).depth)
        assert result.depth.equal(results[-1])
        for tensor in (main, result.depth, result.confidence):
            tensor.zero_()
    careful.reset()
    assert careful(snapshots[0].main, tof=snapshots[0].tof).depth.equal(results[0])


def test_without_the_filter_a_frame_does_not_depend_on_the_last(snapshots):
    first, second = ((s.main, None, s.tof) for s in snapshots[:2])
    fuser = Fuser(RIG, temporal=False)
    fuser(*first)
    assert fuser(*second).depth.equal(Fuser(RIG)(*second).depth)


def test_a_filmed_object_moves_and_keeps_its_texture():
    fixed = Camera((128, 96), pinhole(100, 100, 63.5, 47.5))
    quiet = sim.Look(noise=0), sim.Look()
    first, second = film(2, lens=fixed, objects=plate(sim.Surface(), (0.05, 0, 0)), looks=quiet)
    assert (first.depth[30:45, 55:75] == 1).all() and second.depth[40, 51] > 1
    moved = second.snapshot.main[30:45, 60:80].int() - first.snapshot.main[30:45, 55:75]
    assert moved.abs().max() <= 1
