"""Robust linear least squares for the calibration's parameters, with Gaussian priors."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ffx import ops

# These are round values; none is derived from a measurement.
#: Neighbouring patches overlap, so about this many share each error.
_OVERLAP = 4.0
#: The number of reweightings. It is fixed, because a test for convergence would wait for the GPU.
_ITERATIONS = 5
#: The robust loss's squared scale is this multiple of the median squared Mahalanobis residual,
#: which is taken to be at least the second value.
_SCALE_PER_MEDIAN, _MIN_MEDIAN = 3, 0.5
#: Sums are taken in chunks of this length, so that the number of threads cannot change them.
_CHUNK = 128


@dataclass(frozen=True, eq=False)
class Fit:
    """The result of `fit`.

    Attributes:
        parameters, covariance: the posterior's mean (P,) and covariance (P, P), in float64.
        residual: (2, N), in pixels.
        mahalanobis: (N,), each point's squared Mahalanobis residual; NaN if it was not found.
    """

    parameters: Tensor
    covariance: Tensor
    residual: Tensor
    mahalanobis: Tensor


def fit(
    jacobian: Tensor, flow: Tensor, whiten: Tensor, found: Tensor, start: Tensor, prior_mean: Tensor
) -> Fit:
    """Minimises Σ ρ(rᵀΛr) + |p − prior_mean|² over p, where r = flow − J·(p − start).

    ρ is the loss of Geman and McClure (Bulletin of the ISI, 1987). It is minimised by iteratively
    reweighted least squares (Holland and Welsch, Communications in Statistics, 1977).

    Args:
        jacobian: J (2, P, N), in pixels for each unit of a parameter.
        flow: (2, N), from each point's predicted pixel to its tracked one.
        whiten: (3, N), from `whitening`.
        found: (N,), whether each point was tracked.
        start, prior_mean: (P,), the point of linearisation and the prior's mean.
    """
    # Each point gives two whitened rows of the augmented matrix [J | flow].
    x, y = torch.cat([jacobian, flow[:, None]], 1)
    rows = torch.stack([whiten[0] * x + whiten[1] * y, whiten[2] * y], 1)
    found = found & rows.sum((0, 1)).isfinite()
    padding = -len(found) % _CHUNK
    rows = functional.pad(rows.where(found, 0), (0, padding)).view(len(x), 2, -1, _CHUNK)
    rows = rows.permute(2, 0, 1, 3).to(torch.float64, memory_format=torch.contiguous_format)
    chunks = rows.flatten(2)
    nan_if_missing = functional.pad(torch.where(found, 0, math.nan), (0, padding), value=math.nan)
    prior_precision = torch.eye(len(start), dtype=torch.float64, device=start.device)
    step, to_prior_mean = torch.zeros_like(start), prior_mean - start

    def mahalanobis_at(step: Tensor) -> Tensor:
        residuals = functional.pad(step, (0, 1), value=-1).expand(len(chunks), 1, -1).bmm(chunks)
        return residuals.float().square().view(-1, 2, _CHUNK).sum(1).flatten() + nan_if_missing

    for _ in range(_ITERATIONS):
        mahalanobis = mahalanobis_at(step)
        # The scale follows the median, so it narrows as the fit improves.
        scale = mahalanobis.nanmedian(0).values.clamp_min(_MIN_MEDIAN)
        geman_mcclure = (1 + mahalanobis / (_SCALE_PER_MEDIAN * scale)).square()
        weight = (geman_mcclure * (_OVERLAP * scale.clamp_min(1))).reciprocal()
        weighted = rows * weight.nan_to_num(0).double().view(-1, 1, 1, _CHUNK)
        normal = weighted.flatten(2).bmm(chunks.mT).sum(0)
        hessian, right_side = normal[:-1, :-1], normal[:-1, -1]
        covariance = ops.invert_positive(hessian + prior_precision)
        step = covariance @ (right_side + to_prior_mean)
    residual = flow - (jacobian * step.float()[:, None]).sum(1)
    return Fit(start + step, covariance, residual, mahalanobis_at(step)[: len(found)])
