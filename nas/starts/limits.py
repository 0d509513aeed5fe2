"""What a network must stay within, and designs that are narrowed to that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from nas.errors import UserError
from nas.training.job import Design
from nas.training.narrowing.schedule import Narrowing, Widths
from search_spaces import AnyArchitecture, Architecture, Budget, cost
from search_spaces.budget import format_amount
from search_spaces.channels import Channels, Removal

_ANY_FLOPS = 10**18


def quick_latency(architecture: AnyArchitecture) -> float:
    """By a quick measurement that tolerates busy cores."""
    from nas.exports.latency import estimate

    return estimate(architecture)


@dataclass(frozen=True)
class Limits:
    """Upper bounds, each of which may be absent."""

    flops: int | None = None
    params: int | None = None
    latency_ms: float | None = None
    time: Callable[[AnyArchitecture], float] = field(default=quick_latency, compare=False)
    """Measures a network's latency."""

    @property
    def is_set(self) -> bool:
        return any((self.flops, self.params, self.latency_ms))

    @property
    def budget(self) -> Budget:
        """The bounds that can be counted."""
        return Budget(self.flops or _ANY_FLOPS, self.params)

    def is_fast_enough(self, architecture: AnyArchitecture) -> bool:
        return self.latency_ms is None or self.time(architecture) <= self.latency_ms

    def allow(self, architecture: AnyArchitecture) -> bool:
        return self.budget.allows(cost(architecture)) and self.is_fast_enough(architecture)

    def times(self, factor: int) -> Limits:
        return replace(
            self,
            flops=self.flops and factor * self.flops,
            params=self.params and factor * self.params,
            latency_ms=self.latency_ms and factor * self.latency_ms,
        )

    def excess(self, architecture: AnyArchitecture) -> str:
        """In words, how a network that they do not allow breaks them."""
        if self.budget.allows(price := cost(architecture)):
            return f"is over budget.latency_ms, at {self.time(architecture):.3g} ms"
        return "has {} FLOPs and {} parameters".format(*map(format_amount, price))

    def __str__(self) -> str:
        bounds = [
            self.flops and f"{format_amount(self.flops)} FLOPs",
            self.params and f"{format_amount(self.params)} parameters",
            self.latency_ms and f"{self.latency_ms:g} ms",
        ]
        return " and ".join(str(bound) for bound in bounds if bound)


def narrowed(start: Architecture, limits: Limits, widths: Widths) -> Design | None:
    """`start`, narrowed to the limits if it is over them. None if they are out of reach."""
    if limits.allow(start):
        return Design(start)
    if not limits.allow(narrowest(start)):
        return None
    return Design(start, Narrowing(widths, limits.flops, limits.params, limits.latency_ms))


@lru_cache(maxsize=32)
def narrowest(start: Architecture) -> Architecture:
    """The network with every layer as narrow as narrowing may leave it."""
    from nas.training.narrowing.choosing import FEWEST_CHANNELS

    channels = Channels(start)
    groups = (group for group in channels.groups if group[0] not in channels.fixed)
    removed = {channel for group in groups for channel in group[FEWEST_CHANNELS:]}
    return channels.without(Removal(removed))[0]


def with_exits(design: Design, exits: Sequence[int]) -> Design:
    """The design, which on its way down also leaves a network at each of these FLOPs."""
    if not exits:
        return design
    narrowing, start = design.narrowing, cost(design.architecture).flops
    if narrowing is None:
        raise UserError(
            "budget.also needs a training that narrows its network: give init=pretrained or "
            f"widths=learned, and a budget.flops below the {format_amount(start)} that it starts at"
        )
    if narrowing.limits.keys() != {"flops"}:
        raise UserError("budget.also goes with budget.flops alone")
    for flops in exits:
        if not design.flops < flops < start:
            raise UserError(
                f"budget.also has {format_amount(flops)}, which is not between the budget of "
                f"{format_amount(design.flops)} FLOPs and the start's {format_amount(start)}"
            )
    if len(set(map(format_amount, exits))) < len(set(exits)):
        raise UserError("the amounts of budget.also must differ in their first three digits")
    return replace(design, narrowing=replace(narrowing, exits=tuple(sorted(set(exits)))))
