"""Frame after frame: what is reused, and that no step of it reads from the device."""

import gc
import sys
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ffx import Fuser, TofDepth, ops, sim
from ffx.fusion.holding import KeyFrames
from ffx.models import Planar, Raft, Sgm
from ffx.models.planar.network import PlanarNetwork
from ffx.models.raft.network import Layout, RaftNetwork
from ffx.ops.memory import Pool, reusing

RIG = sim.make_rig((240, 180), 225, (0.12, 0, 0))
FIXED = replace(RIG, main=replace(RIG.main, floating=False))


@pytest.fixture(scope="module")
def frames():
    """The lens jumps at each, and for the last the room is far nearer."""
    steps = (1, 0), (1.02, 1), (1, 2), (0.45, 3)
    return [sim.capture(sim.room(scale), RIG, seed=seed) for scale, seed in steps]


def parts(truth):
    return truth.snapshot.main, truth.snapshot.wide, truth.snapshot.tof


def wrong(result, truth):
    """The share of pixels whose depth is not within 4% of the truth."""
    return 1 - float(((result.depth.cpu() / truth.depth - 1).abs() < 0.04).float().mean())


class ForbidReads(TorchFunctionMode):
    """Fails on the methods that bring a tensor's values to the host."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        assert func.__name__ not in ("tolist", "numpy", "cpu", "__array__"), func
        return func(*args, **(kwargs or {}))


class ForbidTransfers(TorchDispatchMode):
    """Fails on the ops that on CUDA wait for the device, or copy from the host."""

    FORBIDDEN = (
        "_local_scalar_dense nonzero masked_select equal lift_fresh _unique2 _linalg_check_errors"
    )

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        assert name not in self.FORBIDDEN.split(), func
        if name.startswith("index") and isinstance(args[1], list):
            assert all(index is None or index.dtype != torch.bool for index in args[1]), func
        return func(*args, **(kwargs or {}))


@contextmanager
def without_the_host():
    with ForbidReads(), ForbidTransfers():
        yield


@pytest.mark.parametrize(
    "read",
    [bool, torch.Tensor.tolist, torch.nonzero, lambda t: t[t > 0], lambda t: t.new_tensor([1])],
)
def test_each_kind_of_reading_is_noticed(read):
    one = torch.ones(1)
    with pytest.raises(AssertionError), without_the_host():
        read(one)


def clear_caches():
    """A graph must not rest on a tensor that only a bounded cache keeps alive."""
    for name, module in list(sys.modules.items()):
        if name.startswith("ffx.") and not name.startswith("ffx.ops"):
            for value in vars(module).values():
                if hasattr(value, "cache_clear"):
                    value.cache_clear()


def phasors(main, wide, tof):
    tof = tof.float()
    return main, wide, torch.complex(tof[:, 0] - tof[:, 2], tof[:, 1] - tof[:, 3])


def depth_only(main, wide, _):
    depth = sim.room().render(RIG.tof)[1]
    return main, wide, TofDepth((1000 * depth).int(), depth, torch.ones_like(depth))


@pytest.mark.parametrize(
    ("rig", "model", "form"),
    [
        (RIG, "lite", lambda *frame: frame),
        (
            RIG,
            "sgm",
            lambda main, wide, tof: (main / 255, (wide.int() * 4).to(torch.uint16), tof.float()),
        ),
        (RIG, "sgm", depth_only),
        (RIG, "sgm", phasors),
        (RIG, "lite", lambda main, wide, _: (main, wide)),
        (RIG, "sgm", lambda main, _, tof: (main, None, tof)),
        (RIG, "sgm", lambda main, wide, tof: (main * 0, wide * 0, tof)),
        (FIXED, "sgm", lambda *frame: frame),
        (RIG, Raft(RaftNetwork(Layout(realtime=True)).eval(), iters=1), lambda *frame: frame),
        (RIG, Planar(PlanarNetwork().eval()), lambda *frame: frame),
        (RIG, Planar(PlanarNetwork().eval()), lambda main, _, tof: (main, None, tof)),
    ],
)
def test_no_step_of_the_second_frame_reads_a_value(real_device, rig, model, form):
    frame = form(*parts(sim.capture(sim.room(), rig)))
    fuser = Fuser(rig, real_device, model, wait=False)
    first = fuser(*frame)
    clear_caches()
    with without_the_host():
        second = fuser(*frame)
    assert second.source == first.source
    assert (second.depth / first.depth - 1).abs().median() < 0.02


def test_a_graph_follows_the_lens_and_is_made_again_when_the_scene_outgrows_it(
    frames, captures, real_device
):
    fuser, results = Fuser(RIG, real_device, "sgm", temporal=False), []
    for index in (0, 1, 2, 1, 2, 3):
        results.append((fuser(*parts(frames[index])), frames[index]))
    assert [list(result.seconds) == ["graph"] for result, _ in results[-3:]] == [True, True, False]
    assert 1 <= len(captures) <= 2
    for result, truth in results:
        assert wrong(result, truth) < 0.06
        assert truth.calibration_error(result.rig).norm(dim=1).mean() < 0.3
    with pytest.raises(ValueError, match="main has NaN"):
        for scale in (1, 1, torch.nan):
            fuser(frames[0].snapshot.main / 255 * scale, *parts(frames[0])[1:])


def test_a_held_calibration_has_a_graph_of_its_own(frames, captures, real_device):
    fuser, camera = Fuser(RIG, real_device, "sgm"), sim.Motion((0.004, 0, 0))
    for truth in sim.film(sim.room(), RIG, 5, camera=camera):
        result = fuser(*parts(truth))
    assert len(captures) == 2 and list(result.seconds) == ["graph"]
    assert wrong(result, truth) < 0.06
    assert wrong(fuser(*parts(frames[2])), frames[2]) < 0.06


@pytest.mark.parametrize("model", ["lite", Sgm(4), lambda pair, hints: Sgm(4)(pair, hints)])
def test_a_stream_is_as_good_as_single_frames(frames, real_device, model):
    fuser = Fuser(RIG, real_device, model)
    for truth in (*frames, frames[0]):
        alone = Fuser(RIG, real_device, model)(*parts(truth))
        assert wrong(fuser(*parts(truth)), truth) < wrong(alone, truth) + 0.005


def test_without_waiting_a_frame_that_outgrows_the_plan_says_so(frames):
    fuser = Fuser(RIG, model="sgm", wait=False)
    _, stale, recovered = (fuser(*parts(frames[index])) for index in (0, 3, 3))
    assert stale.depth.isnan().all()
    assert stale.confidence.max() == 0
    assert wrong(recovered, frames[3]) < 0.06


def test_a_model_of_ones_own_gets_only_hints_that_were_seen(frames):
    def model(pair, hints):
        assert hints.confidence.min() > 0
        assert hints.xy.min() > -1
        return Sgm(4)(pair, hints)

    assert Fuser(RIG, model=model)(*parts(frames[0])).source == "stereo+tof"


def test_a_batch_is_a_run_of_frames(frames):
    batch = [torch.stack(part) for part in zip(*map(parts, frames[:2]), strict=True)]
    result = Fuser(RIG, model="sgm")(batch[0].permute(0, 3, 1, 2), *batch[1:])
    fuser = Fuser(RIG, model="sgm")
    assert result.depth.equal(torch.stack([fuser(*parts(truth)).depth for truth in frames[:2]]))
    assert result.frames[0].calibration.accepted
    with pytest.raises(ValueError, match="wide must be a batch of 2 frames"):
        fuser(batch[0], batch[1][:1])


def test_a_pool_reuses_only_what_nothing_refers_to():
    pool, grey = Pool(), torch.ones(200, 200)
    with reusing(pool):
        kept = ops.census(grey)[1:]
        address = ops.census(grey).data_ptr()
        assert ops.census(grey).data_ptr() == address
        assert not address <= kept.data_ptr() < address + 8 * grey.numel()


def test_frames_leave_nothing_behind(frames):
    def memory_in_use():
        fuser._key_frames = KeyFrames()  # which has a key frame only now and then
        gc.collect()
        pool = sum(block.nbytes for block in fuser._stream.pool._blocks)
        return pool, sum(type(thing) in (torch.Tensor, np.ndarray) for thing in gc.get_objects())

    fuser, counts = Fuser(RIG, model="sgm"), []
    for _ in range(3):
        for truth in frames:
            fuser(*parts(truth))
        counts.append(memory_in_use())
    assert counts[2][0] <= 1.1 * counts[1][0]
    assert counts[2][1] == counts[1][1]


@pytest.mark.parametrize("model", ["lite", "sgm"])
def test_depth_does_not_depend_on_the_number_of_threads(model):
    truth = sim.capture(sim.room(), sim.make_rig((523, 391), 500, tof_scale=0.4))
    threads, depths = torch.get_num_threads(), []
    try:
        for count in (1, 2, 3):
            torch.set_num_threads(count)
            fuser = Fuser(truth.snapshot.rig, model=model)
            results = fuser(*parts(truth)), fuser(*parts(truth)), fuser(*parts(truth)[:2])
            depths.append(torch.stack([result.depth for result in results]))
    finally:
        torch.set_num_threads(threads)
    assert depths[1].equal(depths[0])
    assert depths[2].equal(depths[0])
