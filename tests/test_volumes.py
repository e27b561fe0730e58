"""Cost volumes, `psmnet` and `cfnet`."""

import pytest
import torch

from ffx import io, match_stereo, ops
from ffx.models import CfNet, PsmNet
from ffx.models.volumes.layers import Belief


def test_volumes_and_their_gradients_match_slicing(device):
    generator = torch.Generator().manual_seed(0)
    features = torch.randn((2, 1, 4, 2, 21), generator=generator).to(device).requires_grad_()
    left, right = features
    expected = torch.zeros((1, 10, 3, 2, 21), device=device)
    for d in range(3):
        own, other = left[..., d:], right[..., : 21 - d]
        products = (own * other).unflatten(1, (2, 2)).mean(2)
        expected[:, :, d, :, d:] = torch.cat([own, other, products], 1)
    parts = (
        ops.concatenation_volume(left, right, 3),
        ops.group_correlation_volume(left, right, 3, 2),
    )
    actual, grad = torch.cat(parts, 1), torch.randn(expected.shape, generator=generator).to(device)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(v, features, grad, True) for v in (actual, expected))
    )


@pytest.mark.parametrize("corners", [False, True])
def test_enlarging_in_bands_is_trilinear(corners, monkeypatch):
    monkeypatch.setattr("ffx.models.volumes.layers._BAND_VALUES", 2000)
    logits = 3 * torch.randn((1, 5, 4, 6), generator=torch.Generator().manual_seed(0))
    whole = torch.nn.functional.interpolate(logits[None], (20, 16, 24), None, "trilinear", corners)
    expected = (whole[0].softmax(1) * torch.arange(20)[:, None, None]).sum(1, True)
    torch.testing.assert_close(
        Belief.enlarged(logits, 20, (16, 24), corners).mean, expected, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(("model", "key"), [(PsmNet, "state_dict"), (CfNet, "model")])
def test_published_checkpoints_load_and_keep_the_pairs_size(ffx, room, model, key, monkeypatch):
    monkeypatch.setattr(PsmNet.kind, "disparities", 16)
    image, network = room.snapshot.main[:45, :70], model.kind().eval()
    io.write_image("image.png", image)
    command = "stereo", "image.png", "image.png", "-o", "d.npy", "--model", model.kind.name
    assert model.repository in ffx(*command)[2]

    # As the first PyTorch versions saved them, and with layers that CFNet never uses.
    state = {f"module.{k}": v for k, v in network.state_dict().items() if "num_batches" not in k}
    torch.save(
        {key: state | {"module.combine1.redir3.0.weight": torch.zeros(1)}, "epoch": 3}, "w.tar"
    )
    assert ffx(*command, "--weights", "w.tar")[0] == 0
    expected = match_stereo(image, image, model=model(network))
    torch.testing.assert_close(io.read_npy("d.npy"), expected.disparity)
    assert expected.confidence.shape == (45, 70)


def test_a_range_beyond_the_networks_is_matched_shrunk(room):
    network, sizes = CfNet.kind().eval(), []
    network.register_forward_pre_hook(lambda _, images: sizes.append(images[0].shape[3]))
    image = room.snapshot.main[:64]
    match = match_stereo(image, image, model=CfNet(network), disparity_range=(0, 300))
    assert (sizes, match.disparity.shape) == ([160], (64, 320))
