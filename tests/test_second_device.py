"""Whole jobs on a pretend second device give what they give on the CPU."""

from dataclasses import replace

import pytest
import torch
from second_device import second_device

import ffx
from ffx import labels, nerf, ops, sim
from ffx.models import CfNet, Pair, Planar, PsmNet, Raft
from ffx.models.raft.network import Layout, RaftNetwork
from ffx.models.volumes.cfnet import CfNetwork
from ffx.models.volumes.psmnet import PsmNetwork
from ffx.training import Recipe, Trainer

RIG = sim.make_rig((160, 120), 150)


def assert_same_on_both(job, tolerance=1e-3):
    """`job` takes a device and gives a tensor on it."""
    expected = job(torch.device("cpu"))
    with second_device() as device:
        found = job(device)
        assert found.device == device
        found = found.cpu()
    assert found.isclose(expected, tolerance, tolerance, equal_nan=True).float().mean() > 0.98


@pytest.mark.parametrize(
    "mistake",
    [
        lambda there: there + torch.ones(2),
        lambda there: torch.ones(2)[there.long()],
        lambda there: there.numpy(),
        lambda there: ops.scan_columns(there.view(1, 1, 2, 1), torch.ones(1, 1, 2, 1)),
    ],
)
def test_the_device_refuses_what_a_gpu_refuses(mistake):
    with second_device() as device:
        there = torch.tensor([0.0, 1.0], device=device)
        assert (there * torch.tensor(2) + there[[1, 0]]).tolist() == [1, 2]
        with pytest.raises((RuntimeError, TypeError), match=r"two devices|numpy"):
            mistake(there)


@pytest.mark.parametrize(
    ("model", "sensors"),
    [
        ("planar", "wide tof"),
        ("planar", "tof"),
        ("lite", "wide"),
        ("sgm", "wide tof"),
        ("sgm", "tof"),
        (Planar(most_pixels=6000), "wide tof"),
    ],
)
def test_a_stream(model, sensors):
    shots = [t.snapshot for t in sim.film(sim.room(), RIG, 3, camera=sim.Motion((0.005, 0, 0)))]

    def stream(device):
        fuser = ffx.Fuser(RIG, device, model)
        results = [
            fuser(s.main, **{name: getattr(s, name) for name in sensors.split()}) for s in shots
        ]
        assert results[-1].rig.main.size == RIG.main.size
        return results[-1].depth

    assert_same_on_both(stream, 0.01)


def test_a_frame_whose_lens_has_jumped_far():
    shot = sim.capture(sim.room(), sim.make_rig((320, 240), 300), lens_shift=0.08).snapshot
    assert_same_on_both(
        lambda d: ffx.Fuser(shot.rig, d, "sgm")(shot.main, shot.wide, shot.tof).depth
    )


@pytest.mark.parametrize("model", ["planar", "classical"])
def test_a_photo_with_registered_depth(room, model):
    photo, small = room.snapshot.main, room.depth[4::8, 4::8]
    assert_same_on_both(lambda d: ffx.upsample_depth(photo, small, model=model, device=d).depth)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Raft(RaftNetwork(Layout(realtime=True)).eval(), iters=2),
        lambda: PsmNet(PsmNetwork().eval()),
        lambda: CfNet(CfNetwork().eval()),
    ],
)
def test_a_published_network(room, make):
    torch.manual_seed(0)
    model, left = make(), room.snapshot.main[:64, :96]
    right = left.roll(-4, 1)
    assert_same_on_both(lambda d: model(Pair(left.to(d), right.to(d), (0, 15))).disparity, 0.05)


@pytest.mark.parametrize("model", ["planar", "lite", "raft"])
def test_training(model, tmp_path):
    tiny = [
        "steps=2",
        "batch=2",
        "examples=2",
        "scene_size=[96, 64]",
        "crop=[64, 32]",
        "textures=1",
    ]
    if model == "raft":
        model = "lite"
        tiny += ["model=raft", "crop=[64, 64]", "iters=2", "tof_share=1", "learning_rate=1e-5"]
    recipe = replace(Recipe.load(model, tiny), real_share=0, photo_share=0, ray_cast_share=0)

    def losses(device):
        trainer = Trainer(recipe, tmp_path / device.type, device=device, workers=0)
        return torch.tensor([step.loss for step in trainer.run()], device=device)

    assert_same_on_both(losses, 0.05)


def test_a_fit_and_its_labels(walk, fitted, tmp_path, small_gpu_fits):
    with second_device() as device:
        scene = nerf.fit(walk[0], tmp_path / "run", nerf.FitOptions(steps=16), device)
        assert scene.render(walk[1][0]).colour.device == device

    def disparity(device):
        camera = replace(walk[1][0], distortion=[0, 0, 0, 0])
        (triplet,) = labels.render_triplets(nerf.Nerf.load(fitted, device), camera, [0.1])
        return triplet.disparity

    assert_same_on_both(disparity)
