"""Choosing the entrants on validation data, then retraining and testing them."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict

from nas.results.record import TrialRecord, best_within
from nas.results.verdicts import Entrant
from nas.study.latency import Latencies
from nas.study.plan import Plan
from nas.study.trainings import Trainings
from nas.training.job import Job
from search_spaces import Architecture, Budget, cost, reference
from search_spaces.assembly import fit_knobs, knobs_of
from search_spaces.baselines import Rescaling, other_families, rescalings
from search_spaces.budget import NARROWEST, format_amount
from search_spaces.families import FAMILIES
from search_spaces.knobs import Knobs


class Comparison:
    def __init__(self, plan: Plan, latencies: Latencies) -> None:
        self._plan, self._task, self._latencies = plan, plan.task, latencies
        self._hand_designed = [
            entrant
            for budget in plan.compared
            for name in plan.settings.baselines
            for entrant in self._entrants_of(name, budget)
        ]
        own = list(rescalings(plan.space, self._task))
        self._rescalings = {budget: self._fitted(own, budget) for budget in plan.compared}

    @property
    def rescaling_jobs(self) -> list[Job]:
        jobs = (job for options in self._rescalings.values() for job in options)
        return list({job.key: job for job in jobs}.values())

    @property
    def expected_rescalings(self) -> int:
        others = len(other_families(self._plan.space)) * len(self._plan.compared)
        return len(self.rescaling_jobs) + others

    @property
    def expected_retrainings(self) -> int:
        fitting = sum(entrant.architecture is not None for entrant in self._hand_designed)
        return (fitting + 2 * len(self._plan.compared)) * len(self._plan.comparison_seeds)

    def choose(self, trials: Sequence[TrialRecord], trainings: Trainings) -> list[Entrant]:
        """Every entrant at every budget. Nothing here has seen the test split."""
        entrants = []
        for budget, rescaled in zip(self._plan.compared, self._rescaled(trainings), strict=True):
            if best := best_within(trials, budget.flops):
                architecture = trainings.store.architecture(best.fingerprint)
                entrants.append(
                    Entrant(budget.flops, "searched", architecture, f"trial {best.number}")
                )
            else:
                entrants.append(_absent(budget, "searched", "no trial finished within the budget"))
            entrants += [e for e in self._hand_designed if e.budget == budget.flops]
            entrants.append(rescaled)
        return entrants

    def retrain(self, entrants: Sequence[Entrant], trainings: Trainings) -> None:
        """Give each entrant its trainings on the comparison's seeds, with their test results."""
        jobs = [self._jobs(entrant) for entrant in entrants]
        outcomes = trainings.run_all(job for seeds in jobs for job in seeds)
        for entrant, seeds in zip(entrants, jobs, strict=True):
            entrant.trainings = [(job, outcomes[job.key]) for job in seeds]

    def _rescaled(self, trainings: Trainings) -> list[Entrant]:
        """The best rescaling. In the union, every other family then tries its depth and stride."""
        options = {budget: dict(own) for budget, own in self._rescalings.items()}
        firsts = trainings.best_of(map(list, options.values()))
        for (budget, own), job in zip(options.items(), firsts, strict=True):
            if isinstance(job, Job):
                others = (own[job]._replace(family=f) for f in other_families(self._plan.space))
                options[budget] = self._fitted(others, budget) | own
        entrants = []
        for budget, best in zip(
            options, trainings.best_of(map(list, options.values())), strict=True
        ):
            if isinstance(best, Job):
                note = str(options[budget][best])
                entrants.append(Entrant(budget.flops, "rescaled", best.architecture, note))
            else:
                entrants.append(_absent(budget, "rescaled", best or f"no rescaling fits {budget}"))
        return entrants

    def _fitted(self, options: Iterable[Rescaling], budget: Budget) -> dict[Job, Rescaling]:
        fitted: dict[Job, Rescaling] = {}
        for option in options:
            if architecture := self._fit(option.knobs(self._task.size), budget):
                fitted.setdefault(self._plan.job(architecture), option)
        return fitted

    def _fit(self, knobs: Knobs, budget: Budget) -> Architecture | None:
        fill = bool(self._plan.settings.compare.fill)
        return fit_knobs(knobs, self._task, budget, self._is_fast_enough, fill=fill)

    def _is_fast_enough(self, architecture: Architecture) -> bool:
        return self._latencies.allows(architecture, self._plan.settings.budget.latency_ms)

    def _jobs(self, entrant: Entrant) -> list[Job]:
        if entrant.architecture is None:
            return []
        keep = entrant.name == "searched" and entrant.budget == self._plan.budget.flops
        return [
            self._plan.job(entrant.architecture, seed=seed, test=True, keep_weights=keep)
            for seed in self._plan.comparison_seeds
        ]

    def _entrants_of(self, name: str, budget: Budget) -> list[Entrant]:
        def at_width(width: float) -> Architecture:
            return reference(name, **asdict(self._task), width=width)

        if (fitted := self._fit(knobs_of(FAMILIES[name], self._task.size), budget)) is None:
            price = cost(at_width(NARROWEST))
            reason = "has {} FLOPs and {} parameters".format(*map(format_amount, price))
            reason = "is over budget.latency_ms" if budget.allows(price) else reason
            return [_absent(budget, name, f"at its narrowest it {reason}")]
        entrants = [Entrant(budget.flops, name, fitted, "at the largest width that fits")]
        if budget.allows(cost(unchanged := at_width(1))) and self._is_fast_enough(unchanged):
            entrants.append(
                Entrant(budget.flops, f"{name}_unchanged", unchanged, "published widths")
            )
        return entrants


def _absent(budget: Budget, name: str, reason: str) -> Entrant:
    return Entrant(budget.flops, name, None, reason)
