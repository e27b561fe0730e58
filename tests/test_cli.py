import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from ffx import Rig, io, sim
from ffx.ops.registry import REFERENCES


def names(folder):
    return {path.name for path in folder.iterdir()}


def test_fuse(ffx, room, folder, tmp_path, real_device):
    code, out, _ = ffx(
        "fuse", folder, "-o", "out", "--ply", "--png", "--json", "--device", real_device
    )
    result = tmp_path / "out/room"
    assert code == 0
    assert json.loads(out)[0]["calibration"]["accepted"]
    assert names(result) == {
        "depth.npy",
        "confidence.npy",
        "rig.json",
        "preview.png",
        "cloud.ply",
        "depth.png",
    }
    assert np.median(abs(np.load(result / "depth.npy") - room.depth.numpy())) < 0.02
    assert room.calibration_error(Rig.load(result / "rig.json")).norm(dim=1).mean() < 0.2


@pytest.mark.parametrize(("flag", "source"), [("--no-tof", "stereo"), ("--no-wide", "tof")])
def test_fuse_with_a_sensor_left_out(ffx, folder, flag, source):
    assert f"room: depth from {source} in" in ffx("fuse", folder, "-o", "out", flag)[1]


@pytest.mark.parametrize("command", ["fuse", "tof"])
def test_one_bad_snapshot_does_not_lose_the_others(ffx, folder, tmp_path, command):
    bad = shutil.copytree(folder, tmp_path / "[red]bad\x1b[2J")
    (bad / "tof.npy").write_bytes(b"\x93NUMPY")
    code, out, errors = ffx(command, bad, "absent", folder, "-o", "out")
    assert code == 1
    assert out.startswith("room: ")
    assert r"[red]bad\x1b[2J/tof.npy: truncated" in errors
    assert "absent: no such folder" in errors
    assert "2 of 3 snapshots failed" in errors
    assert names(tmp_path / "out") == {"room"}


def test_results_never_replace_inputs_or_each_other(ffx, folder, tmp_path):
    twin = shutil.copytree(folder, tmp_path / "other/room")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    assert "is a snapshot" in ffx("fuse", folder, "-o", ".")[2]
    assert "is a snapshot" in ffx("fuse", folder, "-o", "other")[2]
    assert "would both be written" in ffx("fuse", folder, twin, "-o", "out")[2]
    assert (
        "one of the inputs"
        in ffx("stereo", "room/main.png", "room/main.png", "-o", folder / "main.png")[2]
    )
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_tof(ffx, room, folder, tmp_path):
    assert ffx("tof", folder, "-o", "out")[0] == 0
    assert names(tmp_path / "out/room") == {"distance.npy", "confidence.npy", "preview.png"}
    assert np.nanmedian(abs(np.load("out/room/distance.npy") - room.tof_distance.numpy())) < 0.015


def test_stereo(ffx, room):
    io.write_image("left.png", room.snapshot.main)
    io.write_image("right.png", room.snapshot.main.roll(-7, 1))
    assert ffx("stereo", "left.png", "right.png", "-o", "d.npy", "--confidence")[0] == 0
    assert np.median(np.load("d.npy")) == pytest.approx(7, abs=0.05)
    assert np.median(np.load("d.confidence.npy")) > 0.8
    assert "written as .npy, .pfm, .png" in ffx("stereo", "left.png", "right.png", "-o", "d.jpg")[2]


def test_stereo_with_a_calibration_honours_the_principal_points(ffx):
    rig = sim.make_rig((320, 240), 300)
    left = replace(rig.main, distortion=[], floating=False)
    pose = np.eye(4)
    pose[0, 3] = -0.1
    right = replace(left, K=left.K + np.diag([20.0], 2), camera_from_rig=pose)
    sim.capture(sim.wall(), Rig(left, right)).snapshot.save("s")
    assert ffx("stereo", "s/main.png", "s/wide.png", "-o", "d.npy", "--calib", "s/rig.json")[0] == 0
    assert np.median(np.load("d.depth.npy")) == pytest.approx(2, abs=0.01)
    assert np.median(np.load("d.npy")) == pytest.approx(15 - 20, abs=0.1)


def test_demo(ffx, tmp_path):
    code, out, _ = ffx("demo", "--json")
    report = json.loads(out)
    assert code == 0
    assert report["mae"] < 0.06
    assert report["calibrated_px"] < 0.5 < 5 < report["factory_px"]
    assert {"depth.npy", "cloud.ply", "preview.png"} <= names(tmp_path / "ffx-demo")
    assert "simulated ToF" in ffx("demo")[1]


def test_info_checks_every_kernel_and_can_fail(ffx, monkeypatch):
    code, out, _ = ffx("info", "--check", "--json", "--device", "cpu")
    assert code == 0
    assert json.loads(out)["checks"] == {f"{op} on cpu": True for op in REFERENCES}
    monkeypatch.setitem(REFERENCES, "census", lambda grey, real=REFERENCES["census"]: real(-grey))
    code, out, _ = ffx("info", "--check")
    assert code == 1
    assert "FAILED" in out


def test_a_device_that_is_not_there(ffx, folder):
    code, _, errors = ffx("fuse", folder, "-o", "out", "--device", "cuda:99")
    assert code == 1
    assert errors.startswith("error: device 'cuda:99' is not available")
