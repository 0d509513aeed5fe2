"""The parts of mobile networks, whose Inception-ResNet modules have depthwise branches."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

from search_spaces.families.blueprint import Part, Place
from search_spaces.knobs import (
    STEM_STRIDES,
    MobileKnobs,
    MobileReductionKnobs,
    MobileStageKnobs,
    MobileStemKnobs,
    WidthKnobs,
    knob_names,
)
from search_spaces.nodes import (
    Activation,
    BatchNorm,
    Chain,
    Conv,
    Depthwise,
    Gain,
    Node,
    Pool,
    Residual,
    Shares,
    apportion,
    squeeze_and_excite,
)
from search_spaces.rewriting import CHANNEL_STEP, rounded, widened

_OVERRIDES = [name for name in knob_names(MobileKnobs) if name not in knob_names(WidthKnobs)]
_FEWEST_SQUEEZED = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class MobileModule:
    """A 1x1 that widens, branches over shares of its channels, a gate, and a linear 1x1."""

    widening: float
    """The first 1x1's outputs for each input. At 1 there is no such layer."""
    channels: int | None = None
    """That come out; None keeps the input's width."""
    stride: int = 1
    identity: float = 0.0
    """Like the next three, a share of the channels, in proportion. These are handed on."""
    small: float = 1.0
    """A 3x3."""
    large: float = 0.0
    """An nxn."""
    band: float = 0.0
    """A 1xn, then an nx1."""
    n: int = 5
    between: tuple[int, ...] = ()
    """The sides of further square filters below n, each with a share of `large`."""
    bank: bool = False
    """Whether the 1xn and the nx1 stand side by side, on half of `band` each."""
    activation: Activation = "relu"
    gate: bool = False
    squeeze: float = 1 / 8
    """The gate's inner width, relative to the channels that it scales."""
    hard_gate: bool = False
    """Whether the gate has a ReLU and a hard sigmoid, not the module's activation and a sigmoid."""
    groups: tuple[int, int] = (1, 1)
    """Into how many independent pieces each of the two 1x1 is divided."""
    filters_first: bool = False
    """InceptionNeXt's order: the branches filter the input, and both 1x1 follow them."""

    @property
    def keeps_shape(self) -> bool:
        return self.channels is None and self.stride == 1


@dataclass(frozen=True, slots=True)
class MobileStem(Part):
    """The layers before the first module."""

    form: Literal["strided", "pooled", "patches"]
    """A 3x3 for each halving; the same with a max pool for the last; or one filter per patch."""
    channels: int
    stride: int
    smallest_grid: int
    """Smaller images get a lower stride, to leave the later reductions this much."""
    activation: Activation = "relu"

    def knobs(self, size: int) -> MobileStemKnobs:
        most = min(self.stride, size / self.smallest_grid)
        return MobileStemKnobs(stride=max((s for s in STEM_STRIDES if s <= most), default=1))

    def blocks(self, knobs: MobileStemKnobs, place: Place) -> Chain:
        channels, stride = self.channels * place.width * knobs.width, knobs.stride
        if self.form == "patches":
            side = min(stride, place.side)
            patches = Conv(rounded(channels), (side, side), stride, padded=False)
            return replace(patches, norm=False, activation="linear"), BatchNorm()
        pools: Chain = ()
        if self.form == "pooled" and stride > 1:
            pools, stride = (Pool("max", 2, 2, padded=False, ceil=True),), stride // 2
        count = max(1, int(math.log2(stride)))
        convolutions = (
            Conv(rounded(channels / 2**later), (3, 3), min(stride, 2), activation=self.activation)
            for later in reversed(range(count))
        )
        return *convolutions, *pools


@dataclass(frozen=True, slots=True)
class MobileStage(Part):
    """The modules that put out one size of grid. Those that keep their shape are residual."""

    modules: tuple[MobileModule, ...]
    scale: float = 1.0

    def knobs(self, size: int) -> MobileStageKnobs:
        return MobileStageKnobs(depth=len(self.modules), scale=self.scale, **_agreed(self.modules))

    def blocks(self, knobs: MobileStageKnobs, place: Place) -> Chain:
        blocks: list[Node] = []
        channels = place.input.channels
        for module in self._at_depth(knobs.depth):
            body, channels = _spell(module, knobs, channels, place.width)
            if module.keeps_shape and knobs.residual:
                blocks.append(Residual(body, round(knobs.scale, 2), "linear"))
            else:
                blocks += body
        return tuple(blocks)

    def _at_depth(self, depth: int) -> list[MobileModule]:
        """A shallower stage loses its last residual modules; a deeper one repeats its last."""
        modules = list(self.modules)
        for index in reversed(range(len(modules))):
            if len(modules) > depth and modules[index].keeps_shape:
                del modules[index]
        return modules + [replace(modules[-1], channels=None, stride=1)] * (depth - len(modules))


@dataclass(frozen=True, slots=True)
class MobileReduction(Part):
    """A module that halves the grid, and sets the width of the next stage."""

    module: MobileModule

    def knobs(self, size: int) -> MobileReductionKnobs:
        return MobileReductionKnobs(**_agreed((self.module,)))

    def blocks(self, knobs: MobileReductionKnobs, place: Place) -> Chain:
        module = replace(self.module, stride=2)
        return _spell(module, knobs, place.input.channels, place.width, knobs.split)[0]


class _OnlyWidth(Part):
    """A part whose one knob is its width."""

    __slots__ = ()

    def knobs(self, size: int) -> WidthKnobs:
        return WidthKnobs()

    @abstractmethod
    def blocks(self, knobs: WidthKnobs, place: Place) -> Chain: ...


@dataclass(frozen=True, slots=True)
class PatchReduction(_OnlyWidth):
    """Normalization, then one convolution over each 2x2 patch."""

    channels: int

    def blocks(self, knobs: WidthKnobs, place: Place) -> Chain:
        side = min(2, place.input.height)
        merge = Conv(self.channels, (side, side), 2, padded=False, norm=False, activation="linear")
        return BatchNorm(), *widened([merge], place.width * knobs.width)


@dataclass(frozen=True, slots=True)
class Top(_OnlyWidth):
    """The layers between the last module and the classifier."""

    layers: Chain

    def blocks(self, knobs: WidthKnobs, place: Place) -> Chain:
        return widened(self.layers, place.width * knobs.width)


@dataclass(frozen=True, slots=True)
class WideningTop(_OnlyWidth):
    """A last 1x1 to a multiple of whatever width the last stage has."""

    widening: float

    def blocks(self, knobs: WidthKnobs, place: Place) -> Chain:
        return (Conv(rounded(place.input.channels * self.widening * knobs.width)),)


def _agreed(modules: tuple[MobileModule, ...]) -> dict[str, Any]:
    """The knobs that have the same value in all these modules."""
    values = {name: {getattr(module, name) for module in modules} for name in _OVERRIDES}
    return {name: found.pop() for name, found in values.items() if len(found) == 1}


def _spell(
    module: MobileModule, knobs: MobileKnobs, inputs: int, width: float, split: float = 1.0
) -> tuple[Chain, int]:
    """The module's layers without the sum, and the channels that come out of them."""
    module = _overridden(module, knobs)
    if module.channels is None:  # it can only get wider inside
        widening, outputs = module.widening * knobs.width, inputs
    else:
        widening, outputs = module.widening, rounded(module.channels * width * knobs.width)
    inner = None if widening == 1 and not module.filters_first else rounded(inputs * widening)
    return _layers(module, inputs, inner, outputs, split), outputs


@lru_cache(maxsize=2**10)  # solving for a width asks for the same modules again and again
def _overridden(module: MobileModule, knobs: MobileKnobs) -> MobileModule:
    changes = {name: getattr(knobs, name) for name in _OVERRIDES}
    return replace(module, **{name: v for name, v in changes.items() if v is not None})


@lru_cache(maxsize=2**12)
def _layers(
    module: MobileModule, inputs: int, inner: int | None, outputs: int, split: float
) -> Chain:
    """`inner` is the width of the first 1x1, if there is one."""
    norm, (first_groups, last_groups) = not module.filters_first, module.groups
    branches = _branches(module, split)
    widen: Chain = ()
    if inner is not None:
        widen = (_grouped(Conv(inner, norm=norm, activation=module.activation), first_groups),)
    gate = (_gate(module, inner or inputs),) if module.gate else ()
    project = _grouped(Conv(outputs, norm=norm, activation="linear"), last_groups)
    if module.filters_first:
        return *branches, BatchNorm(), *widen, *gate, project, Gain()
    return *widen, *branches, *gate, project


def _grouped(conv: Conv, groups: int) -> Node:
    if groups == 1:
        return conv
    shares = (1,) * groups
    widths = apportion(conv.channels, shares)
    return Shares(tuple((replace(conv, channels=width),) for width in widths), shares)


def _gate(module: MobileModule, channels: int) -> Node:
    squeezed = max(_FEWEST_SQUEEZED, round(channels * module.squeeze))
    if module.hard_gate:
        return squeeze_and_excite(channels, squeezed, "relu", "hard_sigmoid")
    return squeeze_and_excite(channels, squeezed, module.activation)


def _branches(module: MobileModule, split: float) -> Chain:
    """A `Shares`, or the layers of the only branch."""

    def depthwise(rows: int, columns: int) -> Depthwise:
        if module.filters_first:
            return Depthwise((rows, columns), module.stride, norm=False, activation="linear")
        return Depthwise((rows, columns), module.stride, activation=module.activation)

    if module.small == module.large == module.band == 0:
        raise ValueError("a module needs a filter; keep one of small, large and band above 0")
    n = module.n
    # Where the grid shrinks, pooling is what comes closest to handing channels on.
    unfiltered: Chain = (Pool("max", stride=module.stride),) if module.stride > 1 else ()
    wanted: list[tuple[Chain, float]] = [(unfiltered, module.identity)]
    wanted += [((depthwise(3, 3),), module.small)]
    sides = [*(side for side in module.between if side < n), n]
    wanted += [((depthwise(side, side),), module.large) for side in sides]
    wide, tall = depthwise(1, n), depthwise(n, 1)
    if module.bank:
        wanted += [((wide,), module.band / 2), ((tall,), module.band / 2)]
    else:
        wanted += [((replace(wide, stride=1, activation="linear"), tall), module.band)]

    total = sum(share for _, share in wanted)
    shares = {unfiltered: 1 - split}
    for branch, share in wanted:  # at n = 3, the small and the large filter are one branch
        shares[branch] = shares.get(branch, 0) + split * share / total
    whole = _whole_shares({branch: share for branch, share in shares.items() if share > 0})
    if len(whole) == 1:
        return next(iter(whole))
    return (Shares(tuple(whole), tuple(whole.values())),)


def _whole_shares(shares: dict[Chain, float]) -> dict[Chain, int]:
    """Equal shares stay equal. Others become eighths, so that 8 channels can always be divided."""
    if math.isclose(min(shares.values()), max(shares.values())):
        return dict.fromkeys(shares, 1)
    eighths = dict.fromkeys(shares, 0)
    for _ in range(CHANNEL_STEP):
        neediest = max(shares, key=lambda branch: shares[branch] * CHANNEL_STEP - eighths[branch])
        eighths[neediest] += 1
    divisor = math.gcd(*eighths.values())
    return {branch: count // divisor for branch, count in eighths.items() if count}
