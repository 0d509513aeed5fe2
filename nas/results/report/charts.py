"""Scales for charts whose marks are placed in percent, so that they fit any screen."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from matplotlib.ticker import MaxNLocator

from nas.run.records import CurvePoint, TrialRecord

_MOST_TICKS = 6


class Scale:
    """An axis: its ticks, and where a value lies along it."""

    def __init__(
        self, values: Iterable[float], label: Callable[[float], str], *, log: bool = False
    ) -> None:
        self._log, self._label = log, label
        placed = [self._warp(value) for value in values] or [0.0]
        margin = 0.05 * (max(placed) - min(placed)) or 0.01
        self._low, self._high = min(placed) - margin, max(placed) + margin

    def __call__(self, value: float) -> float:
        return round(100 * (self._warp(value) - self._low) / (self._high - self._low), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        def inside(values: Iterable[float]) -> list[float]:
            return [v for v in values if (v > 0 or not self._log) and 0 <= self(v) <= 100]

        low, high = (10**end if self._log else end for end in (self._low, self._high))
        values = inside(MaxNLocator(_MOST_TICKS - 1, steps=[1, 2, 5, 10]).tick_values(low, high))
        if self._log and high / low > 4:
            powers = range(math.floor(self._low), math.ceil(self._high))
            values = inside(step * 10**power for power in powers for step in (1, 2, 5))
            values = values[:: 1 + (len(values) - 1) // _MOST_TICKS]
        return [(self(value), self._label(value)) for value in values]

    def _warp(self, value: float) -> float:
        return math.log10(value) if self._log else value


@dataclass(frozen=True)
class Chart:
    """Two axes, which turn values into SVG coordinates."""

    across: Scale
    up: Scale

    def x(self, value: float) -> str:
        return f"{self.across(value)}%"

    def y(self, value: float) -> str:
        return f"{100 - self.up(value):.2f}%"

    def path(self, points: Iterable[tuple[float, float]], *, steps: bool = False) -> str:
        """For a box of 100 by 100. With `steps`, each level holds until the next point."""
        placed = [(self.across(x), round(100 - self.up(y), 2)) for x, y in points]
        start = "".join(f"M{x} {y}" for x, y in placed[:1])
        return start + "".join(f"H{x}V{y}" if steps else f"L{x} {y}" for x, y in placed[1:])

    def path_of(self, networks: Iterable[TrialRecord | CurvePoint], *, steps: bool = False) -> str:
        """Through these networks' FLOPs and validation scores."""
        return self.path(((n.flops, n.val_accuracy or 0) for n in networks), steps=steps)


def percent(value: float) -> str:
    return f"{100 * value:.4g}%"
