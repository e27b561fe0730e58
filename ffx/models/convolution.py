"""Runs the published networks' convolutions on ffx's kernel where that is quicker than torch's.

That is for inference on the CPU in float32, where Winograd's method saves three quarters of the
multiplications. The layers keep torch's parameters, and everywhere else torch runs them.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ffx import ops
from ffx.ops.backends import CPU_BACKENDS
from ffx.ops.dense import MAX_CHANNELS, convolve_volume
from ffx.ops.memory import Buffer

#: With fewer pixels than this, transforming the filters costs more than it saves. A round value.
_MIN_PIXELS = 150


class _Fusable:
    """Lets a convolution be fused with what surrounds it; see `convolve`."""

    def forward(
        self,
        *parts: Tensor,
        norm: nn.Module | None = None,
        addend: Tensor | None = None,
        relu: bool = False,
    ) -> Tensor:
        assert isinstance(self, nn.Conv2d | nn.Conv3d)
        return convolve(self, parts, norm, addend, relu)


class Conv2d(_Fusable, nn.Conv2d):
    pass


class Conv3d(_Fusable, nn.Conv3d):
    pass


def convolve(
    layer: nn.Conv2d | nn.Conv3d,
    parts: tuple[Tensor, ...],
    norm: nn.Module | None,
    addend: Tensor | None,
    relu: bool,
) -> Tensor:
    """relu(norm(layer(the parts, concatenated)) + addend), where each step is optional."""
    is_foldable = isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d) and not norm.training
    if not _suits_kernel(layer, parts[0]):
        result = layer._conv_forward(_joined(parts), layer.weight, layer.bias)
        # The next layer's kernel would otherwise reorder it, after each step below was slower.
        result = result.contiguous() if result.ndim == 4 and infers_on_kernels(result) else result
    elif norm is None or is_foldable:
        return _on_kernel(layer, parts, *_folded(layer, norm), addend, relu)
    else:
        result = _on_kernel(layer, parts, layer.weight, layer.bias, None, False)
    result = result if norm is None else norm(result)
    result = result if addend is None else result.add_(addend)
    return result.relu_() if relu else result


def double_volume(
    layer: nn.ConvTranspose3d, volume: Tensor, norm: nn.BatchNorm3d, addend: Tensor
) -> Tensor:
    """norm(layer(volume)) + addend, for a 3 × 3 × 3 filter of stride 2 that doubles each side.

    On the kernel, each of the eight phases of the result is a plain convolution.
    """
    if norm.training or not infers_on_kernels(volume):
        return norm(layer(volume)) + addend
    weight, bias = _folded(layer, norm)
    # Along an axis, an even phase takes the middle tap of its own voxel. An odd one takes the last
    # tap of its own, and the first of the next. Tap 3 is zero.
    taps = torch.tensor([[3, 1, 3], [3, 2, 0]])
    weight = functional.pad(weight, (0, 1, 0, 1))[..., taps[:, None, :, None], taps[None, :, None]]
    even, own, following = (
        weight[:, :, z].permute(1, 2, 3, 0, 4, 5).flatten(0, 2) for z in (1, 2, 0)
    )
    biases = None if bias is None else bias.repeat_interleave(4)

    batch, _, depth, height, width = volume.shape
    shape = batch, depth, 2, layer.out_channels, height, 2, width, 2
    result, added = Buffer(shape).allocate_for_kernel(volume), addend.transpose(1, 2).reshape(shape)
    for index, slices in enumerate(volume.transpose(1, 2)):
        next_slices = functional.pad(slices[1:], (0, 0, 0, 0, 0, 0, 0, 1))
        phases = ([slices], even), ([slices, next_slices], torch.cat([own, following], 1))
        for z, (parts, filters) in enumerate(phases):
            blocks = ops.convolve(parts, filters, biases, None, 1, 1, 1, False, False)
            # With one column of the blocks at a time, torch's innermost loop runs along the rows.
            for x, columns in enumerate(blocks.unflatten(1, (-1, 2, 2)).transpose(2, 4).unbind(3)):
                torch.add(columns, added[index, :, z, ..., x], out=result[index, :, z, ..., x])
    return result.view(batch, 2 * depth, -1, 2 * height, 2 * width).transpose(1, 2)


def infers_on_kernels(like: Tensor) -> bool:
    """Whether this is plain inference on the CPU in float32, and the kernels are in use."""
    if torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling():
        return False
    return (
        like.dtype == torch.float32 and like.is_cpu and ops.backend_for(like.device) in CPU_BACKENDS
    )


def _suits_kernel(layer: nn.Conv2d | nn.Conv3d, like: Tensor) -> bool:
    side = layer.kernel_size[0]
    channels = layer.in_channels * (side if like.ndim == 5 else 1)
    is_large = like.numel() >= _MIN_PIXELS * like.shape[1]
    return side in (1, 3) and channels <= MAX_CHANNELS and is_large and infers_on_kernels(like)


def _folded(
    layer: nn.Conv2d | nn.Conv3d | nn.ConvTranspose3d, norm: nn.Module | None
) -> tuple[Tensor, Tensor | None]:
    """The filters and the bias that do the work of a batch norm too."""
    if norm is None:
        return layer.weight, layer.bias
    assert isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d)
    assert norm.running_mean is not None and norm.running_var is not None
    statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    return nn.utils.fuse_conv_bn_weights(layer.weight, layer.bias, *statistics, layer.transposed)


def _on_kernel(
    layer: nn.Conv2d | nn.Conv3d,
    parts: tuple[Tensor, ...],
    weight: Tensor,
    bias: Tensor | None,
    addend: Tensor | None,
    relu: bool,
) -> Tensor:
    stride = layer.stride[0]
    if weight.ndim == 4:
        options = stride, int(layer.padding[0]), layer.dilation[0], False, relu
        return ops.convolve(list(parts), weight, bias, addend, *options)

    # The result has its slices outermost in memory, so that the next layer need not reorder them.
    filters, volumes = weight.transpose(1, 2).flatten(1, 2), []
    for index, volume in enumerate(_joined(parts)):
        slices, added = (
            volume.transpose(0, 1),
            None if addend is None else addend[index].transpose(0, 1),
        )
        if weight.shape[2] == 1:
            volumes.append(
                ops.convolve([slices[::stride]], filters, bias, added, stride, 0, 1, False, relu)
            )
        else:
            volumes.append(convolve_volume(slices, filters, bias, added, stride, relu))
    return (torch.stack(volumes) if len(volumes) > 1 else volumes[0][None]).transpose(1, 2)


def _joined(parts: tuple[Tensor, ...]) -> Tensor:
    return torch.cat(parts, 1) if len(parts) > 1 else parts[0]
