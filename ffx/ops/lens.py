"""The ops that see through a lens: its rays, and resampling to and from its rectified view."""

from typing import Any

import torch
from torch import Tensor

from ffx.ops.registry import Buffer, Buffers, native_op, shape_of
from ffx.reference import lens as reference


@native_op(reference.pixel_rays)
def pixel_rays(height: int, width: int, **_: Any) -> Buffers:
    return {"rays": Buffer((3, height, width))}


@native_op(reference.rectify)
def rectify(image: Tensor, height: int, width: int, **_: Any) -> Buffers:
    return {
        "rectified": Buffer((height, width, shape_of("image", image, 3)[2]), torch.uint8),
        "seen": Buffer((height, width), torch.bool),
    }


@native_op(reference.unrectify)
def unrectify(height: int, width: int, **_: Any) -> Buffers:
    return dict.fromkeys(("depth", "confidence"), Buffer((height, width)))
