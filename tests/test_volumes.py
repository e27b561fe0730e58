"""Cost volumes, `psmnet` and `cfnet`."""

import pytest
import torch
from dispatch_modes import OpNames

from ffx import Fuser, io, match_stereo, ops
from ffx.image.pyramid import ImagePyramid
from ffx.models import CfNet, Pair, PsmNet
from ffx.models.volumes.layers import DeconvBn, LayerFactory, SoftArgmin, VolumeNetwork
from ffx.models.volumes.model import load_network
from ffx.training import Recipe, Trainer


def test_volumes_and_their_gradients_match_slicing(device):
    generator = torch.Generator().manual_seed(0)
    features = torch.randn((2, 1, 4, 2, 21), generator=generator).to(device).requires_grad_()
    left, right = features
    expected = torch.zeros((1, 10, 3, 2, 21), device=device)
    for d in range(3):
        left_part, right_part = left[..., d:], right[..., : 21 - d]
        products = (left_part * right_part).unflatten(1, (2, 2)).mean(2)
        expected[:, :, d, :, d:] = torch.cat([left_part, right_part, products], 1)
    parts = (
        ops.concatenation_volume(left, right, 3),
        ops.group_correlation_volume(left, right, 3, 2),
    )
    actual, grad = torch.cat(parts, 1), torch.randn(expected.shape, generator=generator).to(device)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(v, features, grad, True) for v in (actual, expected))
    )


@pytest.mark.parametrize("align_corners", [False, True])
def test_upsampling_in_bands_is_trilinear(align_corners, monkeypatch, device):
    monkeypatch.setattr("ffx.ops.fused.regression._MAX_BAND_VALUES", 2000)
    logits = 3 * torch.randn((1, 5, 4, 6), generator=torch.Generator().manual_seed(0))
    whole = torch.nn.functional.interpolate(
        logits[None], (20, 16, 24), None, "trilinear", align_corners
    )
    expected = (whole[0].softmax(1) * torch.arange(20)[:, None, None]).sum(1, True)
    torch.testing.assert_close(
        SoftArgmin.from_coarse_logits(logits.to(device), 20, (16, 24), align_corners).mean.cpu(),
        expected,
        atol=1e-4,
        rtol=0,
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


def trained_on(images):
    """A PSMNet whose first batch norm has the statistics of these (B, 3, H, W)."""
    torch.manual_seed(0)
    network = PsmNet.kind().eval()
    convolution, norm = network.feature_extraction.firstconv[0]
    norm.running_var[:] = convolution(images).detach().var((0, 2, 3))
    return network


class Seen(Exception):
    """Stops a network at its first layer, and carries that layer's input."""


@pytest.mark.parametrize(("scale", "disparities", "white"), [(1, 256, 255), (1 / 57, 192, 2.249)])
def test_the_first_batch_norm_tells_what_images_the_weights_expect(
    room, tmp_path, scale, disparities, white
):
    def stop(_, inputs):
        raise Seen(inputs[0])

    state = trained_on(scale * room.snapshot.main.permute(2, 0, 1)[None].float()).state_dict()
    torch.save({f"module.{name}": tensor for name, tensor in state.items()}, tmp_path / "w.tar")
    network = load_network(PsmNet.kind, tmp_path / "w.tar")
    assert network.disparities == disparities

    network.feature_extraction.register_forward_pre_hook(stop)
    image = ImagePyramid(torch.full((250, 256, 3), 255, dtype=torch.uint8))
    with pytest.raises(Seen) as seen:
        PsmNet(network)(Pair(image, image))
    red = seen.value.args[0][0, 0]
    assert float(red[100, 100]) == pytest.approx(white, abs=1e-3)
    # The NeRF-Supervised authors pad with black.
    assert float(red[0, 100]) == (0 if scale == 1 else red[100, 100])


def test_training_keeps_the_convention_whatever_the_statistics_become(room, tmp_path):
    levels = room.snapshot.main.permute(2, 0, 1)[None].float()
    torch.save(trained_on(levels).state_dict(), tmp_path / "w.tar")
    recipe = Recipe("psmnet", 0, 1, 1, (256, 256), 0.001, 0, textures=1)
    trainer = Trainer(recipe, tmp_path / "run", weights=tmp_path / "w.tar")
    assert trainer.task.max_disparity == 256
    trainer.network.feature_extraction.firstconv[0][1].running_var.fill_(1)
    trainer.save()
    assert load_network(PsmNet.kind, trainer.weights).convention == "nerf-supervised"
    assert Trainer(recipe, tmp_path / "run").network.convention == "nerf-supervised"


class BestShift(VolumeNetwork):
    """Finds the one disparity, of those that it searches, that fits the whole pair best."""

    min_side, disparities = 32, 32

    def __init__(self):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(1))

    def forward(self, left, right):
        errors = [(left - right.roll(d, 3)).abs().mean() for d in range(self.disparities)]
        found = torch.zeros_like(left[:, :1])
        return [SoftArgmin(found + torch.stack(errors).argmin(), found)]


@pytest.mark.parametrize("disparity", [-12, 9, 70])
def test_disparities_outside_the_networks_are_found_without_a_given_range(room, disparity):
    image = room.snapshot.main
    match = CfNet(BestShift())(Pair(ImagePyramid(image), ImagePyramid(image.roll(-disparity, 1))))
    assert float(match.disparity.median()) == pytest.approx(disparity, abs=1.5)


@pytest.mark.parametrize("model", [PsmNet, CfNet])
def test_filters_start_as_the_authors_draw_them(model):
    torch.manual_seed(0)
    filters = model.kind().dres0[0][0].weight.detach()
    assert float(filters.std()) == pytest.approx((2 / (32 * 27)) ** 0.5, rel=0.03)


def test_tof_corrects_the_networks_result(room):
    snapshot = room.snapshot
    result = Fuser(snapshot.rig, model=CfNet(BestShift()))(
        snapshot.main, snapshot.wide, snapshot.tof
    )
    assert ((result.depth / room.depth - 1).abs() < 0.05).float().mean() > 0.9


@pytest.mark.parametrize("kind", ["conv 2D", "conv 3D", "strided 3D", "pointwise 3D", "deconv"])
def test_a_layer_on_the_kernel_equals_torchs(kind):
    torch.manual_seed(0)
    make = LayerFactory(2 if kind == "conv 2D" else 3, torch.nn.ReLU)
    size, stride = 1 if "pointwise" in kind else 3, 2 if "strided" in kind else 1
    layer = (
        DeconvBn(6, 5) if kind == "deconv" else make.conv_bn_act(6, 5, size=size, stride=stride)[0]
    )
    for statistic in (*layer[1].parameters(), layer[1].running_mean, layer[1].running_var):
        statistic.data.uniform_(0.5, 2)
    x = torch.randn(2, 6, *(5, 9, 13)[-make.rank :])
    plain = torch.nn.Sequential(*layer).eval()(x)
    addend = torch.randn_like(plain)
    with torch.no_grad(), OpNames() as called:
        actual = layer(x, addend)
    expected = plain + addend if kind == "deconv" else (plain + addend).relu()
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    assert "convolution" not in called.names
