"""Triplets and labels, filtered by ambient occlusion (AO), and the files that hold them."""

import json
import os
import pickle
import shutil
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import fmean, pstdev

import pytest
import torch

from ffx import Camera, io, labels, nerf, ops, photos, sim
from ffx.geometry.camera import pinhole
from ffx.labels import layout
from ffx.labels.alignment import align
from ffx.labels.proxies import sgm_labels
from ffx.labels.reliability import is_reliable

ROOM = sim.room(grain=0.012)
SMALL = labels.LabelOptions((0.1,), megapixels=0.003, proxies=False)


@pytest.fixture(scope="module")
def exact():
    """A triplet straight from the simulator."""
    camera = Camera((320, 240), pinhole(280, 280, 159.5, 119.5))
    places = torch.eye(4).repeat(3, 1, 1)
    places[:, 0, 3] = torch.tensor([0.1, 0, -0.1])
    views = [ROOM.render(camera.placed(place.numpy())) for place in places]
    images = ((255 * colour).round().byte().contiguous() for colour, _ in views)
    return labels.Triplet(0.1, *images, 28 / views[1][1], torch.ones(240, 320), (1, 1, 1))


def test_listed_files_hold_the_true_disparity_and_views_that_fit_it(triplets):
    cameras = {
        path.name: camera
        for path, camera in photos.read_cameras(triplets / "room/cameras.json", (1, 1))
    }
    lines = [line.split() for line in (triplets / "triplets.txt").read_text().splitlines()]
    assert lines[0][3].startswith("room/Q/baseline_0.10/disparity/")
    for *views, disparity, ao in ([triplets / word for word in line] for line in lines[::5]):
        camera, baseline = cameras[disparity.name], float(disparity.parts[-3].partition("_")[2])
        label = io.read_image(disparity).float() / 64
        error = (label - camera.focal * baseline / ROOM.render(camera)[1]).abs()[label > 0]
        assert error.median() < 0.15
        ao = io.read_image(ao).float() / 65536
        assert ao[label > 0].min() > 0.1999
        assert (ao[label == 0] < 0.2001).all()
        triplet = labels.Triplet(baseline, *map(io.read_image, views), label, label, ())
        assert align(triplet, label > 0).error < 4
    assert io.read_image(triplets / "room/contact_sheet.jpg").shape[1] == 1600


def test_triplets_with_a_view_of_low_ao_are_set_aside(triplets):
    report = json.loads((triplets / "room/report.json").read_text())
    records = [(name, record) for name, found in report["photos"].items() for record in found]
    means = [ao for _, record in records for ao in record["mean_ao"]]
    for name, record in records:
        poor = min(record["mean_ao"]) < fmean(means) - pstdev(means)
        path = layout.triplet_paths(name, record["baseline"], "dropped" if poor else "Q")["left"]
        assert (triplets / "room" / path).exists()
    assert 0 < report["summary"]["dropped"] < report["summary"]["triplets"]
    assert report["summary"]["triplets"] == len(list(triplets.glob("room/Q/*/AO/*")))


def test_alignment_undoes_a_scale_and_a_shift(exact):
    wrong = exact._replace(disparity=(exact.disparity - 0.2) / 1.02)
    fit = align(wrong, exact.ao > 0)
    assert (wrong.disparity * fit.scale + fit.shift - exact.disparity).abs().mean() < 0.04
    assert align(exact, exact.ao > 0).scale == pytest.approx(1, abs=0.003)
    assert align(exact, exact.ao < 0)[:2] == (1, 0)


def test_the_third_view_fills_in_sgms_occlusions(exact):
    pair, triplet = sgm_labels(exact)
    assert pair.isfinite().float().mean() + 0.03 < triplet.isfinite().float().mean()
    assert (triplet - exact.disparity).abs().nanquantile(0.95) < 0.5


def test_blank_surfaces_get_no_label_from_a_run_without_points(exact):
    centre = exact.centre.clone()
    centre[:, :100] = 90
    kept = exact._replace(centre=centre).label_mask(0.5)
    assert not kept[:, :80].any()
    assert kept[:, 100:].float().mean() > 0.95


def test_points_confirm_a_blank_surface_and_contradict_a_textured_one(exact):
    camera = Camera((320, 240), pinhole(280, 280, 159.5, 119.5))
    truth, image = 28 / exact.disparity, exact.centre.clone()
    image[:, :100] = 90
    rendered = truth.clone()
    rendered[:, 200:260] *= 1.1
    rendered[:, 260:] *= 0.9
    points = camera.points(truth)[::2, ::2].double()
    kept = is_reliable(image, rendered, camera, points.flatten(0, 1))
    assert kept[:, :190].all()
    assert not kept[:, 210:].any()

    # With few points, texture decides about the pixels that have none.
    kept = is_reliable(image, rendered, camera, points[:, 100:].flatten(0, 1))
    assert kept[:, 100:190].float().mean() > 0.95
    assert not kept[:, :80].any()
    assert not kept[:, 210:].any()


def test_a_triplet_leaves_out_its_cameras_distortion(fitted):
    scene = nerf.Nerf.load(fitted)
    plain = scene.cameras["0001"].scaled(0.25)
    bent = replace(plain, distortion=[0.2, 0, 0, 0])
    (one,), (other,) = (labels.render_triplets(scene, camera, [0.1]) for camera in (plain, bent))
    assert one.right.equal(other.right)


def test_default_baselines_spread_the_disparities(fitted):
    scene = nerf.Nerf.load(fitted)
    camera = scene.cameras["0001"]
    near = float((camera.focal / ROOM.render(camera)[1]).quantile(0.95)) / 160
    assert [b * near for b in labels.choose_baselines(scene)] == pytest.approx(
        [0.02, 0.06, 0.1], rel=0.35
    )


def test_values_past_sixteen_bits_never_wrap(tmp_path):
    layout.write_disparity(tmp_path / "d.png", torch.tensor([[1023.9, 1024, 1030, -1, torch.nan]]))
    layout.write_ao(tmp_path / "ao.png", torch.tensor([[1.0, 0.5]]))
    assert io.read_image(tmp_path / "d.png").tolist() == [[65530, 0, 0, 0, 0]]
    assert io.read_image(tmp_path / "ao.png").tolist() == [[65535, 32768]]


def test_a_killed_run_resumes_and_other_data_is_not_overwritten(fitted, tmp_path, monkeypatch):
    monkeypatch.setattr("ffx.nerf.run._MAX_SUPERSAMPLING", 1)  # for speed
    done = list(islice(labels.SceneLabeller(fitted, tmp_path, SMALL).run(), 5))
    resumed = labels.SceneLabeller(fitted, tmp_path, SMALL)
    assert done + list(resumed.run()) == list(resumed.nerf.cameras)
    assert resumed.finish() == labels.label_scene(fitted, tmp_path / "whole", SMALL)
    with pytest.raises(ValueError, match="with other options"):
        labels.SceneLabeller(fitted, tmp_path)
    (tmp_path / "room/report.json").unlink()
    with pytest.raises(ValueError, match="ffx did not label"):
        labels.SceneLabeller(fitted, tmp_path)


def test_processes_share_the_scenes_and_one_list(ffx, fitted, torchrun):
    for name in ("a", "b c"):
        Path(name).symlink_to(fitted)
    torchrun(
        "labels",
        "a",
        "b c",
        "-o",
        "out",
        "--baselines",
        "0.1",
        "--megapixels",
        0.003,
        "--no-proxies",
    )
    words = Path("out/triplets.txt").read_text().split()
    assert {Path(word).parts[0] for word in words} == {"a", "b%20c"}
    assert all(Path("out", word).exists() for word in words)
    assert "baselines must be" in ffx("labels", "a", "-o", "other", "--baselines", "wide")[2]
    shutil.rmtree("out")
    assert "not a run of" in ffx("labels", "nowhere", "-o", "out")[2]


@pytest.mark.parametrize(
    ("place", "disparity"),
    [
        ("0260/Q/baseline_0.10/disparity/a.png", 100),
        ("room/dropped/baseline_12.00/sgm_pair/a.png", 100),
        ("training/disp_occ_0/000000_10.png", 25),
        ("results/disparity/a.png", 25),
    ],
)
def test_a_png_that_states_no_scale_has_that_of_its_layout(tmp_path, monkeypatch, place, disparity):
    """The authors' labels and those of ffx's first release are such files, as are KITTI's."""
    path = tmp_path / place
    io.write_image(path, torch.tensor([[6400, 0]], dtype=torch.uint16))
    (tmp_path / "link.png").symlink_to(path)
    monkeypatch.chdir(path.parent)
    for name in (path, path.name, tmp_path / "link.png"):
        assert io.read_disparity(name).nan_to_num(-1).tolist() == [[disparity, -1]]
    assert io.read_disparity(path, scale=128)[0, 0] == 50


def test_a_png_that_ffx_wrote_keeps_its_scale_wherever_it_is(tmp_path):
    label, kitti = tmp_path / "copied.png", tmp_path / "Q/baseline_0.10/disparity/a.png"
    layout.write_disparity(label, torch.tensor([[300.5]]))
    io.write_disparity(kitti, torch.tensor([[20.25]]))
    assert (io.read_disparity(label).item(), io.read_disparity(kitti).item()) == (300.5, 20.25)


def test_a_name_that_is_not_utf8_is_escaped():
    assert layout.escape(os.fsdecode(b"entr\xe9e \xc3\xa9")) == "entr%E9e%20é"


def test_the_dataset_gives_views_that_its_disparity_lines_up(triplets):
    dataset = labels.Dataset(triplets)
    assert len(dataset) == len((triplets / "triplets.txt").read_text().splitlines())
    for path in ("room", "triplets.txt", "room/triplets.txt"):
        assert set(labels.Dataset(triplets / path).triplets) == set(dataset.triplets)
    item = dataset[0]
    valid, views = item["valid"], [item[name][None] for name in ("third_view", "left", "right")]
    assert valid.any() and item["confidence"][valid].min() > 0.4
    assert not item["disparity"][~valid].any() and not item["confidence"][~valid].any()
    right, wrong = (
        ops.triplet_error(*views, scale * item["disparity"][None], True)[0][0][valid].median()
        for scale in (1, -1)
    )
    assert right < wrong / 2
    assert labels.Dataset(triplets, labels="sgm_pair")[0]["confidence"].unique().tolist() == [0, 1]


def test_triplets_of_different_sizes_are_batched_by_workers(tmp_path):
    for name, shape in (("wide", (20, 40)), ("tall", (30, 24))):
        paths = {k: tmp_path / name / p for k, p in layout.triplet_paths("a", 0.1).items()}
        columns = torch.arange(1, shape[1] + 1).expand(shape)
        for view in layout.VIEWS:
            io.write_image(paths[view], columns.byte())
        layout.write_disparity(paths["disparity"], columns.float())
        layout.write_ao(paths["AO"], torch.ones(shape))
    torch.manual_seed(0)
    for crop, shape, labelled in ((None, (30, 40), [720, 800]), ((16, 24), (24, 16), [384, 320])):
        dataset = pickle.loads(pickle.dumps(labels.Dataset(tmp_path, crop)))
        (batch,) = torch.utils.data.DataLoader(dataset, batch_size=2, num_workers=1)
        valid = batch["valid"]
        assert (batch["left"].shape, valid.sum((1, 2, 3)).tolist()) == ((2, 3, *shape), labelled)
        torch.testing.assert_close(255 * batch["left"][:, :1][valid], batch["disparity"][valid])
    assert len({float(dataset[1]["disparity"].max()) for _ in range(8)}) > 1

    paths["center"].write_bytes(b"not a picture")
    with pytest.raises(ValueError, match=r"a\.png: damaged"):
        labels.Dataset(tmp_path)
    with pytest.raises(ValueError, match="found no triplet"):
        labels.Dataset(paths["AO"].parent)
