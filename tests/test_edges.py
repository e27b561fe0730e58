"""The learned enlargement, against shapes whose edges are known."""

import math

import pytest
import torch
from test_stream import ForbidTransfers
from torch.nn import functional

from ffx import Fuser, sim
from ffx.geometry.lens import pixel_grid
from ffx.image.filters import median_refiner, upsample
from ffx.image.pyramid import ImagePyramid
from ffx.models import Planar
from ffx.models.edges import EdgeRefiner, refiner
from ffx.models.edges.tiles import Tiles, largest_jumps
from ffx.models.planar import ShrunkMatch
from ffx.models.planar.network import PlanarNetwork
from ffx.models.planar.uncertainty import ErrorDistribution
from ffx.training import Recipe, Trainer

SHAPE = 123, 157


def disc(factor=1, centre=(80.3, 58.6)):
    """A disc at 40 before a slope near 20, on a grid that is `factor` times coarser."""
    shape = [-(-side // factor) for side in SHAPE]
    xy = (pixel_grid(*shape, "cpu") + 0.5) * factor - 0.5
    return torch.where((xy - torch.tensor(centre)).norm(dim=2) < 65, 40, 18 + 0.02 * xy[..., 0])


@pytest.fixture(scope="module")
def photo():
    """Both surfaces are textured, so most of the photo's edges are not depth edges."""
    noise = torch.rand((1, 3, 31, 40), generator=torch.Generator().manual_seed(0))
    texture = functional.interpolate(noise, SHAPE, mode="bilinear")[0].permute(1, 2, 0)
    tint = torch.where(disc()[..., None] > 30, *torch.tensor([[130, 60, 40], [50, 90, 120]]))
    return (tint + 100 * texture).byte().contiguous()


def enlarged(small, photo, factor, refine):
    return upsample(small, torch.ones_like(small), ImagePyramid(photo), factor, 1, 1.0, refine)


@pytest.mark.parametrize("factor", [2, 3, 4])
def test_a_misplaced_edge_moves_onto_the_photos(real_device, photo, factor):
    small, photo = disc(factor, centre=(81.5, 57.5)).to(real_device), photo.to(real_device)

    def wrong_pixels(refine):
        return int(((enlarged(small, photo, factor, refine)[0].cpu() - disc()).abs() > 1).sum())

    unrefined = wrong_pixels(lambda value, weight, *_: (value, weight))
    assert wrong_pixels(EdgeRefiner()) < min(0.3 * unrefined, 0.5 * wrong_pixels(median_refiner))


def test_texture_leaves_no_mark_on_a_surface(photo):
    value, weight = enlarged(disc(2, centre=(-99, 0)), photo, 2, EdgeRefiner())
    assert (value - disc(centre=(-99, 0))).abs().max() < 0.02 and weight.min() == 1


def test_the_weight_falls_only_at_an_edge_that_the_photo_does_not_show(photo):
    clear = enlarged(disc(2), photo, 2, EdgeRefiner())[1]
    blank = enlarged(disc(2), torch.full_like(photo, 90), 2, EdgeRefiner())[1]
    assert (1 - blank).sum() > 3 * (1 - clear).sum() and blank[50:70, 60:100].min() == 1


def test_unknown_values_do_not_spread(photo):
    value = disc()
    value[50:60, 10:20] = math.nan
    unknown, colour = value.isnan(), ImagePyramid(photo).colour()
    value, weight = EdgeRefiner()(value, torch.ones(SHAPE), colour, 1, 1.0)
    assert torch.equal(value.isnan(), unknown) and weight.isfinite().all()


def test_a_gpus_path_gives_the_same_and_reads_nothing(photo, monkeypatch):
    refine, colour = EdgeRefiner(), ImagePyramid(photo).colour()
    first, second = ((disc(centre=(81, 58)), torch.ones(SHAPE), colour, 2, 1.0) for _ in range(2))
    expected = refine(*first)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    with ForbidTransfers():
        found = refine(*second)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_the_budget_goes_to_the_largest_jumps(photo, monkeypatch):
    value = torch.zeros(40, 64)
    value[:, 20:], value[:, 44:] = 2, 9
    tiles, jumps = largest_jumps(value, step=2, count=7)
    assert jumps.tolist() == [7] * 5 + [2] * 2 and tiles.left.flatten().tolist()[:5] == [40] * 5

    monkeypatch.setattr(refiner, "_TILES_PER_SIDE", 0.02)
    assert 0 < (enlarged(disc(2), photo, 2, EdgeRefiner())[1] < 1).sum() <= 3 * 64


def test_a_tile_that_overhangs_writes_only_its_own_pixels():
    plane, values = torch.zeros(10, 11), torch.arange(64.0).view(1, 8, 8)
    Tiles(torch.tensor([[[8]]]), torch.tensor([[[8]]])).write(plane, values)
    assert torch.equal(plane[8:, 8:], values[0, :2, :3]) and plane.sum() == values[0, :2, :3].sum()


class ShrunkSgm(Planar):
    """`Planar` with SGM's match in the network's place, and an error of about 0.1 pixels."""

    def match_shrunk(self, pair, hints):
        estimate = self.estimate(pair, hints)
        shape = torch.full_like(estimate.match.disparity, 2)
        error = ErrorDistribution(shape * math.log(10), shape)
        return ShrunkMatch(estimate.factor, estimate.match.disparity, error, self.edge_refiner)


@pytest.mark.parametrize("baseline", [(0.12, 0, 0), (0, -0.12, 0)])
def test_a_shrunk_match_lands_on_mains_pixels(baseline):
    truth = sim.capture(sim.room(), sim.make_rig((401, 301), 380, baseline))
    shot, model = truth.snapshot, ShrunkSgm(PlanarNetwork(), most_pixels=60_000)
    result = Fuser(shot.rig, model=model)(shot.main, shot.wide, shot.tof)
    error = (result.depth / truth.depth - 1).abs()
    assert error.median() < 0.01 and (error > 0.05).float().mean() < 0.01
    assert 0.6 < result.confidence.median() < 0.97


def test_the_network_learns_from_its_recipe(store, tmp_path):
    changes = ["steps=40", "batch=2", "crop=[48, 48]", "examples=3", "ray_cast_share=0"]
    trainer = Trainer(Recipe.load("edges", changes), tmp_path, store)
    batch = trainer.batches[0]
    before = trainer.task.loss(batch)[0]
    list(trainer.run())
    assert trainer.task.loss(batch)[0] < 0.7 * before
    with pytest.raises(ValueError, match="weights for 'edges', not for 'planar'"):
        Planar(trainer.weights)
    trained = Planar(PlanarNetwork(), edge_weights=trainer.weights).edge_refiner.network
    assert torch.equal(trained.on(torch.device("cpu")).head.weight, trainer.network.head.weight)
