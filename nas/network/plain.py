"""The tree as an `nn.Module`: one layer for each node, named by its path in the tree."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from nas.network.timm_models import timm_stages
from search_spaces import AnyArchitecture, Architecture, TimmModel, nodes
from search_spaces.cost import input_shape, measure_trunk
from search_spaces.nodes import Activation, Chain, Conv, Depthwise, Pool, Residual, Shape, measure

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "linear": lambda x: x,
    "silu": functional.silu,
    "hard_swish": functional.hardswish,
    "gelu": functional.gelu,
    "sigmoid": torch.sigmoid,
    "hard_sigmoid": functional.hardsigmoid,
}
"""They may overwrite their argument."""


class Network(nn.Module):
    """Maps a batch of normalized images to logits."""

    def __init__(self, architecture: AnyArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        side = architecture.resize
        self.resized = nn.Upsample((side, side), mode="bilinear") if side else nn.Identity()
        if isinstance(architecture, TimmModel):
            self.stages = timm_stages(architecture)
        else:
            self.stages = _stages(architecture)
        self.head = nn.Linear(measure_trunk(architecture).shape.channels, architecture.head.classes)

    @property
    def tree(self) -> Architecture:
        """The architecture, for what cannot work on a timm model."""
        if isinstance(self.architecture, TimmModel):
            raise TypeError(f"timm's {self.architecture.model} is not a tree")
        return self.architecture

    def forward_features(self, images: Tensor) -> Tensor:
        features: Tensor = self.stages(self.resized(images))
        return features

    def forward_head(self, features: Tensor) -> Tensor:
        is_pooled = isinstance(self.architecture, TimmModel)
        logits: Tensor = self.head(features if is_pooled else features.mean((2, 3)))
        return logits

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(images))


def build(architecture: AnyArchitecture) -> Network:
    """A freshly initialized module for the architecture."""
    return Network(architecture)


class DepthwiseConv2d(nn.Conv2d):
    """Filters each channel by itself. With one channel, only its class would tell."""

    def __init__(self, channels: int, node: Conv | Depthwise, bias: bool) -> None:
        window = node.kernel, node.stride, node.padding, node.dilation
        super().__init__(channels, channels, *window, groups=channels, bias=bias)


def is_depthwise(conv: nn.Conv2d) -> bool:
    """Of our own modules or of timm's."""
    return isinstance(conv, DepthwiseConv2d) or 1 < conv.groups == conv.in_channels


class ConvLayer(nn.Module):
    """A `Conv` or a `Depthwise`, with its normalization and activation."""

    def __init__(self, node: Conv | Depthwise, shape: Shape, epsilon: float) -> None:
        super().__init__()
        self.node = node
        inputs, outputs = shape.channels, node.measure(shape).shape.channels
        self.depthwise = None
        self.conv: nn.Conv2d
        if isinstance(node, Depthwise):
            self.conv = DepthwiseConv2d(inputs, node, bias=not node.norm)
        elif node.separable:
            self.depthwise = DepthwiseConv2d(inputs, node, bias=False)
            self.conv = nn.Conv2d(inputs, outputs, 1, bias=not node.norm)
        else:
            window = node.kernel, node.stride, node.padding, node.dilation
            self.conv = nn.Conv2d(inputs, outputs, *window, bias=not node.norm)
        self.norm = nn.BatchNorm2d(outputs, epsilon) if node.norm else None

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x if self.depthwise is None else self.depthwise(x))
        if self.norm is not None:
            x = self.norm(x)
        return ACTIVATIONS[self.node.activation](x)


class PoolLayer(nn.Module):
    """A `Pool`."""

    def __init__(self, node: Pool) -> None:
        super().__init__()
        self.node = node

    def forward(self, x: Tensor) -> Tensor:
        return pool(x, self.node)


class GlobalPoolLayer(nn.Module):
    """A `GlobalPool`."""

    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3), keepdim=True)


class ChannelNorm(nn.LayerNorm):
    """A `LayerNorm`."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


class GainLayer(nn.Module):
    """A `Gain`."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weight[:, None, None]


class Branches(nn.ModuleList):
    """A `Concat`."""

    def __init__(self, node: nodes.Concat, shape: Shape, epsilon: float) -> None:
        super().__init__(_chain(branch, shape, epsilon) for branch in node.branches)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self], 1)


class Shares(nn.ModuleList):
    """Each branch on its own share of the channels."""

    def __init__(self, node: nodes.Shares, shape: Shape, epsilon: float) -> None:
        given = zip(node.branches, node.inputs(shape), strict=True)
        super().__init__(_chain(branch, share, epsilon) for branch, share in given)
        self.widths = node.widths(shape.channels)

    def forward(self, x: Tensor) -> Tensor:
        shares = x.split(self.widths, 1)
        return torch.cat([branch(share) for branch, share in zip(self, shares, strict=True)], 1)


class Shortcut(nn.Module):
    """A `Residual`."""

    def __init__(self, node: Residual, shape: Shape, epsilon: float) -> None:
        super().__init__()
        self.body = _chain(node.body, shape, epsilon)
        self.node = node

    def forward(self, x: Tensor) -> Tensor:
        return add(x, self.body(x), self.node)


class Gated(nn.Module):
    """A `Gate`."""

    def __init__(self, node: nodes.Gate, shape: Shape, epsilon: float) -> None:
        super().__init__()
        self.body = _chain(node.body, shape, epsilon)

    def forward(self, x: Tensor) -> Tensor:
        factors: Tensor = self.body(x)
        return x * factors


MODULES: dict[type[nodes.Node], Callable[[Any, Shape, float], nn.Module]] = {
    nodes.Conv: ConvLayer,
    nodes.Depthwise: ConvLayer,
    nodes.Pool: lambda node, *_: PoolLayer(node),
    nodes.GlobalPool: lambda *_: GlobalPoolLayer(),
    nodes.BatchNorm: lambda _, shape, epsilon: nn.BatchNorm2d(shape.channels, epsilon),
    nodes.LayerNorm: lambda node, shape, _: ChannelNorm(shape.channels, node.epsilon),
    nodes.Gain: lambda _, shape, __: GainLayer(shape.channels),
    nodes.Concat: Branches,
    nodes.Shares: Shares,
    nodes.Residual: Shortcut,
    nodes.Gate: Gated,
}
"""Each kind of node's module, given the node, its input's shape and normalization's epsilon."""


def add(x: Tensor, change: Tensor, node: Residual) -> Tensor:
    return ACTIVATIONS[node.activation](torch.add(x, change, alpha=node.scale))


def pool(x: Tensor, node: Pool) -> Tensor:
    if node.kind == "max":
        return functional.max_pool2d(x, node.kernel, node.stride, node.padding, ceil_mode=node.ceil)
    return functional.avg_pool2d(
        x, node.kernel, node.stride, node.padding, count_include_pad=node.count_padding
    )


def _stages(architecture: Architecture) -> nn.Sequential:
    shape = input_shape(architecture)
    stages: OrderedDict[str, nn.Module] = OrderedDict()
    for stage in architecture.stages:
        stages[stage.name] = _chain(stage.blocks, shape, architecture.norm_epsilon)
        shape = measure(stage.blocks, shape).shape
    return nn.Sequential(stages)


def _chain(chain: Chain, shape: Shape, epsilon: float) -> nn.Sequential:
    layers = nn.Sequential()
    for node in chain:
        layers.append(MODULES[type(node)](node, shape, epsilon))
        shape = node.measure(shape).shape
    return layers
