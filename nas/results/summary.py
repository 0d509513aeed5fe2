"""A run's results as a few lines for the terminal."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mean
from textwrap import indent

from nas.results.answer import answer, deciding
from nas.results.commands import compare_command
from nas.results.curves import CURVES_CAVEAT, saving_sentences
from nas.results.mistakes import taken_for, worst_first
from nas.results.tables import (
    aligned,
    amount,
    cheapest_match,
    cost_columns,
    cost_text,
    majority_score,
    metric_name,
    training_length,
    verdict_text,
)
from nas.run.records import (
    LaterComparison,
    Mistakes,
    Results,
    SearchResults,
    TrainResults,
)
from search_spaces.families.dense import SMALLEST_UNPADDED

_FLOP = "One FLOP is one multiply-add."
_CAVEAT = f"Verdicts hold for this training length only. {_FLOP}"
_MOST_CLASSES = 12


def summarize(results: SearchResults, run: Path) -> str:
    if not results.finished:
        return _joined([_front(results), [answer(results, run).headline]])
    sections = [_front(results), _savings(results), *_comparisons(results), _classes(results)]
    return _joined([*sections, _closing(results, run)])


def summarize_comparison(results: SearchResults, later: LaterComparison, run: Path) -> str:
    found, compared = answer(results, run), results.as_of(later)
    uses = test_uses(results)
    closing = [
        _CAVEAT,
        f"The test split has now been used in {uses} comparison{'s' if uses > 1 else ''}.",
        *filter(None, [found.headline, found.reason, indent(found.code, "  ")]),
        f"Report: {run / 'report.html'}",
    ]
    return _joined([_savings(results), *_comparisons(compared), _classes(compared), closing])


def summarize_training(results: TrainResults, run: Path) -> str:
    """What `nas.train` has made."""
    best, top5 = results.exports["best"], results.test_top5
    lines = [
        f"After {training_length(results)}, {metric_name(results)} is {best.val_accuracy:.1%} "
        f"on validation and {best.test_accuracy:.1%}{f' (top-5 {top5:.1%})' if top5 else ''} "
        f"on the test split. {_FLOP}"
    ]
    if results.metric == "balanced_accuracy":
        lines += _by_class(
            results, {"export/best": results.per_class}, results.mistakes.get("best")
        )
    for name, facts in results.exports.items():
        scores = f"; {facts.val_accuracy:.1%} on validation, {facts.test_accuracy:.1%} on test"
        details = cost_text(facts) + ("" if name == "best" else scores)
        lines.append(f"Exported to {run / 'export' / name} ({details})")
    return "\n".join([*lines, f"Report: {run / 'report.html'}"])


def test_uses(results: SearchResults) -> int:
    """The number of comparisons that have seen the test split."""
    own = 1 if results.is_compared else 0
    return own + sum(1 for each in results.earlier if each.verdicts) + len(results.comparisons)


def _joined(sections: Iterable[Iterable[str]]) -> str:
    return "\n" + "\n\n".join(filter(None, map("\n".join, sections)))


def _comparisons(results: SearchResults) -> list[Iterator[str]]:
    budgets = {row.budget for row in results.verdicts} | {row.budget for row in results.withheld}
    return [_comparison(results, budget) for budget in sorted(budgets, reverse=True)]


def _savings(results: SearchResults) -> list[str]:
    sentences = list(saving_sentences(results))
    return [*sentences, CURVES_CAVEAT] if sentences else []


def _classes(results: SearchResults) -> Iterator[str]:
    """With a balanced metric: the searched export's own figures, beside the mean of its seeds."""
    if results.metric == "balanced_accuracy" and (row := results.at_full_budget.get("searched")):
        own = results.mistakes.get(name := results.searched_export)
        columns = {f"export/{name}": own.per_class} if own else {}
        columns[f"mean of {len(row.seeds)} seeds"] = row.per_class
        yield from _by_class(results, columns, own)


def _by_class(
    results: Results, columns: Mapping[str, Sequence[float | None]], mistakes: Mistakes | None
) -> Iterator[str]:
    """The classes that the first column gets wrong most. `mistakes` are that column's."""
    data, labels = results.data, worst_first(next(iter(columns.values())))
    yield "Test accuracy by class" + (", the lowest" if len(labels) > _MOST_CLASSES else "")
    names = list(map(repr, data.classes))
    answers = taken_for(mistakes, names) if mistakes else {}
    header = "", "images", *columns, "the export takes it for" if answers else ""
    rows = [
        (
            names[label],
            f"{data.class_counts['test'][label]:,}",
            *(f"{scores[label]:.1%}" for scores in columns.values()),
            answers.get(label, ""),
        )
        for label in labels[:_MOST_CLASSES]
    ]
    yield from aligned([header, *rows], left=(0, len(header) - 1))
    yield f"  {majority_score(results)}"


def adaptation(results: Results) -> Iterator[str]:
    if isinstance(results, SearchResults) and results.is_pretrained:
        return  # those keep the strides that their weights were trained with
    if (size := results.data.size) < SMALLEST_UNPADDED:
        yield (
            f"At {size} px, the hand-designed networks keep every block, are padded, and stride "
            "less in the stem."
        )


def _front(results: SearchResults) -> Iterator[str]:
    trials = {trial.number: trial for trial in results.trials}
    failed = sum(trial.state == "fail" for trial in trials.values())
    yield (
        f"Front of {len(trials)} trials{f', {failed} of them failed' if failed else ''} "
        f"(validation {metric_name(results)} is the best of many tries, so it flatters)"
    )
    front = results.front_trials
    header, *costs = cost_columns(front, results)
    rows = [
        (str(trial.number), *cost, f"{trial.val_accuracy:.1%}")
        for trial, cost in zip(front, costs, strict=True)
    ]
    yield from aligned([("trial", *header, "val"), *rows], left=())


def _comparison(results: SearchResults, budget: int) -> Iterator[str]:
    rows = [row for row in results.comparison if row.budget == budget]
    verdicts = {v.against: verdict_text(v) for v in results.verdicts if v.budget == budget}
    means = f"; means of {len(rows[0].seeds)} seeds" if rows else ""
    yield f"Within {amount(budget)} FLOPs, retrained on {training_length(results)}{means}"
    if rows:
        scores = {"test": "test_accuracy"} | ({"top-5": "test_top5"} if rows[0].test_top5 else {})
        against = "searched minus it (points, 95% interval)"
        header, *costs = cost_columns(rows, results)
        table = [
            (
                row.entrant,
                *cost,
                *(f"{mean(getattr(row, key)):.1%}" for key in scores.values()),
                verdicts.get(row.entrant, ""),
            )
            for row, cost in zip(rows, costs, strict=True)
        ]
        yield from aligned([("", *header, *scores, against), *table], left=(0, len(table[0]) - 1))
    for withheld in (each for each in results.withheld if each.budget == budget):
        yield f"  no verdict against {withheld.against} ({withheld.reason})"
    for row in rows:
        if match := cheapest_match(results, row):
            yield f"  the cheapest match for {row.entrant} is {match}"
    # In a run of 0.2.0, an unchanged pretrained network had another rate without any choice.
    if len({row.learning_rate for row in rows if row.role != "unchanged"}) > 1:
        rates = (f"{row.entrant} {row.learning_rate:.3g}" for row in rows)
        yield f"  learning rates, chosen on validation data: {', '.join(rates)}"
    if chosen := [row for row in rows if row.role in ("searched", "rescaled")]:
        yield "  " + "; ".join(f"{row.entrant} is {row.note}" for row in chosen)


def _closing(results: SearchResults, run: Path) -> Iterator[str]:
    yield _CAVEAT if results.is_compared else _FLOP
    yield "Latency is for one image, in ONNX Runtime on one thread of this machine's CPU."
    if results.is_compared:
        yield from adaptation(results)
    elif not results.comparisons:
        yield f"No baseline was trained. This adds the comparison:\n  {compare_command(run)}"
    found = answer(replace(results, comparisons=[]), run)
    if found.is_baseline:
        yield f"{found.headline}\n{found.reason}\n{indent(found.code, '  ')}"
    whose = " of the search" if found.is_baseline else ""
    yield f"Best network{whose}: {run / 'export' / 'best'} ({_own_score(results)})"
    if deciding(results).later:
        yield f"After nas.compare: {answer(results, run).headline}"
    yield f"Report: {run / 'report.html'}"
    for earlier in results.earlier:
        yield f"The verdicts and exports at {earlier.trials} trials: {run / earlier.folder}"


def _own_score(results: SearchResults) -> str:
    """That of the one training in `export/best`."""
    best, metric = results.exports["best"], metric_name(results)
    if best.test_accuracy is None:
        why = "its fresh seeds failed" if results.is_compared else "the best of many tries"
        return f"{best.val_accuracy:.1%} {metric} on validation, untested: {why}"
    seed = ", for the exported seed alone" if results.is_compared else ""
    return f"{best.test_accuracy:.1%} {metric} on the test split{seed}"
