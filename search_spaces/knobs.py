"""The knobs that turn a hand-designed network into one of its relatives."""

from dataclasses import dataclass, fields
from typing import Literal

from search_spaces.nodes import Activation

Factorization = Literal["5x5", "3x3", "3x3_linear", "one_3x3", "asymmetric"]
Pooling = Literal["published", "max", "average"]
Order = Literal["parallel", "pool_first", "conv_first"]
StemForm = Literal["published", "conv_pool"]
STEM_STRIDES = (1, 2, 4, 8)
PRETRAINED = {
    "inception_v3": "inception_v3.tv_in1k",
    "inception_v4": "inception_v4.tf_in1k",
    "inception_resnet_v2": "inception_resnet_v2.tf_in1k",
    "mobilenetv3_large": "mobilenetv3_large_100.ra_in1k",
    "mobilenetv3_small": "mobilenetv3_small_100.lamb_in1k",
    "efficientnet_b0": "efficientnet_b0.ra_in1k",
    "mixnet_s": "mixnet_s.ft_in1k",
    "inception_next_atto": "inception_next_atto.sail_in1k",
}
"""The families that have ImageNet weights, with timm's name for those."""
BRANCHES = ("point", "short", "long", "pool")
WIDTHS = ("width", "bottleneck", *BRANCHES)
"""The knobs that multiply published channel counts."""
SHARES = ("identity", "small", "large", "band")
"""The branches of a mobile module."""
MOST_STAGES = 6
GROUPS = {"stages": "stage_", "reductions": "reduction_"}
"""Names that stand for several parts at once, with what the names of those parts start with."""


@dataclass(frozen=True, slots=True)
class Task:
    """What all networks of a study have in common."""

    size: int
    channels: int
    classes: int
    batch_norm: bool = True
    pretrained: bool = False
    """Whether networks start as their family's published one, with its ImageNet weights."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Section:
    """The knobs of one part."""

    module: str = ""
    """The family that this part is taken from."""


@dataclass(frozen=True, slots=True)
class StemKnobs(Section):
    """Of an Inception network's stem."""

    stride: int = 8
    width: float = 1.0
    separable: bool = False
    form: StemForm = "published"
    resolution: float = 1.0
    """The share of the images' side that the network scales them to."""


@dataclass(frozen=True, slots=True)
class StageKnobs(Section):
    """Widths and `bottleneck` multiply the published channel counts."""

    depth: int
    factorization: Factorization
    n: int = 3
    bank: bool = False
    width: float = 1.0
    point: float = 1.0
    short: float = 1.0
    long: float = 1.0
    pool: float = 1.0
    bottleneck: float = 1.0
    naive: bool = False
    pooling: Pooling = "published"
    drop: str = "nothing"
    residual: bool = False
    scale: float = 0.2
    separable: bool = False


@dataclass(frozen=True, slots=True)
class ReductionKnobs(Section):
    """`split` is the share of output channels from strided convolutions; None is as published."""

    split: float | None = None
    order: Order = "parallel"
    separable: bool = False


@dataclass(frozen=True, slots=True)
class WidthKnobs(Section):
    """Of a part that can only be made wider or narrower."""

    width: float = 1.0


@dataclass(frozen=True, slots=True)
class MobileStemKnobs(WidthKnobs):
    """Of a mobile network's stem."""

    stride: int = 2
    resolution: float = 1.0


@dataclass(frozen=True, slots=True)
class CountingStemKnobs(MobileStemKnobs):
    """Of a stem that also sets the number of stages."""

    stages: int | None = None
    """How many follow the stem; None leaves that to the size of its grid."""


@dataclass(frozen=True, slots=True)
class MobileKnobs(WidthKnobs):
    """Each overrides the `MobileModule` field of its name; None leaves every module as it is."""

    widening: float | None = None
    identity: float | None = None
    small: float | None = None
    large: float | None = None
    band: float | None = None
    n: int | None = None
    bank: bool | None = None
    gate: bool | None = None
    activation: Activation | None = None


@dataclass(frozen=True, slots=True)
class MobileStageKnobs(MobileKnobs):
    """Of a stage of mobile modules."""

    depth: int = 1
    residual: bool = True
    scale: float = 1.0


@dataclass(frozen=True, slots=True)
class MobileReductionKnobs(MobileKnobs):
    """Of the mobile module that shrinks the grid."""

    split: float = 1.0
    """The share of the widened channels that go through strided filters; the rest are pooled."""


@dataclass(frozen=True, slots=True)
class OwnKnobs(Section):
    """The base of the knobs of a user's own family, which are its function's arguments."""


Knobs = dict[str, Section]
"""Each part of a network by name, from the stem to the last stage."""


def knob_names(kind: type[Section]) -> list[str]:
    return [*(field.name for field in fields(kind) if field.name != "module"), "module"]


def is_stage(part: str) -> bool:
    return part.startswith(GROUPS["stages"])
