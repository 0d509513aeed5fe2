"""The vocabulary in which families are written: published layers at their published widths."""

from dataclasses import dataclass

from search_spaces.architecture import Concat, Conv, Node, Pool
from search_spaces.knobs import StageKnobs


@dataclass(frozen=True, slots=True)
class Filter:
    """A large filter that the stage's factorization spells out. `tall` puts nx1 before 1xn."""

    middle: int
    channels: int
    tall: bool = False


@dataclass(frozen=True, slots=True)
class Bank:
    """An expanded filter bank: 1xn beside nx1, each `channels` wide, when asymmetric."""

    channels: int


Layer = Node | Filter | Bank
Module = tuple[tuple[Layer, ...], ...]
"""One branch for each of `knobs.BRANCHES`."""


@dataclass(frozen=True, slots=True)
class Stem:
    layers: tuple[Node, ...]


@dataclass(frozen=True, slots=True)
class Modules:
    """A stage's modules, with the knobs that leave them as published."""

    modules: tuple[Module, ...]
    published: StageKnobs


@dataclass(frozen=True, slots=True)
class Reduction:
    """Branches of strided convolutions, which stand beside a max pool."""

    branches: tuple[tuple[Conv, ...], ...]


@dataclass(frozen=True, slots=True)
class Family:
    name: str
    size: int
    parts: dict[str, Stem | Modules | Reduction]


DOWN = Pool("max", stride=2, padded=False)


def conv(channels: int, height: int = 1, width: int | None = None) -> Conv:
    return Conv(channels, (height, width or height))


def valid(channels: int, stride: int = 1) -> Conv:
    """An unpadded 3x3 convolution."""
    return Conv(channels, (3, 3), stride, padded=False)


def parallel(*branches: list[Node]) -> Concat:
    return Concat(tuple(tuple(branch) for branch in branches))
