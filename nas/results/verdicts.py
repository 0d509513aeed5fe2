"""Networks trained on fresh seeds, their scores, and the verdicts between them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nas.data.dataset import Dataset
from nas.results.statistics import difference
from nas.training.job import Design, Job, Outcome
from search_spaces import AnyArchitecture, cost

Row = dict[str, Any]


class Training(NamedTuple):
    """A job that has ended, with the network that it has made."""

    job: Job
    outcome: Outcome
    architecture: AnyArchitecture


@dataclass
class Entrant:
    """A network in a comparison. Without a design, `note` says why there is none."""

    budget: int
    name: str
    design: Design | None
    note: str
    trainings: list[Training] = field(default_factory=list)
    """One for each seed. With learned widths, each may end on another architecture."""
    export: str | None = None
    """Of one of timm's models, the folder in `export/` that has its best seed."""

    @property
    def best_seed(self) -> Training | None:
        """The training with the best validation score."""
        trained = (training for training in self.trainings if not training.outcome.failure)
        return max(trained, key=lambda training: training.outcome.val_accuracy, default=None)

    @property
    def problem(self) -> str | None:
        """Why no verdict can rest on this entrant."""
        if self.design is None:
            return f"{self.name}: {self.note}"
        for job, outcome, _ in self.trainings:
            if outcome.failure:
                return f"{self.name}, seed {job.seed}: {outcome.failure}"
        return None

    @property
    def hits(self) -> list[list[bool]]:
        return [training.outcome.hits for training in self.trainings]


def scores(entrant: Entrant, dataset: Dataset) -> Row:
    """The results of an entrant that has no problem, and the cost of its best seed."""
    assert entrant.best_seed is not None
    architecture = entrant.best_seed.architecture
    outcomes = [training.outcome for training in entrant.trainings]
    labels, classes = dataset.split("test").labels, len(dataset.classes)
    counts = np.bincount(labels, minlength=classes)
    correct = np.bincount(labels, np.mean(entrant.hits, axis=0), classes)
    return {
        "fingerprint": architecture.fingerprint,
        **cost(architecture)._asdict(),
        "seeds": [training.job.seed for training in entrant.trainings],
        "fingerprints": [training.architecture.fingerprint for training in entrant.trainings],
        "pretrained": bool(architecture.parent),
        "export": entrant.export,
        "learning_rate": entrant.trainings[0][0].recipe.learning_rate,
        "val_accuracy": [outcome.val_accuracy for outcome in outcomes],
        "test_accuracy": [outcome.test_accuracy for outcome in outcomes],
        "test_top5": [o.test_top5 for o in outcomes if o.test_top5 is not None],
        "per_class": [float(c / n) if n else None for c, n in zip(correct, counts, strict=True)],
        "curve": [
            round(float(np.mean(losses)), 4)
            for losses in zip(*(outcome.curve for outcome in outcomes), strict=False)
        ],
    }


def verdict(ours: Entrant, theirs: Entrant, dataset: Dataset) -> Row:
    """On two entrants that have no problem."""
    labels = dataset.split("test").labels
    weights = 1 / np.bincount(labels)[labels] if ours.trainings[0][0].balanced else None
    gap = difference(ours.hits, theirs.hits, weights, dataset.test_groups())
    return {
        "difference": gap.value,
        "interval": [gap.low, gap.high],
        "verdict": gap.verdict,
        "matches": gap.matches,
    }


def judge(
    entrants: Sequence[Entrant], dataset: Dataset, latencies: Mapping[str, float]
) -> dict[str, list[Row]]:
    """The searched network against every other entrant at its budget."""
    searched = {entrant.budget: entrant for entrant in entrants if entrant.name == "searched"}
    rows: dict[str, list[Row]] = {"comparison": [], "verdicts": [], "withheld": [], "cheapest": []}
    for entrant in entrants:
        if not entrant.problem:
            about = {"budget": entrant.budget, "entrant": entrant.name, "note": entrant.note}
            row: Row = about | scores(entrant, dataset)
            rows["comparison"].append(row | {"latency_ms": latencies.get(row["fingerprint"])})
        if (ours := searched[entrant.budget]) is entrant:
            continue
        pair = {"budget": entrant.budget, "against": entrant.name}
        if problem := ours.problem or entrant.problem:
            rows["withheld"].append(pair | {"reason": problem})
        else:
            rows["verdicts"].append(pair | verdict(ours, entrant, dataset))
        if not entrant.problem and (match := _cheapest_match(searched.values(), entrant, dataset)):
            rows["cheapest"].append(pair | match)
    return rows


def _cheapest_match(searched: Iterable[Entrant], baseline: Entrant, dataset: Dataset) -> Row | None:
    """Of the networks retrained at any budget, the cheapest that is not a point behind."""
    matches: list[Row] = [
        {"note": ours.note, "flops": cost(ours.best_seed.architecture).flops} | gap
        for ours in searched
        if ours.best_seed
        and not ours.problem
        and (gap := verdict(ours, baseline, dataset))["matches"]
    ]
    return min(matches, key=lambda match: match["flops"], default=None)
