"""What the pool needs of a way to start workers, and the options of each such way."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol

from annotated_types import Ge


@dataclass(frozen=True)
class LauncherSettings:
    """`launcher.*`. From `partition` on, the resources of each worker's Slurm job."""

    name: Literal["local", "slurm"] = "local"
    cluster: Literal["slurm", "local"] = "slurm"
    """Submitit's executor. `local` tries the set-up out without a cluster."""
    partition: str | None = None
    account: str | None = None
    gpus: Literal[0, 1] = 1
    cpus: Annotated[int, Ge(1)] = 4
    memory_gb: Annotated[int, Ge(1)] = 16
    minutes: Annotated[int, Ge(10)] = 240
    sbatch: dict[str, Any] = field(default_factory=dict)
    """Further options of sbatch, as in `launcher.sbatch.qos=low`."""


class Process(Protocol):
    """A worker that a launcher has started."""

    def is_alive(self) -> bool: ...

    def last_words(self) -> str:
        """How it ended, and on further lines the end of its log."""


class Launcher(Protocol):
    """A way to start and stop workers."""

    devices: list[str]
    """One for each worker."""
    shares_devices: bool
    """Whether workers with the same device name compete for its memory."""
    threads: int
    poll_seconds: float

    def start(self, mailbox: Path) -> Process: ...

    def stop(self, processes: list[Any]) -> None: ...
