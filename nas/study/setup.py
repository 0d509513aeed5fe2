"""What every command that trains settles first: device, data, metric and training length."""

import math
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from nas.config.architectures import named_budget
from nas.config.settings import RecipeSettings, Settings, StudySettings
from nas.config.stored import Config, as_chosen_before, read_config, refuse_changes, to_config
from nas.data.augmentation import Augmentation
from nas.data.dataset import Dataset
from nas.data.recorded import load_for_run
from nas.data.sources import load_dataset
from nas.errors import UserError, some
from nas.files import write_whole
from nas.starts import STARTS
from nas.starts.start import Start
from nas.study.latency import Latencies
from nas.training.job import IMAGENET, SCRATCH, Design, Job
from nas.training.store import Store
from search_spaces import Budget, Task

S = TypeVar("S", bound=Settings)

FEWEST_AUTOMATIC_STEPS = 100
UNBALANCED = 2  # the largest class's size over the smallest one's
SLURM_WORKERS = 4


@dataclass(frozen=True)
class Defaults:
    largest_size: int
    flops_per_pixel: int
    trials: int
    compared_octaves: int


_DEFAULTS = {
    "cpu": Defaults(64, 10_000, trials=40, compared_octaves=1),
    "gpu": Defaults(128, 50_000, trials=100, compared_octaves=3),
}


@dataclass(frozen=True)
class Setup(Generic[S]):
    settings: S
    """With its `auto` values decided."""
    dataset: Dataset
    notes: list[str]
    devices: list[str]
    """One for each worker."""
    start: Start
    latencies: Latencies

    @property
    def run(self) -> Path:
        return Path(self.settings.run)

    @property
    def defaults(self) -> Defaults:
        return _DEFAULTS[_hardware(self.settings.device)]

    @property
    def task(self) -> Task:
        return self.start.task

    @property
    def images(self) -> int:
        """The full training length."""
        return int(self.settings.recipe.images)

    @property
    def budget(self) -> Budget:
        budget = self.settings.budget
        if budget.flops == "auto":
            flops = int(float(f"{self.defaults.flops_per_pixel * self.task.size**2:.1g}"))
            return Budget(flops, budget.params)
        return named_budget(budget, self.task)

    @property
    def augmentation(self) -> Augmentation:
        data = self.settings.data
        return Augmentation(data.flip, data.shift, data.crop, data.vflip, data.rotate, data.jitter)

    @property
    def search_seed(self) -> int:
        return 1000 * self.settings.seed

    def fresh_seeds(self, count: int) -> list[int]:
        """Seeds that nothing was chosen with."""
        return [self.search_seed + 1 + index for index in range(count)]

    def job(self, design: Design, **changes: Any) -> Job:
        """A full-length training on the search's seed, unless `changes` say otherwise."""
        job = Job(
            design.architecture,
            self.dataset.fingerprint,
            self.augmentation,
            self.settings.recipe.without_length(),
            self.images,
            self.search_seed,
            balanced=self.settings.metric == "balanced_accuracy",
            init=IMAGENET if design.architecture.parent else SCRATCH,
            narrowing=design.narrowing,
        )
        return replace(job, **changes)

    def fetch(self, job: Job, file: str | None = None) -> None:
        """Put the weights that a job starts from into the run, so that no worker needs the hub."""
        path = Store(self.run).start(job)
        if job.init == SCRATCH or (path.exists() and not file):
            return
        from nas.network.pretrained import adapted

        scale = self.dataset.preprocessing
        weights = adapted(job.architecture, scale.mean, scale.std, file)
        if not path.exists():
            write_whole(path, weights)
        elif path.read_bytes() != weights:
            raise UserError(f"run={self.run} was started from other weights than {file}")

    def config(self, **facts: Any) -> Config:
        return to_config(self.settings, fingerprint=self.dataset.fingerprint, **facts)

    def data_summary(self) -> dict[str, object]:
        return self.dataset.summary() | {"notes": self.notes}

    def describe_data(self) -> str:
        data, task, counts = self.settings.data, self.task, self.dataset.summary()
        source = data.path or data.hub
        names = f" ({some(list(self.dataset.classes), 3)})" if source else ""
        return (
            f"{source or data.name}, {task.classes} classes{names}, "
            f"{self.dataset.original_size} trained at {task.size} px "
            f"({counts['train']:,} train, {counts['val']:,} val, {counts['test']:,} test)"
        )


def set_up(
    settings: S, name: str, network: str, *, with_budget: bool = True, data_of: Path | None = None
) -> Setup[S]:
    """`name` starts the name of a run that has none. `with_budget` decides the FLOPs too.

    `data_of` is a run whose classes and splits to keep, if that is not the run in the settings.
    """
    if settings.run == "auto":
        settings = replace(settings, run=f"runs/{name}-{datetime.now():%Y%m%d-%H%M%S}")
    settings = replace(settings, run=str(Path(settings.run).expanduser()))
    if stored := read_config(Path(settings.run), settings):
        settings = as_chosen_before(settings, stored)
        # Refused now, because other checks would take the values that followed from them.
        causes: Config = {"init": settings.init}
        if isinstance(flops := settings.budget.flops, int):
            causes["budget"] = stored["budget"] | {"flops": flops}
        refuse_changes(Path(settings.run), stored, stored | causes)

    device = _device(settings)
    start, hardware = STARTS[settings.init], _hardware(device)
    start.check(settings, network)
    if settings.data.size == "auto":
        data = replace(settings.data, size=start.size(network, hardware))
        settings = replace(settings, data=data)
    run, largest = data_of or Path(settings.run), _DEFAULTS[hardware].largest_size
    if earlier := read_config(run, settings):
        dataset, notes = load_for_run(settings.data, largest, run, earlier["data"])
    else:
        dataset, notes = load_dataset(settings.data, largest)
    if settings.init == "pretrained" and (bands := dataset.task.channels) not in (1, 3):
        raise UserError(f"ImageNet weights cannot take {bands} bands; give init=scratch")
    labels = dataset.split("train").labels
    if settings.metric == "auto":
        counts = np.bincount(labels)
        uneven = counts.max() > UNBALANCED * counts.min()
        settings = replace(settings, metric="balanced_accuracy" if uneven else "accuracy")
        if uneven:
            notes = [
                *notes,
                f"classes have {counts.min():,} to {counts.max():,} training images, so networks "
                "are trained for and judged by balanced accuracy; metric=accuracy changes that",
            ]
    settings = replace(
        settings,
        device=device,
        data=replace(settings.data, size=dataset.task.size),
        recipe=_with_lengths(settings, len(labels), start, hardware),
    )
    task = replace(dataset.task, batch_norm=settings.recipe.batch_norm)
    devices, latencies = _worker_devices(settings, task.size), Latencies(Path(settings.run))
    setup = Setup(settings, dataset, notes, devices, start(task, settings.widths), latencies)
    return with_flops(setup, setup.budget.flops) if with_budget else setup


def with_flops(setup: Setup[S], flops: int) -> Setup[S]:
    budget = replace(setup.settings.budget, flops=flops)
    return replace(setup, settings=replace(setup.settings, budget=budget))


def whole_batches(images: float, batch_size: int) -> int:
    return math.ceil(images / batch_size) * batch_size


def _hardware(device: str) -> str:
    return "gpu" if device.startswith("cuda") else "cpu"


def _device(settings: Settings) -> str:
    if isinstance(settings, StudySettings) and settings.launcher.name == "slurm":
        from nas.workers.slurm import check_slurm

        check_slurm(settings.launcher)
        device = "cuda" if settings.launcher.gpus else "cpu"
        if settings.device not in ("auto", device):
            raise UserError("with launcher=slurm, launcher.gpus=0 or 1 chooses, not device=")
        return device

    from nas.training.choice import choose_device

    return choose_device(settings.device, settings.recipe.without_length())


def _worker_devices(settings: Settings, size: int) -> list[str]:
    if not isinstance(settings, StudySettings):
        return [settings.device]
    count = None if settings.workers == "auto" else settings.workers
    if settings.launcher.name == "slurm":
        return [settings.device] * (count or SLURM_WORKERS)

    from nas.training.devices import worker_devices

    return worker_devices(settings.device, size, settings.recipe.batch_size, count)


def _with_lengths(
    settings: Settings, epoch: int, start: type[Start], hardware: str
) -> RecipeSettings:
    recipe, batch_size = settings.recipe, settings.recipe.batch_size
    usual = min(start.most_images[hardware], start.epochs * epoch)
    usual = max(usual, FEWEST_AUTOMATIC_STEPS * batch_size)
    images: float = usual if recipe.images == "auto" else recipe.images
    images = whole_batches(recipe.epochs * epoch if recipe.epochs else images, batch_size)
    return replace(recipe, images=images)
