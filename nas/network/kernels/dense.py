"""Small dense convolutions in bf16, for tensors whose images lie innermost.

oneDNN spends much of such a call on setting it up and on reordering the kernel. Here the output and
both gradients are sums of small matrix products, one for each of a window's links.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numba import prange
from numpy.typing import NDArray
from torch import Tensor

from nas.network.kernels.launching import Kernel, Memory, compiled, empty, packed, share
from nas.network.kernels.links import window_of
from nas.network.kernels.tiles import COLUMNS, PAIRS, ROWS, add_products, empty_tile, rows_of
from nas.network.kernels.vectors import LANES, load, paired, store
from search_spaces.nodes import Conv

_CPU = torch.cpu.get_capabilities()
_HAS_PAIR_PRODUCTS = bool(_CPU.get("avx512_bf16")) and not _CPU.get("amx_bf16")  # AMX is faster
_SMALL_GRID, _FEW_WEIGHTS = 8, 32 * 32
_CELLS_TOGETHER = 16  # whose activations stay in the cache while every tap visits them


def suits(x: Tensor, kernel: Tensor) -> bool:
    """Whether this convolution can run here, and is faster than in oneDNN."""
    _, inputs, height, _, images = x.shape
    fills_tiles = images % ROWS == inputs % ROWS == len(kernel) % ROWS == 0
    is_small = height <= _SMALL_GRID or inputs * len(kernel) <= _FEW_WEIGHTS
    return _HAS_PAIR_PRODUCTS and x.dtype == torch.bfloat16 and fills_tiles and is_small


class Convolve(torch.autograd.Function):
    """The kernel is [outputs, rows, columns, inputs]."""

    @staticmethod
    def forward(context: Any, x: Tensor, kernel: Tensor, node: Conv) -> Tensor:
        x, kernel = packed(x), kernel.contiguous()
        groups, inputs, height, width, images = x.shape
        outputs, window = len(kernel), window_of(node, height, width)
        weights = _pairs_like(kernel)
        _transpose(
            kernel.view(torch.int32).numpy().reshape(outputs, -1), weights.view(torch.int32).numpy()
        )
        y, steps = empty(x, outputs, *window.grid), (inputs // 2 * outputs, outputs)
        sizes = groups, height * width, images, inputs, outputs
        _gather(y, x, weights, *steps, *window.forward, *sizes)
        context.save_for_backward(x, kernel)
        context.node = node
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        (x, kernel), gradient = context.saved_tensors, packed(gradient)
        groups, inputs, height, width, images = x.shape
        window = window_of(context.node, height, width)
        outputs, row, cells = len(kernel), kernel[0].numel(), math.prod(window.grid)

        of_x, sizes = torch.empty_like(x), (groups, cells, images, outputs, inputs)
        _gather(of_x, gradient, _in_pairs(kernel, row), inputs, row, *window.backward, *sizes)

        # Here the sum runs over images, and each is paired with the one half a group later.
        pairs = _in_pairs(gradient, images // 2 * outputs), _in_pairs(x, images // 2 * inputs)
        of_kernel = torch.zeros(kernel.shape)
        runs, grids = _by_tap(context.node, height, width), (height * width, cells)
        _correlate(*pairs, of_kernel, *runs, groups, *grids, images, inputs, outputs, row)
        return of_x, of_kernel, None


@lru_cache(maxsize=256)
def _by_tap(node: Conv, height: int, width: int) -> tuple[NDArray[np.int64], ...]:
    """Links in runs of one tap and a few cells: the runs' starts, then targets, sources, taps."""
    starts, sources, taps = window_of(node, height, width).forward
    targets = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    keys = targets // _CELLS_TOGETHER * math.prod(node.kernel) + taps
    order = keys.argsort(kind="stable")
    runs = np.append(np.unique(keys[order], return_index=True)[1], len(keys))
    return runs, targets[order], sources[order], taps[order]


def _pairs_like(x: Tensor) -> Tensor:
    """With room for a last tile to read past the end."""
    return torch.empty(x.numel() // 2 + COLUMNS)


def _in_pairs(x: Tensor, line: int) -> Tensor:
    """Each two adjacent lines of this many values as one line of pairs."""
    pairs = _pairs_like(x)
    _pair(x, pairs, x.numel() // (2 * line), line)
    return pairs


@Kernel
def _pair(parts: int, x: Memory, pairs: Memory, lines: int, line: int) -> None:
    for part in prange(parts):
        first, last = share(lines, part, parts)
        for start in range(first * line, last * line, line):
            for at in range(0, line, LANES):
                one, other = (
                    load(x, 2 * start + at, line - at),
                    load(x, 2 * start + line + at, line - at),
                )
                store(pairs, start + at, line - at, paired(one, other))


@compiled
def _transpose(matrix: NDArray[np.int32], flat: NDArray[np.int32]) -> None:
    rows, columns = matrix.shape
    for top in range(0, rows, ROWS):
        for column in range(columns):
            for row in range(ROWS):
                flat[np.uint64(column * rows + top + row)] = matrix[np.uint64(top + row), column]


@Kernel
def _gather(
    parts: int,
    y: Memory,
    x: Memory,
    weights: Memory,
    tap_step: int,
    pair_step: int,
    starts: NDArray[np.int64],
    sources: NDArray[np.int64],
    taps: NDArray[np.int64],
    groups: int,
    x_cells: int,
    images: int,
    inputs: int,
    outputs: int,
) -> None:
    """Each cell of y becomes the sum of its linked cells of x, each times its tap's matrix."""
    cells, pairs = len(starts) - 1, inputs // 2
    for part in prange(parts):
        first, last = share(groups * cells, part, parts)
        for place in range(first, last):
            group, cell = divmod(place, cells)
            for column in range(0, outputs, COLUMNS):
                for image in range(0, images, ROWS):
                    tile = empty_tile()
                    for link in range(starts[cell], starts[cell + 1]):
                        index = np.uint64(link)  # spares the check for a negative one
                        left = ((group * x_cells + sources[index]) * images + image) * pairs
                        right = taps[index] * tap_step + column
                        for pair in range(0, pairs, PAIRS):
                            right_at = right + pair * pair_step, pair_step
                            tile = add_products(tile, x, (left + pair, 1, pairs), weights, right_at)
                    at = (place * images + image) * outputs + column
                    for values in rows_of(tile, y):
                        store(y, at, min(COLUMNS, outputs - column), values)
                        at += outputs


@Kernel
def _correlate(
    parts: int,
    gradient: Memory,
    x: Memory,
    of_kernel: Memory,
    runs: NDArray[np.int64],
    targets: NDArray[np.int64],
    sources: NDArray[np.int64],
    taps: NDArray[np.int64],
    groups: int,
    x_cells: int,
    y_cells: int,
    images: int,
    inputs: int,
    outputs: int,
    row: int,
) -> None:
    """Adds the kernel's gradient to `of_kernel`. Each thread takes some of its rows."""
    pairs = images // 2
    for part in prange(parts):
        first, last = share(outputs // ROWS, part, parts)
        for group in range(groups):
            for run in range(len(runs) - 1):
                for column in range(0, inputs, COLUMNS):
                    for output in range(first * ROWS, last * ROWS, ROWS):
                        tile = empty_tile()
                        for link in range(runs[run], runs[run + 1]):
                            index = np.uint64(link)
                            left = (group * y_cells + targets[index]) * pairs * outputs + output
                            right = (group * x_cells + sources[index]) * pairs * inputs + column
                            for pair in range(0, pairs, PAIRS):
                                left_at = left + pair * outputs, outputs, 1
                                right_at = right + pair * inputs, inputs
                                tile = add_products(tile, gradient, left_at, x, right_at)
                        at = output * row + taps[runs[run]] * inputs + column
                        count = min(COLUMNS, inputs - column)
                        for values in rows_of(tile, of_kernel):
                            store(of_kernel, at, count, load(of_kernel, at, count) + values)
                            at += row
