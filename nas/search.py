"""The search command, and `nas.find`."""

from typing import TYPE_CHECKING, Any

from nas.command import run_command

if TYPE_CHECKING:
    from nas.results.opened import OpenedRun


def find(*arguments: str, **options: Any) -> "OpenedRun":
    """Search a space, compare the best network with its baselines, and export the front.

    The options are those of `python -m nas.search`, as keywords or as `"name=value"`. A dictionary
    stands for a section, as in `budget={"flops": "20M"}`. `data` may be arrays or a `Dataset` too.
    """
    # Imported here, so that --help needs none of them.
    from nas.config.settings import SearchSettings
    from nas.results.opened import open_run
    from nas.run.config import located
    from nas.run.exporting import export, export_baselines
    from nas.run.request import requested
    from nas.run.run import is_settled, start_run
    from nas.study.comparison import Comparison
    from nas.study.plan import plan_search
    from nas.study.recording import Recorder
    from nas.study.search import Search
    from nas.tracking.publish import following

    settings = requested(SearchSettings, arguments, options)
    plan = plan_search(located(settings, settings.family))
    if is_settled(plan.setup):
        return open_run(plan.setup.folder).printed()

    with (
        start_run(plan.setup) as run,
        run.study(settings.storage) as study,
        following(run.folder, settings.wandb),
    ):
        comparison = Comparison(plan, plan.setup.images)
        with run.executor() as executor:
            executor.prepare(plan.setup.job(plan.typical(plan.flops)))
            recorder = Recorder(run, executor.hardware)
            search = Search(plan, study, executor, recorder)
            searching = executor.expect("Searching", search.expected_jobs(), search.minutes_left)
            comparing = executor.expect("Comparing", executor.rehearse(comparison.run))
            effort = f"{plan.trials} trials in" if plan.trials else "search for"
            times = f"{effort} {searching}, then {comparing} to compare"
            advice = plan.setup.start.advice(plan.setup.data_record().train)
            run.announce(f"budget {plan.setup.limits}", executor.hardware, times, *advice)
            with searching:
                trials = search.run()
            with comparing:
                entrants = comparison.run(executor, trials)
                front, baselines = search.front_jobs(trials), comparison.shipped_baselines(entrants)
                ours = front | {"best": comparison.winner(entrants) or [*front.values()][-1]}
                executor.keep_only_weights_of([*ours.values(), *baselines.values()])
        export_baselines(run, baselines)
        recorder.finish(trials, entrants, export(run, ours))
        return open_run(run.folder, storage=settings.storage).printed()


if __name__ == "__main__":
    run_command("search", find)
