"""Sums over each pixel's own surface, however large that is, by learned gates."""

from typing import NamedTuple

import torch
from torch import Tensor

from ffx.ops.scan import scan_columns

#: A head predicts so many ways in which to weight a pixel's neighbours, from local to wide.
SUPPORTS = 2
#: A head's outputs are multiplied by this, so that gates reach 0 or 1 in fewer steps.
LOGIT_SCALE = 2.0
#: Every pixel has at least this weight, so that a sum of weights is never zero.
_MIN_WEIGHT = 1e-4


class Support(NamedTuple):
    """G ways in which to weight a pixel's neighbours. Each tensor is (B, G, H, W).

    Attributes:
        weight: how much each pixel's own value counts, from 0 to 1.
        right_logit, down_logit: the logits of the gates to the next pixel in those directions.
    """

    weight: Tensor
    right_logit: Tensor
    down_logit: Tensor

    @classmethod
    def from_head(cls, head: Tensor) -> "Support":
        """From the first 3·`SUPPORTS` channels of a layer's output."""
        weight, right, down = (LOGIT_SCALE * head[:, : 3 * SUPPORTS]).chunk(3, 1)
        return cls(weight.sigmoid() + _MIN_WEIGHT, right, down)

    def last(self) -> "Support":
        """The last of the G alone."""
        return Support._make(part[:, -1:] for part in self)

    def means(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Weighted means (B, G, C, H, W) of values (B, C, H, W), and their total weights.

        Values spread down the columns, along the rows and down the columns again, so they also
        pass around a corner. The time does not depend on how far they reach.
        """
        values = torch.cat([torch.ones_like(values[:, :1]), values], 1)
        sums = (self.weight[:, :, None] * values[:, None]).flatten(1, 2)
        down = self.down_logit.sigmoid()
        sums = scan_columns(sums, down)
        sums = scan_columns(sums.mT, self.right_logit.sigmoid().mT).mT
        sums = scan_columns(sums, down).unflatten(1, (self.weight.shape[1], -1))
        total, sums = sums.split([1, values.shape[1] - 1], 2)
        return sums * total.reciprocal(), total[:, :, 0]
