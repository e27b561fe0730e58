"""AdamW, or Muon for the filters and Adam for the rest.

torch.optim.Muon takes no convolution filters, and works in bfloat16, which many CPUs emulate.
"""

import torch
from torch import Tensor, nn

_MOMENTUM, _SQUARES_MOMENTUM = 0.9, 0.99
#: Jordan et al.'s quintic, which drives singular values towards 1 in a few steps.
_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315


class Optimiser:
    """Its whole state is the tensors in `state`."""

    def __init__(self, network: nn.Module, weight_decay: float, muon: bool) -> None:
        self.parameters, self.weight_decay = dict(network.named_parameters()), weight_decay
        self.state = {
            f"{kind}/{name}": torch.zeros_like(parameter)
            for name, parameter in self.parameters.items()
            for kind in (("mean",) if muon and _is_filter(parameter) else ("mean", "squares"))
        }

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """There is no bias correction: the rate's warm-up stands in for it."""
        for name, parameter in self.parameters.items():
            grad, parameter.grad = parameter.grad, None
            assert grad is not None
            mean = self.state[f"mean/{name}"].lerp_(grad, 1 - _MOMENTUM)
            if _is_filter(parameter):
                parameter.mul_(1 - rate * self.weight_decay)
            if f"squares/{name}" not in self.state:
                update = _orthogonalised(grad.lerp(mean, _MOMENTUM).flatten(1))
                # The scale gives the update about the size of Adam's.
                scale = 0.2 * max(update.shape) ** 0.5
                parameter.sub_(update.reshape(parameter.shape), alpha=rate * scale)
            else:
                squares = self.state[f"squares/{name}"].lerp_(grad.square(), 1 - _SQUARES_MOMENTUM)
                parameter.addcdiv_(mean, squares.sqrt() + 1e-8, value=-rate)


def _is_filter(parameter: Tensor) -> bool:
    return parameter.ndim in (2, 4, 5)


def _orthogonalised(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(
            matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear
        )
    return matrix
