"""The model `raft`, with random weights that are stored the way the authors store theirs."""

from pathlib import Path

import numpy as np
import pytest
import torch

from ffx import io, match_stereo, ops
from ffx.image.pyramid import ImagePyramid
from ffx.models import Hints, Pair, Raft
from ffx.models.raft.model import load_network
from ffx.models.raft.network import Layout, RaftNetwork, TofSamples

LAYOUTS = [Layout(), Layout(realtime=True), Layout(batch_norm=False)]


def network(layout=LAYOUTS[1]):
    torch.manual_seed(0)
    return RaftNetwork(layout).eval()


def published_state(layout):
    state = network(layout).state_dict()
    del state["tof_gain"]
    state |= {k.replace("downsample.1", "norm3"): v for k, v in state.items()}
    if layout.realtime:
        state["update_block.gru32.convz.bias"] = torch.ones(128)
    return {f"module.{name}": tensor for name, tensor in state.items()}


@pytest.fixture(scope="module")
def images(room):
    return room.snapshot.main[:45, :70], room.snapshot.main[:45, 4:74]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_loads_and_matches_the_reference_ops(tmp_path, layout, images, real_device):
    torch.save(published_state(layout), tmp_path / "raft.pth")
    loaded = load_network(tmp_path / "raft.pth")
    assert (loaded.layout, loaded.tof_gain.item()) == (layout, 140)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        disparity, confidence = match_stereo(*images, model=Raft(loaded, 2), device=real_device)
    with ops.use_backend("reference"):
        expected = match_stereo(*images, model=Raft(network(layout), 2)).disparity
    assert disparity.shape == confidence.shape == (45, 70)
    torch.testing.assert_close(disparity.cpu(), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("upsample", [False, True])
def test_the_tof_term_lands_on_its_cell_of_the_padded_volume(images, monkeypatch, upsample):
    volumes = []

    def record(volume, levels, pool=ops.pool_volume):
        volumes.append(volume)
        return pool(volume, levels)

    monkeypatch.setattr("ffx.ops.pyramid.pool_volume", record)
    pair, model = Pair(*map(ImagePyramid, images)), Raft(network(), 1, upsample)
    one = torch.ones(1)
    # Padding puts this pixel at the centre of a cell, in row 3 and column 5.
    xy = torch.tensor([[16.5, 12.0] if upsample else [30.5, 18.5]])
    hints = Hints(xy, (8 if upsample else 16) * one, one, 0.5 * one, pitch=9)
    without, with_tof = model(pair), model(pair, hints)
    added = volumes[1] - volumes[0]
    assert float(added[0, 3, 5, 3]) == pytest.approx(70) == float(added.sum())
    assert with_tof.disparity.shape == (45, 70)
    assert not with_tof.disparity.equal(without.disparity)


def test_the_tof_gain_and_the_features_learn():
    model, pair = network(), 255 * torch.rand(2, 1, 3, 64, 64)
    tof = TofSamples(torch.tensor([[[40.0, 20]]]), torch.tensor([[6.0]]), torch.ones(1, 1))
    outputs = list(model(*pair, iters=2, tof=tof, last=2))
    torch.stack(outputs).abs().mean().backward()
    assert len(outputs) == 2
    assert model.tof_gain.grad != 0
    assert model.conv2[1].weight.grad.abs().sum() > 0


def test_a_pair_over_most_pixels_is_matched_shrunk_and_keeps_its_size(images):
    model, sizes = network(), []
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].shape[2:]))
    match = match_stereo(*images, model=Raft(model, 1, most_pixels=900))
    # Halved and padded. At its own size, the pair would be padded to 64 × 96.
    assert (sizes, match.disparity.shape) == ([(64, 64)], (45, 70))
    with pytest.raises(ValueError, match="upsample is for pairs of at most"):
        match_stereo(*images, model=Raft(network(), 1, True, most_pixels=9000))


def test_command(ffx, images, folder):
    for name, image in zip(("left.png", "right.png"), images, strict=True):
        io.write_image(name, image)
    stereo = "stereo", "left.png", "right.png", "-o", "d.npy", "--model", "raft"
    assert "github.com/princeton-vl/RAFT-Stereo" in ffx(*stereo)[2]
    torch.save(published_state(LAYOUTS[1]), "raft.pth")
    assert ffx(*stereo, "--weights", "raft.pth", "--iters", 3)[0] == 0
    expected = match_stereo(*images, model=Raft(network(), 3)).disparity
    np.testing.assert_allclose(np.load("d.npy"), expected, atol=1e-5)
    options = "--model", "raft", "--weights", "raft.pth", "--iters", 1
    assert "stereo+tof" in ffx("fuse", folder, "-o", "out", *options)[1]


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_a_checkpoint_never_runs_code_and_is_never_partly_random(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    state = published_state(LAYOUTS[1])
    for content, message in (
        (state | {"trap": Trap()}, "not a checkpoint of plain tensors"),
        ([1, 2], "expected a dictionary of tensors"),
        ({k: v for k, v in state.items() if "mask" not in k}, "lacks 'update_block.mask"),
        (state | {"module.conv2.1.bias": torch.full((256,), torch.nan)}, "has NaN"),
    ):
        torch.save(content, "raft.pth")
        with pytest.raises(ValueError, match=message):
            Raft("raft.pth")
    assert not Path("sprung").exists()
    Path("raft.pth").write_bytes(Path("raft.pth").read_bytes()[:5000])
    with pytest.raises(ValueError, match="truncated"):
        Raft("raft.pth")


def test_only_the_encoders_start_from_hes_initialisation():
    model = network(Layout()).requires_grad_(False)
    for encoder in (model.fnet, model.cnet):
        assert float(encoder.conv1.weight.std()) == pytest.approx((2 / (64 * 49)) ** 0.5, rel=0.03)
    # torch's default is uniform within ±1/√fan-in.
    assert model.update_block.flow_head.conv1.weight.abs().max() <= (128 * 9) ** -0.5


@pytest.mark.parametrize("gain", [140, 139])
def test_tof_is_fused_with_the_result_of_weights_that_never_learned_it(images, gain):
    xy = torch.cartesian_prod(torch.arange(2.0, 70, 4), torch.arange(2.0, 45, 4))
    ones, model = torch.ones(len(xy)), network()
    model.tof_gain.data.fill_(gain)
    match = Raft(model, 1)(Pair(*images), Hints(xy, 4 * ones, 0.1 * ones, ones, pitch=4))
    assert ((match.disparity - 4).abs().median() < 0.1) == (gain == 140)
