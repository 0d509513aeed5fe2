"""The nodes of a network's tree. Each knows the shape that it makes and what it costs.

A *layer* is a leaf, and a *fork* holds chains of further nodes. A new kind of layer needs a class
here and a module in `nas/network/plain.py`. One FLOP is one multiply-add.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

Activation = Literal["relu", "linear", "silu", "hard_swish", "gelu", "sigmoid", "hard_sigmoid"]


class Shape(NamedTuple):
    """Of one image's activations."""

    channels: int
    height: int
    width: int


class Measure(NamedTuple):
    """What comes out of a part of a network, and what that part costs."""

    shape: Shape
    flops: int
    params: int


KINDS: dict[str, type[Node]] = {}
"""Every subclass of `Node`, wherever it was defined, by the name that it has in JSON."""


class Node(ABC):
    """A step of a network. Every kind is a frozen dataclass."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        home = KINDS.get(cls.__name__, cls).__module__
        if home not in (cls.__module__, "__main__"):
            raise TypeError(f"{home} already has a kind of node named {cls.__name__}")
        KINDS[cls.__name__] = cls

    @abstractmethod
    def measure(self, shape: Shape) -> Measure:
        """The output and the cost for this input; a ValueError if it cannot take that input."""


Chain = tuple[Node, ...]


def measure(chain: Chain, shape: Shape) -> Measure:
    flops = params = 0
    for node in chain:
        shape, node_flops, node_params = node.measure(shape)
        flops += node_flops
        params += node_params
    return Measure(shape, flops, params)


class Convolution(Node):
    """A sliding filter, then batch normalization (a bias without it), then an activation."""

    __slots__ = ()
    kernel: tuple[int, int]
    stride: int
    padded: bool
    norm: bool
    activation: Activation
    dilation: int

    @property
    def reach(self) -> tuple[int, int]:
        """The rows and columns that the kernel spans."""
        rows, columns = self.kernel
        return self.dilation * (rows - 1) + 1, self.dilation * (columns - 1) + 1

    @property
    def padding(self) -> tuple[int, int]:
        rows, columns = self.reach
        return (rows // 2, columns // 2) if self.padded else (0, 0)

    def _measure(self, shape: Shape, outputs: int, weights: int) -> Measure:
        height, width = _slide(shape, self.reach, self.padding, self.stride)
        params = weights + outputs * (2 if self.norm else 1)
        return Measure(Shape(outputs, height, width), weights * height * width, params)


@dataclass(frozen=True, slots=True)
class Conv(Convolution):
    """A convolution that mixes all its input channels.

    A `separable` one filters each input channel by itself, then mixes them with a 1x1 convolution.
    """

    channels: int
    kernel: tuple[int, int] = (1, 1)
    stride: int = 1
    padded: bool = True
    norm: bool = True
    activation: Activation = "relu"
    separable: bool = False
    dilation: int = 1

    def measure(self, shape: Shape) -> Measure:
        taps = self.kernel[0] * self.kernel[1]
        per_input = taps + self.channels if self.separable else taps * self.channels
        return self._measure(shape, self.channels, shape.channels * per_input)


@dataclass(frozen=True, slots=True)
class Depthwise(Convolution):
    """A convolution that filters each channel by itself, and so is as wide as its input."""

    kernel: tuple[int, int] = (3, 3)
    stride: int = 1
    padded: bool = True
    norm: bool = True
    activation: Activation = "relu"
    dilation: int = 1

    def measure(self, shape: Shape) -> Measure:
        taps = self.kernel[0] * self.kernel[1]
        return self._measure(shape, shape.channels, shape.channels * taps)


@dataclass(frozen=True, slots=True)
class Pool(Node):
    """Square pooling.

    `count_padding` says whether an average divides by padded cells too. With `ceil`, an unpadded
    max pool adds a last window that hangs over the edge.
    """

    kind: Literal["max", "average"]
    kernel: int = 3
    stride: int = 1
    padded: bool = True
    count_padding: bool = True
    ceil: bool = False

    @property
    def padding(self) -> int:
        return self.kernel // 2 if self.padded else 0

    def measure(self, shape: Shape) -> Measure:
        overhang = self.stride - 1 if self.ceil else 0
        reach = Shape(0, shape.height + overhang, shape.width + overhang)
        grid = _slide(reach, (self.kernel,) * 2, (self.padding,) * 2, self.stride)
        if self.ceil:  # as in torch, no window starts beyond the input
            rows, columns = (-(-(side + self.padding) // self.stride) for side in shape[1:])
            grid = min(grid[0], rows), min(grid[1], columns)
        return Measure(Shape(shape.channels, *grid), 0, 0)


@dataclass(frozen=True, slots=True)
class GlobalPool(Node):
    """Each channel's mean, on a grid of one cell."""

    def measure(self, shape: Shape) -> Measure:
        return Measure(Shape(shape.channels, 1, 1), 0, 0)


@dataclass(frozen=True, slots=True)
class BatchNorm(Node):
    """Batch normalization that stands alone."""

    def measure(self, shape: Shape) -> Measure:
        return Measure(shape, 0, 2 * shape.channels)


@dataclass(frozen=True, slots=True)
class LayerNorm(Node):
    """Normalization of each cell over its channels."""

    epsilon: float = 1e-6

    def measure(self, shape: Shape) -> Measure:
        return Measure(shape, 0, 2 * shape.channels)


@dataclass(frozen=True, slots=True)
class Gain(Node):
    """A learned factor for each channel."""

    def measure(self, shape: Shape) -> Measure:
        return Measure(shape, 0, shape.channels)


class Fork(Node):
    """A node made of chains, so that a walk over the tree need not know its kind."""

    __slots__ = ()

    @property
    @abstractmethod
    def chains(self) -> tuple[Chain, ...]: ...

    @abstractmethod
    def with_chains(self, chains: Sequence[Chain]) -> Self: ...

    @abstractmethod
    def output(self, shape: Shape, ends: Sequence[Shape]) -> Shape:
        """What comes out, given what goes in and what each chain ends on."""

    def inputs(self, shape: Shape) -> Sequence[Shape]:
        """What each chain is given."""
        return [shape] * len(self.chains)

    def measure(self, shape: Shape) -> Measure:
        ends, flops, params = zip(
            *map(measure, self.chains, self.inputs(shape), strict=True), strict=True
        )
        return Measure(self.output(shape, ends), sum(flops), sum(params))


@dataclass(frozen=True, slots=True)
class Concat(Fork):
    """Parallel branches on one input, joined along the channels in this order."""

    branches: tuple[Chain, ...]

    @property
    def chains(self) -> tuple[Chain, ...]:
        return self.branches

    def with_chains(self, chains: Sequence[Chain]) -> Self:
        return replace(self, branches=tuple(chains))

    def output(self, shape: Shape, ends: Sequence[Shape]) -> Shape:
        return _joined(ends)


@dataclass(frozen=True, slots=True)
class Shares(Fork):
    """Parallel branches, each on its own share of the input's channels, joined in this order.

    An empty branch hands its channels on as they are.
    """

    branches: tuple[Chain, ...]
    shares: tuple[int, ...]
    """In proportion; the first branch also gets what rounding down leaves over."""

    @property
    def chains(self) -> tuple[Chain, ...]:
        return self.branches

    def with_chains(self, chains: Sequence[Chain]) -> Self:
        return replace(self, branches=tuple(chains))

    def widths(self, channels: int) -> list[int]:
        """How many of the input's channels each branch takes."""
        widths = apportion(channels, self.shares)
        if len(widths) != len(self.branches) or 0 in widths:
            raise ValueError(
                f"{len(self.branches)} branches cannot share {channels} channels as {self.shares}"
            )
        return widths

    def inputs(self, shape: Shape) -> Sequence[Shape]:
        return [shape._replace(channels=width) for width in self.widths(shape.channels)]

    def output(self, shape: Shape, ends: Sequence[Shape]) -> Shape:
        return _joined(ends)


@dataclass(frozen=True, slots=True)
class Residual(Fork):
    """input + scale * body(input), then an activation."""

    body: Chain
    scale: float
    activation: Activation = "relu"

    @property
    def chains(self) -> tuple[Chain, ...]:
        return (self.body,)

    def with_chains(self, chains: Sequence[Chain]) -> Self:
        return replace(self, body=chains[0])

    def output(self, shape: Shape, ends: Sequence[Shape]) -> Shape:
        if ends[0] != shape:
            raise ValueError(f"a residual body turns {shape} into {ends[0]}")
        return shape


@dataclass(frozen=True, slots=True)
class Gate(Fork):
    """input * body(input), where the body ends on one factor for each channel."""

    body: Chain

    @property
    def chains(self) -> tuple[Chain, ...]:
        return (self.body,)

    def with_chains(self, chains: Sequence[Chain]) -> Self:
        return replace(self, body=chains[0])

    def output(self, shape: Shape, ends: Sequence[Shape]) -> Shape:
        if ends[0] != (shape.channels, 1, 1):
            raise ValueError(f"a gate's body turns {shape} into {ends[0]}")
        return shape


def squeeze_and_excite(
    channels: int, squeezed: int, inner: Activation = "relu", outer: Activation = "sigmoid"
) -> Gate:
    """The gate of Hu et al. (2018), for an input of this many channels."""
    squeeze = Conv(squeezed, norm=False, activation=inner)
    return Gate((GlobalPool(), squeeze, Conv(channels, norm=False, activation=outer)))


def apportion(total: int, shares: Sequence[int]) -> list[int]:
    """Whole parts in proportion to the shares. The first gets what rounding down leaves over."""
    rest = [total * share // sum(shares) for share in shares[1:]]
    return [total - sum(rest), *rest]


def _joined(ends: Sequence[Shape]) -> Shape:
    if len(grids := {end[1:] for end in ends}) > 1:
        raise ValueError(f"branches end on different grids: {sorted(grids)}")
    return Shape(sum(end.channels for end in ends), *grids.pop())


def _slide(
    shape: Shape, kernel: tuple[int, int], padding: tuple[int, int], stride: int
) -> tuple[int, int]:
    height = (shape.height + 2 * padding[0] - kernel[0]) // stride + 1
    width = (shape.width + 2 * padding[1] - kernel[1]) // stride + 1
    if height < 1 or width < 1:
        raise ValueError(f"a {kernel} kernel does not fit a {shape.height}x{shape.width} grid")
    return height, width
