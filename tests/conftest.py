"""Fixtures that the test files share: backends, simulated scenes, and the `ffx` command."""

import os
import socket
import subprocess
import sys

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_flatten, tree_leaves

from ffx import Camera, labels, nerf, ops, sim
from ffx.cli import main
from ffx.fusion import stream
from ffx.geometry.camera import pinhole
from ffx.ops import graph as graphs
from ffx.ops.memory import reusing

BACKENDS = ops.available_backends()
HOST_BACKENDS = [name for name in BACKENDS if name != "cuda"]
CUDA = pytest.param("cuda", marks=pytest.mark.gpu)


def pytest_sessionstart():
    """A run that was meant to cover a backend must not pass without it."""
    missing = set(os.environ.get("FFX_REQUIRE", "").split()) - set(BACKENDS)
    if missing:
        raise pytest.UsageError(f"FFX_REQUIRE names backends that are not available: {missing}")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and "cuda" not in BACKENDS:
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


def on_backend(name):
    with ops.use_backend(name):
        yield torch.device("cuda", 0) if name == "cuda" else torch.device("cpu")


@pytest.fixture(params=[*HOST_BACKENDS, CUDA])
def device(request):
    """Runs a test on every backend, the reference too. Gives the device for its tensors."""
    yield from on_backend(request.param)


@pytest.fixture(params=[*(name for name in HOST_BACKENDS if name != "reference"), CUDA])
def kernel_device(request):
    """Like `device`, but only the compiled backends."""
    yield from on_backend(request.param)


@pytest.fixture(params=["cpu", CUDA])
def real_device(request):
    """The CPU and the GPU, without the emulator, which is too slow for whole pipelines."""
    return torch.empty(0, device=request.param).device


@pytest.fixture
def captures(monkeypatch, real_device):
    """Lists each graph that is made. On the CPU, a trace of the ops stands in for CUDA's."""
    made, on_cuda = [], graphs._capture

    def traced(call, _):
        outputs = []

        def tensors():
            outputs.append(call())
            return [leaf for leaf in tree_leaves(outputs) if isinstance(leaf, torch.Tensor)]

        with reusing(None):
            graph = make_fx(tensors)()

        @torch.no_grad()
        def replay():
            kept = (leaf for leaf in tree_flatten(outputs)[0] if isinstance(leaf, torch.Tensor))
            for own, fresh in zip(kept, graph(), strict=True):
                own.copy_(fresh)

        return outputs[0], replay

    def capture(call, device):
        made.append(device)
        return (on_cuda if device.type == "cuda" else traced)(call, device)

    for module in (stream, graphs):
        monkeypatch.setattr(module, "reading_waits", lambda _: True)
    monkeypatch.setattr(graphs, "_capture", capture)
    return made


@pytest.fixture(scope="session")
def room():
    """A simulated capture of a textured room, with its ground truth."""
    return sim.capture(sim.room(), sim.make_rig((320, 240), 300, (0.12, 0, 0)))


@pytest.fixture(scope="session")
def walk(tmp_path_factory):
    """A folder of photos of a room, of uneven exposure, and their true cameras."""
    lens = Camera((160, 120), pinhole(140, 140, 79.5, 59.5), [0.05, 0, 0, 0])
    cameras, capture = sim.sweep(lens, 2.2, 0.45, 12), tmp_path_factory.mktemp("walk")
    sim.photograph(sim.room(grain=0.012), cameras, capture, exposure=0.1)
    return capture, cameras


@pytest.fixture(scope="session")
def fitted(walk, tmp_path_factory):
    """The folder of a short NeRF fit to `walk`."""
    run = tmp_path_factory.mktemp("runs") / "room"
    nerf.fit(walk[0], run, nerf.FitOptions(steps=192, holdout=6))
    return run


@pytest.fixture(scope="session")
def triplets(fitted, tmp_path_factory):
    """The folder of that fit's labels."""
    out = tmp_path_factory.mktemp("labels")
    labels.label_scene(fitted, out, labels.LabelOptions(baselines=(0.1, 0.15), ao_threshold=0.2))
    return out


@pytest.fixture
def small_gpu_fits(monkeypatch):
    """Shrinks a GPU's batches and hash table, for the pretend second device."""
    monkeypatch.setattr(nerf.trainer, "_GPU_BATCH_SAMPLES", 3000)
    monkeypatch.setattr(nerf.field, "_GPU_TABLE_SIZE", 2**14)


@pytest.fixture
def torchrun(tmp_path):
    """Runs the command in two processes on loopback, in `tmp_path`."""

    def run(*arguments):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            port = free.getsockname()[1]
        launch = "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"
        command = [
            sys.executable,
            *launch,
            f"--master-port={port}",
            "-m",
            "ffx",
            *map(str, arguments),
        ]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=300)

    return run


@pytest.fixture
def folder(room, tmp_path):
    """The folder of `room`'s snapshot."""
    room.snapshot.save(tmp_path / "room")
    return tmp_path / "room"


@pytest.fixture
def ffx(monkeypatch, capsys, tmp_path):
    """Runs the command in `tmp_path`, and gives its exit code, output and errors."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["ffx", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return run


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """Three rendered scenes. Later renderings have as few textures, which makes them quick."""
    assets = pytest.importorskip("ffx.rendering.assets", exc_type=ImportError)
    from ffx.rendering import render_scenes

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(assets, "GENERATED_TEXTURES", 8)
        folder = tmp_path_factory.mktemp("store")
        list(render_scenes(folder, 3, size=(96, 64)))
        yield folder
