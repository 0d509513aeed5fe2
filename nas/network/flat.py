"""A network's parameters gathered in one buffer, so that each update is one kernel."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nas.network.plain import is_depthwise


class FlatParameters:
    """Moves parameters into one buffer and leaves them as views of it.

    The module keeps working and is always up to date. `filters` holds the kernels that mix
    channels, channels last, and `others` everything else; both carry their gradients in `.grad`.
    """

    def __init__(self, module: nn.Module, dtype: torch.dtype) -> None:
        parameters = list(module.parameters())
        like = parameters[0]
        convolutions = [each for each in module.modules() if isinstance(each, nn.Conv2d)]
        self._mixing = {each.weight for each in convolutions if not is_depthwise(each)}
        self.filters = like.new_zeros(sum(p.numel() for p in self._mixing))
        self.others = like.new_zeros(sum(p.numel() for p in parameters) - len(self.filters))
        self.filters.grad = self._filter_gradients = torch.zeros_like(self.filters)
        self.others.grad = self._other_gradients = torch.zeros_like(self.others)
        self.gradients = self._filter_gradients, self._other_gradients
        self.filter_shapes: list[tuple[int, int]] = []
        """Outputs by inputs times taps, for each convolution in `filters`, in order."""
        self._rounded = self.filters.to(dtype)
        self._used = {True: 0, False: 0}
        self._leaves: list[Tensor] = []
        self._gradients: list[Tensor] = []

    def merge(self, parameters: Sequence[Tensor]) -> Tensor:
        """One differentiable tensor that stacks the parameters along their first dimension.

        Filters come as [outputs, height, width, inputs], in the precision of the computation.
        """
        is_filter = self.is_filter(parameters[0])
        parts = [p.detach().movedim(1, -1) if is_filter else p.detach() for p in parameters]
        stacked = torch.cat(parts) if len(parts) > 1 else parts[0]  # which may be a scalar
        start = self._used[is_filter]
        self._used[is_filter] += stacked.numel()
        master, leaf, gradient = (
            buffer[start : self._used[is_filter]].view(stacked.shape)
            for buffer in (
                (self.filters, self._rounded, self._filter_gradients)
                if is_filter
                else (self.others, self.others, self._other_gradients)
            )
        )
        master.copy_(stacked)
        views = master.split(list(map(len, parts))) if len(parts) > 1 else [master]
        for parameter, view in zip(parameters, views, strict=True):
            parameter.data = view.movedim(-1, 1) if is_filter else view
            if is_filter:
                self.filter_shapes.append((len(view), view[0].numel()))
        self._leaves.append(leaf.detach().requires_grad_())
        self._gradients.append(gradient)
        return self._leaves[-1]

    def is_filter(self, parameter: Tensor) -> bool:
        return parameter in self._mixing

    def buffer_of(self, parameter: Tensor) -> Tensor:
        return self.filters if self.is_filter(parameter) else self.others

    def refresh(self) -> None:
        """Round the kernels to the precision of the computation, after an update."""
        self._rounded.copy_(self.filters)

    def backward(self, loss: Tensor) -> None:
        """Replace the gradients by those of this loss."""
        found = torch.autograd.grad(loss, self._leaves, materialize_grads=True)
        for dtype in dict.fromkeys(gradient.dtype for gradient in found):  # a GPU kernel for each
            chosen = [index for index, gradient in enumerate(found) if gradient.dtype == dtype]
            torch._foreach_copy_([self._gradients[i] for i in chosen], [found[i] for i in chosen])


def part_of(flat: Tensor, parameter: Tensor) -> Tensor:
    """A parameter's part of a tensor that is laid out like its buffer."""
    return flat.as_strided(parameter.shape, parameter.stride(), parameter.storage_offset())


def merge_buffers(buffers: Sequence[Tensor]) -> Tensor:
    """Join vectors that need no gradient, and leave them as views of the result."""
    joined = torch.cat(list(buffers))
    for buffer, view in zip(buffers, joined.split(list(map(len, buffers))), strict=True):
        buffer.data = view
    return joined
