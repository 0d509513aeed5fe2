"""Choosing the entrants on validation data, then retraining and testing them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from nas.results.verdicts import Entrant
from nas.run.executor import Executor, JobRunner
from nas.run.migration import is_earlier_timm_export
from nas.run.records import CurvePoint, TrialRecord
from nas.run.run import Run
from nas.run.setup import whole_batches
from nas.run.trials import best_within, network_facts, stored_design
from nas.starts.start import HAND_DESIGNED, Baseline
from nas.study.plan import Plan
from nas.study.recording import with_recommendation
from nas.training.job import Design, Job
from search_spaces import TimmModel
from search_spaces.architecture import TIMM
from search_spaces.baselines import BEST_OF_TIMM

_SHORT_SHARE = 0.25  # of the full length, at which a baseline's resolution and rate are chosen


@dataclass(frozen=True)
class Compared:
    """What a comparison has trained; by default, nothing."""

    entrants: list[Entrant] = field(default_factory=list)
    curves: list[CurvePoint] = field(default_factory=list)
    winner: Job | None = None
    """The searched network's training with the best validation score, at the full budget."""
    shipped: dict[str, Job] = field(default_factory=dict)
    """The best seed of each baseline that gets an export, by that export's name."""


class _Chosen(NamedTuple):
    """An entrant before its seeds, with its training at the search's length if it has one."""

    entrant: Entrant
    job: Job | None


class Comparison:
    """The searched network and its baselines, at each compared budget."""

    def __init__(self, plan: Plan, images: int) -> None:
        """Entrants are chosen at up to the search's full length, and retrained on `images`.

        Baselines are fitted now, since a limit on latency is best measured while nothing trains.
        """
        self._plan, self._images = plan, images
        self._baselines = [
            (flops, each) for flops in plan.compared for each in plan.baselines(flops)
        ]
        self._rescalings = {flops: self._rescalings_at(flops) for flops in plan.compared}
        tops = [top for _, top in plan.rungs.bands]
        self._cheaper_hand_designed = [
            plan.setup.start.fitted(family, plan.limits(round(flops)), fill=plan.fill)
            for flops in tops
            for family in HAND_DESIGNED
            if family in plan.families and flops not in plan.compared
        ]

    def asked(self, trials: int) -> dict[str, Any]:
        """What tells it from another comparison of a search, which has this many trials."""
        plan, config = self._plan, self._plan.setup.config
        return {
            "trials": trials,
            "images": self._images,
            "baselines": config["baselines"],
            # Comparisons stored by 0.2.0 have this name for the baselines at their own cost.
            "guests": [design.key for baseline in plan.at_own_cost for design in baseline.options],
            **{name: value for name, value in config["compare"].items() if name != "enabled"},
        }

    def expected_jobs(
        self, executor: Executor, trials: Sequence[TrialRecord] | None = None
    ) -> list[Job]:
        """Those that are still to be trained. Before the search, there are no `trials` yet."""
        return executor.rehearse(lambda rehearsal: self._train(rehearsal, trials))

    def run(self, run: Run, executor: Executor, trials: Sequence[TrialRecord]) -> Compared:
        """Train and test every entrant, and name the trainings that are to be exported."""
        entrants, curves = self._train(executor, trials)
        entrants = with_recommendation(run, entrants)
        best = next(e for e in entrants if e.is_searched_at(self._plan.flops)).best_seed
        shipped = {
            entrant.export: entrant.best_seed.job
            for entrant in entrants
            if entrant.best_seed and entrant.export
            if not is_earlier_timm_export(run.folder / "export" / entrant.export)
        }
        return Compared(entrants, curves, best.job if best else None, shipped)

    def _train(
        self, executor: JobRunner, trials: Sequence[TrialRecord] | None
    ) -> tuple[list[Entrant], list[CurvePoint]]:
        searched = [self._searched(flops, trials, executor) for flops in self._plan.compared]
        chosen = [*searched, *self._chosen_baselines(executor), *self._rescaled(executor)]
        chosen.sort(key=lambda each: -each.entrant.budget)
        curve = self._curve_jobs(chosen)
        # Nothing up to here has seen the test split.
        entrants = retrain(
            [each.entrant for each in chosen],
            list(map(self._at_each_rate, chosen)),
            self._plan.seeds,
            executor,
            beside=curve,
        )
        points = [
            CurvePoint(**network_facts(network), family=family, val_accuracy=outcome.val_accuracy)
            for family, (_, outcome, network) in zip(
                curve.values(), executor.trainings([list(curve)])[0], strict=True
            )
            if not outcome.failure
        ]
        return entrants, points

    def _searched(
        self, flops: int, trials: Sequence[TrialRecord] | None, executor: JobRunner
    ) -> _Chosen:
        design, note = None, "no trial finished within the budget"
        if trials is None:
            # Just off the budget, so that it is not taken for a baseline and counted once.
            design, note = self._plan.typical(0.95 * flops), ""
        elif best := best_within(trials, flops):
            design, note = stored_design(executor.store, best), f"trial {best.number}"
            if design.narrowing and design.flops > flops:  # the trial fits, and so must other seeds
                design = replace(design, narrowing=replace(design.narrowing, flops=flops))
        entrant = Entrant(flops, "searched", "searched", design, note)
        return _Chosen(entrant, self._plan.setup.job(design) if design else None)

    def _chosen_baselines(self, executor: JobRunner) -> list[_Chosen]:
        """Each at its best option and rate, by short trainings."""
        setup = self._plan.setup
        short = whole_batches(_SHORT_SHARE * setup.images, setup.recipe.batch_size)
        bests = executor.best_of(
            [
                setup.job(design, images=short).at_rate(r)
                for design in each.options
                for r in each.rates
            ]
            for _, each in self._baselines
        )
        chosen = []
        for (flops, baseline), best in zip(self._baselines, bests, strict=True):
            if isinstance(best, Job):
                name, note = _name(baseline, best.design), baseline.options[best.design]
                entrant = Entrant(flops, name, baseline.role, best.design, note)
                chosen.append(_Chosen(entrant, replace(best, images=setup.images)))
            else:
                problem = best or baseline.problem
                chosen.append(
                    _Chosen(Entrant(flops, baseline.name, baseline.role, None, problem), None)
                )
        return chosen

    def _rescaled(self, executor: JobRunner) -> list[_Chosen]:
        """At each budget, the best rescaling after two rounds of full trainings."""
        options = dict(self._rescalings)
        firsts = executor.best_of(map(list, options.values()))
        for flops, first in zip(self._plan.compared, firsts, strict=True):
            if isinstance(first, Job):
                options[flops] = self._rescalings_at(flops, like=first.design)
        chosen = []
        for flops, best in zip(options, executor.best_of(map(list, options.values())), strict=True):
            if isinstance(best, Job):
                job, design, note = best, best.design, options[flops][best]
            else:
                job, design = None, None
                note = best or f"no rescaling fits {self._plan.limits(flops)}"
            chosen.append(_Chosen(Entrant(flops, "rescaled", "rescaled", design, note), job))
        return chosen

    def _rescalings_at(self, flops: int, like: Design | None = None) -> dict[Job, str]:
        plan, setup = self._plan, self._plan.setup
        options = setup.start.rescalings(plan.space, plan.limits(flops), fill=plan.fill, like=like)
        return {setup.job(design): note for design, note in options.items()}

    def _curve_jobs(self, chosen: Sequence[_Chosen]) -> dict[Job, str]:
        """v3 and v4 at the top of each band. At a compared budget, that is their first seed."""
        setup, seed = self._plan.setup, self._plan.seeds[0]
        jobs = {
            replace(job, seed=seed, test=True): entrant.name
            for entrant, job in chosen
            if job and entrant.name in HAND_DESIGNED
        }
        for baseline in self._cheaper_hand_designed:
            if design := next(iter(baseline.options), None):
                jobs[setup.job(design, seed=seed)] = baseline.name
        return jobs

    def _at_each_rate(self, chosen: _Chosen) -> list[Job]:
        """Whatever meets at the full budget may be recommended, and so keeps its weights."""
        if chosen.job is None:
            return []
        is_full = chosen.entrant.budget == self._plan.flops
        job = replace(chosen.job, images=self._images, keep_weights=is_full)
        return [job.at_rate(rate) for rate in self._plan.rates]


def _name(baseline: Baseline, design: Design) -> str:
    """`timm` and `timm@FLOPS` take the name of the model that was chosen."""
    family, at, flops = baseline.name.partition("@")
    if family == BEST_OF_TIMM and isinstance(design.architecture, TimmModel):
        return f"{TIMM}{design.architecture.model}{at}{flops}"
    return baseline.name


def retrain(
    entrants: Sequence[Entrant],
    options: Sequence[list[Job]],
    seeds: Sequence[int],
    executor: JobRunner,
    beside: Iterable[Job] = (),
) -> list[Entrant]:
    """Choose one of each entrant's jobs on validation data, then train and test it on each seed.

    The jobs `beside` are trained along with the seeds, so that no worker waits.
    """
    chosen = executor.best_of(options)
    seeded = (
        [replace(job, seed=seed, test=True) for seed in seeds] if isinstance(job, Job) else []
        for job in chosen
    )
    *trainings, _ = executor.trainings([*seeded, list(beside)])
    return [
        replace(entrant, trainings=own)
        if isinstance(choice, Job)
        else replace(entrant, design=None, note=choice or entrant.note)
        for entrant, choice, own in zip(entrants, chosen, trainings, strict=True)
    ]
