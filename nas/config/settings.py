"""The options of each command, with their types and limits.

`conf/options.yaml` has the defaults. A default here is what a stored run that lacks the option did.
"""

from dataclasses import dataclass, field, fields
from itertools import pairwise
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, Le, Lt, MinLen
from pydantic import BeforeValidator, Strict

from nas.data.settings import DataSettings
from nas.tracking.settings import WandbSettings
from nas.training.narrowing.schedule import Widths
from nas.training.recipe import Recipe
from nas.workers.launcher import LauncherSettings
from search_spaces.architecture import TIMM
from search_spaces.budget import parse_amount
from search_spaces.families import FAMILIES
from search_spaces.fronts import FOUND
from search_spaces.principles import PRINCIPLES

Auto = Literal["auto"]
Amount = Annotated[int, BeforeValidator(parse_amount)]
Count = Annotated[int, Strict(), Ge(1)]
Positive = Annotated[float, Gt(0)]
Seeds = Annotated[int, Ge(3), Lt(1000)]
Rates = Annotated[list[Positive], MinLen(1)]
Thresholds = dict[str, Positive]
SamplerName = Literal["default", "random", "tpe", "nsga2", "gp"]


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _flops(value: object) -> object:
    if value in ("auto", *FAMILIES):
        return value
    try:
        return parse_amount(value)
    except ValueError as error:
        raise ValueError(f"{error}, or one of {', '.join(FAMILIES)}") from None


def _baseline(value: object) -> str:
    name = str(value)
    if name.startswith(TIMM) or name.lower().endswith(".json") or name in FOUND:
        return name
    family, at, flops = name.partition("@")
    if family not in FAMILIES:
        raise ValueError(
            f"unknown family {family!r}; the families are {', '.join(FAMILIES)}; a baseline may "
            f"also be FAMILY@FLOPS, timm:NAME, FILE.json or one of {', '.join(FOUND)}"
        )
    if at:
        parse_amount(flops)
    return name


Baseline = Annotated[str, BeforeValidator(_baseline)]


def _principles(value: object) -> object:
    names = list(PRINCIPLES) if value == "all" else _listed(value)
    if any(not isinstance(name, str) or name not in PRINCIPLES for name in names):
        raise ValueError(f"write all, or a list of {', '.join(PRINCIPLES)}")
    return [name for name in PRINCIPLES if name in names]


@dataclass(frozen=True)
class BudgetSettings:
    flops: Annotated[int | str, BeforeValidator(_flops)]
    params: Amount | None


@dataclass(frozen=True)
class TimedBudgetSettings(BudgetSettings):
    latency_ms: Positive | None = None


@dataclass(frozen=True)
class TrainBudgetSettings(TimedBudgetSettings):
    also: Annotated[list[Amount], BeforeValidator(_listed)] = field(default_factory=list)


@dataclass(frozen=True)
class EffortSettings:
    trials: Count | Auto | None
    minutes: Positive | None
    sampler: SamplerName
    rungs: list[Annotated[float, Gt(0), Lt(1)]] | Auto
    keep: Annotated[float, Gt(0), Le(1)]

    def __post_init__(self) -> None:
        if self.rungs != "auto" and any(lower >= upper for lower, upper in pairwise(self.rungs)):
            raise ValueError(f"search.rungs must rise, unlike {self.rungs}")
        if self.trials is None and self.minutes is None:
            raise ValueError("without search.trials or search.minutes it would never end")


@dataclass(frozen=True)
class SeedSettings:
    seeds: Seeds


@dataclass(frozen=True)
class CompareSettings(SeedSettings):
    budgets: list[Amount] | Auto
    fill: bool | Auto = False
    rates: Rates = field(default_factory=lambda: [1.0])


@dataclass(frozen=True)
class PrincipleSettings:
    enforce: Annotated[list[str], BeforeValidator(_principles)] = field(default_factory=list)
    gentle_volume: Thresholds = field(default_factory=dict)
    balance: Thresholds = field(default_factory=dict)
    reduce_first: Thresholds = field(default_factory=dict)
    asymmetric_late: Thresholds = field(default_factory=dict)
    widest_last: Thresholds = field(default_factory=dict)
    scaled_residuals: Thresholds = field(default_factory=dict)

    def thresholds(self, *, enforced_only: bool = False) -> dict[str, Thresholds]:
        return {n: getattr(self, n) for n in (self.enforce if enforced_only else PRINCIPLES)}


@dataclass(frozen=True, kw_only=True)
class RecipeSettings(Recipe):
    """A recipe and its full length. `epochs`, if set, decides `images`."""

    images: Amount | Auto
    epochs: Positive | None
    batch_norm: bool = True

    def without_length(self) -> Recipe:
        return Recipe(**{field.name: getattr(self, field.name) for field in fields(Recipe)})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What every command that trains has."""

    run: str
    seed: Annotated[int, Ge(0), Lt(2**32)]
    device: str
    metric: Literal["auto", "accuracy", "balanced_accuracy"] = "accuracy"
    checkpoint_minutes: Positive = 2
    budget: BudgetSettings
    data: DataSettings
    recipe: RecipeSettings
    init: Literal["scratch", "pretrained"] = "scratch"
    weights: str | None = None
    widths: Widths | None = None


@dataclass(frozen=True, kw_only=True)
class TrainSettings(Settings):
    budget: TrainBudgetSettings
    arch: str
    knobs: dict[str, Any]
    wandb: WandbSettings


@dataclass(frozen=True, kw_only=True)
class StudySettings(Settings):
    """What the commands that train many networks have."""

    workers: Count | Auto
    hang_minutes: Positive = 10
    launcher: LauncherSettings = field(default_factory=LauncherSettings)
    compare: SeedSettings
    space: dict[str, Any]

    def __post_init__(self) -> None:
        if self.launcher.name == "slurm" and 3 * self.checkpoint_minutes > self.launcher.minutes:
            raise ValueError("checkpoint_minutes must be at most a third of launcher.minutes")


@dataclass(frozen=True, kw_only=True)
class AblateSettings(StudySettings):
    claims: str | None
    only: Annotated[list[str], BeforeValidator(_listed)]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.init != "scratch" or self.widths:
            raise ValueError("nas.ablate trains every variant from scratch, at a fixed width")


@dataclass(frozen=True, kw_only=True)
class SearchSettings(StudySettings):
    budget: TimedBudgetSettings
    search: EffortSettings
    compare: CompareSettings
    baselines: list[Baseline] | Auto = field(
        default_factory=lambda: ["inception_v3", "inception_v4"]
    )
    principles: PrincipleSettings = field(default_factory=PrincipleSettings)
    storage: str | None = None
    wandb: WandbSettings = field(default_factory=WandbSettings)


@dataclass(frozen=True)
class SizeSettings:
    size: Auto | Annotated[int, Ge(8), Le(1024)]


@dataclass(frozen=True, kw_only=True)
class DescribeSettings:
    arch: str
    knobs: dict[str, Any]
    budget: BudgetSettings
    data: SizeSettings
    channels: Literal["auto", 1, 3]
    classes: Count | Auto
    principles: PrincipleSettings
    out: str


@dataclass(frozen=True, kw_only=True)
class ReportSettings:
    run: str
    wandb: WandbSettings


@dataclass(frozen=True, kw_only=True)
class ExportSettings:
    run: str
    budget: TimedBudgetSettings


INHERITED = {"inherited": True}
"""Marks an option that stays as the run has it, unless it is given."""


@dataclass(frozen=True)
class LengthChanges:
    images: Amount | None = field(default=None, metadata=INHERITED)
    epochs: Positive | None = field(default=None, metadata=INHERITED)


@dataclass(frozen=True)
class CompareChanges:
    seeds: Seeds | None = field(default=None, metadata=INHERITED)
    budgets: list[Amount] | None = field(default=None, metadata=INHERITED)
    rates: Rates | None = field(default=None, metadata=INHERITED)
    fill: bool | None = field(default=None, metadata=INHERITED)


@dataclass(frozen=True)
class DataChanges:
    path: str | None = field(default=None, metadata=INHERITED)
    cache: str | None = field(default=None, metadata=INHERITED)


@dataclass(frozen=True, kw_only=True)
class RepeatSettings:
    run: str
    device: str
    workers: Count | Auto
    launcher: LauncherSettings
    checkpoint_minutes: Positive
    hang_minutes: Positive
    recipe: LengthChanges
    compare: CompareChanges
    data: DataChanges
    baselines: list[Baseline] | None = field(default=None, metadata=INHERITED)
