"""Shapes, FLOPs and parameters by arithmetic. One FLOP is one multiply-add."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from search_spaces.architecture import (
    Architecture,
    Borrowed,
    Chain,
    Concat,
    Conv,
    Node,
    Pool,
    Residual,
)


class Shape(NamedTuple):
    channels: int
    height: int
    width: int


class Cost(NamedTuple):
    flops: int
    params: int


class Measure(NamedTuple):
    """What comes out of a part of a network, and what that part costs."""

    shape: Shape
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


def cost(architecture: Architecture) -> Cost:
    """The multiply-adds of convolutions and linear layers for one image, and the parameters."""
    trunk = measure(architecture.blocks, input_shape(architecture))
    if isinstance(architecture, Borrowed):
        trunk = Measure(Shape(architecture.features, 1, 1), architecture.flops, architecture.params)
    classes = architecture.head.classes
    weights = trunk.shape.channels * classes
    return Cost(trunk.flops + weights, trunk.params + weights + classes)


def image_shape(architecture: Architecture) -> Shape:
    return Shape(architecture.channels, architecture.size, architecture.size)


def input_shape(architecture: Architecture) -> Shape:
    """What the first layer gets."""
    side = architecture.resize or architecture.size
    return Shape(architecture.channels, side, side)


def walk(architecture: Architecture) -> Iterator[Block]:
    shape = input_shape(architecture)
    for stage in architecture.stages:
        for node in stage.blocks:
            block = Block(stage.name, node, shape, *_measure_node(node, shape))
            yield block
            shape = block.output


def parts(architecture: Architecture) -> dict[str, list[Block]]:
    return {name: list(run) for name, run in groupby(walk(architecture), lambda b: b.part)}


def layers(chain: Chain, shape: Shape) -> Iterator[tuple[Conv | Pool, Shape]]:
    """Every convolution and pool, with the shape of its input."""
    for node in chain:
        if isinstance(node, Conv | Pool):
            yield node, shape
        else:
            for branch in node.branches if isinstance(node, Concat) else [node.body]:
                yield from layers(branch, shape)
        shape = _measure_node(node, shape).shape


def measure(chain: Chain, shape: Shape) -> Measure:
    flops = params = 0
    for node in chain:
        shape, node_flops, node_params = _measure_node(node, shape)
        flops += node_flops
        params += node_params
    return Measure(shape, flops, params)


def _measure_node(node: Node, shape: Shape) -> Measure:
    match node:
        case Conv():
            height, width = _slide(shape, node.kernel, node.padding, node.stride)
            taps = node.kernel[0] * node.kernel[1]
            per_input = taps + node.channels if node.separable else taps * node.channels
            weights = shape.channels * per_input
            params = weights + node.channels * (2 if node.norm else 1)
            return Measure(Shape(node.channels, height, width), weights * height * width, params)
        case Pool():
            overhang = node.stride - 1 if node.ceil else 0
            reach = Shape(0, shape.height + overhang, shape.width + overhang)
            grid = _slide(reach, (node.kernel,) * 2, (node.padding,) * 2, node.stride)
            return Measure(Shape(shape.channels, *grid), 0, 0)
        case Concat():
            shapes, flops, counts = zip(*(measure(b, shape) for b in node.branches), strict=True)
            if len(grids := {output[1:] for output in shapes}) > 1:
                raise ValueError(f"branches end on different grids: {sorted(grids)}")
            channels = sum(output.channels for output in shapes)
            return Measure(Shape(channels, *grids.pop()), sum(flops), sum(counts))
        case Residual():
            body = measure(node.body, shape)
            if body.shape != shape:
                raise ValueError(f"a residual body turns {shape} into {body.shape}")
            return body


def _slide(
    shape: Shape, kernel: tuple[int, int], padding: tuple[int, int], stride: int
) -> tuple[int, int]:
    height = (shape.height + 2 * padding[0] - kernel[0]) // stride + 1
    width = (shape.width + 2 * padding[1] - kernel[1]) // stride + 1
    if height < 1 or width < 1:
        raise ValueError(f"a {kernel} kernel does not fit a {shape.height}x{shape.width} grid")
    return height, width
