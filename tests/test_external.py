"""ONNX files and two-image modules as models, and the late fusion of ToF with any matcher."""

import copy
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from torch import nn

from ffx import Fuser, io, match_stereo, sim
from ffx.models import Convention, External, Hints, Match, Pair, Sgm, load_model
from ffx.models.external.convention import LEVELS
from ffx.models.late_fusion import fuse_tof, match_confidence, match_with_tof

RIG = sim.make_rig((160, 120), 150, (0.15, 0, 0), tof_scale=1 / 4)
RIG = replace(RIG, main=replace(RIG.main, floating=False))


@pytest.fixture(autouse=True)
def small_probe(monkeypatch):
    """The probe's usual size is for deep networks. These stand-ins need far less."""
    monkeypatch.setattr("ffx.models.external.probe._SIZE", (96, 96))
    monkeypatch.setattr("ffx.models.external.network._MIN_SIDE", 32)


@pytest.fixture(scope="module")
def shot():
    return sim.capture(sim.room(grain=0.012), RIG)


def shifted(disparity, size=(150, 70)):
    """A pair of one textured wall."""
    noise = np.random.default_rng(0).integers(256, size=(size[1], size[0], 3), dtype=np.uint8)
    left = torch.from_numpy(cv2.GaussianBlur(noise, (0, 0), 0.8))
    return left, left.roll(-disparity, 1)


def found(model, disparity=9, size=(150, 70)):
    match = model(Pair(*shifted(disparity, size)))
    assert match.disparity.shape == match.confidence.shape == size[::-1]
    return float(match.disparity.median())


def block_match(left, right, count=32):
    """(1, 1, H, W). Like a network, it needs its levels: it rounds and clips them to 0 to 255."""
    left, right = (
        image.float().clamp(0, 255).round()[0].mean(0).numpy() for image in (left, right)
    )
    costs = [cv2.blur(abs(left - np.roll(right, d, 1)), (5, 5)) for d in range(count)]
    return torch.from_numpy(np.argmin(costs, 0)).float()[None, None]


class Net(nn.Module):
    """A block matcher with a given convention."""

    def __init__(self, levels="0..255", result=lambda disparity: disparity, multiple=1):
        super().__init__()
        self.levels, self.result, self.multiple, self.calls = levels, result, multiple, 0

    def forward(self, a, b):
        assert a.shape[:2] == (1, 3)
        assert a.shape[2] % self.multiple == a.shape[3] % self.multiple == 0
        self.calls += 1
        mean, divisor = torch.tensor(LEVELS[self.levels])[..., None, None]
        return self.result(block_match(a * divisor + mean, b * divisor + mean))


@pytest.mark.parametrize("levels", LEVELS)
def test_the_probe_finds_the_input_levels(levels):
    class Noisy(Net):
        def forward(self, a, b):
            """It does worse the further its input is from the statistics of usual images."""
            mean, divisor = (values[0] for values in LEVELS[levels])
            oddness = abs(a.mean() * divisor + mean - 120) + abs(a.std() * divisor - 45)
            noise = torch.randn(b.shape, generator=torch.Generator().manual_seed(0))
            return super().forward(a, b + oddness * noise / divisor / 2)

    model = load_model(Noisy(levels))
    assert (found(model), model.convention.levels) == (9, levels)


@pytest.mark.parametrize(
    ("result", "output", "scale"),
    [
        (lambda d: (-d[..., ::4, ::4] / 4, -d), "1", -1),  # RAFT-Stereo
        (lambda d: torch.cat([d, 0 * d], 1), "0", 1),  # CREStereo
        (lambda d: (d.round(), [d / 2, d, d]), "1.2", 1),  # IGEV's iterations
        (lambda d: torch.stack([0 * d, d / 2, d]), "0", 1),
        (lambda d: {"left": d.permute(0, 2, 3, 1), "right": d.roll(-12, 3)}, "left", 1),  # HITNet
        (lambda d: d[0, :, ::2, ::2] / 2, "0", 2),
        (lambda d: d[0, :, ::2, ::2], "0", 1),
        (lambda d: d / d.shape[3], "0", "width"),
        (lambda d: (16 * d[0, 0]).short().numpy(), "0", 1 / 16),  # OpenCV
    ],
)
def test_the_probe_finds_the_output_and_its_scale(result, output, scale):
    model = External(Net(result=result), "levels=0..255")
    assert found(model) == pytest.approx(9, abs=0.01)
    assert (model.convention.output, model.convention.scale) == (output, scale)
    assert Convention.parse(str(model.convention)) == model.convention


class Stacked(nn.Module):
    def forward(self, x):
        assert x.shape[1] == 2
        return block_match(x[:, :1], x[:, 1:])


class Keyed(nn.Module):
    def forward(self, data):
        return {"disp_pred": block_match(data["left"], data["right"])}


def sgbm(left, right):
    images = (image[0].mean(0).clamp(0, 255).byte().numpy() for image in (left, right))
    return cv2.StereoSGBM.create(0, 32, 5).compute(*images)


@pytest.mark.parametrize("make", [Stacked, Keyed, partial(Net, multiple=64), lambda: sgbm])
def test_other_ways_to_take_the_images(make):
    assert found(load_model(make())) == 9


def test_gaps_are_filled_and_have_no_confidence():
    disparity, confidence = External(sgbm, "size=150x70")(Pair(*shifted(9)))
    assert (disparity[:, :30] - 9).abs().max() < 1
    assert confidence[:, :30].max() == 0 < confidence[:, 40:].median() - 0.9


def test_a_module_is_run_for_evaluation_and_left_as_it_was():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.seen = nn.BatchNorm2d(3), set()

        def forward(self, image1, image2, iters=12, flow_init=None, test_mode=False):
            self.norm(image1)
            self.seen.add((iters, test_mode, self.training, image1.dtype, torch.is_grad_enabled()))
            return block_match(image1, image2)

    for wrap, iters, expected in (
        (nn.DataParallel, None, 32),
        (lambda module: module, 5, 5),
        (lambda module: partial(module, iters=7), None, 7),
    ):
        module = Recurrent().double()
        assert found(load_model(wrap(module), iters=iters, convention="levels=0..255")) == 9
        assert module.seen == {(expected, True, False, torch.float64, False)}
        assert module.norm.training and module.norm.num_batches_tracked == 0


def test_the_probe_runs_once():
    model = External(network := Net())
    found(model)
    calls = network.calls
    found(model)
    assert network.calls == calls + 1


@pytest.mark.parametrize("disparity", [-12, 50])
def test_disparities_that_the_network_does_not_search_are_shifted_into_its_range(disparity):
    assert found(External(Net(), "levels=0..255"), disparity, (200, 70)) == disparity


def test_a_range_wider_than_the_networks_is_matched_shrunk():
    (left, far), (_, near) = shifted(4, (200, 96)), shifted(52, (200, 96))
    pair = Pair(left, torch.cat([far[:48], near[48:]]))
    disparity = External(Net(), "levels=0..255")(pair).disparity
    assert [float(half.median()) for half in disparity.split(48)] == pytest.approx([4, 52], abs=1)


def test_a_large_pair_is_matched_shrunk():
    sizes, network = [], Net()
    network.register_forward_pre_hook(lambda _, images: sizes.append(images[0].shape[2:]))
    assert found(External(network, "levels=0..255,most_pixels=9000"), 20, (250, 125)) == 20
    assert sizes[-1] == (64, 128)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda d: 0 * d + 4, "none of its outputs .* is the disparity of a test pair"),
        (lambda d: 3 / d, "disparity and not depth"),
        (lambda d: d * torch.nan, "none of its outputs"),
        (lambda d: d.mean(), "no map of the images' shape"),
        (lambda d: d.missing, "it fails on 96×96 images: AttributeError"),
    ],
)
def test_a_network_that_finds_no_disparity_is_refused(result, message):
    with pytest.raises(ValueError, match=f"Net: .*{message}"):
        match_stereo(*shifted(9), model=Net(result=result))


def test_a_stated_convention_is_not_checked_and_the_users_pair_is_a_second_probe():
    constant = Net(result=lambda d: 0 * d + 4)
    assert found(External(constant, Convention("0..1", scale=-2))) == -8
    assert found(External(constant), disparity=4) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("level=0..1", "its names are levels, channels"),
        ("levels=0-1", "levels must be one of 0..255"),
        ("scale=0", "scale must be width, or a number"),
        ("scale=nan", "scale must be width, or a number"),
        ("size=640", "size must be like 640x480"),
        ("scale=1,scale=2", "scale twice"),
        ("output=flow", "no output 'flow'; its maps are 0"),
    ],
)
def test_a_wrong_convention_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        found(External(Net(), text))


def test_bgr_can_be_stated():
    seen, network = [], Net()
    network.register_forward_pre_hook(lambda _, images: seen.append(images[0][0, :, 0, 0].tolist()))
    image = torch.tensor([30, 20, 10], dtype=torch.uint8).expand(32, 32, 3)
    External(network, "levels=0..255,channels=bgr")(Pair(image, image))
    assert seen[-1] == [10, 20, 30]


def test_models_that_take_a_pair_and_hints_are_left_as_they_are():
    class Named(nn.Module):
        def forward(self, pair, hints=None):
            raise AssertionError("there is no need to call it")

    class Unnamed(nn.Module):
        def forward(self, views, points):
            return Sgm()(views, points)

    for model in (Named(), Unnamed(), nn.DataParallel(Unnamed()), lambda a, b=None: Sgm()(a, b)):
        assert load_model(model) is model
    with pytest.raises(ValueError, match="a convention is for an ONNX file"):
        load_model("sgm", convention="scale=-1")


def write_onnx(path, inputs, prepare, output="float[1,1,H,W] disp", finish="disp = Identity(d)"):
    """A block matcher. `prepare` makes `l` and `r`, (1, C, H, W) float32, from the `inputs`."""
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    graph = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        matcher ({inputs}) => ({output}) {{
            {prepare}
            lg = ReduceMean<axes = [1]>(l)
            rg = ReduceMean<axes = [1]>(r)
            moved = Conv<pads = [0, 31, 0, 0]>(rg, shifts)
            difference = Sub(lg, moved)
            absolute = Abs(difference)
            cost = AveragePool<kernel_shape = [5, 5], pads = [2, 2, 2, 2]>(absolute)
            best = ArgMin<axis = 1>(cost)
            d = Cast<to = 1>(best)
            {finish}
        }}""")
    shifts = np.eye(32, dtype=np.float32)[::-1].reshape(32, 1, 1, 32)
    graph.graph.initializer.append(onnx.numpy_helper.from_array(shifts, "shifts"))
    onnx.save(graph, path)
    return path


AS_GIVEN = "l = Identity(left) r = Identity(right)"
DYNAMIC = "float[1,3,H,W] left, float[1,3,H,W] right"


@pytest.mark.parametrize(
    ("inputs", "prepare"),
    [
        ("float[N,3,96,192] right, float[N,3,96,192] left", AS_GIVEN),
        ("float[1,3,48,100] left, float[1,3,48,100] right", AS_GIVEN),
        ("float16[1,3,H,W] a, float16[1,3,H,W] b", "l = Cast<to=1>(a) r = Cast<to=1>(b)"),
        ("float[1,6,70,150] input", "l, r = Split<axis=1>(input)"),
        (
            "uint8[1,H,W,2] x",
            "f = Cast<to=1>(x) t = Transpose<perm=[0,3,1,2]>(f) l, r = Split<axis=1>(t)",
        ),
        (
            "float[1,3,40,80] init_left, float[1,3,40,80] init_right, "
            "float[1,3,80,160] next_left, float[1,3,80,160] next_right",
            "l = Identity(next_left) r = Identity(next_right)",
        ),
    ],
)
def test_an_onnx_files_inputs_say_how_it_is_called(tmp_path, inputs, prepare):
    model = load_model(write_onnx(tmp_path / "net.ONNX", inputs, prepare))
    assert found(model) == pytest.approx(9, abs=0.1)


def test_a_networks_own_confidence_is_kept(tmp_path):
    outputs = "float[1,1,H,W] disparity, float[1,1,H,W] confidence"
    finish = "disparity = Neg(d) confidence = HardSigmoid<alpha = 0.0, beta = 0.25>(d)"
    path = write_onnx(tmp_path / "net.onnx", DYNAMIC, AS_GIVEN, outputs, finish)
    disparity, confidence = match_stereo(*shifted(9), model=path)
    assert (disparity.median(), confidence.unique().tolist()) == (9, [0.25])


def test_a_file_that_is_no_stereo_network_is_refused(tmp_path):
    path = tmp_path / "net.onnx"
    whole = write_onnx(path, DYNAMIC, AS_GIVEN).read_bytes()
    for content, message in (
        (whole[:200], "not an ONNX graph"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"", "empty"),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"net.onnx: .*{message}"):
            load_model(path)
    for inputs, prepare, message in (
        ("float[1,3,H,W] left", "l = Identity(left) r = Identity(left)", "takes two images"),
        (f"{DYNAMIC}, int64 iters", AS_GIVEN, "'iters', .* is not an image"),
    ):
        with pytest.raises(ValueError, match=message):
            load_model(write_onnx(path, inputs, prepare))
    with pytest.raises(FileNotFoundError):
        load_model(tmp_path / "missing.onnx")


def test_the_commands_take_an_onnx_file(ffx, shot):
    write_onnx("net.onnx", DYNAMIC, AS_GIVEN)
    shot.save("room")
    assert "stereo+tof" in ffx("fuse", "room", "-o", "out", "--model", "net.onnx")[1]
    assert np.median(abs(np.load("out/room/depth.npy") / shot.depth.numpy() - 1)) < 0.01
    for name, image in zip(("im0.png", "im1.png"), shifted(9), strict=True):
        io.write_image(Path("pairs/wall", name), image)
    io.write_disparity("pairs/wall/disp0.pfm", torch.full((70, 150), 9.0))
    images = "pairs/wall/im0.png", "pairs/wall/im1.png"
    assert ffx("stereo", *images, "-o", "d.npy", "--model", "net.onnx")[0] == 0
    assert np.median(np.load("d.npy")) == 9
    assert ffx("eval", "pairs", "--model", "net.onnx", "--convention", "levels=0..255")[0] == 0
    assert "no output" in ffx("eval", "pairs", "--model", "net.onnx", "--convention", "output=x")[2]


def test_fusion_beats_either_sensor_alone_and_its_confidence_ranks_the_errors(shot):
    main, wide, tof = shot.snapshot.main, shot.snapshot.wide, shot.snapshot.tof
    model = External(Net(), "levels=0..255")
    results = [Fuser(RIG, model=model)(main, *rest) for rest in ((wide, tof), (wide,))]
    results.append(Fuser(RIG, model="sgm")(main, tof=tof))
    errors = [(result.depth / shot.depth - 1).abs().flatten() for result in results]
    assert [result.source for result in results] == ["stereo+tof", "stereo", "tof"]
    assert errors[0].mean() < min(errors[1].mean() / 2, errors[2].mean())
    for result, error in zip(results[:2], errors, strict=False):
        doubted, trusted = error[result.confidence.flatten().argsort()].chunk(2)
        assert trusted.mean() < doubted.mean() / 2


@pytest.fixture(scope="module")
def wall():
    """A wall at a disparity of 20, with a ToF point at every fourth pixel."""
    xy = torch.cartesian_prod(torch.arange(2.0, 150, 4), torch.arange(2.0, 70, 4))
    ones = torch.ones(len(xy))
    return Pair(*shifted(20), (0, 40)), Hints(xy, 20 * ones, 0.2 * ones, ones, pitch=4)


def test_tof_mends_a_wrong_region_and_gaps(wall):
    disparity = torch.full((70, 150), 20.0)
    disparity[20:50, 50:90], disparity[:, 120:] = 28, torch.nan
    fused = fuse_tof(wall[0], Match(disparity, torch.ones(70, 150)), wall[1])
    assert ((fused.disparity - 20).abs() < 0.5).float().mean() > 0.995


def test_a_good_network_keeps_a_rod_that_falls_between_the_tof_points(wall):
    left, right = (image.clone() for image in (wall[0].left, wall[0].right))
    disparity, rod = torch.full((70, 150), 20.0), torch.tensor([255, 0, 0])
    left[:, 79:82], right[:, 49:52], disparity[:, 79:82] = rod, rod, 30
    fused = fuse_tof(Pair(left, right, (0, 40)), Match(disparity, torch.ones(70, 150)), wall[1])
    assert ((fused.disparity - 30).abs() < 1)[:, 79:82].float().mean() > 0.9


def test_cues_of_a_large_pair_are_measured_on_a_coarser_grid(wall, monkeypatch):
    monkeypatch.setattr("ffx.models.late_fusion.cues._MAX_PIXELS", 1500)
    disparity = torch.full((70, 150), 20.0)
    disparity[:, 100:] = 33
    confidence = match_confidence(wall[0], disparity)
    assert confidence[:, 30:95].mean() > 0.8 > 0.3 > confidence[:, 105:].mean()
    fused = fuse_tof(wall[0], Match(disparity, torch.ones(70, 150)), wall[1])
    assert ((fused.disparity - 20).abs() < 0.5).float().mean() > 0.99


def test_a_blank_pair_has_little_confidence():
    blank = torch.full((40, 90), 0.5)
    assert External(Net(), "levels=0..255")(Pair(blank, blank)).confidence.max() < 0.5


@pytest.mark.parametrize(
    ("read", "uses_hints", "expected"),
    [
        (lambda hints: hints is not None and hints.pitch, None, 20),
        (lambda hints: hints.disparity, None, 30),
        (lambda hints: hints.without_padding(), None, 30),
        (copy.deepcopy, None, 30),
        (lambda hints: hints.disparity, False, 20),
        (lambda hints: None, True, 30),
    ],
)
def test_a_model_that_ignores_its_hints_is_fused_with_them(wall, read, uses_hints, expected):
    def model(pair, hints=None):
        read(hints)
        return Match(torch.full((70, 150), 30.0), torch.ones(70, 150))

    if uses_hints is not None:
        model.uses_hints = uses_hints
    assert match_with_tof(model, *wall).disparity.median() == pytest.approx(expected, abs=0.2)


def test_a_fuser_adds_tof_to_a_model_that_ignores_it(shot):
    def flat(pair, hints=None):
        return Match(*torch.ones(2, pair.height, pair.width))

    snapshot = shot.snapshot
    result = Fuser(RIG, model=flat)(snapshot.main, snapshot.wide, snapshot.tof)
    assert (result.depth / shot.depth - 1).abs().median() < 0.01
