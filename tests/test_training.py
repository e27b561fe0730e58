"""Recipes, training examples, the optimiser, and resuming a run."""

import json
from dataclasses import asdict, replace
from itertools import islice

import numpy as np
import pytest
import safetensors.torch
import torch
import yaml

from ffx import Fuser, io, match_stereo, sim
from ffx.models import Sgm
from ffx.models.lite.model import SHIPPED_WEIGHTS
from ffx.models.weights import read_safetensors, read_weights, write_weights
from ffx.training import Recipe, Trainer
from ffx.training.examples import Examples, example_from_snapshot
from ffx.training.lite_task import LiteTask
from ffx.training.optimiser import Optimiser
from ffx.training.sources import find_sources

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


def test_labels_agree_with_matching_in_examples_and_their_crops(middlebury):
    recipe = replace(RECIPE, real_share=0.5, scene_size=(256, 160), crop=(128, 96))
    examples = Examples(recipe, find_sources(middlebury))
    task = LiteTask(recipe, None)
    random, kinds, similar, errors = np.random.default_rng(0), set(), [], []
    for index in range(10):
        kinds.add(examples[index].hints is None)
        evidence, (truth, *_) = task.crop(task.prepare(examples[index]), random)
        errors.append((evidence.disparities[:, :1] - truth).abs().nanmedian())
        columns = (torch.arange(128) - truth.nan_to_num(0)).round().long()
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
    batch = trainer.batches[0]
    before = trainer.task.loss(batch)[0].detach()
    list(trainer.run())
    assert trainer.task.loss(batch)[0] < 0.9 * before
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
        ({"model": "sgm"}, "model must be one of lite, planar, edges"),
        ({"model": "psmnet"}, "crop must be in multiples of 32, and at least 256"),
        ({"labels": "none"}, "nothing to learn from"),
    ],
)
def test_bad_recipes_are_named(tmp_path, changes, message):
    with pytest.raises(ValueError, match=f"recipe.yaml: .*{message}"):
        Recipe.load(write_recipe(tmp_path / "recipe.yaml", **changes))


@pytest.mark.parametrize(
    "name", ["lite-finetune", "lite-nerf", "nerf-supervised", "floatingfusion"]
)
def test_recipes_that_come_with_ffx_load_and_take_changes(name):
    recipe = Recipe.load(name, ["steps=7", "crop=[64, 64]", "learning_rate=1e-3"])
    assert (recipe.steps, recipe.crop, recipe.learning_rate) == (7, (64, 64), 0.001)
    with pytest.raises(ValueError, match="unknown key 'stpes'"):
        Recipe.load(name, ["stpes=7"])


def test_a_checkpoint_with_the_first_recipes_keys_alone_resumes(tmp_path):
    trainer = Trainer(RECIPE, tmp_path)
    list(islice(trainer.run(), 2))
    first_keys = dict(list(asdict(RECIPE).items())[:13])
    state = trainer.network.state_dict() | trainer.optimiser.state
    for name, parameter in trainer.network.named_parameters():
        assert (f"squares/{name}" in state) == (parameter.ndim not in (2, 4))
    write_weights(trainer.checkpoint, "lite", state, recipe=json.dumps(first_keys), step="2")
    resumed = list(Trainer(RECIPE, tmp_path).run())
    assert len(resumed) == 4
    assert resumed == list(trainer.run())


def test_a_version_1_checkpoint_resumes_with_its_optimiser_state(tmp_path):
    def version_1_key(key):
        key = key.replace("encoder.2.2.", "encoder.2.3.").replace("encoder.2.1.", "encoder.2.2.")
        return key.replace("encoder.0.1.", "encoder.0.2.")

    trainer = Trainer(RECIPE, tmp_path)
    list(islice(trainer.run(), 2))
    trainer.save()
    state, metadata = read_safetensors(trainer.checkpoint, "lite")
    old = {version_1_key(key): tensor for key, tensor in state.items()}
    assert {"mean/encoder.0.2.weight", "squares/encoder.2.3.first.bias"} < set(old)
    safetensors.torch.save_file(old, trainer.checkpoint, metadata | {"version": "1"})
    assert list(Trainer(RECIPE, tmp_path).run()) == list(trainer.run())


def test_two_processes_train_as_one(tmp_path, torchrun):
    recipe = write_recipe(tmp_path / "recipe.yaml", optimiser="adamw", learning_rate=0.1, steps=3)
    one = Trainer(Recipe.load(recipe), tmp_path / "one")
    start = {name: tensor.clone() for name, tensor in one.network.state_dict().items()}
    list(one.run())
    torchrun("train", recipe, "-o", "two")
    two = read_weights(tmp_path / "two/weights.safetensors", "lite")
    moved, difference = (
        sum(
            float((tensor - other[name]).abs().sum())
            for name, tensor in one.network.state_dict().items()
        )
        for other in (start, two)
    )
    assert difference < 0.01 * moved


def test_validation_and_tensorboard(ffx, tmp_path, middlebury):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    recipe = write_recipe(tmp_path / "recipe.yaml", steps=2)
    assert "no such folder" in ffx("train", recipe, "-o", "run", "--validate", "nowhere")[2]
    code, out, _ = ffx(
        "train", recipe, "-o", "run", "--validate", middlebury, "--tensorboard", "--json"
    )
    assert code == 0
    score = json.loads(out)["validation"][str(middlebury)]["bad2"]
    scored = ffx("eval", middlebury, "--weights", "run/weights.safetensors", "--json")[1]
    assert json.loads(scored)["mean"]["all"]["bad2"] == score
    logged = events.EventAccumulator("run/tensorboard").Reload()
    assert [(e.step, e.value) for e in logged.Scalars("data/bad2")] == [(2, pytest.approx(score))]


def test_adamw_is_torchs_also_after_resuming_from_its_running_means():
    torch.manual_seed(0)
    ours, theirs = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    theirs.load_state_dict(ours.state_dict())
    groups = [{"params": [theirs.weight]}, {"params": [theirs.bias], "weight_decay": 0}]
    reference = torch.optim.AdamW(groups, 0.1, (0.9, 0.99), weight_decay=0.5)
    optimiser = Optimiser(ours, 0.5, muon=False)
    for step, inputs in enumerate(torch.randn(6, 3)):
        if step == 3:
            # A checkpoint holds just these tensors, and the step.
            kept, optimiser = optimiser.state, Optimiser(ours, 0.5, muon=False)
            for name in ("mean/weight", "squares/weight", "mean/bias", "squares/bias"):
                optimiser.state[name].copy_(kept[name])
            optimiser.set_step_count(step)
        for network in (ours, theirs):
            network(inputs).square().sum().backward()
        optimiser.step(0.1)
        reference.step()
        reference.zero_grad()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "real_share is 0, so it would not learn from --data"),
        ({"real_share": 0.001}, "none of the recipe's 4 examples would come from .*data"),
        ({"real_share": 1, "photometric": "pair"}, "--set photometric=none"),
    ],
)
def test_a_run_that_would_ignore_its_data_or_its_loss_is_refused(
    tmp_path, middlebury, changes, message
):
    with pytest.raises(ValueError, match=message):
        Trainer(replace(RECIPE, **changes), tmp_path / "run", middlebury)


def test_settings_without_effect_are_named(tmp_path, caplog, ffx):
    Trainer(RECIPE, tmp_path)
    assert not caplog.messages
    Trainer(replace(RECIPE, iters=3, augment=True), tmp_path)
    assert [message.split()[0] for message in caplog.messages] == ["iters", "augment"]
    assert "give --validate" in ffx("train", "lite", "-o", "run", "--validate-every", 5)[2]


def test_a_run_does_not_resume_with_other_data_or_first_weights(tmp_path, middlebury):
    recipe, run = replace(RECIPE, real_share=1), tmp_path / "run"
    Trainer(recipe, run, middlebury).save()
    moved = middlebury.rename(tmp_path / "moved")
    Trainer(recipe, run, moved)
    with pytest.raises(ValueError, match="did not start from"):
        Trainer(recipe, run, moved, weights=SHIPPED_WEIGHTS)
    io.write_image(moved / "wall/view1.png", np.zeros((90, 130), np.uint8))
    with pytest.raises(ValueError, match="made with other data"):
        Trainer(recipe, run, moved)


def test_pairs_beside_snapshots_are_used_too(middlebury, room):
    room.save(middlebury / "room")
    kinds = {type(source).__name__ for source in find_sources(middlebury)}
    assert kinds == {"LabelledSnapshot", "GroundTruthPair"}


@pytest.mark.parametrize("sure_share", [0.01, 1.0])
def test_labels_are_shifted_onto_stereo_only_if_enough_of_it_is_sure(
    monkeypatch, room, tmp_path, sure_share
):
    def example(offset):
        sure = torch.zeros_like(exact.disparity)
        sure.view(-1)[:: round(1 / sure_share)] = 1
        monkeypatch.setattr(Sgm, "__call__", lambda *_: (exact.disparity + offset, sure))
        return example_from_snapshot(source, RECIPE, False)

    room.save(tmp_path / "room")
    (source,) = find_sources(tmp_path)
    exact = example_from_snapshot(source, RECIPE, True)
    aligned, offset = example(0), example(2)
    shift = float((offset.disparity - aligned.disparity).nanmedian())
    assert shift == pytest.approx(2 if sure_share == 1 else 0, abs=1e-3)
    assert (offset.hints is None) == (sure_share == 1)


def test_a_run_from_before_snapshots_had_an_ao_threshold_resumes(tmp_path):
    earlier = Trainer(RECIPE, tmp_path)
    earlier.save()
    today = replace(RECIPE, ao_threshold=0.4)
    with pytest.raises(ValueError, match="another recipe"):
        Trainer(today, tmp_path)
    state = earlier.network.state_dict() | earlier.optimiser.state
    write_weights(earlier.checkpoint, "lite", state, recipe=json.dumps(asdict(RECIPE)), step="2")
    assert Trainer(today, tmp_path).step == 2


def test_a_refused_simulation_is_drawn_again_but_a_users_snapshot_is_named(
    monkeypatch, room, tmp_path
):
    refusals, model_inputs = [], Fuser.model_inputs

    def refusing(*arguments):
        if refusals:
            raise ValueError(refusals.pop())
        return model_inputs(*arguments)

    monkeypatch.setattr(Fuser, "model_inputs", refusing)
    examples = Examples(RECIPE, [])
    refusals += ["no match"]
    assert examples[0].disparity.isfinite().any()
    refusals += ["no match"] * 6
    with pytest.raises(ValueError, match="in a row were refused: no match"):
        examples[0]
    room.save(tmp_path / "mine")
    with pytest.raises(ValueError, match="mine: no match"):
        Examples(replace(RECIPE, real_share=1), find_sources(tmp_path))[0]


def test_a_validation_set_that_is_refused_does_not_end_the_run(ffx, middlebury, tmp_path):
    io.write_image(middlebury / "wall/view5.png", np.zeros((9, 9), np.uint8))
    recipe = write_recipe(tmp_path / "recipe.yaml", steps=2)
    code, _, errors = ffx(
        "train", recipe, "-o", "run", "--validate", middlebury, "--validate-every=1"
    )
    assert code == 0
    assert "step 2: no score on" in errors
