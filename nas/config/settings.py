"""The options of each command, with their types and limits.

Each default stands in one place: in `conf/`, or else in the class of its section.
"""

from dataclasses import dataclass, field, fields
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Ge, Gt, Le, Lt, MinLen
from pydantic import BeforeValidator, Strict

from nas.config.report import PageSettings
from nas.config.shipping import PredictSettings, ShippingSettings
from nas.config.wandb import WandbSettings
from nas.data.settings import Auto, DataSettings
from nas.training.narrowing.schedule import Widths
from nas.training.recipe import Recipe
from nas.workers.launcher import LauncherSettings
from search_spaces.architecture import TIMM
from search_spaces.baselines import BEST_OF_TIMM
from search_spaces.budget import parse_amount
from search_spaces.families import FAMILIES
from search_spaces.families.own import short_name
from search_spaces.fronts import FOUND
from search_spaces.principles import PRINCIPLES

Amount = Annotated[int, BeforeValidator(parse_amount)]
Count = Annotated[int, Strict(), Ge(1)]
Positive = Annotated[float, Gt(0)]
Seeds = Annotated[int, Ge(3), Lt(1000)]
Rates = Annotated[list[Positive], MinLen(1)]
Thresholds = dict[str, Positive]
Sampler = Literal["default", "random", "tpe", "nsga2", "gp"] | dict[str, Any]
"""A name, or a class's `_target_` with its arguments."""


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
    if family not in (*FAMILIES, BEST_OF_TIMM):
        raise ValueError(
            f"unknown family {family!r}; the families are {', '.join(FAMILIES)}; a baseline may "
            f"also be timm, FAMILY@FLOPS, timm:NAME, FILE.json or one of {', '.join(FOUND)}"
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
    """`budget.*`. `flops` is `auto`, an amount, or the name of a network."""

    flops: Annotated[int | str, BeforeValidator(_flops)]
    params: Amount | None


@dataclass(frozen=True)
class TimedBudgetSettings(BudgetSettings):
    """With a limit on latency."""

    latency_ms: Positive | None


@dataclass(frozen=True)
class TrainBudgetSettings(TimedBudgetSettings):
    """With the higher FLOPs at which a narrowing also leaves a network."""

    also: Annotated[list[Amount], BeforeValidator(_listed)]


@dataclass(frozen=True)
class EffortSettings:
    """`search.*`."""

    trials: Count | Auto | None
    minutes: Positive | None
    sampler: Sampler
    rungs: list[Annotated[float, Gt(0), Lt(1)]] | Auto
    keep: Annotated[float, Gt(0), Le(1)]

    def __post_init__(self) -> None:
        if self.rungs != "auto" and any(lower >= upper for lower, upper in pairwise(self.rungs)):
            raise ValueError(f"search.rungs must rise, unlike {self.rungs}")
        if isinstance(self.sampler, dict) and not isinstance(self.sampler.get("_target_"), str):
            raise ValueError("a sampler's arguments need search.sampler._target_=CLASS")
        if self.trials is None and self.minutes is None:
            raise ValueError("without search.trials or search.minutes it would never end")


@dataclass(frozen=True)
class SeedSettings:
    """`compare.*`, as far as an ablation has it."""

    seeds: Seeds


@dataclass(frozen=True)
class CompareSettings(SeedSettings):
    """`compare.*`."""

    budgets: list[Amount] | Auto
    fill: bool
    rates: Rates
    enabled: bool = True


@dataclass(frozen=True)
class PrincipleSettings:
    """`principles.*`: those to enforce, and the thresholds of each."""

    enforce: Annotated[list[str], BeforeValidator(_principles)]
    gentle_volume: Thresholds
    balance: Thresholds
    reduce_first: Thresholds
    asymmetric_late: Thresholds
    widest_last: Thresholds
    scaled_residuals: Thresholds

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

    command: ClassVar[str]
    command_line: str = field(compare=False)
    """The command that gives these settings."""
    run: str
    seed: Annotated[int, Ge(0), Lt(2**32)]
    device: str
    metric: Literal["auto", "accuracy", "balanced_accuracy"]
    checkpoint_minutes: Positive
    budget: BudgetSettings
    data: DataSettings
    recipe: RecipeSettings
    init: Literal["scratch", "pretrained"]
    weights: str | None
    widths: Widths | None


@dataclass(frozen=True, kw_only=True)
class TrainSettings(Settings):
    """The options of `nas.train`."""

    command: ClassVar = "train"
    budget: TrainBudgetSettings
    arch: str
    knobs: dict[str, Any]
    wandb: WandbSettings
    report: PageSettings = field(default_factory=PageSettings)


@dataclass(frozen=True, kw_only=True)
class StudySettings(Settings):
    """What the commands that train many networks have."""

    workers: Count | Auto
    hang_minutes: Positive
    launcher: LauncherSettings
    compare: SeedSettings
    space: dict[str, Any]

    @property
    def family(self) -> str:
        """The space's name, as it stands in the names of folders."""
        return short_name(self.space["family"])

    def __post_init__(self) -> None:
        if self.launcher.name == "slurm" and 3 * self.checkpoint_minutes > self.launcher.minutes:
            raise ValueError("checkpoint_minutes must be at most a third of launcher.minutes")


@dataclass(frozen=True, kw_only=True)
class AblateSettings(StudySettings):
    """The options of `nas.ablate`."""

    command: ClassVar = "ablate"
    claims: str | None
    only: Annotated[list[str], BeforeValidator(_listed)]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.init != "scratch" or self.widths:
            raise ValueError("nas.ablate trains every variant from scratch, at a fixed width")


@dataclass(frozen=True, kw_only=True)
class SearchSettings(StudySettings):
    """The options of `nas.search`."""

    command: ClassVar = "search"
    init: Literal["auto", "scratch", "pretrained"]  # type: ignore[assignment]
    budget: TimedBudgetSettings
    search: EffortSettings
    compare: CompareSettings
    baselines: list[Baseline] | Auto
    principles: PrincipleSettings
    storage: str | None
    wandb: WandbSettings
    report: PageSettings = field(default_factory=PageSettings)


@dataclass(frozen=True)
class SizeSettings:
    """`data.*`, for a command that reads no images."""

    size: Auto | Annotated[int, Ge(8), Le(1024)]


@dataclass(frozen=True, kw_only=True)
class DescribeSettings:
    """The options of `nas.describe`."""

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
    """The options of `nas.report`."""

    run: str
    wandb: WandbSettings
    report: PageSettings


@dataclass(frozen=True, kw_only=True)
class ExportSettings(ShippingSettings):
    """The options of `nas.export`."""

    run: str
    budget: TimedBudgetSettings


COMMANDS: dict[str, type[Any]] = {
    "search": SearchSettings,
    "train": TrainSettings,
    "ablate": AblateSettings,
    "describe": DescribeSettings,
    "report": ReportSettings,
    "export": ExportSettings,
    "predict": PredictSettings,
}
"""`nas.compare` has a search's settings, of which it can change a few."""
