"""Shapes, FLOPs and parameters by arithmetic. One FLOP is one multiply-add."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from search_spaces.architecture import AnyArchitecture, Architecture, TimmModel
from search_spaces.nodes import Chain, Concat, Fork, Measure, Node, Residual, Shape, measure


class Cost(NamedTuple):
    """A network's multiply-adds for one image, and its parameters."""

    flops: int
    params: int


class Block(NamedTuple):
    """A top-level node in its place."""

    part: str
    node: Node
    input: Shape
    output: Shape
    flops: int
    params: int


def cost(architecture: AnyArchitecture) -> Cost:
    """The multiply-adds of convolutions and linear layers for one image, and the parameters."""
    trunk = measure_trunk(architecture)
    classes = architecture.head.classes
    weights = trunk.shape.channels * classes
    return Cost(trunk.flops + weights, trunk.params + weights + classes)


def measure_trunk(architecture: AnyArchitecture) -> Measure:
    """All that comes before the classifier."""
    if isinstance(architecture, TimmModel):
        return Measure(Shape(architecture.features, 1, 1), architecture.flops, architecture.params)
    return measure(architecture.blocks, input_shape(architecture))


def image_shape(architecture: AnyArchitecture) -> Shape:
    return Shape(architecture.channels, architecture.size, architecture.size)


def input_shape(architecture: AnyArchitecture) -> Shape:
    """What the first layer gets."""
    side = architecture.resize or architecture.size
    return Shape(architecture.channels, side, side)


def walk(architecture: Architecture) -> Iterator[Block]:
    shape = input_shape(architecture)
    for stage in architecture.stages:
        for node in stage.blocks:
            block = Block(stage.name, node, shape, *node.measure(shape))
            yield block
            shape = block.output


def parts(architecture: Architecture) -> dict[str, list[Block]]:
    return {name: list(run) for name, run in groupby(walk(architecture), lambda b: b.part)}


def layers(chain: Chain, shape: Shape) -> Iterator[tuple[Node, Shape]]:
    """Every layer, however deep it lies, with the shape of its input."""
    for node in chain:
        if isinstance(node, Fork):
            for inner, given in zip(node.chains, node.inputs(shape), strict=True):
                yield from layers(inner, given)
        else:
            yield node, shape
        shape = node.measure(shape).shape


def modules(blocks: Iterable[Block]) -> list[list[Block]]:
    """The blocks of one part, module by module.

    A `Concat` or a `Residual` is a module by itself. A mobile module without a sum is a run of
    blocks, which is taken to last until the next of those two.
    """
    found: list[list[Block]] = []
    for is_whole, group in groupby(blocks, lambda block: isinstance(block.node, Concat | Residual)):
        run = list(group)
        found += [[block] for block in run] if is_whole else [run]
    return found
