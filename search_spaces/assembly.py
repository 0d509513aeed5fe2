"""Knobs and a width, put together into a tree."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, cast

from search_spaces.architecture import Architecture, Borrowed, Head, Stage
from search_spaces.budget import Budget, fill_budget, fit_width
from search_spaces.cuts import clipped
from search_spaces.families import FAMILIES, family_named
from search_spaces.families.blueprint import DOWN, Family, Modules, Reduction, Stem, conv
from search_spaces.knobs import (
    STEM_STRIDES,
    Knobs,
    ReductionKnobs,
    Section,
    StageKnobs,
    StemKnobs,
    Task,
)
from search_spaces.modules import stage_blocks
from search_spaces.nodes import Chain, Concat, Node, Pool, Shape, measure
from search_spaces.rewriting import padded, separated, trim, unstrided, widened, without_norm

SMALLEST_UNPADDED = 75
SMALLEST_FIRST_GRID = 7
_CONV_POOL_CHANNELS = 160


def knobs_of(family: Family, size: int, changes: Mapping[str, Any] | None = None) -> Knobs:
    """The hand-designed network, with as much stem stride as images of this size allow.

    `changes` has names such as `stage_a.depth`. A part whose `module` is changed starts from
    that family's published knobs.
    """
    by_part: dict[str, dict[str, Any]] = {name: {"module": family.name} for name in family.parts}
    for name, value in (changes or {}).items():
        part, _, knob = name.partition(".")
        by_part[part][knob] = value
    allowed = [s for s in STEM_STRIDES if math.ceil(size / s) >= SMALLEST_FIRST_GRID]
    knobs: Knobs = {}
    for name, changed in by_part.items():
        published: Section
        match FAMILIES[changed["module"]].parts[name]:
            case Stem():
                published = StemKnobs(stride=max(allowed, default=1))
            case Modules() as modules:
                published = modules.published
            case Reduction():
                published = ReductionKnobs()
        knobs[name] = replace(published, **changed)
    return knobs


def assemble(knobs: Knobs, task: Task, width: float = 1.0) -> Architecture:
    """`width` multiplies every channel count, which is then rounded to a multiple of 8."""
    tree = _assemble(knobs, task, width)
    return within_parent(replace(tree, parent=knobs["stem"].module)) if task.pretrained else tree


def within_parent(tree: Architecture) -> Architecture:
    """The tree clipped to what it can inherit."""
    return clipped(tree, uncut(tree, same_resolution=True))


def uncut(tree: Architecture, *, same_resolution: bool = False) -> Architecture:
    """The tree's parent, for the same images and classes."""
    if isinstance(tree, Borrowed):
        return tree
    resolution = tree.resize / tree.size if tree.resize and same_resolution else 1.0
    return _parent(tree.parent, Task(tree.size, tree.channels, tree.head.classes), resolution)


@lru_cache(maxsize=64)
def _parent(name: str, task: Task, resolution: float) -> Architecture:
    family = family_named(name)
    knobs = knobs_of(family, family.size, {"stem.resolution": resolution})
    return replace(_assemble(knobs, task, 1.0), parent=name)


def _assemble(knobs: Knobs, task: Task, width: float) -> Architecture:
    side = max(1, round(task.size * cast(StemKnobs, knobs["stem"]).resolution))
    small = side < SMALLEST_UNPADDED
    shape = Shape(task.channels, side, side)
    stages: list[Stage] = []
    for name, section in knobs.items():
        match FAMILIES[section.module].parts[name], section:
            case Stem(layers, epsilon), StemKnobs(stride, stem_width, form=form):
                stem = _conv_pool(stride) if form == "conv_pool" else _restride(layers, stride)
                blocks = widened(stem, width * stem_width)
                blocks = padded(blocks) if small else blocks
            case Modules() as modules, StageKnobs() as stage_knobs:
                blocks = stage_blocks(modules, stage_knobs, width, shape.channels)
            case Reduction() as reduction, ReductionKnobs() as reduction_knobs:
                blocks = _reduction(reduction, reduction_knobs, width, shape.channels)
                # On an odd grid, a ceil pool ends one cell short of the convolutions beside it.
                uneven = reduction.branches and reduction.pool.ceil and shape.height % 2
                blocks = padded(blocks) if small or uneven else blocks
        if section.separable:
            first = int(not stages)  # an image has too few channels to filter one by one
            blocks = blocks[:first] + separated(blocks[first:])
        stages.append(Stage(name, blocks))
        shape = measure(blocks, shape).shape
    head, resize = Head(task.classes), None if side == task.size else side
    tree = Architecture(task.size, task.channels, tuple(stages), head, epsilon, resize)
    return tree if task.batch_norm else without_norm(tree)


def fit_knobs(
    knobs: Knobs,
    task: Task,
    budget: Budget,
    also: Callable[[Architecture], bool] = lambda _: True,
    *,
    fill: bool = False,
) -> Architecture | None:
    """The trimmed network at the largest width within the budget."""
    return (fill_budget if fill else fit_width)(
        lambda width: trim(assemble(knobs, task, width)), budget, also
    )


def _restride(layers: Chain, stride: int) -> Iterable[Node]:
    """Keep the first strides, up to a total of `stride`."""
    for layer, plain in zip(layers, unstrided(layers), strict=True):
        if plain == layer or stride > 1:
            stride //= 1 if plain == layer else 2
            yield layer
        elif not isinstance(layer, Pool):  # a lone pool was only there to stride
            yield plain


def _conv_pool(stride: int) -> Iterable[Node]:
    """A 3x3 and a max pool for each halving.

    In a narrow network, a published stem squeezes the image through five layers of 8 channels.
    This one can afford to be wider.
    """
    for halvings_left in reversed(range(max(1, stride.bit_length() - 1))):
        yield conv(_CONV_POOL_CHANNELS >> halvings_left, 3)
        yield from [DOWN] * (stride > 1)


def _reduction(reduction: Reduction, knobs: ReductionKnobs, width: float, pooled: int) -> Chain:
    if not reduction.branches:
        return (reduction.pool,)
    published = sum(branch[-1].channels for branch in reduction.branches)
    if knobs.split is not None:
        # The pool hands on all its channels, so the split sets how many the convolutions add.
        width = pooled * knobs.split / (1 - knobs.split) / published
    if knobs.order == "parallel":
        return widened([Concat((*reduction.branches, (reduction.pool,)))], width)
    # In series, the convolutions alone must supply all the channels that come out.
    (module,) = widened(unstrided([Concat(reduction.branches)]), width + pooled / published)
    return (reduction.pool, module) if knobs.order == "pool_first" else (module, reduction.pool)
