"""Training a module that has no fused form: a timm model, or a new kind of layer."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from nas.network.flat import FlatParameters
from nas.network.layouts import Layout, Norm
from search_spaces.nodes import Depthwise


class Unfused:
    """Calls the module's own `forward`, with its weights in `parameters` and in this layout."""

    def __init__(
        self, module: nn.Module, parameters: FlatParameters, layout: Layout, momentum: float
    ) -> None:
        """The layout is one of [batch, channels, height, width]."""
        self._module, self._layout, self._parameters = module.train(), layout, parameters
        self._leaves = {name: parameters.merge([p]) for name, p in module.named_parameters()}
        self._filters = [n for n, p in module.named_parameters() if parameters.is_filter(p)]
        for layer in module.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.train(momentum > 0).momentum = momentum

    def __call__(self, x: Tensor) -> Tensor:
        filters = {name: self._leaves[name].movedim(-1, 1) for name in self._filters}
        is_mixed = x.dtype != self._parameters.others.dtype
        with (
            torch.autocast(x.device.type, x.dtype, is_mixed, cache_enabled=False),
            _InLayout(self._layout, x.dtype),
        ):
            y: Tensor = functional_call(self._module, self._leaves | filters, (x,))
        return (y[:, :, None, None] if y.ndim == 2 else y).to(x.dtype)  # timm has pooled


class _InLayout(TorchFunctionMode):
    """Hands a module's operations to the layout, for its speed and for its rule on pools."""

    def __init__(self, layout: Layout, dtype: torch.dtype) -> None:
        super().__init__()
        self._layout, self._dtype = layout, dtype

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.conv2d:
            return self._convolve(*args, **kwargs)
        if func is functional.batch_norm:
            return self._normalize(*args, **kwargs)
        if func in (functional.avg_pool2d, functional.adaptive_avg_pool2d):
            return self._layout.average(args[0], lambda x: func(x, *args[1:], **kwargs))
        return func(*args, **kwargs)

    def _convolve(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor:
        node = Depthwise((weight.shape[2], weight.shape[3]), 2 if stride in (2, (2, 2)) else 1)
        is_usual = (stride, padding, dilation) == ((node.stride,) * 2, node.padding, (1, 1))
        if is_usual and 1 < groups == len(weight) == x.shape[1]:
            weight = weight.to(torch.promote_types(self._dtype, torch.float32))  # if computed
            x = self._layout.depthwise(self._layout.pack(x.to(self._dtype)), weight, node)
            return x if bias is None else x + bias.to(x.dtype)[:, None, None]
        x, weight = self._layout.pack(x), self._layout.pack(weight)
        return self._layout.conv2d(x, weight, bias, stride, padding, dilation, groups)

    def _normalize(self, x: Tensor, mean: Tensor, variance: Tensor, **options: Any) -> Tensor:
        state = mean, variance, options["weight"], options["bias"]
        if x.ndim != 4 or any(tensor is None for tensor in state):
            return functional.batch_norm(x, mean, variance, **options)
        momentum = options["momentum"] if options["training"] else 0.0
        return self._layout.normalize(x, Norm(*state, momentum, options["eps"]), "linear")
