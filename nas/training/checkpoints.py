"""Saving a training under way, and taking it up again exactly."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from nas.files import write_whole
from nas.training.step import State
from search_spaces import AnyArchitecture, Architecture


@dataclass
class Checkpoint:
    """A training between two steps."""

    architecture: AnyArchitecture
    """As far as it has been narrowed."""
    state: State
    seconds: float
    stops_made: int
    origins: list[str]
    latency_rates: list[float]
    val_curve: list[tuple[int, float]] = field(default_factory=list)

    def write(self, path: Path) -> None:
        tensors = {
            f"{kind}/{name}": tensor
            for kind, members in self.state.items()
            for name, tensor in members.items()
        }
        facts = {name: value for name, value in vars(self).items() if name in _FACTS}
        about = {"architecture": self.architecture.to_json(), "facts": json.dumps(facts)}
        write_whole(path, save(standalone(tensors), about))

    @staticmethod
    def read(path: Path) -> Checkpoint | None:
        """None if there is none, or only one that is not of this form."""
        if not path.exists():
            return None
        with safe_open(path, "pt") as file:
            about = file.metadata()
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if not about:
            return None
        state: State = {}
        for key, tensor in tensors.items():
            kind, _, name = key.partition("/")
            state.setdefault(kind, {})[name] = tensor
        architecture = Architecture.from_json(about["architecture"])
        return Checkpoint(architecture, state, **json.loads(about["facts"]))


_FACTS = "seconds", "stops_made", "origins", "latency_rates", "val_curve"


def standalone(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Copies that can be saved, since training leaves tensors as strided views of one buffer."""
    return {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
