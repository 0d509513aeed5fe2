"""Choosing the entrants on validation data, then retraining and testing them."""

from collections.abc import Sequence
from dataclasses import asdict

from nas.results.record import Entrant, TrialRecord, best_within
from nas.results.store import Store
from nas.study.plan import Plan
from nas.study.trainings import Trainings
from nas.training.job import Job
from search_spaces import Architecture, Budget, cost, reference
from search_spaces.assembly import published_knobs
from search_spaces.baselines import rescalings
from search_spaces.budget import NARROWEST, format_amount
from search_spaces.families import FAMILIES
from search_spaces.space import fit_knobs

HAND_DESIGNED = ("inception_v3", "inception_v4")


class Comparison:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._task = plan.dataset.task
        self.hand_designed = [
            entrant
            for budget in plan.compared
            for name in HAND_DESIGNED
            for entrant in self._hand_designed(name, budget)
        ]
        self._rescalings = {
            budget: {
                label: plan.job(architecture)
                for label, knobs in rescalings(plan.space, self._task)
                if (architecture := fit_knobs(plan.space.family, knobs, self._task, budget))
            }
            for budget in plan.compared
        }

    @property
    def rescaling_jobs(self) -> list[Job]:
        jobs = (job for options in self._rescalings.values() for job in options.values())
        return list({job.key: job for job in jobs}.values())

    @property
    def expected_retrainings(self) -> int:
        fitting = sum(entrant.architecture is not None for entrant in self.hand_designed)
        return (fitting + 2 * len(self._plan.compared)) * len(self._plan.comparison_seeds)

    def choose(
        self, trials: Sequence[TrialRecord], store: Store, trainings: Trainings
    ) -> list[Entrant]:
        """Every entrant at every budget. Nothing here has seen the test split."""
        outcomes = trainings.run_all(self.rescaling_jobs)
        entrants = []
        for budget, options in self._rescalings.items():
            if best := best_within(trials, budget.flops):
                architecture = store.architecture(best.fingerprint)
                entrants.append(
                    Entrant(budget.flops, "searched", architecture, f"trial {best.number}")
                )
            else:
                entrants.append(_absent(budget, "searched", "no trial finished within the budget"))

            entrants += [
                entrant for entrant in self.hand_designed if entrant.budget == budget.flops
            ]

            scores = {
                label: outcomes[job.key].val_accuracy
                for label, job in options.items()
                if not outcomes[job.key].failure
            }
            if scores:
                label = max(scores, key=scores.__getitem__)
                entrants.append(
                    Entrant(budget.flops, "rescaled", options[label].architecture, label)
                )
            else:
                reason = "every rescaling diverged" if options else f"no rescaling fits {budget}"
                entrants.append(_absent(budget, "rescaled", reason))
        return entrants

    def retrain(self, entrants: Sequence[Entrant], trainings: Trainings) -> None:
        """Give each entrant its trainings on the comparison's seeds, with their test results."""
        jobs = [self._jobs(entrant) for entrant in entrants]
        outcomes = trainings.run_all(job for seeds in jobs for job in seeds)
        for entrant, seeds in zip(entrants, jobs, strict=True):
            entrant.trainings = [(job, outcomes[job.key]) for job in seeds]

    def _jobs(self, entrant: Entrant) -> list[Job]:
        if entrant.architecture is None:
            return []
        keep = entrant.name == "searched"
        return [
            self._plan.job(entrant.architecture, seed=seed, test=True, keep_weights=keep)
            for seed in self._plan.comparison_seeds
        ]

    def _hand_designed(self, name: str, budget: Budget) -> list[Entrant]:
        def at_width(width: float) -> Architecture:
            return reference(name, **asdict(self._task), width=width)

        family = FAMILIES[name]
        fitted = fit_knobs(family, published_knobs(family, self._task.size), self._task, budget)
        if fitted is None:
            flops, params = map(format_amount, cost(at_width(NARROWEST)))
            reason = f"at its narrowest it has {flops} FLOPs and {params} parameters"
            return [_absent(budget, name, reason)]
        entrants = [Entrant(budget.flops, name, fitted, "at the largest width that fits")]
        if budget.allows(cost(unchanged := at_width(1))):
            entrants.append(
                Entrant(budget.flops, f"{name}_unchanged", unchanged, "published widths")
            )
        return entrants


def _absent(budget: Budget, name: str, reason: str) -> Entrant:
    return Entrant(budget.flops, name, None, reason)
