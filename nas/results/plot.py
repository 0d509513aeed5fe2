"""`front.png`: the search on the validation split, beside the comparison on the test split."""

from pathlib import Path
from textwrap import fill

from matplotlib.axes import Axes
from matplotlib.ticker import (
    FuncFormatter,
    LogLocator,
    MaxNLocator,
    NullFormatter,
    PercentFormatter,
)

from nas.drawing import drawing
from nas.results.answer import deciding
from nas.results.colours import colour
from nas.results.curves import family_curves
from nas.results.statistics import seed_mean
from nas.results.tables import amount, metric_name, training_length
from nas.run.records import SearchResults, TrialRecord
from search_spaces.budget import format_amount

_LONGEST_LINE = 24  # of an entrant's name


def plot_front(path: Path, results: SearchResults) -> None:
    compared = results if results.comparison else deciding(results)
    with drawing(path, (12 if compared.comparison else 8, 4.8)) as figure:
        if compared.comparison:
            search, comparison = figure.subplots(1, 2, width_ratios=(2, 1))
            _plot_comparison(comparison, compared)
        else:
            search = figure.subplots()
        _plot_search(search, results)
        figure.suptitle(f"{results.space}: full length is {training_length(results)}")
        for axes in figure.axes:
            axes.spines[["top", "right"]].set_visible(False)


def _plot_search(axes: Axes, results: SearchResults) -> None:
    def points(trials: list[TrialRecord]) -> tuple[list[int], list[float]]:
        return [t.flops for t in trials], [t.score for t in trials]

    for state, label, face in (
        ("pruned", "trial, stopped early", "none"),
        ("complete", "trial, full length", "grey"),
    ):
        if chosen := [trial for trial in results.trials if trial.state == state]:
            axes.scatter(*points(chosen), s=20, facecolors=face, edgecolors="grey", label=label)
    axes.step(
        *points(results.front_trials),
        "o-",
        where="post",
        color=colour("searched"),
        label="front (best of many tries)",
    )

    for family, curve in family_curves(results).items():
        costs, scores = [p.flops for p in curve], [p.val_accuracy for p in curve]
        axes.plot(costs, scores, "d--", ms=4, color=colour(family), label=f"{family}, one seed")
    labelled = set()
    for row in results.comparison:
        if row.role != "searched":
            name, (mean, spread) = row.entrant, _mean_and_spread(row.val_accuracy)
            label = "" if name in labelled else name
            axes.errorbar(row.flops, mean, spread, fmt="s", color=colour(name), label=label)
            labelled.add(name)
    budget = results.budget.flops
    axes.axvline(budget, color="black", linestyle=":", lw=1, label=f"budget, {amount(budget)}")
    axes.set(xscale="log", xlabel="FLOPs (multiply-adds per image)")
    axes.set_ylabel(f"validation {metric_name(results)}")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y", alpha=0.3)
    axes.set_title("Search, on the validation split", fontsize=10)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5, 7)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda flops, _: format_amount(flops)))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.legend(fontsize=8, ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.14), frameon=False)


def _plot_comparison(axes: Axes, results: SearchResults) -> None:
    rows = results.comparison
    for height, row in enumerate(rows):
        mean, spread = _mean_and_spread(row.test_accuracy)
        axes.errorbar(mean, height, xerr=spread, fmt="s", color=colour(row.entrant), capsize=3)
    labels = [f"{fill(row.entrant, _LONGEST_LINE)}\n{amount(row.flops)}" for row in rows]
    axes.set_yticks(range(len(rows)), labels, fontsize=8)
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=f"test {metric_name(results)}")
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="x", alpha=0.3)
    title = f"Retrained on {results.training.images:,} images\n(mean and 95% interval over seeds)"
    axes.set_title(title, fontsize=10)


def _mean_and_spread(scores: list[float]) -> tuple[float, list[list[float]]]:
    """As `errorbar` takes them."""
    mean = seed_mean(scores)
    return mean.value, [[mean.value - mean.low], [mean.high - mean.value]]
