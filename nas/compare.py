"""The compare command."""

from nas.command import run_command


def main(*arguments: str) -> None:
    """Repeat a finished search's comparison, with another length, seeds, budgets or baselines."""
    # Imported here, so that --help needs none of them.
    from dataclasses import replace

    from nas.config.compose import split_options
    from nas.errors import UserError
    from nas.results.summary import summarize_comparison
    from nas.run.exporting import export, export_baselines
    from nas.run.reading import read_results, run_path
    from nas.run.request import requested_comparison
    from nas.run.run import reopen_run
    from nas.run.setup import full_length
    from nas.study.comparison import Comparison
    from nas.study.plan import plan_search
    from nas.study.recording import comparison_number, record_comparison

    folder = run_path(split_options(arguments).get("run", "auto"))
    search = read_results(folder, finished=True)
    settings = requested_comparison(arguments, folder)
    # Entrants are still chosen at the search's own length.
    own_length = replace(settings.recipe, images=search.training.images, epochs=None)
    plan = plan_search(replace(settings, run=str(folder), recipe=own_length))
    if plan.setup.dataset.fingerprint != search.data.fingerprint:
        raise UserError(f"the images, their labels or their splits are not those that {folder} had")
    images = full_length(settings.recipe, search.data.train, plan.setup.images)

    with reopen_run(plan.setup) as run:
        comparison = Comparison(plan, images)
        asked = comparison.asked(len(search.trials))
        number = comparison_number(run, asked)
        with run.executor() as executor:
            executor.prepare(plan.setup.job(plan.typical(plan.flops)))
            expected = comparison.expected_jobs(executor, search.trials)
            comparing = executor.expect("Comparing", expected)
            run.announce(executor.hardware, f"{images:,} images for each, in {comparing}")
            with comparing:
                compared = comparison.run(run, executor, search.trials)
                ours = {f"compare_{number}": compared.winner} if compared.winner else {}
                executor.restore_weights(shipped := [*ours.values(), *compared.shipped.values()])
            if images != plan.setup.images:  # weights of the search's length may be its exports'
                trained = (each.job for entrant in compared.entrants for each in entrant.trainings)
                executor.drop_weights_of(job for job in trained if job not in shipped)
        export_baselines(run, compared.shipped)
        exports, hardware = export(run, ours), executor.hardware
        later = record_comparison(run, asked, compared.entrants, exports, hardware, compared.curves)
        print(summarize_comparison(read_results(folder, finished=True), later, folder))


if __name__ == "__main__":
    run_command("compare", main)
