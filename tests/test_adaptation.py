"""`ffx adapt`, recordings as captures, and the scores of a NeRF's depth."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from recording_files import stray

from ffx import Fuser, io, photos, sim
from ffx.adaptation import adapt, comparison, job, labelling
from ffx.models.planar.model import load_network
from ffx.nerf.recordings import as_capture
from ffx.photos import SkippedFramesWarning
from ffx.training import Recipe
from ffx.training.example import PhotoExample
from ffx.training.examples import Examples

TINY = ["batch=2", "crop=[64, 32]", "scene_size=[96, 64]", "textures=1"]


@pytest.fixture
def tiny_recipe(monkeypatch):
    monkeypatch.setattr(job, "_RECIPE", Recipe.load("planar-finetune", TINY))


@pytest.fixture
def ready_fit(fitted, monkeypatch):
    """Puts the shared fit in the place of a new one."""

    def copy(_capture, run, *_):
        shutil.copytree(fitted, run, dirs_exist_ok=True)

    monkeypatch.setattr(job, "fit_capture", copy)


def is_shipped(weights):
    pairs = zip(load_network(weights).parameters(), load_network(None).parameters(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


def test_the_better_weights_are_kept_and_a_run_resumes(
    ffx, walk, tmp_path, monkeypatch, tiny_recipe, ready_fit
):
    command = "adapt", walk[0], "-o", "run", "--minutes", 0.02
    code, output, _ = ffx(*command, "--json")
    first, run = json.loads(output), tmp_path / "run"
    assert code == 0 and 0 <= first["before"] < 30 and first["views"] >= 1
    assert is_shipped(run / "weights.safetensors") == (first["after"] >= first["before"])
    assert io.read_image(run / "comparison.jpg").shape[1] == 5 * 320
    trained, held_out = (
        {path.name for path in run.glob(f"labels/{part}/*/*/*/center/*")}
        for part in (labelling.TRAINED, labelling.HELD_OUT)
    )
    assert trained and held_out and not trained & held_out

    checkpoint = (run / "training/checkpoint.safetensors").read_bytes()
    for after, message in ((4.0, "the new weights"), (5.0, "the old weights")):
        scores = iter([5.0, after])
        monkeypatch.setattr(comparison.HeldOutViews, "bad_percent", lambda *_, s=scores: next(s))
        assert f"Kept {message}" in ffx(*command)[1]
        assert is_shipped(run / "weights.safetensors") == (after == 5)
    assert (run / "training/checkpoint.safetensors").read_bytes() == checkpoint
    assert "other minutes" in ffx(*command[:-1], 1)[2]


def test_a_rigs_snapshots_get_depth_labels_but_for_one_that_cannot_be_matched(tmp_path):
    rig, capture, run = sim.make_rig((160, 120), 150), tmp_path / "rig", tmp_path / "fit"
    sim.take_snapshots(sim.room(grain=0.012), rig, sim.sweep(rig.main, 2, 0.3, 4), capture)
    labelling.fit_capture(capture, run, 2, "cpu", lambda *_: None)
    wide = capture / "0002/wide.png"
    io.write_image(wide, io.read_image(wide).flip(0))
    with pytest.warns(SkippedFramesWarning, match="0002"):
        labelling.label_views(run, tmp_path / "labels", 60, "cpu", lambda *_: None)
    labelled = sorted(path.name for path in tmp_path.glob("labels/*/fit/snapshots/*"))
    assert labelled == ["0000", "0001", "0003"] and not any(tmp_path.glob("labels/*/fit/Q"))
    recipe = replace(Recipe.load("planar-finetune"), ao_threshold=0.01)
    views = comparison.HeldOutViews(tmp_path / "labels/held_out", recipe, torch.device("cpu"))
    assert views.bad_percent(Fuser(rig).model) < views.bad_percent(doubling(Fuser(rig).model))


def doubling(model):
    return lambda pair, hints: model(pair, hints)._replace(disparity=2 * model(pair, hints)[0])


def test_bad_arguments_are_named_and_nothing_is_replaced(walk, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        adapt([walk[0], tmp_path / "absent"], tmp_path / "run")
    with pytest.raises(ValueError, match="at least one capture"):
        adapt([], tmp_path / "run")
    assert not list(tmp_path.iterdir())
    (tmp_path / "weights.safetensors").write_text("mine")
    with pytest.raises(ValueError, match="not from `ffx adapt`"):
        adapt(walk[0], tmp_path)
    assert (tmp_path / "weights.safetensors").read_text() == "mine"


def test_simulated_photos_with_tof_are_mixed_in_without_renderings():
    recipe = Recipe.load("planar-finetune", [*TINY, "real_share=0", "tof_share=1", "photo_share=1"])
    example = Examples(recipe, [])[0]
    assert isinstance(example, PhotoExample)
    x, y = example.hints.xy.round().long().T
    assert (example.hints.disparity / example.disparity[y, x] - 1).abs().nanmedian() < 0.1


def test_a_stray_scanner_folder_is_a_capture_with_its_poses_and_depth(tmp_path):
    recording, work = stray(tmp_path / "scan"), tmp_path / "run"
    capture = as_capture(recording, work)
    found = photos.load_photos(capture, work)
    np.testing.assert_allclose([p.camera.position[0] for p in found], range(6), atol=1e-6)
    np.testing.assert_allclose(found[0].camera.rig_from_camera[:3, 2], [1, 0, 0], atol=1e-6)
    assert [round(p.camera.focal) for p in found] == list(range(60, 66))
    assert float(found[3].depth.read()[1].min()) == pytest.approx(1.003, abs=0.005)
    assert as_capture(recording, work) == capture and as_capture(capture, work) == capture


def test_a_nerfs_depth_is_scored_on_the_photos_that_it_left_out(ffx, walk, fitted, tmp_path):
    scores = json.loads(ffx("eval", fitted, "--json")[1])
    assert list(scores["scenes"]) == ["0000", "0006"] and scores["mean"]["all"]["mae_rel"] < 0.1
    io.write_depth_png(tmp_path / "far/0006.png", 2 * io.read_depth(walk[0] / "truth/0006.npy"))
    scores = json.loads(ffx("eval", fitted, "--truth", "far", "--json")[1])
    assert list(scores["scenes"]) == ["0006"]
    assert scores["mean"]["all"]["mae_rel"] == pytest.approx(0.5, abs=0.05)
    assert "found no true depth" in ffx("eval", fitted, "--truth", ".")[2]
    assert "without a model" in ffx("eval", fitted, "--model", "sgm")[2]
    assert "--truth is for a NeRF" in ffx("eval", "far", "--truth", "far")[2]
