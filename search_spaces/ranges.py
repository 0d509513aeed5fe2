"""The values a knob may take, as written in a space's YAML, and the limits on them."""

import math
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

from search_spaces.families import FAMILIES
from search_spaces.knobs import (
    BRANCHES,
    MOST_STAGES,
    SHARES,
    STEM_STRIDES,
    WIDTHS,
    Factorization,
    MobileReductionKnobs,
    Order,
    OwnKnobs,
    Pooling,
    Section,
    StemForm,
)

Value = bool | int | float | str


@dataclass(frozen=True, slots=True)
class Choice:
    """One of a few values. A fixed knob is a choice of one."""

    values: tuple[Value, ...]

    @property
    def extremes(self) -> tuple[Value, ...]:
        return self.values

    def draw(self, generator: random.Random) -> Value:
        return generator.choice(self.values)

    def nearest(self, value: Value | None) -> Value:
        return value if value is not None and value in self.values else self.values[0]


@dataclass(frozen=True, slots=True)
class Interval:
    """Any number from `low` to `high`; `whole` keeps to integers."""

    low: float
    high: float
    log: bool = False
    whole: bool = False

    @property
    def extremes(self) -> tuple[Value, ...]:
        return self.low, self.high

    def draw(self, generator: random.Random) -> Value:
        margin = 0.5 if self.whole else 0.0
        low, high = self.low - margin, self.high + margin
        share = generator.random()
        value = low * (high / low) ** share if self.log else low + (high - low) * share
        return self.nearest(value)

    def nearest(self, value: Any) -> Value:
        """Without a value, the middle."""
        value = (self.low + self.high) / 2 if value is None else value
        return min(max(round(value) if self.whole else value, self.low), self.high)


Range = Choice | Interval


class _Limit(NamedTuple):
    """What one kind of knob accepts. `interval` is None for knobs that only take lists."""

    wanted: str
    holds: Callable[[Any], bool]
    interval: type | None = None


def _numbers(low: float, high: float) -> _Limit:
    return _Limit(
        f"a number from {low:g} to {high:g}",
        lambda value: type(value) in (int, float) and low <= value <= high,
        float,
    )


def _counts(most: int) -> _Limit:
    return _Limit(
        f"a whole number from 1 to {most}",
        lambda value: type(value) is int and 1 <= value <= most,
        int,
    )


def _one_of(*values: Value) -> _Limit:
    return _Limit(
        "one of " + ", ".join(str(value).lower() for value in values),
        lambda value: type(value) is type(values[0]) and value in values,
    )


_LIMITS = {
    "stride": _one_of(*STEM_STRIDES),
    "depth": _counts(50),
    "stages": _counts(MOST_STAGES),
    "activation": _one_of("relu", "silu", "hard_swish", "gelu"),
    "widening": _numbers(1, 16),
    **dict.fromkeys(SHARES, _numbers(0, 1)),
    "factorization": _one_of(*get_args(Factorization)),
    "n": _one_of(*range(3, 17, 2)),
    "module": _one_of(*FAMILIES),
    "pooling": _one_of(*get_args(Pooling)),
    "drop": _one_of("nothing", *BRANCHES),
    "form": _one_of(*get_args(StemForm)),
    "order": _one_of(*get_args(Order)),
    **dict.fromkeys(("residual", "bank", "naive", "separable", "gate"), _one_of(False, True)),
    "resolution": _numbers(0.1, 1),
    "scale": _numbers(0.01, 1),
    "split": _numbers(0.05, 0.95),
    **dict.fromkeys(WIDTHS, _numbers(1 / 16, 16)),
}

# A knob of a user's own family takes values of its default's type.
_OWN_LIMITS = {
    bool: _one_of(False, True),
    int: _Limit("a whole number, like its default", lambda v: type(v) is int, int),
    float: _Limit("a number", lambda v: type(v) in (int, float) and math.isfinite(v), float),
    str: _Limit("text, like its default", lambda v: type(v) is str),
}


def _limit(knob: str, section: Section) -> _Limit:
    if isinstance(section, OwnKnobs):
        return _OWN_LIMITS[type(getattr(section, knob))]
    if knob == "split" and isinstance(section, MobileReductionKnobs):
        return _numbers(0.05, 1)  # it can do without a pool
    return _LIMITS[knob]


def parse_range(name: str, written: object, section: Section) -> Range:
    """A value fixes the knob, a list gives its choices, and {low, high, log} its interval.

    `name` ends on that of one of the section's knobs.
    """
    limit = _limit(name.rpartition(".")[2], section)

    def checked(value: Any) -> Any:
        if not limit.holds(value):
            raise ValueError(f"{name} must be {limit.wanted}, not {value!r}")
        return value

    if not isinstance(written, Mapping):
        values = written if isinstance(written, list) else [written]
        if not values:
            raise ValueError(f"{name} is an empty list; give {limit.wanted}")
        return Choice(tuple(dict.fromkeys(map(checked, values))))
    if limit.interval is None:
        raise ValueError(f"{name} takes {limit.wanted}, or a list of them, not an interval")
    log = written.get("log", False)
    if set(written) - {"log"} != {"low", "high"} or not isinstance(log, bool):
        raise ValueError(
            f"{name} takes low, high and optionally log (true or false), not {dict(written)}"
        )
    low, high = checked(written["low"]), checked(written["high"])
    if low > high:
        raise ValueError(f"{name} has low={low} above high={high}")
    if log and low <= 0:
        raise ValueError(f"{name} has log=true, which needs low above 0")
    if math.isclose(low, high):
        return Choice((low,))
    return Interval(low, high, log, whole=limit.interval is int)
