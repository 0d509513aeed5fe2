"""Batch normalization for a CPU and very few channels.

Torch vectorizes over channels, so with 8 of them most of each register idles. Viewing several
cells as one row of more channels fills it; only the per-channel sums must then be pooled by hand.
"""

from typing import Any

import torch
from torch import Tensor

CELLS_PER_ROW = 8
_WIDEST = 16
_FEWEST_CELLS = 8192  # below this, the extra small operations cost more than is gained


def suits(x: Tensor) -> bool:
    cells = x.numel() // x.shape[1]
    return x.shape[1] <= _WIDEST and cells >= _FEWEST_CELLS and cells % CELLS_PER_ROW == 0


class NarrowNorm(torch.autograd.Function):
    """`functional.batch_norm` in training mode, for a tensor whose channels lie last in memory."""

    @staticmethod
    def forward(
        context: Any,
        x: Tensor,
        running_mean: Tensor,
        running_var: Tensor,
        weight: Tensor,
        bias: Tensor,
        momentum: float,
        epsilon: float,
    ) -> Tensor:
        rows = _rows(x)
        # Torch returns the statistics in the precision of the running ones that it is given.
        scratch = weight.new_zeros(2, rows.shape[1])
        means, variances = torch.batch_norm_update_stats(rows, scratch[0], scratch[1], 0.0)
        between, mean = torch.var_mean(means.view(CELLS_PER_ROW, -1), 0, correction=0)
        variance = between + variances.view(CELLS_PER_ROW, -1).mean(0)
        cells = len(rows) * CELLS_PER_ROW
        running_mean.lerp_(mean, momentum)
        running_var.lerp_(variance * (cells / (cells - 1)), momentum)

        tiled = torch.stack([weight, bias, mean, variance]).repeat(1, CELLS_PER_ROW)
        context.save_for_backward(rows, tiled)
        context.epsilon = epsilon
        weight, bias, mean, variance = tiled
        rows = torch.native_batch_norm(rows, weight, bias, mean, variance, False, 0.0, epsilon)[0]
        return _like(x, rows).detach()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, (weight, _, mean, variance) = context.saved_tensors
        upstream, epsilon = _rows(gradient), context.epsilon
        _, *sums = torch.ops.aten.native_batch_norm_backward(
            upstream, rows, weight, mean, variance, None, None, False, epsilon, [False, True, True]
        )
        of_weight, of_bias = totals = torch.stack(sums).view(2, CELLS_PER_ROW, -1).sum(1)

        # The gradient is gain * (upstream - its mean - the part of it along the normalized input).
        gain = weight * (variance + epsilon).rsqrt()
        slope, offset = totals.repeat(1, CELLS_PER_ROW) * gain / -(len(rows) * CELLS_PER_ROW)
        rest = torch.native_batch_norm(rows, slope, offset, mean, variance, False, 0.0, epsilon)[0]
        of_input = _like(gradient, rest.addcmul_(upstream, gain.to(rest.dtype)))
        return of_input, None, None, of_weight, of_bias, None, None


def _rows(x: Tensor) -> Tensor:
    return x.movedim(1, -1).reshape(-1, CELLS_PER_ROW * x.shape[1])


def _like(x: Tensor, rows: Tensor) -> Tensor:
    return rows.view(x.movedim(1, -1).shape).movedim(-1, 1)
