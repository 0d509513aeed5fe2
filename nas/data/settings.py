"""The `data.*` options."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Le

TEXT_OPTIONS = ("path", "cache")
"""Taken from the command line as typed."""


@dataclass(frozen=True)
class DataSettings:
    name: Literal["fashion_subset", "fashion_mnist", "cifar10", "cifar100", "folder"]
    path: str | None
    size: Literal["auto"] | Annotated[int, Ge(8), Le(1024)]
    flip: bool
    shift: Annotated[float, Ge(0), Le(0.5)]
    split_seed: Annotated[int, Ge(0)]
    cache: str
    crop: Annotated[float, Gt(0), Le(1)] = 1.0

    def __post_init__(self) -> None:
        if self.name == "folder" and self.path is None:
            raise ValueError("data=folder needs data.path=DIR")
        if self.name != "folder" and self.path is not None:
            raise ValueError(
                f"give data={self.name} or data.path, not both (downloads go to data.cache)"
            )
