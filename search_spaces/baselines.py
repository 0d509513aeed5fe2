"""The networks that a person gets without a search."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from search_spaces.architecture import Architecture
from search_spaces.assembly import knobs_of
from search_spaces.families import FAMILIES, family_named
from search_spaces.families.own import PART, is_own, short_name
from search_spaces.knobs import Knobs, Task, is_stage
from search_spaces.space import Space, value_of

Role = Literal["searched", "rescaled", "fitted", "resized", "unchanged", "timm", "given"]
"""Why a network is in a comparison. A `fitted` one is a hand-designed network at one even width,
and a `given` one is an architecture that the user named. Only runs of 0.2.0 have `resized` ones."""

BEST_OF_TIMM = "timm"
"""Stands among the baselines' names for whichever of timm's usual models does best."""
SHALLOWEST = "one block a stage"
_DEPTHS: dict[str, Callable[[int], int]] = {
    "published depths": lambda depth: depth,
    "half depths": lambda depth: math.ceil(depth / 2),
    SHALLOWEST: lambda _: 1,
}


def reference(
    name: str,
    *,
    size: int | None = None,
    channels: int = 3,
    classes: int = 1000,
    width: float = 1.0,
    batch_norm: bool = True,
    pretrained: bool = False,
    knobs: Mapping[str, Any] | None = None,
) -> Architecture:
    """A hand-designed network; by default the published one, for ImageNet.

    On small images the stem loses strides, and below 75 pixels an Inception network pads every
    layer. `knobs` changes it, as in `{"stages": {"depth": 2}}`.
    """
    space = single_network(name, knobs or {})
    task = Task(size or space.family.size, channels, classes, batch_norm, pretrained)
    return space.untrimmed({}, task, width)


def single_network(name: str, knobs: Mapping[str, Any], prefix: str = "knobs.") -> Space:
    """The space that holds only this family's network with these knobs changed."""
    if is_own(name):  # its one part is itself called `knobs`
        knobs, prefix = {PART: knobs}, ""
    space = Space.from_dict({**knobs, "family": name}, prefix)
    for knob in space.free:
        raise ValueError(f"{prefix}{knob} must be one value")
    return space


class Rescaling(NamedTuple):
    """A hand-designed network with other depths and another stem stride."""

    family: str
    depths: str
    stride: int | None

    def __str__(self) -> str:
        if self.stride is None:  # a user's own family
            return f"{short_name(self.family)} with its default knobs"
        return f"{self.family} with {self.depths}, stem stride {self.stride}"

    def knobs(self, size: int) -> Knobs:
        family = family_named(self.family)
        stride = {} if self.stride is None else {"stem.stride": self.stride}
        knobs = knobs_of(family, size, stride)
        names = (f"{part}.depth" for part in knobs if is_stage(part))
        depths = {name: _DEPTHS[self.depths](value_of(knobs, name)) for name in names}
        return knobs_of(family, size, stride | depths)


def rescalings(space: Space, task: Task) -> Iterator[Rescaling]:
    """The space's hand-designed network at three depths, crossed with the space's stem strides."""
    usual = value_of(knobs_of(space.family, task.size), "stem.stride")
    strides = space.ranges.get("stem.stride")
    if usual is None:
        yield Rescaling(space.family.name, SHALLOWEST, None)
        return
    for depths in _DEPTHS:
        for stride in strides.extremes if strides else [usual]:
            yield Rescaling(space.family.name, depths, int(stride))


def other_families(space: Space) -> list[str]:
    """The families, besides its own, that the space takes parts from."""
    modules = [r.extremes for name, r in space.ranges.items() if name.endswith(".module")]
    return [f for f in FAMILIES if f != space.family.name and any(f in m for m in modules)]
