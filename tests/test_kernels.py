"""Every build of every kernel against its reference."""

import inspect
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import pytest
import torch
from torch.utils._pytree import tree_map_only

from ffx import ops
from ffx.ops.backends import CPU_BACKENDS, launch_on, native
from ffx.ops.memory import Buffer
from ffx.ops.registry import REFERENCES
from ffx.selfcheck.cases import cases
from ffx.selfcheck.compare import Case, results_of

# Narrower than a vector, one past a vector, and wider than a CUDA block's stretch.
SIZES = [(1, 1), (2, 3), (5, 17), (3, 131)]
# The usual size is large enough for patches and for the interior fast paths.
USUAL = (23, 83)
# Each shuffle or barrier costs the emulator a switch of every fiber, so these get a smaller size.
SLOW_TO_EMULATE, EMULATED = (
    {"sgm", "match_volume", "match_candidates", "sample_correlation"},
    (9, 35),
)
# These add in no fixed order.
ATOMIC_ON_CUDA = {
    "hash_encode_backward",
    "look_up_backward",
    "sample_correlation_backward",
    "splat_points",
    "cost_volume_backward",
    "step_table",
}
# The margin on each side of a guarded buffer. It keeps the alignment that kernels need.
GUARD_BYTES = 256
NEEDS_EMULATOR = pytest.mark.skipif(
    "emulated" not in ops.available_backends(), reason="needs the emulator"
)


@cache
def all_cases(size):
    return list(cases(*size))


def cases_of(op, size):
    return [case for case in all_cases(size) if case.op == op]


def operator(op):
    return partial(results_of, op)


def assert_same(actual, expected, op, device):
    slack = 1e-4 if device.type == "cuda" and op in ATOMIC_ON_CUDA else 0
    torch.testing.assert_close(actual, expected, rtol=slack, atol=slack, equal_nan=True)


def guarded_results(op, arguments, fill):
    """Runs an op with each output and scratch buffer, and margins around it, filled with a byte.

    It fails if the kernel wrote into a margin.
    """
    allocate, blocks = Buffer.allocate_for_kernel, []

    def guarded(buffer, like):
        allocate(buffer, like)  # for its checks of the shape
        blocks.append(like.new_full((buffer.bytes + 2 * GUARD_BYTES,), fill, dtype=torch.uint8))
        return blocks[-1][GUARD_BYTES:-GUARD_BYTES].view(buffer.dtype).view(buffer.shape)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Buffer, "allocate_for_kernel", guarded)
        patch.setattr(Buffer, "borrow", lambda buffer, _, like: guarded(buffer, like))
        results = results_of(op, *arguments)
    for block in blocks:
        margins = torch.cat([block[:GUARD_BYTES], block[-GUARD_BYTES:]])
        assert (margins == fill).all(), f"{op} wrote outside a buffer"
    return results


def assert_fills_exactly_its_buffers(op, arguments, device):
    """No write misses its buffer, and no result depends on what the buffers held before."""
    first, second = (guarded_results(op, arguments, fill) for fill in (0x00, 0x55))
    # With huge values, the order of atomic additions can change a sum without bound.
    if not (device.type == "cuda" and op in ATOMIC_ON_CUDA):
        torch.testing.assert_close(first, second, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("written", "message"), [(3, "not equal"), (5, "outside a buffer")])
def test_a_kernel_that_writes_too_little_or_too_much_is_noticed(monkeypatch, written, message):
    def faulty(_op, like):
        result = Buffer((4,)).allocate_for_kernel(like)
        result.as_strided((written,), (1,)).fill_(1)
        return (result,)

    monkeypatch.setitem(globals(), "results_of", faulty)
    with pytest.raises(AssertionError, match=message):
        assert_fills_exactly_its_buffers("faulty", (torch.ones(1),), torch.device("cpu"))


@pytest.mark.parametrize("op", sorted(set(ops.__all__) & set(REFERENCES)))
def test_an_op_has_its_references_docstring_and_takes_its_keywords(op):
    function, arguments = getattr(ops, op), cases_of(op, (2, 3))[0].arguments
    assert ">>> from ffx import" in function.__doc__ and f"ops.{op}(" in function.__doc__
    keywords = inspect.signature(function).bind(*arguments).arguments
    assert list(keywords) == [a.name for a in getattr(torch.ops.ffx, op).default._schema.arguments]
    if op != "step_table":  # it works in place
        torch.testing.assert_close(function(**keywords), function(*arguments), equal_nan=True)


def test_every_op_has_cases():
    assert {case.op for case in cases(2, 2)} == set(REFERENCES)


@pytest.mark.parametrize("op", REFERENCES)
def test_matches_reference(kernel_device, op):
    is_slow = op in SLOW_TO_EMULATE and "emulated" in ops.backend_for(kernel_device)
    for size in [*SIZES, EMULATED if is_slow else USUAL]:
        for index, case in enumerate(cases_of(op, size)):
            assert case.disagreement(kernel_device) <= case.max_outliers, (size, index)


@pytest.mark.parametrize("op", REFERENCES)
def test_matches_reference_across_tiles_and_threads(real_device, op):
    for case in cases_of(op, (141, 203)):
        assert case.disagreement(real_device) <= case.max_outliers


@NEEDS_EMULATOR
@pytest.mark.parametrize("op", sorted(set(REFERENCES) - SLOW_TO_EMULATE))
def test_the_cuda_source_passes_the_users_self_check(op):
    with ops.use_backend("emulated"):
        for case in cases_of(op, ()):
            assert case.disagreement("cpu") <= case.max_outliers


def test_a_wrong_kernel_is_noticed(monkeypatch):
    case = cases_of("census", USUAL)[0]
    monkeypatch.setitem(REFERENCES, "census", lambda grey: ops.census(grey.flip(1)))
    assert case.disagreement("cpu") > 0.5


MLP_FAULTS = {
    "drops the last row": lambda x, w, g: (x, w, torch.cat([g[:-1], 0 * g[-1:]])),
    "is 1% too large": lambda x, w, g: (x, w, 1.01 * g),
    "rounds to 5 bits": lambda x, w, g: (x, (w.view(torch.int32) & -(2**18)).view(w.dtype), g),
    "misses one weight": lambda x, w, g: (x, w.index_fill(0, w.argmax(), 0), g),
}


@pytest.mark.parametrize("fault", MLP_FAULTS)
def test_the_allowance_for_tf32_hides_no_fault(fault):
    for case in cases_of("fused_mlp_backward", ()):
        inputs, weights, widths, grad = case.arguments
        inputs, weights, grad = MLP_FAULTS[fault](inputs, weights, grad)
        wrong = results_of(case.op, inputs, weights, widths, grad)
        assert (
            case.outlier_fraction(wrong, results_of(case.op, *case.arguments)) > case.max_outliers
        )


@pytest.mark.parametrize("op", REFERENCES)
def test_result_does_not_depend_on_thread_count(op):
    threads = torch.get_num_threads()
    try:
        for case in cases_of(op, (141, 203)):
            results = []
            for count in (1, 2, 7):
                torch.set_num_threads(count)
                results.append(operator(op)(*case.arguments))
            for other in results[1:]:
                torch.testing.assert_close(other, results[0], rtol=0, atol=0, equal_nan=True)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("op", REFERENCES)
def test_takes_strided_and_offset_tensors(real_device, op):
    def awkward(value):
        return torch.stack([value, value], -1)[..., 1]

    arguments = cases_of(op, USUAL)[0].on(real_device)
    expected = operator(op)(*arguments)
    actual = operator(op)(*tree_map_only(torch.Tensor, awkward, arguments))
    assert_same(actual, expected, op, real_device)


@pytest.mark.parametrize("op", REFERENCES)
def test_survives_nan_infinity_and_huge_values(kernel_device, op):
    generator = torch.Generator().manual_seed(0)
    nasty = torch.tensor([torch.nan, torch.inf, -torch.inf, 3e38, -3e38, 0, -1])

    def spoil(value):
        if not value.is_floating_point():
            return value
        picks = nasty[torch.randint(len(nasty), value.shape, generator=generator)].to(value.dtype)
        return torch.where(torch.rand(value.shape, generator=generator) < 0.3, picks, value)

    for case in cases_of(op, (5, 17) if op in SLOW_TO_EMULATE else USUAL):
        spoilt = Case(op, tree_map_only(torch.Tensor, spoil, case.arguments))
        assert_fills_exactly_its_buffers(op, spoilt.on(kernel_device), kernel_device)


@pytest.mark.parametrize("op", REFERENCES)
def test_refuses_each_wrong_tensor(op):
    arguments = cases_of(op, USUAL)[-1].arguments
    for index, value in enumerate(arguments):
        if isinstance(value, torch.Tensor):
            for wrong in (value.to(torch.int64), value[None], value[:0]):
                with pytest.raises(ValueError, match="must"):
                    operator(op)(*arguments[:index], wrong, *arguments[index + 1 :])


@pytest.mark.parametrize("op", REFERENCES)
def test_no_number_or_index_can_crash_a_kernel(kernel_device, op):
    def spoilt(value):
        if isinstance(value, torch.Tensor) and value.dtype == torch.int32:
            return [value.flip(-1), -value, value + 2**30, torch.full_like(value, -(2**31))]
        if isinstance(value, list) and not isinstance(value[0], torch.Tensor):
            return [
                [],
                value[1:],
                value * 40,
                *([number, *value[1:]] for number in spoilt(value[0])),
            ]
        return {
            int: [-(2**31), -1, 0, 1, 3, 2**31 - 1, 2**40],
            float: [-1.0, 0.0, 1e-44, 1e38, torch.nan, torch.inf],
        }.get(type(value), [])

    arguments = cases_of(op, (2, 3))[-1].on(kernel_device)
    names = inspect.signature(REFERENCES[op]).parameters
    # A GPU leaves `convolve` to PyTorch, which takes any stride.
    has_kernel = not op.startswith("convolve") or ops.backend_for(kernel_device) in CPU_BACKENDS
    for index, (name, value) in enumerate(zip(names, arguments, strict=True)):
        for wrong in spoilt(value):
            changed = *arguments[:index], wrong, *arguments[index + 1 :]
            try:
                assert_fills_exactly_its_buffers(op, changed, kernel_device)
            except (ValueError, RuntimeError):
                continue
            assert not (has_kernel and must_be_refused(name, wrong)), f"{op} took {name}={wrong}"
    if kernel_device.type == "cuda":
        torch.cuda.synchronize()  # a crash there is a RuntimeError too, but one that stays


def must_be_refused(name, value):
    """No op has a use for these, except that a sensor may never saturate."""
    if type(value) is int:
        return abs(value) >= 2**31 - 1
    return type(value) is float and not math.isfinite(value) and name != "saturation"


def test_error_names_the_argument_and_both_shapes():
    with pytest.raises(ValueError, match=r"weight must be of shape \[4, 5\], got \[4, 6\]"):
        ops.fill_background(torch.ones(4, 5), torch.ones(4, 6), 3)


def test_ops_run_from_several_python_threads():
    case = cases_of("sgm", USUAL)[0]
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(case.disagreement, ["cpu"] * 8)) == {0}


@pytest.mark.gpu
@pytest.mark.parametrize("op", REFERENCES)
def test_replays_as_a_cuda_graph(op):
    arguments = cases_of(op, USUAL)[0].on("cuda")
    expected = operator(op)(*arguments)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actual = operator(op)(*arguments)
    graph.replay()
    assert_same(actual, expected, op, torch.device("cuda"))


def test_unknown_backend_and_absent_device_are_named():
    with pytest.raises(ValueError, match="backend 'mmx' is not available"), ops.use_backend("mmx"):
        pass
    with pytest.raises(ValueError, match="device 'cuda:99' is not available"):
        ops.resolve_device("cuda:99")
    with pytest.raises(ValueError, match="unknown device 'gpu'"):
        ops.resolve_device("gpu")


def test_import_is_lazy():
    code = "import sys, ffx.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@NEEDS_EMULATOR
@pytest.mark.parametrize("backend", ["emulated", "emulated_reversed"])
class TestEmulator:
    def run(self, backend, fault):
        out = torch.zeros(256, dtype=torch.int32)
        native.pass_along(launch_on(out.device, backend), out=out, fault=fault)
        return out

    def test_only_the_reversed_order_reads_poison_without_a_barrier(self, backend):
        expected = (torch.arange(256) - 1).clamp_min(0).int()
        assert self.run(backend, "").equal(expected)
        assert self.run(backend, "missing barrier").equal(expected) == (backend == "emulated")

    def test_a_misaligned_matrix_is_an_error(self, backend):
        with pytest.raises(RuntimeError, match="must be aligned to 32 bytes"):
            self.run(backend, "misaligned matrix")

    def test_products_round_to_tf32_with_ties_away_from_zero(self, backend):
        spacing = 2**-10
        given = torch.tensor([0.49, 0.5, 1.5, 2.51]) * spacing + 1
        rounded = torch.tensor([0, 1, 2, 3]) * spacing + 1
        given, rounded = (torch.cat([values, -values]).repeat(2) for values in (given, rounded))
        with ops.use_backend(backend):
            for pair in ((given.diag(), torch.eye(16)), (torch.eye(16), given.diag())):
                assert ops.fused_mlp(pair[0], pair[1].flatten(), [16, 16]).equal(rounded.diag())

    @pytest.mark.parametrize("meeting", ["shuffle", "barrier"])
    def test_divergence_is_an_error(self, backend, meeting):
        with pytest.raises(RuntimeError, match=f"only part of a .* reached a {meeting}"):
            self.run(backend, f"divergent {meeting}")
