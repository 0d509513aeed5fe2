"""Settings with every `auto` decided, checked against the data and the space."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from nas.config.settings import Settings
from nas.data.dataset import Dataset
from nas.data.sources import load_dataset
from nas.errors import UserError
from nas.results.run_folder import stored_config
from nas.study.candidates import OCTAVES, Candidates
from nas.study.rungs import Rungs
from nas.training.job import Job
from nas.training.recipe import Augmentation
from search_spaces import Architecture, Budget, Space, cost, reference
from search_spaces.budget import format_amount

MOST_AUTOMATIC_EPOCHS = 50
FEWEST_AUTOMATIC_STEPS = 100
TRIALS_PER_WORKER = 4  # with fewer, most trials are drawn before the sampler has seen a result
SHORT_RUNGS = [0.25]


@dataclass(frozen=True)
class _Defaults:
    largest_size: int
    flops_per_pixel: int
    images: int
    trials: int
    compared_octaves: int


_SMALL_MACHINE = _Defaults(64, 10_000, images=40_000, trials=40, compared_octaves=1)
_GPU = _Defaults(128, 50_000, images=500_000, trials=100, compared_octaves=3)


@dataclass(frozen=True)
class Plan:
    settings: Settings
    space: Space
    dataset: Dataset
    notes: list[str]
    run: Path
    device: str
    workers: int
    budget: Budget
    compared: list[Budget]
    trials: int | None
    images: int
    """The full training length."""

    @staticmethod
    def make(settings: Settings) -> Plan:
        try:
            space = Space.from_dict(settings.space)
        except ValueError as error:
            raise UserError(str(error)) from None

        if settings.run != "auto" and (stored := stored_config(Path(settings.run).expanduser())):
            settings = _as_chosen_before(settings, stored)

        from nas.training.choice import choose_device
        from nas.training.devices import automatic_workers

        device = choose_device(settings.device, settings.recipe.without_length())
        defaults = _GPU if device.startswith("cuda") else _SMALL_MACHINE
        dataset, notes = load_dataset(settings.data, defaults.largest_size)
        budget = Budget(_flops(settings.budget.flops, dataset, defaults), settings.budget.params)
        Candidates(space, dataset.task, budget).check_reachable()

        workers = settings.workers
        if workers == "auto":
            workers = automatic_workers(device, dataset.task.size)
        trials = settings.search.trials
        if trials == "auto":
            enough = max(defaults.trials, TRIALS_PER_WORKER * workers)
            trials = None if settings.search.minutes else enough
        run = settings.run
        if run == "auto":
            run = f"runs/{space.family.name}-{datetime.now():%Y%m%d-%H%M%S}"
        return Plan(
            settings,
            space,
            dataset,
            notes,
            Path(run).expanduser(),
            device,
            workers,
            budget,
            compared=_compared(settings, budget, defaults),
            trials=trials,
            images=_images(settings, dataset, defaults),
        )

    @cached_property
    def rungs(self) -> Rungs:
        search, batch = self.settings.search, self.settings.recipe.batch_size
        short = {_whole_batches(share * self.images, batch) for share in self._short_rungs}
        lengths = [*sorted(length for length in short if length < self.images), self.images]
        tops = [self.budget.flops / 2**octave for octave in range(OCTAVES)]
        # The best within a compared budget is one of these bands' leaders.
        edges = sorted({*tops, *(budget.flops for budget in self.compared)}, reverse=True)
        return Rungs(lengths, search.keep, list(zip([*edges[1:], 0], edges, strict=True)))

    @property
    def _short_rungs(self) -> list[float]:
        search = self.settings.search
        if search.rungs != "auto":
            return search.rungs
        # These two learn from complete trials only, and rungs would leave them next to none.
        return [] if search.sampler in ("gp", "nsga2") else SHORT_RUNGS

    @property
    def typical_flops(self) -> float:
        """The mean of costs that are spread evenly over the octaves below the budget."""
        return self.budget.flops * (1 - 2**-OCTAVES) / math.log(2**OCTAVES)

    @property
    def search_seed(self) -> int:
        return 1000 * self.settings.seed

    @property
    def comparison_seeds(self) -> list[int]:
        """Seeds that no search trains with."""
        return [self.search_seed + 1 + index for index in range(self.settings.compare.seeds)]

    def job(self, architecture: Architecture, **changes: Any) -> Job:
        """A full-length training on the search's seed, unless `changes` say otherwise."""
        data, recipe = self.settings.data, self.settings.recipe.without_length()
        job = Job(
            architecture,
            self.dataset.fingerprint,
            Augmentation(data.flip, data.shift),
            recipe,
            self.images,
            self.search_seed,
        )
        return replace(job, **changes)

    def resolved_config(self) -> dict[str, Any]:
        config = asdict(self.settings)
        config |= {"run": str(self.run), "device": self.device, "workers": self.workers}
        config["budget"] = asdict(self.budget)
        config["search"] |= {"trials": self.trials, "rungs": list(self._short_rungs)}
        config["compare"]["budgets"] = [budget.flops for budget in self.compared]
        config["data"] |= {"size": self.dataset.task.size, "fingerprint": self.dataset.fingerprint}
        config["recipe"]["images"] = self.images
        return config


def _as_chosen_before(settings: Settings, stored: dict[str, Any]) -> Settings:
    """A run that continues keeps its automatic values, whatever this machine would choose."""
    sections = {}
    for name in ("budget", "search", "compare", "data", "recipe"):
        section = getattr(settings, name)
        automatic = [option for option, value in vars(section).items() if value == "auto"]
        # A null follows from another option (no trial count, given minutes), so it is not kept.
        chosen = {o: stored[name][o] for o in automatic if stored[name][o] is not None}
        sections[name] = replace(section, **chosen)
    return replace(settings, **sections)


def _flops(flops: int | str, dataset: Dataset, defaults: _Defaults) -> int:
    if isinstance(flops, int):
        return flops
    if flops == "auto":
        return int(float(f"{defaults.flops_per_pixel * dataset.task.size**2:.1g}"))
    return cost(reference(flops, **asdict(dataset.task))).flops


def _images(settings: Settings, dataset: Dataset, defaults: _Defaults) -> int:
    recipe, epoch = settings.recipe, len(dataset.split("train").labels)
    if recipe.epochs is not None:
        images = recipe.epochs * epoch
    elif recipe.images == "auto":
        images = min(defaults.images, MOST_AUTOMATIC_EPOCHS * epoch)
        images = max(images, FEWEST_AUTOMATIC_STEPS * recipe.batch_size)
    else:
        images = recipe.images
    return _whole_batches(images, recipe.batch_size)


def _whole_batches(images: float, batch_size: int) -> int:
    return math.ceil(images / batch_size) * batch_size


def _compared(settings: Settings, budget: Budget, defaults: _Defaults) -> list[Budget]:
    amounts = settings.compare.budgets
    if amounts == "auto":
        amounts = [budget.flops // 2**octave for octave in range(defaults.compared_octaves)]
    lowest = budget.flops / 2**OCTAVES
    for amount in amounts:
        if not lowest <= amount <= budget.flops:
            raise UserError(
                f"compare.budgets has {format_amount(amount)}, outside the searched range of "
                f"{format_amount(lowest)} to {format_amount(budget.flops)} FLOPs"
            )
    return [replace(budget, flops=f) for f in sorted({budget.flops, *amounts}, reverse=True)]
