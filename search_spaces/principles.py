"""The design principles of the Inception papers, as checks on a tree."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import takewhile
from typing import NamedTuple

from search_spaces.architecture import Architecture
from search_spaces.cost import Block, layers, modules
from search_spaces.cost import parts as parts_of
from search_spaces.nodes import (
    Chain,
    Concat,
    Conv,
    Convolution,
    Fork,
    Gate,
    GlobalPool,
    Residual,
    Shape,
)

Parts = dict[str, list[Block]]
Thresholds = Mapping[str, float]
WHOLE = "the network"


class Finding(NamedTuple):
    """The figure that a principle judges in one part, and whether it is within the threshold."""

    part: str
    holds: bool
    detail: str


class Principle(NamedTuple):
    """A design principle in words, and the check of a network against it."""

    statement: str
    check: Callable[[Parts, Thresholds], Iterator[Finding]]


def examine(
    architecture: Architecture, thresholds: Mapping[str, Thresholds]
) -> dict[str, list[Finding]]:
    """The findings of each principle that `thresholds` names. It has none where it is moot."""
    parts = parts_of(architecture)
    return {name: list(PRINCIPLES[name].check(parts, own)) for name, own in thresholds.items()}


def _stages(parts: Parts) -> list[str]:
    return [name for name in parts if name.startswith("stage")]


def _before_stage(parts: Parts, number: float) -> list[str]:
    names, later = list(parts), _stages(parts)[int(number) - 1 :]
    return names[: names.index(later[0])] if later else names


def _gentle_volume(parts: Parts, limit: Thresholds) -> Iterator[Finding]:
    early = _before_stage(parts, 2)
    for name, blocks in parts.items():
        # What follows a global pool is the classifier, which is meant to be small.
        on_grid = takewhile(lambda block: not isinstance(block.node, GlobalPool), blocks)
        volume = math.prod(blocks[0].input)
        fall = volume / min((math.prod(block.output) for block in on_grid), default=volume)
        most = limit["early" if name in early else "late"]
        if fall > 1:
            yield Finding(name, fall <= most, f"the volume falls {fall:.2f}-fold (limit {most:g})")


def _balance(parts: Parts, limit: Thresholds) -> Iterator[Finding]:
    blocks = [block for run in parts.values() for block in run]
    width = max(block.output.channels for block in blocks)
    depth = max(1, _depth(tuple(block.node for block in blocks)))
    yield Finding(
        WHOLE,
        limit["low"] <= width / depth <= limit["high"],
        f"{width} channels wide and {depth} convolutions deep: {width / depth:.1f} to 1 "
        f"(limits {limit['low']:g} and {limit['high']:g})",
    )


def _depth(chain: Chain) -> int:
    """The convolutions on the longest path. A gate's are beside the path, not on it."""
    depth = 0
    for node in chain:
        if isinstance(node, Convolution):
            depth += 1
        elif isinstance(node, Fork) and not isinstance(node, Gate):
            depth += max(map(_depth, node.chains))
    return depth


def _reduce_first(parts: Parts, limit: Thresholds) -> Iterator[Finding]:
    for name in _stages(parts):
        shares = [
            channels / block.input.channels
            for block in parts[name]
            for channels in _first_spatial_inputs((block.node,), block.input.channels)
        ]
        if shares:
            yield Finding(
                name,
                max(shares) <= limit["share"],
                f"spatial filters read up to {max(shares):.0%} of their module's channels "
                f"(limit {limit['share']:.0%})",
            )


def _first_spatial_inputs(chain: Chain, channels: int) -> Iterator[int]:
    """Of dense filters only: a depthwise one is cheap however many channels it reads."""
    for node in chain:
        if isinstance(node, Concat | Residual):
            for branch in node.branches if isinstance(node, Concat) else [node.body]:
                yield from _first_spatial_inputs(branch, channels)
            return
        if isinstance(node, Conv):
            if node.kernel != (1, 1):
                yield channels
                return
            channels = node.channels


def _asymmetric_late(parts: Parts, limit: Thresholds) -> Iterator[Finding]:
    def longest_allowed(shape: Shape) -> float:
        return max(3, limit["n_per_grid"] * shape.height)

    early = _before_stage(parts, limit["from_stage"])
    for name, blocks in parts.items():
        lines = [
            (max(node.kernel), shape)
            for node, shape in layers(tuple(block.node for block in blocks), blocks[0].input)
            if isinstance(node, Convolution) and node.kernel[0] != node.kernel[1]
        ]
        if lines:
            n, shape = max(lines, key=lambda line: line[0] / longest_allowed(line[1]))
            rule = f"limit {longest_allowed(shape):g}"
            if name in early:
                rule = f"not before stage {limit['from_stage']:g}"
            holds = name not in early and n <= longest_allowed(shape)
            yield Finding(name, holds, f"n = {n} on a grid of {shape.height} ({rule})")


def _widest_last(parts: Parts, limit: Thresholds) -> Iterator[Finding]:
    stages = _stages(parts)
    if len(stages) > 1:
        *earlier, last = (
            max(module[-1].output.channels for module in modules(parts[name])) for name in stages
        )
        yield Finding(
            stages[-1],
            last >= limit["ratio"] * max(earlier),
            f"{last} channels, {last / max(earlier):.2f} times the widest stage before it "
            f"(at least {limit['ratio']:g})",
        )


def _scaled_residuals(parts: Parts, limit: Thresholds) -> Iterator[Finding]:
    for name, blocks in parts.items():
        # Sums without a ReLU are exempt. The one that closes an Inception-ResNet feeds no further
        # sum, and a mobile module ends on a normalization or a gain, which learns its own scale.
        sums = [block.node for block in blocks if isinstance(block.node, Residual)]
        scales = [node.scale for node in sums if node.activation == "relu"]
        if scales:
            detail = f"scaled by {max(scales):g} (limit {limit['scale']:g})"
            yield Finding(name, max(scales) <= limit["scale"], detail)


PRINCIPLES = {
    "gentle_volume": Principle("No representational bottleneck", _gentle_volume),
    "balance": Principle("Width and depth grow together", _balance),
    "reduce_first": Principle("Reduce dimension before a spatial convolution", _reduce_first),
    "asymmetric_late": Principle(
        "Asymmetric filters come late, and fit their grid", _asymmetric_late
    ),
    "widest_last": Principle("The last stage is the widest", _widest_last),
    "scaled_residuals": Principle("Residual branches are scaled", _scaled_residuals),
}
