"""`ffx fuse` and `ffx stereo` on sequences: their files, resuming, and how depth is shown."""

import json
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from ffx import Fuser, io, sim
from ffx.io.preview import SteadyPreview
from ffx.sequences import Sequence, fuse_sequence

pytest.importorskip("av")

RIG = sim.make_rig((96, 72), 90, (0.15, 0, 0), tof_scale=1 / 3)
DISTANCES = {"8": 1.0, "9": 1.3, "10": 1.6, "11": 1.9}
FUSE = "fuse", "walk", "-o", "out", "--model", "sgm", "--no-wide"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A wall that recedes."""
    folder = tmp_path_factory.mktemp("walk")
    RIG.save(folder / "rig.json")
    for name, distance in DISTANCES.items():
        shot = sim.capture(sim.wall(distance), RIG, lens_shift=0).snapshot
        io.write_image(folder / f"main/{name}.png", shot.main)
        io.write_image(folder / f"wide/{name}.png", shot.wide)
        io.write_npy(folder / f"tof/{name}.npy", shot.tof)
    return folder


@pytest.fixture
def walk(recorded, tmp_path):
    return shutil.copytree(recorded, tmp_path / "walk")


@pytest.fixture
def fused(monkeypatch):
    """Counts the calls of `Fuser`."""
    spy = mock.create_autospec(Fuser.__call__, side_effect=Fuser.__call__)
    monkeypatch.setattr(Fuser, "__call__", spy)
    return spy


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def medians(folder):
    return {path.stem: float(np.nanmedian(np.load(path))) for path in folder.glob("*.npy")}


def video_length(path):
    from ffx.io.video import Video

    return len(Video(path))


def read_cloud(path):
    header, body = path.read_bytes().split(b"end_header\n", 1)
    properties = [line.split()[1:] for line in header.decode().splitlines()[3:]]
    types = {"float": "<f4", "uchar": "u1"}
    return np.frombuffer(body, [(name, types[kind]) for kind, name in properties])


def test_fuse_keeps_every_frame_that_it_can(ffx, walk, tmp_path):
    (walk / "wide/9.png").unlink()
    (walk / "main/10.png").write_bytes(b"cut")
    code, out, errors = ffx(*FUSE[:-1], "--png", "--normals", "--json")
    result, (report,) = tmp_path / "out/walk", json.loads(out)
    assert code == 0
    assert medians(result / "depth") == pytest.approx({"8": 1, "9": 1.3, "11": 1.9}, rel=0.03)
    assert "wide has no frame for 1 of the 4" in errors and "10.png: truncated" in errors
    assert report["sources"] == {"stereo+tof": 2, "tof": 1}
    journal = map(json.loads, (result / "frames.jsonl").read_text().splitlines())
    assert [(e["name"], e["wide"]) for e in journal] == [("8", "8"), ("9", None), ("11", "11")]
    assert video_length(result / "preview.mp4") == 3
    assert io.read_depth(result / "depth/9.png").median() == pytest.approx(1.3, rel=0.03)
    assert np.median(read_cloud(result / "cloud/9.ply")["nz"]) < -0.9
    assert "10.png: truncated" in ffx(*FUSE[:-1], "--png", "--normals")[2]


def test_a_stopped_run_resumes(ffx, walk, tmp_path, fused):
    def stop(fraction, _):
        if fraction == 0.5:
            raise KeyboardInterrupt

    options, out = {"model": "sgm", "temporal": False}, tmp_path / "out"
    sequence = Sequence.open(walk, wide=False)
    with pytest.raises(KeyboardInterrupt):
        fuse_sequence(sequence, out, progress=stop, **options)
    assert medians(out / "depth").keys() == {"8", "9"}
    first = (out / "depth/8.npy").stat().st_ino
    with (out / "frames.jsonl").open("a") as journal:
        journal.write('{"name": "10", "ti')  # as a kill leaves it

    assert fuse_sequence(sequence, out, **options).resumed == 2
    assert (out / "depth/8.npy").stat().st_ino == first
    fuse_sequence(sequence, tmp_path / "whole", **options)
    resumed, whole = contents(out), contents(tmp_path / "whole")
    assert resumed | {"sequence.json": ""} == whole | {"sequence.json": ""}

    fused.reset_mock()
    assert fuse_sequence(sequence, out, **options).resumed == 4
    assert not fused.called
    (out / "depth/8.npy").write_bytes(b"")  # as a power cut leaves it
    assert fuse_sequence(sequence, out, **options).resumed == 3
    assert contents(out) == resumed


def test_results_of_other_inputs_or_options_are_replaced_and_never_mixed(ffx, walk, tmp_path):
    result = tmp_path / "out/walk"
    ffx(*FUSE, "--ply")
    assert "4 were there already" in ffx(*FUSE, "--ply")[1]
    (result / "depth/notes.txt").write_text("mine")
    assert "already" not in ffx(*FUSE, "--no-temporal")[1]
    assert not (result / "cloud").exists()

    (walk / "main/11.png").unlink()
    shutil.copy(walk / "tof/10.npy", walk / "tof/8.npy")
    assert ffx(*FUSE, "--no-temporal")[0] == 0
    assert medians(result / "depth") == pytest.approx({"8": 1.6, "9": 1.3, "10": 1.6}, rel=0.03)
    assert (result / "depth/notes.txt").exists()


def test_a_run_that_fails_loses_nothing(ffx, walk, folder, tmp_path):
    result = tmp_path / "out/walk"
    ffx(*FUSE)
    before = contents(result)
    assert "amplitude_scale" in ffx(*FUSE, "--amplitude-scale", 5)[2]
    assert "has only main" in ffx(*FUSE, "--no-tof")[2]
    assert "only for frames of a bag" in ffx(*FUSE, "--bag")[2]
    assert "from 0 to 1, got 50" in ffx(*FUSE, "--min-confidence", 50)[2]
    os.utime(result / "depth/9.npy", (0, 0))  # edited
    assert "9.npy is in the way" in ffx(*FUSE, "--png")[2]
    shutil.copytree(walk, "other/walk")
    assert "rig.json is in the way" in ffx(*FUSE[:3], "other", *FUSE[4:])[2]
    walk.rename("kept")
    folder.rename("walk")
    assert "holds the results of a sequence" in ffx(*FUSE)[2]
    assert contents(result) == before


def test_a_failed_write_stops_the_run(ffx, walk, monkeypatch):
    monkeypatch.setattr(np, "save", mock.Mock(side_effect=OSError("No space left on device")))
    code, _, errors = ffx(*FUSE)
    assert code == 1 and "No space left" in errors


def test_stereo_on_folders_and_side_by_side(ffx, walk, tmp_path):
    left = torch.rand(48, 96, generator=torch.Generator().manual_seed(0)).mul(255).byte()
    for shift in (4, 7):
        io.write_image(f"l/{shift}.png", left)
        io.write_image(f"r/{shift}.png", left.roll(-shift, 1))
        io.write_image(f"both/{shift}.png", torch.hstack([left, left.roll(-shift, 1)]))
    for inputs in (["l", "r"], ["both"]):
        assert ffx("stereo", *inputs, "-o", "out", "--model", "sgm")[0] == 0
        assert medians(tmp_path / "out") == pytest.approx({"4": 4, "7": 7}, abs=0.1)
    assert video_length("out/preview.mp4") == 2
    assert "go to a folder" in ffx("stereo", "l", "r", "-o", "d.npy")[2]
    assert "need a calibration" in ffx("stereo", "l", "r", "-o", "out", "--ply")[2]
    assert ffx("stereo", "l/4.png", "-o", "d.npy")[0] == 2

    pair = "walk/main", "walk/wide", "--calib", "walk/rig.json", "--model", "sgm"
    assert ffx("stereo", *pair, "-o", "out", "--format", "pfm", "--no-temporal")[0] == 0
    assert medians(tmp_path / "out/depth") == pytest.approx(DISTANCES, rel=0.1)
    assert {path.name for path in (tmp_path / "out").glob("?.*")} == {"8.pfm", "9.pfm"}


@pytest.mark.parametrize("command", ["fuse", "sequence", "upsample", "stereo"])
def test_min_confidence_masks_maps_and_clouds(ffx, walk, tmp_path, command):
    shot = Sequence.open(walk)[0]
    shot.save("one")
    coarse = torch.full((18, 24), 1.5)
    coarse[:, 12:] = 0
    io.write_depth_png("coarse.png", coarse)
    pair = "one/main.png one/wide.png --calib one/rig.json --model sgm --confidence"
    arguments, files = {
        "fuse": ("fuse one -o o --model sgm", "o/one/{}"),
        "sequence": ("fuse walk -o o --model sgm --no-wide", "o/walk/{0.stem}/8{0.suffix}"),
        "upsample": ("upsample one/main.png coarse.png --focal 90 -o o", "o/main/{}"),
        "stereo": (f"stereo {pair} -o d.npy", "d.{}"),
    }[command]
    names = map(Path, ("depth.npy", "confidence.npy", "cloud.ply"))
    depth, confidence, cloud = (tmp_path / files.format(name) for name in names)
    ffx(*arguments.split())
    threshold = float(np.load(confidence).mean())
    assert ffx(*arguments.split(), "--min-confidence", threshold, "--normals")[0] == 0
    depth, kept, cloud = np.load(depth), np.load(confidence) >= threshold, read_cloud(cloud)
    assert 0 < kept.mean() < 1
    assert np.array_equal(np.isfinite(depth), kept)
    assert cloud["z"] == pytest.approx(depth[kept], rel=1e-5)
    assert np.hypot(np.hypot(cloud["nx"], cloud["ny"]), cloud["nz"]) == pytest.approx(1, abs=1e-4)


def test_normals_stay_true_up_to_a_depth_edge():
    rays = RIG.main.rays()
    planes = [torch.tensor(normal) for normal in ([0.6, 0, -0.8], [0, -0.6, -0.8])]
    is_left = (torch.arange(96) < 40)[:, None]
    truth = torch.where(is_left, *planes).expand_as(rays)
    points = rays * torch.where(is_left, -1, -3) / (rays * truth).sum(-1, keepdim=True)
    points[10:20, 10:20], points[15, 15] = torch.nan, rays[15, 15]
    normals = io.surface_normals(points)
    assert torch.allclose(normals[15, 15], -rays[15, 15], atol=1e-5)
    assert normals[10, 10].isnan().all()
    assert torch.allclose(normals[20:], truth[20:], atol=1e-3)


def test_the_preview_s_colours_keep_their_meaning():
    preview, image = SteadyPreview(), torch.zeros(8, 64, 1, dtype=torch.uint8)
    depth = torch.linspace(1, 4, 64).expand(8, 64)
    first = preview.draw(image, depth, None)
    assert preview.draw(image, depth.clamp_max(2), None)[:, :80].equal(first[:, :80])
    # Once the scene has come far nearer for good, it gets more colours than the nearest one.
    frames = [preview.draw(image, depth / 10, None) for _ in range(30)]
    assert len(frames[-1][0, 64:].unique(dim=0)) > 30


def test_the_view_is_saved_where_there_is_no_display(ffx, walk, tmp_path, monkeypatch):
    rerun = pytest.importorskip("rerun")
    monkeypatch.setattr("ffx.io.viewer.has_display", lambda: False)
    logged = {}

    def log(stream, path, entity, real=rerun.RecordingStream.log, **options):
        logged.setdefault(path, []).append(entity)
        real(stream, path, entity, strict=True, **options)

    monkeypatch.setattr(rerun.RecordingStream, "log", log)
    ffx(*FUSE)
    code, _, errors = ffx(*FUSE, "--view")
    assert code == 0 and "saved as out/view.rrd" in errors
    assert b"world/main/cloud" in (tmp_path / "out/view.rrd").read_bytes()
    clouds = [c.positions.as_arrow_array().values.to_numpy() for c in logged["world/main/cloud"]]
    depths = [np.median(cloud[2::3]) for cloud in clouds]
    assert depths == pytest.approx(list(DISTANCES.values()), rel=0.03)


def test_the_live_view_and_its_extra(ffx, walk, monkeypatch):
    monkeypatch.setitem(sys.modules, "rerun", None)
    assert "needs the extra `view`" in ffx(*FUSE, "--view")[2]
    monkeypatch.setitem(sys.modules, "rerun", rerun := mock.MagicMock())
    monkeypatch.setattr("ffx.io.viewer.has_display", lambda: True)
    assert ffx(*FUSE, "--view")[0] == 0
    stream = rerun.RecordingStream.return_value
    stream.spawn.assert_called_once()
    assert stream.set_sinks.call_args.args == (rerun.GrpcSink.return_value,)
    assert rerun.Points3D.call_count == 4
