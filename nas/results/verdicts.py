"""Networks trained on fresh seeds, their scores, and the verdicts between them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nas.data.dataset import Dataset
from nas.results.statistics import difference
from nas.run.records import EntrantRecord, Gap, Judgement, Match, Scores, Verdict, Withheld
from nas.training.job import Design, Trained
from search_spaces import TimmModel, cost
from search_spaces.baselines import Role


@dataclass
class Entrant:
    """A network in a comparison. Without a design, `note` says why there is none."""

    budget: int
    name: str
    role: Role
    design: Design | None
    note: str
    trainings: list[Trained] = field(default_factory=list)
    """One for each seed. With learned widths, each may end on another architecture."""
    is_recommended: bool = False
    """Whether it is a baseline, and the best for the user within the budget."""

    def is_searched_at(self, budget: int) -> bool:
        return self.role == "searched" and self.budget == budget

    @property
    def best_seed(self) -> Trained | None:
        """The training with the best validation score."""
        trained = (training for training in self.trainings if not training.outcome.failure)
        return max(trained, key=lambda training: training.outcome.val_accuracy, default=None)

    @property
    def export(self) -> str | None:
        """Of a timm model or a recommended baseline, the folder in `export/` for its best seed."""
        best = self.best_seed
        if best and isinstance(best.architecture, TimmModel):
            return f"timm_{best.architecture.model}_{best.job.key[:6]}"
        if best and self.is_recommended:
            name = re.sub(r"\W+", "_", Path(self.name).name.removesuffix(".json"), flags=re.ASCII)
            return f"{name[:40]}_{best.job.key[:6]}"
        return None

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


def per_class(hits: Sequence[Sequence[bool]], dataset: Dataset) -> list[float | None]:
    """Each class's test accuracy, as a mean over these trainings. None if it has no test image."""
    labels, classes = dataset.split("test").labels, len(dataset.classes)
    counts = np.bincount(labels, minlength=classes)
    correct = np.bincount(labels, np.mean(hits, axis=0), classes)
    return [float(right / n) if n else None for right, n in zip(correct, counts, strict=True)]


def scores(entrant: Entrant, dataset: Dataset, latencies: Mapping[str, float]) -> Scores:
    """Those of an entrant that has no problem."""
    assert entrant.best_seed is not None
    job, _, architecture = entrant.best_seed
    outcomes = [training.outcome for training in entrant.trainings]
    curves = zip(*(outcome.curve for outcome in outcomes), strict=False)
    return Scores(
        fingerprint=architecture.fingerprint,
        **cost(architecture)._asdict(),
        latency_ms=latencies.get(architecture.fingerprint),
        size=architecture.resize,
        seeds=[training.job.seed for training in entrant.trainings],
        fingerprints=[training.architecture.fingerprint for training in entrant.trainings],
        pretrained=bool(architecture.parent),
        export=entrant.export,
        learning_rate=job.recipe.learning_rate,
        val_accuracy=[outcome.val_accuracy for outcome in outcomes],
        test_accuracy=[outcome.test_accuracy for outcome in outcomes],
        test_top5=[outcome.test_top5 for outcome in outcomes if outcome.test_top5 is not None],
        per_class=per_class(entrant.hits, dataset),
        curve=[round(float(np.mean(losses)), 4) for losses in curves],
    )


def gap(ours: Entrant, theirs: Entrant, dataset: Dataset) -> Gap:
    """Between two entrants that have no problem."""
    labels = dataset.split("test").labels
    weights = 1 / np.bincount(labels)[labels] if ours.trainings[0].job.balanced else None
    found = difference(ours.hits, theirs.hits, weights, dataset.test_groups())
    interval = found.low, found.high
    return Gap(
        difference=found.value, interval=interval, verdict=found.verdict, matches=found.matches
    )


def judge(
    entrants: Sequence[Entrant], dataset: Dataset, latencies: Mapping[str, float]
) -> Judgement:
    """The searched network against every other entrant at its budget."""
    searched = {entrant.budget: entrant for entrant in entrants if entrant.role == "searched"}
    judgement = Judgement()
    for entrant in entrants:
        budget, name, ours = entrant.budget, entrant.name, searched[entrant.budget]
        if not entrant.problem:
            own = vars(scores(entrant, dataset, latencies))
            row = EntrantRecord(
                **own, budget=budget, entrant=name, role=entrant.role, note=entrant.note
            )
            judgement.comparison.append(row)
        if ours is entrant:
            continue
        if problem := ours.problem or entrant.problem:
            judgement.withheld.append(Withheld(budget=budget, against=name, reason=problem))
        else:
            found = vars(gap(ours, entrant, dataset))
            judgement.verdicts.append(Verdict(**found, budget=budget, against=name))
        if not entrant.problem and (match := _cheapest_match(searched.values(), entrant, dataset)):
            judgement.cheapest.append(match)
    return judgement


def _cheapest_match(
    searched: Iterable[Entrant], baseline: Entrant, dataset: Dataset
) -> Match | None:
    """Of the networks retrained at any budget, the cheapest that is not a point behind."""
    matches = [
        Match(
            **vars(gap(ours, baseline, dataset)),
            budget=baseline.budget,
            against=baseline.name,
            note=ours.note,
            flops=cost(ours.best_seed.architecture).flops,
        )
        for ours in searched
        if ours.best_seed and not ours.problem
    ]
    return min((m for m in matches if m.matches), key=lambda match: match.flops, default=None)
