import os
import sys

import pytest
import torch

from ffx import ops, sim
from ffx.cli import main

BACKENDS = ops.available_backends()


def pytest_sessionstart():
    """A run that was meant to cover a backend must not pass without it."""
    missing = set(os.environ.get("FFX_REQUIRE", "").split()) - set(BACKENDS)
    if missing:
        raise pytest.UsageError(f"FFX_REQUIRE names backends that are not available: {missing}")


def on_backend(name):
    with ops.use_backend(name):
        yield torch.device("cuda", 0) if name == "cuda" else torch.device("cpu")


@pytest.fixture(params=BACKENDS)
def device(request):
    """Runs a test on every backend, the reference too. Gives the device for its tensors."""
    yield from on_backend(request.param)


@pytest.fixture(params=[name for name in BACKENDS if name != "reference"])
def kernel_device(request):
    yield from on_backend(request.param)


@pytest.fixture(params=["cpu", *{"cuda"} & set(BACKENDS)])
def real_device(request):
    """For whole pipelines, which are too large to emulate often."""
    return torch.empty(0, device=request.param).device


@pytest.fixture(scope="session")
def room():
    return sim.capture(sim.room(), sim.make_rig((320, 240), 300, (0.12, 0, 0)))


@pytest.fixture
def folder(room, tmp_path):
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
