"""The report command."""

from typing import TYPE_CHECKING

from nas.config.command import run_command

if TYPE_CHECKING:
    from nas.config.settings import ReportSettings

USAGE = """
usage: python -m nas.report run=DIR [wandb.project=NAME]

Rebuilds report.html, trials.csv and front.png from a search's folder alone, also while the search
runs or after the folder has moved.

  wandb.project=NAME            also upload the search as a W&B sweep; repeating it adds no copies
  wandb.entity=TEAM
  wandb.mode=online|offline
"""


def main(settings: "ReportSettings") -> None:
    from nas.results.reading import read_results, run_path
    from nas.results.views import write_views
    from nas.tracking.publish import upload

    run = run_path(settings.run)
    results = read_results(run)
    write_views(run, results)
    print(f"Report: {run / 'report.html'}", flush=True)
    if settings.wandb.project:
        print(upload(run, settings.wandb))


if __name__ == "__main__":
    run_command(main, "ReportSettings", USAGE)
