"""The input of `lite`'s network: the images, and the disparities from SGM and from ToF."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ffx.models.interface import Pair
from ffx.models.sgm import Estimate, TofMaps
from ffx.ops.fused import stack_maps

#: The channels of `Evidence.disparities` and `Evidence.confidences`, as slices that keep the axis.
FILTERED_SGM, RAW_SGM, TOF = slice(0, 1), slice(1, 2), slice(2, 3)
#: The channels of `Evidence.right`.
RGB, VALID = slice(0, 3), slice(3, 4)

# The shipped weights were trained with these three, so changing one means training again.
#: The disparity unit as a share of the ToF's median disparity. It is one pixel at 40 pixels.
_UNIT_SHARE = 0.025
#: The limits of the unit in pixels. The lower one keeps a scene at infinity from giving zero.
_UNIT_RANGE = 0.01, 1.0
#: The limits of the ToF's standard deviation in units, which keep its logarithm within ±4.
_TOF_SIGMA_RANGE = 0.02, 50


class Evidence(NamedTuple):
    """A batch of the network's inputs.

    The network sees only differences of disparity, divided by a *unit*. The unit is one pixel, or
    less where ToF shows that all disparities are small. So one network serves both a phone's short
    baseline and a wide one.

    Attributes:
        left: (B, 3, H, W) uint8, RGB.
        right: (B, 4, H, W') uint8: RGB, and a mask that is 1 where the camera saw the pixel.
        disparities: (B, 3, H, W) in pixels, from filtered SGM, raw SGM and ToF. Where there is no
            ToF, its channel repeats the filtered SGM.
        confidences: (B, 3, H, W), each of those maps' confidence from 0 to 1. That of raw SGM is
            the uniqueness of its match.
        scales: (B, 3): the unit in pixels, the logarithm of the ToF's standard deviation in units,
            and the logarithm of a ToF cell's side in pixels. Without ToF they are 1, 0 and 0.
    """

    left: Tensor
    right: Tensor
    disparities: Tensor
    confidences: Tensor
    scales: Tensor

    @property
    def unit(self) -> Tensor:
        """The disparity unit in pixels, (B, 1, 1, 1)."""
        return self.scales[:, :1, None, None]

    def padded_to_even(self) -> "Evidence":
        """Repeats the last row and column where needed, since the network takes even sides."""
        height, width = self.disparities.shape[2:]
        if height % 2 == width % 2 == 0:
            return self
        padding = 0, width % 2, 0, height % 2
        left, right, disparities, confidences = (
            functional.pad(planes, padding, "replicate")
            for planes in (self.left, self.right, self.disparities, self.confidences)
        )
        return Evidence(left, right, disparities, confidences, self.scales)


def gather_evidence(pair: Pair, estimate: Estimate) -> Evidence:
    """Builds a batch of one from SGM's estimate, at the size at which SGM matched."""
    filtered, raw, tof = estimate.match, estimate.raw, estimate.tof
    cells = (*tof.cells, tof.cell) if tof else (None, None, 1)
    disparities, confidences = stack_maps(*filtered, *raw, *cells)
    # `fill_` sets each number on the device. A CUDA graph cannot replay a copy from the host.
    if tof:
        min_unit, max_unit = _UNIT_RANGE
        unit = min(max(_UNIT_SHARE * tof.typical_disparity, min_unit), max_unit)
        scales = disparities.new_full((3,), unit)
        scales[1] = tof_log_sigma(tof, unit)
        scales[2].fill_(math.log(tof.cell))
    else:
        scales = disparities.new_zeros(3)
        scales[0].fill_(1)

    left = pair.left_pyramid.planes(estimate.factor).contiguous()
    right_valid = pair.right_pyramid.grey(estimate.factor) >= 0
    right = torch.cat([pair.right_pyramid.planes(estimate.factor), right_valid[None]])
    return Evidence(left[None], right[None], disparities[None], confidences[None], scales[None])


def tof_log_sigma(tof: TofMaps, unit: float) -> Tensor:
    """The logarithm of a typical hint's standard deviation, in disparity units."""
    return (tof.variance.sqrt() / unit).clamp(*_TOF_SIGMA_RANGE).log()
