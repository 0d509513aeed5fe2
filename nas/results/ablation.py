"""An ablation's rows, as data, as a table and as a plot."""

from collections.abc import Sequence
from pathlib import Path
from statistics import mean

from nas.data.dataset import Dataset
from nas.drawing import drawing
from nas.results.summary import adaptation
from nas.results.tables import aligned, metric_name, points, training_length
from nas.results.verdicts import Entrant, gap, scores
from nas.run.records import (
    AblationResults,
    VariantRecord,
)
from search_spaces.budget import format_amount

_COLOURS = {"better": "#009e73", "worse": "#d55e00", "unclear": "#777777"}
_LINEAR_POINTS = 5  # beyond which the plot's axis is compressed


def variant_records(entrants: Sequence[Entrant], dataset: Dataset) -> list[VariantRecord]:
    """Each variant's scores, and its verdict against the first or why that is withheld."""
    control = entrants[0]

    def record(entrant: Entrant) -> VariantRecord:
        own = None if entrant.problem else scores(entrant, dataset, latencies={})
        withheld = entrant.problem or control.problem
        if withheld or entrant is control:
            return VariantRecord(entrant.name, own, withheld=withheld)
        if entrant.trainings[0].job == control.trainings[0].job:
            return VariantRecord(
                entrant.name, own, withheld="here it is the same training as the control"
            )
        return VariantRecord(entrant.name, own, gap(entrant, control, dataset))

    return list(map(record, entrants))


def summarize_ablation(results: AblationResults, run: Path) -> str:
    claims = results.claims
    against = f"against the control (points, 95% interval, {results.training.seeds} seeds)"
    cells = [_cells(row, len(claim.rates) > 1) for claim in claims for row in claim.variants]
    header, *body = aligned([("", "FLOPs", "params", "test", against), *cells], left=(0, 4))
    lines, each = ["", _title(results), header], iter(body)
    for claim in claims:
        lines += [f"{claim.name}: {claim.claim}", *(next(each) for _ in claim.variants)]
    return "\n".join(
        [
            *lines,
            "",
            "Verdicts hold for this training length only, and where nothing differs about one in "
            "twenty is a fluke.",
            *adaptation(results),
            f"One FLOP is one multiply-add. Also in {run}: ablation.png and results.json",
        ]
    )


def plot_ablation(path: Path, results: AblationResults) -> None:
    rows = [
        (f"{claim.name}: {row.name}, against {claim.variants[0].name}", row)
        for claim in results.claims
        for row in claim.variants[1:]
    ]
    with drawing(path, (11, 1.5 + 0.3 * len(rows))) as figure:
        axes = figure.subplots()
        for height, (_, row) in enumerate(rows):
            if found := row.gap:
                colour = _COLOURS[found.verdict]
                low, high = found.interval
                axes.hlines(height, 100 * low, 100 * high, color=colour)
                axes.plot(100 * found.difference, height, "o", color=colour)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_xscale("symlog", linthresh=_LINEAR_POINTS, linscale=1.5)
        low, high = axes.get_xlim()
        ticks = [sign * tick for sign in (-1, 1) for tick in (0, 1, 2, 3, 4, 5, 10, 20, 50)]
        ticks = sorted({tick for tick in ticks if low <= tick <= high})
        axes.set_xticks(ticks, [f"{tick:+}" if tick else "0" for tick in ticks])
        axes.set_yticks(range(len(rows)), [label for label, _ in rows], fontsize=9)
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.secondary_yaxis("right").set_yticks(
            range(len(rows)),
            [row.gap.verdict if row.gap else "withheld" for _, row in rows],
            fontsize=9,
        )
        axes.set_xlabel(f"points of test {metric_name(results)}, with 95% intervals")
        axes.grid(axis="x", alpha=0.3)
        figure.suptitle(f"{_title(results)}; one FLOP is one multiply-add", fontsize=10)


def _title(results: AblationResults) -> str:
    return (
        f"{results.space} fitted to {format_amount(results.budget.flops)} FLOPs, "
        f"{metric_name(results)} after {training_length(results)}"
    )


def _cells(row: VariantRecord, is_tuned: bool) -> tuple[str, ...]:
    result = f"{row.gap.verdict:7} {points(row.gap)}" if row.gap else "control"
    if row.withheld:
        result = f"no verdict ({row.withheld})"
    if (own := row.scores) is None:
        return row.name, "", "", "", result
    if is_tuned:
        result += f", learning rate {own.learning_rate:.3g}"
    cost = map(format_amount, (own.flops, own.params))
    return row.name, *cost, f"{mean(own.test_accuracy):.1%}", result
