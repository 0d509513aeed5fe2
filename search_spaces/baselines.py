"""The networks that a person gets without a search."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from search_spaces.architecture import Architecture
from search_spaces.assembly import assemble, published_knobs
from search_spaces.families import family_named
from search_spaces.knobs import Knobs, StageKnobs, StemKnobs, Task
from search_spaces.ranges import Choice
from search_spaces.space import Space

_DEPTHS: dict[str, Callable[[int], int]] = {
    "published depths": lambda depth: depth,
    "half depths": lambda depth: math.ceil(depth / 2),
    "one block a stage": lambda _: 1,
}


def reference(
    name: str,
    *,
    size: int | None = None,
    channels: int = 3,
    classes: int = 1000,
    width: float = 1.0,
) -> Architecture:
    """A hand-designed network; by default the published one, for ImageNet.

    Below 75 pixels every layer is padded, and the stem loses strides, last first, until the
    first stage's grid is at least 7.
    """
    family = family_named(name)
    task = Task(size or family.size, channels, classes)
    return assemble(family, published_knobs(family, task.size), task, width)


def rescalings(space: Space, task: Task) -> Iterator[tuple[str, Knobs]]:
    """The space's hand-designed network at three depths, crossed with the space's stem strides."""
    published = published_knobs(space.family, task.size)
    strides = space.ranges.get("stem.stride")
    stems = (
        [StemKnobs(int(stride)) for stride in strides.values]
        if isinstance(strides, Choice)
        else [stem for stem in published.values() if isinstance(stem, StemKnobs)]
    )
    for label, shorten in _DEPTHS.items():
        stages: Knobs = {
            name: replace(knobs, depth=shorten(knobs.depth))
            for name, knobs in published.items()
            if isinstance(knobs, StageKnobs)
        }
        for stem in stems:
            yield f"{label}, stem stride {stem.stride}", published | stages | {"stem": stem}
