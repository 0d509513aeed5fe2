"""The tree as an `nn.Module`: one layer for each node, named by its path in the tree."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from search_spaces.architecture import Architecture, Chain, Concat, Conv, Node, Pool, Residual
from search_spaces.cost import Shape, input_shape, measure


class Network(nn.Module):
    """Maps a batch of normalized images to logits."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        shape = input_shape(architecture)
        side = architecture.resize
        self.resized = nn.Upsample((side, side), mode="bilinear") if side else nn.Identity()
        stages: OrderedDict[str, nn.Module] = OrderedDict()
        for stage in architecture.stages:
            stages[stage.name] = _chain(stage.blocks, shape, architecture.norm_epsilon)
            shape = measure(stage.blocks, shape).shape
        self.stages = nn.Sequential(stages)
        self.head = nn.Linear(shape.channels, architecture.head.classes)

    def forward_features(self, images: Tensor) -> Tensor:
        features: Tensor = self.stages(self.resized(images))
        return features

    def forward_head(self, features: Tensor) -> Tensor:
        logits: Tensor = self.head(features.mean((2, 3)))
        return logits

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(images))


def build(architecture: Architecture) -> Network:
    """A freshly initialized module for the architecture."""
    return Network(architecture)


class ConvLayer(nn.Module):
    def __init__(self, node: Conv, inputs: int, epsilon: float) -> None:
        super().__init__()
        self.node = node
        window = node.kernel, node.stride, node.padding
        self.depthwise = None
        if node.separable:
            self.depthwise = nn.Conv2d(inputs, inputs, *window, groups=inputs, bias=False)
            window = (1, 1), 1, (0, 0)
        self.conv = nn.Conv2d(inputs, node.channels, *window, bias=not node.norm)
        self.norm = nn.BatchNorm2d(node.channels, epsilon) if node.norm else None

    def forward(self, x: Tensor) -> Tensor:
        return self.finish(self.conv(x if self.depthwise is None else self.depthwise(x)))

    def finish(self, x: Tensor) -> Tensor:
        """What follows the convolution."""
        if self.norm is not None:
            x = self.norm(x)
        return x.relu_() if self.node.relu else x


class PoolLayer(nn.Module):
    def __init__(self, node: Pool) -> None:
        super().__init__()
        self.node = node

    def forward(self, x: Tensor) -> Tensor:
        return pool(x, self.node)


class Branches(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self], 1)


class Shortcut(nn.Module):
    def __init__(self, body: nn.Sequential, node: Residual) -> None:
        super().__init__()
        self.body = body
        self.node = node

    def forward(self, x: Tensor) -> Tensor:
        return add(x, self.body(x), self.node)


def add(x: Tensor, change: Tensor, node: Residual) -> Tensor:
    x = torch.add(x, change, alpha=node.scale)
    return x.relu_() if node.relu else x


def pool(x: Tensor, node: Pool) -> Tensor:
    if node.kind == "max":
        return nn.functional.max_pool2d(
            x, node.kernel, node.stride, node.padding, ceil_mode=node.ceil
        )
    return nn.functional.avg_pool2d(
        x, node.kernel, node.stride, node.padding, count_include_pad=node.count_padding
    )


def _chain(chain: Chain, shape: Shape, epsilon: float) -> nn.Sequential:
    layers = nn.Sequential()
    for node in chain:
        layers.append(_layer(node, shape, epsilon))
        shape = measure((node,), shape).shape
    return layers


def _layer(node: Node, shape: Shape, epsilon: float) -> nn.Module:
    match node:
        case Conv():
            return ConvLayer(node, shape.channels, epsilon)
        case Pool():
            return PoolLayer(node)
        case Concat():
            return Branches(_chain(branch, shape, epsilon) for branch in node.branches)
        case Residual():
            return Shortcut(_chain(node.body, shape, epsilon), node)
