"""The model `planar`: its plane fits and its volume against known geometry, and its training."""

import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from torch.nn import functional

from ffx import Fuser, match_stereo, ops, sim, upsample_depth
from ffx.geometry.lens import pixel_grid
from ffx.image.pyramid import ImagePyramid
from ffx.layouts.subpixels import unstack_subpixels
from ffx.models import Hints, Pair, Planar, Sgm, load_model
from ffx.models.lite.evidence import RAW_SGM, gather_evidence
from ffx.models.planar.model import SHIPPED_WEIGHTS
from ffx.models.planar.network import PlanarNetwork
from ffx.models.planar.photo_evidence import gather_photo_evidence
from ffx.models.planar.uncertainty import ErrorDistribution
from ffx.ops.fused import fit_planes, relative_probability, upsample_planes
from ffx.rendering import RenderedScene, scenes_in
from ffx.rendering.boards import with_board
from ffx.training import Recipe, Trainer
from ffx.training.rendered import pair_example, photo_example
from ffx.upsampling.learned import registered_hints

TINY = ["crop=[64, 48]", "batch=2", "real_share=0", "augment=false", "examples=4", "pool=4"]
TINY.append("ray_cast_share=0")


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    return PlanarNetwork().eval()


def noise(height, width):
    coarse = torch.rand((1, 3, height // 2, width // 2), generator=torch.Generator().manual_seed(0))
    return (
        (255 * functional.interpolate(coarse, (height, width), mode="bilinear"))[0]
        .byte()
        .permute(1, 2, 0)
    )


def test_the_scan_and_its_gradients_follow_the_formula(device):
    generator = torch.Generator().manual_seed(0)
    values, grad = torch.randn((2, 2, 4, 7, 19), generator=generator)
    gates = torch.rand((2, 2, 7, 19), generator=generator)

    def written_out(values, gates):
        gates = gates.repeat_interleave(2, 1)
        rows = [
            sum(values[:, :, j] * gates[:, :, min(i, j) : max(i, j)].prod(2) for j in range(7))
            for i in range(7)
        ]
        return torch.stack(rows, 2)

    def results(scan, device):
        inputs = [tensor.clone().to(device).requires_grad_() for tensor in (values, gates)]
        sums = scan(*inputs)
        return [t.cpu() for t in (sums, *torch.autograd.grad(sums, inputs, grad.to(device)))]

    torch.testing.assert_close(results(ops.scan_columns, device), results(written_out, "cpu"))


def test_a_plane_is_carried_across_a_hole_and_stops_at_a_gate(real_device):
    x, y = pixel_grid(40, 120, real_device).unbind(-1)
    truth = torch.where(x < 80, 30 + 0.3 * x - 0.2 * y, 5 - 0.1 * x)
    hole = (x >= 30) & (x < 80) & (y > 5)
    open_gates = torch.full_like(x, 6.0)
    head = torch.stack([open_gates.where(~hole, -20), open_gates.where(x != 79, -20), open_gates])
    disparity, head = truth.where(~hole, truth + 1)[None, None], head.repeat_interleave(2, 0)[None]
    planes, cues = fit_planes(disparity, head, disparity, stride=2)
    assert (planes[:, :2] - truth).abs().max() < 0.05
    assert planes[0, 2:, 30, 70].tolist() == pytest.approx([0.15, 0.15, -0.1, -0.1], abs=1e-3)
    assert cues[:, :2].max() < 0.1  # the ridge alone leaves a squashed residual of 0.07


def test_upsampled_planes_stay_on_their_plane():
    x, y = (2.0 * pixel_grid(5, 7, "cpu")).unbind(-1)
    fine = (9 + 0.5 * x - 0.25 * y)[None, None]
    coarse = fine[..., ::2, ::2]
    planes = torch.cat([coarse, 0 * coarse + 0.5, 0 * coarse - 0.25], 1).repeat_interleave(2, 1)
    current, _, planes, _ = upsample_planes(coarse, coarse, planes, coarse, 5, 7, stride=2)
    assert torch.equal(planes[:, 1:2], fine) and torch.equal(current, fine)


@pytest.mark.parametrize("shift", [-8, 0, 24])
def test_even_untrained_features_put_the_volumes_peak_at_the_shift(network, shift):
    left = noise(64, 160)
    pair = Pair(left, left.roll(-shift, 1), (-15, 40))
    estimate = Sgm().estimate(pair, None)
    with torch.no_grad():
        volume = network(gather_evidence(pair, estimate), estimate.disparity_count).volume
    assert abs(volume.peaks[0, 0, :, 10:30].median() - shift) < 1
    channel = int(volume.top) + 1 - shift // 4
    right, wrong = volume.score[0, [channel, channel - 2], :, 10:30].mean((1, 2))
    assert right > 1.3 * wrong


def test_a_band_of_fine_rows_gives_the_same_as_the_whole_image(network):
    left = noise(96, 64)
    pair = Pair(left, left.roll(-5, 1), (0, 15))
    evidence = gather_evidence(pair, Sgm().estimate(pair, None))
    with torch.no_grad():
        whole, band = (
            unstack_subpixels(network(evidence, 64, rows).predictions[-1].disparity)
            for rows in (slice(None), slice(24, 80))
        )
    torch.testing.assert_close(band[:, :, 20:36], whole[:, :, 44:60], atol=1e-3, rtol=0)


@pytest.mark.parametrize("shape", [(1, 1), (2, 9), (37, 51)])
def test_any_size_gives_finite_maps_of_that_size(network, real_device, shape):
    left = noise(80, 80)[: shape[0], : shape[1]].to(real_device)
    disparity, confidence = Planar(network)(Pair(left, left, (0, 8)))
    assert disparity.shape == confidence.shape == shape
    assert disparity.isfinite().all() and ((confidence > 0) & (confidence < 1)).all()


@pytest.mark.parametrize("factor", [1, 2])
def test_a_grid_of_hints_is_interpolated_bilinearly(factor):
    small = 3 + torch.rand((5, 7), generator=torch.Generator().manual_seed(0))
    xy, ones = (pixel_grid(5, 7, "cpu").flatten(0, 1) + 0.5) * 8 - 0.5, torch.ones(35)
    hints = Hints(xy, small.flatten(), 0 * ones, ones, pitch=8)
    evidence, unit = gather_photo_evidence(ImagePyramid(noise(40, 56)), hints, factor)
    expected = functional.interpolate(small[None, None], scale_factor=8 / factor, mode="bilinear")
    torch.testing.assert_close(evidence.disparities[:, RAW_SGM] * unit, expected)
    assert not evidence.right.any()


@pytest.fixture(scope="module")
def two_walls(store):
    """A textured wall at 20 pixels of disparity above one at 10, with exact views."""
    disparity = np.repeat(np.float32([20, 10]), 64)[:, None].repeat(192, 1)
    texture = (noise(128, 192).numpy() / np.float32(255)) ** 2
    right = np.vstack([np.roll(texture[:64], -20, 1), np.roll(texture[64:], -10, 1)])
    return replace(
        RenderedScene.load(scenes_in(store)[0]),
        focal=200,
        baseline=0.1,
        tof_position=(0.0, 0.02),
        light={"left": texture, "right": right, "tof": texture[..., :1] * 0 + 0.5},
        inverse_depth=dict.fromkeys(("left", "right", "tof"), disparity / 20),
        multipath=np.zeros((14, 1, 1)),
    )


@pytest.mark.parametrize("seed", range(8))
def test_an_augmented_pair_still_matches_its_label(two_walls, seed):
    example = pair_example(two_walls, seed < 3, np.random.default_rng(seed))
    error = Sgm()(example.pair).disparity - example.disparity
    assert error[:, 40:].abs().nanmedian() < 0.35
    assert (example.hints is not None) == (seed < 3)


def test_a_pairs_black_margin_has_no_label(two_walls, monkeypatch):
    monkeypatch.setattr("ffx.training.rendered._BLACK_MARGIN_SHARE", 1)
    example = pair_example(two_walls, True, np.random.default_rng(0))
    is_black = (example.pair.left_pyramid.image == 0).all(2)
    assert 0 < is_black.float().mean() < 0.25
    assert example.disparity.isnan().equal(is_black)


@pytest.mark.parametrize("seed", range(6))
def test_a_photos_hints_agree_with_its_label(two_walls, seed):
    photo, hints, label = photo_example(two_walls, np.random.default_rng(seed))
    assert photo.image.shape[:2] == label.shape
    evidence, unit = gather_photo_evidence(photo, hints)
    errors = (evidence.disparities * unit / label - 1).abs().flatten(2).median(2).values
    assert errors.max() < 0.01 + 2 * (hints.sigma / hints.disparity).median()


@pytest.mark.parametrize("seed", range(4))
def test_a_pasted_board_is_one_plane_in_all_three_views(two_walls, seed):
    scene = with_board(two_walls, np.random.default_rng(seed))
    rows, columns = np.nonzero(scene.inverse_depth["left"] != two_walls.inverse_depth["left"])
    assert len(rows) > 500
    inverse_depth = scene.inverse_depth["left"][rows, columns]
    for view, (x, y) in (("right", (scene.baseline, 0)), ("tof", scene.tof_position)):
        at = [np.float32(p - scene.focal * o * inverse_depth) for p, o in ((columns, x), (rows, y))]
        seen = cv2.remap(scene.inverse_depth[view], at[0][None], at[1][None], cv2.INTER_LINEAR)
        assert np.median(abs(seen / inverse_depth - 1)) < 1e-3
    at = np.float32(columns - scene.disparity("left")[rows, columns]), np.float32(rows)
    right = cv2.remap(scene.light["right"], at[0][None], at[1][None], cv2.INTER_LINEAR)[0]
    left = scene.light["left"][rows, columns]
    assert np.median(abs(right - left)) < 0.25 * left.std()


def test_a_registered_map_gives_hints_on_its_pixels_centres_with_its_noise():
    noise = torch.randn((60, 80), generator=torch.Generator().manual_seed(0))
    depth, confidence = torch.linspace(2, 3, 80) * (1 + 0.01 * noise), torch.ones(60, 80)
    depth[0, 0] = confidence[0, 0] = 0
    hints = registered_hints(depth, confidence, (450, 600))
    assert hints.pitch == 7.5 and hints.xy[0].tolist() == [10.75, 3.25] and len(hints.xy) == 4799
    assert hints.disparity[0] == 1 / depth[0, 1]
    assert float((hints.sigma / hints.disparity).mean()) == pytest.approx(0.01, rel=0.06)


def test_the_probability_of_depth_adds_the_calibrations_error():
    disparity = torch.tensor([[10.0, 100.0]])
    median_of_3_px = ErrorDistribution(
        torch.full((1, 2), -2 * math.log(3)), torch.full((1, 2), 2.0)
    )
    found = relative_probability(disparity, *median_of_3_px, None, 0.03)
    assert found[0].tolist() == pytest.approx([1 / 101, 1 / 2])
    exact = median_of_3_px._replace(logit=torch.full((1, 2), 50.0))
    # The tolerance at 100 pixels is then one standard deviation.
    assert relative_probability(disparity, *exact, torch.tensor([3.0]), 0.03)[
        0, 1
    ] == pytest.approx(0.68, abs=0.04)


@pytest.fixture(scope="module")
def trained(store, tmp_path_factory):
    """A brief run, the loss of its first batch before it, and that loss's gradients."""
    changes = ["steps=30", "tof_share=0.7", "learning_rate=0.02"]
    trainer = Trainer(
        Recipe.load("planar", [*TINY, *changes]), tmp_path_factory.mktemp("run"), store
    )
    batch = trainer.batches[0]
    loss = trainer.task.loss(batch)[0]
    grads = torch.autograd.grad(loss, list(trainer.network.parameters()))
    list(trainer.run())
    return trainer, trainer.task.loss(batch)[0] / loss, grads


@pytest.mark.parametrize("most_pixels", [100_000, 3000])
def test_one_photo_gets_metric_depth_from_a_map_or_from_tof(trained, most_pixels):
    model = Planar(trained[0].weights, most_pixels)
    truth = sim.capture(sim.wall(distance=2.5), sim.make_rig((121, 91), 120))
    shot, small = truth.snapshot, truth.depth[2::5, 2::5].clone()
    small[6:12, 8:16] = 0
    from_map = upsample_depth(shot.main, small, model=model)
    from_tof = Fuser(shot.rig, model=model)(shot.main, tof=shot.tof)
    for result in (from_map, from_tof):
        assert (result.depth / truth.depth - 1).abs().median() < 0.02
        assert result.depth.isfinite().all() and result.confidence.max() <= 1
    assert not from_map.confidence[32:58, 42:78].any() and from_map.confidence[:28].all()


def test_it_is_the_default_and_a_weights_file_selects_its_own_model():
    assert isinstance(load_model(), Planar) and SHIPPED_WEIGHTS.stat().st_size < 16e6
    assert isinstance(load_model(weights=SHIPPED_WEIGHTS), Planar)
    with pytest.raises(ValueError, match="'edges', which is no stereo model"):
        load_model(weights=SHIPPED_WEIGHTS.parents[1] / "edges/edges.safetensors")


def test_a_model_that_needs_two_images_is_refused_for_one():
    photo, depth = noise(48, 64), np.full((6, 8), 2.0)
    with pytest.raises(ValueError, match="classical and planar, got 'lite'"):
        upsample_depth(photo, depth, model="lite")
    with pytest.raises(ValueError, match="classical takes no weights"):
        upsample_depth(photo, depth, model="classical", weights="planar.safetensors")


def test_it_learns_from_a_store_and_its_weights_load_by_name(trained):
    trainer, loss_ratio, first_grads = trained
    assert all(grad.isfinite().all() and grad.any() for grad in first_grads)
    assert loss_ratio < 0.85
    left = noise(48, 96)
    match = match_stereo(left, left.roll(-5, 1), model="planar", weights=trainer.weights)
    assert abs(match.disparity.median() - 5) < 1


def test_data_that_would_be_ignored_or_is_missing_is_refused(store, tmp_path):
    with pytest.raises(ValueError, match="would not learn from the renderings"):
        Trainer(Recipe.load("planar", [*TINY, "ray_cast_share=1"]), tmp_path, store)
    with pytest.raises(ValueError, match="photo_share must be 0 for lite"):
        Recipe.load("planar", ["model=lite"])
    Trainer(Recipe.load("planar", [*TINY, "photo_share=0"]), tmp_path, store).save()
    with pytest.raises(ValueError, match="other data"):
        Trainer(Recipe.load("planar", [*TINY, "photo_share=0"]), tmp_path)
