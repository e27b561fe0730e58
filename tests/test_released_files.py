"""Files that ffx 0.1.0 wrote, in each version 1 format, still open and mean what they meant.

tests/data/README.md says how they were made. The expected values are those that 0.1.0 recorded.
"""

import json
import lzma
import math
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.torch import load_file

from ffx import Rig, Snapshot, io, match_stereo, nerf
from ffx.geometry import transform_points
from ffx.training import Recipe, Trainer

RELEASE = Path(__file__).with_name("data") / "release_v1"
NUMBERS = json.loads((RELEASE / "recorded.json").read_text())
ARRAYS = dict(np.load(RELEASE / "recorded.npz"))


@pytest.fixture
def release(tmp_path):
    """A copy of the files, decompressed, that a test may write to."""
    folder = shutil.copytree(RELEASE, tmp_path / "release")
    for path in list(folder.rglob("*.xz")):
        path.with_suffix("").write_bytes(lzma.decompress(path.read_bytes()))
        path.unlink()
    return folder


def test_a_snapshot_with_raw_samples():
    snapshot = Snapshot.load(RELEASE / "snapshot_raw")
    for name in ("main", "wide", "tof"):
        assert_array_equal(getattr(snapshot, name).numpy(), ARRAYS[name], strict=True)
    assert snapshot.rig.main.floating


def test_a_snapshot_with_a_depth_map():
    tof = Snapshot.load(RELEASE / "snapshot_depth").tof
    for name in ("depth", "amplitude", "confidence"):
        assert_array_equal(getattr(tof, name).numpy(), ARRAYS[f"tof_{name}"], strict=True)
    assert not tof.radial


def test_a_rig_projects_as_it_did_and_is_saved_as_it_was(tmp_path):
    rig = Rig.load(RELEASE / "rig.json")
    for name in ("main", "wide", "tof"):
        camera = rig.camera(name)
        points = transform_points(camera.camera_from_rig, torch.from_numpy(ARRAYS["points"]))
        assert_allclose(camera.project(points), ARRAYS[f"pixels_{name}"], atol=1e-9)
    for key, values in NUMBERS["tof_sensor"].items():
        assert_array_equal(getattr(rig.tof_sensor, key), values)
    rig.save(tmp_path / "rig.json")
    saved, original = (json.loads((at / "rig.json").read_text()) for at in (tmp_path, RELEASE))
    assert saved == original


def render_first_view(scene):
    """A corner of it, at the photo's resolution. Coarser views are now supersampled."""
    return scene.render(replace(scene.cameras["0000"], size=(48, 16)))


def test_a_nerf_run_renders_as_it_did(release):
    rendering = render_first_view(nerf.Nerf.load(release / "run"))
    for name in ("colour", "depth", "opacity", "ao"):
        error = np.abs(getattr(rendering, name).numpy() - ARRAYS[f"rendered_{name}"])
        # On another CPU, rounding may move a few samples across a threshold.
        assert np.quantile(error, 0.95) < 1e-3, name


def test_a_nerf_fit_resumes(release):
    stopped = NUMBERS["fit"]
    fitter = nerf.Fitter(release / "photos", release / "run", nerf.FitOptions(steps=160))
    (progress,) = fitter.run()  # one round of 16 steps was left
    assert (stopped["steps"], progress.steps) == (144, 160)
    # The training rays now favour edges, whose error is greater.
    assert progress.psnr == pytest.approx(stopped["psnr"], abs=2)
    depth = render_first_view(nerf.Nerf.load(release / "run")).depth.numpy()
    assert 0 < np.abs(depth / ARRAYS["rendered_depth"] - 1).mean() < 0.02


def test_labels_hold_the_values_that_they_did():
    first = (RELEASE / "labels/triplets.txt").read_text().splitlines()[0]
    *_, disparity, ao = (RELEASE / "labels" / name for name in first.split())
    # These PNGs do not state their scale, so it must be told from their folders' names.
    assert_array_equal(io.read_disparity(disparity), ARRAYS["label_disparity"])
    assert_array_equal(io.read_map(ao).float() / 2**16, ARRAYS["label_ao"])


@pytest.mark.parametrize("kind", ["nerf", "sgm_triplet"])
def test_labels_train(kind, tmp_path):
    recipe = Recipe.load(RELEASE / "recipe.yaml", [f"labels={kind}", "steps=1"])
    (progress,) = Trainer(recipe, tmp_path, RELEASE / "labels").run()
    assert math.isfinite(progress.loss)
    # SGM agrees with the labels only if they are read at the right scale.
    assert 0 < progress.classical_error < 1


def test_a_recipe_keeps_every_value():
    loaded = json.loads(json.dumps(asdict(Recipe.load(RELEASE / "recipe.yaml"))))
    assert {key: loaded[key] for key in NUMBERS["recipe"]} == NUMBERS["recipe"]


def test_weights_give_the_output_that_they_did(release):
    left = io.read_image(release / "photos/images/0000.png")
    right = torch.cat([left[:36].roll(-3, 1), left[36:].roll(-8, 1)])
    weights = release / "training/weights.safetensors"
    disparity, confidence = match_stereo(left, right, disparity_range=(0, 15), weights=weights)
    assert np.quantile(np.abs(disparity.numpy() - ARRAYS["disparity"]), 0.9) < 1e-3
    assert np.quantile(np.abs(confidence.numpy() - ARRAYS["confidence"]), 0.9) < 1e-3


def test_a_training_run_resumes_with_all_of_its_state(release):
    run = release / "training"
    trainer = Trainer(Recipe.load(release / "recipe.yaml"), run, release / "labels")
    stored = load_file(run / "checkpoint.safetensors")
    (run / "checkpoint.safetensors").rename(run / "released")
    trainer.save()
    state = load_file(run / "checkpoint.safetensors")

    # Tensors may have been renamed since, so they are told apart by their values.
    weights = {name: tensor for name, tensor in state.items() if "/" not in name}
    sums = sorted(float(tensor.double().sum()) for tensor in weights.values())
    assert_allclose(sums, ARRAYS["weight_sums"], rtol=1e-9)
    assert len(state) == len(stored)
    for key in state.keys() - weights.keys():
        kind, name = key.split("/")
        assert state[key].equal(weights[name] / 1024 if kind == "mean" else weights[name].abs()), (
            key
        )

    (progress,) = trainer.run()
    assert progress.step == 2
    assert math.isfinite(progress.loss)
