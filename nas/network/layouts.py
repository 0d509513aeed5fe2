"""Orders for activations in memory, and a training's operations in torch's own kernels.

In all layouts, channels are dimension 1. One rule holds for every backward pass: torch's gradient
of an average pool never gets channels-last data, since it is reported to be wrong for that on CUDA
(pytorch/pytorch#188344) and MPS (#175190). On MPS nothing at all is channels-last.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from nas.network.plain import ACTIVATIONS, pool
from search_spaces.nodes import Activation, Conv, Depthwise, Pool


class Norm(NamedTuple):
    """A batch normalization. Without momentum, the running statistics stay, and are used."""

    mean: Tensor
    variance: Tensor
    weight: Tensor
    bias: Tensor
    momentum: float
    epsilon: float
    owns_input: bool = False
    """Whether nothing else reads its input, so that the backward pass may overwrite that."""


@dataclass(frozen=True)
class Layout:
    """[batch, channels, height, width], in one of torch's memory formats."""

    memory_format: torch.memory_format = torch.channels_last

    @property
    def for_images(self) -> Layout:
        """The layout inside `as_images`."""
        return self

    def enter(self, images: Tensor) -> Tensor:
        return self.pack(images)

    def pack(self, x: Tensor) -> Tensor:
        """The tensor without gaps, such as a slice of channels has."""
        if self.memory_format == torch.contiguous_format:
            return _channels_first(x)
        return x.contiguous(memory_format=self.memory_format)

    def as_images(self, x: Tensor, operation: Callable[[Tensor], Tensor]) -> Tensor:
        """Apply what expects [batch, channels, height, width]."""
        return self.pack(operation(x))

    def convolve(self, x: Tensor, kernel: Tensor, node: Conv) -> Tensor:
        """The kernel is [outputs, rows, columns, inputs], in the precision of x."""
        window = (node.stride, node.stride), node.padding, node.dilation
        return self.conv2d(x, self.pack(kernel.movedim(-1, 1)), None, *window)

    def conv2d(
        self, x: Tensor, kernel: Tensor, bias: Tensor | None, stride: Any, padding: Any, *rest: Any
    ) -> Tensor:
        """`torch.conv2d`, for a layout to guard."""
        return torch.conv2d(x, kernel, bias, stride, padding, *rest)

    def depthwise(self, x: Tensor, kernel: Tensor, node: Depthwise) -> Tensor:
        """The kernel is [channels, 1, rows, columns], and has not been rounded."""
        window = node.stride, node.padding, node.dilation
        return functional.conv2d(x, kernel.to(x.dtype), None, *window, groups=len(kernel))

    def pool(self, x: Tensor, node: Pool) -> Tensor:
        if is_smoothing(node):
            return _Smooth.apply(x, node)
        return pool(x, node) if node.kind == "max" else self.average(x, partial(pool, node=node))

    def average(self, x: Tensor, torchs_pool: Callable[[Tensor], Tensor]) -> Tensor:
        """Apply one of torch's average pools within the rule."""
        return self.pack(_channels_first(torchs_pool(_channels_first(x))))

    def normalize(self, x: Tensor, norm: Norm, activation: Activation) -> Tensor:
        x = functional.batch_norm(x, *norm[:4], norm.momentum > 0, norm.momentum, norm.epsilon)
        return ACTIVATIONS[activation](x)

    def mean(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean on a grid of one cell, and x again, for `multiply` alone to read."""
        return self.pack(x.mean((2, 3), keepdim=True)), x

    def multiply(self, x: Tensor, factors: Tensor) -> Tensor:
        return x * factors

    def products(self, x: Tensor, y: Tensor) -> Tensor:
        """The sum of x * y over the grid, as [batch, channels]."""
        return (x * y).sum((2, 3), dtype=torch.promote_types(x.dtype, torch.float32))

    def features(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """The mean over the grid, as [batch, channels]."""
        return x.mean((2, 3), dtype=dtype)

    def join(self, pieces: Sequence[Tensor], passing: Collection[int] = ()) -> Tensor:
        """Concatenation, whose gradient is packed: strided ones miss the fast kernels.

        `passing` has the indices of the pieces that come straight from `part`, and need no packing.
        """
        return _Join.apply(self, passing, *pieces)

    def part(
        self, x: Tensor, widths: Sequence[int], passing: Collection[int] = ()
    ) -> tuple[Tensor, ...]:
        """The reverse of `join`. The `passing` pieces go straight to one."""
        return _Part.apply(self, x, widths, passing)

    def _joined(self, pieces: Sequence[Tensor]) -> Tensor:
        return self.pack(torch.cat([piece.movedim(1, -1) for piece in pieces], -1).movedim(-1, 1))

    def _parted(
        self, x: Tensor, widths: Sequence[int], passing: Collection[int]
    ) -> tuple[Tensor, ...]:
        pieces = enumerate(x.split(list(widths), 1))
        return tuple(piece if i in passing else self.pack(piece.clone()) for i, piece in pieces)


def central_taps(kernel: Tensor, size: tuple[int, int], rows_axis: int = 2) -> Tensor:
    """A view of the kernel's middle, of this many rows and columns."""
    for axis, taps in enumerate(size, start=rows_axis):
        kernel = kernel.narrow(axis, (kernel.shape[axis] - taps) // 2, taps)
    return kernel


def is_smoothing(node: Pool) -> bool:
    """Whether the pool is an average that keeps the grid."""
    return node.kind == "average" and node.stride == 1 and node.padded and node.kernel % 2 == 1


def _channels_first(x: Tensor) -> Tensor:
    """The tensor, and later its gradient, in torch's plain order.

    `contiguous` would leave the gradient, and the strides of a 1x1 kernel, channels-last.
    """
    return x.reshape(-1).view(x.shape)


class _Join(torch.autograd.Function):
    """`Layout.join`, whose gradient is a parting."""

    @staticmethod
    def forward(context: Any, layout: Layout, passing: Collection[int], *pieces: Tensor) -> Tensor:
        context.passing = passing
        context.layout, context.widths = layout, [piece.shape[1] for piece in pieces]
        return layout._joined(pieces).detach()  # autograd forbids changing a view in place

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *context.layout._parted(gradient, context.widths, context.passing)


class _Part(torch.autograd.Function):
    """`Layout.part`, whose gradient is a joining."""

    @staticmethod
    def forward(
        context: Any, layout: Layout, x: Tensor, widths: list[int], passing: Collection[int]
    ) -> tuple[Tensor, ...]:
        context.layout = layout
        return tuple(piece.detach() for piece in layout._parted(x, widths, passing))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor, None, None]:
        return None, context.layout._joined(gradients), None, None


class _Smooth(torch.autograd.Function):
    """Average pooling whose gradient is again an average."""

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
