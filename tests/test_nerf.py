"""Fitting and rendering, on simulated captures."""

import json
import shutil
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from test_photos import distances_between

from ffx import Camera, io, labels, nerf, sim
from ffx.geometry.camera import pinhole, rigid_transform
from ffx.nerf.image_store import ImageStore
from ffx.nerf.pose_refinement import refine_poses
from ffx.photos import load_photos, write_cameras

BRIEF = nerf.FitOptions(steps=48, megapixels=0.005)


def with_cameras(capture, folder, cameras):
    """A copy of a capture's images in `folder`, with other cameras."""
    shutil.copytree(capture / "images", folder / "images")
    write_cameras(
        folder / "transforms.json", {f"images/{i:04}.png": c for i, c in enumerate(cameras)}
    )
    return folder


def refined_poses(capture):
    photos = load_photos(capture, capture)
    return refine_poses(ImageStore(photos, 1), torch.ones(len(photos), dtype=torch.bool))


def relative_error(depth, truth):
    return (depth.cpu() / truth - 1).abs()[truth.isfinite()].nan_to_num(1)


def test_a_fit_gives_views_and_z_depth_for_held_out_photos(ffx, walk, fitted):
    metrics = json.loads((fitted / "metrics.json").read_text())
    assert list(metrics["psnr_by_photo"]) == ["0000", "0006"]
    assert metrics["psnr"] > 21
    assert ffx("nerf", "render", fitted, "-o", "out")[0] == 0
    truth = io.read_npy(walk[0] / "truth/0006.npy")
    assert relative_error(io.read_npy("out/0006.depth.npy"), truth).median() < 0.015
    assert io.read_image("out/0006.png").shape == (120, 160, 3)


def test_exposures_are_learned(walk, fitted):
    scene = nerf.Nerf.load(fitted)
    true = np.random.default_rng(0).normal(0, 0.1, 12)[
        [view.fitted for view in scene.metadata.views]
    ]
    assert np.corrcoef(scene.gains.mean(1), true)[0, 1] > 0.9


def test_other_cameras_render_on_every_backend(walk, fitted, device):
    camera = replace(walk[1][3].resized((8, 6)), model="fisheye", distortion=[])
    depth = nerf.Nerf.load(fitted, device).render_depth(camera, fineness=1)
    assert relative_error(depth, sim.room().render(camera)[1]).median() < 0.1


def test_rendering_takes_a_file_of_cameras_and_replaces_no_photo(ffx, walk, fitted):
    write_cameras("cameras.json", {"new view.jpg": walk[1][2].resized((80, 60))})
    for _ in range(2):
        assert ffx("nerf", "render", fitted, "-o", "out", "--cameras", "cameras.json")[0] == 0
    assert io.read_npy("out/new view.depth.npy").shape == (60, 80)
    assert "not an earlier rendering" in ffx("nerf", "render", fitted, "-o", walk[0] / "images")[2]
    assert "not a run of" in ffx("nerf", "render", "out", "-o", "other")[2]


def test_a_killed_fit_resumes_exactly(walk, tmp_path, monkeypatch):
    monkeypatch.setattr("ffx.nerf.fitter._SAVE_EVERY_SECONDS", 0)
    whole = nerf.fit(walk[0], tmp_path / "whole", BRIEF)
    list(islice(nerf.Fitter(walk[0], tmp_path / "killed", BRIEF).run(), 2))
    resumed = nerf.Fitter(shutil.copytree(walk[0], tmp_path / "moved"), tmp_path / "killed", BRIEF)
    assert [progress.steps for progress in resumed.run()] == [48]
    assert resumed.nerf.field.table.equal(whole.field.table)
    with pytest.raises(ValueError, match="holds a fit with other holdout"):
        nerf.Fitter(walk[0], tmp_path / "killed", replace(BRIEF, holdout=2))
    with pytest.raises(ValueError, match="holds a fit with other poses"):
        nerf.Fitter(
            with_cameras(walk[0], tmp_path / "other", walk[1][::-1]), tmp_path / "killed", BRIEF
        )


def test_the_command_keeps_to_its_time_budget(ffx, walk, monkeypatch):
    ticks = iter(range(1000))
    monkeypatch.setattr("ffx.nerf.fitter.perf_counter", lambda: 10 * next(ticks))
    code, out, errors = ffx("nerf", "fit", walk[0], "-o", "run", "--minutes", 0.3, "--json")
    assert (code, json.loads(out)["steps"]) == (0, 32)
    assert "dB" in errors
    assert "holdout must be 2 or more" in ffx("nerf", "fit", walk[0], "-o", "x", "--holdout", 1)[2]


def test_wrong_poses_and_focal_lengths_are_refined_and_right_ones_kept(tmp_path):
    cameras = sim.sweep(Camera((320, 240), pinhole(280, 280, 159.5, 119.5)), 2.2, 0.6, 8)
    sim.photograph(sim.room(grain=0.008), cameras, tmp_path / "true")
    kept = refined_poses(tmp_path / "true")
    np.testing.assert_allclose(
        kept.cameras[3].camera_from_rig, cameras[3].camera_from_rig, atol=1e-9
    )

    noise = np.random.default_rng(0).normal(0, 0.008, (8, 2, 3))
    wrong = [
        replace(
            c,
            K=pinhole(295, 295, 159.5, 119.5),
            camera_from_rig=rigid_transform(*n) @ c.camera_from_rig,
        )
        for c, n in zip(cameras, noise, strict=True)
    ]
    refined = refined_poses(with_cameras(tmp_path / "true", tmp_path / "wrong", wrong))
    given_error, refined_error = refined.reprojection_errors
    assert given_error > 1 > 0.2 > refined_error
    assert abs(refined.cameras[0].focal - 280) < 8


@pytest.mark.parametrize("mistake", [lambda pose: np.diag([1, -1, -1, 1]) @ pose, np.linalg.inv])
def test_poses_in_another_convention_are_refused(walk, tmp_path, mistake):
    cameras = [camera.placed(mistake(camera.camera_from_rig)) for camera in walk[1]]
    with pytest.raises(ValueError, match="the poses do not fit the photos"):
        nerf.Fitter(with_cameras(walk[0], tmp_path, cameras), tmp_path / "run")


def test_an_object_on_a_transparent_background_in_any_units(tmp_path, real_device):
    cameras = sim.orbit(Camera((64, 64), pinhole(90, 90, 31.5, 31.5)), (0, 0, 3), 3.2, 16)
    sim.photograph(sim.still_life(), cameras, tmp_path / "metres")
    capture = with_cameras(
        tmp_path / "metres", tmp_path / "mm", [c.with_world_scale(1000) for c in cameras]
    )
    scene = nerf.fit(capture, tmp_path / "run", nerf.FitOptions(steps=112), real_device)
    rendering = scene.render(scene.cameras["0005"])
    truth = io.read_npy(tmp_path / "metres/truth/0005.npy")
    assert relative_error(rendering.depth / 1000, truth).median() < 0.03
    assert (rendering.depth.cpu().isnan() == truth.isnan()).float().mean() > 0.95
    assert rendering.colour[0, 0].min() > 0.95


@pytest.mark.parametrize("posed", [True, False])
def test_tof_makes_snapshots_metric_and_gives_them_labels(tmp_path, posed):
    rig, capture = sim.make_rig((240, 180), 210, (0.08, 0, 0)), tmp_path / "capture"
    cameras = sim.sweep(rig.main, 2.2, 0.6, 6)
    sim.take_snapshots(sim.room(grain=0.01), rig, cameras, capture)
    if posed:
        write_cameras(
            capture / "transforms.json",
            {f"{i:04}/main.png": c.with_world_scale(7) for i, c in enumerate(cameras)},
        )
    else:
        pytest.importorskip("pycolmap")
        pytest.importorskip("PIL")
        (capture / "transforms.json").unlink()
    scene = nerf.fit(capture, tmp_path / "run", nerf.FitOptions(steps=144))
    found, true = distances_between(scene.cameras.values()), distances_between(cameras)
    torch.testing.assert_close(found, true, atol=0.02, rtol=0)
    labels.label_scene(tmp_path / "run", tmp_path / "out", labels.LabelOptions((), ao_threshold=0))
    labelled = tmp_path / "out/run/snapshots/0002"
    truth = io.read_depth(capture / "0002/truth/depth.png")
    errors = relative_error(io.read_npy(labelled / "label/depth.npy"), truth)
    assert (errors < 1).float().mean() > 0.4
    assert errors[errors < 1].median() < 0.04
    assert io.Snapshot.load(labelled).tof.equal(io.Snapshot.load(capture / "0002").tof)

    if posed:
        unscaled = nerf.Fitter(capture, tmp_path / "unscaled", replace(BRIEF, use_depth=False))
        assert len(unscaled.store.images) == 6
        assert not any(view.in_snapshot for view in unscaled.metadata.views)


def test_masked_pixels_are_not_learned(walk, tmp_path):
    capture, mask = tmp_path / "capture", np.full((120, 160), 255, np.uint8)
    mask[:, :80] = 0
    shutil.copytree(walk[0], capture)
    io.write_image(capture / "mask.png", mask)
    named = {f"images/{i:04}.png": camera for i, camera in enumerate(walk[1])}
    write_cameras(capture / "transforms.json", named, mask_path=dict.fromkeys(named, "mask.png"))
    fitter = nerf.Fitter(capture, tmp_path / "run")
    drawn = fitter.trainer.sampler.draw(2000, torch.Generator().manual_seed(0))
    assert 0.5 < drawn.valid.mean() < 0.9
    assert (drawn.colour[..., 3] == drawn.valid).all()
    assert not fitter.metadata.transparent


def test_a_run_of_a_later_version_or_with_a_path_for_a_name_is_refused(fitted, tmp_path):
    metadata = json.loads((fitted / "run.json").read_text())
    escaping = [metadata["views"][0] | {"name": "../x"}]
    for changes, message in (
        ({"version": 2}, "runs of version 1"),
        ({"views": escaping}, "plain file name"),
        ({"space": {}}, "damaged"),
    ):
        Path(tmp_path, "run.json").write_text(json.dumps(metadata | changes))
        with pytest.raises(ValueError, match=message):
            nerf.Nerf.load(tmp_path)


def test_a_checkpoint_keeps_the_names_that_version_1_resumes_from(fitted):
    adam = {f"adam/{i}/{name}" for i in (0, 1) for name in ("step", "exp_avg", "exp_avg_sq")}
    own = {"table", "weights", "gains", "occupied", "squares", "found", "counters", "transient"}
    with safe_open(fitted / "field.safetensors", "pt") as file:
        assert set(file.keys()) == own | adam
        assert set(file.metadata()) == {"model", "version", "seconds", "step", "least_logit"}
    with safe_open(fitted / "ties.safetensors", "pt") as file:
        assert set(file.keys()) == {"points", "photo", "origins", "confidence"}


def test_a_stored_run_of_version_1_renders_as_it_did():
    scene = nerf.Nerf.load(Path(__file__).with_name("data") / "run_v1")
    colour, depth, _, ao = scene.render(scene.cameras["a"])
    assert depth.flatten().tolist() == pytest.approx(
        [0.984, 1.148, 0.998, 0.77, 0.975, 0.83], abs=0.002
    )
    assert colour[0, :2].flatten().tolist() == pytest.approx(
        [0.241, 0.507, 0.527, 0.199, 0.481, 0.596], abs=0.002
    )
    assert ao[1].tolist() == pytest.approx([0.496, 0.209, 0.14], abs=0.002)


def test_rays_reach_the_surfaces_however_fine_the_final_step(walk, tmp_path, monkeypatch):
    monkeypatch.setattr("ffx.nerf.scene_bounds.SceneBounds.step", 1 / 1024)
    scene = nerf.fit(walk[0], tmp_path, nerf.FitOptions(steps=128))
    depth = scene.render(walk[1][1].resized((40, 30)), fineness=1).depth
    assert relative_error(depth, sim.room().render(walk[1][1].resized((40, 30)))[1]).median() < 0.08


def test_a_small_view_is_averaged_as_a_shrunk_photo_is(fitted):
    scene = nerf.Nerf.load(fitted)
    camera = scene.cameras["0001"]
    shrunk = scene.render(camera).colour.reshape(30, 4, 40, 4, 3).mean((1, 3))
    small = scene.render(camera.resized((40, 30)))
    assert (small.colour - shrunk).abs().mean() < 0.5 / 255
    depth = scene.render_depth(camera.resized((40, 30)))
    torch.testing.assert_close(small.depth, depth, equal_nan=True)


def test_a_folder_never_mixes_the_renderings_of_two_fits(ffx, walk, fitted):
    for name in ("near", "far"):
        write_cameras("cameras.json", {name: replace(walk[1][2], size=(8, 6))})
        assert ffx("nerf", "render", fitted, "-o", "out", "--cameras", "cameras.json")[0] == 0
    other = Path(__file__).with_name("data") / "run_v1"
    assert "2 views of another or an earlier fit" in ffx("nerf", "render", other, "-o", "out")[2]
    assert sorted(path.stem for path in Path("out").glob("*.png")) == ["far", "near"]
