"""The knobs that turn a hand-designed network into one of its relatives."""

from dataclasses import dataclass
from typing import Literal

Factorization = Literal["5x5", "3x3", "asymmetric"]
STEM_STRIDES = (1, 2, 4, 8)
BRANCHES = ("point", "short", "long", "pool")


@dataclass(frozen=True, slots=True)
class Task:
    """The images that a network takes and the number of classes it tells apart."""

    size: int
    channels: int
    classes: int


@dataclass(frozen=True, slots=True)
class StemKnobs:
    stride: int = 8
    width: float = 1.0


@dataclass(frozen=True, slots=True)
class StageKnobs:
    """Widths and `bottleneck` multiply the published channel counts."""

    depth: int
    factorization: Factorization
    n: int = 3
    width: float = 1.0
    point: float = 1.0
    short: float = 1.0
    long: float = 1.0
    pool: float = 1.0
    bottleneck: float = 1.0
    residual: bool = False
    scale: float = 0.2


@dataclass(frozen=True, slots=True)
class ReductionKnobs:
    """`split` is the share of output channels from strided convolutions; None is as published."""

    split: float | None = None


Section = StemKnobs | StageKnobs | ReductionKnobs
Knobs = dict[str, Section]
"""Each part of a network by name, from the stem to the last stage."""
