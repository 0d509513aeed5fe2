"""Choosing the entrants on validation data, then retraining and testing them."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace

from nas.errors import UserError
from nas.results.progress import Progress
from nas.results.record import TrialRecord, best_within
from nas.results.verdicts import Entrant
from nas.study.exporting import export_timm_baseline
from nas.study.latency import Latencies
from nas.study.parents import fine_tune, parents_work
from nas.study.plan import Plan
from nas.study.trainings import Trainings
from nas.training.job import Job
from nas.training.store import Store
from search_spaces import Architecture, Budget, TimmModel, cost, reference
from search_spaces.assembly import fit_knobs, knobs_of
from search_spaces.baselines import Rescaling, other_families, rescalings, resized
from search_spaces.budget import NARROWEST, format_amount
from search_spaces.families import FAMILIES
from search_spaces.knobs import Knobs


class Comparison:
    def __init__(self, plan: Plan, latencies: Latencies, images: int) -> None:
        """Entrants are chosen at the search's full length, and retrained on `images`."""
        self._images = images
        self._plan, self._task, self._latencies = plan, plan.task, latencies
        self._hand_designed = [
            entrant
            for budget in plan.compared
            for name in plan.settings.baselines
            if name in FAMILIES
            for entrant in self._entrants_of(name, budget)
        ]
        self._hand_designed += [
            Entrant(plan.budget.flops, name, architecture, "at its own cost")
            for name, architecture in plan.baselines_at_own_cost.items()
        ]
        networks = [e.architecture for e in self._hand_designed if e.architecture]
        self.parents = [plan.parent_job(network) for network in networks if network.parent]
        self.parents += [plan.parent] if plan.parent else []
        own = list(rescalings(plan.space, self._task))
        self._rescalings = {budget: self._fitted(own, budget) for budget in plan.compared}

    @property
    def rescaling_jobs(self) -> list[Job]:
        jobs = (job for options in self._rescalings.values() for job in options)
        return list({job.key: job for job in jobs}.values())

    def work(self, progress: Progress, store: Store) -> tuple[float, float, float]:
        """That of the baselines' parents, of choosing the rescaled baselines, and of retraining."""
        plan, compare = self._plan, self._plan.settings.compare
        untrained = [job for job in self.rescaling_jobs if store.get(job) is None]
        rescalings = len(untrained) + len(other_families(plan.space)) * len(plan.compared) * bool(
            untrained
        )
        costs = [cost(e.architecture).flops for e in self._hand_designed if e.architecture]
        costs += [budget.flops for budget in plan.compared] * 2
        trainings = compare.seeds + len(compare.rates) * (len(compare.rates) > 1)
        return (
            parents_work(progress, store, (job for job in self.parents if job != plan.parent)),
            rescalings * progress.work(plan.images, plan.budget.flops),
            trainings * sum(progress.work(self._images, flops, test=True) for flops in costs),
        )

    def run(self, trials: Sequence[TrialRecord], trainings: Trainings) -> list[Entrant]:
        progress = trainings.progress
        _, rescaling, retraining = self.work(progress, trainings.store)
        problems = fine_tune(self._plan, self.parents, trainings, rescaling + retraining)
        if (own := self._plan.parent) and own.architecture.parent in problems:
            raise UserError(problems[own.architecture.parent])
        with progress.phase("Choosing the rescaled baseline", rescaling, retraining):
            entrants = self._choose(trials, trainings)
        entrants = [
            replace(entrant, architecture=None, note=problems[entrant.architecture.parent])
            if entrant.architecture and entrant.architecture.parent in problems
            else entrant
            for entrant in entrants
        ]
        with progress.phase("Retraining the entrants", retraining, 0):
            options = [self._jobs(entrant) for entrant in entrants]
            entrants = retrain(entrants, options, self._plan.comparison_seeds, trainings)
            self._latencies.measure(e.architecture for e in entrants if e.architecture)
            return [
                export_timm_baseline(self._plan, entrant, trainings, self._latencies)
                for entrant in entrants
            ]

    def _choose(self, trials: Sequence[TrialRecord], trainings: Trainings) -> list[Entrant]:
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
        """The entrant's training at each learning rate."""
        if entrant.architecture is None:
            return []
        keep = entrant.name == "searched" and entrant.budget == self._plan.budget.flops
        keep |= isinstance(entrant.architecture, TimmModel)
        job = self._plan.final_job(entrant.architecture, self._images, keep_weights=keep)
        return [job.at_rate(rate) for rate in self._plan.settings.compare.rates]

    def _entrants_of(self, name: str, budget: Budget) -> list[Entrant]:
        def at_width(width: float) -> Architecture:
            return reference(name, **asdict(self._task), width=width)

        if (fitted := self._fit(knobs_of(FAMILIES[name], self._task.size), budget)) is None:
            price = cost(at_width(NARROWEST))
            reason = "has {} FLOPs and {} parameters".format(*map(format_amount, price))
            reason = "is over budget.latency_ms" if budget.allows(price) else reason
            entrants = [_absent(budget, name, f"at its narrowest it {reason}")]
        else:
            entrants = [Entrant(budget.flops, name, fitted, "at the largest width that fits")]

        def allows(tree: Architecture) -> bool:
            return budget.allows(cost(tree)) and self._is_fast_enough(tree)

        if self._task.pretrained:
            small = resized(name, self._task, allows)
            note = f"at {small.resize or small.size} px" if small else "no resolution fits"
            entrants.append(Entrant(budget.flops, f"{name}_resized", small, note))
        # A pretrained network is the reference point, whatever it costs.
        is_reference = self._task.pretrained and budget == self._plan.budget
        if allows(unchanged := at_width(1)) or is_reference:
            entrants.append(
                Entrant(budget.flops, f"{name}_unchanged", unchanged, "published widths")
            )
        return entrants


def retrain(
    entrants: Sequence[Entrant],
    options: Sequence[list[Job]],
    seeds: Sequence[int],
    trainings: Trainings,
) -> list[Entrant]:
    """Choose one of each entrant's jobs on validation data, then train and test it on each seed."""
    tuned = iter(trainings.best_of(jobs for jobs in options if len(jobs) > 1))
    chosen = [next(tuned) if len(jobs) > 1 else next(iter(jobs), "") for jobs in options]
    seeded = [
        [replace(job, seed=seed, test=True) for seed in seeds] if isinstance(job, Job) else []
        for job in chosen
    ]
    outcomes = trainings.run_all(job for jobs in seeded for job in jobs)
    return [
        replace(entrant, trainings=[(job, outcomes[job.key]) for job in jobs])
        if isinstance(choice, Job)
        else replace(entrant, architecture=None, note=choice or entrant.note)
        for entrant, choice, jobs in zip(entrants, chosen, seeded, strict=True)
    ]


def best_seed(entrants: Sequence[Entrant], flops: int) -> Job | None:
    """The searched network's training with the best validation score, at this budget."""
    return next(e for e in entrants if (e.name, e.budget) == ("searched", flops)).best_seed


def _absent(budget: Budget, name: str, reason: str) -> Entrant:
    return Entrant(budget.flops, name, None, reason)
