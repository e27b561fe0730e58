"""Each pixel's distribution of the absolute error, from which its confidence is a probability."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ffx.layouts.candidates import squash
from ffx.models.lite.layers import PointwiseConvolution

#: The starting value of the learned factor from the predicted error's logarithm to a logit.
_INITIAL_GAIN = 1.6
#: The distribution's shape lies between 0 and this.
_MAX_SHAPE = 4.0


class ErrorDistribution(NamedTuple):
    """A log-logistic distribution for each pixel: the odds of |error| < t are exp(logit) · t^shape.

    The shape is small beside an edge, where a pixel is either right or far off.
    """

    logit: Tensor
    shape: Tensor

    def logit_within(self, tolerance: Tensor) -> Tensor:
        return torch.addcmul(self.logit, self.shape, tolerance.log())


class ErrorHead(nn.Module):
    """Predicts the `ErrorDistribution` of the full-size stage, in that stage's layout."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(_INITIAL_GAIN))
        self.shape = PointwiseConvolution(channels, 1)
        self.shape_by_error = nn.Parameter(torch.zeros(2))

    def forward(self, hidden: Tensor, error: Tensor, spread: Tensor) -> ErrorDistribution:
        """Takes the half-size features, and the full-size stage's error and spread."""
        log_error, (by_error, by_spread) = error.log(), self.shape_by_error
        shape = self.shape(hidden).repeat(1, 1, 4, 1)
        shape = shape + by_error * log_error + by_spread * squash(spread)
        return ErrorDistribution(-self.gain * log_error, _MAX_SHAPE * shape.sigmoid())
