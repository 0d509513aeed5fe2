"""The `data.*` options."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Le


@dataclass(frozen=True)
class DataSettings:
    name: Literal["fashion_subset", "fashion_mnist", "cifar10", "cifar100", "folder"]
    path: str | None
    size: Literal["auto"] | Annotated[int, Ge(8), Le(1024)]
    flip: bool
    shift: Annotated[float, Ge(0), Le(0.5)]
    split_seed: Annotated[int, Ge(0)]
    cache: str
