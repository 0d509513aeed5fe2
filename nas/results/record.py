"""A search's trials as plain records, and the front among them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from nas.training.job import Design
from nas.training.narrowing.schedule import Narrowing
from nas.training.store import Store

if TYPE_CHECKING:
    from optuna import Study


@dataclass(frozen=True)
class TrialRecord:
    number: int
    state: str
    fingerprint: str
    flops: int
    params: int
    val_accuracy: float | None
    images: int
    """The length of the training that `val_accuracy` and `curve` come from."""
    seconds: float
    failure: str | None
    knobs: dict[str, Any]
    curve: list[float] = field(default_factory=list)
    first_score: float | None = None
    """The validation score after the shortest training, which every trial gets."""
    ended_at: float | None = None
    """The seconds of searching that had passed when its latest training ended."""
    latency_ms: float | None = None
    too_slow: bool = False
    start: str | None = None
    """With `narrowing`, the fingerprint of the architecture that its trainings start as."""
    narrowing: dict[str, Any] | None = None

    def design(self, store: Store) -> Design:
        return stored_design(store, vars(self))


def stored_design(store: Store, about: Mapping[str, Any]) -> Design:
    """From a trial's record, or from its `network` attribute in the study."""
    if narrowing := about.get("narrowing"):
        return Design(store.architecture(about["start"]), Narrowing(**narrowing))
    return Design(store.architecture(about["fingerprint"]))


def trial_records(study: "Study") -> list[TrialRecord]:
    return [
        TrialRecord(
            number=trial.number,
            state=trial.state.name.lower(),
            **trial.user_attrs["network"],
            **trainings[-1] | {"seconds": sum(training["seconds"] for training in trainings)},
            knobs=trial.params,
            first_score=trainings[0]["val_accuracy"],
        )
        for trial in study.get_trials(deepcopy=False)
        if (trainings := trial.user_attrs.get("trainings"))
    ]


def pareto_front(trials: Iterable[TrialRecord]) -> list[TrialRecord]:
    """The fully trained trials that beat every cheaper one, cheapest first."""
    complete = [
        (t.flops, -(t.val_accuracy or 0), t.number, t)
        for t in trials
        if t.state == "complete" and not t.too_slow
    ]
    front, lowest = [], 1.0
    for _, negated_accuracy, _, trial in sorted(complete):
        if negated_accuracy < lowest:
            front.append(trial)
            lowest = negated_accuracy
    return front


def best_within(trials: Iterable[TrialRecord], flops: int) -> TrialRecord | None:
    front = pareto_front(trial for trial in trials if trial.flops <= flops)
    return front[-1] if front else None
