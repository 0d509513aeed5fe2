"""The `data.*` options."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Le

Auto = Literal["auto"]
NONE = "none"
"""The value of `group` or of a column's option that says that the data has no such thing."""


@dataclass(frozen=True)
class DataSettings:
    """Where the images are, and how they are read, split and augmented."""

    name: Literal["fashion_subset", "fashion_mnist", "cifar10", "cifar100", "folder"]
    path: str | None
    size: Auto | Annotated[int, Ge(8), Le(1024)]
    flip: Auto | bool
    shift: Auto | Annotated[float, Ge(0), Le(0.5)]
    split_seed: Annotated[int, Ge(0)]
    cache: str
    crop: Auto | Annotated[float, Gt(0), Le(1)] = 1.0
    vflip: Auto | bool = False
    rotate: Annotated[float, Ge(0), Le(180)] = 0.0
    jitter: Auto | Annotated[float, Ge(0), Le(1)] = 0.0
    hub: str | None = None
    classes: str | None = None
    group: str | None = None
    skip_unreadable: bool = False
    image_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    level: Literal["last"] | Annotated[int, Ge(1)] | None = None
    exclude: str | None = None
    near_copies: bool = True
    top_up: Auto | bool = False

    def __post_init__(self) -> None:
        own = [f"data.{name}" for name in ("path", "hub") if getattr(self, name) is not None]
        if self.name == "folder" and len(own) != 1:
            raise ValueError("data=folder needs data.path=DIR or data.hub=NAME, and not both")
        if self.name != "folder" and own:
            raise ValueError(
                f"give data={self.name} or {own[0]}, not both (downloads go to data.cache)"
            )
        try:
            re.compile(self.group or "")
        except re.error as error:
            raise ValueError(f"data.group={self.group} is no regular expression: {error}") from None

    @property
    def columns(self) -> list[str | None]:
        return [self.image_column, self.label_column, self.split_column, self.group_column]
