"""The export command."""

from nas.command import run_command


def main(*arguments: str) -> None:
    """Add every format to a search's best export within a budget."""
    # Imported here, so that --help needs none of them.
    from nas.config.architectures import named_budget
    from nas.config.compose import read_settings
    from nas.config.settings import ExportSettings
    from nas.results.answer import best_export
    from nas.results.summary import summarize_export
    from nas.run.reading import read_results, run_path
    from search_spaces import Task

    settings = read_settings(ExportSettings, arguments)
    run, budget = run_path(settings.run), settings.budget
    results = read_results(run, finished=True)
    data = results.data
    task = Task(data.size, len(data.preprocessing["mean"]), len(data.classes))
    flops = None if budget.flops == "auto" else named_budget(budget, task).flops
    name = best_export(results, flops, budget.params, budget.latency_ms)

    from nas.exports.folder import add_formats  # torch loads here, after mistakes are answered

    add_formats(run / "export" / name)
    print(summarize_export(results, name, run))


if __name__ == "__main__":
    run_command("export", main)
