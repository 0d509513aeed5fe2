"""What every family is: named parts, each of which turns its knobs into blocks."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from search_spaces.knobs import Section
from search_spaces.nodes import Chain, Concat, Conv, Node, Shape


class Place(NamedTuple):
    """Where in a network a part is built."""

    input: Shape
    width: float
    """The whole network's, which multiplies every published channel count."""
    side: int
    """Of the images that the first layer gets."""


class Part(ABC):
    """A stem, a stage, a reduction or a top, written at its published widths."""

    __slots__ = ()

    @abstractmethod
    def knobs(self, size: int) -> Section:
        """The knobs that leave it as published, as far as images of this size allow."""

    @abstractmethod
    def blocks(self, knobs: Any, place: Place) -> Chain:
        """`knobs` are of the kind that `knobs()` returns."""


@dataclass(frozen=True)
class Family:
    """A hand-designed network and its relatives.

    The parts are named `stem`, `stage_a`, `reduction_a`, `stage_b` and so on, for any number of
    stages, and `top` if layers follow the last one.
    """

    name: str
    size: int
    parts: dict[str, Part]
    norm_epsilon: float = 1e-3

    @property
    def part_names(self) -> list[str]:
        return list(self.parts)

    def knobs(self, part: str, size: int) -> Section:
        """Those that leave the part as published, as far as images of this size allow."""
        return replace(self.parts[part].knobs(size), module=self.name)

    def parts_in_use(self, stem: Any, size: int) -> list[str]:
        """The names of the parts of a network with these knobs in its stem."""
        return self.part_names


def conv(channels: int, height: int = 1, width: int | None = None, *, stride: int = 1) -> Conv:
    return Conv(channels, (height, width or height), stride)


def valid(channels: int, stride: int = 1) -> Conv:
    """An unpadded 3x3 convolution."""
    return Conv(channels, (3, 3), stride, padded=False)


def parallel(*branches: list[Node]) -> Concat:
    return Concat(tuple(tuple(branch) for branch in branches))
