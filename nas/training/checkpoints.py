"""Saving a training under way, and taking it up again exactly."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save

from nas.files import write_whole
from nas.training.step import Step

_RANDOM = "random"  # dropout's generator, on a CPU


def save_checkpoint(step: Step, path: Path) -> None:
    tensors = {str(index): tensor.detach().cpu() for index, tensor in enumerate(step.state())}
    write_whole(path, save(tensors | {_RANDOM: torch.get_rng_state()}))


def load_checkpoint(step: Step, path: Path) -> None:
    tensors = load_file(path)
    random = tensors.pop(_RANDOM)
    step.restore([tensors[str(index)] for index in range(len(tensors))])
    torch.set_rng_state(random)
