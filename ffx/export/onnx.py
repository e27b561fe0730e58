"""A stereo model as an ONNX graph, made of the ops' PyTorch references."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ffx.core.files import PathLike, replacing
from ffx.core.inputs import check_size
from ffx.models import Lite, Pair, Planar, Raft, StereoModel

#: The largest image and disparity, in pixels. Full HD fits. The reference ops store whole cost
#: volumes, so these round values bound their memory.
MAX_PIXELS, _MAX_DISPARITY = 2_200_000, 1024
#: By default SGM searches a fifth of the width, and at least this many disparities.
_WIDTH_PER_DISPARITY, _MIN_DEFAULT_DISPARITIES = 5, 128
#: onnxruntime must be within so many pixels of ffx, on this share of the image. Not all pixels can
#: agree, since rounding makes a few choose another candidate. Both are round values.
_TOLERANCE, _MIN_AGREEING_SHARE = 0.1, 0.98
#: The test pair's two disparities as shares of the range, and the size of its noise in pixels.
_TEST_DISPARITY_SHARES, _TEST_GRAIN = (0.1, 0.3), 3
#: onnxruntime's severity level for errors, which silences its warnings.
_LOG_ERRORS_ONLY = 3


class _Graph(nn.Module):
    """A stereo model as a module that takes and returns plain tensors, as the exporter needs."""

    def __init__(self, model: Lite | Planar | Raft, disparity_range: tuple[float, float]) -> None:
        super().__init__()
        self.model, self.disparity_range = model, disparity_range
        # As a submodule, its parameters become the graph's weights.
        self.network = model.network.on(torch.device("cpu"))

    def forward(self, left: Tensor, right: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.model(Pair(left, right, self.disparity_range)))


def default_range(width: int) -> tuple[int, int]:
    """0 to 127 pixels up to a width of 640, and beyond that the same fifth of the width."""
    count = max(width // _WIDTH_PER_DISPARITY, _MIN_DEFAULT_DISPARITIES)
    return 0, min(count, _MAX_DISPARITY) - 1


def export_onnx(
    model: StereoModel,
    path: PathLike,
    size: tuple[int, int],
    disparity_range: tuple[float, float] | None = None,
) -> float:
    """Writes a stereo model as an ONNX graph, for rectified pairs of one size.

    The graph takes `left` and `right`, (H, W, 3) uint8 RGB. It returns `disparity` in pixels and
    `confidence` from 0 to 1, both (H, W) float32. It is written only if onnxruntime and ffx agree
    on a simulated pair.

    Args:
        model: A `Lite`, a `Planar` or a `Raft`.
        path: The file to write.
        size: The images' (width, height), of at most 2.2 megapixels.
        disparity_range: The minimum and maximum disparity that SGM searches, in pixels. The
            default is from 0 to a fifth of the width, and at least to 127. `raft` needs none.

    Returns:
        The mean absolute difference between onnxruntime's disparity and ffx's, in pixels.

    Raises:
        ValueError: If the model cannot be exported, the size or the range is too large, or
            onnxruntime's result differs from ffx's.
        ImportError: If the extra `onnx` is not installed.

    Examples:
        >>> from ffx.export import export_onnx
        >>> from ffx.models import Lite
        >>> export_onnx(Lite(), "lite.onnx", (640, 480)) < 0.1  # doctest: +SKIP
        True
        >>> export_onnx(Lite(), "lite.onnx", (4000, 3000))
        Traceback (most recent call last):
        ValueError: size is 4000×3000; export's limit is 2,200,000 pixels
    """
    if not isinstance(model, Lite | Planar | Raft):
        raise ValueError("only the models lite, planar and raft can be exported")
    check_size("size", *size)
    if size[0] * size[1] > MAX_PIXELS:
        raise ValueError(f"size is {size[0]}×{size[1]}; export's limit is {MAX_PIXELS:,} pixels")
    disparity_range = disparity_range or default_range(size[0])
    if not -_MAX_DISPARITY <= disparity_range[0] <= disparity_range[1] <= _MAX_DISPARITY:
        raise ValueError(
            f"the disparity range must lie within ±{_MAX_DISPARITY}, got {disparity_range}"
        )
    if not all(map(find_spec, ("onnxscript", "onnxruntime"))):
        raise ImportError("export needs more packages: install ffx with the extra 'onnx'")
    import onnxruntime

    graph, pair = _Graph(model, disparity_range).eval(), _test_pair(size, disparity_range)
    with torch.no_grad(), _quietly():
        program = torch.onnx.export(
            graph,
            pair,
            dynamo=True,
            optimize=False,
            verbose=False,
            input_names=["left", "right"],
            output_names=["disparity", "confidence"],
        )
    assert program is not None
    data = program.model_proto.SerializeToString()

    options = onnxruntime.SessionOptions()
    options.log_severity_level = _LOG_ERRORS_ONLY
    session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])
    left, right = pair
    (exported,) = session.run(["disparity"], {"left": left.numpy(), "right": right.numpy()})
    expected, _ = graph(left, right)
    difference = abs(exported - expected.numpy())
    if (agreeing := float((difference <= _TOLERANCE).mean())) < _MIN_AGREEING_SHARE:
        raise ValueError(
            f"onnxruntime agrees with ffx on only {agreeing:.0%} of pixels; nothing was written"
        )
    with replacing(Path(path)) as file:
        file.write(data)
    return float(difference.mean())


def _test_pair(
    size: tuple[int, int], disparity_range: tuple[float, float]
) -> tuple[Tensor, Tensor]:
    """A pair of smooth noise, whose upper and lower halves have different disparities."""
    width, height = size
    shape = 1, 3, height // _TEST_GRAIN + 1, width // _TEST_GRAIN + 1
    noise = np.random.default_rng(0).random(shape, np.float32)
    left = nn.functional.interpolate(
        255 * torch.from_numpy(noise), (height, width), mode="bilinear"
    )
    left = left[0].permute(1, 2, 0).byte().contiguous()
    min_disparity, max_disparity = disparity_range
    span = min(max_disparity - min_disparity, width / 2)
    right_halves = [
        half.roll(-round(min_disparity + share * span), 1)
        for half, share in zip(left.tensor_split(2), _TEST_DISPARITY_SHARES, strict=True)
    ]
    return left, torch.cat(right_halves)


@contextmanager
def _quietly() -> Iterator[None]:
    """Silences the exporter's warnings on packages and torch internals, which change nothing."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
