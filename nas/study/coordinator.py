"""One search from start to finish: search, compare, export and report."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from nas.errors import UserError
from nas.exports.verification import MismatchError
from nas.results.progress import Progress, format_duration
from nas.results.reading import read_results
from nas.results.record import TrialRecord, pareto_front, trial_records
from nas.results.recorder import Recorder
from nas.results.run_folder import PROGRESS, RESULTS
from nas.results.studies import StoredStudy, open_study
from nas.results.summary import summarize
from nas.results.verdicts import Entrant
from nas.study.comparison import Comparison, best_seed
from nas.study.exporting import complete, export
from nas.study.latency import Latencies
from nas.study.plan import Plan
from nas.study.search import Search
from nas.study.session import is_settled, open_run, open_workers, print_plan, show_data
from nas.study.trainings import Trainings
from nas.tracking.publish import following
from nas.training.job import Job
from nas.training.store import Store
from nas.workers.pool import Pool
from search_spaces import cost


def coordinate(plan: Plan) -> None:
    if is_settled(plan):
        print(summarize(read_results(plan.run, finished=True), plan.run))
        return
    store = Store(plan.run)
    with (
        open_run(plan) as config,
        open_study(plan.run, plan.settings.storage, config["id"], is_new=_is_new(plan)) as study,
        following(plan.run, plan.settings.wandb),
    ):
        latencies = plan.latencies
        comparison = Comparison(plan, latencies, plan.images)
        plan.fetch(_typical_job(plan, comparison), plan.settings.weights)
        recorder = Recorder(plan.run, config, plan.dataset, plan.notes)
        with open_workers(plan) as workers:
            show_data(plan)
            trials, entrants, exported = _train(
                plan, study, comparison, latencies, recorder, workers
            )
        latencies.measure(
            store.trained_architecture(j, o) for j in exported.values() if (o := store.get(j))
        )
        exports = {name: export(plan, name, job, latencies) for name, job in exported.items()}
        finish = partial(recorder.finish, trials, entrants, exports, latencies.known)
        try:
            complete(plan, "best")
        except MismatchError:
            finish()  # the search's answer does not depend on those formats
            raise
        results = finish()
        store.keep_only_weights_of(exported.values())
        print(summarize(results, plan.run), flush=True)


def _train(
    plan: Plan,
    study: StoredStudy,
    comparison: Comparison,
    latencies: Latencies,
    recorder: Recorder,
    workers: Pool,
) -> tuple[list[TrialRecord], list[Entrant], dict[str, Job]]:
    """All that needs workers. Returns the trials, the entrants, and the trainings to export."""
    speed = workers.images_per_second(typical := _typical_job(plan, comparison))
    recorder.hardware = workers.hardware
    flops, rungs, minutes = (
        cost(typical.architecture).flops,
        plan.rungs,
        plan.settings.search.minutes,
    )
    progress = Progress(speed, plan.dataset, len(plan.devices), flops)
    searching = sum(
        count * progress.work(length, plan.typical_flops)
        for count, length in zip(rungs.trainings(plan.trials or 10**9), rungs.lengths, strict=True)
    )
    in_time = min(searching, 60 * minutes * speed) if minutes else searching
    comparing = sum(comparison.work(progress, Store(plan.run)))
    limit = plan.settings.budget.latency_ms
    print_plan(
        plan,
        f"budget {plan.budget}" + (f" and {limit:g} ms" if limit else ""),
        workers.hardware,
        (f"{plan.trials} trials in" if plan.trials else "search for")
        + f" about {format_duration(in_time / speed)}, "
        f"then about {format_duration(comparing / speed)} to compare",
        *plan.start.advice(len(plan.dataset.split("train").labels)),
    )

    trainings = Trainings(Store(plan.run), workers, progress)
    with progress.phase("Searching", searching, comparing):
        search = Search(plan, study, trainings, lambda: recorder.update(study.optuna))
        search.run()
    if not (plan.run / RESULTS).exists():
        recorder.update(study.optuna, now=True)
    trials = trial_records(study.optuna)
    if search.exhausted:
        print(f"The space has no other network within the budget: {len(trials)} were tried.")
    if limit:
        trials = _confirm_latency(trials, limit, latencies, trainings.store)

    entrants = comparison.run(trials, trainings)
    exported = _to_export(plan, trainings.store, trials, entrants)
    trainings.restore_weights(exported.values())
    return trials, entrants, exported


def _confirm_latency(
    trials: Sequence[TrialRecord], limit: float, latencies: Latencies, store: Store
) -> list[TrialRecord]:
    """Now that nothing trains, measure the finalists properly, and mark those over the limit."""
    latencies.measure(store.architecture(t.fingerprint) for t in trials if t.state == "complete")
    marked = [replace(t, too_slow=latencies.known.get(t.fingerprint, 0) > limit) for t in trials]
    if not pareto_front(marked):
        raise UserError(
            f"every finalist turned out slower than budget.latency_ms={limit:g}; "
            "repeat the command with more search.trials"
        )
    return marked


def _to_export(
    plan: Plan, store: Store, trials: list[TrialRecord], entrants: list[Entrant]
) -> dict[str, Job]:
    """The front as it was trained, and the winner's seed with the best validation score."""
    jobs = {
        f"trial_{trial.number}": plan.job(trial.design(store), keep_weights=True)
        for trial in pareto_front(trials)
    }
    return jobs | {"best": best_seed(entrants, plan.budget.flops) or list(jobs.values())[-1]}


def _typical_job(plan: Plan, comparison: Comparison) -> Job:
    """A job to time: a rescaled network of middling depth and stride, if any fits."""
    if jobs := comparison.rescaling_jobs:
        return jobs[len(jobs) // len(plan.compared) // 2]
    candidates = plan.candidates()
    architecture = candidates.realize(candidates.check_reachable())
    assert architecture is not None
    return plan.job(architecture)


def _is_new(plan: Plan) -> bool:
    return not any((plan.run / name).exists() for name in (PROGRESS, RESULTS))
