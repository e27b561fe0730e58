"""A fit to photos with the faults of real ones: a guessed lens, a loose sensor, passers-by."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from test_nerf import BRIEF, refined_poses, with_cameras

from ffx import Camera, io, nerf, sim
from ffx.geometry.camera import angle_between, pinhole, rigid_transform, spacing
from ffx.models.weights import read_safetensors, write_weights
from ffx.nerf import supervision
from ffx.nerf.observations import DepthObservations
from ffx.nerf.pixel_density import PixelDensity
from ffx.nerf.sensor_check import check_against_stereo
from ffx.nerf.sensor_registration import register_sensors
from ffx.nerf.transients import GRID_SIDE, find_transients
from ffx.photos import DepthSource, Photo

LENS = Camera((320, 240), pinhole(280, 280, 159.5, 119.5))


def test_a_guessed_lens_is_refined_and_the_points_fit_the_refined_one(tmp_path):
    lens = replace(LENS, K=pinhole(280, 280, 162, 118), distortion=np.array([-0.1, 0, 0, 0]))
    room, cameras = sim.room(grain=0.008), sim.sweep(lens, 2.2, 0.6, 10)
    sim.photograph(room, cameras, tmp_path / "true")
    guess = replace(LENS, K=pinhole(300, 300, 159.5, 119.5))
    guessed = [guess.placed(camera.camera_from_rig) for camera in cameras]
    refined = refined_poses(with_cameras(tmp_path / "true", tmp_path / "guessed", guessed))
    found, points = refined.cameras[4], refined.sparse_points
    assert abs(found.focal - 280) < 8
    assert found.distortion[0] == pytest.approx(-0.1, abs=0.04)

    # The whole scene may have drifted a little, so its shape is what is compared.
    local = found.points_from(LENS, points.points[points.photo == 4])
    x, y = found.project(local).round().long().T
    ratios = local[:, 2] / room.render(cameras[4])[1][y, x]
    assert (ratios / ratios.median() - 1).abs().median() < 0.006


@pytest.mark.parametrize("wrong", [True, False])
def test_a_depth_sensor_is_registered_to_the_photos_points_unless_it_is_right(tmp_path, wrong):
    pose = rigid_transform(np.zeros(3), np.array([0.03, 0, 0]))
    room, sensor = sim.room(), LENS.resized((160, 120)).placed(pose)
    error = rigid_transform(np.array([0.01, -0.015, 0.01]), np.array([0.01, 0, 0.015]))
    given = replace(sensor, K=sensor.K @ pinhole(1.04, 1.04, 0, 0), camera_from_rig=error @ pose)
    photos, parts = [], []
    for index, camera in enumerate(sim.sweep(LENS, 2.2, 0.6, 4)):
        source = DepthSource(tmp_path / f"{index}.png", given if wrong else sensor)
        photos.append(Photo(tmp_path, camera, source))
        depth = room.render(photos[-1].in_scene(sensor))[1]
        io.write_image(source.path, (1000 * depth).round().numpy().astype(np.uint16))
        distance = room.render(camera)[1] / camera.rays()[..., 2]
        parts.append(DepthObservations.from_map(index, camera, distance, distance * 0 + 1, 400))
    found = register_sensors(photos, DepthObservations.concatenate(parts))[2].depth.camera
    assert wrong or found is sensor
    assert found.focal == pytest.approx(sensor.focal, rel=0.005)
    assert spacing(found, sensor) < 0.005
    assert angle_between(found, sensor) < angle_between(given, sensor) / 5


@pytest.mark.parametrize(("biased_columns", "trusted"), [(40, True), (160, False)])
def test_stereo_drops_the_measurements_that_it_contradicts(biased_columns, trusted):
    wall = 2 / LENS.rays()[..., 2]
    biased, matched = wall.clone(), torch.ones_like(wall)
    biased[:, :biased_columns] *= 0.9
    matched[:, 240:] = 0
    measured = DepthObservations.from_map(0, LENS, biased, torch.ones_like(wall), 5000)
    stereo = DepthObservations.from_map(0, LENS, wall, matched, 10**5)
    kept, is_trusted = check_against_stereo(measured, stereo, {0: LENS})
    assert is_trusted == trusted
    assert len(kept.points) == (measured.points[:, 2] > 1.9).sum()
    assert kept.points[:, 2].min() > 1.9


@pytest.mark.parametrize("scale", [1, 0.9])
def test_a_contradicted_sensor_has_little_weight_even_where_stereo_is_blind(monkeypatch, scale):
    wall = 2 / LENS.rays()[..., 2]
    matched = torch.ones_like(wall)
    matched[:, 240:] = 0
    measured = DepthObservations.from_map(0, LENS, scale * wall, torch.ones_like(wall), 5000)
    stereo = DepthObservations.from_map(0, LENS, wall, matched, 10**5)
    monkeypatch.setattr(supervision, "stereo_depth_prior", lambda *_: stereo)
    sources, points = supervision.gather_supervision(None, {0: LENS}, None, measured, stereo)
    assert (max(source.confidence.max() for source in sources) > 0.5) == (scale == 1)
    assert points[:, 2].min() > 1.9


def test_a_registered_depth_map_follows_its_photos_lens(tmp_path):
    refined = replace(LENS, K=pinhole(290, 290, 160, 119), distortion=np.array([0.1, 0, 0, 0]))
    registered, other = LENS.resized((160, 120)), replace(LENS, K=pinhole(250, 250, 160, 120))
    followed, kept = (
        Photo(tmp_path, LENS, DepthSource(tmp_path, sensor))
        .with_refined_camera(refined)
        .depth.camera
        for sensor in (registered, other)
    )
    np.testing.assert_allclose(followed.packed_lens, refined.resized((160, 120)).packed_lens)
    assert kept is other


def test_pixels_are_drawn_most_where_there_is_contrast_and_some_everywhere():
    images = [torch.full((40, 80, 4), 255, dtype=torch.uint8), torch.zeros((1, 3, 4)).byte()]
    images[0][::2, 60:, :3] = 0
    density, generator = PixelDensity(images, torch.device("cpu")), torch.Generator().manual_seed(0)
    striped, blank = (density.draw(torch.full((4000,), view), generator) for view in (0, 1))
    assert 0.7 < (striped[0] > 0.75).float().mean() < 0.8
    assert 0.12 < (striped[0] < 0.5).float().mean() < 0.18
    assert blank.mean(1).tolist() == pytest.approx([0.5, 0.5], abs=0.02)


def test_a_region_is_transient_but_a_speck_or_a_whole_photo_is_not():
    errors = 0.02 * torch.randn((5, 3, GRID_SIDE, GRID_SIDE), generator=torch.manual_seed(0))
    errors[0, :, 10:30, 20:28] += 0.2
    errors[1, :, 20:24, 20:23] += 0.9
    errors[2] += 0.2
    found = find_transients(errors)
    assert found[0, 10:30, 20:28].all()
    assert found[0].sum() < 2.5 * 20 * 8
    assert not found[1:].any()


def test_a_passer_by_is_ignored_also_after_resuming(walk, tmp_path):
    capture = shutil.copytree(walk[0], tmp_path / "capture")
    image = io.read_image(capture / "images/0002.png")
    image[30:, 60:100] = torch.tensor([255, 0, 255])
    io.write_image(capture / "images/0002.png", image)
    options = replace(BRIEF, steps=160)
    nerf.fit(capture, tmp_path / "run", options)
    sampler = nerf.Fitter(capture, tmp_path / "run", options).trainer.sampler
    assert sampler.transient[2, 14:, 19:29].all()
    assert sampler.transient.float().mean() < 0.1
    drawn = sampler.draw(20_000, torch.Generator().manual_seed(0))
    is_magenta = (drawn.colour == torch.tensor([1, 0, 1, 1])).all(2)
    assert 0.05 < drawn.valid[is_magenta].mean() < 0.2


def test_a_run_without_transients_or_observed_points_resumes(walk, tmp_path):
    nerf.fit(walk[0], tmp_path, BRIEF)
    state, notes = read_safetensors(tmp_path / "field.safetensors", "nerf")
    state = {name: tensor.clone() for name, tensor in state.items() if name != "transient"}
    notes = {key: notes[key] for key in ("seconds", "step", "least_logit")}
    write_weights(tmp_path / "field.safetensors", "nerf", state, **notes)
    (tmp_path / "observed.safetensors").unlink()
    assert nerf.Nerf.load(tmp_path).observed_points is None
    assert len(nerf.fit(walk[0], tmp_path, replace(BRIEF, steps=64)).observed_points) > 100
