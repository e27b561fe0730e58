"""How a stream records CUDA graphs, against a stand-in for `torch.cuda`."""

import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch

from ffx import ops
from ffx.fusion import stream
from ffx.ops import graph as graphs

GPU = torch.device("cuda", 1)


class FakeCuda:
    """Keeps the current device and stream, and holds callers to PyTorch's rules for capture."""

    def __init__(self):
        self.streams, self.graphs = [], []
        self.current_device, self.current, self.capturing = torch.device("cuda", 0), None, False

    def install(self, monkeypatch):
        cuda = self

        class Stream:
            def __init__(self, device):
                self.device = device
                cuda.streams.append(self)

            def wait_stream(self, other):
                pass

        class CUDAGraph:
            stream = None

            def reset(self):
                self.stream = None

        monkeypatch.setattr(torch.cuda, "Stream", Stream)
        monkeypatch.setattr(torch.cuda, "CUDAGraph", CUDAGraph)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda _: self.current)
        for name in ("device", "stream", "graph"):
            monkeypatch.setattr(torch.cuda, name, getattr(self, name))
        monkeypatch.setattr(graphs, "_idle_streams", defaultdict(list))
        return self

    @contextmanager
    def _setting(self, name, value):
        before = getattr(self, name)
        setattr(self, name, value)
        try:
            yield
        finally:
            setattr(self, name, before)

    def device(self, device):
        return self._setting("current_device", device)

    def stream(self, side):
        assert side.device == self.current_device, "this opens a context on another GPU"
        return self._setting("current", side)

    @contextmanager
    def graph(self, graph, stream, capture_error_mode):
        assert not self.capturing, "two captures at once"
        assert all(other.stream is not stream for other in self.graphs), "a shared workspace"
        self.graphs.append(graph)
        before, self.current, graph.stream = self.current, stream, stream
        with self._setting("capturing", True):
            yield
        self.current = before  # as in PyTorch, not after a failure


@pytest.fixture
def fake_cuda(monkeypatch):
    return FakeCuda().install(monkeypatch)


def test_captures_reuse_the_streams_of_graphs_that_are_gone(fake_cuda):
    kept = graphs._capture(lambda: "kept", GPU)
    for _ in range(40):
        graphs._capture(lambda: None, GPU)
    assert len(fake_cuda.streams) == 2
    assert kept[0] == "kept"
    graphs._capture(lambda: None, torch.device("cuda", 2))
    assert fake_cuda.streams[-1].device.index == 2


def test_threads_capture_one_at_a_time(fake_cuda):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: graphs._capture(lambda: time.sleep(0.01), GPU), range(4)))
    assert len(fake_cuda.graphs) == 4


def test_a_failed_capture_leaves_the_callers_stream_current(fake_cuda):
    with pytest.raises(ZeroDivisionError):
        graphs._capture(lambda: 1 / (not fake_cuda.capturing), GPU)
    assert fake_cuda.current is None


@pytest.fixture
def captured(monkeypatch):
    """Makes CPU streams capture. Lists whether autocast's cache was on during each capture."""
    caching = []

    def capture(call, _):
        caching.append(torch.is_autocast_cache_enabled())
        return call(), lambda: None

    for module in (stream, graphs):
        monkeypatch.setattr(module, "reading_waits", lambda _: True)
    monkeypatch.setattr(graphs, "_capture", capture)
    return caching


def run_frames(frames):
    """The result of the third frame of a stream, which is late enough to come from a graph."""
    return [frames(lambda x, *_: x @ x, torch.eye(2), None, None)[0] for _ in range(3)][-1]


def test_the_reference_backend_is_not_captured(captured):
    frames = stream.Stream(wait=True, capturable=True)
    with ops.use_backend("reference"):
        run_frames(frames)
    assert not captured
    run_frames(frames)
    assert len(captured) == 1


def test_a_graph_follows_the_callers_modes_and_keeps_no_cached_cast(captured):
    frames = stream.Stream(wait=True, capturable=True)
    with torch.autocast("cpu"):
        assert run_frames(frames).dtype == torch.bfloat16
    with torch.inference_mode():
        assert run_frames(frames).dtype == torch.float32
    assert not run_frames(frames).is_inference()
    assert captured == [False] * 3
