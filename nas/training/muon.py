"""Muon (Jordan et al., 2024), batched over the hundreds of small kernels of an Inception network.

The versions in torch and timm orthogonalize one kernel at a time, which on trial-sized networks
takes longer than the forward pass.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

# The published quintic that pushes every singular value toward 1. Three rounds of it train as well
# as the usual five.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315
ITERATIONS = 3
# In multiply-adds.
_SMALL_PRODUCT = 2**21
_LARGE_PRODUCT = 2**23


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
        sizes = [rows * columns for rows, columns in shapes]

        # Zero padding leaves the result as it is, and lets similar shapes share one batch.
        similar: dict[tuple[int, int], list[tuple[Tensor, float]]] = defaultdict(list)
        for chunk, (rows, columns) in zip(self._update.split(sizes), shapes, strict=True):
            matrix = chunk.view(rows, columns)
            wide = matrix if rows <= columns else matrix.T
            gain = math.sqrt(max(1, rows / columns))
            similar[_bucket(*wide.shape)].append((wide, gain))

        self._batches: list[tuple[Tensor, Tensor]] = []
        self._matrices: list[Tensor] = []
        self._slots: list[Tensor] = []
        for members in similar.values():
            matrices, gains = zip(*members, strict=True)
            largest = [max(matrix.shape[axis] for matrix in matrices) for axis in (0, 1)]
            # On a CPU, a small product takes longer to start in bf16 than to finish in fp32.
            small = flat.is_cpu and len(matrices) * largest[0] ** 2 * largest[1] < _SMALL_PRODUCT
            batch = flat.new_zeros((len(matrices), *largest), dtype=flat.dtype if small else dtype)
            self._batches.append((batch, batch.new_tensor(gains).view(-1, 1, 1)))
            self._matrices += matrices
            self._slots += [batch[i, : m.shape[0], : m.shape[1]] for i, m in enumerate(matrices)]

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        (flat,) = group["params"]
        gradient, counts = unscaled(self, flat.grad)
        rate, blend = counts * group["lr"], counts * (1 - group["momentum"])
        velocity = self.state[flat]["velocity"].lerp_(gradient, blend)
        torch.lerp(gradient, velocity, group["momentum"], out=self._update)
        torch._foreach_copy_(self._slots, self._matrices)
        for batch, gains in self._batches:
            torch.mul(_orthogonalize(batch), gains, out=batch)
        torch._foreach_copy_(self._matrices, self._slots)
        flat.addcmul_(self._update.add_(flat, alpha=group["weight_decay"]), rate, value=-1)


def unscaled(optimizer: torch.optim.Optimizer, gradient: Tensor) -> tuple[Tensor, Tensor | float]:
    """The true gradient, and whether the step counts: 1, or 0 after an overflow of fp16."""
    if (overflowed := getattr(optimizer, "found_inf", None)) is None:
        return gradient, 1.0
    gradient = (gradient / vars(optimizer)["grad_scale"]).nan_to_num_(0, 0, 0)
    return gradient, (overflowed == 0).to(gradient.dtype)


def _bucket(rows: int, columns: int) -> tuple[int, int]:
    """The shape rounded up to powers of two, unless padding would cost more than it saves."""
    if rows * rows * columns >= _LARGE_PRODUCT:
        return rows, columns
    return 1 << (rows - 1).bit_length(), 1 << (columns - 1).bit_length()


def _orthogonalize(x: Tensor) -> Tensor:
    x = x / torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True).clamp_min(1e-7)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, gram.baddbmm(gram, gram, beta=_CUBIC, alpha=_QUINTIC), x, beta=_LINEAR)
    return x
