"""A stage's published modules, spelled out as its knobs say."""

import math
from dataclasses import replace

from search_spaces.families.blueprint import Bank, Filter, Layer, Modules, conv, parallel
from search_spaces.knobs import BRANCHES, StageKnobs
from search_spaces.nodes import Chain, Concat, Conv, Node, Pool, Residual
from search_spaces.rewriting import widened


def stage_blocks(stage: Modules, knobs: StageKnobs, width: float, channels: int) -> Chain:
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
