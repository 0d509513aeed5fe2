"""Turning the `device` option into a device that works."""

import re
from dataclasses import replace

import numpy as np
import torch

from nas.data.augmentation import Augmentation
from nas.data.batches import Split
from nas.data.dataset import Images
from nas.data.preprocessing import Preprocessing
from nas.errors import UserError
from nas.training.initialization import initialized
from nas.training.job import Job
from nas.training.recipe import Recipe
from nas.training.step import Step
from search_spaces import reference


def choose_device(name: str, recipe: Recipe) -> str:
    """`auto` is CUDA, then MPS if a training step works there, then the CPU."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise UserError(f"device={name}: the choices are auto, cpu, cuda, cuda:N and mps")
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "auto":
        return "cuda" if gpus else "cpu" if _mps_problem(recipe) else "mps"
    if name.startswith("cuda") and int(name.partition(":")[2] or 0) >= gpus:
        raise UserError(f"device={name}: torch sees {gpus or 'no'} CUDA devices; try device=auto")
    if name == "mps" and (problem := _mps_problem(recipe)):
        raise UserError(f"device=mps: {problem}; try device=cpu")
    return name


def _mps_problem(recipe: Recipe) -> str | None:
    if not torch.backends.mps.is_available():
        return "torch sees no MPS device"
    return step_problem(torch.device("mps"), recipe)


def step_problem(device: torch.device, recipe: Recipe) -> str | None:
    """What is wrong with an fp32 training step on the device, or None if it equals the CPU's."""
    expected = _first_update(torch.device("cpu"), recipe)
    try:
        found = _first_update(device, recipe)
    except (RuntimeError, TypeError) as error:
        return f"a training step fails there ({str(error).splitlines()[0]})"
    agrees = (found - expected).norm() <= 0.1 * expected.norm()
    return None if agrees else "a training step gives wrong gradients there"


def _first_update(device: torch.device, recipe: Recipe) -> torch.Tensor:
    pixels = np.random.default_rng(0).integers(256, size=(32, 28, 28, 1), dtype=np.uint8)
    rows = np.arange(len(pixels))
    images = Split(Images(pixels, rows, rows % 4), Preprocessing(28, [0.5], [0.3]), device)
    architecture = reference("inception_v3", size=28, channels=1, classes=4, width=0.05)
    recipe = replace(recipe, dropout=0)  # each device has random numbers of its own
    job = Job(architecture, "", Augmentation(True, 0.1), recipe, images=1, seed=0)
    torch.default_generator.manual_seed(0)
    network = initialized(architecture, "linear")  # from a random start, rounding errors grow
    torch.nn.init.normal_(network.head.weight, std=0.1)
    first_kernel = next(network.to(device).parameters())  # its gradient passes through all layers
    before = first_kernel.detach().clone()
    Step(network, job, images, torch.float32)()
    return (first_kernel.detach() - before).cpu()
