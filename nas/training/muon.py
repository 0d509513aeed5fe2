"""Muon (Jordan et al., 2024), batched over the hundreds of small kernels of an Inception network.

The versions in torch and timm orthogonalize one kernel at a time, which on trial-sized networks
takes longer than the forward pass.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from nas.training.stacks import CopiedStacks, GatheredStacks

# The published quintic that pushes every singular value toward 1. Three rounds of it train as well
# as the usual five.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315
ITERATIONS = 3


class Muon(torch.optim.Optimizer):
    """Updates a flat tensor that holds matrices of the given shapes, one after another."""

    # GradScaler then sets `grad_scale` and `found_inf`, instead of reading the latter back.
    _step_supports_amp_scaling = True

    def __init__(
        self,
        flat: Tensor,
        shapes: Sequence[tuple[int, int]],
        *,
        lr: Tensor,
        momentum: float,
        weight_decay: float,
        dtype: torch.dtype,
    ) -> None:
        super().__init__([flat], {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})
        self.state[flat]["velocity"] = torch.zeros_like(flat)
        self._update = torch.zeros_like(flat)
        stacking = CopiedStacks if flat.is_cpu else GatheredStacks
        self._stacked = stacking(self._update, shapes, dtype)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        (flat,) = group["params"]
        gradient, counts = unscaled(self, flat.grad)
        rate, blend = counts * group["lr"], counts * (1 - group["momentum"])
        velocity = self.state[flat]["velocity"].lerp_(gradient, blend)
        torch.lerp(gradient, velocity, group["momentum"], out=self._update)
        self._stacked.fill()
        for stack, gains in zip(self._stacked.stacks, self._stacked.gains, strict=True):
            torch.mul(_orthogonalize(stack), gains, out=stack)
        self._stacked.write_back()
        flat.addcmul_(self._update.add_(flat, alpha=group["weight_decay"]), rate, value=-1)


def unscaled(optimizer: torch.optim.Optimizer, gradient: Tensor) -> tuple[Tensor, Tensor | float]:
    """The true gradient, and whether the step counts: 1, or 0 after an overflow of fp16."""
    if (overflowed := getattr(optimizer, "found_inf", None)) is None:
        return gradient, 1.0
    gradient = (gradient / vars(optimizer)["grad_scale"]).nan_to_num_(0, 0, 0)
    return gradient, (overflowed == 0).to(gradient.dtype)


def _orthogonalize(x: Tensor) -> Tensor:
    x = x / torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True).clamp_min(1e-7)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, gram.baddbmm(gram, gram, beta=_CUBIC, alpha=_QUINTIC), x, beta=_LINEAR)
    return x
