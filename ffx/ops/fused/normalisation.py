"""Instance normalisation, which is slow in torch on the CPU, or else imprecise on large images."""

from typing import Any

import torch
from torch import Tensor

from ffx.ops.registry import Buffer, Buffers, fused_op


def standardised(features: Tensor, epsilon: float) -> Tensor:
    """`instance_norm` for any precision and memory format, which it keeps."""
    centred = features.float() - features.mean((2, 3), keepdim=True, dtype=torch.float32)
    scale = (centred.square().mean((2, 3), keepdim=True) + epsilon).rsqrt()
    return (centred * scale).to(features.dtype)


def _instance_norm(features: Tensor, **_: Any) -> Buffers:
    return {"result": Buffer(features.shape)}


@fused_op(_instance_norm)
def instance_norm(features: Tensor, epsilon: float) -> Tensor:
    """Gives each plane of (B, C, H, W) a mean of 0, and divides it by √(variance + epsilon)."""
    return standardised(features, epsilon)
