from dataclasses import asdict, replace
from itertools import islice

import numpy as np
import pytest
import torch
import yaml

from ffx import io, match_stereo, sim
from ffx.models import Lite
from ffx.training import Recipe, Trainer, lite_task
from ffx.training.examples import Examples, read_middlebury_2006

SMALL = {"crop": (96, 48), "scene_size": (128, 80), "examples": 4, "pool": 3, "batch": 2}
RECIPE = replace(Recipe.load("lite"), **SMALL, steps=6, textures=4, real_share=0)


def write_recipe(path, **changes):
    path.write_text(yaml.safe_dump({"version": 1} | asdict(RECIPE) | changes))
    return path


@pytest.fixture
def middlebury(tmp_path):
    """One scene in the data set's layout: a wall at a disparity of 7."""
    picture = sim.capture(sim.wall(), sim.make_rig((137, 90), 100)).snapshot.main
    for number, view in ((1, picture[:, :-7]), (5, picture[:, 7:])):
        io.write_image(tmp_path / f"data/wall/view{number}.png", view)
        io.write_image(tmp_path / f"data/wall/disp{number}.png", np.full((90, 130), 21, np.uint8))
    return tmp_path / "data"


def test_labels_agree_with_matching_in_examples_and_their_crops(middlebury, real_device):
    recipe = replace(RECIPE, real_share=0.5, scene_size=(256, 160))
    examples = Examples(recipe, read_middlebury_2006(middlebury), real_device)
    random, kinds, similar, errors = np.random.default_rng(0), set(), [], []
    for index in range(10):
        kinds.add(examples[index].hints is None)
        whole = lite_task.prepare(examples[index], Lite())
        evidence, truth = lite_task.crop(whole, (128, 96), random)
        errors.append((evidence.maps[:, :1] - truth).abs().nanmedian())
        columns = (torch.arange(128, device=real_device) - truth.nan_to_num(0)).round().long()
        right = evidence.right.gather(3, columns.clamp(0, 127).expand(-1, 4, -1, -1))
        seen = (right[:, 3] > 0) & (columns[:, 0] >= 0) & (columns[:, 0] < 128)
        greys = [image[:, :3].float().mean(1)[seen] for image in (evidence.left, right)]
        similar.append(torch.stack(greys).corrcoef()[0, 1])
    assert torch.stack(errors).median() < 0.5
    assert kinds == {True, False}
    assert torch.stack(similar).median() > 0.8


def test_a_stopped_run_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr("ffx.training.trainer._SAVE_EVERY", 2)
    whole = list(Trainer(RECIPE, tmp_path / "whole").run())
    list(islice(Trainer(RECIPE, tmp_path / "stopped").run(), 3))
    assert list(Trainer(RECIPE, tmp_path / "stopped").run()) == whole[2:]
    assert list(Trainer(RECIPE, tmp_path / "stopped").run()) == []
    with pytest.raises(ValueError, match="made with another recipe"):
        Trainer(replace(RECIPE, seed=1), tmp_path / "stopped")


def test_training_lowers_the_loss_and_gives_usable_weights(tmp_path, real_device, room):
    recipe = replace(RECIPE, steps=60, examples=1, batch=1, learning_rate=0.01)
    trainer = Trainer(recipe, tmp_path, device=real_device)
    batch = trainer._batch()
    before = lite_task.loss(trainer.network, batch)[0]
    list(trainer.run())
    assert lite_task.loss(trainer.network, batch)[0] < 0.9 * before
    image = room.snapshot.main
    disparity = match_stereo(image, image.roll(-6, 1), weights=trainer.weights).disparity
    assert float(disparity.median()) == pytest.approx(6, abs=1)


def test_nan_never_replaces_a_good_checkpoint(tmp_path):
    trainer = Trainer(RECIPE, tmp_path)
    trainer.save()
    good = trainer.checkpoint.read_bytes()
    trainer.network.stem.bias.data[0] = torch.nan
    with pytest.raises(ValueError, match="not finite at step 1"):
        list(trainer.run())
    with pytest.raises(ValueError, match="NaN"):
        trainer.save()
    assert trainer.checkpoint.read_bytes() == good


def test_weights_that_are_not_a_runs_are_not_replaced(tmp_path):
    (tmp_path / "weights.safetensors").write_bytes(b"precious")
    with pytest.raises(ValueError, match="no checkpoint beside it"):
        Trainer(RECIPE, tmp_path)


def test_command(ffx, tmp_path, middlebury):
    recipe = write_recipe(tmp_path / "recipe.yaml", real_share=0.5, steps=2)
    assert "--data" in ffx("train", recipe, "-o", "run")[2]
    assert "found no scene" in ffx("train", recipe, "-o", "run", "--data", "nowhere")[2]
    code, out, errors = ffx("train", recipe, "-o", "run", "--data", middlebury)
    assert code == 0
    assert "step 2 of 2" in errors
    assert "run/weights.safetensors" in out


def test_a_recipe_saved_on_windows_reads_the_same(tmp_path):
    path = write_recipe(tmp_path / "recipe.yaml", learning_rate="RATE")
    path.write_text(path.read_text().replace("RATE", "3e-4"), "utf-8-sig", newline="\r\n")
    assert Recipe.load(path) == replace(RECIPE, learning_rate=0.0003)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stpes": 1}, "unknown key 'stpes'"),
        ({"version": 2}, "recipes of version 1"),
        ({"steps": 1.5}, "steps must be a whole number"),
        ({"learning_rate": "fast"}, "learning_rate must be a number"),
        ({"crop": [65, 64]}, "crop must be even"),
        ({"crop": 64}, r"crop must be \[width, height\]"),
        ({"model": "sgm"}, "model must be 'lite'"),
    ],
)
def test_bad_recipes_are_named(tmp_path, changes, message):
    with pytest.raises(ValueError, match=f"recipe.yaml: .*{message}"):
        Recipe.load(write_recipe(tmp_path / "recipe.yaml", **changes))
