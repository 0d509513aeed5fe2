"""A family, its knobs and a width, put together into a tree."""

import math
from collections.abc import Iterable
from dataclasses import replace

from search_spaces.architecture import (
    Architecture,
    Chain,
    Concat,
    Conv,
    Head,
    Node,
    Pool,
    Residual,
    Stage,
)
from search_spaces.cost import Shape, measure
from search_spaces.families.blueprint import (
    DOWN,
    Bank,
    Family,
    Filter,
    Layer,
    Modules,
    Reduction,
    Stem,
    conv,
    parallel,
)
from search_spaces.knobs import (
    BRANCHES,
    STEM_STRIDES,
    Knobs,
    ReductionKnobs,
    StageKnobs,
    StemKnobs,
    Task,
)

CHANNEL_STEP = 8
SMALLEST_UNPADDED = 75
SMALLEST_FIRST_GRID = 7


def published_knobs(family: Family, size: int) -> Knobs:
    """The hand-designed network, with as much stem stride as images of this size allow."""
    allowed = [s for s in STEM_STRIDES if math.ceil(size / s) >= SMALLEST_FIRST_GRID]
    knobs: Knobs = {}
    for name, part in family.parts.items():
        match part:
            case Stem():
                knobs[name] = StemKnobs(stride=max(allowed, default=1))
            case Modules():
                knobs[name] = part.published
            case Reduction():
                knobs[name] = ReductionKnobs()
    return knobs


def assemble(family: Family, knobs: Knobs, task: Task, width: float = 1.0) -> Architecture:
    """`width` multiplies every channel count, which is then rounded to a multiple of 8."""
    pad = task.size < SMALLEST_UNPADDED
    shape = Shape(task.channels, task.size, task.size)
    stages = []
    for name, part in family.parts.items():
        match part, knobs[name]:
            case Stem() as stem, StemKnobs() as stem_knobs:
                blocks = _adapt(_restride(stem, stem_knobs.stride), width * stem_knobs.width, pad)
            case Modules() as modules, StageKnobs() as stage_knobs:
                blocks = _stage(modules, stage_knobs, width, shape.channels)
            case Reduction() as reduction, ReductionKnobs(split):
                blocks = _reduction(reduction, split, width, shape.channels, pad)
            case _:
                raise ValueError(f"{knobs[name]} does not fit the part {name}")
        stages.append(Stage(name, blocks))
        shape = measure(blocks, shape).shape
    return Architecture(task.size, task.channels, tuple(stages), Head(task.classes))


def _adapt(nodes: Iterable[Node], width: float, pad: bool = False) -> Chain:
    """Widen the nodes, and pad all of them if asked."""
    adapted: list[Node] = []
    for node in nodes:
        match node:
            case Conv():
                steps = max(1, int(node.channels * width / CHANNEL_STEP + 0.5))
                node = Conv(steps * CHANNEL_STEP, node.kernel, node.stride, node.padded or pad)
            case Pool() if pad:
                node = replace(node, padded=True)
            case Concat():
                node = Concat(tuple(_adapt(branch, width, pad) for branch in node.branches))
        adapted.append(node)
    return tuple(adapted)


def _restride(stem: Stem, stride: int) -> Iterable[Node]:
    """Keep the first strides, up to a total of `stride`."""
    for layer in stem.layers:
        plain = _unstrided(layer)
        if plain == layer or stride > 1:
            stride //= 1 if plain == layer else 2
            yield layer
        elif not isinstance(layer, Pool):  # a lone pool was only there to stride
            yield plain


def _unstrided(node: Node) -> Node:
    if isinstance(node, Concat):
        return Concat(tuple(tuple(map(_unstrided, branch)) for branch in node.branches))
    if isinstance(node, Residual) or node.stride == 1:
        return node
    return replace(node, stride=1, padded=True)


def _stage(stage: Modules, knobs: StageKnobs, width: float, channels: int) -> Chain:
    blocks: list[Node] = []
    for position in range(1, knobs.depth + 1):
        # Other depths take evenly spaced published modules, always ending on the last.
        module = stage.modules[math.ceil(position * len(stage.modules) / knobs.depth) - 1]
        block = Concat(
            tuple(
                _branch(layers, knobs, width * knobs.width * getattr(knobs, name))
                for name, layers in zip(BRANCHES, module, strict=True)
            )
        )
        if knobs.residual:
            projection = Conv(channels, norm=False, relu=False)
            blocks.append(Residual((block, projection), round(knobs.scale, 2)))
        else:
            blocks.append(block)
    return tuple(blocks)


def _branch(layers: tuple[Layer, ...], knobs: StageKnobs, width: float) -> Chain:
    first, *rest = (node for layer in layers for node in _factorize(layer, knobs))
    # The bottleneck is a 1x1 with more layers behind it; a pool in its place has no width.
    return _adapt([first], width * (knobs.bottleneck if rest else 1)) + _adapt(rest, width)


def _factorize(layer: Layer, knobs: StageKnobs) -> list[Node]:
    n = knobs.n
    match layer, knobs.factorization:
        case Bank(channels), "asymmetric":
            return [parallel([conv(channels, 1, n)], [conv(channels, n, 1)])]
        case Bank(channels), _:
            return _factorize(Filter(channels, 2 * channels), knobs)
        case Filter(_, channels), "5x5":
            return [conv(channels, 5)]
        case Filter(middle, channels), "3x3":
            return [conv(middle, 3), conv(channels, 3)]
        case Filter(middle, channels, tall), _:
            first, second = ((n, 1), (1, n)) if tall else ((1, n), (n, 1))
            return [Conv(middle, first), Conv(channels, second)]
    assert not isinstance(layer, Filter | Bank)
    return [layer]


def _reduction(
    reduction: Reduction, split: float | None, width: float, pooled: int, pad: bool
) -> Chain:
    if split is not None:
        # The pool hands on all its channels, so the split sets how many the convolutions add.
        published = sum(branch[-1].channels for branch in reduction.branches)
        width = pooled * split / (1 - split) / published
    return _adapt([Concat((*reduction.branches, (DOWN,)))], width, pad)


def trim(architecture: Architecture) -> Architecture:
    """Drop kernel taps that only ever see padding: 1x7 on a grid of 2 is 1x3 at a higher cost."""
    shape = Shape(architecture.channels, architecture.size, architecture.size)
    stages = []
    for stage in architecture.stages:
        stages.append(Stage(stage.name, _trim(stage.blocks, shape)))
        shape = measure(stage.blocks, shape).shape
    return replace(architecture, stages=tuple(stages))


def _trim(chain: Chain, shape: Shape) -> Chain:
    trimmed: list[Node] = []
    for node in chain:
        match node:
            case Conv(padded=True) if (kernel := useful_kernel(node, *shape[1:])) != node.kernel:
                node = replace(node, kernel=kernel)
            case Concat():
                node = Concat(tuple(_trim(branch, shape) for branch in node.branches))
            case Residual():
                node = replace(node, body=_trim(node.body, shape))
        trimmed.append(node)
        shape = measure((node,), shape).shape
    return tuple(trimmed)


def useful_kernel(node: Conv, height: int, width: int) -> tuple[int, int]:
    """The central part of a padded kernel that can touch a grid of this size."""
    return min(node.kernel[0], 2 * height - 1), min(node.kernel[1], 2 * width - 1)
