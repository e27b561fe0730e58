"""Times the Python API, against the same code on the reference ops and against other libraries."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from tempfile import mkdtemp

import cv2
import numpy as np
import peers
import torch
import workloads
from timing import Call, Row, on_reference, peak_mb, race
from workloads import SIZES, Bench

import ffx
from ffx import labels, ops, sim
from ffx.export import export_rig
from ffx.export.rigs import RigPath
from ffx.image.pyramid import ImagePyramid
from ffx.models import CfNet, Pair, Planar, PsmNet, Raft, Sgm
from ffx.models.raft.network import Layout, RaftNetwork
from ffx.models.volumes.cfnet import CfNetwork
from ffx.models.volumes.psmnet import PsmNetwork
from ffx.training import Recipe, Trainer

RAFT = "RAFT-Stereo in plain PyTorch"
#: By each job's name: a function that sets up the calls to time, and the sizes to run it at. A
#: call of None under "eager" leaves out the run on the reference ops.
JOBS: dict[str, tuple[Callable[[Bench], dict[str, Call]], tuple[str, ...]]] = {}


def job(name: str, *sizes: str) -> Callable:
    """A decorator that registers a job, by default at every size."""

    def register(make: Callable) -> Callable:
        JOBS[name] = make, sizes or tuple(SIZES)
        return make

    return register


def pipeline_rows(bench: Bench, wanted) -> Iterator[Row]:
    """Times each job whose name `wanted` accepts, and checks its result against the reference."""
    for name, (unseeded, sizes) in JOBS.items():
        make = partial(_seeded, unseeded)
        if bench.size not in sizes or not wanted(name):
            continue
        contenders = make(bench)
        memory = peak_mb(partial(_call_twice, contenders["ffx"]), bench.device)
        row = Row("python", name, bench.size, {}, memory)
        # On two cores, the references take minutes at the large size.
        if "eager" not in contenders and (bench.size != "large" or bench.device.type == "cuda"):
            twin = make(bench)["ffx"]
            contenders["eager"] = partial(on_reference, twin)
            if isinstance(actual := make(bench)["ffx"](), torch.Tensor):
                expected = contenders["eager"]()
                differs = ~actual.float().isclose(expected.float(), 0.01, 1e-3, equal_nan=True)
                row.error = float(differs.float().mean())
        row.ms = race(
            {k: call for k, call in contenders.items() if call}, 4 * bench.seconds, bench.device
        )
        yield row


def _call_twice(call: Call) -> object:
    """A stream's second frame differs from its first, so its peak memory needs both."""
    results = [call(), call()]
    return results[-1]


def _seeded(make: Callable, bench: Bench) -> dict[str, Call]:
    torch.manual_seed(0)
    return make(bench)


def pair(bench: Bench) -> tuple[list[np.ndarray], list[torch.Tensor], int]:
    """Grey images, as arrays and as tensors, and the disparities to search."""
    scene = workloads.motorcycle(bench.size)
    greys = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (scene.left, scene.right)]
    count = max(round(2 * bench.scale), 1) * 64
    return greys, [torch.from_numpy(grey).to(bench.device) for grey in greys], count


def frames(
    bench: Bench, size=None, source=workloads.snapshots
) -> tuple[ffx.Rig, Iterator[list[torch.Tensor]]]:
    """A rig, and an endless stream of its main, wide and ToF frames."""
    snapshots = source(size or bench.size)
    parts = [[t.to(bench.device) for t in (s.main, s.wide, s.tof)] for s in snapshots]
    return snapshots[0].rig, itertools.cycle(parts)


def raft(bench: Bench) -> Call:
    """Its time does not depend on its weights, so they are random."""
    model = Raft(RaftNetwork(Layout()).eval())
    images = [ImagePyramid(image[..., None]) for image in pair(bench)[1]]
    return lambda: model(Pair(*images)).disparity


def streamed(model: str, bench: Bench, size=None, first: bool = False, wide: bool = True) -> Call:
    """A call that fuses the next frame of a jumping lens, or with `first` starts a new stream."""
    rig, stream = frames(bench, size)
    fuser = ffx.Fuser(rig, bench.device, model, temporal=False)

    def fuse() -> torch.Tensor:
        if first:
            fuser.reset()
        main, other, tof = next(stream)
        return fuser(main, other if wide else None, tof).depth

    return fuse


def filmed(model: str, bench: Bench, size=None) -> Call:
    """A call that fuses a video's next frame with `Fuser`'s defaults, once it has a key frame."""
    rig, stream = frames(bench, size, workloads.clip)
    fuser = ffx.Fuser(rig, bench.device, model)
    for _ in range(3):
        fuser(*next(stream))
    return lambda: fuser(*next(stream)).depth


def sgbm_peers(bench: Bench) -> dict[str, Call]:
    """At the large size, the mode HH would need too much memory."""
    greys, _, count = pair(bench)
    modes = ("3WAY",) if bench.size == "large" else ("HH", "3WAY")
    return {f"SGBM {mode}": partial(peers.sgbm(mode, count).compute, *greys) for mode in modes}


@job("Frame of a jumping lens, `planar`")
def _(bench):
    peer = {RAFT: partial(on_reference, raft(bench))} if bench.size != "large" else {}
    return {"ffx": streamed("planar", bench)} | peer


job("Frame of a jumping lens, `sgm`")(lambda bench: {"ffx": streamed("sgm", bench)})
for _model in ("planar", "lite", "sgm"):
    job(f"Video frame, `{_model}`")(
        lambda b, m=_model: {"ffx": filmed(m, b), "eager": None} | sgbm_peers(b)
    )
    job(f"First frame, `{_model}`", "usual")(
        lambda b, m=_model: {"ffx": streamed(m, b, first=True), "eager": None}
    )
    for _size in ((1221, 819), (4232, 2838)):
        job("Video frame of {}×{}, `{}`".format(*_size, _model), "usual")(
            lambda b, m=_model, size=_size: {"ffx": filmed(m, b, size), "eager": None}
        )
for _model in ("planar", "sgm"):
    job(f"ToF without the wide image, `{_model}`")(
        lambda b, m=_model: {"ffx": streamed(m, b, wide=False), "eager": None}
    )


@job("A fixed rig's frame of `planar`, without checks", "small", "usual")
def _(bench):
    import onnxruntime

    rig = workloads.clip(bench.size)[0].rig
    rig, model, file = (
        replace(rig, main=replace(rig.main, floating=False)),
        Planar(),
        bench.work / "rig.onnx",
    )
    export_rig(model, file, rig, (1, 10))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session, path = onnxruntime.InferenceSession(file, options), RigPath(rig, model, (1, 10))
    inputs = path.test_inputs()
    arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
    exported = partial(session.run, None, arrays)
    return {"ffx": partial(path, **inputs), "eager": None, "its graph in ONNX Runtime": exported}


@job("`decode_tof`")
def _(bench):
    size = bench.sides(240, 180)
    rig = sim.make_rig(size, 0.8 * size[0], tof_scale=1)
    distance = sim.room().render(rig.tof)[1]
    raw = sim.raw_samples(rig.tof_sensor, distance, distance, sim.TofExposure(), torch.Generator())
    raw = raw.to(bench.device)
    return {"ffx": lambda: ffx.decode_tof(raw, rig).distance}


@job("`calibrate`")
def _(bench):
    rig, stream = frames(bench)
    main, wide, tof = next(stream)
    return {"ffx": partial(ffx.calibrate, rig, main, wide, ffx.decode_tof(tof, rig))}


@job("Rectify an RGB image")
def _(bench):
    rig = sim.make_rig(SIZES[bench.size], SIZES[bench.size][0], (0.1, 0.002, 0.001), wide_scale=1)
    view, image = (
        ffx.Rectification.between(rig.wide, rig.main).main,
        workloads.motorcycle(bench.size).left,
    )
    own = partial(view.sample, torch.from_numpy(image).to(bench.device))
    return {"ffx": own, "OpenCV map + remap": partial(peers.rectify, image, view)}


def matching(model, mode: str | None, bench: Bench) -> dict[str, Call]:
    """`match_stereo` with a model, and OpenCV's SGBM in this mode if its memory allows."""
    greys, tensors, count = pair(bench)
    match = partial(ffx.match_stereo, *tensors, model=model, disparity_range=(0, count - 1))
    fits = mode == "3WAY" or (mode and bench.size != "large")
    peer = {f"SGBM {mode}": partial(peers.sgbm(mode, count).compute, *greys)} if fits else {}
    return {"ffx": lambda: match().disparity} | peer


job("`match_stereo`, `sgm` with 4 paths")(partial(matching, Sgm(4), "3WAY"))
job("`match_stereo`, `sgm` with 8 paths")(partial(matching, Sgm(8), "HH"))
job("`match_stereo`, `planar`")(partial(matching, "planar", None))
job("`match_stereo`, `raft`", "small")(lambda bench: {"ffx": raft(bench)})
for _name, _wrapper, _network in (("psmnet", PsmNet, PsmNetwork), ("cfnet", CfNet, CfNetwork)):

    @job(f"`match_stereo`, `{_name}`", "small")
    def _(bench, wrapper=_wrapper, network=_network):
        left, right = (image[..., None] for image in pair(bench)[1])
        return {"ffx": partial(wrapper(network().eval()), Pair(left, right))}


@job("Correlation pyramid and 32 lookups", "small", "usual")
def _(bench):
    height, width = bench.sides(128, 192)
    features = bench.random(2, 1, 256, height, width).detach()
    columns = torch.arange(width, device=bench.device) - 24 * torch.rand_like(features[0, :, :1])

    def looked_up(build: Callable) -> torch.Tensor:
        look_up = build()
        for _ in range(32):
            samples = look_up(columns)
        return samples

    return {
        "ffx": partial(looked_up, partial(ops.CorrelationPyramid, *features)),
        "einsum and grid_sample": partial(
            looked_up, lambda: partial(peers.pyramid_lookup, peers.correlation_pyramid(*features))
        ),
    }


@job("16 steps of a NeRF fit", "usual")
def _(bench):
    return {"ffx": partial(workloads.fitter(bench.work, bench.device).trainer.round, 0.9)}


@job("Render a NeRF")
def _(bench):
    scene = workloads.fitter(bench.work, bench.device).nerf
    camera = workloads.camera(*SIZES[bench.size])
    eager = {} if bench.size == "small" else {"eager": None}
    return {"ffx": lambda: scene.render(camera, fineness=1).depth} | eager


@job("Render a triplet and its labels")
def _(bench):
    scene = workloads.fitter(bench.work, bench.device).nerf
    camera = workloads.camera(*SIZES[bench.size])
    return {"ffx": lambda: list(labels.render_triplets(scene, camera, [0.1])), "eager": None}


@job("A training step of `lite`", "small", "usual")
def _(bench):
    crop = [side // 16 * 16 for side in bench.sides(336, 176)]
    recipe = Recipe.load(
        "lite", ["real_share=0", "examples=1", "pool=1", "textures=4", f"crop={crop}"]
    )
    steps = Trainer(recipe, mkdtemp(dir=bench.work), device=bench.device).run()
    next(steps)  # which makes the example
    return {"ffx": partial(next, steps)}
