"""The knobs that turn a hand-designed network into one of its relatives."""

from dataclasses import dataclass
from typing import Literal

Factorization = Literal["5x5", "3x3", "3x3_linear", "one_3x3", "asymmetric"]
Pooling = Literal["published", "max", "average"]
Order = Literal["parallel", "pool_first", "conv_first"]
StemForm = Literal["published", "conv_pool"]
STEM_STRIDES = (1, 2, 4, 8)
PRETRAINED = {
    "inception_v3": "inception_v3.tv_in1k",
    "inception_v4": "inception_v4.tf_in1k",
    "inception_resnet_v2": "inception_resnet_v2.tf_in1k",
}
"""The families that have ImageNet weights, with timm's name for those."""
BRANCHES = ("point", "short", "long", "pool")
STAGES = ("stage_a", "stage_b", "stage_c")
GROUPS = {"stages": STAGES, "reductions": ("reduction_a", "reduction_b")}
"""Names that stand for several parts at once."""


@dataclass(frozen=True, slots=True)
class Task:
    """What all networks of a study have in common."""

    size: int
    channels: int
    classes: int
    batch_norm: bool = True
    pretrained: bool = False
    """Whether networks are cut from their family's published one."""


@dataclass(frozen=True, slots=True)
class StemKnobs:
    stride: int = 8
    width: float = 1.0
    module: str = ""
    """The family that this part is taken from."""
    separable: bool = False
    form: StemForm = "published"
    resolution: float = 1.0
    """The share of the images' side that the network scales them to."""


@dataclass(frozen=True, slots=True)
class StageKnobs:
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
    module: str = ""
    separable: bool = False


@dataclass(frozen=True, slots=True)
class ReductionKnobs:
    """`split` is the share of output channels from strided convolutions; None is as published."""

    split: float | None = None
    order: Order = "parallel"
    module: str = ""
    separable: bool = False


Section = StemKnobs | StageKnobs | ReductionKnobs
Knobs = dict[str, Section]
"""Each part of a network by name, from the stem to the last stage."""
