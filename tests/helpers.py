import json
import math
import os
import random
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from hypothesis import strategies

from nas.config.compose import read_settings
from nas.config.files import choices
from nas.config.settings import SearchSettings
from nas.data.batches import Split
from nas.data.dataset import Images
from nas.data.preprocessing import Preprocessing
from nas.run.config import located
from nas.study.plan import plan_search
from nas.training.initialization import initialized
from nas.training.job import DIVERGED, Narrowed, Outcome
from nas.training.trainer import _weights
from search_spaces import Budget, Space, Task, cost
from search_spaces.channels import Channels, Removal
from search_spaces.families import FAMILIES as FAMILIES

PROJECT = Path(__file__).parents[1]
CPU = torch.device("cpu")
DENSE = [name for name in FAMILIES if name.startswith(("inception_v", "inception_resnet"))]


def settings_for(*arguments):
    usual = "+space=inception_v3", "init=scratch"
    return read_settings(SearchSettings, [*usual, *map(str, arguments)])


def plan_for(*arguments):
    return plan_search(located(settings_for(*arguments), "test"))


def space_for(*arguments):
    return Space.from_dict(settings_for(*arguments).space)


SPACES = {n: space_for(f"space={n}", "space.stem.stride=[1,2,4,8]") for n in choices("space")}
EVERY_KNOB = space_for(
    "space=inception",
    "space.stem.stride=[1,2,4,8]",
    "space.stages.depth=[1,2]",
    "space.stem.form=[published,conv_pool]",
    "space.stages.naive=[false,true]",
    *(f"space.{part}.separable=[false,true]" for part in ("stem", "stages", "reductions")),
    "space.stages.factorization=[5x5,3x3,3x3_linear,one_3x3,asymmetric]",
    "space.reductions.order=[parallel,pool_first,conv_first]",
)
RECIPES = {
    name: replace(settings_for(f"recipe={name}").recipe.without_length(), batch_size=16)
    for name in choices("recipe")
}


@strategies.composite
def architectures(draw, sizes=(8, 13, 28, 32), widths=(0.02, 0.06, 0.12), space=EVERY_KNOB):
    generator = random.Random(draw(strategies.integers(0, 10**6)))
    shape = generator.choice(sizes), generator.choice((1, 3)), generator.choice((2, 10))
    task = Task(*shape, batch_norm=generator.random() > 0.15)
    return space.architecture(space.draw(generator), task, generator.choice(widths))


def randomize_norms(model):
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.5, 1.5)
            torch.nn.init.normal_(module.bias, std=0.2)
            torch.nn.init.normal_(module.running_mean, std=0.2)
            torch.nn.init.uniform_(module.running_var, 0.5, 1.5)


def noise(size, channels, device=CPU, count=10, streams=False):
    """Every other image of a file. Normalization leaves their values as they are."""
    pixels = np.random.default_rng(0).integers(256, size=(2 * count, size, size, channels))
    images = Images(pixels.astype(np.uint8), 2 * np.arange(count), np.arange(count) % 2)
    preprocessing = Preprocessing(size, [0] * channels, [1 / 255] * channels)
    return Split(images, preprocessing, device, streams=streams)


def command_line(name, *arguments, python=()):
    return [sys.executable, *python, "-m", f"nas.{name}", *map(str, arguments)]


# Each command keeps to one core, as the tests themselves do.
ENVIRONMENT = {"PYTHONPATH": str(PROJECT), "OMP_NUM_THREADS": "1", "LOKY_MAX_CPU_COUNT": "1"}


def command(name, *arguments, python=(), status=0, **options):
    line = command_line(name, *arguments, python=python)
    result = subprocess.run(
        line, capture_output=True, text=True, env=os.environ | ENVIRONMENT, timeout=600, **options
    )
    assert result.returncode == status, result.stderr
    return result


def results_of(run):
    return json.loads((run / "results.json").read_bytes())


def narrowed_at_random(job):
    """A tree just within the job's limits, and the origins of its layers."""
    channels, luck = Channels(job.architecture), random.Random(job.key)
    groups = [(g, luck.uniform(0.8, 1.2)) for g in channels.groups if g[0] not in channels.fixed]
    budget = Budget(job.narrowing.flops, job.narrowing.params)

    def at(share):
        removed = {c for group, own in groups for c in group[math.ceil(share * own * len(group)) :]}
        return channels.without(Removal(removed))

    low, high = 0, 1.25
    for _ in range(10):
        middle = (low + high) / 2
        low, high = (middle, high) if budget.allows(cost(at(middle)[0])) else (low, middle)
    tree, origins = at(low)
    return tree, [origin.path for origin in origins]


class Pretend:
    """Workers that make scores up instead of training."""

    hardware = "pretended workers"

    def __init__(self, count=2, fails=lambda job: False, stop_after=None, failure=DIVERGED):
        self.count, self.fails, self.stop_after, self.failure = count, fails, stop_after, failure
        self.jobs, self._ended = [], []

    def serving(self):
        """Within this context, they are the workers of any run."""

        def open_workers(setup, store):
            self.store, self.tests = store, setup.dataset.summary()["test"]
            return nullcontext(self)

        return patch("nas.run.run.open_workers", open_workers)

    def images_per_second(self, job):
        return 1e6

    def start(self, job):
        if len(self.jobs) == self.stop_after:
            raise KeyboardInterrupt
        self.jobs.append(job)
        luck = random.Random(job.key)
        architecture, narrowed = job.architecture, None
        if job.narrowing:
            architecture, origins = narrowed_at_random(job)
            narrowed = Narrowed(architecture.fingerprint, origins, job.images)
            self.store.put_architecture(architecture)
        score = 0.03 * math.log(cost(architecture).flops * job.images) + luck.gauss(0, 0.01)
        hits = "".join(str(int(luck.random() < score)) for _ in range(self.tests * job.test))
        outcome = Outcome(
            0.01, None, score, 1 - score, hits, curve=[2.0, 1 - score], narrowed=narrowed
        )
        if self.fails(job):
            outcome = Outcome(0.01, self.failure)
        if outcome.failure in (None, DIVERGED):
            torch.manual_seed(job.seed)
            keep = job.keep_weights and not outcome.failure
            self.store.put(
                job, outcome, _weights(initialized(architecture, "random")) if keep else None
            )
        self._ended.append((job, outcome))

    def wait(self, seconds, pulse):
        return [self._ended.pop(0)]
