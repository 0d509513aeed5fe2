"""Knobs and a width, put together into a tree."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, cast

from search_spaces.architecture import Architecture, Head, Stage
from search_spaces.budget import Budget, fill_budget, fit_width
from search_spaces.families import family_named
from search_spaces.families.blueprint import Family, Place
from search_spaces.families.own import OwnFamily
from search_spaces.knobs import Knobs, MobileKnobs, OwnKnobs, Section, StemKnobs, Task, knob_names
from search_spaces.nodes import Shape, measure
from search_spaces.rewriting import trim, without_norm

RESOLUTION = "stem.resolution"


def knobs_of(family: Family, size: int, changes: Mapping[str, Any] | None = None) -> Knobs:
    """The hand-designed network, with as much stem stride as images of this size allow.

    `changes` has names such as `stage_a.depth`. A part whose `module` is changed starts from
    that family's published knobs. Changes to a knob or a part that the network lacks do nothing.
    """
    by_part = {name: {"module": family.name} for name in family.part_names}
    for name, value in (changes or {}).items():
        part, _, knob = name.partition(".")
        by_part[part][knob] = value

    def section(part: str, changed: dict[str, Any]) -> Section:
        published = family_named(changed["module"]).knobs(part, size)
        known = knob_names(type(published))
        return replace(published, **{name: v for name, v in changed.items() if name in known})

    first = section(*next(iter(by_part.items())))
    knobs = {part: section(part, by_part[part]) for part in family.parts_in_use(first, size)}
    # A last stage that comes from another family brings its top along.
    *_, last = knobs.values()
    if "top" not in knobs and "top" in family_named(last.module).parts:
        knobs["top"] = section("top", {"module": last.module})
    return knobs


def assemble(knobs: Knobs, task: Task, width: float = 1.0) -> Architecture:
    """`width` multiplies every channel count, which is then rounded to a multiple of 8."""
    family = family_named(next(iter(knobs.values())).module)
    if isinstance(family, OwnFamily):
        tree = family.architecture(knobs, task, width)
    else:
        tree = _from_parts(knobs, task, width)
    return tree if task.batch_norm else without_norm(tree)


def _from_parts(knobs: Knobs, task: Task, width: float) -> Architecture:
    stem = cast(StemKnobs, knobs["stem"])
    side = max(1, round(task.size * stem.resolution))
    shape = Shape(task.channels, side, side)
    stages: list[Stage] = []
    for name, section in knobs.items():
        part = family_named(section.module).parts[name]
        blocks = part.blocks(section, Place(shape, width, side))
        stages.append(Stage(name, blocks))
        shape = measure(blocks, shape).shape
    head, resize = Head(task.classes), None if side == task.size else side
    epsilon = family_named(stem.module).norm_epsilon
    return Architecture(task.size, task.channels, tuple(stages), head, epsilon, resize)


def fit_knobs(
    knobs: Knobs,
    task: Task,
    budget: Budget,
    also: Callable[[Architecture], bool] = lambda _: True,
    *,
    fill: bool = False,
) -> Architecture | None:
    """The trimmed network at the largest width within the budget; `fill` as in `fill_budget`."""

    def at_width(width: float) -> Architecture:
        return trim(assemble(knobs, task, width))

    # Here so many layers follow one width that its next step can cost half as much again.
    is_coarse = any(isinstance(section, MobileKnobs | OwnKnobs) for section in knobs.values())
    if fill or is_coarse:
        return fill_budget(at_width, budget, also, insist=is_coarse)
    return fit_width(at_width, budget, also)
