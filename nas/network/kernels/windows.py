"""Depthwise convolution and pooling."""

import math
from typing import Any

import numpy as np
import torch
from numba import prange
from numpy.typing import NDArray
from torch import Tensor

from nas.network.kernels.launching import (
    Floats,
    Kernel,
    Memory,
    empty,
    inlined,
    packed,
    repeats,
    share,
)
from nas.network.kernels.links import window_of
from nas.network.kernels.vectors import LANES, if_below, load, prefetch, store, zeros_for
from search_spaces.nodes import Depthwise, Pool

LARGEST_MAXIMUM = 16
"""The side of a max pool, within which bf16 can hold the number of the winning tap."""
_ROWS = 4  # that share each vector of weights
_AHEAD = 4
_COLUMNS = 4 * LANES  # whose weights stay in the nearest cache


def _rows(x: Tensor) -> tuple[int, int, int, bool]:
    """The tensor as groups, a cell's rows in a group, and a row's width.

    The last value says whether those rows lie side by side, and not a whole image apart.
    """
    count, channels = x.shape[:2]
    if x.ndim == 4:
        rows = math.gcd(count, _ROWS)
        return count // rows, rows, channels, False
    images = x.shape[4]
    together = repeats(channels, images // math.gcd(images, _ROWS))
    return count, images // together, channels * together, True


class Convolve(torch.autograd.Function):
    """A depthwise convolution. The kernel is [channels, 1, rows, columns], and is not rounded."""

    @staticmethod
    def forward(context: Any, x: Tensor, kernel: Tensor, node: Depthwise) -> Tensor:
        x, channels = packed(x), x.shape[1]
        window, rows = window_of(node, *x.shape[2:4]), _rows(x)
        taps = kernel.numpy().reshape(channels, -1).T
        weights = np.ascontiguousarray(np.tile(taps, rows[2] // channels))
        y = empty(x, channels, *window.grid)
        _gather(x, y, weights, *window.forward, x.shape[2] * x.shape[3], *rows)
        context.save_for_backward(x)
        context.rest = window, rows, weights, kernel.shape
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        (x,), (window, rows, weights, shape) = context.saved_tensors, context.rest
        of_x, of_kernel = torch.empty_like(x), np.zeros((shape[0], len(weights)), weights.dtype)
        links, cells = window.backward, math.prod(window.grid)
        _both_gradients(x, packed(gradient), of_x, weights, of_kernel, *links, cells, *rows)
        return of_x, torch.from_numpy(of_kernel.reshape(shape)), None


class Average(torch.autograd.Function):
    """Average pooling."""

    @staticmethod
    def forward(context: Any, x: Tensor, node: Pool) -> Tensor:
        window, rows = window_of(node, *x.shape[2:4]), _rows(x)
        weights = np.empty((node.kernel**2 + 1, rows[2]), "d" if x.dtype == torch.double else "f")
        weights[1:] = 1 / np.arange(1, len(weights))[:, None]
        y = empty(x, x.shape[1], *window.grid)
        _gather(packed(x), y, weights, *window.forward, x.shape[2] * x.shape[3], *rows)
        context.rest = window, rows, weights, x.shape[1:4]
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        window, rows, weights, shape = context.rest
        of_x = empty(gradient, *shape)
        _gather(packed(gradient), of_x, weights, *window.backward, math.prod(window.grid), *rows)
        return of_x, None


class Maximum(torch.autograd.Function):
    """Max pooling."""

    @staticmethod
    def forward(context: Any, x: Tensor, node: Pool) -> Tensor:
        count, channels, height, width, *images = x.shape
        window, line = window_of(node, height, width), channels * math.prod(images)
        y, winners = empty(x, channels, *window.grid), empty(x, channels, *window.grid)
        _largest(packed(x), y, winners, *window.forward, height * width, count, line)
        context.rest = window, winners, line, x.shape[1:4]
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        window, winners, line, shape = context.rest
        of_x, cells = empty(gradient, *shape), math.prod(window.grid)
        _to_winners(packed(gradient), of_x, winners, *window.backward, cells, len(of_x), line)
        return of_x, None


@inlined
def _strides(cells: int, rows: int, width: int, adjacent: bool) -> tuple[int, int, int]:
    """From one group, one cell and one row to the next."""
    if adjacent:
        return cells * rows * width, rows * width, width
    return cells * rows * width, width, cells * width


@inlined
def _counts(count: int, rows_left: int) -> tuple[int, int, int]:
    """The lanes to use in the second, third and fourth row."""
    return (
        count if rows_left > 1 else 0,
        count if rows_left > 2 else 0,
        count if rows_left > 3 else 0,
    )


@inlined
def _foresee(memory: Memory, index: int, cell: int, row: int) -> None:
    """Fetch four rows' vectors some cells ahead, since the CPU cannot foresee these jumps."""
    for number in range(_ROWS):
        prefetch(memory, index + _AHEAD * cell + number * row, LANES)


@Kernel
def _gather(
    parts: int,
    x: Memory,
    y: Memory,
    weights: Floats,
    starts: NDArray[np.int64],
    sources: NDArray[np.int64],
    taps: NDArray[np.int64],
    x_cells: int,
    groups: int,
    rows: int,
    width: int,
    adjacent: bool,
) -> None:
    """Each cell of y becomes the weighted sum of its linked cells of x."""
    cells = len(starts) - 1
    x_group, x_cell, x_row = _strides(x_cells, rows, width, adjacent)
    y_group, y_cell, y_row = _strides(cells, rows, width, adjacent)
    for part in prange(parts):
        first, last = share(groups * cells, part, parts)
        for left in range(0, width, _COLUMNS):
            for place in range(first, last):
                group, cell = divmod(place, cells)
                seen = sources[starts[cell] - 1]
                for row in range(0, rows, _ROWS):
                    for column in range(left, min(left + _COLUMNS, width), LANES):
                        count = width - column
                        count_b, count_c, count_d = _counts(count, rows - row)
                        a = b = c = d = zeros_for(x)
                        for link in range(starts[cell], starts[cell + 1]):
                            index = np.uint64(link)  # spares the check for a negative one
                            weight = load(weights, taps[index] * width + column, count)
                            at = group * x_group + sources[index] * x_cell + row * x_row + column
                            a += weight * load(x, at, count)
                            b += weight * load(x, at + x_row, count_b)
                            c += weight * load(x, at + 2 * x_row, count_c)
                            d += weight * load(x, at + 3 * x_row, count_d)
                            if sources[index] > seen:
                                _foresee(x, at, x_cell, x_row)
                        to = group * y_group + cell * y_cell + row * y_row + column
                        _foresee(y, to, y_cell, y_row)
                        store(y, to, count, a)
                        store(y, to + y_row, count_b, b)
                        store(y, to + 2 * y_row, count_c, c)
                        store(y, to + 3 * y_row, count_d, d)


@Kernel
def _both_gradients(
    parts: int,
    x: Memory,
    gradient: Memory,
    of_x: Memory,
    weights: Floats,
    of_kernel: Floats,
    starts: NDArray[np.int64],
    targets: NDArray[np.int64],
    taps: NDArray[np.int64],
    y_cells: int,
    groups: int,
    rows: int,
    width: int,
    adjacent: bool,
) -> None:
    """`_gather` backward, which also multiplies what it loads by x, for the kernel's gradient."""
    cells = len(starts) - 1
    x_group, x_cell, x_row = _strides(cells, rows, width, adjacent)
    y_group, y_cell, y_row = _strides(y_cells, rows, width, adjacent)
    sums = np.zeros((parts, len(weights), width), weights.dtype)
    for part in prange(parts):
        first, last = share(groups * cells, part, parts)
        own, _ = share(sums.size, part, parts)
        for left in range(0, width, _COLUMNS):
            for place in range(first, last):
                group, cell = divmod(place, cells)
                for row in range(0, rows, _ROWS):
                    for column in range(left, min(left + _COLUMNS, width), LANES):
                        count = width - column
                        count_b, count_c, count_d = _counts(count, rows - row)
                        to = group * x_group + cell * x_cell + row * x_row + column
                        _foresee(x, to, x_cell, x_row)
                        _foresee(of_x, to, x_cell, x_row)
                        newest = targets[starts[cell + 1] - 1] * y_cell + row * y_row + column
                        _foresee(gradient, group * y_group + newest, y_cell, y_row)
                        x_a, x_b = load(x, to, count), load(x, to + x_row, count_b)
                        x_c = load(x, to + 2 * x_row, count_c)
                        x_d = load(x, to + 3 * x_row, count_d)
                        a = b = c = d = zeros_for(x)
                        for link in range(starts[cell], starts[cell + 1]):
                            index = np.uint64(link)
                            tap = taps[index] * width + column
                            at = group * y_group + targets[index] * y_cell + row * y_row + column
                            weight, total = load(weights, tap, count), load(sums, own + tap, count)
                            given = load(gradient, at, count)
                            a, total = a + weight * given, total + x_a * given
                            given = load(gradient, at + y_row, count_b)
                            b, total = b + weight * given, total + x_b * given
                            given = load(gradient, at + 2 * y_row, count_c)
                            c, total = c + weight * given, total + x_c * given
                            given = load(gradient, at + 3 * y_row, count_d)
                            d, total = d + weight * given, total + x_d * given
                            store(sums, own + tap, count, total)
                        store(of_x, to, count, a)
                        store(of_x, to + x_row, count_b, b)
                        store(of_x, to + 2 * x_row, count_c, c)
                        store(of_x, to + 3 * x_row, count_d, d)
    for thread in range(parts):
        for number in range(len(weights)):
            for start in range(0, width, len(of_kernel)):
                for channel in range(len(of_kernel)):
                    of_kernel[channel, number] += sums[thread, number, start + channel]


@Kernel
def _largest(
    parts: int,
    x: Memory,
    y: Memory,
    winners: Memory,
    starts: NDArray[np.int64],
    sources: NDArray[np.int64],
    taps: NDArray[np.int64],
    x_cells: int,
    groups: int,
    line: int,
) -> None:
    """Of equal values the first wins, as in torch."""
    cells = len(starts) - 1
    for part in prange(parts):
        first, last = share(groups * cells, part, parts)
        for place in range(first, last):
            group, cell = divmod(place, cells)
            for column in range(0, line, LANES):
                count, opening = line - column, starts[cell]
                best = load(x, (group * x_cells + sources[opening]) * line + column, count)
                winner = zeros_for(x) + taps[opening]
                for link in range(opening + 1, starts[cell + 1]):
                    index = np.uint64(link)
                    value = load(x, (group * x_cells + sources[index]) * line + column, count)
                    winner = if_below(best, value, taps[index], winner)
                    best = if_below(best, value, value, best)
                store(y, place * line + column, count, best)
                store(winners, place * line + column, count, winner)


@Kernel
def _to_winners(
    parts: int,
    gradient: Memory,
    of_x: Memory,
    winners: Memory,
    starts: NDArray[np.int64],
    targets: NDArray[np.int64],
    taps: NDArray[np.int64],
    y_cells: int,
    groups: int,
    line: int,
) -> None:
    cells = len(starts) - 1
    for part in prange(parts):
        first, last = share(groups * cells, part, parts)
        for place in range(first, last):
            group, cell = divmod(place, cells)
            for column in range(0, line, LANES):
                count, total = line - column, zeros_for(gradient)
                for link in range(starts[cell], starts[cell + 1]):
                    index = np.uint64(link)
                    at = (group * y_cells + targets[index]) * line + column
                    miss = load(winners, at, count) - taps[index]
                    total += if_below(0, miss * miss, 0, load(gradient, at, count))
                store(of_x, place * line + column, count, total)
