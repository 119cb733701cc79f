"""Muon (Jordan et al., 2024): momentum that is orthogonalised, so weak directions learn too.

PyTorch's own takes no convolutions and cannot skip a bad step inside a captured graph.
"""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_POLYNOMIAL = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
_LEAST_CHANNELS = 16
_ADAM_RMS = 0.2
"""Updates are scaled to the size of AdamW's (Liu et al., 2025), so that both take one rate."""


def suits_muon(parameter: Tensor, num_classes: int) -> bool:
    """Convolutions that mix channels. A transformer's matrices would cost more than its step."""
    is_mixing = parameter.ndim == 4 and min(parameter.shape[:2]) >= _LEAST_CHANNELS
    return is_mixing and len(parameter) != num_classes


def orthogonalised(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Each matrix with its singular values brought near 1, by Newton-Schulz iterations."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalised(matrices.mT, dtype).mT
    norms = matrices.norm(dim=(-2, -1), keepdim=True).clamp(min=1e-12)
    x = (matrices / norms).to(dtype)
    linear, cubic, quintic = _POLYNOMIAL
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x.to(matrices.dtype)


class Muon(torch.optim.Optimizer):
    """Like PyTorch's fused optimisers, it unscales by `grad_scale` and skips on `found_inf`."""

    grad_scale: Tensor | None = None
    found_inf: Tensor | None = None

    def __init__(self, groups: list[dict[str, Any]], dtype: torch.dtype) -> None:
        """`dtype` is for orthogonalising, which needs little precision."""
        super().__init__(groups, {})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for parameter in group["params"]:
                if parameter.grad is not None:
                    by_shape[parameter.shape].append(parameter)
            rate = group["lr"] if self.found_inf is None else group["lr"] * (1 - self.found_inf)
            for alike in by_shape.values():
                self._step_together(alike, rate, group["weight_decay"])

    def _step_together(self, parameters: list[Any], rate: Tensor | float, decay: float) -> None:
        buffers = [self.state[parameter]["momentum_buffer"] for parameter in parameters]
        momenta, gradients = torch.stack(buffers), torch.stack([p.grad for p in parameters])
        if self.grad_scale is not None:
            gradients /= self.grad_scale
        if self.found_inf is not None:
            gradients = torch.where(self.found_inf > 0, momenta, gradients)
        momenta.lerp_(gradients, 1 - _MOMENTUM)
        torch._foreach_copy_(buffers, momenta.unbind())

        directions = orthogonalised(gradients.lerp_(momenta, _MOMENTUM).flatten(2), self.dtype)
        size = _ADAM_RMS * math.sqrt(max(directions.shape[1:]))
        changes = (
            (size * directions).reshape(momenta.shape).add_(torch.stack(parameters), alpha=decay)
        )
        torch._foreach_sub_(parameters, changes.mul_(rate).unbind())
