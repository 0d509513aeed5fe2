"""Counting a network's answers against the labels: precision, recall and confusions."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import NormalDist, mean

Confusions = Counter[tuple[int, int]]
"""How many images have each pair of a label and an answer."""

_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Tally:
    """Of one class: its images, the images that were given it, and those that are both."""

    images: int
    answered: int
    right: int

    @property
    def recall(self) -> float | None:
        return self.right / self.images if self.images else None

    @property
    def precision(self) -> float | None:
        return self.right / self.answered if self.answered else None

    def with_intervals(self) -> str:
        recall, precision = (_share(self.right, total) for total in (self.images, self.answered))
        return f"recall {recall}, precision {precision}"


def tally(confusions: Confusions, classes: int) -> list[Tally]:
    images, answered = [0] * classes, [0] * classes
    for (label, answer), count in confusions.items():
        images[label] += count
        answered[answer] += count
    return [Tally(images[c], answered[c], confusions[c, c]) for c in range(classes)]


def accuracy(tallies: Iterable[Tally], *, balanced: bool = False) -> float:
    """`balanced` makes every class that has images count the same."""
    present = [own for own in tallies if own.images]
    if balanced:
        return mean(own.right / own.images for own in present)
    return sum(own.right for own in present) / sum(own.images for own in present)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def wilson_interval(right: int, total: int) -> tuple[float, float]:
    """The 95% interval of a share."""
    centre = right + _Z**2 / 2
    margin = _Z * math.sqrt(right * (total - right) / total + _Z**2 / 4)
    return max(0, centre - margin) / (total + _Z**2), (centre + margin) / (total + _Z**2)


def _share(right: int, total: int) -> str:
    if not total:
        return "unknown"
    low, high = wilson_interval(right, total)
    return f"{right / total:.1%} ({right:,} of {total:,}; 95% interval {low:.0%} to {high:.0%})"
