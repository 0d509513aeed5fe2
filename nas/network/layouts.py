"""Orders for activations in memory, and the operations that depend on the order.

In all of them, channels are dimension 1.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from nas.network import narrow_norm
from nas.network.plain import pool
from search_spaces.nodes import Conv, Pool
from search_spaces.rewriting import useful_kernel

NormState = tuple[Tensor, Tensor, Tensor, Tensor]
"""Running mean, running variance, weight and bias."""


@dataclass(frozen=True)
class Layout:
    """[batch, channels, height, width], in one of torch's memory formats."""

    memory_format: torch.memory_format = torch.channels_last

    def enter(self, images: Tensor) -> Tensor:
        return self.pack(images)

    def convolve(self, x: Tensor, kernel: Tensor, node: Conv) -> Tensor:
        kernel = self.pack(kernel.movedim(-1, 1))
        return functional.conv2d(x, kernel, None, node.stride, node.padding)

    def separably(self, x: Tensor, filters: Tensor, kernel: Tensor, node: Conv) -> Tensor:
        return self.convolve(_depthwise(x, filters, node), kernel, Conv(node.channels))

    def pool(self, x: Tensor, node: Pool) -> Tensor:
        return _Smooth.apply(x, node) if is_smoothing(node) else pool(x, node)

    def normalize(self, x: Tensor, state: NormState, momentum: float, epsilon: float) -> Tensor:
        """Without momentum, the running statistics stay, and are used instead of the batch's."""
        return functional.batch_norm(x, *state, momentum > 0, momentum, epsilon)

    def pack(self, x: Tensor) -> Tensor:
        """The tensor without gaps, such as a slice of channels has."""
        return x.contiguous(memory_format=self.memory_format)

    def features(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return x.mean((2, 3), dtype=dtype)


@dataclass(frozen=True, kw_only=True)
class BatchInner(Layout):
    """[groups, channels, height, width, images of a group]: halves convolutions' time on a CPU.

    oneDNN's inner loop runs along the last spatial dimension, and a row of 2 to 14 cells, most of
    them at a border, cannot keep it busy. With images as a third dimension, that loop is long
    and has no borders, and taps that fall on padding are skipped for all images at once.
    """

    groups: int
    memory_format: torch.memory_format = torch.channels_last_3d

    def enter(self, images: Tensor) -> Tensor:
        grouped = images.unflatten(0, (self.groups, -1))
        return grouped.permute(0, 3, 4, 1, 2).contiguous().movedim(-1, 1)

    def convolve(self, x: Tensor, kernel: Tensor, node: Conv) -> Tensor:
        cells = x.movedim(1, -1)
        _, height, width, _, _ = cells.shape
        if node.padded and (useful := useful_kernel(node, height, width)) != node.kernel:
            kernel, node = central_taps(kernel, useful, rows_axis=1), replace(node, kernel=useful)
        (rows, columns), (above, beside), stride = node.kernel, node.padding, node.stride

        if rows == columns == 1:
            cells = cells if stride == 1 else cells[:, ::stride, ::stride]
            return functional.linear(cells, kernel.flatten(1)).movedim(-1, 1)

        if 1 in node.kernel and stride == 1 and node.padded:
            # A line of taps needs two dimensions only: its own, and all that lie behind it.
            planes = (cells.flatten(0, 1) if rows == 1 else cells.flatten(2, 3)).movedim(-1, 1)
            line = kernel.flatten(1, 2).unsqueeze(2).movedim(-1, 1)
            planes = functional.conv2d(planes, line, padding=(above + beside, 0))
            return planes.movedim(1, -1).reshape(*cells.shape[:-1], -1).movedim(-1, 1)

        if rows + stride - 1 > height:
            # Left to pad this dimension itself, oneDNN returns garbage for the kernel's gradient.
            x = functional.pad(cells, (0, 0, 0, 0, 0, 0, above, above)).movedim(-1, 1)
            above = 0
        cube = kernel.unsqueeze(3).movedim(-1, 1)
        return functional.conv3d(x, cube, None, (stride, stride, 1), (above, beside, 0))

    def separably(self, x: Tensor, filters: Tensor, kernel: Tensor, node: Conv) -> Tensor:
        _, channels, height, _, images = x.shape
        if node.kernel != (3, 3) or not node.padded or height < 4 or channels < 24:
            # oneDNN's depthwise gradient is fast for nothing else: the dense product beats it.
            return self.convolve(x, kernel * filters.transpose(0, -1), node)
        filters, unstrided = filters.repeat(images, 1, 1, 1), replace(node, stride=1)
        x = _on_planes(x, lambda planes: _depthwise(planes, filters, unstrided))
        return self.convolve(x, kernel, Conv(node.channels, stride=node.stride))

    def pool(self, x: Tensor, node: Pool) -> Tensor:
        return _on_planes(x, lambda planes: Layout().pool(planes, node))

    def normalize(self, x: Tensor, state: NormState, momentum: float, epsilon: float) -> Tensor:
        if momentum and narrow_norm.suits(x):
            return narrow_norm.NarrowNorm.apply(x, *state, momentum, epsilon)
        return super().normalize(x, state, momentum, epsilon)

    def features(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return x.movedim(1, -1).mean((1, 2), dtype=dtype).flatten(0, 1)


def central_taps(kernel: Tensor, size: tuple[int, int], rows_axis: int = 2) -> Tensor:
    """A view of the kernel's middle, of this many rows and columns."""
    for axis, taps in enumerate(size, start=rows_axis):
        kernel = kernel.narrow(axis, (kernel.shape[axis] - taps) // 2, taps)
    return kernel


def _depthwise(x: Tensor, filters: Tensor, node: Conv) -> Tensor:
    filters = filters.movedim(-1, 1)
    return functional.conv2d(x, filters, None, node.stride, node.padding, 1, len(filters))


def _on_planes(x: Tensor, operation: Callable[[Tensor], Tensor]) -> Tensor:
    """For what treats channels and images alike, so that together they fill the registers."""
    planes = operation(x.movedim(1, -1).flatten(3).movedim(-1, 1))
    return planes.movedim(1, -1).unflatten(3, (-1, x.shape[1])).movedim(-1, 1)


def is_smoothing(node: Pool) -> bool:
    """Whether the pool is an average that keeps the grid."""
    return node.kind == "average" and node.stride == 1 and node.padded and node.kernel % 2 == 1


class _Smooth(torch.autograd.Function):
    """Average pooling whose gradient is again an average.

    Torch's own channels-last gradient is several times slower on a CPU, and is reported to be
    wrong on CUDA (pytorch/pytorch#188344) and MPS (#175190).
    """

    @staticmethod
    def forward(context: Any, x: Tensor, node: Pool) -> Tensor:
        context.node = node
        return pool(x, node)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        node = context.node
        counting = Pool("average", node.kernel)
        if not node.count_padding:
            share_inside = pool(torch.ones_like(gradient[:1, :1]), counting)
            gradient = gradient / share_inside
        return pool(gradient, counting), None
