"""Compiling a kernel, and calling it on tensors with as many threads as torch uses."""

import math
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nas.network.kernels.vectors import LANES, Vector, load, prefetch

Floats = NDArray[np.floating[Any]]
Memory = tuple[int, np.generic]
"""A tensor's address, and a number of its elements' type. Making an array would take longer."""

BLOCK = 16
"""The rows that are swept a vector at a time, while what they share stays in registers."""

_ELEMENTS = {
    torch.bfloat16: np.uint16(0),
    torch.float32: np.float32(0),
    torch.float64: np.double(0),
}
_VALUES_FOR_A_THREAD = 2**15  # fewer are done before another thread has started
_MOST_THREADS = numba.config.NUMBA_NUM_THREADS
_ONLY_LOOPS = dict.fromkeys(("comprehension", "reduction", "setitem", "numpy", "fusion"), False)

inlined = numba.njit(forceinline=True, error_model="numpy")
"""For a kernel's helpers."""


def compiled(function: Callable[..., None], **options: Any) -> Callable[..., None]:
    """Compiled on first use, and kept on disk if any of Numba's places can be written to."""
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", **options)
    with suppress(RuntimeError):
        dispatcher.enable_caching()
    return dispatcher


class Kernel:
    """Decorates a function whose first argument is the number of parts that its `prange`s have.

    It is called without that one, and with tensors where it takes `Memory`. The first argument
    given is a tensor whose size stands for the amount of work.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._serial = compiled(function)
        # Numba's cache goes by name, and would take one form for the other.
        twin = FunctionType(function.__code__, function.__globals__)
        twin.__qualname__ = f"{function.__qualname__}_in_parallel"
        self._parallel = compiled(twin, parallel=dict(_ONLY_LOOPS))

    def __call__(self, *arguments: Any) -> None:
        threads = torch.get_num_threads()
        parts = min(threads, _MOST_THREADS, arguments[0].numel() // _VALUES_FOR_A_THREAD)
        given = [
            (each.data_ptr(), _ELEMENTS[each.dtype]) if isinstance(each, Tensor) else each
            for each in arguments
        ]
        if parts < 2:
            self._serial(1, *given)
        else:
            numba.set_num_threads(min(threads, _MOST_THREADS))
            if torch.get_num_threads() != threads:  # Numba's first start sets OpenMP's own count
                torch.set_num_threads(threads)
            self._parallel(parts, *given)


@inlined
def share(count: int, part: int, parts: int) -> tuple[int, int]:
    """Where one thread's share of this many things starts and stops."""
    index = numba.int64(part)  # `prange` counts without a sign
    return count * index // parts, count * (index + 1) // parts


@inlined
def sweep(memory: Memory, row: int, width: int, column: int, count: int) -> Vector:
    """Load from a table that is read in blocks of rows, and fetch that place of the next block.

    The CPU foresees reading along a row, but not down a column.
    """
    prefetch(memory, (row + BLOCK) * width + column, count)
    return load(memory, row * width + column, count)


def repeats(channels: int, count: int) -> int:
    """How many of `count` adjacent sets of channels to take as one row, to fill vectors."""
    return math.gcd(count, LANES // math.gcd(channels, LANES))


def packed(x: Tensor) -> Tensor:
    """The tensor as the kernels take it."""
    return x.contiguous(memory_format=_order(x))


def empty(like: Tensor, channels: int, *grid: int) -> Tensor:
    """A packed tensor for the same images, and on the same grid unless another is given."""
    count, _, height, width, *images = like.shape
    shape = count, channels, *(grid or (height, width)), *images
    return torch.empty(shape, dtype=like.dtype, memory_format=_order(like))


def _order(x: Tensor) -> torch.memory_format:
    return torch.channels_last if x.ndim == 4 else torch.channels_last_3d
