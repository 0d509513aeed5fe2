"""The files that show a run's results. Each can be rebuilt from the folder alone."""

from pathlib import Path

from nas.files import write_csv, write_whole
from nas.results.plot import plot_front
from nas.results.report.search import search_page
from nas.results.report.training import training_page
from nas.run.config import raw_config
from nas.run.records import SearchResults, TrainResults

_COLUMNS = (
    *("number", "state", "fingerprint", "flops", "params", "latency_ms"),
    *("val_accuracy", "images", "seconds", "failure"),
)


def write_views(
    run: Path, results: SearchResults | TrainResults, images: bool | None = None
) -> None:
    """`images` is whether the report shows the user's pictures; by default, as the run has it."""
    if images is None:
        images = (raw_config(run) or {}).get("report", {}).get("images") is not False
    if isinstance(results, TrainResults):
        write_whole(run / "report.html", training_page(results, run, images))
        return
    write_whole(run / "report.html", search_page(results, run, images))
    _write_trials(run / "trials.csv", results)
    plot_front(run / "front.png", results)


def _write_trials(path: Path, results: SearchResults) -> None:
    trials, front = results.trials, set(results.front)
    knobs = sorted({name for trial in trials for name in trial.knobs} - {"flops"})
    rows = [
        [
            *(getattr(trial, key) for key in _COLUMNS),
            trial.number in front,
            *map(trial.knobs.get, knobs),
        ]
        for trial in trials
    ]
    header = [f"val_{results.metric}" if key == "val_accuracy" else key for key in _COLUMNS]
    write_csv(path, [[*header, "on_front", *knobs], *rows])
