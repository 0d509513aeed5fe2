"""A trained network as few and simple layers, which the torch and ONNX inference forms both run.

The rewrites are exact:

- normalizations, gains and residual scales become part of a convolution next to them;
- an average pool moves behind a 1x1 convolution that narrows.

A module that no rule here knows stays as it is, in a `Plain` layer.
"""

from dataclasses import dataclass, replace
from typing import Any, cast

import torch
from torch import Tensor, nn

from nas.network import plain
from nas.network.layouts import central_taps, is_smoothing
from search_spaces.cost import input_shape
from search_spaces.nodes import (
    Activation,
    Chain,
    Conv,
    Depthwise,
    GlobalPool,
    Pool,
    Shape,
    measure,
)
from search_spaces.rewriting import useful_kernel


@dataclass(frozen=True)
class Filter:
    """A convolution with a bias. `node` gives its geometry and the activation that follows."""

    node: Conv | Depthwise
    weight: Tensor
    bias: Tensor

    @property
    def groups(self) -> int:
        return len(self.weight) if isinstance(self.node, Depthwise) else 1

    @property
    def is_pointwise(self) -> bool:
        return self.node.kernel == (1, 1) and self.node.stride == 1

    def with_activation(self, activation: Activation) -> Filter:
        return replace(self, node=replace(self.node, activation=activation))


@dataclass(frozen=True)
class Activate:
    """An activation that follows something other than a filter."""

    activation: Activation


@dataclass(frozen=True)
class Join:
    """Parallel branches, joined along the channels."""

    branches: list[list[Layer]]
    widths: list[int] | None = None
    """How many of the input's channels each branch takes, unless each takes them all."""


@dataclass(frozen=True)
class Sum:
    """The input plus what the body makes of it."""

    body: list[Layer]


@dataclass(frozen=True)
class Product:
    """The input times what the body makes of it."""

    body: list[Layer]


@dataclass(frozen=True)
class Plain:
    """One of the network's own modules, with the shape of its input."""

    module: nn.Module
    shape: Shape


Layer = Filter | Activate | Pool | GlobalPool | Join | Sum | Product | Plain


@torch.no_grad()
def fold(network: plain.Network, *, fixed_size: bool = False) -> dict[str, list[Layer]]:
    """The layers of each stage. They may share tensors and modules with the network.

    With `fixed_size` they suit the architecture's own image size only, and lose the kernel taps
    that see nothing but padding there.
    """
    folder, shape = _Folder(network.head.weight, fixed_size), input_shape(network.tree)
    stages = {}
    for stage, modules in zip(network.tree.stages, network.stages, strict=True):
        stages[stage.name] = folder.chain(stage.blocks, cast(nn.Sequential, modules), shape)
        shape = measure(stage.blocks, shape).shape
    return stages


class _Folder:
    """Walks a tree and its modules together."""

    def __init__(self, like: Tensor, fixed_size: bool) -> None:
        self._device, self._fixed_size = like.device, fixed_size
        # Factors are worked out in at least fp32, whatever precision the kernels have.
        self._dtype = torch.promote_types(like.dtype, torch.float32)

    def chain(self, nodes: Chain, modules: nn.Sequential, shape: Shape) -> list[Layer]:
        layers: list[Layer] = []
        for node, module in zip(nodes, modules, strict=True):
            for layer in self._layers(node, module, shape):
                _append(layers, layer)
            shape = node.measure(shape).shape
        return layers

    def _layers(self, node: Any, module: Any, shape: Shape) -> list[Layer]:
        # By the exact type, because a subclass may compute something else.
        match type(module):
            case plain.ConvLayer:
                return self._convolution(module, shape)
            case plain.PoolLayer:
                return [module.node]
            case plain.GlobalPoolLayer:
                return [GlobalPool()]
            case nn.BatchNorm2d if module.affine and module.track_running_stats:
                return [self._normalization(module)]
            case plain.GainLayer:
                return [self._scaling(module.weight)]
            case plain.Branches | plain.Shares:
                branches = list(
                    map(self.chain, node.chains, module, node.inputs(shape), strict=True)
                )
                widths = module.widths if isinstance(module, plain.Shares) else None
                return branches[0] if len(branches) == 1 else [Join(branches, widths)]
            case plain.Shortcut:
                body = self.chain(node.body, module.body, shape)
                if node.scale != 1:
                    scale = torch.full((shape.channels,), node.scale, dtype=self._dtype)
                    _append(body, self._scaling(scale))
                return [Sum(body), Activate(node.activation)]
            case plain.Gated:
                return [Product(self.chain(node.body, module.body, shape))]
        return [Plain(module, shape)]

    def _convolution(self, module: plain.ConvLayer, shape: Shape) -> list[Layer]:
        node = module.node
        first = module.conv if module.depthwise is None else module.depthwise
        kernel, weight = node.kernel, first.weight
        if self._fixed_size and node.padded and kernel[0] % 2 and kernel[1] % 2:
            kernel = useful_kernel(node, shape.height, shape.width)
            weight = central_taps(weight, kernel)
        window = replace(node, kernel=kernel, norm=False, activation="linear")
        if module.depthwise is not None:
            window = Depthwise(kernel, node.stride, node.padded, False, "linear", node.dilation)
        filters = [_filter(window, weight, first.bias)]
        if module.depthwise is not None:
            mixing = Conv(module.conv.out_channels, norm=False, activation="linear")
            filters.append(_filter(mixing, module.conv.weight, module.conv.bias))
        if module.norm is not None:
            filters[-1] = _then_scaled(filters[-1], self._normalization(module.norm))
        return [*filters[:-1], filters[-1].with_activation(node.activation)]

    def _normalization(self, norm: nn.BatchNorm2d) -> Filter:
        variance, mean = cast(Tensor, norm.running_var), cast(Tensor, norm.running_mean)
        gain = norm.weight * (variance.to(self._dtype) + norm.eps).rsqrt()
        return self._scaling(gain, norm.bias - gain * mean)

    def _scaling(self, gain: Tensor, shift: Tensor | None = None) -> Filter:
        gain = gain.to(self._device, self._dtype)
        return _filter(_SCALING, gain.view(-1, 1, 1, 1), shift)


_SCALING = Depthwise((1, 1), norm=False, activation="linear")
"""Multiplies each channel by a factor, and adds a constant."""


def _filter(node: Conv | Depthwise, weight: Tensor, bias: Tensor | None) -> Filter:
    return Filter(node, weight.detach(), weight.new_zeros(len(weight)) if bias is None else bias)


def _append(layers: list[Layer], new: Layer) -> None:
    """Add a layer to a chain, together with the one before it where that is cheaper."""
    match layers[-1] if layers else None, new:
        case _, Activate("linear"):
            pass
        case Filter(last_node) as last, Filter(node) if (
            node == _SCALING and last_node.activation == "linear"
        ):
            layers[-1] = _then_scaled(last, new)
        case Filter(last_node) as last, Filter(Conv(padding=(0, 0))) if last_node == _SCALING:
            layers[-1] = _scaled_first(last, new)
        case Pool() as pool, Filter() if is_smoothing(pool) and _narrows(new):
            layers[-1:] = _pooled_last(pool, new)
        case _:
            layers.append(new)


def _then_scaled(linear: Filter, scaling: Filter) -> Filter:
    weight = linear.weight * scaling.weight
    bias = linear.bias * scaling.weight.flatten() + scaling.bias
    return Filter(linear.node, weight.to(linear.weight.dtype), bias.to(linear.weight.dtype))


def _scaled_first(scaling: Filter, unpadded: Filter) -> Filter:
    weight = unpadded.weight * scaling.weight.view(1, -1, 1, 1)
    bias = unpadded.bias + (unpadded.weight * scaling.bias.view(1, -1, 1, 1)).sum((1, 2, 3))
    return Filter(unpadded.node, weight.to(unpadded.weight.dtype), bias.to(unpadded.weight.dtype))


def _narrows(layer: Filter) -> bool:
    outputs, inputs = layer.weight.shape[:2]
    return layer.is_pointwise and outputs < inputs


def _pooled_last(pool: Pool, narrowing: Filter) -> list[Layer]:
    linear, activation = narrowing.with_activation("linear"), narrowing.node.activation
    if not pool.count_padding:
        return [linear, pool] if activation == "linear" else [linear, pool, Activate(activation)]
    # The padding would dilute the bias, so the bias comes later: as part of a filter that takes
    # the average of each channel.
    kernel = pool.kernel, pool.kernel
    box = linear.weight.new_full((len(linear.weight), 1, *kernel), pool.kernel**-2)
    average = Filter(Depthwise(kernel, norm=False, activation=activation), box, linear.bias)
    return [replace(linear, bias=torch.zeros_like(linear.bias)), average]
