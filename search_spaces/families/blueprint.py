"""The vocabulary in which families are written: published layers at their published widths."""

from dataclasses import dataclass

from search_spaces.knobs import StageKnobs
from search_spaces.nodes import Concat, Conv, Node, Pool

DOWN = Pool("max", stride=2, padded=False)
CEIL = Pool("max", stride=2, padded=False, ceil=True)


@dataclass(frozen=True, slots=True)
class Filter:
    """A large filter that the stage's factorization spells out. `tall` puts nx1 before 1xn."""

    middle: int
    channels: int
    tall: bool = False


@dataclass(frozen=True, slots=True)
class Bank:
    """An expanded filter bank: 1xn beside nx1, each `channels` wide."""

    channels: int


Layer = Node | Filter | Bank
Module = tuple[tuple[Layer, ...], ...]
"""One branch for each of `knobs.BRANCHES`, empty where the family has none."""


@dataclass(frozen=True, slots=True)
class Stem:
    layers: tuple[Node, ...]
    norm_epsilon: float = 1e-3
    """Of the whole network."""


@dataclass(frozen=True, slots=True)
class Modules:
    """A stage's modules, with the knobs that leave them as published."""

    modules: tuple[Module, ...]
    published: StageKnobs
    closes: bool = False
    """Whether the last of several residual blocks is added in full, and has no ReLU."""
    after: tuple[Conv, ...] = ()


@dataclass(frozen=True, slots=True)
class Reduction:
    """Branches of strided convolutions, which stand beside a max pool."""

    branches: tuple[tuple[Conv, ...], ...]
    pool: Pool = DOWN


@dataclass(frozen=True, slots=True)
class Family:
    name: str
    size: int
    parts: dict[str, Stem | Modules | Reduction]


def conv(channels: int, height: int = 1, width: int | None = None, *, stride: int = 1) -> Conv:
    return Conv(channels, (height, width or height), stride)


def valid(channels: int, stride: int = 1) -> Conv:
    """An unpadded 3x3 convolution."""
    return Conv(channels, (3, 3), stride, padded=False)


def parallel(*branches: list[Node]) -> Concat:
    return Concat(tuple(tuple(branch) for branch in branches))
