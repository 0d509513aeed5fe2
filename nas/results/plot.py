"""`front.png`: the search on the validation split, beside the comparison on the test split."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from nas.drawing import drawing
from nas.results.colours import colour
from nas.results.statistics import seed_mean
from nas.results.tables import metric_name, training_length
from nas.run.records import (
    EntrantRecord,
    SearchResults,
    TrialRecord,
)
from search_spaces.budget import format_amount


def plot_front(path: Path, results: SearchResults) -> None:
    with drawing(path, (11, 4.8)) as figure:
        search, comparison = figure.subplots(1, 2, width_ratios=(3, 2))
        _plot_search(search, results)
        _plot_comparison(comparison, results)
        figure.suptitle(f"{results.space}: full length is {training_length(results)}")
        for axes, split in ((search, "validation"), (comparison, "test")):
            axes.set_ylabel(f"{split} {metric_name(results)}")
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.grid(axis="y", alpha=0.3)
            axes.spines[["top", "right"]].set_visible(False)


def _plot_search(axes: Axes, results: SearchResults) -> None:
    def points(trials: list[TrialRecord]) -> tuple[list[int], list[float]]:
        return [t.flops for t in trials], [t.score for t in trials]

    for state, label, fill in (
        ("pruned", "trial, stopped early", "none"),
        ("complete", "trial, full length", "grey"),
    ):
        if chosen := [trial for trial in results.trials if trial.state == state]:
            axes.scatter(*points(chosen), s=20, facecolors=fill, edgecolors="grey", label=label)
    axes.step(
        *points(results.front_trials),
        "o-",
        where="post",
        color=colour("searched"),
        label="front (best of many tries)",
    )

    labelled = set()
    for row in results.comparison:
        if row.role != "searched":
            name = row.entrant
            _interval(axes, row.flops, row, "val_accuracy", "" if name in labelled else name)
            labelled.add(name)
    axes.axvline(results.budget.flops, color="black", linestyle=":", lw=1, label="budget")
    axes.set(xscale="log", xlabel="FLOPs (multiply-adds per image)")
    axes.set_title("Search, on the validation split", fontsize=10)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5, 7)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda flops, _: format_amount(flops)))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.legend(fontsize=8, ncols=4, loc="upper center", bbox_to_anchor=(0.5, -0.14), frameon=False)


def _plot_comparison(axes: Axes, results: SearchResults) -> None:
    rows = results.comparison
    for position, row in enumerate(rows):
        _interval(axes, position, row, "test_accuracy")
    labels = [f"{row.entrant}\n{format_amount(row.flops)}" for row in rows]
    axes.set_xticks(range(len(rows)), labels, fontsize=8, rotation=90 if len(rows) > 4 else 0)
    axes.set(xlim=(-0.5, max(len(rows), 1) - 0.5))
    axes.set_title("Retrained, on the test split (95% interval over seeds)", fontsize=10)


def _interval(axes: Axes, x: float, row: EntrantRecord, score: str, label: str = "") -> None:
    mean = seed_mean(getattr(row, score))
    axes.errorbar(
        x,
        mean.value,
        mean.high - mean.value,
        fmt="s",
        color=colour(row.entrant),
        capsize=3,
        label=label,
    )
