"""`match_stereo`, and the disparity that corresponds to a calibrated rig's depth."""

import torch
from torch import Tensor

from ffx import ops
from ffx.core.files import PathLike
from ffx.core.inputs import Array, Device, as_tensor, frames_of
from ffx.geometry import Rig
from ffx.models import Match, ModelLike, Pair, StereoModel, load_model
from ffx.stereo.repair import passes_patch_check, repair_match


def match_stereo(
    left: Array,
    right: Array,
    *,
    model: ModelLike | None = None,
    weights: PathLike | None = None,
    disparity_range: tuple[float, float] | None = None,
    device: Device | None = None,
) -> Match:
    """Computes dense disparity and confidence for a rectified pair, on the left image's pixels.

    If the rows are misaligned by a smooth vertical warp, that is corrected, with an
    `UnrectifiedWarning`. Disparity is then still x_left − x_right, but only a calibration turns it
    into depth: give `Fuser` a rig of the two cameras. If one image is blank, the confidence is 0.

    Args:
        left, right: grey, RGB or RGBA images of one size: (H, W), (H, W, C) or (C, H, W). They are
            uint8, uint16, or floats from 0 to 1. Images with four axes are a batch.
        model: a model's name, an ONNX file, a `torch.nn.Module` that takes two images, or a
            `StereoModel`; by default "planar".
        weights: the named model's weights file.
        disparity_range: the minimum and maximum disparity, in pixels. It is found from the images
            if it is left out, or if most of the scene lies outside it.
        device: where to work and leave the result; by default where `left` is.

    Returns:
        Disparity in pixels and confidence from 0 to 1, both (H, W) float32, or (B, H, W).

    Raises:
        ValueError: if an argument is malformed, or the images have texture but do not match.

    Examples:
        >>> import torch
        >>> import ffx
        >>> left = torch.rand(48, 96, generator=torch.Generator().manual_seed(0))
        >>> disparity, confidence = ffx.match_stereo(left, left.roll(-5, 1))
        >>> round(float(disparity.median()))
        5
    """
    left = as_tensor("left", left, None if device is None else ops.resolve_device(device))
    right, matcher = as_tensor("right", right, left.device), load_model(model, weights)
    if left.ndim != 4:
        return _match(left, right, matcher, disparity_range)
    pairs = zip(frames_of("left", left), frames_of("right", right, len(left)), strict=True)
    matches = [_match(*pair, matcher, disparity_range) for pair in pairs]
    disparities, confidences = zip(*matches, strict=True)
    return Match(torch.stack(disparities), torch.stack(confidences))


def _match(
    left: Tensor, right: Tensor, model: StereoModel, disparity_range: tuple[float, float] | None
) -> Match:
    pair = Pair(left, right, disparity_range)
    width = pair.width
    if disparity_range and not -width <= disparity_range[0] <= disparity_range[1] <= width:
        raise ValueError(
            f"disparity_range must be (min, max) within ±{width}, got {disparity_range}"
        )
    match = model(pair)
    return match if passes_patch_check(pair, match) else repair_match(pair, model, match)


def disparity_from_depth(depth: Tensor, rig: Rig) -> Tensor:
    """(H, W): x_main − x_wide in the cameras' own pixels, for main's depth (H, W) in metres."""
    main, wide = rig.camera("main"), rig.camera("wide")
    columns = torch.arange(main.size[0], device=depth.device)
    return columns - wide.project(wide.points_from(main, main.points(depth)))[..., 0]
