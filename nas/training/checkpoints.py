"""Saving a training under way, and taking it up again exactly."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save

from nas.files import write_whole
from nas.training.step import Step


def save_checkpoint(step: Step, path: Path, seconds: float) -> None:
    tensors = {str(index): tensor.detach().cpu() for index, tensor in enumerate(step.state())}
    # The generator is dropout's, on a CPU.
    tensors |= {"generator": torch.get_rng_state(), "seconds": torch.tensor(seconds)}
    write_whole(path, save(tensors))


def load_checkpoint(step: Step, path: Path) -> float:
    """Returns the seconds that the training has taken so far."""
    tensors = load_file(path)
    generator, seconds = tensors.pop("generator"), tensors.pop("seconds")
    step.restore([tensors[str(index)] for index in range(len(tensors))])
    torch.set_rng_state(generator)
    return float(seconds)
