"""Small convolutions and matrices."""

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.grad import conv2d_weight

from ffx.core.maths import upsample_nearest


def convolve(
    parts: list[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    addend: Tensor | None,
    stride: int,
    padding: int,
    dilation: int,
    relu_before: bool,
    relu_after: bool,
) -> Tensor:
    """A 1 × 1 or 3 × 3 convolution, fused with concatenation, a residual and ReLU. All is float32.

    Args:
        parts: up to eight batches (B, C, H, W) to concatenate, of at most 512 channels in all.
        weight: (outputs, channels, side, side).
        bias: (outputs,), or None.
        addend: a residual to add before the last ReLU, or None. One of half the result's size is
            first upsampled, by repeating its pixels.
        stride: 1 or 2.
        padding: the pixels of zeros on each side.
        dilation: the spacing of the filter's taps.
        relu_before: whether to apply ReLU to the input.
        relu_after: whether to apply ReLU to the result.

    Returns:
        (B, outputs, H', W'), sized as by `torch.nn.functional.conv2d`.

    Examples:
        >>> import torch
        >>> from ffx import ops
        >>> image, box = torch.ones(1, 1, 3, 3), torch.ones(1, 1, 3, 3)
        >>> sums = ops.convolve([image], box, None, None, 1, 1, 1, False, False)
        >>> sums[0, 0].round().tolist()
        [[4.0, 6.0, 4.0], [6.0, 9.0, 6.0], [4.0, 6.0, 4.0]]
    """
    joined = torch.cat(parts, 1) if len(parts) > 1 else parts[0]
    joined = joined.relu() if relu_before else joined
    result = functional.conv2d(joined, weight, bias, stride, padding, dilation).contiguous()
    if addend is not None:
        result = result + (
            addend if addend.shape == result.shape else upsample_nearest(addend, result)
        )
    return result.relu() if relu_after else result


def convolve_backward(planes: Tensor, grad: Tensor, padding: int, dilation: int) -> Tensor:
    """The gradient of `convolve` for 3 × 3 filters of stride 1, whose dilation is 1 or 2."""
    shape = grad.shape[1], planes.shape[1], 3, 3
    return conv2d_weight(planes, shape, grad, 1, padding, dilation)


def convolve_volume(
    slices: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    addend: Tensor | None,
    stride: int,
    relu_after: bool,
) -> Tensor:
    """`convolve` with a 3 × 3 × 3 filter and a padding of 1, for a volume (D, C, H, W).

    Args:
        slices: of at most 170 channels.
        weight: (outputs, 3·C, 3, 3), whose channels are ordered by the tap along the depth first.
    """
    padded = functional.pad(slices, (0, 0, 0, 0, 0, 0, 1, 1))
    parts = [padded[z : z + len(slices) : stride] for z in range(3)]
    return convolve(parts, weight, bias, addend, stride, 1, 1, False, relu_after)


def invert_positive(matrix: Tensor) -> Tensor:
    """The inverse of a small, symmetric, positive definite matrix.

    Unlike `torch.linalg.inv`, its CUDA kernel can be captured in a graph and is safe in threads.

    Args:
        matrix: (n, n) float64, with n ≤ 32. Its definiteness is not checked.

    Returns:
        (n, n) float64.

    Examples:
        >>> import torch
        >>> from ffx import ops
        >>> ops.invert_positive(torch.tensor([[2.0, 1.0], [1.0, 1.0]]).double()).tolist()
        [[1.0, -1.0], [-1.0, 2.0]]
    """
    # On the host, since threads that race to load torch's CUDA solvers fail (pytorch#90613).
    return torch.linalg.inv_ex(matrix.cpu()).inverse.contiguous().to(matrix.device)
