"""Resolving what every command that trains has: device, data, start, metric and length."""

import math
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from nas.config.architectures import named_budget
from nas.config.groups import Config
from nas.config.settings import RecipeSettings, SearchSettings, Settings, StudySettings
from nas.data.augmentation import Augmentation
from nas.data.dataset import Dataset
from nas.data.recorded import load_for_run
from nas.data.sources import load_dataset
from nas.errors import UserError, some
from nas.run.config import read_config, to_config, with_values
from nas.run.latency import Latencies
from nas.run.records import DataRecord
from nas.starts import STARTS, Limits, Start
from nas.training.job import IMAGENET, SCRATCH, Design, Job
from nas.training.recipe import Recipe
from nas.workers.launcher import LauncherSettings
from search_spaces import Task

FEWEST_AUTOMATIC_STEPS = 100
UNBALANCED = 2  # the largest class's size over the smallest one's
SLURM_WORKERS = 4


@dataclass(frozen=True)
class Defaults:
    """The automatic values that follow the hardware. Those of a start are its own."""

    largest_size: int
    flops_per_pixel: int
    compared_octaves: int
    step_overhead: float
    """For estimates: the FLOPs that take as long as a training step of a network without any."""


_DEFAULTS = {
    "cpu": Defaults(64, 10_000, compared_octaves=1, step_overhead=6e8),
    "gpu": Defaults(128, 50_000, compared_octaves=3, step_overhead=4e9),
}


@dataclass(frozen=True)
class Workplace:
    """Where a run's trainings take place."""

    devices: list[str]
    """One for each worker."""
    launcher: LauncherSettings | None
    """None trains in the command's own process."""
    checkpoint_seconds: float
    hang_seconds: float


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The settings that all trainings of a run share, with nothing left `auto`."""

    folder: Path
    kind: type[Settings]
    config: Config
    """All options with their decided values, as the run stores them."""
    workplace: Workplace
    hardware: str
    """`cpu` or `gpu`, as far as defaults go."""
    dataset: Dataset
    source: str
    """Where the images come from, as the user named it."""
    notes: list[str]
    start: Start
    weights: str | None
    """The file that stands in for the download of the start's weights."""
    augmentation: Augmentation
    recipe: Recipe
    images: int
    """The full length of a training."""
    metric: str
    seed: int
    limits: Limits
    latencies: Latencies

    @property
    def task(self) -> Task:
        return self.start.task

    @property
    def defaults(self) -> Defaults:
        return _DEFAULTS[self.hardware]

    @property
    def search_seed(self) -> int:
        return 1000 * self.seed

    def fresh_seeds(self, count: int) -> list[int]:
        """Seeds that nothing was chosen with."""
        return [self.search_seed + 1 + index for index in range(count)]

    def job(self, design: Design, **changes: Any) -> Job:
        """A full-length training on the search's seed, unless `changes` say otherwise."""
        job = Job(
            design.architecture,
            self.dataset.fingerprint,
            self.augmentation,
            self.recipe,
            self.images,
            self.search_seed,
            balanced=self.metric == "balanced_accuracy",
            init=IMAGENET if design.architecture.parent else SCRATCH,
            narrowing=design.narrowing,
        )
        return replace(job, **changes)

    def recording(self, **values: Any) -> Self:
        """With more for the config: a command's own decisions, or facts that must not change."""
        return replace(self, config=with_values(self.config, **values))

    @property
    def undecided(self) -> list[str]:
        """The options of the augmentation that the search has still to choose."""
        return [name for name in vars(self.augmentation) if self.config["data"][name] == "auto"]

    def with_augmentation(self, augmentation: Augmentation) -> Self:
        return replace(self, augmentation=augmentation).recording(data=vars(augmentation))

    def with_flops(self, default: int | None = None) -> Self:
        """With a limit on FLOPs: the given one, or else `default`, or else by the images' size."""
        by_size = int(float(f"{self.defaults.flops_per_pixel * self.task.size**2:.1g}"))
        flops = self.limits.flops or default or by_size
        limited = replace(self, limits=replace(self.limits, flops=flops))
        return limited.recording(budget={"flops": flops})

    def data_record(self) -> DataRecord:
        summary: dict[str, Any] = self.dataset.summary()
        return DataRecord(**summary, notes=self.notes)

    def describe_data(self) -> str:
        data, is_users = self.data_record(), self.source != self.config["data"]["name"]
        names = f" ({some(data.classes, 3)})" if is_users else ""
        return (
            f"{self.source}, {len(data.classes)} classes{names}, "
            f"{self.dataset.original_size} trained at {data.size} px "
            f"({data.train:,} train, {data.val:,} val, {data.test:,} test)"
        )


def set_up(
    settings: Settings, network: str, size: int | None = None, resolution: float = 1
) -> Setup:
    """Read the images and decide. `network` is the family, or `timm:NAME`, that will be trained.

    `size` is that network's own, if it has one. `resolution` is the share of the images' side that
    it usually sees. Call with `located` settings.
    """
    folder, device, start_kind = Path(settings.run), _device(settings), STARTS[settings.init]
    hardware = "gpu" if device.startswith("cuda") else "cpu"
    data, is_search = settings.data, isinstance(settings, SearchSettings)
    if data.size == "auto" and (side := size or start_kind.size(network, hardware)) != "auto":
        data = replace(data, size=round(side / resolution))
    if data.top_up == "auto":  # only a search chooses enough by validation to need more of it
        data = replace(data, top_up=is_search)
    start_kind.check(replace(settings, data=data), network)
    largest = _DEFAULTS[hardware].largest_size
    if stored := read_config(folder, type(settings)):
        dataset, notes = load_for_run(data, largest, folder, stored["data"])
    else:
        dataset, notes = load_dataset(data, largest)

    start = start_kind(
        replace(dataset.task, batch_norm=settings.recipe.batch_norm), settings.widths
    )
    labels = dataset.split("train").labels
    metric, metric_notes = _metric(settings, np.bincount(labels))
    usual_images = min(start.most_images[hardware], start.epochs * len(labels))
    images = full_length(settings.recipe, len(labels), usual_images)
    budget, latencies = settings.budget, Latencies(folder)
    flops = None if budget.flops == "auto" else named_budget(budget, start.task).flops
    is_tried_out = is_search and data.name == "folder"
    given = {o.name: v for o in fields(Augmentation) if (v := getattr(data, o.name)) != "auto"}
    default = start.guessed_augmentation if is_tried_out else start.usual_augmentation
    setup = Setup(
        folder=folder,
        kind=type(settings),
        config=to_config(settings, dataset.fingerprint),
        workplace=_workplace(settings, device, start.task.size),
        hardware=hardware,
        dataset=dataset,
        source=data.path or data.hub or data.name,
        notes=[*notes, *metric_notes],
        start=start,
        weights=settings.weights,
        augmentation=replace(default, **given),
        recipe=settings.recipe.without_length(),
        images=images,
        metric=metric,
        seed=settings.seed,
        limits=Limits(flops, budget.params, getattr(budget, "latency_ms", None), latencies.of),
        latencies=latencies,
    )
    if not is_tried_out:
        setup = setup.with_augmentation(setup.augmentation)
    chosen = {
        "data": {"size": start.task.size, "top_up": data.top_up},
        "recipe": {"images": images},
    }
    return setup.recording(device=device, metric=metric, **chosen)


def full_length(recipe: RecipeSettings, epoch: int, usual: int) -> int:
    """The images that a training sees. `epoch` is the size of the training split."""
    if recipe.epochs:
        return whole_batches(recipe.epochs * epoch, recipe.batch_size)
    if recipe.images == "auto":
        usual = max(usual, FEWEST_AUTOMATIC_STEPS * recipe.batch_size)
        return whole_batches(usual, recipe.batch_size)
    return whole_batches(recipe.images, recipe.batch_size)


def whole_batches(images: float, batch_size: int) -> int:
    return math.ceil(images / batch_size) * batch_size


def _metric(settings: Settings, counts: np.ndarray) -> tuple[str, list[str]]:
    """The metric for classes of these sizes, and a note if that needs explaining."""
    if settings.metric != "auto":
        return settings.metric, []
    if counts.max() <= UNBALANCED * counts.min():
        return "accuracy", []
    return "balanced_accuracy", [
        f"classes have {counts.min():,} to {counts.max():,} training images, so networks "
        "are trained for and judged by balanced accuracy; metric=accuracy changes that"
    ]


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


def _workplace(settings: Settings, device: str, size: int) -> Workplace:
    from nas.training.devices import worker_devices

    checkpoint_seconds = 60 * settings.checkpoint_minutes
    if not isinstance(settings, StudySettings):
        return Workplace([device], None, checkpoint_seconds, math.inf)
    count = None if settings.workers == "auto" else settings.workers
    if settings.launcher.name == "slurm":
        devices = [device] * (count or SLURM_WORKERS)
    else:
        devices = worker_devices(device, size, settings.recipe.batch_size, count)
    return Workplace(devices, settings.launcher, checkpoint_seconds, 60 * settings.hang_minutes)
