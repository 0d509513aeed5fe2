"""What a training narrows its network to, and when."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

Widths = Literal["learned", "even"]
Bounds = dict[str, float]
"""Upper bounds on any of `flops`, `params` and `latency_ms`."""

_FEWEST_STOPS, _MOST_STOPS, _STOPS_PER_HALVING = 16, 48, 9
# As shares of the training.
FIRST_STOP, LAST_STOP, COOL_DOWN = 0.03, 0.3, 0.15
_EASING = 1.5  # the first stops remove most, while channels that carry nothing are plentiful


@dataclass(frozen=True)
class Narrowing:
    """The part of a job that says what its network is narrowed to."""

    widths: Widths
    flops: int | None = None
    params: int | None = None
    latency_ms: float | None = None
    exits: tuple[int, ...] = ()
    """Higher budgets in FLOPs, at each of which the training makes a stop."""
    leave_at: int | None = None
    """One of `exits`. This job follows the whole training up to there, and then cools down."""

    @property
    def limits(self) -> Bounds:
        given = {"flops": self.flops, "params": self.params, "latency_ms": self.latency_ms}
        return {name: limit for name, limit in given.items() if limit is not None}

    def halvings(self, start: Bounds) -> float:
        """How often a network of this cost must halve, by the limit that is furthest off."""
        return max(math.log2(start[name] / limit) for name, limit in self.limits.items())

    @property
    def offshoots(self) -> list[Narrowing]:
        """Those that leave this one on its way down, the dearest first."""
        exits = () if self.leave_at else sorted(self.exits, reverse=True)
        return [replace(self, leave_at=flops) for flops in exits]


class Stop(NamedTuple):
    """A pause before a step, in which the network is narrowed."""

    step: int
    limits: Bounds
    is_budget: bool
    """Whether a network of this cost is kept, so that it must also use the limits up."""


def stops(narrowing: Narrowing, start: Bounds, steps: int) -> list[Stop]:
    """`start` is what the network costs before, in the limited measures and in FLOPs."""
    limits = narrowing.limits

    def step_at(progress: float) -> int:
        return max(1, round(steps * (FIRST_STOP + progress * (LAST_STOP - FIRST_STOP))))

    def limits_at(progress: float) -> Bounds:
        left = (1 - progress) ** _EASING
        return {name: end * max(1, start[name] / end) ** left for name, end in limits.items()}

    count = round(_STOPS_PER_HALVING * narrowing.halvings(start))
    count = min(max(_FEWEST_STOPS, count), _MOST_STOPS)
    shares = [number / count for number in range(1, count)]
    planned = {share: Stop(step_at(share), limits_at(share), False) for share in shares}
    planned[1] = Stop(step_at(1), limits, True)
    for flops in narrowing.exits:
        left = math.log(flops / limits["flops"]) / math.log(start["flops"] / limits["flops"])
        progress = 1 - left ** (1 / _EASING)
        planned[progress] = Stop(step_at(progress), {"flops": flops}, True)
    found: list[Stop] = []
    for _, stop in sorted(planned.items()):
        # Each stop needs a step before it, to learn what matters.
        earliest = found[-1].step + 1 if found else 1
        if stop.step >= earliest or stop.is_budget:
            found.append(stop._replace(step=max(stop.step, earliest)))
    if narrowing.leave_at:
        return found[: 1 + [stop.limits for stop in found].index({"flops": narrowing.leave_at})]
    return found
