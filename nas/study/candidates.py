"""Candidates: a shape from the space and a target cost, with the width solved to fit."""

import random
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, lru_cache

from nas.errors import UserError, users_fault
from nas.starts.limits import Limits
from nas.starts.start import Start
from nas.training.job import Design
from search_spaces import Architecture, Space
from search_spaces.assembly import assemble, knobs_of
from search_spaces.budget import format_amount
from search_spaces.knobs import is_stage
from search_spaces.principles import WHOLE, Thresholds, examine
from search_spaces.ranges import Interval, Range, Value
from search_spaces.space import Point

TARGET = "flops"
OCTAVES = 3
CLOSE_ENOUGH = 0.85
_ATTEMPTS = 300
_MENDS = 25


class Candidates:
    """Knows which points give a new network within the budget and the enforced principles."""

    def __init__(
        self, space: Space, start: Start, limits: Limits, principles: Mapping[str, Thresholds] = {}
    ) -> None:
        self._space, self._start, self._task = space, start, start.task
        self._limits, self._budget, self._principles = limits, limits.budget, principles
        self._latency_ms, budget, task = limits.latency_ms, limits.budget, start.task
        self.cost_range = (budget.flops / 2**OCTAVES, float(budget.flops))
        self.ranges: dict[str, Range] = space.free | {TARGET: Interval(*self.cost_range, log=True)}
        self.tried: set[str] = set()
        """The keys of the designs that are no longer new."""
        self._fit = lru_cache(maxsize=8)(self._fit_uncached)
        # No knob mends v4's asymmetric stem or GoogLeNet's bare pools, so they are let pass.
        published = assemble(knobs_of(space.family, task.size), task)
        self._excused = {
            (name, part)
            for name, part in self._departures(published)
            if not is_stage(part) and part != WHOLE
        }

    def realize(self, point: Point) -> Design | None:
        """The point's network; None if it misses its target, breaks a limit, or is a repeat."""
        design = self._design(point, timed=False)
        if design is None or design.key in self.tried or self._faults(design):
            return None
        return self._design(point, timed=True) if self._latency_ms else design

    def in_effect(self, point: Point) -> dict[str, Value]:
        with users_fault():
            return self._space.in_effect(point, self._task)

    def draw(
        self, generator: random.Random, at_most: float | None = None, given: Point | None = None
    ) -> Point | None:
        """A random new candidate, or None if the space has run out.

        With `at_most`, it is as close to that cost as can be found, and within its octave.
        `given` sets some of its knobs.
        """
        attempts = _ATTEMPTS // (5 if self._principles or self._latency_ms else 1)  # each is slower
        for attempt in range(attempts):
            point = self._space.draw(generator)
            point[TARGET] = self.ranges[TARGET].draw(generator) if at_most is None else at_most
            if (urgency := attempt / attempts) > 0.1:
                # Near the edge of what the space can reach, lean more and more on its extremes.
                extreme = generator.choice(self._extremes)
                point |= {k: v for k, v in extreme.items() if generator.random() < 1.2 * urgency}
                if at_most is not None and attempt % 2:
                    point[TARGET] = max(at_most * generator.uniform(0.6, 1), self.cost_range[0])
                if at_most is None and self._budget.params:
                    point[TARGET] = self._reached(point)
            point = self._mended(point | dict(given or {}), generator, given or {})
            if self.realize(point) is not None:
                return point
        return None

    def check_reachable(self) -> Point:
        """Refuse a budget that no candidate fits; otherwise return one that does."""
        low, high, fewest = self._start.reach(self._space)
        space = f"at {self._task.size} px this space reaches"
        reach = f"{space} {format_amount(low)} to {format_amount(high)} FLOPs"
        if not low <= self._budget.flops <= high:
            raise UserError(f"budget.flops={self._budget.flops:,} is out of reach: {reach}")
        if self._budget.params is not None and self._budget.params < fewest:
            raise UserError(
                f"budget.params={self._budget.params:,} is out of reach: {reach}, "
                f"with {format_amount(fewest)} parameters or more"
            )
        generator = random.Random(0)
        if (point := self.draw(generator) or self.draw(generator, self._budget.flops)) is None:
            limits = {
                "raise budget.params": self._budget.params,
                "raise budget.latency_ms": self._latency_ms,
                "enforce fewer principles": self._principles,
            }
            advice = [*(text for text, limit in limits.items() if limit), "change budget.flops"]
            raise UserError(
                f"no network of {format_amount(self.cost_range[0])} to {self._budget} meets all "
                f"the limits; {' or '.join(advice)} ({reach})"
            )
        return point

    def _reached(self, point: Point) -> float:
        """The target, lowered to what the limit on parameters lets this shape cost."""
        limits = replace(self._limits, flops=round(float(point[TARGET])), latency_ms=None)
        design = self._start.candidate(self._space, point, limits)
        return max(design.flops if design else 0.0, self.cost_range[0])

    def _mended(
        self, point: dict[str, Value], generator: random.Random, given: Point
    ) -> dict[str, Value]:
        """Redraw the parts that break a principle; whole new points would seldom pass them all."""

        def faults(point: Point) -> set[tuple[str, str]] | None:
            design = self._design(point, timed=False)
            return None if design is None else self._faults(design)

        found = faults(point) if self._principles else None
        for _ in range(_MENDS):
            if not found:
                break
            _, part = generator.choice(sorted(found))
            anywhere = not is_stage(part)
            changes = {
                name: values.draw(generator)
                for name, values in self._space.free.items()
                if name not in given
                and generator.random() < (0.7 if name.startswith(part) else 0.25 * anywhere)
            }
            if (left := faults(point | changes)) is not None and len(left) <= len(found):
                point, found = point | changes, left
        return point

    def _faults(self, design: Design) -> set[tuple[str, str]]:
        assert isinstance(design.architecture, Architecture)
        return self._departures(design.architecture) - self._excused

    def _departures(self, architecture: Architecture) -> set[tuple[str, str]]:
        """Each enforced principle that the network breaks, with the part that does."""
        findings = examine(architecture, self._principles) if self._principles else {}
        return {(name, f.part) for name, own in findings.items() for f in own if not f.holds}

    @cached_property
    def _extremes(self) -> tuple[Point, Point, Point]:
        return self._space.extremes(self._task)

    def _design(self, point: Point, *, timed: bool) -> Design | None:
        """Timing is slow, so it is left until the point has passed all else."""
        return self._fit(tuple(sorted(point.items())), timed)

    def _fit_uncached(self, items: tuple[tuple[str, Value], ...], timed: bool) -> Design | None:
        point = dict(items)
        target = min(round(float(point[TARGET])), self._budget.flops)
        limits = replace(self._limits, flops=target, latency_ms=self._latency_ms if timed else None)
        with users_fault():  # a user's own family may fail at any point
            design = self._start.candidate(self._space, point, limits)
        return design if design and design.flops >= CLOSE_ENOUGH * target else None
