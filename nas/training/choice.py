"""Turning the `device` option into a device that works."""

import json
import math
import re
import subprocess
import sys
from dataclasses import asdict, replace
from functools import cache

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

_INSTALL = "https://pytorch.org/get-started/locally/"
_OLDER_GPUS = (
    "pip install --force-reinstall torch torchvision "
    "--index-url https://download.pytorch.org/whl/cu126"
)


def choose_device(name: str, recipe: Recipe) -> str:
    """`auto` is the first of CUDA, MPS and the CPU on which a training step works."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise UserError(f"device={name}: the choices are auto, cpu, cuda, cuda:N and mps")
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "auto" and gpus:
        if problem := _cuda_problem("cuda", recipe):
            _note_once(f"the CPU trains and not the GPU, because {problem}")
        return "cpu" if problem else "cuda"
    if name == "auto":
        return "cpu" if _mps_problem(recipe) else "mps"
    if name.startswith("cuda") and int(name.partition(":")[2] or 0) >= gpus:
        raise UserError(f"device={name}: torch sees {gpus or 'no'} CUDA devices; try device=auto")
    if name.startswith("cuda") and (problem := _cuda_problem(name, recipe)):
        raise UserError(f"device={name}: {problem}")
    if name == "mps" and (problem := _mps_problem(recipe)):
        raise UserError(f"device=mps: {problem}; try device=cpu")
    return name


@cache
def _note_once(note: str) -> None:
    print(f"Note: {note}", file=sys.stderr)


def _cuda_problem(name: str, recipe: Recipe) -> str | None:
    if (failure := failure_in_a_new_process(name, recipe)) is None:
        return None
    problem = f"a training step fails there ({failure})"
    major, minor = torch.cuda.get_device_capability(name)
    built = [
        int(number) for number in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))
    ]
    is_older = 10 * major + minor < min(built, default=0)
    if not is_older and major <= max(built, default=math.inf) / 10:
        return problem
    advice = _OLDER_GPUS if is_older else f"see {_INSTALL}"
    return (
        f"{problem}. The GPU is sm_{major}{minor}, and this torch has kernels for sm_{min(built)} "
        f"to sm_{max(built)}; install one that has its own: {advice}"
    )


@cache
def failure_in_a_new_process(name: str, recipe: Recipe) -> str | None:
    """The error that a step ends with, if any.

    Tried here, it would hold some of the GPU's memory all through a search, and in the exclusive
    compute mode keep every worker out.
    """
    command = [sys.executable, "-m", __name__, name, json.dumps(asdict(recipe))]
    trial = subprocess.run(command, capture_output=True, text=True, check=False)
    if trial.returncode == 0:
        return None
    errors = re.findall(r"^[\w.]+(?:Error|Exception): .*", trial.stderr, re.MULTILINE)
    return errors[-1] if errors else f"exit code {trial.returncode}"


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


if __name__ == "__main__":
    _first_update(torch.device(sys.argv[1]), Recipe(**json.loads(sys.argv[2])))
