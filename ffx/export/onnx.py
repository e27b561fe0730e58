"""A stereo model, or a fixed rig's whole path, as an ONNX graph made of the ops' references."""

import copy
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ffx.core.files import PathLike, replacing
from ffx.core.inputs import check_size
from ffx.export.rigs import RigPath
from ffx.geometry import Rig
from ffx.image.filters import median_refiner
from ffx.models import Lite, Pair, Planar, Raft, Sgm, StereoModel

#: The largest image and disparity, in pixels. Full HD fits. The reference ops store whole cost
#: volumes, so these round values bound their memory.
MAX_PIXELS, _MAX_DISPARITY = 2_200_000, 1024
#: By default SGM searches a fifth of the width, and at least this many disparities.
_WIDTH_PER_DISPARITY, _MIN_DEFAULT_DISPARITIES = 5, 128
#: onnxruntime must be within so many pixels of ffx, on this share of the image. Not all pixels can
#: agree, since rounding makes a few choose another candidate. Both are round values.
_TOLERANCE, _MIN_AGREEING_SHARE = 0.1, 0.98
#: For depth, that tolerance is this share of it.
_DEPTH_TOLERANCE = 0.005
#: The test pair's two disparities as shares of the range, and the size of its noise in pixels.
_TEST_DISPARITY_SHARES, _TEST_GRAIN = (0.1, 0.3), 3
#: onnxruntime's severity level for errors, which silences its warnings.
_LOG_ERRORS_ONLY = 3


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
        model: A `Planar`, a `Lite`, an `Sgm` or a `Raft`.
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
    model, disparity_range = _exportable(model), disparity_range or default_range(size[0])
    _check_limits(size, disparity_range)

    def match(left: Tensor, right: Tensor) -> tuple[Tensor, ...]:
        return tuple(model(Pair(left, right, disparity_range)))

    left, right = _test_pair(size, disparity_range)
    return _write(match, {"left": left, "right": right}, "disparity", path, _TOLERANCE, 0)


def export_rig(
    model: StereoModel, path: PathLike, rig: Rig, depth_range: tuple[float, float] = (0.5, 10)
) -> float:
    """Writes a fixed rig's whole path as an ONNX graph: rectification, ToF, matching and depth.

    The graph takes the images `main` and `wide`, (H, W, 3) uint8 RGB. If the rig has a ToF camera,
    it also takes `tof`, (h, w) float32, which is z in metres, and 0 where unknown. It returns
    `depth` in metres and `confidence`, both float32 on main's pixels. It is written only if
    onnxruntime and ffx agree on a simulated room.

    Args:
        model: As for `export_onnx`.
        path: The file to write.
        rig: Its main camera must not float, and may have at most 2.2 megapixels.
        depth_range: The nearest and the furthest depth to find, in metres.

    Returns:
        The mean absolute difference between onnxruntime's depth and ffx's, in metres.

    Raises:
        ValueError: As for `export_onnx`, or if the rig or the depths are unsuitable.
        ImportError: If the extra `onnx` is not installed.

    Examples:
        >>> from ffx import sim
        >>> from ffx.export import export_rig
        >>> from ffx.models import Sgm
        >>> export_rig(Sgm(), "rig.onnx", sim.make_rig((160, 120), focal=150))
        Traceback (most recent call last):
        ValueError: the rig's main camera floats, and online calibration cannot be exported...
    """
    _check_limits(rig.camera("main").size, (0, 0))
    function = RigPath(rig, _exportable(model), depth_range)
    if function.disparity_range[1] > _MAX_DISPARITY:
        nearest = function.layout.focal_baseline / _MAX_DISPARITY
        raise ValueError(
            f"this rig's nearest depth must be at least {nearest:.3g} m, got {depth_range[0]}"
        )
    return _write(function, function.test_inputs(), "depth", path, 0, _DEPTH_TOLERANCE)


def _exportable(model: StereoModel) -> StereoModel:
    if not isinstance(model, Planar | Lite | Sgm | Raft):
        raise ValueError("only the models planar, lite, sgm and raft can be exported")
    if isinstance(model, Planar):
        # The learned enlargement sorts more tiles than TensorRT can.
        model = copy.copy(model)
        model.edge_refiner = median_refiner
    return model


def _check_limits(size: tuple[int, int], disparity_range: tuple[float, float]) -> None:
    check_size("size", *size)
    if size[0] * size[1] > MAX_PIXELS:
        raise ValueError(f"size is {size[0]}×{size[1]}; export's limit is {MAX_PIXELS:,} pixels")
    if not -_MAX_DISPARITY <= disparity_range[0] <= disparity_range[1] <= _MAX_DISPARITY:
        raise ValueError(
            f"the disparity range must lie within ±{_MAX_DISPARITY}, got {disparity_range}"
        )


def _write(
    function: Callable[..., tuple[Tensor, ...]],
    inputs: dict[str, Tensor],
    output: str,
    path: PathLike,
    absolute: float,
    relative: float,
) -> float:
    """Traces a function, tests its first output within these tolerances, and writes the graph."""
    if not all(map(find_spec, ("onnx", "onnxruntime"))):
        raise ImportError("export needs more packages: install ffx with the extra 'onnx'")
    import onnxruntime

    from ffx.export.tracing import trace

    data = trace(function, inputs, [output, "confidence"]).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _LOG_ERRORS_ONLY
    # For one run, optimising the graph and keeping its buffers cost more than they save.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = options.enable_mem_pattern = options.enable_mem_reuse = False
    # In the order of the nodes, fewer volumes are alive at once.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])
    (found,) = session.run([output], {name: tensor.numpy() for name, tensor in inputs.items()})
    del session
    with torch.no_grad():
        exported, expected = torch.from_numpy(found), function(*inputs.values())[0]
    agreeing = float(exported.isclose(expected, relative, absolute, equal_nan=True).float().mean())
    if agreeing < _MIN_AGREEING_SHARE:
        raise ValueError(
            f"onnxruntime agrees with ffx on only {agreeing:.0%} of pixels; nothing was written"
        )
    with replacing(Path(path)) as file:
        file.write(data)
    return float((exported - expected).abs().nanmean())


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
