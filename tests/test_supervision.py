"""The NeRF-Supervised loss, and training every model on labels.

AO is a NeRF label's ambient occlusion, which serves as its confidence.
"""

import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from ffx import io, labels, match_stereo, ops
from ffx.labels import layout
from ffx.models import load_model
from ffx.models.raft.network import Layout, RaftNetwork
from ffx.models.weights import write_weights
from ffx.training import Recipe, Trainer
from ffx.training.crops import Targets
from ffx.training.examples import Examples
from ffx.training.lite_task import LiteTask
from ffx.training.losses import TripletLoss
from ffx.training.sources import find_sources

RECIPE = replace(
    Recipe.load("lite-nerf"), crop=(96, 64), examples=2, steps=2, batch=2, ao_threshold=0.2
)


def shifted_views(disparity, height=20, width=40):
    scene = torch.rand(
        (1, 3, height, width + 2 * disparity), generator=torch.Generator().manual_seed(0)
    )
    return [scene[..., start : start + width] for start in (0, disparity, 2 * disparity)]


def triplet_error_by_formula(left, centre, right, disparity):
    """The papers' formula, by other means, in double precision."""

    def mean(planes):
        return functional.avg_pool2d(planes, 7, 1, 3, count_include_pad=False)

    height, width = centre.shape[2:]
    rows, errors = torch.linspace(-1, 1, height).double()[:, None].expand(1, -1, width), []
    for view, sign in ((left, 1), (right, -1)):
        columns = (torch.arange(width) + sign * disparity[:, 0]) * 2 / (width - 1) - 1
        grid = torch.stack([columns, rows], 3)
        y = functional.grid_sample(view, grid, padding_mode="border", align_corners=True)
        a, b = mean(centre), mean(y)
        ssim = (2 * a * b + 0.01**2) * (2 * (mean(centre * y) - a * b) + 0.03**2)
        ssim = ssim / (a**2 + b**2 + 0.01**2) / (mean(centre**2 + y**2) - a**2 - b**2 + 0.03**2)
        error = (0.85 * (1 - ssim) / 2 + 0.15 * (y - centre).abs()).mean(1, True)
        errors.append(error.where(columns.abs()[:, None] <= 1, math.inf))
    return torch.minimum(*errors)


def test_triplet_error_and_its_gradient_follow_the_formula(device):
    views, generator = shifted_views(3), torch.Generator().manual_seed(1)
    disparity, weights = 2.5 + torch.rand((2, 1, 1, 20, 40), generator=generator)
    exact, ours = disparity.double().requires_grad_(), disparity.to(device).requires_grad_()
    expected = triplet_error_by_formula(*(view.double() for view in views), exact)
    actual = ops.triplet_error(*(view.to(device) for view in views), ours, True)[0].cpu()
    torch.testing.assert_close(actual, expected.float(), atol=1e-4, rtol=0)
    (expected * weights).sum().backward()
    (actual * weights).sum().backward()
    torch.testing.assert_close(ours.grad.cpu(), exact.grad.float(), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("disparity", [0, 4])
def test_the_warp_is_exact_and_the_third_view_covers_the_border(disparity):
    views, constant = shifted_views(disparity), torch.full((1, 1, 20, 40), float(disparity))
    error = ops.triplet_error(*views, constant, True)[0]
    assert error.abs().max() < 1e-5
    pair = ops.triplet_error(*views, constant, False)[0]
    assert pair.isinf().all(2).flatten().tolist() == [x < disparity for x in range(40)]


def test_an_empty_mask_gives_zero():
    blank, disparity = torch.zeros(1, 1, 8, 8), torch.full((1, 1, 8, 8), 50.0, requires_grad=True)
    targets = Targets(
        blank * math.nan, blank, torch.zeros((1, 9, 8, 8), dtype=torch.uint8), blank[..., :1, :1]
    )
    loss = TripletLoss(targets, RECIPE)(disparity)
    loss.backward()
    assert loss == 0
    assert not disparity.grad.any()


def test_the_triplet_loss_is_weighted_by_one_minus_the_labels_confidence():
    triplet = (255 * torch.cat(shifted_views(3), 1)).byte()
    label = torch.full((1, 1, 20, 40), 3.0)

    def loss(confidence, disparity):
        targets = Targets(label, torch.full_like(label, confidence), triplet, torch.zeros(1))
        return float(TripletLoss(targets, RECIPE)(torch.full_like(label, disparity)))

    assert loss(0, 3) < 1e-5 < loss(0, 3.4)
    assert loss(0.75, 3.4) == pytest.approx(loss(0, 3.4) / 4)


def test_augmented_crops_still_fit_their_labels(triplets):
    examples = Examples(RECIPE, find_sources(triplets))
    task, random = LiteTask(RECIPE, None), np.random.default_rng(0)
    for index in range(6):
        evidence, targets = task.crop(task.prepare(examples[index]), random)
        assert (evidence.disparities[:, :1] - targets.disparity).abs().nanmedian() < 0.6
        views = [view / 255 for view in targets.triplet.split(3, 1)]
        errors = [
            ops.triplet_error(*views, targets.disparity + off, True)[0].median()
            for off in (-1, 0, 1)
        ]
        assert errors[1] < min(errors[::2])


def test_each_option_of_the_loss_changes_it(triplets, tmp_path):
    variants = [
        {},
        {"photometric": "none"},
        {"photometric": "pair"},
        {"labels": "none"},
        {"labels": "none", "photometric": "pair"},
        {"labels": "sgm_pair"},
        {"labels": "sgm_triplet"},
        {"ao_threshold": 0.7},
    ]
    losses = {
        next(Trainer(replace(RECIPE, **changes), tmp_path, triplets).run()).loss
        for changes in variants
    }
    assert len(losses) == len(variants)
    assert min(losses) != 0


def test_the_authors_layout_and_list_are_read(triplets, tmp_path):
    ours = find_sources(triplets)
    assert set(find_sources(triplets / "triplets.txt")) == set(ours)
    shutil.copytree(triplets / "room/Q", tmp_path / "part1/0000/Q")
    for view in ("left", "center", "right"):
        for path in list(tmp_path.glob(f"**/{view}/*.png")):
            io.write_image(path.with_suffix(".jpg"), io.read_image(path))
            path.unlink()
    theirs = find_sources(tmp_path)
    assert len(theirs) == len(ours)
    assert theirs[0].read(RECIPE).confidence.equal(ours[0].read(RECIPE).confidence)


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        ("raft", {"iters": 2}),
        ("psmnet", {"crop": (256, 256), "steps": 1}),
        ("cfnet", {"crop": (64, 64)}),
    ],
)
def test_every_model_trains_and_its_weights_load(
    triplets, tmp_path, real_device, model, changes, monkeypatch
):
    monkeypatch.setattr("ffx.models.volumes.psmnet.PsmNetwork.disparities", 16)
    changes = {"model": model, "optimiser": "adamw", "batch": 1} | changes
    trainer = Trainer(replace(RECIPE, **changes), tmp_path, triplets, real_device)
    before = {name: tensor.clone() for name, tensor in trainer.network.named_parameters()}
    assert all(math.isfinite(progress.loss) for progress in trainer.run())
    unchanged = [
        name for name, tensor in trainer.network.named_parameters() if tensor.equal(before[name])
    ]
    assert len(unchanged) < 0.15 * len(before)
    image = torch.zeros((30, 50, 3), dtype=torch.uint8)
    matcher = load_model(model, trainer.weights, 1 if model == "raft" else None)
    assert match_stereo(image, image, model=matcher).disparity.shape == (30, 50)


def test_fusion_fine_tuning_learns_the_tof_gain_in_mixed_precision(room, tmp_path, real_device):
    room.save(tmp_path / "data/room")
    changes = ["steps=1", "batch=2", "crop=[64, 64]", "iters=2", "examples=1", "learning_rate=0.1"]
    recipe = Recipe.load("floatingfusion", [*changes, "precision=bfloat16"])
    with pytest.raises(ValueError, match="give its --weights"):
        Trainer(recipe, tmp_path / "run", tmp_path / "data")
    write_weights(
        tmp_path / "raft.safetensors", "raft", RaftNetwork(Layout(realtime=True)).state_dict()
    )
    trainer = Trainer(
        recipe, tmp_path / "run", tmp_path / "data", real_device, tmp_path / "raft.safetensors"
    )
    assert trainer.network.tof_gain == 140
    list(trainer.run())
    assert trainer.network.tof_gain != 140


def test_a_snapshots_depth_becomes_disparity_in_its_rectified_view(room, tmp_path):
    room.save(tmp_path)
    example = Examples(Recipe.load("lite-finetune"), find_sources(tmp_path))[0]
    matched = load_model("sgm")(example.pair, example.hints).disparity
    assert example.disparity.isfinite().float().mean() > 0.8
    assert (matched - example.disparity).abs().nanquantile(0.8) < 0.3


def test_a_low_ao_threshold_brings_back_labels_or_is_refused(fitted, tmp_path, monkeypatch):
    monkeypatch.setattr("ffx.nerf.run._MAX_SUPERSAMPLING", 1)  # for speed
    options = labels.LabelOptions((0.1,), ao_threshold=0.6, megapixels=0.003, proxies=False)
    labels.label_scene(fitted, tmp_path, options)
    source = find_sources(tmp_path)[0]
    ao = layout.read_ao(source.ao)

    def labelled(threshold):
        return source.read(replace(RECIPE, ao_threshold=threshold)).disparity.isfinite()

    assert labelled(0.35).sum() < labelled(0.1).sum()
    assert labelled(0.35).equal(ao > 0.35)
    assert ao[labelled(0.5)].min() > 0.5999

    shutil.rmtree(source.ao.parents[1] / "disparity_any_ao")  # as the first release left them
    assert labelled(0.5).any()
    with pytest.raises(ValueError, match=r"no labels under an AO of 0\.6, so ao_threshold 0\.1"):
        labelled(0.1)
    (tmp_path / "room/report.json").unlink()  # as the authors' are
    assert labelled(0.1).any()


def test_the_ao_threshold_applies_to_a_snapshots_labels(room, tmp_path):
    room.snapshot.save(tmp_path)
    io.write_npy(tmp_path / "label/ao.npy", torch.tensor([[0.1, 0.3, 0.45, 0.9]]))
    io.write_npy(tmp_path / "label/depth.npy", torch.tensor([[math.nan, math.nan, 3, 4]]))
    io.write_npy(tmp_path / "label/depth_any_ao.npy", torch.tensor([[1.0, 2, 3, 4]]))
    (source,) = find_sources(tmp_path)
    for threshold, kept in ((0.2, [2, 3, 4]), (0.4, [3, 4]), (0.5, [4])):
        depth = source.read_depth(replace(RECIPE, ao_threshold=threshold))
        assert depth[depth.isfinite()].tolist() == kept


def test_a_snapshots_example_leaves_out_labels_under_the_recipes_ao(room, tmp_path):
    room.snapshot.save(tmp_path)
    io.write_npy(tmp_path / "label/depth.npy", room.depth)
    io.write_npy(tmp_path / "label/ao.npy", torch.full_like(room.depth, 0.45))
    default, sources = Recipe.load("lite-finetune"), find_sources(tmp_path)
    for recipe, is_used in ((default, True), (replace(default, ao_threshold=0.5), False)):
        example = Examples(recipe, sources)[0]
        assert example.disparity.isfinite().any() == is_used
