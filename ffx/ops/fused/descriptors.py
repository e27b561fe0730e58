"""The steps around the convolutions that turn images into descriptors for matching."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ffx.core.maths import upsample_nearest
from ffx.layouts.subpixels import space_to_depth
from ffx.ops.registry import Buffer, Buffers, fused_op, planes_like, shape_of


def _pad_blocks(image: Tensor, **_: Any) -> Buffers:
    batch, channels, *sides = shape_of("image", image, 4)
    height, width = ((side + 1) // 2 for side in sides)
    return {
        "blocks": Buffer((batch, 4 * channels, height + 2, width + 2)),
        "half": Buffer((batch, channels, height, width)),
    }


@fused_op(_pad_blocks)
def pad_blocks(image: Tensor) -> tuple[Tensor, Tensor]:
    """Cuts an image (B, C, H, W), in uint8 or float32, into blocks of 2 × 2 pixels.

    Returns:
        blocks: as from `space_to_depth`, with one more block all round. That repeats the border's
            pixels, since zeros would give the descriptors a false edge.
        half: twice each block's mean. Averaging halves the noise, so the contrast can double.
    """
    height, width = image.shape[2:]
    padding = 2, 2 + width % 2, 2, 2 + height % 2
    blocks = space_to_depth(functional.pad(image, padding, "replicate"))
    return blocks, blocks.unflatten(1, (-1, 4)).sum(2)[..., 1:-1, 1:-1] / 2


def _normalise_descriptors(features: Tensor, **_: Any) -> Buffers:
    batch, channels, height, width = shape_of("features", features, 4)
    return {
        "planes": Buffer(features.shape),
        "interleaved": Buffer((batch, height, width, channels)),
    }


@fused_op(_normalise_descriptors)
def normalise_descriptors(
    features: Tensor, valid: Tensor | None, stride: int, epsilon: float
) -> tuple[Tensor, Tensor]:
    """Scales features (B, C, h, w) to about unit length, as (B, C, h, w) and as (B, h, w, C).

    Args:
        features: C must be a multiple of 16.
        valid: (B, 1, H, W) uint8, of which the features have every `stride`-th pixel. A descriptor
            is zero where this is.
        epsilon: is added to the squared length, so that a descriptor of mere noise stays short.
    """
    scale = (features.square().sum(1, keepdim=True) + epsilon).rsqrt()
    planes = features * (scale if valid is None else scale * valid[..., ::stride, ::stride])
    return planes, planes.permute(0, 2, 3, 1).clone(memory_format=torch.contiguous_format)


def _stack_scales(middle: Tensor, **_: Any) -> Buffers:
    return {"stacked": planes_like("middle", middle, 3 * shape_of("middle", middle, 4)[1])}


@fused_op(_stack_scales)
def stack_scales(fine: Tensor, middle: Tensor, coarse: Tensor) -> Tensor:
    """Joins three levels of a pyramid at the size of the middle one, (B, C, h, w)."""
    pooled = functional.avg_pool2d(fine, 2, ceil_mode=True)
    return torch.cat([pooled, middle, upsample_nearest(coarse, middle)], 1)
