"""Testing claims: every variant at the same FLOPs, on fresh seeds, against its control."""

from collections.abc import Sequence
from dataclasses import replace

from nas.config.claims import Claim, Variant
from nas.config.settings import AblateSettings
from nas.errors import UserError, users_fault
from nas.results.verdicts import Entrant
from nas.run.executor import JobRunner
from nas.run.setup import Setup
from nas.study.comparison import retrain
from nas.training.job import Design, Job
from search_spaces.assembly import fit_knobs


class Ablation:
    """The trainings that test some claims."""

    def __init__(self, settings: AblateSettings, setup: Setup, claims: Sequence[Claim]) -> None:
        self._recipe, self._setup, self._claims = settings.recipe, setup, claims
        self._seeds = setup.fresh_seeds(settings.compare.seeds)
        self._variants = [(claim, variant) for claim in claims for variant in claim.variants]
        with users_fault():
            self._options = [self._jobs(claim, variant) for claim, variant in self._variants]
        if not any(self._options):
            raise UserError(f"no variant fits within {setup.limits}; raise the budget")

    @property
    def typical(self) -> Job:
        return next(jobs[0] for jobs in self._options if jobs)

    def run(self, executor: JobRunner) -> list[list[Entrant]]:
        """Each claim's variants, trained and tested."""
        limits = self._setup.limits
        entrants = [
            Entrant(limits.budget.flops, variant.name, "fitted", jobs[0].design, "")
            if jobs
            else Entrant(
                limits.budget.flops, variant.name, "fitted", None, f"it does not fit {limits}"
            )
            for (_, variant), jobs in zip(self._variants, self._options, strict=True)
        ]
        entrants = retrain(entrants, self._options, self._seeds, executor)
        if all(entrant.problem for entrant in entrants):
            raise UserError(f"every variant failed ({entrants[0].problem})")
        each = iter(entrants)
        return [[next(each) for _ in claim.variants] for claim in self._claims]

    def _jobs(self, claim: Claim, variant: Variant) -> list[Job]:
        """The variant at each of the claim's learning rates; none if it does not fit the budget."""
        setup, recipe = self._setup, replace(self._recipe, **variant.recipe)
        task = replace(setup.task, batch_norm=recipe.batch_norm)
        tree = fit_knobs(variant.network.knobs({}, task), task, setup.limits.budget, fill=True)
        if tree is None:
            return []
        job = setup.job(Design(tree), recipe=recipe.without_length())
        return [job.at_rate(rate) for rate in claim.rates]
