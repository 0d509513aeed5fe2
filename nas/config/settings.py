"""The options of a search, with their types and limits."""

from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, Le, Lt
from pydantic import BeforeValidator, ConfigDict, Strict, TypeAdapter, ValidationError, with_config

from nas.data.settings import DataSettings
from nas.errors import UserError
from nas.training.recipe import Recipe
from search_spaces.budget import parse_amount
from search_spaces.families import FAMILIES

Auto = Literal["auto"]
Amount = Annotated[int, BeforeValidator(parse_amount)]
Count = Annotated[int, Strict(), Ge(1)]
SamplerName = Literal["default", "random", "tpe", "nsga2", "gp"]


def _flops(value: object) -> object:
    if value in ("auto", *FAMILIES):
        return value
    try:
        return parse_amount(value)
    except ValueError as error:
        raise ValueError(f"{error}, or one of {', '.join(FAMILIES)}") from None


@dataclass(frozen=True)
class BudgetSettings:
    flops: Annotated[int | str, BeforeValidator(_flops)]
    params: Amount | None


@dataclass(frozen=True)
class SearchSettings:
    trials: Count | Auto | None
    minutes: Annotated[float, Gt(0)] | None
    sampler: SamplerName
    rungs: list[Annotated[float, Gt(0), Lt(1)]] | Auto
    keep: Annotated[float, Gt(0), Le(1)]

    def __post_init__(self) -> None:
        if self.rungs != "auto" and any(lower >= upper for lower, upper in pairwise(self.rungs)):
            raise ValueError(f"search.rungs must rise, unlike {self.rungs}")
        if self.trials is None and self.minutes is None:
            raise ValueError("without search.trials or search.minutes it would never end")


@dataclass(frozen=True)
class CompareSettings:
    seeds: Annotated[int, Ge(3), Lt(1000)]
    budgets: list[Amount] | Auto


@dataclass(frozen=True, kw_only=True)
class RecipeSettings(Recipe):
    """A recipe and its full length. `epochs`, if set, decides `images`."""

    images: Amount | Auto
    epochs: Annotated[float, Gt(0)] | None

    def without_length(self) -> Recipe:
        return Recipe(**{field.name: getattr(self, field.name) for field in fields(Recipe)})


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
@dataclass(frozen=True)
class Settings:
    run: str
    seed: Annotated[int, Ge(0), Lt(2**32)]
    device: str
    workers: Count | Auto
    budget: BudgetSettings
    search: SearchSettings
    compare: CompareSettings
    data: DataSettings
    recipe: RecipeSettings
    space: dict[str, Any]


def validate(config: dict[str, Any]) -> Settings:
    try:
        return TypeAdapter(Settings).validate_python(config)
    except ValidationError as error:
        raise UserError(_explain(error, config)) from None


def _explain(error: ValidationError, config: dict[str, Any]) -> str:
    """The first bad option, with what each of its types would have accepted."""
    reasons: dict[str, list[str]] = {}
    for problem in error.errors():
        path, value = [], config
        for step in problem["loc"]:  # also holds the names of a union's members
            if isinstance(value, dict) and (step in value or problem["type"] == "missing"):
                path.append(str(step))
                value = value.get(str(step))  # type: ignore[assignment]
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if isinstance(value, dict) and problem["type"] == "value_error":
            return reason
        option = f"{'.'.join(path)}={value}"
        reasons.setdefault(option, []).append(reason.partition(", unable to")[0])
    option, (first, *others) = next(iter(reasons.items()))
    return " or ".join([f"{option}: {first}", *(r.removeprefix("it should be ") for r in others)])
