"""The layouts of an x86 CPU: dense convolutions by oneDNN, and all else by our own kernels."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from nas.network.kernels import channels, dense, windows
from nas.network.kernels.norm import FUSED_ACTIVATIONS, Normalize
from nas.network.layouts import Layout, Norm, central_taps
from nas.network.plain import ACTIVATIONS
from search_spaces.nodes import Activation, Conv, Depthwise, Pool
from search_spaces.rewriting import useful_kernel

_ONEDNN_BATCH = 16  # on one thread, torch keeps a 1x1 convolution of fewer images from oneDNN
_MANY_CELLS = 1024


@dataclass(frozen=True)
class Compiled(Layout):
    """Channels last."""

    def convolve(self, x: Tensor, kernel: Tensor, node: Conv) -> Tensor:
        if kernel.shape[1] == kernel.shape[2] == node.stride == 1:
            return _mixed(x.movedim(1, -1), kernel).movedim(-1, 1)
        return super().convolve(x, kernel, node)

    def conv2d(
        self, x: Tensor, kernel: Tensor, bias: Tensor | None, stride: Any, padding: Any, *rest: Any
    ) -> Tensor:
        is_tiny = x.shape[2] < kernel.shape[2] or x.shape[3] < kernel.shape[3]
        if is_tiny and stride not in (1, (1, 1)):
            # Left to pad such a grid itself, oneDNN can return garbage for the kernel's gradient.
            above, beside = (padding, padding) if isinstance(padding, int) else padding
            x, padding = self.pack(functional.pad(x, (beside, beside, above, above))), 0
        return super().conv2d(x, kernel, bias, stride, padding, *rest)

    def depthwise(self, x: Tensor, kernel: Tensor, node: Depthwise) -> Tensor:
        return windows.Convolve.apply(x, kernel, node)

    def pool(self, x: Tensor, node: Pool) -> Tensor:
        if node.kind == "average":
            return windows.Average.apply(x, node)
        if node.kernel <= windows.LARGEST_MAXIMUM:
            return windows.Maximum.apply(x, node)
        return self.as_images(x, lambda images: Layout().pool(images, node))

    def normalize(self, x: Tensor, norm: Norm, activation: Activation) -> Tensor:
        if activation in FUSED_ACTIVATIONS:
            return Normalize.apply(x, norm.weight, norm.bias, norm, activation)
        return ACTIVATIONS[activation](self.normalize(x, norm, "linear"))

    def mean(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return channels.Mean.apply(x)

    def multiply(self, x: Tensor, factors: Tensor) -> Tensor:
        return channels.Multiply.apply(x, factors)

    def products(self, x: Tensor, y: Tensor) -> Tensor:
        return _by_image(channels.products(x, y))

    def features(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return _by_image(self.mean(x)[0]).to(dtype)

    def _joined(self, pieces: Sequence[Tensor]) -> Tensor:
        return channels.joined(pieces)

    def _parted(
        self, x: Tensor, widths: Sequence[int], passing: Collection[int]
    ) -> tuple[Tensor, ...]:
        return channels.parted(x, widths)  # `joined` reads packed pieces only


@dataclass(frozen=True, kw_only=True)
class BatchInner(Compiled):
    """[groups, channels, height, width, images of a group]: halves convolutions' time.

    oneDNN's inner loop runs along the last spatial dimension, and a row of 2 to 14 cells, most of
    them at a border, cannot keep it busy. With images as a third dimension, that loop is long
    and has no borders, and taps that fall on padding are skipped for all images at once.
    """

    groups: int
    memory_format: torch.memory_format = torch.channels_last_3d

    @property
    def for_images(self) -> Layout:
        return Compiled()

    def enter(self, images: Tensor) -> Tensor:
        grouped = images.unflatten(0, (self.groups, -1))
        return grouped.permute(0, 3, 4, 1, 2).contiguous().movedim(-1, 1)

    def as_images(self, x: Tensor, operation: Callable[[Tensor], Tensor]) -> Tensor:
        return self.enter(operation(x.permute(0, 4, 2, 3, 1).flatten(0, 1).movedim(-1, 1)))

    def convolve(self, x: Tensor, kernel: Tensor, node: Conv) -> Tensor:
        _, _, height, width, _ = x.shape
        if node.kernel != (1, 1) and dense.suits(x, kernel):
            return dense.Convolve.apply(x, kernel, node)
        if node.dilation > 1:
            return self.as_images(x, lambda images: Layout().convolve(images, kernel, node))
        if node.padded and (useful := useful_kernel(node, height, width)) != node.kernel:
            kernel, node = central_taps(kernel, useful, rows_axis=1), replace(node, kernel=useful)
        (rows, columns), (above, beside), stride = node.kernel, node.padding, node.stride

        if rows == columns == 1:
            x = x if stride == 1 else x[:, :, ::stride, ::stride]
            return super().convolve(x, kernel, Conv(node.channels))

        cells = x.movedim(1, -1)
        if 1 in node.kernel and stride == 1 and node.padded and rows * columns % 2:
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


def _mixed(cells: Tensor, kernel: Tensor) -> Tensor:
    """A 1x1 convolution of cells that have their channels last.

    Torch gives a product in fp32 to MKL, which on AMD takes a third longer than oneDNN does.
    """
    count = cells.shape[:-1].numel()
    if cells.dtype != torch.float32 or count < _MANY_CELLS or count % _ONEDNN_BATCH:
        return functional.linear(cells, kernel.flatten(1))
    images = cells.reshape(_ONEDNN_BATCH, 1, -1, cells.shape[-1]).movedim(-1, 1)
    mixed = torch.conv2d(images, kernel.movedim(-1, 1))
    return mixed.movedim(1, -1).contiguous().view(*cells.shape[:-1], -1)


def _by_image(x: Tensor) -> Tensor:
    """From a grid of one cell to [batch, channels]."""
    return x.movedim(1, -1).reshape(-1, x.shape[1])
