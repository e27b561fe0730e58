"""What makes training quick must not change its steps: workers, graphs, padding and bfloat16."""

import multiprocessing
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from second_device import second_device
from torch.utils._pytree import tree_leaves

from ffx import ops
from ffx.models.lite import layers
from ffx.ops import graph
from ffx.training import Recipe, Trainer, optimiser, planar_task, workers
from ffx.training.examples import Examples

TINY = ["scene_size=[128, 80]", "crop=[96, 48]", "examples=5", "pool=3", "batch=2", "steps=4"]


def tiny(model, *changes):
    if model == "raft":
        model, changes = "lite", ["model=raft", "crop=[96, 64]", *changes]
    recipe = Recipe.load(model, [*TINY, "textures=4", "real_share=0", *changes])
    return replace(recipe, ray_cast_share=0, augment=False)


@pytest.mark.parametrize("model", ["lite", "planar", "edges", "raft"])
def test_workers_give_the_same_batches(model, tmp_path, real_device):
    ahead, in_turn = (
        list(Trainer(tiny(model), tmp_path, device=real_device, workers=n).batches.starting_at(1))
        for n in (2, 0)
    )
    assert len(ahead) == 3
    assert all(tensor.device == real_device for tensor in tree_leaves(ahead))
    torch.testing.assert_close(ahead, in_turn, rtol=0, atol=0, equal_nan=True)


def test_a_stopped_run_ends_its_workers_and_goes_on_from_its_step(tmp_path):
    whole = list(Trainer(tiny("lite"), tmp_path / "whole").run())
    trainer, others = Trainer(tiny("lite"), tmp_path, workers=2), multiprocessing.active_children()
    steps = trainer.run()
    first = next(steps)
    assert len(multiprocessing.active_children()) == len(others) + 2
    steps.close()
    assert multiprocessing.active_children() == others
    assert [first, *trainer.run()] == whole


def test_examples_from_workers_keep_no_shared_memory():
    def make(index):
        return torch.full((3,), index), SimpleNamespace(points=torch.ones(2))

    examples = list(workers.made_ahead(make, [4, 2], 1, torch.device("cpu")))
    assert [values.tolist() for values, _ in examples] == [[4] * 3, [2] * 3]
    assert not any(values.is_shared() or hints.points.is_shared() for values, hints in examples)


def test_a_workers_error_keeps_its_message(tmp_path, monkeypatch):
    def refuse(*_):
        raise ValueError("kitchen: the snapshot was refused")

    monkeypatch.setattr(Examples, "__getitem__", refuse)
    with pytest.raises(ValueError, match=r"^kitchen: the snapshot was refused$"):
        next(Trainer(tiny("lite"), tmp_path, workers=1).run())


@pytest.mark.parametrize(("free", "expected"), [(2**26, 0), (2**29, 4), (2**40, 14)])
def test_the_workers_fit_the_cores_and_the_shared_memory(free, expected, monkeypatch):
    monkeypatch.setattr(workers.os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    assert workers.default_workers(torch.device("cuda")) == expected
    assert workers.default_workers(torch.device("cpu")) == 0


def test_graphs_replay_the_same_steps(tmp_path, real_device, request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(graph, "can_record", lambda _: False)
        eager = list(Trainer(tiny("lite"), tmp_path / "eager", device=real_device).run())
    captures = request.getfixturevalue("captures")
    replayed = list(Trainer(tiny("lite"), tmp_path / "graphs", device=real_device).run())
    assert len(captures) == 2  # the gradients, and Muon's updates
    torch.testing.assert_close(replayed, eager, rtol=1e-3, atol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("model", ["lite", "planar"])
def test_a_gpu_takes_the_steps_of_the_cpu(model, tmp_path):
    recipe = tiny(model, "pretrained=true", "learning_rate=0.02")
    on_cpu, on_gpu = (
        [step.loss for step in Trainer(recipe, tmp_path / device, device=device).run()]
        for device in ("cpu", "cuda")
    )
    assert on_gpu == pytest.approx(on_cpu, rel=0.03, abs=0.02)


def test_the_width_of_a_batchs_volume_does_not_change_the_loss(tmp_path, monkeypatch):
    trainer = Trainer(tiny("planar", "pretrained=true", "tof_share=0", "photo_share=0"), tmp_path)
    batch, forward = trainer.batches[0], trainer.network.forward
    narrow = trainer.task.loss(batch)[0].item()

    def widest(evidence, count, *rest):
        assert count < planar_task._MAX_DISPARITY_COUNT - 72
        return forward(evidence, planar_task._MAX_DISPARITY_COUNT, *rest)

    monkeypatch.setattr(trainer.network, "forward", widest)
    assert trainer.task.loss(batch)[0].item() == pytest.approx(narrow, abs=1e-4)


def test_bfloat16_rounds_only_planars_wide_layers(tmp_path, monkeypatch):
    def gradients(precision):
        trainer = Trainer(tiny("planar", "pretrained=true", f"precision={precision}"), tmp_path)
        each = (trainer._gradients(trainer.batches[step])[0] for step in range(3))
        return torch.stack([torch.cat([grad.flatten() for grad in grads]) for grads in each])

    exact, rounded = gradients("float32"), gradients("bfloat16")
    assert not torch.equal(rounded, exact)
    # Batches this small vary, so the median is judged.
    assert torch.cosine_similarity(rounded, exact).median() > 0.98
    monkeypatch.setattr(layers, "_MIN_AUTOCAST_CHANNELS", 1000)
    assert torch.equal(gradients("bfloat16"), exact)


def test_muon_in_bfloat16_gives_nearly_the_same_update():
    momenta = [torch.randn((24, 16, 3, 3), generator=torch.Generator().manual_seed(0))]
    (exact,), (rounded,) = (
        optimiser._muon_updates(momenta, dtype) for dtype in (torch.float32, torch.bfloat16)
    )
    assert rounded.dtype == torch.float32
    assert 0 < (rounded - exact).norm() < 0.1 * exact.norm()


@pytest.mark.parametrize("model", ["lite", "edges"])
def test_the_small_networks_refuse_bfloat16(model):
    with pytest.raises(ValueError, match=f"precision must be float32 for {model}"):
        tiny(model, "precision=bfloat16")


def test_muon_gives_the_same_updates_with_padding():
    random = torch.Generator().manual_seed(0)
    shapes = (24, 16, 3, 3), (24, 16, 3, 3), (20, 15, 3, 3), (70, 9), (1, 32)
    momenta = [torch.randn(shape, generator=random) for shape in shapes]
    alone = [optimiser._muon_updates([momentum])[0] for momentum in momenta]
    with second_device() as device:
        padded = [u.cpu() for u in optimiser._muon_updates([m.to(device) for m in momenta])]
    torch.testing.assert_close(padded, alone, rtol=0, atol=1e-4)
    assert all(0.13 < update.square().mean().sqrt() < 0.25 for update in alone)


@pytest.mark.gpu
def test_the_reference_backend_trains_without_a_graph(tmp_path):
    with ops.use_backend("reference"):
        assert len(list(Trainer(tiny("lite"), tmp_path, device="cuda", workers=0).run())) == 4
