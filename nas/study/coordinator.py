"""One search from start to finish: search, compare, report and export."""

import shlex
from concurrent.futures import BrokenExecutor

import torch

from nas.errors import UserError, some
from nas.files import write_json, write_whole
from nas.results.exports import export
from nas.results.plot import plot_front
from nas.results.progress import Progress, format_duration
from nas.results.record import Entrant, TrialRecord, build_results, pareto_front, trial_records
from nas.results.run_folder import RunFolder, open_run
from nas.results.summary import summarize
from nas.study.candidates import Candidates
from nas.study.comparison import Comparison
from nas.study.plan import Plan
from nas.study.search import Search
from nas.study.trainings import Trainings
from nas.training.devices import training_dtype
from nas.training.job import Job
from nas.workers.local import LocalWorkers, local_workers

_PRECISIONS = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32"}


def coordinate(plan: Plan) -> None:
    again = f"repeat the command with {shlex.quote(f'run={plan.run.as_posix()}')}"
    with open_run(plan.run, plan.resolved_config()) as folder:
        try:
            with local_workers(plan.dataset, plan.device, plan.workers) as workers:
                _run(plan, folder, workers)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"To continue, {again}") from None
        except (BrokenExecutor, torch.OutOfMemoryError, MemoryError):
            raise UserError(
                f"a worker ran out of memory or was killed; lower workers= and {again}, or start "
                "anew with a smaller recipe.batch_size or data.size"
            ) from None


def _run(plan: Plan, folder: RunFolder, workers: LocalWorkers) -> None:
    comparison = Comparison(plan)
    speed = workers.images_per_second(_typical_job(plan, comparison))
    flops = plan.budget.flops
    progress = Progress(speed, plan.dataset, plan.workers, flops)
    rungs, minutes = plan.rungs, plan.settings.search.minutes
    searching = sum(
        count * progress.work(length, plan.typical_flops)
        for count, length in zip(rungs.trainings(plan.trials or 10**9), rungs.lengths, strict=True)
    )
    rescaling = len(comparison.rescaling_jobs) * progress.work(plan.images, flops)
    retraining = comparison.expected_retrainings * progress.work(plan.images, flops, test=True)
    _print_plan(
        plan, min(searching / speed, 60 * (minutes or 10**9)), (rescaling + retraining) / speed
    )

    trainings = Trainings(folder.store, workers, progress)
    with progress.phase("Searching", searching, rescaling + retraining):
        search = Search(plan, folder, trainings, progress)
        search.run()
    trials = trial_records(folder.study)
    if search.exhausted:
        print(f"The space has no other network in this range of FLOPs: {len(trials)} were tried.")
    if not any(trial.state == "complete" for trial in trials):
        reason = next(trial.failure for trial in trials if trial.failure)
        raise UserError(f"every trial failed: {reason}; try a lower recipe.learning_rate")

    with progress.phase("Choosing the rescaled baseline", rescaling, retraining):
        entrants = comparison.choose(trials, folder.store, trainings)
    with progress.phase("Retraining the entrants", retraining, 0):
        comparison.retrain(entrants, trainings)

    results = build_results(plan.resolved_config(), plan.dataset, trials, entrants)
    results["exports"] = {
        name: export(folder.path / "export" / name, job, folder.store, plan.dataset)
        for name, job in _to_export(plan, folder, trials, entrants).items()
    }
    write_whole(folder.path / "front.png", plot_front(results))
    write_json(folder.path / "results.json", results)
    print(summarize(results, plan.run))


def _to_export(
    plan: Plan, folder: RunFolder, trials: list[TrialRecord], entrants: list[Entrant]
) -> dict[str, Job]:
    """The front as it was trained, and the winner's seed with the best validation score."""
    jobs = {
        f"trial_{trial.number}": plan.job(folder.store.architecture(trial.fingerprint))
        for trial in pareto_front(trials)
    }
    winner = next(e for e in entrants if (e.name, e.budget) == ("searched", plan.budget.flops))
    if seeds := [(job, outcome) for job, outcome in winner.trainings if not outcome.failure]:
        jobs["best"], _ = max(seeds, key=lambda seed: seed[1].val_accuracy)
    else:
        jobs["best"] = list(jobs.values())[-1]
    return jobs


def _typical_job(plan: Plan, comparison: Comparison) -> Job:
    """A job to time: a rescaled network of middling depth and stride, if any fits."""
    if jobs := comparison.rescaling_jobs:
        return jobs[len(jobs) // len(plan.compared) // 2]
    candidates = Candidates(plan.space, plan.dataset.task, plan.budget)
    architecture = candidates.realize(candidates.check_reachable())
    assert architecture is not None
    return plan.job(architecture)


def _print_plan(plan: Plan, search_seconds: float, comparison_seconds: float) -> None:
    data, task = plan.settings.data, plan.dataset.task
    names = f" ({some(list(plan.dataset.classes), 3)})" if data.path else ""
    counts = plan.dataset.summary()
    precision = _PRECISIONS[training_dtype(torch.device(plan.device))]
    trials = f"{plan.trials} trials in " if plan.trials else "search for "
    print(
        f"Plan: {data.path or data.name}, {task.classes} classes{names} at {task.size} px "
        f"({counts['train']:,} train, {counts['val']:,} val, {counts['test']:,} test); "
        f"budget {plan.budget}; {plan.device}, {precision}, "
        f"{plan.workers} worker{'s' * (plan.workers > 1)}; "
        f"{trials}about {format_duration(search_seconds)}, "
        f"then about {format_duration(comparison_seconds)} to compare; run={plan.run}",
        *(f"Note: {note}" for note in plan.notes),
        sep="\n",
        flush=True,
    )
