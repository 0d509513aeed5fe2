"""A search space: a family and a range for each of its knobs."""

import random
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from search_spaces.architecture import Architecture
from search_spaces.assembly import assemble, fit_knobs, knobs_of
from search_spaces.budget import NARROWEST, WIDEST, Budget
from search_spaces.cost import cost
from search_spaces.families import family_named
from search_spaces.families.blueprint import Family, Place
from search_spaces.families.own import is_own
from search_spaces.inheriting import START, check_followed, inherited
from search_spaces.knobs import (
    GROUPS,
    SHARES,
    Knobs,
    MobileKnobs,
    OwnKnobs,
    Section,
    Task,
    knob_names,
)
from search_spaces.nodes import Shape
from search_spaces.ranges import Range, Value, parse_range
from search_spaces.rewriting import trim

Point = Mapping[str, Value]
"""A value for each knob, under names such as `stage_a.depth`."""

UNION, UNION_BASE, UNION_MOBILE = "inception", "inception_v3", "inception_mobile"


class NoSuchKnobError(ValueError):
    """A knob or a part is named that the family does not have."""


@dataclass(frozen=True)
class Space:
    """The networks that a search may try. Each point gives one, at any width."""

    family: Family
    ranges: dict[str, Range]

    @staticmethod
    def from_dict(written: Mapping[str, Any], prefix: str = "space.") -> Space:
        """Read the contents of a space's YAML. Knobs left out stay as published.

        `prefix` starts the names of knobs in error messages.
        """
        family = _family_of(written)
        ranges: dict[str, Range] = {}
        for part, knobs in ungrouped(written).items():
            if part == "family":
                continue
            if part not in family.part_names:
                groups = [group for group in GROUPS if members(family, group)]
                parts = ", ".join([*family.part_names, *groups])
                raise NoSuchKnobError(f"unknown part {prefix}{part}; the parts are {parts}")
            ranges |= _ranges_of(family, part, knobs, prefix, is_union=written["family"] == UNION)
        return Space(family, ranges)

    def at_size(self, size: int) -> Space:
        """The space without the knobs of stages that none of its networks has at this size."""
        stem = {name: r.extremes for name, r in self.ranges.items() if name.startswith("stem.")}
        corners = (dict(zip(stem, values, strict=True)) for values in product(*stem.values()))
        used = {part for corner in corners for part in knobs_of(self.family, size, corner)}
        ranges = {name: r for name, r in self.ranges.items() if name.partition(".")[0] in used}
        return Space(self.family, ranges)

    @property
    def free(self) -> dict[str, Range]:
        """The knobs that have more than one value."""
        return {name: values for name, values in self.ranges.items() if len(values.extremes) > 1}

    @property
    def fixed(self) -> dict[str, Value]:
        return {name: r.extremes[0] for name, r in self.ranges.items() if len(r.extremes) == 1}

    @property
    def stems(self) -> list[str]:
        """The families that its stem may come from. From ImageNet, these are its starts."""
        choices = self.ranges[START].extremes if START in self.ranges else [self.family.name]
        return list(map(str, choices))

    def draw(self, generator: random.Random) -> dict[str, Value]:
        return {name: values.draw(generator) for name, values in self.free.items()}

    def nearest(self, knobs: Knobs) -> dict[str, Value]:
        """The point that comes closest to these knobs."""
        return {name: values.nearest(value_of(knobs, name)) for name, values in self.free.items()}

    def knobs(self, point: Point, task: Task) -> Knobs:
        return knobs_of(self.family, task.size, self._values(point))

    def untrimmed(self, point: Point, task: Task, width: float = 1.0) -> Architecture:
        """The point's network with whole kernels, even where their taps only see padding."""
        if not task.pretrained:
            return assemble(self.knobs(point, task), task, width)
        if width != 1:
            raise ValueError("ImageNet weights fit the published widths only")
        check_followed(self.stems, values := self._values(point))
        return inherited(self.family.name, task, values)

    def _values(self, point: Point) -> dict[str, Value]:
        return {name: point.get(name, r.extremes[0]) for name, r in self.ranges.items()}

    def in_effect(self, point: Point, task: Task) -> dict[str, Value]:
        """The point without the knobs that another knob switches off."""
        tree = self.untrimmed(point, task)

        def matters(name: str) -> bool:
            others = (value for value in self.ranges[name].extremes if value != point[name])
            return any(self.untrimmed({**point, name: value}, task) != tree for value in others)

        return {name: v for name, v in point.items() if name not in self.ranges or matters(name)}

    def architecture(self, point: Point, task: Task, width: float = 1.0) -> Architecture:
        return trim(self.untrimmed(point, task, width))

    def fit(self, point: Point, task: Task, budget: Budget) -> Architecture | None:
        """The point's network at the largest width within the budget."""
        return fit_knobs(self.knobs(point, task), task, budget)

    def extremes(self, task: Task) -> tuple[Point, Point, Point]:
        """The points with the fewest FLOPs, the fewest parameters, and the most FLOPs."""
        return self.cheapest(task), self.cheapest(task, "params"), self.dearest(task)

    def cheapest(self, task: Task, measure: str = "flops") -> dict[str, Value]:
        """The point whose narrowest network has the fewest `flops` or `params`."""
        return self._extreme(task, measure, NARROWEST, sign=1)

    def dearest(self, task: Task) -> dict[str, Value]:
        """The point whose widest network has the most FLOPs."""
        return self._extreme(task, "flops", WIDEST, sign=-1)

    def _extreme(self, task: Task, measure: str, width: float, sign: int) -> dict[str, Value]:
        """Move one knob at a time to its best end, until none helps."""
        width = 1 if task.pretrained else width

        def price(point: Point) -> int:
            amount: int = getattr(cost(self.architecture(point, task, width)), measure)
            return sign * amount

        point = {name: values.extremes[0] for name, values in self.free.items()}
        lowest, improved = price(point), True
        while improved:
            improved = False
            for name, values in self.free.items():
                for value in values.extremes:
                    if value != point[name] and (moved := price(point | {name: value})) < lowest:
                        point[name], lowest, improved = value, moved, True
        return point


def value_of(knobs: Knobs, name: str) -> Any:
    """That of a knob such as `stage_a.depth`, or None if the network has no such knob."""
    part, _, knob = name.partition(".")
    return getattr(knobs.get(part), knob, None)


def members(family: Family, group: str) -> list[str]:
    """The parts that `stages` or `reductions` stands for."""
    return [part for part in family.parts if part.startswith(GROUPS[group])]


def parts_named(written: Mapping[str, Any], name: str) -> list[str]:
    """The parts of a written space that a part's or a group's name stands for."""
    if name not in GROUPS or is_own(written.get("family")):
        return [name]
    return members(_family_of(written), name)


def ungrouped(written: Mapping[str, Any]) -> dict[str, Any]:
    """Knobs under `stages` and `reductions` handed to each part that does not set them itself."""
    parts = dict(written)
    for group in (group for group in GROUPS if group in written):
        shared, names = parts.pop(group), parts_named(written, group)
        if not isinstance(shared, Mapping):
            parts[names[0]] = shared  # for the usual complaint
            continue
        for part in names:
            if isinstance(own := parts.get(part, {}), Mapping):
                parts[part] = deepcopy({**shared, **own})
    return parts


def _family_of(written: Mapping[str, Any]) -> Family:
    name = written.get("family")
    return family_named(UNION_BASE if name == UNION else name)


def _ranges_of(
    family: Family, part: str, written: object, prefix: str, *, is_union: bool
) -> dict[str, Range]:
    """One part's ranges, for the knobs of the families that it may be taken from."""
    usual = family.knobs(part, family.size)
    possible = _sections(part, written, usual, prefix)
    # A bundled space's knobs are no mistake when its `module` is narrowed. They are left out.
    unused = [usual, *_sections(part, {"module": UNION_MOBILE} if is_union else {}, usual, prefix)]
    known = dict.fromkeys(knob for s in (*possible, *unused) for knob in knob_names(type(s)))
    if isinstance(usual, OwnKnobs):
        del known["module"]
    if not isinstance(written, Mapping):
        raise ValueError(f"{prefix}{part} must hold knobs: {', '.join(known)}")
    ranges = {}
    for knob, values in written.items():
        name = f"{prefix}{part}.{knob}"
        if knob not in known:
            raise NoSuchKnobError(f"unknown knob {name}; the knobs are {', '.join(known)}")
        for section in _having(knob, possible):  # each must accept the values
            ranges[knob] = parse_range(name, values, section)
        if knob not in ranges:
            parse_range(name, values, _having(knob, unused)[0])
    for section in possible:
        _check_filters(part, section, ranges, prefix)
    return {f"{part}.{knob}": values for knob, values in ranges.items()}


def _sections(part: str, written: object, usual: Section, prefix: str) -> list[Section]:
    """The part's published knobs in each family that its `module` may name."""
    if not isinstance(written, Mapping) or "module" not in written or isinstance(usual, OwnKnobs):
        return [usual]
    modules = parse_range(f"{prefix}{part}.module", written["module"], usual)
    sources = [family_named(name) for name in modules.extremes]
    if lacking := [source.name for source in sources if part not in source.parts]:
        raise ValueError(f"{prefix}{part}.module cannot be {lacking[0]}, which has no {part}")
    return [source.knobs(part, source.size) for source in sources]


def _having(knob: str, sections: list[Section]) -> list[Section]:
    return [section for section in sections if knob in knob_names(type(section))]


def _check_filters(part: str, section: Section, ranges: Mapping[str, Range], prefix: str) -> None:
    """Build a mobile part with its lowest shares, which would otherwise stop a search midway."""
    if isinstance(section, MobileKnobs):
        lowest: dict[str, Any] = {s: min(ranges[s].extremes) for s in SHARES if s in ranges}
        anywhere = Place(Shape(64, 16, 16), width=1, side=32)
        try:
            family_named(section.module).parts[part].blocks(replace(section, **lowest), anywhere)
        except ValueError as error:
            raise ValueError(f"{prefix}{part}: {error}") from None
