"""Two networks side by side, part by part and layer by layer, from their trees alone."""

from collections.abc import Sequence
from typing import NamedTuple

from search_spaces import Architecture, cost
from search_spaces.cost import Block, layers, modules, parts
from search_spaces.kept import filter_name
from search_spaces.nodes import Conv, Depthwise, Shape


class Filter(NamedTuple):
    """One convolution."""

    name: str
    """Such as `depthwise 3x3`."""
    channels: int
    """Those that it puts out."""


class PartView(NamedTuple):
    """A stem, stage or reduction as one network has it."""

    modules: list[list[Filter]]
    """Only a stage has several. Within one, the branches follow each other."""
    output: Shape
    flops: int
    share: float
    """Of the network's FLOPs."""

    @property
    def filters(self) -> list[Filter]:
        return [each for module in self.modules for each in module]


class PartPair(NamedTuple):
    """A part in both networks. Either may lack it."""

    name: str
    ours: PartView | None
    theirs: PartView | None

    @property
    def widest(self) -> int:
        """The channels of the widest layer on either side."""
        sides = filter(None, (self.ours, self.theirs))
        return max((each.channels for side in sides for each in side.filters), default=1)

    @property
    def gained(self) -> list[str]:
        """The kinds of filter that only our side has."""
        return _only_in(self.ours, self.theirs)

    @property
    def lost(self) -> list[str]:
        return _only_in(self.theirs, self.ours)


def paired_parts(ours: Architecture, theirs: Architecture | None) -> list[PartPair]:
    """In the order in which they run."""
    own, other = _views(ours), _views(theirs) if theirs else {}
    names, place = list(own), 0
    for name in other:
        if name not in own:
            names.insert(place, name)
        place = names.index(name) + 1
    return [PartPair(name, own.get(name), other.get(name)) for name in names]


def _views(tree: Architecture) -> dict[str, PartView]:
    views, total = {}, cost(tree).flops
    for name, blocks in parts(tree).items():
        runs = modules(blocks) if name.startswith("stage") else [blocks]
        flops = sum(block.flops for block in blocks)
        views[name] = PartView(list(map(_filters, runs)), blocks[-1].output, flops, flops / total)
    return views


def _filters(blocks: Sequence[Block]) -> list[Filter]:
    return [
        Filter(filter_name(node), node.measure(shape).shape.channels)
        for node, shape in layers(tuple(block.node for block in blocks), blocks[0].input)
        if isinstance(node, Conv | Depthwise)
    ]


def _only_in(part: PartView | None, other: PartView | None) -> list[str]:
    if part is None or other is None:
        return []
    return sorted({each.name for each in part.filters} - {each.name for each in other.filters})
