"""Minimises Σ ρ(rᵀ Λ r) + |p − usual|² over p, where r = flow − J (p − start); ρ is Cauchy-like."""

from dataclasses import dataclass

import torch
from torch import Tensor

#: Neighbouring patches overlap, so about this many share each error.
_OVERLAP = 4.0
#: How many of a patch's pixels have independent noise.
_INDEPENDENT_PIXELS = 30.0
#: Interpolation and perspective leave this error in any track, in pixels.
_LEAST_SIGMA = 0.1
_ITERATIONS = 5


@dataclass(frozen=True, eq=False)
class Fit:
    """Attributes:
    parameters, covariance: (P,) and (P, P), float64.
    residual: (N, 2), in pixels.
    surprise: (N,), each residual's squared length in standard deviations.
    """

    parameters: Tensor
    covariance: Tensor
    residual: Tensor
    surprise: Tensor


def whitening(tracks: Tensor, sigma_x: Tensor) -> Tensor:
    """W (N, 2, 2) with WᵀW = Λ, for tracks whose predicted x is itself uncertain by `sigma_x`.

    A patch fixes its position only across its edges, and only as well as it correlates.
    """
    correlation, xx, xy, yy = tracks[:, 2:].T
    noise = (1 - correlation).clamp_min(0.003)
    mean, radius = (xx + yy) / 2, torch.hypot((xx - yy) / 2, xy).clamp_min(1e-9)
    # Noise alone puts some structure in every direction, which says nothing of position.
    spurious = 0.04 * mean + 0.1 * noise
    across, along = (
        2 * noise / (_INDEPENDENT_PIXELS * (mean + sign * radius - spurious).clamp_min(1e-5))
        + _LEAST_SIGMA**2
        for sign in (1, -1)
    )
    middle, lean = (across + along) / 2, (across - along) / (2 * radius)
    var_y, cov = middle - lean * (xx - yy) / 2, lean * xy
    var_x_given_y = across * along / var_y + sigma_x.square()
    x_weight, y_weight = var_x_given_y.rsqrt(), var_y.rsqrt()
    entries = [x_weight, -x_weight * cov / var_y, torch.zeros_like(cov), y_weight]
    return torch.stack(entries, 1).view(-1, 2, 2)


def fit(jacobian: Tensor, flow: Tensor, whiten: Tensor, start: Tensor, usual: Tensor) -> Fit:
    """Iteratively reweighted least squares, for `jacobian` (N, 2, P) and `flow` (N, 2)."""
    system = torch.cat([jacobian, flow[..., None]], 2)
    rows = (
        (whiten[..., :1] * system[:, :1] + whiten[..., 1:] * system[:, 1:]).double().flatten(0, 1)
    )
    prior = torch.eye(len(start), dtype=torch.float64, device=start.device)
    step = torch.zeros_like(start)

    def surprise_at(step: Tensor) -> Tensor:
        return (rows[:, -1] - rows[:, :-1] @ step).square().view(-1, 2).sum(1)

    for _ in range(_ITERATIONS):
        surprise = surprise_at(step)
        # The scale follows the median, so it narrows as the fit improves.
        scale = surprise.median().clamp_min(0.5)
        weight = (1 + surprise / (3 * scale)).square().reciprocal() / (
            _OVERLAP * scale.clamp_min(1)
        )
        normal = (rows.T * weight.repeat_interleave(2)) @ rows
        information = normal[:-1, :-1] + prior
        step = torch.linalg.solve(information, normal[:-1, -1] + usual - start)
    residual = flow - (jacobian * step.float()).sum(2)
    return Fit(start + step, torch.linalg.inv(information), residual, surprise_at(step).float())
