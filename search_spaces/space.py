"""A search space: a family and a range for each of its knobs."""

from __future__ import annotations

import random
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from search_spaces.architecture import Architecture
from search_spaces.assembly import assemble, published_knobs, trim
from search_spaces.budget import NARROWEST, WIDEST, Budget, fit_width
from search_spaces.cost import cost
from search_spaces.families import family_named
from search_spaces.families.blueprint import Family
from search_spaces.knobs import Knobs, Task
from search_spaces.ranges import Range, Value, parse_range

Point = Mapping[str, Value]
"""A value for each knob, under names such as `stage_a.depth`."""


@dataclass(frozen=True)
class Space:
    family: Family
    ranges: dict[str, Range]

    @staticmethod
    def from_dict(written: Mapping[str, Any]) -> Space:
        """Read the contents of a space's YAML. Knobs left out stay as published."""
        family = family_named(written.get("family"))
        published = published_knobs(family, family.size)
        ranges = {}
        for part, knobs in written.items():
            if part == "family":
                continue
            if part not in published:
                raise ValueError(f"unknown part space.{part}; the parts are {', '.join(published)}")
            known = [field.name for field in fields(published[part])]
            if not isinstance(knobs, Mapping):
                raise ValueError(f"space.{part} must hold knobs: {', '.join(known)}")
            for knob, values in knobs.items():
                if knob not in known:
                    raise ValueError(
                        f"unknown knob space.{part}.{knob}; the knobs are {', '.join(known)}"
                    )
                ranges[f"{part}.{knob}"] = parse_range(f"{part}.{knob}", values)
        return Space(family, ranges)

    @property
    def free(self) -> dict[str, Range]:
        """The knobs that have more than one value."""
        return {name: values for name, values in self.ranges.items() if len(values.extremes) > 1}

    def draw(self, generator: random.Random) -> dict[str, Value]:
        return {name: values.draw(generator) for name, values in self.free.items()}

    def knobs(self, point: Point, task: Task) -> Knobs:
        knobs = published_knobs(self.family, task.size)
        for name, values in self.ranges.items():
            part, knob = name.split(".")
            change: dict[str, Any] = {knob: point.get(name, values.extremes[0])}
            knobs[part] = replace(knobs[part], **change)
        return knobs

    def in_effect(self, point: Point, task: Task) -> dict[str, Value]:
        """The point without the knobs that another knob switches off."""
        idle = set()
        for part, knobs in self.knobs(point, task).items():
            if getattr(knobs, "factorization", None) != "asymmetric":
                idle.add(f"{part}.n")
            if not getattr(knobs, "residual", False):
                idle.add(f"{part}.scale")
        return {name: value for name, value in point.items() if name not in idle}

    def architecture(self, point: Point, task: Task, width: float = 1.0) -> Architecture:
        return trim(assemble(self.family, self.knobs(point, task), task, width))

    def fit(self, point: Point, task: Task, budget: Budget) -> Architecture | None:
        """The point's network at the largest width within the budget."""
        return fit_knobs(self.family, self.knobs(point, task), task, budget)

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


def fit_knobs(family: Family, knobs: Knobs, task: Task, budget: Budget) -> Architecture | None:
    return fit_width(lambda width: trim(assemble(family, knobs, task, width)), budget)
