"""Testing claims: every variant at the same FLOPs, on fresh seeds, against its control."""

from collections.abc import Sequence
from dataclasses import replace

from nas.config.claims import Claim, Variant
from nas.config.settings import AblateSettings
from nas.errors import UserError, users_fault
from nas.files import write_json
from nas.results.ablation import ablation_rows, plot_ablation, summarize_ablation
from nas.results.progress import Progress, format_duration
from nas.results.reading import FORMAT
from nas.results.run_folder import RESULTS
from nas.results.verdicts import Entrant
from nas.study.comparison import retrain
from nas.study.session import open_run, open_workers, print_plan, show_data
from nas.study.setup import Setup, set_up
from nas.study.trainings import Trainings
from nas.training.job import Design, Job
from nas.training.store import Store
from search_spaces.assembly import fit_knobs
from search_spaces.families.own import short_name


def ablate(settings: AblateSettings, claims: Sequence[Claim]) -> None:
    family = short_name(settings.space["family"])
    setup = set_up(settings, f"ablate-{family}", family)
    with users_fault():
        options = [_jobs(setup, claim, variant) for claim in claims for variant in claim.variants]
    if not (fitting := [jobs for jobs in options if jobs]):
        raise UserError(f"no variant fits within {setup.budget}; raise the budget")
    tested = {claim.name: claim.to_config() for claim in claims}
    with open_run(setup, tested=tested):
        with open_workers(setup) as workers:
            show_data(setup)
            speed, flops = workers.images_per_second(fitting[0][0]), setup.budget.flops
            progress = Progress(speed, setup.dataset, len(setup.devices), flops)
            tunings = len({job for jobs in fitting if len(jobs) > 1 for job in jobs})
            retrainings = len({tuple(jobs) for jobs in fitting}) * settings.compare.seeds
            work = progress.work(setup.images, flops, test=True)
            time = format_duration((tunings + retrainings) * work / speed)
            trainings = f"{tunings + retrainings} trainings in about {time}"
            print_plan(setup, f"budget {setup.budget}", workers.hardware, trainings)
            entrants = [
                Entrant(flops, variant.name, jobs[0].design, "")
                if jobs
                else Entrant(flops, variant.name, None, f"it does not fit {setup.budget}")
                for variant, jobs in zip(
                    (v for c in claims for v in c.variants), options, strict=True
                )
            ]
            with progress.phase("Training the variants", (tunings + retrainings) * work, 0):
                seeds = setup.fresh_seeds(settings.compare.seeds)
                entrants = retrain(
                    entrants, options, seeds, Trainings(Store(setup.run), workers, progress)
                )
        if all(entrant.problem for entrant in entrants):
            raise UserError(f"every variant failed ({entrants[0].problem})")

        each = iter(entrants)
        results = {
            "format": FORMAT,
            "command": "ablate",
            "space": family,
            "metric": setup.settings.metric,
            "budget": {"flops": flops, "params": setup.budget.params},
            "data": setup.data_summary(),
            "training": {"images": setup.images, "seeds": settings.compare.seeds},
            "claims": [
                {
                    "name": claim.name,
                    "claim": claim.statement,
                    "rates": claim.rates,
                    "variants": ablation_rows([next(each) for _ in claim.variants], setup.dataset),
                }
                for claim in claims
            ],
        }
        plot_ablation(setup.run / "ablation.png", results)
        write_json(setup.run / RESULTS, results)
        print(summarize_ablation(results, setup.run))


def _jobs(setup: Setup[AblateSettings], claim: Claim, variant: Variant) -> list[Job]:
    """The variant at each of the claim's learning rates; none if it does not fit the budget."""
    recipe = replace(setup.settings.recipe, **variant.recipe)
    own = replace(setup, settings=replace(setup.settings, recipe=recipe))
    task = replace(setup.task, batch_norm=recipe.batch_norm)
    tree = fit_knobs(variant.network.knobs({}, task), task, own.budget, fill=True)
    return [own.job(Design(tree)).at_rate(rate) for rate in claim.rates] if tree else []
