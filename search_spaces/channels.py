"""Which channels of a tree are one and the same, and the tree that is left when some are removed.

A channel is made by a `Conv`, and keeps its number through depthwise layers, pools and joins.
Channels that a residual sum adds or a gate multiplies are tied, and share one number. Removing a
channel is the same as zeroing it wherever a `Conv` or the classifier reads it.
"""

from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from typing import NamedTuple

from search_spaces.architecture import Architecture
from search_spaces.cost import input_shape
from search_spaces.nodes import (
    BatchNorm,
    Chain,
    Concat,
    Conv,
    Depthwise,
    Fork,
    Gain,
    GlobalPool,
    Node,
    Pool,
    Residual,
    Shape,
    Shares,
)

HEAD = "head"
_CHANNELWISE = Depthwise, Pool, GlobalPool, BatchNorm, Gain
_NEVER_NEGATIVE = "relu", "sigmoid", "hard_sigmoid"


class Site(NamedTuple):
    """A node in its place. The classifier stands as a 1x1 convolution on one cell."""

    path: str
    """The name of its module."""
    node: Node
    shape: Shape
    """Of its input."""
    inputs: list[int]
    outputs: list[int]


class Limb(NamedTuple):
    """A branch or a residual block that the network can do without."""

    path: str
    channels: list[int]
    """Those that go with it."""
    outputs: list[int] | None
    """Those of them that a branch ends on. A residual block has none of its own."""

    def holds(self, path: str) -> bool:
        return f"{path}.".startswith(f"{self.path}.")


@dataclass(frozen=True)
class Removal:
    """What a tree is to lose."""

    channels: Set[int] = frozenset()
    limbs: Set[str] = frozenset()


class Origin(NamedTuple):
    """Where a layer of a narrowed tree comes from, with the places of the channels it keeps."""

    path: str
    inputs: list[int]
    outputs: list[int]


class Channels:
    """A tree's channels, numbered from 0 to `count`."""

    def __init__(self, tree: Architecture) -> None:
        self.tree = tree
        walk = _Walk(tree)
        roots = [walk.root(channel) for channel in range(len(walk.ties))]
        numbers = {root: number for number, root in enumerate(sorted(set(roots)))}
        self.count = len(numbers)

        def numbered(channels: list[int]) -> list[int]:
            return [numbers[roots[channel]] for channel in channels]

        self.sites = {
            site.path: site._replace(inputs=numbered(site.inputs), outputs=numbered(site.outputs))
            for site in walk.sites
        }
        self.fixed = set(numbered(walk.fixed))
        """The image's, the classes', and those of layers that mix channels in an unknown way."""
        self.limbs = []
        for limb, given in walk.limbs:
            # A channel that is tied to an earlier one is not the limb's own.
            own = numbered([c for c in limb.channels if roots[c] == c] + given)
            outputs = None if limb.outputs is None else numbered(limb.outputs)
            if set(outputs or ()) <= set(own) and self.fixed.isdisjoint(own):
                self.limbs.append(Limb(limb.path, own, outputs))

    @property
    def layers(self) -> list[Site]:
        """The leaves in the order in which they run, and the classifier."""
        return [site for site in self.sites.values() if not isinstance(site.node, Fork)]

    @property
    def groups(self) -> list[list[int]]:
        """The channels that pass through the same places, so that only their count matters."""
        places: list[list[int]] = [[] for _ in range(self.count)]
        ends = (end for site in self.sites.values() for end in (site.inputs, site.outputs))
        for place, channels in enumerate(ends):
            for channel in channels:
                places[channel].append(place)
        groups = defaultdict(list)
        for channel, own in enumerate(places):
            groups[channel in self.fixed, *own].append(channel)
        return list(groups.values())

    def without(self, removal: Removal) -> tuple[Architecture, list[Origin]]:
        """The narrowed tree, and the origin of each of its `layers`."""
        origins: list[Origin] = []

        def kept(channels: list[int]) -> list[int]:
            return [at for at, channel in enumerate(channels) if channel not in removal.channels]

        def layer(site: Site) -> Node:
            origins.append(Origin(site.path, kept(site.inputs), kept(site.outputs)))
            if isinstance(site.node, Conv):
                return replace(site.node, channels=len(origins[-1].outputs))
            return site.node

        def fork(site: Site, node: Fork) -> Chain:
            given = _given(node, site.inputs)
            left = [
                (chain(nodes, path), len(kept(inputs)))
                for nodes, path, inputs in zip(node.chains, _paths(site), given, strict=True)
                if path not in removal.limbs and kept(inputs)
            ]
            chains, widths = zip(*left, strict=True)
            if len(chains) == 1 < len(node.chains):
                return chains[0]
            if isinstance(node, Shares) and sum(widths) < len(site.inputs):
                node = replace(node, shares=widths)
            return (node.with_chains(chains),)

        def chain(nodes: Chain, path: str) -> Chain:
            left: Chain = ()
            for site in (self.sites[f"{path}.{index}"] for index in range(len(nodes))):
                if site.path not in removal.limbs:
                    left += fork(site, site.node) if isinstance(site.node, Fork) else (layer(site),)
            return left

        stages = [replace(s, blocks=chain(s.blocks, f"stages.{s.name}")) for s in self.tree.stages]
        layer(self.sites[HEAD])
        return replace(self.tree, stages=tuple(s for s in stages if s.blocks)), origins


class _Flow(NamedTuple):
    """What runs between two nodes."""

    channels: list[int]
    shape: Shape
    is_rectified: bool
    """Whether no value can be negative."""


class _Walk:
    """One pass over a tree, which numbers each channel as it is made and notes the ties."""

    def __init__(self, tree: Architecture) -> None:
        self.ties: list[int] = []
        """For each channel, an earlier one that it is tied to, or else itself."""
        self.sites: list[Site] = []
        self.limbs: list[tuple[Limb, list[int]]] = []
        """Each with the channels made inside it, and those that only it is given."""
        self.fixed = self._new(tree.channels)
        flow = _Flow(list(self.fixed), input_shape(tree), False)
        for stage in tree.stages:
            flow = self._chain(stage.blocks, f"stages.{stage.name}", flow)
        classes, pooled = self._new(tree.head.classes), Shape(len(flow.channels), 1, 1)
        self.fixed += classes
        classifier = Conv(len(classes), norm=False, activation="linear")
        self.sites.append(Site(HEAD, classifier, pooled, flow.channels, classes))

    def root(self, channel: int) -> int:
        while self.ties[channel] != channel:
            channel = self.ties[channel]
        return channel

    def _new(self, count: int) -> list[int]:
        channels = list(range(len(self.ties), len(self.ties) + count))
        self.ties += channels
        return channels

    def _chain(self, nodes: Chain, path: str, flow: _Flow) -> _Flow:
        for index, node in enumerate(nodes):
            site = Site(f"{path}.{index}", node, flow.shape, flow.channels, [])
            flow = (
                self._fork(site, node, flow) if isinstance(node, Fork) else self._layer(node, flow)
            )
            self.sites.append(site._replace(outputs=flow.channels))
        return flow

    def _layer(self, node: Node, flow: _Flow) -> _Flow:
        shape = node.measure(flow.shape).shape
        channels = flow.channels if isinstance(node, _CHANNELWISE) else self._new(shape.channels)
        if isinstance(node, Conv | Depthwise):
            return _Flow(channels, shape, node.activation in _NEVER_NEGATIVE)
        if not isinstance(node, _CHANNELWISE):
            self.fixed += flow.channels + channels
        return _Flow(channels, shape, flow.is_rectified and isinstance(node, Pool | GlobalPool))

    def _fork(self, site: Site, node: Fork, flow: _Flow) -> _Flow:
        ends, is_join = [], isinstance(node, Concat | Shares)
        given = zip(_given(node, flow.channels), node.inputs(flow.shape), strict=True)
        for nodes, path, (inputs, shape) in zip(node.chains, _paths(site), given, strict=True):
            first = len(self.ties)
            ends.append(self._chain(nodes, path, _Flow(inputs, shape, flow.is_rectified)))
            own = list(range(first, len(self.ties)))
            if isinstance(node, Residual) and _passes_on(node, flow):
                self.limbs.append((Limb(site.path, own, None), []))
            elif is_join and nodes:
                share = inputs if isinstance(node, Shares) else []
                self.limbs.append((Limb(path, own, ends[-1].channels), share))
        shape = node.output(flow.shape, [end.shape for end in ends])
        if is_join:
            channels = [channel for end in ends for channel in end.channels]
            return _Flow(channels, shape, all(end.is_rectified for end in ends))
        for pair in zip(flow.channels, ends[0].channels, strict=True):
            earlier, later = sorted(map(self.root, pair))
            self.ties[later] = earlier
        is_rectified = isinstance(node, Residual) and node.activation in _NEVER_NEGATIVE
        return _Flow(flow.channels, shape, is_rectified)


def _passes_on(node: Residual, flow: _Flow) -> bool:
    """Whether the block would leave its input as it is, if its body gave zeros."""
    return node.activation == "linear" or (node.activation == "relu" and flow.is_rectified)


def _paths(site: Site) -> list[str]:
    """The names of the modules of a fork's chains."""
    if isinstance(site.node, Concat | Shares):
        return [f"{site.path}.{index}" for index in range(len(site.node.branches))]
    return [f"{site.path}.body"]


def _given(node: Fork, channels: list[int]) -> Iterator[list[int]]:
    """The channels that each of a fork's chains starts from."""
    start = 0
    for shape in node.inputs(Shape(len(channels), 1, 1)):
        yield channels[start : start + shape.channels]
        start += shape.channels if isinstance(node, Shares) else 0
