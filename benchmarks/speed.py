"""Times ffx beside its peers, on the same threads. Needs only ffx and scikit-image."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import peers
import torch
from correlation import correlation
from timing import Row, on_reference, once, print_table, race

import ffx
from ffx import ops, sim
from ffx.models import Raft, Sgm
from ffx.models.raft.network import Layout, RaftNetwork

SCENE = sim.motorcycle()
GREY = [cv2.cvtColor(image[:497], cv2.COLOR_RGB2GRAY) for image in (SCENE.left, SCENE.right)]


def tof(device: torch.device, seconds: float) -> Iterator[Row]:
    for size in ((240, 180), (640, 480)):
        rig = sim.make_rig(size, 0.8 * size[0], tof_scale=1)
        distance = sim.room().render(rig.tof)[1]
        exposure, generator = sim.TofExposure(), torch.Generator()
        raw = sim.raw_samples(rig.tof_sensor, distance, distance, exposure, generator).to(device)
        decode = partial(ffx.decode_tof, raw, rig)
        ms = race({"ffx": decode, "reference": partial(on_reference, decode)}, seconds)
        yield Row(f"ToF, {size[0]}×{size[1]}", ms["ffx"], "PyTorch reference", ms["reference"])


def rectification(device: torch.device, seconds: float) -> Iterator[Row]:
    for size in ((1155, 866), (4000, 3000)):
        rig = sim.make_rig(size, 0.8 * size[0], (0.1, 0.002, 0.001), wide_scale=1)
        view = ffx.Rectification.between(rig.wide, rig.main).main
        image = cv2.resize(SCENE.left, size)
        sample = partial(view.sample, torch.from_numpy(image).to(device))
        opencv = {t: partial(peers.rectify, image, view, t) for t in (cv2.CV_16SC2, cv2.CV_32FC1)}
        ms = race({"ffx": sample, "reference": partial(on_reference, sample), **opencv}, seconds)
        job = f"Rectify, {size[0] * size[1] / 1e6:.0f} MP RGB"
        yield Row(job, ms["ffx"], "OpenCV map + remap", min(ms[kind] for kind in opencv))
        yield Row(job, ms["ffx"], "PyTorch reference", ms["reference"])


def matching(device: torch.device, seconds: float) -> Iterator[Row]:
    pair = [torch.from_numpy(image).to(device) for image in GREY]
    match = {
        n: partial(ffx.match_stereo, *pair, model=Sgm(n), disparity_range=(0, 127)) for n in (4, 8)
    }
    opencv = {mode: partial(peers.sgbm(mode, 128).compute, *GREY) for mode in peers.SGBM_MODES}
    ms = race(match | opencv, 3 * seconds)

    def bad(disparity: np.ndarray) -> str:
        truth = SCENE.disparity[:497]
        return f"{(abs(disparity - truth) > 2)[np.isfinite(truth)].mean():.1%}"

    for paths, mode in ((4, "3WAY"), (4, "HH4"), (8, "HH")):
        own, other = match[paths]().disparity.cpu().numpy(), peers.dense_sgbm(mode, 128, *GREY)
        note = f"bad-2 {bad(own)} against {bad(other)}"
        yield Row(f"SGM, 741×497×128, {paths} paths", ms[paths], f"SGBM {mode}", ms[mode], note)


def enlarged(snapshot: ffx.Snapshot, scale: float) -> ffx.Snapshot:
    """The same scene from larger cameras, so with disparities larger in proportion."""
    rig = snapshot.rig
    rig = replace(rig, main=rig.main.scaled(scale), wide=rig.wide.scaled(scale))
    main, wide = (
        torch.from_numpy(cv2.resize(image.numpy(), camera.size, interpolation=cv2.INTER_CUBIC))
        for image, camera in ((snapshot.main, rig.main), (snapshot.wide, rig.wide))
    )
    return ffx.Snapshot(rig, main, wide, snapshot.tof)


def command_line(snapshot: ffx.Snapshot, model: str, device: torch.device) -> str:
    """The time and peak memory of `ffx fuse`, with start-up and files."""
    # Linux's VmHWM, unlike getrusage, leaves out what this process held when it forked.
    code = (
        "import atexit, ffx.cli; atexit.register(lambda: print(open('/proc/self/status').read()));"
        "ffx.cli.main()"
    )
    with tempfile.TemporaryDirectory() as folder:
        snapshot.save(Path(folder, "in"))
        arguments = [
            "fuse",
            f"{folder}/in",
            "-o",
            f"{folder}/out",
            f"--device={device}",
            f"--model={model}",
        ]
        start = time.perf_counter()
        status = subprocess.check_output([sys.executable, "-P", "-c", code, *arguments], text=True)
        elapsed = time.perf_counter() - start
    peak = int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    return f"`ffx fuse`: {elapsed:.1f} s, {peak:.2f} GB"


def usual_snapshot() -> ffx.Snapshot:
    scene = replace(
        SCENE, left=SCENE.left[:497], right=SCENE.right[:497], disparity=SCENE.disparity[:497]
    )
    return sim.capture(scene, scene.rig()).snapshot


def from_factory(fuser: ffx.Fuser, snapshot: ffx.Snapshot) -> ffx.FusionResult:
    fuser.reset()
    return fuser(snapshot.main, snapshot.wide, snapshot.tof)


def snapshots(device: torch.device, seconds: float) -> Iterator[Row]:
    usual, models = usual_snapshot(), ("sgm", "lite")
    for snapshot in (usual, enlarged(usual, 2.3), enlarged(usual, 5.71)):
        fuse = {
            m: partial(from_factory, ffx.Fuser(snapshot.rig, device, m), snapshot) for m in models
        }
        ms = race(fuse | {"HH": partial(peers.sgbm("HH", 128).compute, *GREY)}, 2 * seconds)
        for model in models:
            job = "Snapshot, {}×{}, `{}`".format(*snapshot.rig.main.size, model)
            note = command_line(snapshot, model, device)
            yield Row(job, ms[model], "SGBM HH at 741×497", ms["HH"], note)


def networks(device: torch.device, seconds: float) -> Iterator[Row]:
    """RAFT-Stereo's time does not depend on its weights, so they are random."""
    snapshot, raft = usual_snapshot(), Raft(RaftNetwork(Layout()).eval())
    match = partial(ffx.match_stereo, *GREY, model=raft, device=device)
    if device.type != "cpu":
        match()  # on the CPU, warming up is lost in a run's length
    plain, native = (1000 * once(call) for call in (partial(on_reference, match), match))
    fuse = partial(from_factory, ffx.Fuser(snapshot.rig, device), snapshot)
    peer = "RAFT-Stereo in plain PyTorch, 32 iterations"
    yield Row("Snapshot, 741×497, `lite`", race({"lite": fuse}, seconds)["lite"], peer, plain)
    yield Row("Pair, 741×497, `raft`", native, peer, plain)


def simulator(device: torch.device, seconds: float) -> Iterator[Row]:
    camera = sim.make_rig((576, 384), 500).main
    scene = sim.clutter(camera, 1, 4, np.random.default_rng(0), sim.Atlas.generate(device=device))
    render = partial(scene.render, camera)
    ms = race({"ffx": render, "reference": partial(on_reference, render)}, seconds)
    job = f"Render {len(scene.shapes)} shapes, 576×384"
    yield Row(job, ms["ffx"], "PyTorch reference", ms["reference"])


def main() -> None:
    jobs = {
        job.__name__: job
        for job in (tof, rectification, matching, correlation, simulator, snapshots, networks)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=jobs, default=list(jobs))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--quick", action="store_true", help="fewer repeats")
    parser.add_argument("--json", type=Path, help="also write the rows here")
    options = parser.parse_args()

    device = ops.resolve_device(options.device)
    cv2.setNumThreads(torch.get_num_threads())
    print(
        f"{ops.backend_for(device)}, {torch.get_num_threads()} threads, OpenCV {cv2.__version__}\n"
    )
    rows = [row for job in options.only for row in jobs[job](device, 0.5 if options.quick else 2)]
    print_table(rows)
    if options.json:
        options.json.write_text(json.dumps([asdict(row) for row in rows], indent=1))


if __name__ == "__main__":
    main()
