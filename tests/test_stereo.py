import numpy as np
import pytest
import torch
from torch.nn import functional

from ffx import match_stereo, sim
from ffx.guided import Guide
from ffx.models import Hints, Pair, Sgm


def texture(height, width, seed, grain=2):
    noise = torch.rand(
        1, 1, height // grain, width // grain, generator=torch.Generator().manual_seed(seed)
    )
    return functional.interpolate(noise, (height, width), mode="bicubic")[0, 0].clamp(0, 1)


def square_on_wall(far, near, height=96, width=192):
    """A pair with known disparity: a brighter square in front of a wall."""
    wall, square = 0.5 * texture(height, width, 0), 0.5 + 0.5 * texture(height, width, 1)
    mask = torch.zeros(height, width, dtype=torch.bool)
    mask[height // 4 : -height // 4, width // 2 : -width // 4] = True
    right = torch.where(mask.roll(-near, 1), square.roll(-near, 1), wall.roll(-far, 1))
    return torch.where(mask, square, wall), right, torch.where(mask, near, far).float()


def test_finds_both_surfaces_and_fills_the_occlusion(device):
    left, right, truth = square_on_wall(2, 8, 32, 64)
    match = match_stereo(left.to(device), right, model=Sgm(4), disparity_range=(0, 10))
    assert ((match.disparity.cpu() - truth).abs() > 1).float().mean() < 0.03


@pytest.mark.parametrize(("far", "near"), [(3, 15), (-12, 6), (40, 62)])
@pytest.mark.parametrize("paths", [4, 8])
def test_search_range_comes_from_the_data(real_device, far, near, paths):
    left, right, truth = square_on_wall(far, near)
    disparity, confidence = match_stereo(left, right, model=Sgm(paths), device=real_device)
    assert disparity.device == real_device
    assert ((disparity.cpu() - truth).abs() > 1).float().mean() < 0.03
    hidden = confidence[30:66, 96 - (near - far) + 2 : 94]
    assert hidden.mean() < 0.6 * confidence.median()


@pytest.mark.parametrize("shift", [5.25, 5.5, 5.75])
@pytest.mark.parametrize("model", ["lite", "sgm"])
def test_disparity_is_sub_pixel(shift, model):
    fine = texture(256, 640, 0, grain=12)[None]
    left, right = (functional.avg_pool2d(fine.roll(-n, 2), 4)[0] for n in (0, round(4 * shift)))
    assert match_stereo(left, right, model=model).disparity.median() == pytest.approx(
        shift, abs=0.1
    )


def test_a_pair_over_the_budget_keeps_its_size_and_its_edges():
    left, right, truth = square_on_wall(9, 30, 193, 391)
    disparity = match_stereo(left, right, model=Sgm(most_cells=1_300_000)).disparity
    assert ((disparity - truth).abs() > 1.5).float().mean() < 0.02


def test_hints_decide_where_there_is_no_texture():
    blank = Guide(torch.full((48, 96, 1), 128, dtype=torch.uint8))
    xy = torch.cartesian_prod(torch.arange(2.0, 96, 5), torch.arange(2.0, 48, 5))
    ones = torch.ones(len(xy))
    hints = Hints(xy, 12 * ones, 0.2 * ones, ones, pitch=5)
    assert (Sgm()(Pair(blank, blank, (0, 30)), hints).disparity - 12).abs().max() < 0.5


@pytest.mark.parametrize("model", ["lite", "sgm"])
def test_real_pair_and_its_confidence(model):
    scene = sim.motorcycle()
    disparity, confidence = match_stereo(scene.left, scene.right, model=model)
    known = np.isfinite(scene.disparity)
    bad = (abs(disparity.numpy() - scene.disparity) > 2)[known]
    assert bad.mean() < 0.09
    assert bad[confidence.numpy()[known].argsort()[len(bad) // 5 :]].mean() < 0.5 * bad.mean()


@pytest.mark.parametrize("model", ["lite", "sgm"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (7, 9)])
def test_tiny_pairs_give_dense_output(shape, model):
    disparity, confidence = match_stereo(*np.zeros((2, *shape), np.uint8), model=model)
    assert disparity.shape == confidence.shape == shape
    assert disparity.isfinite().all()


@pytest.mark.parametrize("model", ["lite", "sgm"])
def test_a_blank_pair_has_little_confidence(model):
    assert match_stereo(np.ones((40, 90)), np.ones((40, 90)), model=model).confidence.max() < 0.5


def test_every_kind_of_image_gives_the_same_answer():
    left, right = ((255 * image).byte() for image in square_on_wall(3, 9)[:2])
    expected = match_stereo(left, right).disparity
    rgba = left[..., None].expand(-1, -1, 4)
    mirrored_twice = left.numpy()[:, ::-1].copy()[:, ::-1]
    for variant in (left / 255, rgba, left.numpy().astype(np.uint16) * 257, mirrored_twice):
        torch.testing.assert_close(match_stereo(variant, right).disparity, expected, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("left", "options", "message"),
    [
        (np.zeros((8, 9), np.uint8), {}, "left is 9×8 and right is 8×8"),
        (np.zeros((5, 8, 8), np.uint8), {}, r"left must have shape \(H, W\)"),
        (np.zeros((0, 8), np.uint8), {}, "left is empty"),
        (np.full((8, 8), np.nan), {}, "left has NaN"),
        (np.full((8, 8), 200.0), {}, "must lie in 0 to 1"),
        (np.zeros((1, 40000), np.uint8), {}, "the limit is"),
        ("left.png", {}, "must be a tensor or NumPy array"),
        (np.zeros((8, 8)), {"model": "best"}, "unknown model 'best'"),
        (np.zeros((8, 8)), {"disparity_range": (5, 1)}, "disparity_range must be"),
    ],
)
def test_bad_input_is_named(left, options, message):
    with pytest.raises(ValueError, match=message):
        match_stereo(left, np.zeros((8, 8), np.uint8), **options)


def test_batches_and_planes_are_taken():
    left, right = ((255 * image).byte() for image in square_on_wall(3, 9)[:2])
    lefts, rights = (
        torch.stack([i, i.flip(0)])[:, None].expand(-1, 3, -1, -1) for i in (left, right)
    )
    batch = match_stereo(lefts, rights.permute(0, 2, 3, 1).numpy(), model="sgm")
    assert batch.disparity[1].equal(match_stereo(lefts[1], rights[1], model="sgm").disparity)
    assert batch.confidence.shape == (2, 96, 192)
