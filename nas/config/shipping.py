"""The options of the commands that take a finished network: `nas.export` and `nas.predict`."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Le
from pydantic import Strict

from nas.data.settings import DataSettings

Share = Annotated[float, Gt(0), Le(1)]


@dataclass(frozen=True, kw_only=True)
class PlaceSettings:
    """`data.*`, for a run whose images or cache have moved."""

    path: str | None
    cache: str


@dataclass(frozen=True, kw_only=True)
class ShippingSettings:
    """What `nas.export` does to the network that it has chosen."""

    data: PlaceSettings
    name: str | None = None
    """A folder in the run's `export/`, in place of the best network within the budget."""
    int8: bool = False
    positive: str | None = None
    """The class of the operating point. `none` removes a stored one."""
    recall: Share | None = None
    precision: Share | None = None

    def __post_init__(self) -> None:
        if self.recall and self.precision:
            raise ValueError("give recall= or precision=, not both: the one decides the other")
        if (self.recall or self.precision) and self.positive is None:
            raise ValueError("name the class that recall= or precision= is for: positive=CLASS")
        if not (self.recall or self.precision) and self.positive not in (None, "none"):
            raise ValueError(
                f"positive={self.positive} needs a target: recall=0.9 or precision=0.9"
            )


@dataclass(frozen=True, kw_only=True)
class SourceSettings(PlaceSettings):
    """`data.*`, as far as it says which pictures there are and what their labels are."""

    name: Literal["fashion_subset", "fashion_mnist", "cifar10", "cifar100", "folder"]
    hub: str | None = None
    level: Literal["last"] | Annotated[int, Ge(1)] | None = None
    exclude: str | None = None
    image_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None

    def __post_init__(self) -> None:
        self.for_reading()

    def for_reading(self) -> DataSettings:
        return DataSettings(**vars(self), size="auto", flip=False, shift=0, split_seed=0)


@dataclass(frozen=True, kw_only=True)
class PredictSettings:
    """The options of `nas.predict`."""

    model: str
    data: SourceSettings
    out: str
    workers: Annotated[int, Strict(), Ge(1)] | Literal["auto"]
    crops: Literal[1, 2, 12, 144] = 1
    split: Literal["all", "train", "val", "test"] = "all"
    by: str | None = None
    threshold: Literal["auto"] | Share | None = "auto"
