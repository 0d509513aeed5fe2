"""The shapes that a published network's ImageNet weights can follow.

Weights fit a network that has only lost something: last blocks of a stage, outer taps of a filter,
or some of a residual block's effect. So each of these knobs is an upper bound.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from search_spaces.architecture import Architecture, Stage
from search_spaces.assembly import RESOLUTION, assemble, knobs_of
from search_spaces.cost import input_shape
from search_spaces.families import family_named
from search_spaces.knobs import Task, is_stage
from search_spaces.nodes import Chain, Concat, Conv, Depthwise, Node, Residual, Shape, measure
from search_spaces.rewriting import map_layers

START = "stem.module"
"""The knob that names the published network. From ImageNet, it brings all the other parts along."""
_BOUNDS = ("depth", "n", "scale")


def inherited(family: str, task: Task, values: Mapping[str, Any]) -> Architecture:
    """The published network of `family`, or of the `START` among these knobs' values."""
    tree = _published(values.get(START, family), task, values.get(RESOLUTION, 1.0))
    return replace(tree, stages=tuple(_bounded_stages(tree, values)))


def check_followed(starts: Sequence[str], values: Mapping[str, Any]) -> None:
    """Refuse a knob, or a value of one, that the weights of none of these families can follow."""
    for name, value in values.items():
        if name in (START, RESOLUTION):
            continue
        part, _, knob = name.partition(".")
        if knob not in _BOUNDS or not is_stage(part):
            raise ValueError(
                f"ImageNet weights cannot follow {name}; they follow {START}, {RESOLUTION} and a "
                f"stage's {', '.join(_BOUNDS)}, and learned widths decide the rest"
            )
        if value > (most := max(_published_bound(family, name) for family in starts)):
            raise ValueError(f"ImageNet weights cannot follow {name} above {most:g}")


@cache
def _published_bound(family: str, name: str) -> float:
    """The highest value of a knob such as `stage_a.depth` that the family's weights can follow."""
    part, _, knob = name.partition(".")
    own = family_named(family)
    if part not in own.parts:
        return 0
    if knob != "n":
        return float(getattr(own.knobs(part, own.size), knob))
    sides = [1]

    def note(node: Node) -> Node:
        sides.extend(node.kernel if isinstance(node, Conv | Depthwise) else ())
        return node

    stages = _published(family, Task(own.size, 3, 1000), 1.0).stages
    map_layers(next(stage.blocks for stage in stages if stage.name == part), note)
    return max(sides)


@lru_cache(maxsize=128)
def _published(name: str, task: Task, resolution: float) -> Architecture:
    family = family_named(name)
    # Even on small images, the stem keeps the strides that its weights were trained with.
    knobs = knobs_of(family, family.size, {RESOLUTION: resolution})
    return replace(assemble(knobs, task), parent=name)


def _bounded_stages(tree: Architecture, bounds: Mapping[str, Any]) -> Iterator[Stage]:
    shape = input_shape(tree)
    for stage in tree.stages:
        depth, n, scale = (bounds.get(f"{stage.name}.{knob}") for knob in _BOUNDS)
        blocks = stage.blocks
        if depth:
            surplus = round(_published_bound(tree.parent, f"{stage.name}.depth")) - depth
            blocks = _without_last_modules(blocks, shape, surplus)
        if n:
            blocks = _with_short_filters(blocks, n)
        if scale:
            blocks = tuple(
                replace(block, scale=min(block.scale, round(scale, 2)))
                if isinstance(block, Residual)
                else block
                for block in blocks
            )
        shape = measure(blocks, shape).shape
        yield replace(stage, blocks=blocks)


def _without_last_modules(blocks: Chain, shape: Shape, count: int) -> Chain:
    """A module that changes the number of channels stays, since the next one's weights need it."""
    spare = []
    for index, block in enumerate(blocks):
        before, shape = shape, block.measure(shape).shape
        if isinstance(block, Residual | Concat) and shape == before:
            spare.append(index)
    gone = spare[::-1][: max(0, count)]
    return tuple(block for index, block in enumerate(blocks) if index not in gone)


def _with_short_filters(blocks: Chain, n: int) -> Chain:
    def shortened(node: Node) -> Node:
        if not isinstance(node, Conv | Depthwise) or not node.padded:
            return node
        return replace(node, kernel=(min(node.kernel[0], n), min(node.kernel[1], n)))

    return map_layers(blocks, shortened)
