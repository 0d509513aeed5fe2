"""What every command that trains settles first: device, data, metric and training length."""

import math
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from nas.config.architectures import named_budget
from nas.config.settings import RecipeSettings, Settings, StartSettings, StudySettings
from nas.config.stored import Config, as_chosen_before, read_config, refuse_changes, to_config
from nas.data.augmentation import Augmentation
from nas.data.dataset import Dataset
from nas.data.sources import load_dataset
from nas.errors import UserError, some
from nas.training.job import IMAGENET, SCRATCH, Job
from search_spaces import AnyArchitecture, Budget, Task
from search_spaces.assembly import uncut
from search_spaces.families.dense import SMALLEST_UNPADDED
from search_spaces.knobs import PRETRAINED

S = TypeVar("S", bound=Settings)

MOST_AUTOMATIC_EPOCHS = 50
FINE_TUNING_EPOCHS = 3
# A parent is trained only once, so it can take this many times as long, at a rate as much lower.
PARENT_LENGTHS = 2
FEWEST_AUTOMATIC_STEPS = 100
UNBALANCED = 2  # the largest class's size over the smallest one's
SLURM_WORKERS = 4


@dataclass(frozen=True)
class Defaults:
    largest_size: int
    flops_per_pixel: int
    images: int
    trials: int
    compared_octaves: int
    pretrained_size: int


_SMALL_MACHINE = Defaults(
    64, 10_000, images=40_000, trials=40, compared_octaves=1, pretrained_size=107
)
_GPU = Defaults(128, 50_000, images=500_000, trials=100, compared_octaves=3, pretrained_size=299)


@dataclass(frozen=True)
class Setup(Generic[S]):
    settings: S
    """With its `auto` values decided."""
    dataset: Dataset
    notes: list[str]
    devices: list[str]
    """One for each worker."""

    @property
    def run(self) -> Path:
        return Path(self.settings.run)

    @property
    def defaults(self) -> Defaults:
        return _defaults(self.settings.device)

    @property
    def task(self) -> Task:
        batch_norm, pretrained = self.settings.recipe.batch_norm, _is_pretrained(self.settings)
        return replace(self.dataset.task, batch_norm=batch_norm, pretrained=pretrained)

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
        return Augmentation(data.flip, data.shift, data.crop)

    @property
    def search_seed(self) -> int:
        return 1000 * self.settings.seed

    def fresh_seeds(self, count: int) -> list[int]:
        """Seeds that nothing was chosen with."""
        return [self.search_seed + 1 + index for index in range(count)]

    def job(self, architecture: AnyArchitecture, **changes: Any) -> Job:
        """A full-length training on the search's seed, unless `changes` say otherwise."""
        init = self.parent_job(architecture).key if architecture.parent else SCRATCH
        return replace(self._job(architecture), init=init, **changes)

    def final_job(self, architecture: AnyArchitecture, images: int, *, keep_weights: bool) -> Job:
        """The training of a network that will be tested.

        An uncut Inception network is trained as its parent is: a second round would only harm it.
        """
        if architecture.parent in PRETRAINED and architecture == uncut(architecture):
            return self.direct_job(architecture, images, keep_weights=keep_weights)
        return self.job(architecture, images=images, keep_weights=keep_weights)

    def direct_job(self, architecture: AnyArchitecture, images: int, *, keep_weights: bool) -> Job:
        """One fine-tuning of an uncut network, straight from ImageNet."""
        parent = self.parent_job(architecture)
        return replace(parent, images=max(images, parent.images), keep_weights=keep_weights)

    def parent_job(self, architecture: AnyArchitecture) -> Job:
        """The fine-tuning of the whole network, which all that are cut from it start from."""
        job = self._job(uncut(architecture)).at_rate(1 / PARENT_LENGTHS)
        recipe, images = replace(job.recipe, distill=0.0), int(self.settings.recipe.parent_images)
        return replace(job, recipe=recipe, images=images, init=IMAGENET, keep_weights=True)

    def _job(self, architecture: AnyArchitecture) -> Job:
        return Job(
            architecture,
            self.dataset.fingerprint,
            self.augmentation,
            self.settings.recipe.without_length(),
            self.images,
            self.search_seed,
            balanced=self.settings.metric == "balanced_accuracy",
        )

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


def set_up(settings: S, name: str, *, with_budget: bool = True) -> Setup[S]:
    """`name` starts the name of a run that has none. `with_budget` decides the FLOPs too."""
    if settings.run == "auto":
        settings = replace(settings, run=f"runs/{name}-{datetime.now():%Y%m%d-%H%M%S}")
    settings = replace(settings, run=str(Path(settings.run).expanduser()))
    if stored := read_config(Path(settings.run), settings):
        settings = as_chosen_before(settings, stored)
        # Refused now, because other checks would take the values that followed from them.
        causes: Config = {"init": settings.init} if isinstance(settings, StartSettings) else {}
        if isinstance(flops := settings.budget.flops, int):
            causes["budget"] = stored["budget"] | {"flops": flops}
        refuse_changes(Path(settings.run), stored, stored | causes)

    device = _device(settings)
    settings = _checked_start(settings, _defaults(device))
    dataset, notes = load_dataset(settings.data, _defaults(device).largest_size)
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
        recipe=_with_lengths(settings, len(labels), _defaults(device)),
    )
    setup = Setup(settings, dataset, notes, _worker_devices(settings, dataset.task.size))
    return with_flops(setup, setup.budget.flops) if with_budget else setup


def with_flops(setup: Setup[S], flops: int) -> Setup[S]:
    budget = replace(setup.settings.budget, flops=flops)
    return replace(setup, settings=replace(setup.settings, budget=budget))


def whole_batches(images: float, batch_size: int) -> int:
    return math.ceil(images / batch_size) * batch_size


def _is_pretrained(settings: Settings) -> bool:
    return isinstance(settings, StartSettings) and settings.init == "pretrained"


def _checked_start(settings: S, defaults: Defaults) -> S:
    if not _is_pretrained(settings):
        if isinstance(settings, StartSettings) and settings.weights:
            raise UserError("weights= needs init=pretrained")
        if settings.recipe.needs_parent:
            raise UserError(
                "each of recipe=finetune, recipe.freeze_norm, recipe.distill and "
                "recipe.parent_images needs init=pretrained"
            )
        return settings
    size = defaults.pretrained_size if settings.data.size == "auto" else settings.data.size
    if size < SMALLEST_UNPADDED:
        raise UserError(f"init=pretrained needs a data.size of {SMALLEST_UNPADDED} or more")
    if not settings.recipe.batch_norm:
        raise UserError("init=pretrained cannot do without batch normalization")
    return replace(settings, data=replace(settings.data, size=size))


def _defaults(device: str) -> Defaults:
    return _GPU if device.startswith("cuda") else _SMALL_MACHINE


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


def _with_lengths(settings: Settings, epoch: int, defaults: Defaults) -> RecipeSettings:
    recipe, batch_size = settings.recipe, settings.recipe.batch_size
    epochs = FINE_TUNING_EPOCHS if _is_pretrained(settings) else MOST_AUTOMATIC_EPOCHS
    usual = max(min(defaults.images, epochs * epoch), FEWEST_AUTOMATIC_STEPS * batch_size)
    images: float = usual if recipe.images == "auto" else recipe.images
    images = whole_batches(recipe.epochs * epoch if recipe.epochs else images, batch_size)
    parent = recipe.parent_images
    if _is_pretrained(settings) and parent == "auto":
        # A parent is dear, and gains nothing from a longer training of what is cut from it.
        parent = PARENT_LENGTHS * min(images, whole_batches(usual, batch_size))
    return replace(recipe, images=images, parent_images=parent)
