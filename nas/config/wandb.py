"""The `wandb.*` options."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class WandbSettings:
    """Where a run is shown in Weights & Biases."""

    project: str | None = None
    """Without one, nothing is recorded and nothing leaves the machine."""
    entity: str | None = None
    mode: Literal["online", "offline"] = "online"
