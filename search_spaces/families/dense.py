"""The parts of the Inception networks of dense convolutions, spelled out as their knobs say."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from search_spaces.families.blueprint import Part, Place, conv, parallel
from search_spaces.knobs import BRANCHES, STEM_STRIDES, ReductionKnobs, StageKnobs, StemKnobs
from search_spaces.nodes import Chain, Concat, Conv, Node, Pool, Residual
from search_spaces.rewriting import padded, separated, unstrided, widened

DOWN = Pool("max", stride=2, padded=False)
CEIL = Pool("max", stride=2, padded=False, ceil=True)
SMALLEST_UNPADDED = 75
_SMALLEST_FIRST_GRID = 7
_CONV_POOL_CHANNELS = 160


@dataclass(frozen=True, slots=True)
class Filter:
    """A large filter that the stage's factorization spells out. `tall` puts nx1 before 1xn."""

    middle: int
    channels: int
    tall: bool = False


@dataclass(frozen=True, slots=True)
class Bank:
    """An expanded filter bank: 1xn beside nx1, each `channels` wide."""

    channels: int


Layer = Node | Filter | Bank
Module = tuple[tuple[Layer, ...], ...]
"""One branch for each of `knobs.BRANCHES`, empty where the family has none."""


@dataclass(frozen=True, slots=True)
class Stem(Part):
    """The layers before the first module, which have a stride of 8 in all."""

    layers: Chain

    def knobs(self, size: int) -> StemKnobs:
        allowed = [s for s in STEM_STRIDES if math.ceil(size / s) >= _SMALLEST_FIRST_GRID]
        return StemKnobs(stride=max(allowed, default=1))

    def blocks(self, knobs: StemKnobs, place: Place) -> Chain:
        if knobs.form == "conv_pool":
            layers = _conv_pool(knobs.stride)
        else:
            layers = _restride(self.layers, knobs.stride)
        blocks = widened(layers, place.width * knobs.width)
        blocks = padded(blocks) if place.side < SMALLEST_UNPADDED else blocks
        # An image has too few channels to filter one by one.
        return blocks[:1] + separated(blocks[1:]) if knobs.separable else blocks


@dataclass(frozen=True, slots=True)
class Modules(Part):
    """A stage's modules, with the knobs that leave them as published."""

    modules: tuple[Module, ...]
    published: StageKnobs
    closes: bool = False
    """Whether the last of several residual blocks is added in full, and has no ReLU."""
    after: tuple[Conv, ...] = ()

    def knobs(self, size: int) -> StageKnobs:
        return self.published

    def blocks(self, knobs: StageKnobs, place: Place) -> Chain:
        blocks = _stage(self, knobs, place.width, place.input.channels)
        return separated(blocks) if knobs.separable else blocks


@dataclass(frozen=True, slots=True)
class Reduction(Part):
    """Branches of strided convolutions, which stand beside a max pool."""

    branches: tuple[tuple[Conv, ...], ...]
    pool: Pool = DOWN

    def knobs(self, size: int) -> ReductionKnobs:
        return ReductionKnobs()

    def blocks(self, knobs: ReductionKnobs, place: Place) -> Chain:
        blocks = _reduction(self, knobs, place.width, place.input.channels)
        # On an odd grid, a ceil pool ends one cell short of the convolutions beside it.
        uneven = self.branches and self.pool.ceil and place.input.height % 2
        blocks = padded(blocks) if place.side < SMALLEST_UNPADDED or uneven else blocks
        return separated(blocks) if knobs.separable else blocks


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


def _stage(stage: Modules, knobs: StageKnobs, width: float, channels: int) -> Chain:
    """`channels` is the width of the stage's input."""
    width *= knobs.width
    modules = {
        module: Concat(
            tuple(
                _branch(layers, knobs, width * getattr(knobs, name))
                for name, layers in zip(BRANCHES, module, strict=True)
                if layers and name != knobs.drop
            )
        )
        for module in stage.modules
    }
    blocks: list[Node] = []
    for position in range(1, knobs.depth + 1):
        # Other depths take evenly spaced published modules, always ending on the last.
        block = modules[stage.modules[math.ceil(position * len(stage.modules) / knobs.depth) - 1]]
        body = block, Conv(channels, norm=False, activation="linear")
        if not knobs.residual:
            blocks.append(block)
        elif stage.closes and position == knobs.depth > 1:
            blocks.append(Residual(body, 1.0, activation="linear"))
        else:
            blocks.append(Residual(body, round(knobs.scale, 2)))
    return (*blocks, *widened(stage.after, width))


def _branch(layers: tuple[Layer, ...], knobs: StageKnobs, width: float) -> Chain:
    *inner, last = layers
    if knobs.bank and knobs.factorization == "asymmetric" and isinstance(last, Filter):
        last = Bank(last.channels // 2)
    first, *rest = (node for layer in (*inner, last) for node in _spell(layer, knobs))
    if isinstance(first, Pool):
        if knobs.pooling not in ("published", first.kind):
            first = Pool("max" if knobs.pooling == "max" else "average")
        return (first,) if knobs.naive else (first, *widened(rest, width))
    if not rest:
        return widened([first], width)
    bottleneck = () if knobs.naive else widened([first], width * knobs.bottleneck)
    return bottleneck + widened(rest, width)


def _spell(layer: Layer, knobs: StageKnobs) -> list[Node]:
    n = knobs.n
    match layer, knobs.factorization:
        case Bank(channels), "asymmetric" if knobs.bank:
            return [parallel([conv(channels, 1, n)], [conv(channels, n, 1)])]
        case Bank(channels), _:
            return _spell(Filter(channels, 2 * channels), knobs)
        case Filter(_, channels), "5x5":
            return [conv(channels, 5)]
        case Filter(_, channels), "one_3x3":
            return [conv(channels, 3)]
        case Filter(middle, channels), "3x3":
            return [conv(middle, 3), conv(channels, 3)]
        case Filter(middle, channels), "3x3_linear":
            return [replace(conv(middle, 3), activation="linear"), conv(channels, 3)]
        case Filter(middle, channels, tall), _:
            first, second = ((n, 1), (1, n)) if tall else ((1, n), (n, 1))
            return [Conv(middle, first), Conv(channels, second)]
    assert not isinstance(layer, Filter | Bank)
    return [layer]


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
