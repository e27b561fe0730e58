"""An ONNX file as a network. Its inputs' shapes and types say how it takes the images."""

import re
import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ffx.core.files import PathLike, check_file, naming
from ffx.core.inputs import check_size

#: The limit of protocol buffers. A larger network keeps its weights in a file beside the graph.
_MAX_FILE_BYTES = 2**31
#: onnxruntime's severity level for fatal errors. It raises the others too, so they need no log.
_LOG_FATAL_ONLY = 4
_TYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
    "tensor(uint8)": np.uint8,
}
#: An input holds one grey or colour image, or both images stacked along the channels.
_CHANNEL_COUNTS = 1, 3, 2, 6
_LEFT, _RIGHT = (re.compile(f"{side}|(^|_){side[0]}($|_)", re.I) for side in ("left", "right"))


class _Input(NamedTuple):
    """An input of the graph that takes images.

    Attributes:
        batch: the length of its batch axis, or None if it has no such axis.
        size: (width, height), or None if they are dynamic.
    """

    name: str
    dtype: type
    batch: int | None
    channels: int
    channels_last: bool
    size: tuple[int, int] | None

    @classmethod
    def describe(cls, node: Any) -> "_Input":
        shape = [side if isinstance(side, int) and side > 0 else None for side in node.shape]
        # A graph may leave out even the number of axes.
        shape = shape if shape or node.type != "tensor(float)" else [None] * 4
        if len(shape) not in (3, 4) or node.type not in _TYPES:
            raise ValueError(
                f"its input {node.name!r}, a {node.type} of shape {node.shape}, is not an image. "
                "Export the network again with that input as a constant"
            )
        channels_last = shape[-3] not in _CHANNEL_COUNTS and shape[-1] in _CHANNEL_COUNTS
        channels, height, width = (shape[-1], *shape[-3:-1]) if channels_last else shape[-3:]
        size = (width, height) if width and height else None
        if size:
            check_size(f"its input {node.name!r}", *size)
        batch = (shape[0] or 1) if len(shape) == 4 else None
        return cls(node.name, _TYPES[node.type], batch, channels or 3, channels_last, size)

    def array(self, image: Tensor) -> np.ndarray:
        """An image (C, H, W) in this input's layout and type."""
        image = image.permute(1, 2, 0) if self.channels_last else image
        image = image.expand(self.batch, *image.shape) if self.batch else image
        image = image.round() if self.dtype is np.uint8 else image
        return np.ascontiguousarray(image.cpu().numpy(), self.dtype)


class OnnxNetwork:
    """A graph that takes two images, or one input with both, or CREStereo's four.

    CREStereo's "combined" graphs take the pair at half its size, and then at its full size.
    """

    def __init__(self, path: PathLike) -> None:
        self._path, self.name = check_file(path, _MAX_FILE_BYTES), str(path)
        with naming(path):
            self._sessions = {torch.device("cpu"): self._open(["CPUExecutionProvider"])}
            nodes = self._sessions[torch.device("cpu")].get_inputs()
            self._inputs = _in_order([_Input.describe(node) for node in nodes])
        last = self._inputs[-1]
        self.channels = last.channels // 2 if len(self._inputs) == 1 else last.channels
        self.size, self.takes_bytes = last.size, last.dtype is np.uint8

    def __call__(self, images: Tensor) -> dict[str, np.ndarray]:
        parts = [images.flatten(0, 1)] if len(self._inputs) == 1 else [*images]
        if len(self._inputs) == 4:
            width, height = self._inputs[0].size or (images.shape[3] // 2, images.shape[2] // 2)
            parts[:0] = functional.interpolate(images, (height, width), mode="bilinear")
        feed = {own.name: own.array(part) for own, part in zip(self._inputs, parts, strict=True)}
        session = self._session(images.device)
        names = [node.name for node in session.get_outputs()]
        return dict(zip(names, session.run(names, feed), strict=True))

    def _session(self, device: torch.device) -> Any:
        if device not in self._sessions:
            if "CUDAExecutionProvider" in _onnxruntime().get_available_providers():
                cuda = "CUDAExecutionProvider", {"device_id": device.index}
                self._sessions[device] = self._open([cuda, "CPUExecutionProvider"])
            else:
                message = f"{self.name} runs on the CPU; for the GPU, install onnxruntime-gpu"
                warnings.warn(message, stacklevel=2)
                self._sessions[device] = self._sessions[torch.device("cpu")]
        return self._sessions[device]

    def _open(self, providers: list[Any]) -> Any:
        onnxruntime = _onnxruntime()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _LOG_FATAL_ONLY
        options.intra_op_num_threads = torch.get_num_threads()
        # Threads that spin after the network has run would slow the stages that follow it.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            return onnxruntime.InferenceSession(str(self._path), options, providers)
        except Exception as error:  # onnxruntime's errors have no common class
            with self._path.open("rb") as file:
                if file.read(24) == b"version https://git-lfs.":
                    raise ValueError(
                        "a Git LFS pointer, not the network; run `git lfs pull`"
                    ) from None
            raise ValueError(f"not an ONNX graph that onnxruntime can load: {error}") from None


def _onnxruntime() -> Any:
    try:
        import onnxruntime
    except ImportError:
        raise ImportError(
            "an ONNX file needs onnxruntime: install ffx with the extra 'onnx'"
        ) from None
    return onnxruntime


def _in_order(inputs: list[_Input]) -> list[_Input]:
    """Puts smaller images first, and left before right. Without such names, the order stays."""
    channels = {own.channels for own in inputs}
    allowed = {1: ({2}, {6}), 2: ({1}, {3}), 4: ({1}, {3})}.get(len(inputs), ())
    if channels not in allowed:
        listed = ", ".join(f"{own.name!r} with {own.channels} channels" for own in inputs)
        raise ValueError(
            f"its inputs are {listed or 'none'}. A stereo network takes two images of 1 or 3 "
            "channels, or one input with both images' 2 or 6"
        )
    if len(inputs) == 2 and inputs[0].size != inputs[1].size:
        raise ValueError(f"its two inputs differ in size: {inputs[0].size} and {inputs[1].size}")

    def rank(own: _Input) -> tuple[tuple[int, int], bool, bool]:
        is_right = bool(_RIGHT.search(own.name)) and not _LEFT.search(own.name)
        return own.size or (0, 0), not own.name.startswith("init"), is_right

    return sorted(inputs, key=rank)
