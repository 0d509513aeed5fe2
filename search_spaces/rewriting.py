"""Trees made from other trees: wider, padded, trimmed, or without normalization."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache

from search_spaces.architecture import Architecture
from search_spaces.cost import input_shape
from search_spaces.nodes import (
    BatchNorm,
    Chain,
    Concat,
    Conv,
    Convolution,
    Depthwise,
    Fork,
    Gate,
    Node,
    Pool,
    Residual,
    Shape,
    Shares,
    apportion,
)

CHANNEL_STEP = 8


def map_layers(nodes: Iterable[Node], change: Callable[[Node], Node]) -> Chain:
    """The nodes with `change` applied to each layer, however deep it lies."""
    return tuple(
        node.with_chains([map_layers(chain, change) for chain in node.chains])
        if isinstance(node, Fork)
        else change(node)
        for node in nodes
    )


def widened(nodes: Iterable[Node], width: float) -> Chain:
    """Every channel count multiplied, then rounded to a multiple of 8."""

    def widen(node: Node) -> Node:
        if not isinstance(node, Conv):
            return node
        return _with_channels(node, rounded(node.channels * width))

    return map_layers(nodes, widen)


def rounded(channels: float) -> int:
    """The nearest multiple of 8, and at least 8."""
    return CHANNEL_STEP * max(1, int(channels / CHANNEL_STEP + 0.5))


@lru_cache(maxsize=2**14)  # solving for a width asks for the same layers again and again
def _with_channels(node: Conv, channels: int) -> Conv:
    return replace(node, channels=channels)


def padded(nodes: Iterable[Node]) -> Chain:
    """The nodes with padding, so that only strides shrink the grid, and round it up."""

    def pad(node: Node) -> Node:
        if isinstance(node, Conv | Depthwise) and not node.padded:
            return replace(node, padded=True)
        if isinstance(node, Pool) and node.kernel % 2:
            return replace(node, padded=True, ceil=False)
        return node

    return map_layers(nodes, pad)


def unstrided(nodes: Iterable[Node]) -> Chain:
    def keep_grid(node: Node) -> Node:
        if isinstance(node, Conv | Depthwise | Pool) and node.stride > 1:
            return padded([replace(node, stride=1)])[0]
        return node

    return map_layers(nodes, keep_grid)


def separated(nodes: Iterable[Node]) -> Chain:
    """Every spatial convolution made depthwise separable, as in Xception (Chollet, 2017)."""

    def separate(node: Node) -> Node:
        if isinstance(node, Conv) and node.kernel != (1, 1):
            return replace(node, separable=True)
        return node

    return map_layers(nodes, separate)


def without_norm(architecture: Architecture) -> Architecture:
    """Every convolution's batch normalization replaced by a bias, and the others left out."""

    def without(chain: Chain) -> Chain:
        return tuple(with_bias(node) for node in chain if not isinstance(node, BatchNorm))

    def with_bias(node: Node) -> Node:
        if isinstance(node, Fork):
            return node.with_chains([without(chain) for chain in node.chains])
        return replace(node, norm=False) if isinstance(node, Conv | Depthwise) else node

    stages = (replace(stage, blocks=without(stage.blocks)) for stage in architecture.stages)
    return replace(architecture, stages=tuple(stage for stage in stages if stage.blocks))


def at_width(architecture: Architecture, width: float) -> Architecture:
    """Any tree, made wider or narrower as a whole."""
    stages = (replace(s, blocks=widened(s.blocks, width)) for s in architecture.stages)
    return reconnected(replace(architecture, stages=tuple(stages)))


def reconnected(architecture: Architecture) -> Architecture:
    """Each residual body and gate ending on its input's width again, after widths have changed."""

    def project(node: Node, shape: Shape) -> Node:
        if isinstance(node, Residual | Gate):
            return replace(node, body=_ending_on(node.body, shape.channels))
        return node

    return _rewritten(architecture, project)


def _ending_on(chain: Chain, channels: int) -> Chain:
    """The chain with the last convolutions that set its width changed to make these channels."""
    for index, node in reversed(list(enumerate(chain))):
        if isinstance(node, Conv):
            node = replace(node, channels=channels)
        elif isinstance(node, Concat | Shares) and (widths := _last_widths(node)):
            node = node.with_chains(
                list(map(_ending_on, node.chains, apportion(channels, widths), strict=True))
            )
        else:
            continue
        return (*chain[:index], node, *chain[index + 1 :])
    return chain


def _last_widths(fork: Fork) -> list[int] | None:
    """Of the convolutions that the chains end on, if they all do."""
    last = [chain[-1] for chain in fork.chains if chain]
    widths = [node.channels for node in last if isinstance(node, Conv)]
    return widths if len(widths) == len(fork.chains) else None


def trim(architecture: Architecture) -> Architecture:
    """Drop kernel taps that only ever see padding: 1x7 on a grid of 2 is 1x3 at a higher cost."""

    def cut(node: Node, shape: Shape) -> Node:
        if not isinstance(node, Conv | Depthwise) or not node.padded:
            return node
        kernel = useful_kernel(node, shape.height, shape.width)
        return node if kernel == node.kernel else replace(node, kernel=kernel)

    return _rewritten(architecture, cut)


def useful_kernel(node: Convolution, height: int, width: int) -> tuple[int, int]:
    """The central part of a padded kernel that can touch a grid of this size."""

    def useful(taps: int, side: int) -> int:
        has_centre = taps % 2 == 1
        return min(taps, 2 * ((side - 1) // node.dilation) + 1) if has_centre else taps

    return useful(node.kernel[0], height), useful(node.kernel[1], width)


def _rewritten(architecture: Architecture, change: Callable[[Node, Shape], Node]) -> Architecture:
    """Apply `change` to each node and its input's shape, a node's members before the node."""

    def rewrite(chain: Chain, shape: Shape) -> tuple[Chain, Shape]:
        nodes = []
        for node in chain:
            if not isinstance(node, Fork):
                nodes.append(change(node, shape))
                shape = nodes[-1].measure(shape).shape
                continue
            chains, ends = zip(
                *map(rewrite, node.chains, node.inputs(shape), strict=True), strict=True
            )
            nodes.append(change(node.with_chains(chains), shape))
            if isinstance(node, Concat | Shares):  # the others keep the shape, once reconnected
                shape = node.output(shape, ends)
        return tuple(nodes), shape

    shape, stages = input_shape(architecture), []
    for stage in architecture.stages:
        blocks, shape = rewrite(stage.blocks, shape)
        stages.append(replace(stage, blocks=blocks))
    return replace(architecture, stages=tuple(stages))
