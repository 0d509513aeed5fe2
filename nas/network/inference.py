"""The module that infers: the same function as the plain one, in fewer kernels.

It runs the folded layers, with sibling convolutions of one shape merged into one.
"""

import copy
import math
from collections import OrderedDict, defaultdict
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from nas.network.folding import Activate, Filter, Join, Layer, Plain, Product, Sum, fold
from nas.network.plain import ACTIVATIONS, GlobalPoolLayer, Network, PoolLayer
from search_spaces import TimmModel
from search_spaces.nodes import Activation, Conv, GlobalPool, Pool


def for_inference[AnyNetwork: Network](model: AnyNetwork) -> AnyNetwork:
    """A faster copy that computes what the model does in eval mode, and cannot be trained.

    A timm model is only copied.
    """
    if not isinstance(model, Network):
        raise TypeError(f"expected a network of this package, not {type(model).__name__}")
    is_folded = any(isinstance(module, _ChannelsLast) for module in model.modules())
    if is_folded or isinstance(model.architecture, TimmModel):
        return copy.deepcopy(model).eval().requires_grad_(False)
    folded = OrderedDict((name, _sequence(layers)) for name, layers in fold(model).items())
    next(iter(folded.values())).insert(0, _ChannelsLast())
    like = next(model.parameters())
    stages = nn.Sequential(OrderedDict[str, nn.Module](folded)).to(like.device, like.dtype)
    # All but the stages is copied, so classes, preprocessing and any kind of head carry over.
    return copy.deepcopy(model, {id(model.stages): stages}).eval().requires_grad_(False)


def _module(layer: Layer) -> nn.Module:
    match layer:
        case Filter():
            return _Convolution(layer)
        case Activate():
            return _Activation(layer.activation)
        case Pool():
            return PoolLayer(layer)
        case GlobalPool():
            return GlobalPoolLayer()
        case Join(branches, widths):
            return _Branches(branches) if widths is None else _Shares(branches, widths)
        case Sum():
            return _Sum(layer.body)
        case Product():
            return _Product(layer.body)
        case Plain():
            return _Plain(layer.module)


def _sequence(layers: list[Layer]) -> nn.Sequential:
    return nn.Sequential(*map(_module, layers))


class _ChannelsLast(nn.Module):
    """Puts its input into the order that oneDNN is fastest in."""

    def forward(self, images: Tensor) -> Tensor:
        # `contiguous` would leave an image of one channel, and all that follows, channels first.
        return images.clone(memory_format=torch.channels_last)


class _Plain(nn.Module):
    """Gives a module the memory order that it was written for, in case it calls `view`."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = copy.deepcopy(module)

    def forward(self, x: Tensor) -> Tensor:
        return self.module(x.contiguous()).contiguous(memory_format=torch.channels_last)


class _Activation(nn.Module):
    """An activation that no convolution could take in."""

    def __init__(self, activation: Activation) -> None:
        super().__init__()
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        return ACTIVATIONS[self.activation](x)


class _Sum(nn.Module):
    """The input plus what the body makes of it."""

    def __init__(self, body: list[Layer]) -> None:
        super().__init__()
        self.body = _sequence(body)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + x


class _Product(nn.Module):
    """The input times what the body makes of it."""

    def __init__(self, body: list[Layer]) -> None:
        super().__init__()
        self.body = _sequence(body)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.body(x)


class _Shares(nn.Module):
    """Branches on shares of the channels, joined."""

    def __init__(self, branches: list[list[Layer]], widths: list[int]) -> None:
        super().__init__()
        self.branches, self.widths = nn.ModuleList(map(_sequence, branches)), widths

    def forward(self, x: Tensor) -> Tensor:
        shares = zip(self.branches, x.split(self.widths, 1), strict=True)
        return torch.cat([branch(share) for branch, share in shares], 1)


class _Branches(nn.Module):
    """Branches on one input. Those that begin with convolutions of one shape share a single one."""

    def __init__(self, branches: list[list[Layer]]) -> None:
        super().__init__()
        alike: dict[Conv, dict[int, Filter]] = defaultdict(dict)
        for index, branch in enumerate(branches):
            match branch:
                case [Filter(Conv() as node) as first, *_]:
                    alike[replace(node, channels=0)][index] = first
        self.shared = nn.ModuleList()
        self.widths: list[dict[int, int]] = []  # of each shared convolution's parts, by branch
        rests = list(branches)
        for node, filters in alike.items():
            if len(filters) > 1:
                weight = torch.cat([member.weight for member in filters.values()])
                bias = torch.cat([member.bias for member in filters.values()])
                merged = Filter(replace(node, channels=len(bias)), weight, bias)
                self.shared.append(_Convolution(merged))
                self.widths.append({index: len(member.bias) for index, member in filters.items()})
                for index in filters:
                    rests[index] = branches[index][1:]
        self.branches = nn.ModuleList(map(_sequence, rests))

    def forward(self, x: Tensor) -> Tensor:
        inputs: dict[int, Tensor] = {}
        for merged, widths in zip(self.shared, self.widths, strict=True):
            inputs.update(zip(widths, merged(x).split(list(widths.values()), 1), strict=True))
        return torch.cat([branch(inputs.get(i, x)) for i, branch in enumerate(self.branches)], 1)


class _Convolution(nn.Module):
    """On an x86 CPU, calls oneDNN with the activation fused and the kernel already in its order.

    `conv2d` reorders the kernel in every call, which at batch 1 is much of the work.
    """

    def __init__(self, layer: Filter) -> None:
        super().__init__()
        node, kernel = layer.node, layer.weight.clone(memory_format=torch.channels_last)
        # Not persistent, because loading other values would leave the packed kernel behind.
        self.weight = nn.Buffer(kernel, persistent=False)
        self.bias = nn.Buffer(layer.bias.detach().clone(), persistent=False)
        self.node, self.groups = node, layer.groups
        self._flops_a_value = kernel[:, 0].numel() / (self.groups * node.stride**2)
        if self.groups > 1:
            self._flops_a_value *= _DEPTHWISE_WEIGHT
        self._packed: tuple[object, tuple[Any, ...]] = None, ()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_packed": (None, ())}  # oneDNN's tensors cannot be copied

    def forward(self, x: Tensor) -> Tensor:
        node = self.node
        if not _suits_onednn(x, self._flops_a_value):
            window = node.stride, node.padding, node.dilation, self.groups
            x = functional.conv2d(x, self.weight, self.bias, *window)
            return ACTIVATIONS[node.activation](x)
        packed_for, arguments = self._packed
        if packed_for != (kind := (x.shape, x.dtype, self.weight.dtype)):
            arguments = self._arguments_for_onednn(x.shape)
            self._packed = kind, arguments
        x = torch.ops.mkldnn._convolution_pointwise.default(x, *arguments)
        return x if node.activation in _FUSED else ACTIVATIONS[node.activation](x)

    def _arguments_for_onednn(self, shape: torch.Size) -> tuple[Any, ...]:
        node = self.node
        window = node.padding, (node.stride,) * 2, (node.dilation,) * 2, self.groups
        kernel = torch.ops.mkldnn._reorder_convolution_weight(
            self.weight.contiguous(), *window, shape
        )
        activation, variant = _FUSED.get(node.activation, _FUSED["linear"])
        return kernel, self.bias, *window, activation, [], variant


_FUSED: dict[Activation, tuple[str, str]] = {
    "linear": ("none", ""),
    "relu": ("relu", ""),
    "silu": ("swish", ""),
    "hard_swish": ("hardswish", ""),
    "gelu": ("gelu", "none"),
}
"""oneDNN's name and variant of the activations that it applies within a convolution."""

_DEPTHWISE_WEIGHT = 100
"""In `conv2d` a depthwise FLOP is so slow that oneDNN repays its call this much sooner."""

_FEWEST_FLOPS: dict[torch.dtype, int] = {}
"""The precisions that oneDNN has here, and the work that repays the cost of calling it."""
if torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability():
    _FEWEST_FLOPS[torch.float32] = 700_000
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        _FEWEST_FLOPS[torch.bfloat16] = 0


def _suits_onednn(x: Tensor, flops_a_value: float) -> bool:
    """Tracing, autograd and autocast know only torch's public operations."""
    return (
        x.is_cpu
        and not (torch.compiler.is_compiling() or torch._C._is_tracing())
        and x.numel() * flops_a_value >= _FEWEST_FLOPS.get(x.dtype, math.inf)
        and not (x.requires_grad or torch.is_autocast_enabled("cpu"))
    )
