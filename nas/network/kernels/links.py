"""A sliding window as a table of links between cells.

With that, any kernel, stride, padding and dilation takes the same loop, a gradient is that loop
over the reversed links, and no work is spent on padding.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from search_spaces.nodes import Conv, Depthwise, Pool, Shape

Links = tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]
"""Where each cell's links start; then, for each link, the cell at its other end and its tap."""


class Window(NamedTuple):
    """The links of each output cell, and those of each input cell."""

    grid: tuple[int, int]
    """Of the output."""
    forward: Links
    backward: Links


@lru_cache(maxsize=256)
def window_of(node: Conv | Depthwise | Pool, height: int, width: int) -> Window:
    """An average's taps are replaced by its divisors."""
    _, *grid = node.measure(Shape(1, height, width)).shape
    if isinstance(node, Pool):
        kernel, (above, beside), dilation = (node.kernel,) * 2, (node.padding,) * 2, 1
    else:
        kernel, (above, beside), dilation = node.kernel, node.padding, node.dilation
    row, column, down, across = np.indices((*grid, *kernel)).reshape(4, -1)
    top = row * node.stride + down * dilation - above
    left = column * node.stride + across * dilation - beside
    inside = (top >= 0) & (top < height) & (left >= 0) & (left < width)
    target, source = (row * grid[1] + column)[inside], (top * width + left)[inside]
    tap = (down * kernel[1] + across)[inside]
    if isinstance(node, Pool) and node.kind == "average":
        tap = (
            np.full_like(tap, node.kernel**2) if node.count_padding else np.bincount(target)[target]
        )

    def links(own: NDArray[np.int64], other: NDArray[np.int64], cells: int) -> Links:
        order = own.argsort(kind="stable")
        return own[order].searchsorted(np.arange(cells + 1)), other[order], tap[order]

    forward, backward = (
        links(target, source, math.prod(grid)),
        links(source, target, height * width),
    )
    return Window((grid[0], grid[1]), forward, backward)
