"""The form in which a network infers: the same function as the plain module, in fewer kernels.

`fold` makes three exact rewrites, for the torch module here and for the ONNX graph:

- normalizations and residual scales become part of the convolution before them;
- an average pool moves behind a 1x1 convolution that narrows;
- sibling convolutions of one shape become one.
"""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from nas.network.layouts import central_taps, is_smoothing
from nas.network.plain import ConvLayer, Network, PoolLayer
from search_spaces.architecture import Architecture
from search_spaces.cost import input_shape
from search_spaces.nodes import Chain, Concat, Conv, Pool, Residual, Shape, measure


@dataclass(frozen=True)
class Filter:
    """A convolution with a bias. `node` gives its geometry and says whether a ReLU follows."""

    node: Conv
    weight: Tensor
    bias: Tensor
    groups: int = 1


@dataclass(frozen=True)
class Fork:
    """Parallel branches, joined along the channels."""

    branches: list[list[Layer]]
    shared: list[tuple[Filter, dict[int, int]]]
    """Merged filters, each with the branches that start from it and how many channels they take."""


@dataclass(frozen=True)
class Sum:
    """The input plus what the body, which ends in a filter, makes of it."""

    body: list[Layer]


class Relu:
    """A ReLU that no filter could take in."""


Layer = Filter | Pool | Fork | Sum | Relu
Weights = Callable[[str, Conv, int], tuple[Tensor, Tensor]]
"""The kernel and bias of a convolution, given its path in the tree and its input channels."""
AnyNetwork = TypeVar("AnyNetwork", bound=Network)


def for_inference(model: AnyNetwork) -> AnyNetwork:
    """A faster copy that computes what the model does in eval mode, and cannot be trained."""
    if not isinstance(model, Network):
        raise TypeError(f"expected a network of this package, not {type(model).__name__}")
    if any(isinstance(child, _Trunk) for child in model.children()):
        return copy.deepcopy(model)
    like = next(model.parameters())
    trunk = _Trunk(fold(model.architecture, trained_weights(model))).to(like.device, like.dtype)
    # All but the stages is copied, so classes, preprocessing and any kind of head carry over.
    return copy.deepcopy(model, {id(model.stages): trunk}).eval().requires_grad_(False)


def fold(architecture: Architecture, weights: Weights, *, merge: bool = True) -> list[Layer]:
    """The layers up to the head. Without `merge`, no fork has shared filters."""

    def chain(nodes: Chain, path: str, shape: Shape) -> list[Layer]:
        layers: list[Layer] = []
        for index, node in enumerate(nodes):
            here = f"{path}.{index}"
            match node:
                case Conv(separable=True):
                    inputs = shape.channels
                    window = Conv(inputs, node.kernel, node.stride, node.padded, False, "linear")
                    layers.append(Filter(window, *weights(f"{here}.depthwise", window, 1), inputs))
                    mixing = Conv(node.channels, norm=node.norm, activation=node.activation)
                    layers.append(Filter(mixing, *weights(here, mixing, inputs)))
                case Conv():
                    _append(layers, Filter(node, *weights(here, node, shape.channels)))
                case Pool():
                    layers.append(node)
                case Concat():
                    branches = [chain(b, f"{here}.{i}", shape) for i, b in enumerate(node.branches)]
                    layers += branches[0] if len(branches) == 1 else [_fork(branches, merge)]
                case Residual():
                    body = chain(node.body, f"{here}.body", shape)
                    layers.append(Sum(_scaled(body, node.scale, shape.channels)))
                    layers += [Relu()] * (node.activation == "relu")
            shape = measure((node,), shape).shape
        return layers

    layers, shape = [], input_shape(architecture)
    for stage in architecture.stages:
        layers += chain(stage.blocks, f"stages.{stage.name}", shape)
        shape = measure(stage.blocks, shape).shape
    return layers


def trained_weights(network: Network) -> Weights:
    """The network's kernels, with the running statistics of their normalizations folded in."""

    @torch.no_grad()
    def weights(path: str, node: Conv, inputs: int) -> tuple[Tensor, Tensor]:
        layer = cast(ConvLayer | nn.Conv2d, network.get_submodule(path))
        conv, norm = (layer.conv, layer.norm) if isinstance(layer, ConvLayer) else (layer, None)
        kernel = central_taps(conv.weight, node.kernel)  # the tree may have been trimmed
        if norm is None:
            bias = kernel.new_zeros(len(kernel)) if conv.bias is None else conv.bias.clone()
            return kernel.clone(), bias
        gain = norm.weight * (cast(Tensor, norm.running_var).double() + norm.eps).rsqrt()
        bias = norm.bias - gain * cast(Tensor, norm.running_mean)
        return (kernel * gain.view(-1, 1, 1, 1)).to(kernel.dtype), bias.to(kernel.dtype)

    return weights


def _append(layers: list[Layer], last: Filter) -> None:
    outputs, inputs = last.weight.shape[:2]
    node, pool = last.node, layers[-1] if layers else None
    narrows = node.kernel == (1, 1) and node.stride == 1 and outputs < inputs
    if not (narrows and isinstance(pool, Pool) and is_smoothing(pool)):
        layers.append(last)
        return
    linear = replace(last, node=replace(node, activation="linear"))
    if pool.count_padding:
        # The padding would dilute the bias, so the bias comes later: as part of a filter that
        # takes the average of each channel.
        box = last.weight.new_full((outputs, 1, pool.kernel, pool.kernel), pool.kernel**-2)
        average = Conv(outputs, (pool.kernel, pool.kernel), activation=node.activation)
        layers[-1:] = [
            replace(linear, bias=torch.zeros_like(last.bias)),
            Filter(average, box, last.bias, groups=outputs),
        ]
    else:
        layers[-1:] = [linear, pool, *[Relu()] * (node.activation == "relu")]


def _scaled(body: list[Layer], scale: float, channels: int) -> list[Layer]:
    match body:
        case [*start, Filter() as last] if scale > 0 or last.node.activation == "linear":
            return [*start, replace(last, weight=last.weight * scale, bias=last.bias * scale)]
    gain = torch.full((channels, 1, 1, 1), scale, dtype=torch.float64)
    return [
        *body,
        Filter(Conv(channels, activation="linear"), gain, torch.zeros(channels), channels),
    ]


def _fork(branches: list[list[Layer]], merge: bool) -> Fork:
    alike: dict[Conv, dict[int, Filter]] = defaultdict(dict)
    for index, branch in enumerate(branches):
        if merge and branch and isinstance(first := branch[0], Filter) and first.groups == 1:
            alike[replace(first.node, channels=0, norm=False)][index] = first
    shared = []
    for node, filters in alike.items():
        if len(filters) > 1:
            weight = torch.cat([member.weight for member in filters.values()])
            bias = torch.cat([member.bias for member in filters.values()])
            widths = {index: len(member.bias) for index, member in filters.items()}
            shared.append((Filter(replace(node, channels=len(bias)), weight, bias), widths))
            for index in filters:
                del branches[index][0]
    return Fork(branches, shared)


def _module(layer: Layer) -> nn.Module:
    match layer:
        case Filter():
            return _Convolution(layer)
        case Pool():
            return PoolLayer(layer)
        case Fork():
            return _Fork(layer)
        case Sum():
            return _Sum(layer.body)
        case Relu():
            return nn.ReLU(inplace=True)


def _sequence(layers: list[Layer]) -> nn.Sequential:
    return nn.Sequential(*map(_module, layers))


class _Trunk(nn.Module):
    def __init__(self, layers: list[Layer]) -> None:
        super().__init__()
        self.layers = _sequence(layers)

    def forward(self, images: Tensor) -> Tensor:
        # `contiguous` would leave an image of one channel, and all that follows, channels first.
        return self.layers(images.clone(memory_format=torch.channels_last))


class _Sum(nn.Module):
    def __init__(self, body: list[Layer]) -> None:
        super().__init__()
        self.body = _sequence(body)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + x


class _Fork(nn.Module):
    def __init__(self, fork: Fork) -> None:
        super().__init__()
        self.shared = nn.ModuleList(_Convolution(merged) for merged, _ in fork.shared)
        self.widths = [widths for _, widths in fork.shared]
        self.branches = nn.ModuleList(map(_sequence, fork.branches))

    def forward(self, x: Tensor) -> Tensor:
        inputs: dict[int, Tensor] = {}
        for merged, widths in zip(self.shared, self.widths, strict=True):
            inputs.update(zip(widths, merged(x).split(list(widths.values()), 1), strict=True))
        return torch.cat([branch(inputs.get(i, x)) for i, branch in enumerate(self.branches)], 1)


class _Convolution(nn.Module):
    """On an x86 CPU, calls oneDNN with the ReLU fused and the kernel already in oneDNN's order.

    `conv2d` reorders the kernel in every call, which at batch 1 is much of the work.
    """

    def __init__(self, layer: Filter) -> None:
        super().__init__()
        kernel = layer.weight.clone(memory_format=torch.channels_last)
        # Not persistent, because loading other values would leave the packed kernel behind.
        self.weight = nn.Buffer(kernel, persistent=False)
        self.bias = nn.Buffer(layer.bias, persistent=False)
        self.node, self.groups = layer.node, layer.groups
        self._flops_a_value = kernel[:, 0].numel() / (self.groups * self.node.stride**2)
        self._packed: tuple[object, tuple[Any, ...]] = None, ()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_packed": (None, ())}  # oneDNN's tensors cannot be copied

    def forward(self, x: Tensor) -> Tensor:
        node = self.node
        if not _suits_onednn(x, self._flops_a_value):
            x = functional.conv2d(
                x, self.weight, self.bias, node.stride, node.padding, 1, self.groups
            )
            return x.relu_() if node.activation == "relu" else x
        packed_for, arguments = self._packed
        if packed_for != (kind := (x.shape, x.dtype, self.weight.dtype)):
            geometry = node.padding, (node.stride,) * 2, (1, 1), self.groups
            kernel = self.weight.contiguous()
            kernel = torch.ops.mkldnn._reorder_convolution_weight(kernel, *geometry, x.shape)
            arguments = (
                kernel,
                self.bias,
                *geometry,
                "relu" if node.activation == "relu" else "none",
                [],
                "",
            )
            self._packed = kind, arguments
        return torch.ops.mkldnn._convolution_pointwise.default(x, *arguments)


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
