"""Batch normalization and its activation, in two passes over memory each way.

The tensor is seen as rows that hold the channels several times over, so that even eight channels
fill a vector.
"""

import math
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from nas.network.kernels.launching import (
    BLOCK,
    Floats,
    Kernel,
    Memory,
    inlined,
    packed,
    repeats,
    share,
    sweep,
)
from nas.network.kernels.vectors import LANES, Vector, exp2, if_below, load, store, zeros_for
from nas.network.layouts import Norm

FUSED_ACTIVATIONS = "linear", "relu", "hard_swish", "silu"
_LINEAR, _RELU, _HARD_SWISH, _SILU = range(4)


class Normalize(torch.autograd.Function):
    """`functional.batch_norm`, then one of `FUSED_ACTIVATIONS`."""

    @staticmethod
    def forward(
        context: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        norm: Norm,
        name: str,
    ) -> Tensor:
        x = packed(x)
        y, channels = torch.empty_like(x), x.shape[1]
        width = channels * repeats(channels, x.numel() // channels)
        rows, activation = x.numel() // width, FUSED_ACTIVATIONS.index(name)
        state = weight.numpy(), bias.numpy(), norm.mean.numpy(), norm.variance.numpy()
        columns = np.empty((4, width), state[0].dtype)
        _forward(x, y, rows, columns, *state, float(norm.momentum), norm.epsilon, activation)
        context.save_for_backward(x)
        context.owns_input = norm.owns_input
        context.rest = rows, columns, norm.momentum > 0, activation
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x,), (rows, columns, uses_batch, activation) = context.saved_tensors, context.rest
        # Where it may, the gradient takes x's place, which is in the cache already.
        of_x = x.detach() if context.owns_input else torch.empty_like(x)
        of_weight, of_bias = sums = np.zeros((2, x.shape[1]), columns.dtype)
        _backward(x, packed(gradient), of_x, rows, columns, sums, uses_batch, activation)
        return of_x, torch.from_numpy(of_weight), torch.from_numpy(of_bias), None, None


@inlined
def _clamped(z: Vector, low: float, high: float) -> Vector:
    z = if_below(z, low, low, z)
    return if_below(high, z, high, z)


@inlined
def _sigmoid(z: Vector) -> Vector:
    return 1 / (1 + exp2(_clamped(z * (-1 / math.log(2)), -60, 60)))


@inlined
def _activate(z: Vector, activation: int) -> Vector:
    if activation == _RELU:
        return if_below(z, 0, 0, z)
    if activation == _HARD_SWISH:
        return z * _clamped(z * (1 / 6) + 0.5, 0, 1)
    if activation == _SILU:
        return z * _sigmoid(z)
    return z


@inlined
def _before_activation(gradient: Vector, z: Vector, activation: int) -> Vector:
    if activation == _RELU:
        return if_below(0, z, gradient, 0)
    if activation == _HARD_SWISH:
        return if_below(-3, z, gradient, 0) * if_below(z, 3, z * (1 / 3) + 0.5, 1)
    if activation == _SILU:
        sigmoid = _sigmoid(z)
        return gradient * sigmoid * (1 + z * (1 - sigmoid))
    return gradient


@inlined
def _channel_sum(sums: Floats, row: int, channel: int, channels: int) -> float:
    """Over the threads' parts, and over the columns that hold this channel."""
    total = 0.0
    for part in range(sums.shape[0]):
        for column in range(channel, sums.shape[2], channels):
            total += sums[part, row, column]
    return total


@Kernel
def _forward(
    parts: int,
    x: Memory,
    y: Memory,
    rows: int,
    columns: Floats,
    weight: Floats,
    bias: Floats,
    running_mean: Floats,
    running_var: Floats,
    momentum: float,
    epsilon: float,
    activation: int,
) -> None:
    """Fills `columns` with each column's gain, offset, mean and inverse deviation."""
    channels, width = len(weight), columns.shape[1]
    sums = np.zeros((parts, 2, width), weight.dtype)
    # Sums are taken around the first cell, or a large mean would swallow a small variance.
    origin = np.empty(width, weight.dtype)
    for start in range(0, width, channels):
        for at in range(0, channels, LANES):
            store(origin, start + at, channels - at, load(x, at, channels - at))

    for part in prange(parts):
        first, last = share(rows if momentum > 0 else 0, part, parts)
        own, _ = share(sums.size, part, parts)
        for block in range(first, last, BLOCK):
            for at in range(0, width, LANES):
                count = width - at
                centre, total, squares = load(origin, at, count), zeros_for(x), zeros_for(x)
                for row in range(block, min(block + BLOCK, last)):
                    value = sweep(x, row, width, at, count) - centre
                    total += value
                    squares += value * value
                store(sums, own + at, count, load(sums, own + at, count) + total)
                store(sums, own + width + at, count, load(sums, own + width + at, count) + squares)

    cells = rows * width // channels
    for channel in range(channels):
        mean, variance = running_mean[channel], running_var[channel]
        if momentum > 0:
            shift = _channel_sum(sums, 0, channel, channels) / cells
            mean = origin[channel] + shift
            variance = max(_channel_sum(sums, 1, channel, channels) / cells - shift * shift, 0.0)
            unbiased = variance * cells / max(cells - 1, 1)
            running_mean[channel] += momentum * (mean - running_mean[channel])
            running_var[channel] += momentum * (unbiased - running_var[channel])
        inverse = 1 / math.sqrt(variance + epsilon)
        for column in range(channel, width, channels):
            columns[0, column] = weight[channel] * inverse
            columns[1, column] = bias[channel] - weight[channel] * inverse * mean
            columns[2, column], columns[3, column] = mean, inverse

    for part in prange(parts):
        first, last = share(rows, part, parts)
        for block in range(first, last, BLOCK):
            for at in range(0, width, LANES):
                count = width - at
                gain, offset = load(columns, at, count), load(columns, width + at, count)
                for row in range(block, min(block + BLOCK, last)):
                    z = sweep(x, row, width, at, count) * gain + offset
                    store(y, row * width + at, count, _activate(z, activation))


@Kernel
def _backward(
    parts: int,
    x: Memory,
    gradient: Memory,
    of_x: Memory,
    rows: int,
    columns: Floats,
    of_affine: Floats,
    uses_batch: bool,
    activation: int,
) -> None:
    """Fills `of_affine` with the gradients of the weight and of the bias."""
    channels, width = of_affine.shape[1], columns.shape[1]
    sums = np.zeros((parts, 2, width), columns.dtype)
    for part in prange(parts):
        first, last = share(rows, part, parts)
        own, _ = share(sums.size, part, parts)
        for block in range(first, last, BLOCK):
            for at in range(0, width, LANES):
                count = width - at
                gain, offset = load(columns, at, count), load(columns, width + at, count)
                mean, along, total = (
                    load(columns, 2 * width + at, count),
                    zeros_for(x),
                    zeros_for(x),
                )
                for row in range(block, min(block + BLOCK, last)):
                    value = sweep(x, row, width, at, count)
                    given = sweep(gradient, row, width, at, count)
                    given = _before_activation(given, value * gain + offset, activation)
                    along += given * (value - mean)
                    total += given
                store(sums, own + at, count, load(sums, own + at, count) + along)
                store(sums, own + width + at, count, load(sums, own + width + at, count) + total)

    # Through the batch's statistics, x also gets a gradient that is a straight line in x.
    line = np.zeros((2, width), columns.dtype)
    for channel in range(channels):
        inverse = columns[3, channel]
        of_affine[0, channel] = _channel_sum(sums, 0, channel, channels) * inverse
        of_affine[1, channel] = _channel_sum(sums, 1, channel, channels)
        factor = -columns[0, channel] * channels / (rows * width) if uses_batch else 0.0
        rise = factor * of_affine[0, channel] * inverse
        for column in range(channel, width, channels):
            line[0, column] = rise
            line[1, column] = factor * of_affine[1, channel] - rise * columns[2, channel]

    for part in prange(parts):
        first, last = share(rows, part, parts)
        for block in range(first, last, BLOCK):
            for at in range(0, width, LANES):
                count = width - at
                gain, offset = load(columns, at, count), load(columns, width + at, count)
                slope, level = load(line, at, count), load(line, width + at, count)
                for row in range(block, min(block + BLOCK, last)):
                    value = sweep(x, row, width, at, count)
                    given = sweep(gradient, row, width, at, count)
                    given = _before_activation(given, value * gain + offset, activation)
                    store(of_x, row * width + at, count, given * gain + (value * slope + level))
