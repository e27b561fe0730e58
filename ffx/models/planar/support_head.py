"""The layer that predicts over which pixels a sum reaches."""

import torch

from ffx.models.lite.layers import Convolution
from ffx.ops.fused.support import LOGIT_SCALE, SUPPORTS

#: The first weights are shrunk by this, so that the gates start near their biases.
_INITIAL_WEIGHT_SCALE = 0.3


def support_head(inputs: int, gate_logits: tuple[float, float], extra: int = 0) -> Convolution:
    """A layer whose output `Support.from_head` reads, with `extra` more planes.

    Args:
        gate_logits: for each support, the logit that its gates start from. A gate of g lets a value
            reach about 1 / (1 − g) pixels.
    """
    layer = Convolution(inputs, 3 * SUPPORTS + extra)
    assert layer.bias is not None
    with torch.no_grad():
        layer.weight *= _INITIAL_WEIGHT_SCALE
        layer.bias.zero_()[SUPPORTS : 3 * SUPPORTS] = torch.tensor(2 * gate_logits) / LOGIT_SCALE
    return layer
