"""Choosing the entrants on validation data, then retraining and testing them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nas.results.verdicts import Entrant
from nas.run.executor import Batches
from nas.run.migration import is_earlier_timm_export
from nas.run.records import TrialRecord
from nas.run.trials import best_within, stored_design
from nas.study.plan import Plan
from nas.training.job import Design, Job


class Comparison:
    """The searched network and its baselines, at each compared budget."""

    def __init__(self, plan: Plan, images: int) -> None:
        """Entrants are chosen at the search's full length, and retrained on `images`.

        Baselines are fitted now, since a limit on latency is best measured while nothing trains.
        """
        self._plan, self._images, start = plan, images, plan.setup.start
        self._baselines: dict[int, list[Entrant]] = {}
        for flops in plan.compared:
            limits, is_full, found = plan.limits(flops), flops == plan.flops, []
            for family in plan.families:
                found.append(start.fitted(family, limits, fill=plan.fill))
                found += start.at_published_widths(family, limits, is_full_budget=is_full)
            found += plan.at_own_cost if is_full else []
            self._baselines[flops] = [Entrant(flops, *baseline) for baseline in found]
        self._rescalings = {flops: self._rescalings_at(flops) for flops in plan.compared}

    def asked(self, trials: int) -> dict[str, Any]:
        """What tells it from another comparison of a search, which has this many trials."""
        plan, config = self._plan, self._plan.setup.config
        return {
            "trials": trials,
            "images": self._images,
            "baselines": config["baselines"],
            # The key is as stored comparisons have it.
            "guests": [baseline.design.key for baseline in plan.at_own_cost if baseline.design],
            **config["compare"],
        }

    def run(self, executor: Batches, trials: Sequence[TrialRecord] | None = None) -> list[Entrant]:
        """Every entrant, trained and tested. A rehearsal before the search has no `trials` yet."""
        entrants = []
        for flops, rescaled in zip(self._plan.compared, self._rescaled(executor), strict=True):
            entrants += [self._searched(flops, trials, executor), *self._baselines[flops], rescaled]
        # Nothing up to here has seen the test split.
        return retrain(entrants, list(map(self._jobs, entrants)), self._plan.seeds, executor)

    def _searched(
        self, flops: int, trials: Sequence[TrialRecord] | None, executor: Batches
    ) -> Entrant:
        if trials is None:
            # Just off the budget, so that it is not taken for a baseline and counted once.
            return Entrant(flops, "searched", "searched", self._plan.typical(0.95 * flops), "")
        if (best := best_within(trials, flops)) is None:
            return Entrant(
                flops, "searched", "searched", None, "no trial finished within the budget"
            )
        design = stored_design(executor.store, best)
        if design.narrowing and design.flops > flops:  # the trial fits, and so must other seeds
            design = replace(design, narrowing=replace(design.narrowing, flops=flops))
        return Entrant(flops, "searched", "searched", design, f"trial {best.number}")

    def _rescaled(self, executor: Batches) -> list[Entrant]:
        """At each budget, the best rescaling after two rounds."""
        options = dict(self._rescalings)
        firsts = executor.best_of(map(list, options.values()))
        for flops, first in zip(self._plan.compared, firsts, strict=True):
            if isinstance(first, Job):
                options[flops] = self._rescalings_at(flops, like=first.design)
        entrants = []
        for flops, best in zip(options, executor.best_of(map(list, options.values())), strict=True):
            if isinstance(best, Job):
                design, note = best.design, options[flops][best]
            else:
                design, note = None, best or f"no rescaling fits {self._plan.limits(flops)}"
            entrants.append(Entrant(flops, "rescaled", "rescaled", design, note))
        return entrants

    def _rescalings_at(self, flops: int, like: Design | None = None) -> dict[Job, str]:
        plan, setup = self._plan, self._plan.setup
        options = setup.start.rescalings(plan.space, plan.limits(flops), fill=plan.fill, like=like)
        return {setup.job(design): note for design, note in options.items()}

    def _jobs(self, entrant: Entrant) -> list[Job]:
        """The entrant's training at each learning rate."""
        if entrant.design is None:
            return []
        is_shipped = entrant.role == "timm" or entrant.is_searched_at(self._plan.flops)
        job = self._plan.setup.job(entrant.design, images=self._images, keep_weights=is_shipped)
        return [job.at_rate(rate) for rate in self._plan.rates]

    def winner(self, entrants: Sequence[Entrant]) -> Job | None:
        """The searched network's training with the best validation score, at the full budget."""
        best = next(e for e in entrants if e.is_searched_at(self._plan.flops)).best_seed
        return best.job if best else None

    def shipped_baselines(self, entrants: Sequence[Entrant]) -> dict[str, Job]:
        """The best seed of each of timm's models, since it may win, by its export's name."""
        exports = self._plan.setup.folder / "export"
        return {
            entrant.export: entrant.best_seed.job
            for entrant in entrants
            if entrant.best_seed and entrant.export
            if not is_earlier_timm_export(exports / entrant.export)
        }


def retrain(
    entrants: Sequence[Entrant],
    options: Sequence[list[Job]],
    seeds: Sequence[int],
    executor: Batches,
) -> list[Entrant]:
    """Choose one of each entrant's jobs on validation data, then train and test it on each seed."""
    chosen = executor.best_of(options)
    trainings = executor.trainings(
        [replace(job, seed=seed, test=True) for seed in seeds] if isinstance(job, Job) else []
        for job in chosen
    )
    return [
        replace(entrant, trainings=own)
        if isinstance(choice, Job)
        else replace(entrant, design=None, note=choice or entrant.note)
        for entrant, choice, own in zip(entrants, chosen, trainings, strict=True)
    ]
