"""ffx within other people's programs: torch's machinery, threads, processes and ONNX."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_map_only

import ffx as library
from ffx import Fuser, match_stereo, ops
from ffx.ops.registry import GRADIENTS, REFERENCES
from ffx.selfcheck.cases import cases
from ffx.selfcheck.compare import results_of

CASES = {case.op: case for case in reversed(list(cases(3, 9)))}


@pytest.mark.parametrize("op", REFERENCES)
def test_opcheck(op):
    def leaf(tensor):
        return tensor.clone().requires_grad_(op in GRADIENTS and tensor.is_floating_point())

    arguments = tree_map_only(torch.Tensor, lambda t: leaf(t.nan_to_num(0)), CASES[op].arguments)
    checks = (
        "test_schema",
        "test_autograd_registration",
        "test_faketensor",
        "test_aot_dispatch_static",
    )
    if any(result.isnan().any() for result in results_of(op, *arguments)):
        checks = checks[:3]  # the last takes NaN in both results for a mismatch
    torch.library.opcheck(getattr(torch.ops.ffx, op).default, arguments, test_utils=checks)


def test_a_network_on_the_ops_compiles_whole_at_any_size():
    def loss(left, right, logits):
        columns = torch.arange(left.shape[3]).expand_as(left[:, :1]) - 1.5
        near = ops.CorrelationPyramid(left, right, 2)(columns, 1).mean(1, True)
        summed = near + ops.correlate_at(left, right, columns)
        return ops.convex_upsample(summed, logits).square().mean()

    compiled = torch.compile(loss, fullgraph=True, dynamic=True, backend="aot_eager")
    for width in (12, 18):
        inputs = [
            torch.randn(2, channels, 5, width, requires_grad=True) for channels in (16, 16, 36)
        ]
        actual, expected = (torch.autograd.grad(call(*inputs), inputs) for call in (compiled, loss))
        torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("op", sorted(GRADIENTS))
def test_under_autocast_half_precision_is_taken(op):
    halved = tree_map_only(
        torch.Tensor, lambda t: t.bfloat16() if t.is_floating_point() else t, CASES[op].arguments
    )
    restored = tree_map_only(
        torch.Tensor, lambda t: t.float() if t.is_floating_point() else t, halved
    )
    with torch.autocast("cpu"):
        actual = results_of(op, *halved)
    torch.testing.assert_close(actual, results_of(op, *restored), equal_nan=True)


def test_fusion_is_the_same_under_autocast_and_inference_mode_and_in_threads(room):
    def fuse(mode):
        fuser, snapshot = Fuser(room.snapshot.rig), room.snapshot
        with mode():
            return [fuser(snapshot.main, snapshot.wide, snapshot.tof).depth for _ in range(2)][1]

    with ThreadPoolExecutor(3) as pool:
        plain, *others = pool.map(
            fuse, (torch.enable_grad, torch.inference_mode, lambda: torch.autocast("cpu"))
        )
    assert all(depth.equal(plain) for depth in others)


def matched(image):
    return match_stereo(image, image.roll(-4, 1), model="sgm").disparity


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_data_loader_workers_that_fork_after_the_kernels_have_run(room):
    images = [room.snapshot.main, room.snapshot.main.flip(0)]
    expected = [matched(image) for image in images]
    loader = torch.utils.data.DataLoader(
        images, None, num_workers=2, collate_fn=matched, timeout=120
    )
    assert all(a.equal(b) for a, b in zip(loader, expected, strict=True))


def test_importing_and_using_ffx_changes_no_global_state():
    code = """
import logging, os, random, signal, warnings, cv2, numpy as np, torch
def state():
    return repr([
        dict(os.environ), warnings.filters, logging.root.handlers, signal.getsignal(2),
        random.getstate(), np.random.get_state(), np.geterr(), cv2.getNumThreads(),
        torch.get_rng_state().tolist(), torch.get_num_threads(), torch.is_grad_enabled(),
        torch.get_default_dtype(), torch.backends.cudnn.benchmark, torch.tensor(1e-40) * 1,
    ])
before = state()
import ffx, ffx.training, ffx.export
ffx.match_stereo(*np.zeros((2, 9, 9), np.uint8))
assert state() == before
"""
    subprocess.run([sys.executable, "-P", "-c", code], check=True)


def test_types_are_shipped():
    assert Path(library.__file__).with_name("py.typed").is_file()


def test_torchs_own_exporter_replaces_an_op_by_its_reference():
    pytest.importorskip("onnxscript")

    class Network(torch.nn.Module):
        def forward(self, left, right, columns):
            return ops.CorrelationPyramid(left, right, levels=2)(columns, radius=1)

    inputs = *torch.randn(2, 1, 16, 3, 8), 8 * torch.rand(1, 1, 3, 8)
    program = torch.onnx.export(Network().eval(), inputs, dynamo=True, optimize=False)
    torch.testing.assert_close(program(*inputs)[0], Network()(*inputs))
