"""An ablation's rows, as data, as a table and as a plot."""

from collections.abc import Sequence
from pathlib import Path
from statistics import mean

from nas.data.dataset import Dataset
from nas.results.figures import drawing
from nas.results.reading import Results
from nas.results.summary import adaptation
from nas.results.tables import aligned, metric_name, points, training_length
from nas.results.verdicts import Entrant, Row, scores, verdict
from search_spaces.budget import format_amount

_COLOURS = {"better": "#009e73", "worse": "#d55e00", "unclear": "#777777"}
_LINEAR_POINTS = 5  # beyond which the plot's axis is compressed


def ablation_rows(entrants: Sequence[Entrant], dataset: Dataset) -> list[Row]:
    """Each variant's scores, and its verdict against the first or why that is withheld."""
    control, rows = entrants[0], []
    for entrant in entrants:
        row: Row = {"name": entrant.name}
        if not entrant.problem:
            row |= scores(entrant, dataset)
        if problem := entrant.problem or control.problem:
            row["withheld"] = problem
        elif entrant is not control and entrant.trainings[0][0] == control.trainings[0][0]:
            row["withheld"] = "here it is the same training as the control"
        elif entrant is not control:
            row |= verdict(entrant, control, dataset)
        rows.append(row)
    return rows


def summarize_ablation(results: Results, run: Path) -> str:
    claims = results["claims"]
    against = f"against the control (points, 95% interval, {results['training']['seeds']} seeds)"
    cells = [_cells(row, len(claim["rates"]) > 1) for claim in claims for row in claim["variants"]]
    header, *body = aligned([("", "FLOPs", "params", "test", against), *cells], left=(0, 4))
    lines, each = ["", _title(results), header], iter(body)
    for claim in claims:
        lines += [f"{claim['name']}: {claim['claim']}", *(next(each) for _ in claim["variants"])]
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


def plot_ablation(path: Path, results: Results) -> None:
    rows = [
        (f"{claim['name']}: {row['name']}, against {claim['variants'][0]['name']}", row)
        for claim in results["claims"]
        for row in claim["variants"][1:]
    ]
    with drawing(path, (11, 1.5 + 0.3 * len(rows))) as figure:
        axes = figure.subplots()
        for height, (_, row) in enumerate(rows):
            if "verdict" in row:
                colour = _COLOURS[row["verdict"]]
                axes.hlines(height, *(100 * end for end in row["interval"]), color=colour)
                axes.plot(100 * row["difference"], height, "o", color=colour)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_xscale("symlog", linthresh=_LINEAR_POINTS, linscale=1.5)
        low, high = axes.get_xlim()
        ticks = [sign * tick for sign in (-1, 1) for tick in (0, 1, 2, 3, 4, 5, 10, 20, 50)]
        ticks = sorted({tick for tick in ticks if low <= tick <= high})
        axes.set_xticks(ticks, [f"{tick:+}" if tick else "0" for tick in ticks])
        axes.set_yticks(range(len(rows)), [label for label, _ in rows], fontsize=9)
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.secondary_yaxis("right").set_yticks(
            range(len(rows)), [row.get("verdict", "withheld") for _, row in rows], fontsize=9
        )
        axes.set_xlabel(f"points of test {metric_name(results)}, with 95% intervals")
        axes.grid(axis="x", alpha=0.3)
        figure.suptitle(f"{_title(results)}; one FLOP is one multiply-add", fontsize=10)


def _title(results: Results) -> str:
    return (
        f"{results['space']} fitted to {format_amount(results['budget']['flops'])} FLOPs, "
        f"{metric_name(results)} after {training_length(results)}"
    )


def _cells(row: Row, is_tuned: bool) -> tuple[str, ...]:
    result = f"{row['verdict']:7} {points(row)}" if "verdict" in row else "control"
    if "withheld" in row:
        result = f"no verdict ({row['withheld']})"
    if "flops" not in row:
        return row["name"], "", "", "", result
    return (
        row["name"],
        format_amount(row["flops"]),
        format_amount(row["params"]),
        f"{mean(row['test_accuracy']):.1%}",
        result + f", learning rate {row['learning_rate']:.3g}" * is_tuned,
    )
