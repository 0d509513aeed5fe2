"""A finished search's comparison again, with another length, seeds, budgets or baselines."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from nas.config.migration import WAS_CUT, upgraded
from nas.config.settings import RepeatSettings, SearchSettings
from nas.config.validation import validate
from nas.errors import UserError
from nas.files import write_json
from nas.results.progress import Progress, format_duration
from nas.results.reading import COMPARISONS, FORMAT, Results, read_results
from nas.results.record import TrialRecord, pareto_front
from nas.results.run_folder import locked
from nas.results.summary import summarize_comparison
from nas.results.verdicts import judge
from nas.results.views import write_views
from nas.study.comparison import Comparison, best_seed
from nas.study.exporting import complete, export
from nas.study.latency import Latencies
from nas.study.plan import Plan
from nas.study.session import command_line, continuable, open_workers, print_plan
from nas.study.setup import whole_batches
from nas.study.trainings import Trainings
from nas.training.store import Store


def repeat_comparison(given: RepeatSettings, run: Path, results: Results) -> None:
    plan = _plan(given, run, results)
    images = _length(given, plan)
    asked = {
        "trials": len(results["trials"]),
        "images": images,
        "baselines": plan.settings.baselines,
        "guests": [each.key for each in plan.baselines_at_own_cost.values()],
        **asdict(plan.settings.compare),
    }
    with locked(run), continuable("repeat the command"):
        earlier = read_results(run, finished=True)["comparisons"]
        number = next((c["number"] for c in earlier if c["asked"] == asked), len(earlier) + 1)
        latencies = plan.latencies
        latencies.keep()
        comparison = Comparison(plan, latencies, images)
        trials = [TrialRecord(**trial) for trial in results["trials"]]
        with open_workers(plan) as workers:
            store = Store(run)
            typical = plan.job(pareto_front(trials)[-1].design(store))
            speed = workers.images_per_second((comparison.rescaling_jobs or [typical])[0])
            progress = Progress(speed, plan.dataset, len(plan.devices), plan.budget.flops)
            time = format_duration(sum(comparison.work(progress, store)) / speed)
            print_plan(plan, workers.hardware, f"{images:,} images for each, in about {time}")

            trainings = Trainings(store, workers, progress)
            entrants = comparison.run(trials, trainings)
            winner = best_seed(entrants, plan.budget.flops)
            trainings.restore_weights([winner] if winner else [])

        exports = {}
        if winner:
            exports[f"compare_{number}"] = export(plan, f"compare_{number}", winner, latencies)
        record = {
            "format": FORMAT,
            "number": number,
            "asked": asked,
            "training": results["training"] | {"images": images},
            "command": command_line("compare"),
            "hardware": workers.hardware,
            **judge(entrants, plan.dataset, latencies.known),
            "exports": exports,
        }
        write_json(run / COMPARISONS / f"{number}.json", record)
        write_views(run, results := read_results(run, finished=True))
        for name in exports:
            complete(plan, name)
        for job in (job for entrant in entrants for job, *_ in entrant.trainings):
            if job != winner and job.images != plan.images:
                store.weights(job).unlink(missing_ok=True)
        print(summarize_comparison(results, record, run))


def _plan(given: RepeatSettings, run: Path, results: Results) -> Plan:
    """The search's own plan, but for what was given."""
    if not results["options"]:
        raise UserError(f"{run} has no config.yaml, which says how its networks were trained")
    options = upgraded(
        results["options"] | {"command_line": results["run"]["command"]}, SearchSettings
    )
    if options.get(WAS_CUT):
        raise UserError(
            f"the networks of {run} were cut from a parent, and cannot be trained again; "
            "repeat its search in a new folder"
        )
    search = validate(SearchSettings, options | {"storage": None, "wandb": {}})
    settings = replace(
        search,
        run="auto",  # so that it is not taken for the search, continued with other settings
        device=given.device,
        workers=given.workers,
        launcher=given.launcher,
        checkpoint_minutes=given.checkpoint_minutes,
        hang_minutes=given.hang_minutes,
        baselines=search.baselines if given.baselines is None else given.baselines,
        compare=_changed(search.compare, given.compare),
        data=_changed(search.data, given.data),
    )
    plan = Plan.make(settings, data_of=run)
    if plan.dataset.fingerprint != results["data"]["fingerprint"]:
        raise UserError(f"the images, their labels or their splits are not those that {run} had")
    return replace(plan, settings=replace(plan.settings, run=str(run)), latencies=Latencies(run))


def _changed(options: Any, changes: Any) -> Any:
    return replace(options, **{name: v for name, v in vars(changes).items() if v is not None})


def _length(given: RepeatSettings, plan: Plan) -> int:
    images: float = given.recipe.images or plan.images
    if given.recipe.epochs:
        images = given.recipe.epochs * len(plan.dataset.split("train").labels)
    return whole_batches(images, plan.settings.recipe.batch_size)
