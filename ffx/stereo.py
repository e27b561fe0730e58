"""Plain stereo on a rectified pair."""

import torch
from torch import Tensor

from ffx import ops
from ffx.files import PathLike
from ffx.geometry import Rig
from ffx.guided import Guide
from ffx.inputs import Array, Device, as_image
from ffx.models import Match, Pair, StereoModel, load_model


def match_stereo(
    left: Array,
    right: Array,
    *,
    model: str | StereoModel | None = None,
    weights: PathLike | None = None,
    disparity_range: tuple[float, float] | None = None,
    device: Device | None = None,
) -> Match:
    """Dense disparity and confidence for a rectified pair, on the left image's pixels.

    For cameras that are not rectified, give `Fuser` a rig of the two.

    Args:
        disparity_range: the least and greatest disparity; found from the images if left out.
        device: where to work and leave the result; by default where `left` is.
    """
    left = as_image("left", left, None if device is None else ops.resolve_device(device))
    right = as_image("right", right, left.device)
    height, width = left.shape[:2]
    if right.shape[:2] != (height, width):
        raise ValueError(
            f"left is {width}×{height} and right is {right.shape[1]}×{right.shape[0]}; "
            "images of different sizes need a calibration"
        )
    if disparity_range and not -width <= disparity_range[0] <= disparity_range[1] <= width:
        raise ValueError(
            f"disparity_range must be (least, greatest) within ±{width}, got {disparity_range}"
        )
    return load_model(model, weights)(Pair(Guide(left), Guide(right), disparity_range))


def disparity_of(depth: Tensor, rig: Rig) -> Tensor:
    """x in main less x in wide, in the cameras' own pixels, for a depth map on main's."""
    main, wide = rig.camera("main"), rig.camera("wide")
    columns = torch.arange(main.size[0], device=depth.device)
    return columns - wide.project(wide.points_from(main, main.points(depth)))[..., 0]
