"""Every op, forward and backward, against its reference: eager, and under torch.compile."""

import inspect
import math
from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace

import peers
import torch
import workloads
from timing import OutOfTime, Row, copying, flops_limit, once, peak_mb, race, time_limit
from workloads import Bench, bytes_in

from ffx.ops.registry import REFERENCES
from ffx.selfcheck.compare import Case, results_of

#: The references of these would take minutes or tens of gigabytes at the large size.
_SLOW_WHEN_LARGE = ("sgm", "cast_rays", "best_match", "render_rays", "march_rays")

#: Their references loop over rows, shapes or steps, which the compiler does not finish unrolling.
_TOO_LONG_TO_COMPILE = ("sgm", "cast_rays", "render_rays", "tof_unwrap")

#: The tolerance at which an op's values count as differing from the reference's, in the report.
_TOLERANCE = 1e-3

#: The minimum floating-point operations, where there are enough to matter beside the bytes. Each
#: function takes the op's arguments `a`, by name, and its outputs.
_FLOPS = {
    # Winograd's method needs a quarter of the multiplications of a 3 × 3 filter.
    "convolve": lambda a, out: (
        2 * a.weight[0].numel() * out[0].numel() / (4 if a.weight.shape[3] == 3 else 1)
    ),
    "best_match": lambda a, out: 2 * a.left.numel() * float(a.span.diff().sum() + 3),
    "sample_correlation": lambda a, out: 4 * a.left.shape[3] * out[0].numel(),
    "sample_correlation_backward": lambda a, out: 8 * a.left.shape[3] * a.grad_samples.numel(),
    "affinity": lambda a, out: 24 * out[0].numel(),
    "score_shifts": lambda a, out: 2 * 64 * out[0].numel(),
    "fused_mlp": lambda a, out: 2 * len(a.inputs) * len(a.weights),
    "fused_mlp_backward": lambda a, out: 6 * len(a.inputs) * len(a.weights),
    "cost_volume": lambda a, out: 2 * a.left.shape[1] * a.shifts.numel(),
    "cost_volume_backward": lambda a, out: 4 * a.left.shape[1] * a.shifts.numel(),
}
#: The bytes that must move, for ops that touch only a part of a large argument.
_BYTES = {
    "look_up": lambda a, out: 2.1 * bytes_in(out),
    "splat_points_backward": lambda a, out: 4 * bytes_in(out),
    "hash_encode": lambda a, out: (
        bytes_in((a.points, out)) + min(a.table.nbytes, 8 * bytes_in(out))
    ),
    "hash_encode_slopes": lambda a, out: (
        bytes_in((a.points, a.grad)) + min(a.table.nbytes, 8 * a.grad.nbytes)
    ),
    "step_table": lambda a, out: a.grad.nbytes + min(2 * a.table.nbytes, 16 * a.grad.nbytes),
    "march_rays": lambda a, out: bytes_in((a.rays, out)),
    "render_rays": lambda a, out: bytes_in((a.rays, out)),
    "cast_rays": lambda a, out: bytes_in(out),
}


def op_rows(bench: Bench, wanted) -> Iterator[Row]:
    """A row for each op whose name `wanted` accepts, timed on its largest call in the workloads."""
    seen = set()
    for work in (workloads.fusion, workloads.networks, workloads.radiance_field):
        for job, arguments in workloads.largest_calls(partial(work, bench)).items():
            if job not in seen and wanted(job):
                yield _row(bench, job, arguments)
            seen.add(job)
    if missing := set(REFERENCES) - {job.split()[0] for job in seen}:
        raise RuntimeError(f"no workload calls {missing}")


@torch.no_grad()
def _row(bench: Bench, job: str, arguments: tuple) -> Row:
    op, device = job.split()[0], bench.device
    own = partial(getattr(torch.ops.ffx, op).default, *arguments)
    outputs = results_of(op, *arguments)
    named = SimpleNamespace(**inspect.signature(REFERENCES[op]).bind(*arguments).arguments)
    row, contenders = Row("ops", job, bench.size, {}), {"ffx": own}
    if not (bench.size == "large" and op in _SLOW_WHEN_LARGE and device.type == "cpu"):
        expected = results_of(op, *arguments, reference=True)
        row.error = Case(op, arguments, _TOLERANCE).outlier_fraction(outputs, expected)
        contenders["eager"] = partial(REFERENCES[op], *arguments)
        if bench.compile_seconds and op not in _TOO_LONG_TO_COMPILE:
            contenders |= _compiled(op, arguments, bench.compile_seconds, device, row.notes)
    if op in peers.OPS and device.type == "cpu":
        contenders["OpenCV"] = peers.OPS[op](*arguments)
    moved = _BYTES[op](named, outputs) if op in _BYTES else bytes_in((arguments, outputs))
    row.ms = race(contenders | {"copy": copying(int(moved), device)}, bench.seconds, device)
    flops = _FLOPS[op](named, outputs) if op in _FLOPS else 0
    row.peak_mb = peak_mb(own, device)
    row.limit = max(row.ms.pop("copy"), 1000 * flops / flops_limit(device)) / row.ms["ffx"]
    return row


def _compiled(
    op: str, arguments: tuple, seconds: int, device: torch.device, notes: list[str]
) -> dict:
    torch.compiler.reset()
    call = partial(torch.compile(REFERENCES[op], dynamic=False), *arguments)
    try:
        with time_limit(math.ceil(seconds)):
            once(call, device)
    except OutOfTime:
        notes.append(f"did not compile in {seconds} s")
    except torch._dynamo.exc.TorchDynamoException as error:
        notes.append(f"did not compile: {type(error).__name__}")
    else:
        return {"compiled": call}
    return {}
