"""What a worker is asked for, and what it answers."""

import hashlib
import json
from bisect import bisect
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple, Self

from nas.data.augmentation import Augmentation
from nas.training.narrowing.schedule import Narrowing, stops
from nas.training.recipe import Recipe
from search_spaces import AnyArchitecture, Architecture, cost

# Keyed even at their defaults. Any other field is keyed only once it is set, so that adding one
# leaves the keys of stored trainings as they are.
_ALWAYS_KEYED = {"adam_rate", "flip", "shift"}
SCRATCH, IMAGENET = "scratch", "imagenet"
DIVERGED = "the loss diverged"


@dataclass(frozen=True)
class Design:
    """A network to train: the architecture that it starts as, and what that is narrowed to."""

    architecture: AnyArchitecture
    narrowing: Narrowing | None = None

    @cached_property
    def key(self) -> str:
        """Without narrowing, the architecture's fingerprint."""
        fingerprint = self.architecture.fingerprint
        return _digest([fingerprint, _keyed(self.narrowing)]) if self.narrowing else fingerprint

    @cached_property
    def flops(self) -> int:
        """The most that the trained network can cost."""
        start = cost(self.architecture).flops
        return min(self.narrowing.flops or start, start) if self.narrowing else start

    def mean_flops(self, share: float = 1) -> float:
        """What it costs on average, over this first share of its training."""
        return fmean(self._flops_by_percent[: max(1, round(100 * share))])

    @cached_property
    def _flops_by_percent(self) -> list[float]:
        start = cost(self.architecture).flops
        flops = [float(start)] * 100
        if self.flops < start:
            for stop in stops(Narrowing("even", self.flops), {"flops": start}, len(flops)):
                flops[stop.step :] = [stop.limits["flops"]] * (len(flops) - stop.step)
        return flops


@dataclass(frozen=True)
class Job:
    """One training to be done. Equal jobs have equal outcomes, and so are stored by `key`."""

    architecture: AnyArchitecture
    data: str
    """The data set's fingerprint."""
    augmentation: Augmentation
    recipe: Recipe
    images: int
    """The length of the training, in images seen."""
    seed: int
    test: bool = False
    """Whether the finished network is also run on the test split."""
    keep_weights: bool = False
    balanced: bool = False
    """Whether every class counts the same, in the loss and in the scores."""
    init: str = SCRATCH
    """Or `IMAGENET`."""
    narrowing: Narrowing | None = None
    """With it, `architecture` is only what the training starts from."""
    watch_validation: bool = False
    """Whether it is also validated along the way, which changes nothing in the network."""

    @cached_property
    def design(self) -> Design:
        return Design(self.architecture, self.narrowing)

    @property
    def steps(self) -> int:
        return -(-self.images // self.recipe.batch_size)

    def stops_within(self, share: float) -> int:
        """About how often it is narrowed in this first share of its steps."""
        return bisect(self._stop_steps, share * self.steps)

    @cached_property
    def _stop_steps(self) -> list[int]:
        if self.narrowing is None:
            return []
        start, end = cost(self.architecture).flops, Narrowing("even", self.design.flops)
        return [stop.step for stop in stops(end, {"flops": start}, self.steps)]

    @property
    def offshoots(self) -> list[Self]:
        """The jobs that leave this one at its narrowing's exits. Run after it, they are short."""
        offshoots = self.narrowing.offshoots if self.narrowing else []
        return [replace(self, narrowing=offshoot) for offshoot in offshoots]

    @property
    def identity(self) -> dict[str, Any]:
        """Everything that the outcome depends on."""
        later = {"balanced": self.balanced, "narrowing": self.narrowing and _keyed(self.narrowing)}
        return {
            "fingerprint": self.architecture.fingerprint,
            "data": self.data,
            "augmentation": _keyed(self.augmentation),
            "recipe": _keyed(self.recipe),
            "init": self.init,
            "images": self.images,
            "seed": self.seed,
            "test": self.test,
        } | {name: value for name, value in later.items() if value}

    @cached_property
    def key(self) -> str:
        return _digest(self.identity)

    def at_rate(self, factor: float) -> Self:
        """The same training with its learning rates multiplied."""
        recipe = self.recipe
        rate, adam_rate = factor * recipe.learning_rate, factor * recipe.adam_rate
        return replace(self, recipe=replace(recipe, learning_rate=rate, adam_rate=adam_rate))

    def to_dict(self) -> dict[str, Any]:
        plain = {field.name: getattr(self, field.name) for field in fields(self)}
        return plain | {
            "architecture": self.architecture.to_json(),
            "augmentation": asdict(self.augmentation),
            "recipe": asdict(self.recipe),
            "narrowing": self.narrowing and asdict(self.narrowing),
        }

    @classmethod
    def from_dict(cls, plain: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {
            "architecture": Architecture.from_json(plain["architecture"]),
            "augmentation": Augmentation(**plain["augmentation"]),
            "recipe": Recipe(**plain["recipe"]),
        }
        if narrowing := plain["narrowing"]:
            parts["narrowing"] = Narrowing(**narrowing | {"exits": tuple(narrowing["exits"])})
        return cls(**plain | parts)


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:20]


def _keyed(options: Augmentation | Recipe | Narrowing) -> dict[str, object]:
    return {
        option.name: value
        for option in fields(options)
        if (value := getattr(options, option.name)) != option.default
        or option.name in _ALWAYS_KEYED
    }


class Narrowed(NamedTuple):
    """What a job's architecture has become."""

    fingerprint: str
    origins: list[str]
    """For each of its `Channels.layers`, the path of that layer in the job's architecture."""
    images: int
    """Those seen, which for an offshoot are fewer than the job's."""


@dataclass(frozen=True)
class Outcome:
    """Scores are those of the plain module in fp32. A failed training has only `failure`."""

    seconds: float
    failure: str | None = None
    val_accuracy: float = 0.0
    val_loss: float = 0.0
    test_hits: str = ""
    """A 1 for each test image that was classified correctly, and a 0 for each other."""
    test_balanced: float | None = None
    test_top5: float | None = None
    curve: list[float] = field(default_factory=list)
    """The training loss, averaged over equal stretches of the training."""
    narrowed: Narrowed | None = None
    test_answers: list[int] = field(default_factory=list)
    """The class that each test image was taken for. Earlier releases stored only `test_hits`."""
    test_confidences: list[float] = field(default_factory=list)
    val_curve: list[tuple[int, float]] = field(default_factory=list)
    """With `watch_validation`, the images seen and the validation score, before the end."""

    def __post_init__(self) -> None:
        if self.narrowed is not None:  # JSON has made a list of it
            object.__setattr__(self, "narrowed", Narrowed(*self.narrowed))

    @property
    def hits(self) -> list[bool]:
        return [hit == "1" for hit in self.test_hits]

    @property
    def test_accuracy(self) -> float:
        """Balanced, if the job was."""
        if self.test_balanced is not None:
            return self.test_balanced
        return self.test_hits.count("1") / len(self.test_hits)


class Trained(NamedTuple):
    """A job that has ended, with the network that it has made."""

    job: Job
    outcome: Outcome
    architecture: AnyArchitecture
