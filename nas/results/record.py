"""The contents of `results.json`: trials, front, comparison and verdicts."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from optuna import Study

from nas.data.dataset import Dataset
from nas.results.statistics import difference
from nas.training.job import Job, Outcome
from search_spaces import Architecture, cost

FORMAT = 1
Results = dict[str, Any]


@dataclass(frozen=True)
class TrialRecord:
    number: int
    state: str
    fingerprint: str
    flops: int
    params: int
    val_accuracy: float | None
    images: int
    """The length of the training that `val_accuracy` comes from."""
    seconds: float
    failure: str | None
    knobs: dict[str, Any]


@dataclass
class Entrant:
    """A network in the comparison. Without an architecture, `note` says why there is none."""

    budget: int
    name: str
    architecture: Architecture | None
    note: str
    trainings: list[tuple[Job, Outcome]] = field(default_factory=list)

    @property
    def problem(self) -> str | None:
        """Why no verdict can rest on this entrant."""
        if self.architecture is None:
            return f"{self.name}: {self.note}"
        for job, outcome in self.trainings:
            if outcome.failure:
                return f"{self.name}, seed {job.seed}: {outcome.failure}"
        return None

    @property
    def hits(self) -> list[list[bool]]:
        return [outcome.hits for _, outcome in self.trainings]


def trial_records(study: Study) -> list[TrialRecord]:
    return [
        TrialRecord(
            number=trial.number,
            state=trial.state.name.lower(),
            **trial.user_attrs["network"],
            **trainings[-1] | {"seconds": sum(training["seconds"] for training in trainings)},
            knobs=trial.params,
        )
        for trial in study.trials
        if (trainings := trial.user_attrs.get("trainings"))
    ]


def pareto_front(trials: Iterable[TrialRecord]) -> list[TrialRecord]:
    """The fully trained trials that beat every cheaper one, cheapest first."""
    complete = [
        (t.flops, -(t.val_accuracy or 0), t.number, t) for t in trials if t.state == "complete"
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


def build_results(
    config: dict[str, Any],
    dataset: Dataset,
    trials: Sequence[TrialRecord],
    entrants: Sequence[Entrant],
) -> Results:
    verdicts, withheld = _judge(entrants)
    return {
        "format": FORMAT,
        "space": config["space"]["family"],
        "budget": config["budget"],
        "data": dataset.summary(),
        "training": {"images": config["recipe"]["images"]},
        "trials": [asdict(trial) for trial in trials],
        "front": [trial.number for trial in pareto_front(trials)],
        "comparison": [
            {
                "budget": entrant.budget,
                "entrant": entrant.name,
                "note": entrant.note,
                "fingerprint": entrant.architecture.fingerprint,
                **cost(entrant.architecture)._asdict(),
                "seeds": [job.seed for job, _ in entrant.trainings],
                "val_accuracy": [outcome.val_accuracy for _, outcome in entrant.trainings],
                "test_accuracy": [outcome.test_accuracy for _, outcome in entrant.trainings],
            }
            for entrant in entrants
            if entrant.architecture is not None and entrant.problem is None
        ],
        "verdicts": verdicts,
        "withheld": withheld,
    }


def _judge(entrants: Sequence[Entrant]) -> tuple[list[Results], list[Results]]:
    searched = {entrant.budget: entrant for entrant in entrants if entrant.name == "searched"}
    verdicts, withheld = [], []
    for rival in entrants:
        if (ours := searched[rival.budget]) is rival:
            continue
        pair = {"budget": rival.budget, "against": rival.name}
        if problem := ours.problem or rival.problem:
            withheld.append(pair | {"reason": problem})
            continue
        gap = difference(ours.hits, rival.hits)
        verdicts.append(
            pair
            | {
                "difference": gap.value,
                "interval": [gap.low, gap.high],
                "verdict": gap.verdict,
                "matches": gap.matches,
            }
        )
    return verdicts, withheld
