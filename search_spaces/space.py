"""A search space: a family and a range for each of its knobs."""

from __future__ import annotations

import random
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, fields
from typing import Any

from search_spaces.architecture import Architecture
from search_spaces.assembly import assemble, fit_knobs, knobs_of
from search_spaces.budget import NARROWEST, WIDEST, Budget
from search_spaces.cost import cost
from search_spaces.families import family_named
from search_spaces.families.blueprint import Family
from search_spaces.knobs import GROUPS, Knobs, Task
from search_spaces.ranges import Range, Value, parse_range
from search_spaces.rewriting import trim

Point = Mapping[str, Value]
"""A value for each knob, under names such as `stage_a.depth`."""

UNION, UNION_BASE = "inception", "inception_v3"


@dataclass(frozen=True)
class Space:
    family: Family
    ranges: dict[str, Range]

    @staticmethod
    def from_dict(written: Mapping[str, Any], prefix: str = "space.") -> Space:
        """Read the contents of a space's YAML. Knobs left out stay as published.

        `prefix` starts the names of knobs in error messages.
        """
        name = written.get("family")
        family = family_named(UNION_BASE if name == UNION else name)
        published = knobs_of(family, family.size)
        ranges = {}
        for part, knobs in ungrouped(written).items():
            if part == "family":
                continue
            if part not in published:
                parts = ", ".join([*published, *GROUPS])
                raise ValueError(f"unknown part {prefix}{part}; the parts are {parts}")
            known = [field.name for field in fields(published[part])]
            if not isinstance(knobs, Mapping):
                raise ValueError(f"{prefix}{part} must hold knobs: {', '.join(known)}")
            for knob, values in knobs.items():
                if knob not in known:
                    raise ValueError(
                        f"unknown knob {prefix}{part}.{knob}; the knobs are {', '.join(known)}"
                    )
                ranges[f"{part}.{knob}"] = parse_range(f"{prefix}{part}.{knob}", values)
        return Space(family, ranges)

    @property
    def free(self) -> dict[str, Range]:
        """The knobs that have more than one value."""
        return {name: values for name, values in self.ranges.items() if len(values.extremes) > 1}

    @property
    def fixed(self) -> dict[str, Value]:
        return {name: r.extremes[0] for name, r in self.ranges.items() if len(r.extremes) == 1}

    def draw(self, generator: random.Random) -> dict[str, Value]:
        return {name: values.draw(generator) for name, values in self.free.items()}

    def nearest(self, knobs: Knobs) -> dict[str, Value]:
        """The point that comes closest to these knobs."""
        return {
            name: values.nearest(getattr(knobs[name.split(".")[0]], name.split(".")[1]))
            for name, values in self.free.items()
        }

    def knobs(self, point: Point, task: Task) -> Knobs:
        values = {name: point.get(name, r.extremes[0]) for name, r in self.ranges.items()}
        return knobs_of(self.family, task.size, values)

    def in_effect(self, point: Point, task: Task) -> dict[str, Value]:
        """The point without the knobs that another knob switches off."""
        width = 0.25 if task.pretrained else 1  # any wider, and clipping would hide some knobs
        tree = assemble(self.knobs(point, task), task, width)

        def matters(name: str) -> bool:
            others = (value for value in self.ranges[name].extremes if value != point[name])
            moved = (self.knobs({**point, name: value}, task) for value in others)
            return any(assemble(knobs, task, width) != tree for knobs in moved)

        return {name: v for name, v in point.items() if name not in self.ranges or matters(name)}

    def architecture(self, point: Point, task: Task, width: float = 1.0) -> Architecture:
        return trim(assemble(self.knobs(point, task), task, width))

    def fit(self, point: Point, task: Task, budget: Budget) -> Architecture | None:
        """The point's network at the largest width within the budget."""
        return fit_knobs(self.knobs(point, task), task, budget)

    def cheapest(self, task: Task, measure: str = "flops") -> dict[str, Value]:
        """The point whose narrowest network has the fewest `flops` or `params`."""
        return self._extreme(task, measure, NARROWEST, sign=1)

    def dearest(self, task: Task) -> dict[str, Value]:
        """The point whose widest network has the most FLOPs."""
        return self._extreme(task, "flops", WIDEST, sign=-1)

    def _extreme(self, task: Task, measure: str, width: float, sign: int) -> dict[str, Value]:
        """Move one knob at a time to its best end, until none helps."""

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


def ungrouped(written: Mapping[str, Any]) -> dict[str, Any]:
    """Knobs under `stages` and `reductions` handed to each part that does not set them itself."""
    parts = dict(written)
    for group, members in GROUPS.items():
        if isinstance(parts.get(group), Mapping):
            shared = parts.pop(group)
            for part in members:
                if isinstance(own := parts.get(part, {}), Mapping):
                    parts[part] = deepcopy({**shared, **own})
        elif group in parts:
            parts[members[0]] = parts.pop(group)  # for the usual complaint
    return parts
