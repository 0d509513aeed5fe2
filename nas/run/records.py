"""What a run's results consist of. `as_json` gives the form that its files have."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, Literal, Self

from search_spaces.baselines import Role

FORMAT = 1

# How a field appears in JSON, where that is not as itself.
_IF_SET, _INLINE, _NEVER = ({"json": how} for how in ("if set", "inline", "never"))


def as_json(value: Any) -> Any:
    """A record, or a container of them, as dictionaries and lists."""
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, Mapping):
        return {name: as_json(item) for name, item in value.items()}
    if not is_dataclass(value):
        return value
    plain: dict[str, Any] = {}
    for member in fields(value):
        own = getattr(value, member.name)
        if member.metadata == _NEVER or (member.metadata and own is None):
            continue
        plain |= as_json(own) if member.metadata == _INLINE else {member.name: as_json(own)}
    return plain


@dataclass(frozen=True, kw_only=True)
class NetworkRecord:
    """A network and what it costs. The run's `architectures/` has its tree, by fingerprint."""

    fingerprint: str
    flops: int
    params: int
    latency_ms: float | None = None
    size: int | None = field(default=None, metadata=_IF_SET)
    """The side in pixels that it works at, if it first scales the data's images."""


@dataclass(frozen=True, kw_only=True)
class TrialRecord(NetworkRecord):
    """A trial of the search, as far as it has been trained."""

    number: int
    state: str
    val_accuracy: float | None
    """None if its latest training failed."""
    images: int
    """The length of the training that `val_accuracy` and `curve` come from."""
    seconds: float
    failure: str | None
    knobs: dict[str, Any]
    curve: list[float] = field(default_factory=list)
    first_score: float | None = None
    """The validation score after the shortest training, which every trial gets."""
    ended_at: float = 0.0
    """The seconds of searching that had passed when its latest training ended."""
    too_slow: bool = False
    start: str | None = field(default=None, metadata=_IF_SET)
    """With `narrowing`, the fingerprint of the architecture that its trainings start as."""
    narrowing: dict[str, Any] | None = field(default=None, metadata=_IF_SET)

    @property
    def score(self) -> float:
        """`val_accuracy`, or 0 for a failure."""
        return self.val_accuracy or 0.0


@dataclass(frozen=True, kw_only=True)
class Scores(NetworkRecord):
    """A network trained on fresh seeds. Its cost is that of its best seed on validation data."""

    seeds: list[int]
    fingerprints: list[str]
    """What each seed ended as. They differ only if the network was narrowed."""
    pretrained: bool
    export: str | None
    """Of a timm model or a recommended baseline, the folder in `export/` with its best seed."""
    learning_rate: float
    val_accuracy: list[float]
    test_accuracy: list[float]
    test_top5: list[float]
    per_class: list[float | None]
    """Like `curve`, a mean over the seeds."""
    curve: list[float]

    @property
    def best_seed(self) -> int:
        """The place in `seeds` of the one that an export has."""
        return self.val_accuracy.index(max(self.val_accuracy))


@dataclass(frozen=True, kw_only=True)
class EntrantRecord(Scores):
    """One row of a comparison."""

    budget: int
    entrant: str
    role: Role
    note: str


@dataclass(frozen=True, kw_only=True)
class CurvePoint(NetworkRecord):
    """A hand-designed network at one of the searched costs: one seed, on validation data."""

    family: str
    val_accuracy: float


@dataclass(frozen=True, kw_only=True)
class Gap:
    """One network's test score minus another's, with its 95% interval."""

    difference: float
    interval: tuple[float, float]
    verdict: Literal["better", "worse", "unclear"]
    matches: bool
    """Whether the interval rules out being a point behind."""

    @property
    def possible_interval(self) -> tuple[float, float]:
        """`interval`, cut to what two scores can differ by. With very few images it is wider."""
        low, high = self.interval
        return max(low, -1), min(high, 1)


@dataclass(frozen=True, kw_only=True)
class Verdict(Gap):
    """The searched network against the baseline named `against`, within `budget` FLOPs."""

    budget: int
    against: str


@dataclass(frozen=True, kw_only=True)
class Match(Verdict):
    """The cheapest searched network that matches a baseline."""

    note: str
    flops: int


@dataclass(frozen=True, kw_only=True)
class Withheld:
    """A verdict that cannot be given."""

    budget: int
    against: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Export(NetworkRecord):
    """The training that a folder of `export/` holds."""

    images: int
    seed: int
    metric: str
    val_accuracy: float
    test_accuracy: float | None


@dataclass(frozen=True)
class Confusion:
    """How many test images of class `label` were taken for class `answer`."""

    label: int
    answer: int
    images: int


@dataclass(frozen=True)
class Mistake:
    """A test image that was classified wrongly. `name` is as in the run's `splits.csv`."""

    name: str
    label: int
    answer: int
    confidence: float


@dataclass(frozen=True)
class Mistakes:
    """Where one exported network goes wrong on the test split. Nothing here is a mean."""

    per_class: list[float | None]
    """The share of each class's images that it gets right."""
    confusions: list[Confusion]
    """The commonest few of each class."""
    surest: list[Mistake]
    """Those that it makes with the most confidence."""


@dataclass(frozen=True)
class BudgetRecord:
    """The limits that a run was given."""

    flops: int
    params: int | None
    latency_ms: float | None = None


@dataclass(frozen=True, kw_only=True)
class DataRecord:
    """The images of a run. `train`, `val` and `test` are their counts."""

    classes: list[str]
    train: int
    val: int
    test: int
    class_counts: dict[str, list[int]]
    fingerprint: str
    preprocessing: dict[str, Any]
    notes: list[str]

    @property
    def size(self) -> int:
        return int(self.preprocessing["size"])


@dataclass(frozen=True)
class Length:
    """How long networks were trained, and what else a command records of that."""

    images: int
    seeds: int | None = field(default=None, metadata=_IF_SET)
    seconds: float | None = field(default=None, metadata=_IF_SET)
    curve: list[float] | None = field(default=None, metadata=_IF_SET)
    val_curve: list[tuple[int, float]] | None = field(default=None, metadata=_IF_SET)
    """The images seen and the validation score, at a few points up to the end."""
    parent_images: int | None = field(default=None, metadata=_IF_SET)
    """Only in a run of 0.2.0, which first fine-tuned the whole network."""


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """How a search or a training was run."""

    id: str
    name: str
    command: str
    seconds: float
    hardware: str
    versions: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class EarlierResults:
    """What a search had found before it was extended."""

    folder: str
    trials: int
    verdicts: list[Verdict]


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """The searched network against every other entrant, at each compared budget."""

    comparison: list[EntrantRecord] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    withheld: list[Withheld] = field(default_factory=list)
    cheapest: list[Match] = field(default_factory=list)
    curves: list[CurvePoint] = field(default_factory=list)
    """What the whole front is held against. They are trained as long as the front's trials."""
    mistakes: dict[str, Mistakes] = field(default_factory=dict)
    """By the name of each tested export."""

    @property
    def is_compared(self) -> bool:
        """False after `compare=none`, and while a search is under way."""
        return bool(self.comparison or self.withheld)


@dataclass(frozen=True, kw_only=True)
class LaterComparison(Judgement):
    """`comparisons/N.json`, which `nas.compare` writes."""

    format: int = FORMAT
    number: int
    asked: dict[str, Any]
    """What tells it from other comparisons. `trials` is how many the search had then."""
    training: Length
    command: str
    hardware: str
    exports: dict[str, Export]


@dataclass(frozen=True, kw_only=True)
class Results:
    """What every command's `results.json` has."""

    format: int = FORMAT
    metric: str
    data: DataRecord
    training: Length


@dataclass(frozen=True, kw_only=True)
class SearchResults(Judgement, Results):
    """A search's `results.json`, or while it runs its `progress.json`."""

    finished: bool
    space: str
    budget: BudgetRecord
    run: Provenance
    trials: list[TrialRecord]
    front: list[int]
    """The trials' numbers, cheapest first."""
    exports: dict[str, Export]
    earlier: list[EarlierResults]
    options: dict[str, Any] = field(default_factory=dict, metadata=_NEVER)
    """The run's `config.yaml`."""
    comparisons: list[LaterComparison] = field(default_factory=list, metadata=_NEVER)
    later: LaterComparison | None = field(default=None, metadata=_NEVER)
    """The one of `comparisons` that stands in the place of the search's own, if any does."""

    @property
    def front_trials(self) -> list[TrialRecord]:
        trials = {trial.number: trial for trial in self.trials}
        return [trials[number] for number in self.front]

    @property
    def at_full_budget(self) -> dict[str, EntrantRecord]:
        """The comparison's rows by entrant."""
        return {row.entrant: row for row in self.comparison if row.budget == self.budget.flops}

    @property
    def searched_export(self) -> str:
        """The folder of `export/` that has the searched network of its comparison."""
        return f"compare_{self.later.number}" if self.later else "best"

    @property
    def is_pretrained(self) -> bool:
        return self.options.get("init") == "pretrained"

    @property
    def is_outdated(self) -> bool:
        """Whether its comparison is a later one, made before the search was extended."""
        return self.later is not None and self.later.asked["trials"] != len(self.trials)

    def as_of(self, later: LaterComparison) -> Self:
        """The search with a later comparison in the place of its own."""
        judgement = {member.name: getattr(later, member.name) for member in fields(Judgement)}
        return replace(
            self, **judgement, training=later.training, exports=later.exports, later=later
        )


@dataclass(frozen=True, kw_only=True)
class TrainResults(Results):
    """The `results.json` of `nas.train`."""

    command: Literal["train"] = "train"
    test_top5: float | None
    per_class: list[float | None]
    exports: dict[str, Export]
    mistakes: dict[str, Mistakes] = field(default_factory=dict)
    run: Provenance | None = field(default=None, metadata=_IF_SET)
    """Earlier releases did not record it."""


@dataclass(frozen=True)
class VariantRecord:
    """One variant of a claim. The control has no gap, and nor has one whose verdict is withheld."""

    name: str
    scores: Scores | None = field(default=None, metadata=_INLINE)
    gap: Gap | None = field(default=None, metadata=_INLINE)
    withheld: str | None = field(default=None, metadata=_IF_SET)


@dataclass(frozen=True)
class ClaimRecord:
    """A tested claim. Its first variant is the control."""

    name: str
    claim: str
    rates: list[float]
    variants: list[VariantRecord]


@dataclass(frozen=True, kw_only=True)
class AblationResults(Results):
    """The `results.json` of `nas.ablate`."""

    command: Literal["ablate"] = "ablate"
    space: str
    budget: BudgetRecord
    claims: list[ClaimRecord]
