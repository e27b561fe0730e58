import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch

from ffx import io
from ffx.evaluation import evaluate
from ffx.models import CfNet, Match

TRUTH = torch.full((4, 10), 8.0)
TRUTH[0], TRUTH[1, :5] = math.nan, 80
UNOCCLUDED = (torch.arange(10) >= 5).expand(4, -1)
IMAGE = np.zeros((4, 10, 3), np.uint8)


def write_views(*paths):
    for path in paths:
        io.write_image(path, IMAGE)


def middlebury(root, scene="MiddEval3/trainingQ/s", truth="MiddEval3/trainingQ/s"):
    write_views(root / scene / "im0.png", root / scene / "im1.png")
    io.write_disparity(root / truth / "disp0GT.pfm", TRUTH)
    io.write_image(root / truth / "mask0nocc.png", 128 + 127 * UNOCCLUDED.byte())
    return root / Path(scene).parts[0]


def eth3d(root):
    return middlebury(root, "two_view_training/s", "two_view_training_gt/s")


def middlebury_2003(root):
    write_views(root / "s/im2.png", root / "s/im6.png")
    io.write_image(root / "s/disp2.png", (TRUTH.nan_to_num(0) * 4).clamp_max(255).byte())
    io.write_image(root / "s/occl.png", 255 * UNOCCLUDED.byte())
    return root


def kitti(root, names=("image_2", "image_3", "disp_occ_0", "disp_noc_0")):
    left, right, whole, unoccluded = (root / "training" / name / "s_10.png" for name in names)
    write_views(left, right, left.with_stem("s_11"), root / "testing" / names[0] / "s_10.png")
    io.write_disparity(whole, TRUTH)
    io.write_disparity(unoccluded, TRUTH.where(UNOCCLUDED, math.nan))
    return root


def kitti_2012(root):
    return kitti(root, ("colored_0", "colored_1", "disp_occ", "disp_noc"))


@pytest.mark.parametrize("layout", [middlebury, eth3d, middlebury_2003, kitti, kitti_2012])
def test_each_layout_gives_both_regions(tmp_path, layout):
    def eight(pair, hints=None):
        return Match(torch.full((4, 10), 8.0), torch.ones(4, 10))

    scores = evaluate(layout(tmp_path), eight)
    assert layout.__name__.startswith(scores.benchmark)
    assert len(scores.scenes) == 1
    assert scores.mean["all"]["bad2"] == pytest.approx(100 * 5 / 30)
    assert scores.mean["unoccluded"]["mae"] == 0


def test_measures_by_hand_and_the_commands_files(ffx, tmp_path):
    found = TRUTH.clone()
    found[1, 0], found[2, 0], found[2, 1], found[2, 2] = 83.5, 9.5, 11.5, math.nan
    io.write_disparity("found/s.pfm", found)
    code, table, _ = ffx("eval", middlebury(tmp_path), "--predictions", "found", "-o", "out")
    assert code == 0
    mse = (2 * 3.5**2 + 1.5**2 + 8**2) / 30
    counts = {"bad1": 4, "bad2": 3, "bad3": 3, "d1": 2}
    expected = {key: 100 * n / 30 for key, n in counts.items()} | {
        "mae": 16.5 / 30,
        "mse": mse,
        "rmse": mse**0.5,
    }
    assert json.loads(Path("out/scores.json").read_text())["mean"]["all"] == pytest.approx(expected)
    assert table.splitlines()[2].split()[:2] == ["mean", "13.3333"]
    picture = io.read_image("out/s.error.png")
    assert picture[2, 2].tolist() == [255] * 3
    assert not picture[3].any()


def test_a_missing_file_is_all_wrong_and_a_misfit_is_an_error(ffx, tmp_path):
    Path("found").mkdir()
    _, out, errors = ffx("eval", middlebury(tmp_path), "--predictions", "found", "--json")
    assert json.loads(out)["mean"]["all"]["bad3"] == 100
    assert "no prediction, so all wrong: s" in errors
    io.write_disparity("found/s.npy", torch.ones(4, 9))
    assert "the prediction is 9×4" in ffx("eval", "MiddEval3", "--predictions", "found")[2]
    assert "not both" in ffx("eval", "MiddEval3", "--predictions", "found", "--model", "sgm")[2]
    assert "found no scene with truth" in ffx("eval", "found")[2]


def test_occlusion_comes_from_the_right_truth_where_there_is_no_mask(tmp_path):
    write_views(tmp_path / "s/view1.png", tmp_path / "s/view5.png")
    io.write_image(tmp_path / "s/disp1.png", np.array([[3] * 6 + [9] * 4] * 4, np.uint8))
    io.write_image(tmp_path / "s/disp5.png", np.array([[3] * 3 + [9] * 4 + [3] * 3] * 4, np.uint8))
    io.write_disparity(
        tmp_path / "found/s.npy", torch.tensor([[50.0, 1, 1, 1, 50, 50, 3, 3, 3, 3]] * 4)
    )
    mean = evaluate(tmp_path, predictions=tmp_path / "found").mean
    assert (mean["all"]["bad1"], mean["unoccluded"]["bad1"]) == (pytest.approx(30), 0)


def test_cost_volume_networks_get_full_size_pairs_halved(tmp_path):
    class Columns(CfNet):
        def __init__(self):
            pass

        def __call__(self, pair, hints=None):
            assert pair.left.width == 1200
            return Match(*[1.0 + torch.arange(1200).expand(2, -1)] * 2)

    for name in ("im0.png", "im1.png"):
        io.write_image(tmp_path / name, np.zeros((4, 2400), np.uint8))
    io.write_disparity(tmp_path / "disp0.pfm", (2.0 + torch.arange(2400) // 2 * 2).expand(4, -1))
    assert evaluate(tmp_path, Columns()).mean["all"]["mae"] == 0


def test_snapshots_score_the_same_from_a_model_and_from_its_files(ffx, room, tmp_path):
    room.save(tmp_path / "data/room")
    ffx("fuse", "data/room", "-o", "found", "--model", "sgm")
    scores = evaluate("data", "sgm").mean["all"]
    assert scores == pytest.approx(evaluate("data", predictions="found").mean["all"])
    error = (io.read_npy("found/room/depth.npy") - room.depth).abs()
    assert scores["mae"] == pytest.approx(float(error.mean()), abs=3e-4)
    assert scores["mae_rel"] == pytest.approx(float((error / room.depth).mean()), abs=2e-4)
    assert 0 < scores["calib_y"] < scores["calib_px"] < 1


@pytest.mark.parametrize(
    ("header", "order"), [(b"Pf\n2 2\n-0.003922\n", "<"), (b"Pf\r\n2 2\r\n1.0\r\n", ">")]
)
def test_only_the_sign_of_a_pfms_scale_counts(tmp_path, header, order):
    data = header + np.array([1, 2, np.inf, 4], f"{order}f4").tobytes()
    (tmp_path / "d.pfm").write_bytes(data)
    np.testing.assert_array_equal(io.read_disparity(tmp_path / "d.pfm"), [[np.nan, 4], [1, 2]])
    (tmp_path / "d.pfm").write_bytes(data[:-4])
    with pytest.raises(ValueError, match="truncated"):
        io.read_disparity(tmp_path / "d.pfm")
