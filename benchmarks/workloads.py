"""Simulated inputs at each size, and the calls that real work makes of each op."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import ffx
from ffx import nerf, ops, sim
from ffx.geometry.camera import pinhole
from ffx.models import Lite, Pair, Planar, PsmNet, Raft
from ffx.models.raft.network import Layout, RaftNetwork
from ffx.models.volumes.psmnet import PsmNetwork

#: Only the usual size was tuned for. The large one has ten times its pixels.
SIZES = {"small": (253, 171), "usual": (741, 497), "large": (2343, 1572)}


@dataclass(frozen=True)
class Bench:
    """The settings of one benchmark run.

    Attributes:
        device: where it runs.
        size: a key of `SIZES`.
        work: a folder for inputs that take long to make, and are kept.
        seconds: how long to spend on timing each row.
        compile_seconds: the longest that torch.compile may take for an op; 0 leaves it out.
    """

    device: torch.device
    size: str
    work: Path
    seconds: float
    compile_seconds: int

    @property
    def scale(self) -> float:
        """The length of each side, relative to the usual size."""
        return SIZES[self.size][0] / SIZES["usual"][0]

    def sides(self, *usual: int) -> list[int]:
        return [round(side * self.scale) for side in usual]

    def random(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, device=self.device, requires_grad=True)


@cache
def motorcycle(size: str) -> sim.PhotoScene:
    """Middlebury's Motorcycle pair at a size, with its disparities scaled to match."""
    whole, (width, height) = sim.motorcycle(), SIZES[size]
    scale = width / SIZES["usual"][0]
    left, right = (
        cv2.resize(i[:497], (width, height), interpolation=cv2.INTER_CUBIC)
        for i in (whole.left, whole.right)
    )
    disparity = cv2.resize(
        whole.disparity[:497], (width, height), interpolation=cv2.INTER_NEAREST_EXACT
    )
    return replace(whole, left=left, right=right, disparity=scale * disparity)


def _resized(usual: ffx.Snapshot, size: str | tuple[int, int]) -> ffx.Snapshot:
    """With both images resized, and the ToF frame as it is."""
    size = SIZES.get(size, size)
    wide = usual.rig.wide.scaled(size[0] / usual.rig.main.size[0]).size
    rig = replace(usual.rig, main=usual.rig.main.resized(size), wide=usual.rig.wide.resized(wide))
    images = (
        torch.from_numpy(cv2.resize(image.numpy(), camera.size, interpolation=cv2.INTER_CUBIC))
        for image, camera in ((usual.main, rig.main), (usual.wide, rig.wide))
    )
    return ffx.Snapshot(rig, *images, usual.tof)


@cache
def snapshots(size: str | tuple[int, int]) -> list[ffx.Snapshot]:
    """Frames of that pair, with simulated ToF and a lens that jumps from each to the next."""
    scene = motorcycle("usual")
    return [_resized(sim.capture(scene, scene.rig(), seed=s).snapshot, size) for s in range(3)]


@cache
def clip(size: str | tuple[int, int]) -> list[ffx.Snapshot]:
    """A loop in which the camera moves to and fro in a simulated room. Its lens holds still."""
    rig = sim.make_rig(SIZES["usual"], focal=700, baseline=(0.1, 0, 0), tof_scale=1 / 6)
    motion = sim.Motion(velocity=(0.005, 0, 0.003), spin=(0, 0.003, 0))
    forwards = [_resized(t.snapshot, size) for t in sim.film(sim.room(), rig, 4, camera=motion)]
    return forwards + forwards[2:0:-1]


def camera(width: int, height: int) -> ffx.Camera:
    return ffx.Camera(
        (width, height), pinhole(0.8 * width, 0.8 * width, (width - 1) / 2, (height - 1) / 2)
    )


def photos(work: Path) -> Path:
    if not (work / "photos/transforms.json").exists():
        sim.photograph(sim.room(), sim.sweep(camera(504, 378), 2.2, 0.4, 16), work / "photos")
    return work / "photos"


@cache
def fitter(work: Path, device: torch.device) -> nerf.Fitter:
    """At the end of a short fit."""
    result = nerf.Fitter(
        photos(work), work / f"fit-{device.type}", nerf.FitOptions(steps=512), device
    )
    for _ in result.run():
        pass
    result.trainer.round(0.9)
    return result


def _contiguous_copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


class _Recorder(TorchDispatchMode):
    """Keeps a copy of the arguments of each op's largest call."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: dict[str, tuple[int, tuple]] = {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func.namespace == "ffx":
            name, size = func.overloadpacket.__name__, bytes_in((args, result))
            if name == "convolve":
                name += " {0}×{0}".format(args[1].shape[3])
            if size > self.calls.get(name, (0,))[0]:
                self.calls[name] = size, tree_map_only(torch.Tensor, _contiguous_copy, args)
        return result


def bytes_in(values: object) -> int:
    return sum(leaf.nbytes for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor))


def largest_calls(work: Callable[[], object]) -> dict[str, tuple]:
    """The arguments of the largest call that some work makes of each op."""
    with _Recorder() as recorder:
        work()
    return {name: arguments for name, (_, arguments) in recorder.calls.items()}


def run_backward(result: torch.Tensor) -> None:
    """Runs the backward pass, so that the gradient ops are called too."""
    result.backward(torch.randn_like(result))


def fusion(bench: Bench) -> None:
    """The baseline shrinks as the image grows, so that the disparities stay the same."""
    (width, height), scale = SIZES[bench.size], bench.scale
    rig = sim.make_rig((width, height), width, (0.12 / scale, 0, 0))
    atlas = sim.Atlas.generate(8, device=bench.device)
    snapshot = sim.capture(
        sim.clutter(rig.main, 1.2, 4, np.random.default_rng(0), atlas), rig
    ).snapshot
    for model in (Planar, Lite):
        fuser = ffx.Fuser(snapshot.rig, bench.device, model(most_pixels=10**8))
        # The second frame is steadied with the first, and the third holds its calibration.
        for _ in range(3):
            result = fuser(snapshot.main, snapshot.wide, snapshot.tof)
    # Only a frame of over two megapixels needs this op, so it is called at every size here.
    samples = result.depth[::3, ::3]
    ops.spread_correction(
        result.depth, result.confidence, samples, samples / samples, 0 * samples, stride=3
    )


def networks(bench: Bench) -> None:
    """At the sizes of RAFT-Stereo's volume, `lite`'s half-size stage and the recipes' crops."""
    random, (height, width) = bench.random, bench.sides(128, 192)
    columns = (
        torch.arange(width, device=bench.device) - 6 * random(1, 1, height, width).detach().abs()
    )
    # The volume's rows stay as long, so that it too grows with the pixels.
    features = random(1, 256, height, width), random(1, 256, height, min(width, 192))
    count = height * width // 2
    points = torch.rand(1, count, 3, device=bench.device) * columns.new_tensor([height, width, 192])
    run_backward(ops.CorrelationPyramid(*features, 4, points, random(1, count))(columns % 192))
    run_backward(ops.convex_upsample(random(1, 1, height, width), random(1, 144, height, width)))

    half = bench.sides(249, 393)
    columns = torch.arange(half[1], device=bench.device) - 9 * random(1, 24, *half).detach().abs()
    run_backward(ops.correlate_at(random(1, 16, *half), random(1, 16, *half), columns))
    sources = [n for k in range(24) for n in (k % 5, k // 5 - 2, k % 5 - 2)]
    logits = ops.affinity(random(1, 8, *half), random(1, 5, *half), sources)
    run_backward(ops.choose(columns, logits, tolerance=1.0)[0])
    # The pipeline has these within fused ops.
    ops.unlikeness(random(1, 12, *half).detach())
    ops.occlusion(columns, random(1, 1, *half).detach(), columns.new_ones(1))
    grey, xy = 255 * torch.rand_like(columns[0, 0]), min(half) * random(2000, 2).detach().sigmoid()
    ops.track_patches(grey, grey, xy, xy + 1)
    run_backward(ops.scan_columns(random(1, 20, *half), random(1, 2, *half).sigmoid()))

    views = torch.rand(3, 1, 3, *SIZES[bench.size][::-1], device=bench.device)
    run_backward(ops.triplet_error(*views, 20 + random(1, 1, *views.shape[3:]), use_left=True)[0])
    quarter = bench.sides(48, 96)
    run_backward(
        ops.group_correlation_volume(
            random(1, 160, *quarter), random(1, 160, *quarter), disparities=32, groups=40
        )
    )
    run_backward(
        ops.convolve([random(1, 32, *half)], random(32, 32, 3, 3), None, None, 1, 1, 1, False, True)
    )
    with torch.no_grad():
        left = torch.randint(
            256, (*bench.sides(256, 384), 3), dtype=torch.uint8, device=bench.device
        )
        for model in (PsmNet(PsmNetwork().eval()), Raft(RaftNetwork(Layout()).eval(), iters=1)):
            model(Pair(left, left, (0, 63)))


def radiance_field(bench: Bench) -> None:
    """One training step's ops on a briefly fitted NeRF, and then one rendered frame."""
    fit, (width, height) = fitter(bench.work, bench.device), bench.sides(160, 120)
    trainer, field = fit.trainer, fit.trainer.field
    triples = math.ceil(trainer.triples * bench.scale**2)
    generator = torch.Generator(bench.device).manual_seed(0)
    rays = trainer.sampler.draw(triples, generator)[0].flatten(0, 1)
    totals, points, features = field.trace(rays, trainer.march)
    (grad,) = torch.autograd.grad(totals, features, torch.randn_like(totals))
    ops.step_table(
        field.table.clone(),
        trainer.squares.clone(),
        points,
        field.resolutions,
        grad,
        rate=0.01,
        memory=0.95,
        decay=0.1,
    )
    encode = partial(ops.hash_encode, resolutions=field.resolutions)
    run_backward(encode(points.clone().requires_grad_(), field.table.clone().requires_grad_()))
    fit.nerf.render(camera(width, height), fineness=1)
