"""The model `lite`, and weights files."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map_only

from ffx import Fuser, match_stereo, ops, sim
from ffx.models import Lite, Sgm, load_model
from ffx.models.lite.evidence import Evidence
from ffx.models.lite.guards import contradicts_tof, evidence_density
from ffx.models.lite.model import SHIPPED_WEIGHTS
from ffx.models.weights import read_safetensors, read_weights, write_weights
from ffx.reference import dense as reference
from ffx.selfcheck.cases import cases


@pytest.fixture(scope="module")
def cluttered():
    rig = sim.make_rig((400, 300), 400, (0.12, 0, 0))
    rig = replace(rig, main=replace(rig.main, floating=False))
    scenes = (sim.clutter(rig.main, 1.2, 3.5, np.random.default_rng(seed)) for seed in range(3))
    return [sim.capture(scene, rig, oversampling=2) for scene in scenes]


def test_its_weights_select_it_and_are_small():
    assert isinstance(load_model(weights=SHIPPED_WEIGHTS), Lite)
    assert SHIPPED_WEIGHTS.stat().st_size < 8e6


@pytest.mark.parametrize("with_tof", [True, False])
def test_it_beats_sgm_and_knows_where_it_is_wrong(cluttered, real_device, with_tof):
    def errors(truth, model):
        main, wide, tof = truth.snapshot.main, truth.snapshot.wide, truth.snapshot.tof
        result = Fuser(truth.rig, real_device, model)(main, wide, tof if with_tof else None)
        error = (result.depth.cpu() - truth.depth).abs().clamp_max(1).flatten()
        return error[result.confidence.cpu().flatten().argsort()]

    learned, classical = (torch.stack([errors(t, m) for t in cluttered]) for m in ("lite", "sgm"))
    assert learned.mean() < 0.8 * classical.mean()
    assert learned[:, learned.shape[1] // 10 :].mean() < (0.6 if with_tof else 0.8) * learned.mean()


def test_a_shrunk_match_has_sharp_edges_on_the_photos():
    rig = sim.make_rig((801, 601), 750, (0.1, 0, 0), tof_scale=0.1)
    truth = sim.capture(sim.room(grain=0.008), rig)
    snapshot = truth.snapshot
    depth = Fuser(rig, model=Lite(most_pixels=80_000))(
        snapshot.main, snapshot.wide, snapshot.tof
    ).depth
    planes = truth.depth[None]
    at_edge = functional.max_pool2d(planes, 7, 1, 3) + functional.max_pool2d(-planes, 7, 1, 3) > 0.3
    assert ((depth - truth.depth).abs() > 0.1)[at_edge[0]].float().mean() < 0.12


def test_only_confident_tof_rejects_a_disparity():
    disparities, confidences = torch.full((1, 3, 64, 256), 20.0), torch.ones(1, 3, 64, 256)
    disparities[:, 2, :, 100:108], confidences[:, 2, :, 192:] = 35, 0
    evidence = Evidence(None, None, disparities, confidences, torch.tensor([[1.0, 0, 0]]))
    for disparity, expected in ((22, [0, 0, 0]), (35, [1, 0, 0]), (10, [1, 1, 0])):
        rejected = contradicts_tof(torch.full((1, 1, 64, 256), disparity), evidence)
        assert rejected[0, 0, 32, [40, 96, 230]].tolist() == expected


def test_evidence_density_is_zero_far_from_texture_and_tof():
    left, confidences = torch.zeros((1, 3, 32, 384), dtype=torch.uint8), torch.ones(1, 3, 32, 384)
    left[..., :32:2], confidences[:, 2, :, :352] = 255, 0
    density = evidence_density(Evidence(left, None, confidences, confidences, None))
    textured, blank, with_tof = density[0, 0, 16, [16, 192, 368]]
    assert blank == 0
    assert min(textured, with_tof) > 0.95


def test_neither_autocast_nor_loading_changes_anything(room):
    image = room.snapshot.main[:80, :120]
    expected = match_stereo(image, image.roll(-5, 1), model="lite").disparity
    state = torch.get_rng_state()
    with torch.autocast("cpu"):
        assert match_stereo(image, image.roll(-5, 1), model=Lite()).disparity.equal(expected)
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize("case", [case for case in cases(9, 58) if case.op == "convolve"])
def test_convolution_is_exact_to_float32_and_has_autograds_gradients(case):
    arguments = tree_map_only(torch.Tensor, lambda t: t.clone().requires_grad_(), case.arguments)
    inputs = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor)]
    results = ops.convolve(*arguments), reference.convolve(*arguments)
    actual, expected = ((r, *torch.autograd.grad(r.square().mean(), inputs)) for r in results)
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("name", ["v1.safetensors", "no_metadata.safetensors", "plain.pth"])
def test_version_1_keys_are_migrated_once(tmp_path, name):
    moves = {
        "encoder.0.0.weight": "encoder.0.0.weight",
        "encoder.0.2.weight": "encoder.0.1.weight",
        "encoder.2.2.first.bias": "encoder.2.1.first.bias",
        "encoder.2.3.first.bias": "encoder.2.2.first.bias",
    }
    path = tmp_path / name
    old = {key: torch.tensor(float(number)) for number, key in enumerate(moves)}
    if name == "plain.pth":
        torch.save(old, path)
    else:
        metadata = {"model": "lite", "version": "1"} if name == "v1.safetensors" else None
        safetensors.torch.save_file(old, path, metadata)
    expected = {moves[key]: tensor for key, tensor in old.items()}
    assert read_weights(path, "lite") == expected

    write_weights(tmp_path / "new.safetensors", "lite", expected)
    state, notes = read_safetensors(tmp_path / "new.safetensors", "lite")
    assert (state, notes["version"]) == (expected, "2")


def test_other_models_keep_their_version_1_keys(tmp_path):
    state = {"encoder.0.2.weight": torch.ones(1)}
    write_weights(tmp_path / "w.safetensors", "nerf", state, version="1")
    assert read_safetensors(tmp_path / "w.safetensors", "nerf")[0] == state


def test_bad_weights_are_named(tmp_path):
    state, path = read_weights(SHIPPED_WEIGHTS, "lite"), tmp_path / "w.safetensors"
    for model, tensors, notes, message in (
        ("raft", state, {}, "weights for 'raft'"),
        ("lite", state, {"version": "3"}, "weights of version 1 or 2, got '3'"),
        ("lite", state | {"stem.bias": torch.ones(1)}, {}, r"'stem.bias' has shape \(1,\)"),
        ("lite", state | {"extra": torch.ones(1)}, {}, "unknown tensor 'extra'"),
        ("lite", {}, {}, "the file lacks"),
    ):
        write_weights(path, model, tensors, **notes)
        with pytest.raises(ValueError, match=message):
            Lite(path)
    path.write_bytes(SHIPPED_WEIGHTS.read_bytes()[:-100])
    with pytest.raises(ValueError, match=r"w\.safetensors: truncated"):
        Lite(path)
    with pytest.raises(ValueError, match="takes no weights"):
        load_model(Sgm(), path)
    with pytest.raises(ValueError, match="'raft' only"):
        load_model("lite", iters=3)
