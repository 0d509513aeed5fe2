"""Choosing the entrants on validation data, then retraining and testing them."""

from collections.abc import Sequence
from dataclasses import replace

from nas.errors import UserError
from nas.results.progress import Progress
from nas.results.record import TrialRecord, best_within
from nas.results.verdicts import Entrant, Training
from nas.study.exporting import export_timm_baseline
from nas.study.latency import Latencies
from nas.study.plan import Plan
from nas.study.trainings import Trainings
from nas.training.job import Design, Job
from nas.training.store import Store
from search_spaces import Budget, TimmModel
from search_spaces.baselines import other_families
from search_spaces.families import FAMILIES


class Comparison:
    def __init__(self, plan: Plan, latencies: Latencies, images: int) -> None:
        """Entrants are chosen at the search's full length, and retrained on `images`."""
        self._images = images
        self._plan, self._latencies = plan, latencies
        self._fill = bool(plan.settings.compare.fill)
        self._hand_designed = [
            entrant
            for budget in plan.compared
            for name in plan.settings.baselines
            if name in FAMILIES
            for entrant in self._entrants_of(name, budget)
        ]
        self._hand_designed += [
            Entrant(plan.budget.flops, name, design, "at its own cost")
            for name, design in plan.baselines_at_own_cost.items()
        ]
        self._rescalings = {budget: self._options(budget) for budget in plan.compared}

    @property
    def rescaling_jobs(self) -> list[Job]:
        jobs = (job for options in self._rescalings.values() for job in options)
        return list({job.key: job for job in jobs}.values())

    def work(self, progress: Progress, store: Store) -> tuple[float, float]:
        """That of choosing the rescaled baselines, and of retraining."""
        plan, compare = self._plan, self._plan.settings.compare
        untrained = [job for job in self.rescaling_jobs if store.get(job) is None]
        rescalings = len(untrained) + len(other_families(plan.space)) * len(plan.compared) * bool(
            untrained
        )
        costs = [e.design.mean_flops for e in self._hand_designed if e.design]
        costs += [budget.flops for budget in plan.compared] * 2
        trainings = compare.seeds + len(compare.rates) * (len(compare.rates) > 1)
        return (
            rescalings * progress.work(plan.images, plan.budget.flops),
            trainings * sum(progress.work(self._images, flops, test=True) for flops in costs),
        )

    def run(self, trials: Sequence[TrialRecord], trainings: Trainings) -> list[Entrant]:
        progress = trainings.progress
        rescaling, retraining = self.work(progress, trainings.store)
        with progress.phase("Choosing the rescaled baseline", rescaling, retraining):
            entrants = list(map(self._with_weights, self._choose(trials, trainings)))
        with progress.phase("Retraining the entrants", retraining, 0):
            options = [self._jobs(entrant) for entrant in entrants]
            entrants = retrain(entrants, options, self._plan.comparison_seeds, trainings)
            self._latencies.measure(e.best_seed.architecture for e in entrants if e.best_seed)
            return [
                export_timm_baseline(self._plan, entrant, trainings, self._latencies)
                for entrant in entrants
            ]

    def _with_weights(self, entrant: Entrant) -> Entrant:
        """Fetch the weights that it starts from. If they cannot be had, it gets no verdict."""
        try:
            if entrant.design:
                self._plan.fetch(self._plan.job(entrant.design))
        except UserError as error:
            reason = str(error).partition("; weights=")[0]  # that option is not for baselines
            return replace(entrant, design=None, note=reason)
        return entrant

    def _choose(self, trials: Sequence[TrialRecord], trainings: Trainings) -> list[Entrant]:
        """Every entrant at every budget. Nothing here has seen the test split."""
        entrants = []
        for budget, rescaled in zip(self._plan.compared, self._rescaled(trainings), strict=True):
            if best := best_within(trials, budget.flops):
                design = best.design(trainings.store)
                if design.narrowing and design.flops > budget.flops:  # another seed must fit too
                    design = replace(
                        design, narrowing=replace(design.narrowing, flops=budget.flops)
                    )
                entrants.append(Entrant(budget.flops, "searched", design, f"trial {best.number}"))
            else:
                entrants.append(_absent(budget, "searched", "no trial finished within the budget"))
            entrants += [e for e in self._hand_designed if e.budget == budget.flops]
            entrants.append(rescaled)
        return entrants

    def _rescaled(self, trainings: Trainings) -> list[Entrant]:
        """The best rescaling, after two rounds."""
        options = dict(self._rescalings)
        firsts = trainings.best_of(map(list, options.values()))
        for budget, job in zip(self._rescalings, firsts, strict=True):
            if isinstance(job, Job):
                options[budget] = self._options(budget, job.design)
        entrants = []
        for budget, best in zip(
            options, trainings.best_of(map(list, options.values())), strict=True
        ):
            if isinstance(best, Job):
                entrants.append(
                    Entrant(budget.flops, "rescaled", best.design, options[budget][best])
                )
            else:
                entrants.append(_absent(budget, "rescaled", best or f"no rescaling fits {budget}"))
        return entrants

    def _options(self, budget: Budget, like: Design | None = None) -> dict[Job, str]:
        plan, limits = self._plan, self._plan.limits(budget.flops)
        options = plan.start.rescalings(plan.space, limits, fill=self._fill, like=like)
        return {plan.job(design): note for design, note in options.items()}

    def _jobs(self, entrant: Entrant) -> list[Job]:
        """The entrant's training at each learning rate."""
        if entrant.design is None:
            return []
        keep = entrant.name == "searched" and entrant.budget == self._plan.budget.flops
        keep |= isinstance(entrant.design.architecture, TimmModel)
        job = self._plan.job(entrant.design, images=self._images, keep_weights=keep)
        return [job.at_rate(rate) for rate in self._plan.settings.compare.rates]

    def _entrants_of(self, name: str, budget: Budget) -> list[Entrant]:
        start, limits = self._plan.start, self._plan.limits(budget.flops)
        baselines = [
            start.fitted(name, limits, fill=self._fill),
            *start.at_published_widths(name, limits, is_full_budget=budget == self._plan.budget),
        ]
        return [Entrant(budget.flops, *baseline) for baseline in baselines]


def retrain(
    entrants: Sequence[Entrant],
    options: Sequence[list[Job]],
    seeds: Sequence[int],
    trainings: Trainings,
) -> list[Entrant]:
    """Choose one of each entrant's jobs on validation data, then train and test it on each seed."""
    chosen = trainings.best_of(options)
    seeded = [
        [replace(job, seed=seed, test=True) for seed in seeds] if isinstance(job, Job) else []
        for job in chosen
    ]
    outcomes = trainings.run_all(job for jobs in seeded for job in jobs)

    def ended(job: Job) -> Training:
        outcome = outcomes[job.key]
        return Training(job, outcome, trainings.store.trained_architecture(job, outcome))

    return [
        replace(entrant, trainings=list(map(ended, jobs)))
        if isinstance(choice, Job)
        else replace(entrant, design=None, note=choice or entrant.note)
        for entrant, choice, jobs in zip(entrants, chosen, seeded, strict=True)
    ]


def best_seed(entrants: Sequence[Entrant], flops: int) -> Job | None:
    """The searched network's training with the best validation score, at this budget."""
    best = next(e for e in entrants if (e.name, e.budget) == ("searched", flops)).best_seed
    return best.job if best else None


def _absent(budget: Budget, name: str, reason: str) -> Entrant:
    return Entrant(budget.flops, name, None, reason)
