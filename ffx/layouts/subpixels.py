"""Two ways to hold a full-size image on the grid of its blocks of 2 × 2 pixels."""

import torch
from torch import Tensor
from torch.nn import functional


def space_to_depth(planes: Tensor) -> Tensor:
    """Turns (B, C, H, W) into (B, 4·C, H/2, W/2) float32, as `pixel_unshuffle` does.

    It converts the type in the same pass.
    """
    batch, channels, height, width = planes.shape
    blocks = planes.view(batch, channels, height // 2, 2, width // 2, 2).permute(0, 1, 3, 5, 2, 4)
    return blocks.to(torch.float32, memory_format=torch.contiguous_format).flatten(1, 3)


def stack_subpixels(planes: Tensor) -> Tensor:
    """Turns (B, C, H, W) into (B, C, 2·H, W/2), the layout of the network's full-size output.

    Each of the four positions in a 2 × 2 block gives a half-size map, and these lie one below
    another. Ops that treat each pixel on its own can then take all four in one call.
    """
    return stack_subpixel_channels(space_to_depth(planes))


def stack_subpixel_channels(blocks: Tensor) -> Tensor:
    """Turns `space_to_depth`'s layout into that of `stack_subpixels`."""
    return blocks.unflatten(1, (-1, 4)).flatten(2, 3)


def unstack_subpixels(planes: Tensor) -> Tensor:
    """The inverse of `stack_subpixels`."""
    return functional.pixel_shuffle(planes.unflatten(2, (4, -1)).flatten(1, 2), 2)
