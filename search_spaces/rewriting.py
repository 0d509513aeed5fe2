"""Trees made from other trees: wider, padded, trimmed, or without normalization."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from search_spaces.architecture import Architecture, Chain, Concat, Conv, Node, Pool, Residual
from search_spaces.cost import Shape, input_shape, measure

CHANNEL_STEP = 8


def map_layers(nodes: Iterable[Node], change: Callable[[Conv | Pool], Node]) -> Chain:
    """The nodes with `change` applied to each convolution and pool, however deep it lies."""
    return tuple(
        Concat(tuple(map_layers(branch, change) for branch in node.branches))
        if isinstance(node, Concat)
        else replace(node, body=map_layers(node.body, change))
        if isinstance(node, Residual)
        else change(node)
        for node in nodes
    )


def widened(nodes: Iterable[Node], width: float) -> Chain:
    """Every channel count multiplied, then rounded to a multiple of 8."""

    def widen(node: Conv | Pool) -> Node:
        if isinstance(node, Pool):
            return node
        channels = CHANNEL_STEP * max(1, int(node.channels * width / CHANNEL_STEP + 0.5))
        return Conv(
            channels, node.kernel, node.stride, node.padded, node.norm, node.relu, node.separable
        )

    return map_layers(nodes, widen)


def padded(nodes: Iterable[Node]) -> Chain:
    """The nodes with padding, so that only strides shrink the grid, and round it up."""

    def pad(node: Conv | Pool) -> Node:
        if isinstance(node, Conv):
            return node if node.padded else replace(node, padded=True)
        return replace(node, padded=True, ceil=False) if node.kernel % 2 else node

    return map_layers(nodes, pad)


def unstrided(nodes: Iterable[Node]) -> Chain:
    def keep_grid(node: Conv | Pool) -> Node:
        return node if node.stride == 1 else padded([replace(node, stride=1)])[0]

    return map_layers(nodes, keep_grid)


def separated(nodes: Iterable[Node]) -> Chain:
    """Every spatial convolution made depthwise separable, as in Xception (Chollet, 2017)."""

    def separate(node: Conv | Pool) -> Node:
        if isinstance(node, Pool) or node.kernel == (1, 1):
            return node
        return replace(node, separable=True)

    return map_layers(nodes, separate)


def without_norm(architecture: Architecture) -> Architecture:
    """Every batch normalization replaced by a bias."""
    return _rewritten(
        architecture, lambda node, _: replace(node, norm=False) if isinstance(node, Conv) else node
    )


def at_width(architecture: Architecture, width: float) -> Architecture:
    """Any tree, made wider or narrower as a whole."""
    stages = (replace(s, blocks=widened(s.blocks, width)) for s in architecture.stages)
    return reconnected(replace(architecture, stages=tuple(stages)))


def reconnected(architecture: Architecture) -> Architecture:
    """Each residual body ending on its input's width again, after widths have changed."""

    def project(node: Node, shape: Shape) -> Node:
        if isinstance(node, Residual) and isinstance(last := node.body[-1], Conv):
            return replace(node, body=(*node.body[:-1], replace(last, channels=shape.channels)))
        return node

    return _rewritten(architecture, project)


def trim(architecture: Architecture) -> Architecture:
    """Drop kernel taps that only ever see padding: 1x7 on a grid of 2 is 1x3 at a higher cost."""

    def cut(node: Node, shape: Shape) -> Node:
        if not isinstance(node, Conv) or not node.padded:
            return node
        kernel = useful_kernel(node, shape.height, shape.width)
        return node if kernel == node.kernel else replace(node, kernel=kernel)

    return _rewritten(architecture, cut)


def useful_kernel(node: Conv, height: int, width: int) -> tuple[int, int]:
    """The central part of a padded kernel that can touch a grid of this size."""
    return min(node.kernel[0], 2 * height - 1), min(node.kernel[1], 2 * width - 1)


def _rewritten(architecture: Architecture, change: Callable[[Node, Shape], Node]) -> Architecture:
    """Apply `change` to each node and its input's shape, a node's members before the node."""

    def rewrite(chain: Chain, shape: Shape) -> tuple[Chain, Shape]:
        nodes = []
        for node in chain:
            if isinstance(node, Concat):
                branches, outputs = zip(*(rewrite(b, shape) for b in node.branches), strict=True)
                nodes.append(change(Concat(branches), shape))
                shape = Shape(sum(output.channels for output in outputs), *outputs[0][1:])
            elif isinstance(node, Residual):
                nodes.append(change(replace(node, body=rewrite(node.body, shape)[0]), shape))
            else:
                nodes.append(change(node, shape))
                shape = measure((nodes[-1],), shape).shape
        return tuple(nodes), shape

    shape, stages = input_shape(architecture), []
    for stage in architecture.stages:
        blocks, shape = rewrite(stage.blocks, shape)
        stages.append(replace(stage, blocks=blocks))
    return replace(architecture, stages=tuple(stages))
