"""The search command, and `nas.find`."""

from typing import TYPE_CHECKING, Any

from nas.command import run_command

if TYPE_CHECKING:
    from nas.results.opened import OpenedRun


def find(*arguments: str, **options: Any) -> OpenedRun:
    """Search a space, compare the best network with its baselines, and export the front.

    The options are those of `python -m nas.search`, as keywords or as `"name=value"`. A dictionary
    stands for a section, as in `budget={"flops": "20M"}`. `data` may be arrays or a `Dataset` too.
    """
    # Imported here, so that --help needs none of them.
    from nas.config.keywords import as_arguments
    from nas.results.opened import open_run
    from nas.run.exporting import export, export_baselines
    from nas.run.run import is_settled, start_run
    from nas.study.announcing import announce_search
    from nas.study.augmenting import choose_augmentation
    from nas.study.comparison import Compared, Comparison
    from nas.study.recording import Recorder
    from nas.study.search import Search, best_so_far
    from nas.study.starting import plan_requested
    from nas.tracking.publish import following

    settings, plan = plan_requested([*arguments, *as_arguments(options)])
    if is_settled(plan.setup):
        return open_run(plan.setup.folder).printed()

    with (
        start_run(plan.setup) as run,
        run.study(settings.storage) as study,
        following(run.folder, settings.wandb),
    ):
        with run.executor() as executor:
            searching, comparing = announce_search(plan, run, study, executor)
            with searching:
                plan = choose_augmentation(plan, run, executor)
                recorder = Recorder(run, executor.hardware)
                search = Search(plan, study, executor, recorder, best_so_far(run), run.opened_at)
                trials = search.run()
            with comparing:
                compared, front = Compared(), search.front_jobs(trials)
                if plan.is_compared:
                    compared = Comparison(plan, plan.setup.images).run(run, executor, trials)
                ours = front | {"best": compared.winner or [*front.values()][-1]}
                executor.keep_only_weights_of([*ours.values(), *compared.shipped.values()])
        export_baselines(run, compared.shipped)
        recorder.finish(trials, compared.entrants, export(run, ours), compared.curves)
        return open_run(run.folder, storage=settings.storage).printed()


if __name__ == "__main__":
    run_command("search", find)
