"""The report command."""

from nas.command import run_command


def main(*arguments: str) -> None:
    """Rebuild a run's views from its folder, and upload a search to W&B if a project is named."""
    # Imported here, so that --help needs none of them.
    from nas.config.compose import read_settings
    from nas.config.settings import ReportSettings
    from nas.results.opened import open_run
    from nas.results.views import write_views
    from nas.run.reading import run_path
    from nas.tracking.publish import upload

    settings = read_settings(ReportSettings, arguments)
    run = run_path(settings.run)
    write_views(run, open_run(run).results, settings.report.images)
    print(f"Report: {run / 'report.html'}", flush=True)
    if settings.wandb.project:
        print(upload(run, settings.wandb))


if __name__ == "__main__":
    run_command("report", main)
