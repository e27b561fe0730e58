"""Each pixel's distribution of the absolute error, from which its confidence is a probability."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ffx.models.lite.layers import PointwiseConvolution

#: The starting value of the learned factor from the predicted error's logarithm to a logit.
_INITIAL_GAIN = 1.6


class ErrorDistribution(NamedTuple):
    """A log-logistic distribution for each pixel: the odds of |error| < t are exp(logit) · t^shape.

    The shape is small beside an edge, where a pixel is either right or far off.
    """

    logit: Tensor
    shape: Tensor

    def logit_within(self, tolerance: Tensor) -> Tensor:
        return torch.addcmul(self.logit, self.shape, tolerance.log())


class ErrorHead(nn.Module):
    """Predicts what turns the full-size stage's expected error into an `ErrorDistribution`."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(_INITIAL_GAIN))
        self.shape = PointwiseConvolution(channels, 1)
        self.shape_by_error = nn.Parameter(torch.zeros(2))

    def forward(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """From the half-size features, the shape and coefficients of `error_distribution`."""
        return self.shape(hidden), torch.cat([self.gain[None], self.shape_by_error])
