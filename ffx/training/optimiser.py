"""The optimiser: AdamW (Loshchilov and Hutter, ICLR 2019), with or without Muon for the filters.

Muon (Jordan et al., 2024) orthogonalises each weight matrix's momentum. It is written out here
because torch.optim.Muon takes no convolution filters, and always works in bfloat16, which many CPUs
emulate slowly.
"""

from collections import defaultdict
from functools import partial

import torch
from torch import Tensor, nn

from ffx.ops.graph import replayed

#: The decay rates of the first and second moments. The shipped weights were trained with these.
_BETA1, _BETA2 = 0.9, 0.99
#: Jordan et al.'s quintic polynomial and number of steps, which drive singular values towards 1.
_NEWTON_SCHULZ_COEFFICIENTS, _NEWTON_SCHULZ_STEPS = (3.4445, -4.7750, 2.0315), 5
#: The typical root mean square of AdamW's update. Muon's is scaled to it, so that both can share a
#: learning rate (Liu et al., "Muon is Scalable for LLM Training", 2025).
_ADAMW_UPDATE_RMS = 0.2
#: On a GPU, smaller matrices are padded to this side. A round value.
_MIN_PADDED_SIDE = 64


class Optimiser:
    """torch's AdamW, with Muon in its place for the filters if `muon`. Only filters decay.

    Args:
        dtype: the precision in which Muon orthogonalises.

    Attributes:
        state: what a checkpoint keeps: the first and the second moment of each parameter's
            gradient, as "mean/<name>" and "squares/<name>". Muon needs only the first.
    """

    def __init__(
        self,
        network: nn.Module,
        weight_decay: float,
        muon: bool,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.weight_decay, self.state = weight_decay, dict[str, Tensor]()
        self._filters: list[Tensor] = []
        self._momenta: list[Tensor] = []
        device = next(network.parameters()).device
        self._muon_updates = replayed(partial(_muon_updates, dtype=dtype), device)
        moments: dict[Tensor, dict[str, Tensor]] = {}
        groups = []
        for name, parameter in network.named_parameters():
            mean = self.state[f"mean/{name}"] = torch.zeros_like(parameter)
            if muon and _is_filter(parameter):
                self._filters.append(parameter)
                self._momenta.append(mean)
            else:
                squares = self.state[f"squares/{name}"] = torch.zeros_like(parameter)
                moments[parameter] = {"exp_avg": mean, "exp_avg_sq": squares}
        for decays in (True, False):
            members = [parameter for parameter in moments if _is_filter(parameter) == decays]
            groups.append({"params": members, "weight_decay": weight_decay * decays})
        self._adamw = torch.optim.AdamW(groups, betas=(_BETA1, _BETA2))
        # AdamW updates these tensors in place, so `state` stays current.
        self._adamw.state.update(moments)
        self.set_step_count(0)

    def set_step_count(self, steps: int) -> None:
        """Tells AdamW's bias correction how many steps the running means have seen."""
        for moments in self._adamw.state.values():
            moments["step"] = torch.tensor(float(steps), device="cpu")

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Updates the parameters from their gradients, and then clears the gradients."""
        for group in self._adamw.param_groups:
            group["lr"] = learning_rate
        self._adamw.step()
        self._adamw.zero_grad()
        if not self._filters:
            return
        grads = []
        for parameter in self._filters:
            assert parameter.grad is not None
            grads.append(parameter.grad)
            parameter.grad = None
        torch._foreach_lerp_(self._momenta, grads, 1 - _BETA1)
        nesterov_momenta = torch._foreach_lerp(grads, self._momenta, _BETA1)
        updates = self._muon_updates(nesterov_momenta)
        torch._foreach_mul_(self._filters, 1 - learning_rate * self.weight_decay)
        torch._foreach_sub_(self._filters, updates, alpha=learning_rate)


def _is_filter(parameter: Tensor) -> bool:
    """Whether it is the weight of a linear layer, or of a 2D or 3D convolution."""
    return parameter.ndim in (2, 4, 5)


def _muon_updates(momenta: list[Tensor], dtype: torch.dtype = torch.float32) -> list[Tensor]:
    """Each filter's update at a learning rate of 1.

    Matrices are orthogonalised in batches. On a GPU, where launches cost more than arithmetic,
    those of similar sizes are padded with zeros to share one. That changes no result.
    """
    updates = [torch.empty_like(m, memory_format=torch.contiguous_format) for m in momenta]
    batches = defaultdict(list)
    for momentum, update in zip(momenta, updates, strict=True):
        matrix, result = momentum.flatten(1), update.flatten(1)
        if len(matrix) > matrix.shape[1]:
            matrix, result = matrix.T, result.T
        shape = matrix.shape if matrix.is_cpu else tuple(map(_padded_side, matrix.shape))
        batches[shape].append((matrix, result))
    for shape, members in batches.items():
        padded = momenta[0].new_zeros((len(members), *shape), dtype=dtype)
        for slot, (matrix, _) in zip(padded, members, strict=True):
            slot[: len(matrix), : matrix.shape[1]] = matrix
        for slot, (_, result) in zip(_orthogonalised(padded), members, strict=True):
            rows, columns = result.shape
            result.copy_(slot[:rows, :columns] * (_ADAMW_UPDATE_RMS * columns**0.5))
    return updates


def _padded_side(side: int) -> int:
    """The next power of two."""
    return max(1 << (side - 1).bit_length(), _MIN_PADDED_SIDE)


def _orthogonalised(matrices: Tensor) -> Tensor:
    """The nearest semi-orthogonal matrices to wide ones (B, M, N), by Newton-Schulz iteration."""
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        higher_terms = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, higher_terms, matrices, beta=linear)
    return matrices
