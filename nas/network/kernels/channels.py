"""Joining and parting channels, and operations with one number for each channel of each image."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from numba import prange
from torch import Tensor

from nas.network.kernels.launching import BLOCK, Kernel, Memory, empty, packed, share, sweep
from nas.network.kernels.vectors import LANES, load, prefetch, store, zeros_for

_AHEAD = 2048  # values; the CPU's own foresight ends at each page


def joined(pieces: Sequence[Tensor]) -> Tensor:
    """`torch.cat` along the channels."""
    whole, start = empty(pieces[0], sum(piece.shape[1] for piece in pieces)), 0
    for piece in pieces:
        width = piece.shape[1]
        _copy(packed(piece), 0, width, whole, start, whole.shape[1], width, piece.numel() // width)
        start += width
    return whole


def parted(whole: Tensor, widths: Sequence[int]) -> tuple[Tensor, ...]:
    """`torch.split` along the channels, into packed copies."""
    whole, pieces, start = packed(whole), tuple(empty(whole, width) for width in widths), 0
    for piece, width in zip(pieces, widths, strict=True):
        _copy(whole, start, whole.shape[1], piece, 0, width, width, piece.numel() // width)
        start += width
    return pieces


def products(x: Tensor, y: Tensor) -> Tensor:
    """The sum of x * y over the grid."""
    sums = empty(x, x.shape[1], 1, 1)
    _sum(packed(x), packed(y), True, 1.0, sums, *_lines(x))
    return sums


class Mean(torch.autograd.Function):
    """The mean over the grid, and the input again for whatever else reads it.

    That reader, which must be a `Multiply`, then sends its gradient here, to be added to in place.
    """

    @staticmethod
    def forward(context: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        x, means = packed(x), empty(x, x.shape[1], 1, 1)
        groups, cells, line = _lines(x)
        _sum(x, x, False, 1 / cells, means, groups, cells, line)
        context.set_materialize_grads(False)  # torch's zeros would not be packed
        context.shape = x.shape[1:4]
        return means, x.detach()

    @staticmethod
    def backward(context: Any, of_means: Tensor, of_input: Tensor | None) -> Tensor:
        if of_input is None:
            of_input = empty(of_means, *context.shape).zero_()
        cells = of_input.shape[2] * of_input.shape[3]
        ones, offsets = torch.ones_like(of_means), packed(of_means / cells)
        _scale(of_input, packed(ones), offsets, of_input, *_lines(of_input))
        return of_input


class Multiply(torch.autograd.Function):
    """x times factors on a grid of one cell."""

    @staticmethod
    def forward(context: Any, x: Tensor, factors: Tensor) -> Tensor:
        context.save_for_backward(x, factors)
        return _scaled(x, factors)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, factors = context.saved_tensors
        return _scaled(gradient, factors), products(x, gradient)


def _scaled(x: Tensor, factors: Tensor) -> Tensor:
    y = empty(x, x.shape[1])
    _scale(packed(x), packed(factors), packed(torch.zeros_like(factors)), y, *_lines(x))
    return y


def _lines(x: Tensor) -> tuple[int, int, int]:
    """The tensor as groups, cells, and the values of one cell in one group."""
    groups, channels, height, width, *images = x.shape
    return groups, height * width, channels * math.prod(images)


@Kernel
def _copy(
    parts: int,
    source: Memory,
    source_start: int,
    source_width: int,
    target: Memory,
    target_start: int,
    target_width: int,
    width: int,
    cells: int,
) -> None:
    for part in prange(parts):
        first, last = share(cells, part, parts)
        for block in range(first, last, BLOCK):
            for at in range(0, width, LANES):
                for cell in range(block, min(block + BLOCK, last)):
                    values = sweep(source, cell, source_width, source_start + at, width - at)
                    store(target, cell * target_width + target_start + at, width - at, values)


@Kernel
def _sum(
    parts: int,
    x: Memory,
    y: Memory,
    times_y: bool,
    scale: float,
    sums: Memory,
    groups: int,
    cells: int,
    line: int,
) -> None:
    vectors = -(-line // LANES)
    for part in prange(parts):
        first, last = share(groups * vectors, part, parts)
        for place in range(first, last):
            group, column = place // vectors, place % vectors * LANES
            count, total = line - column, zeros_for(x)
            for cell in range(group * cells, (group + 1) * cells):
                value = sweep(x, cell, line, column, count)
                total += value * sweep(y, cell, line, column, count) if times_y else value
            store(sums, group * line + column, count, total * scale)


@Kernel
def _scale(
    parts: int,
    x: Memory,
    factors: Memory,
    offsets: Memory,
    y: Memory,
    groups: int,
    cells: int,
    line: int,
) -> None:
    for part in prange(parts):
        first, last = share(groups * cells, part, parts)
        for place in range(first, last):
            own = place // cells * line
            for column in range(0, line, LANES):
                count = line - column
                prefetch(x, place * line + column + _AHEAD, count)
                prefetch(y, place * line + column + _AHEAD, count)
                value = load(x, place * line + column, count) * load(factors, own + column, count)
                store(y, place * line + column, count, value + load(offsets, own + column, count))
