"""A search's results as a few lines for the terminal."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mean

from nas.results.answer import answer
from nas.results.tables import (
    aligned,
    cheapest_match,
    cost_text,
    majority_score,
    metric_name,
    milliseconds,
    training_length,
    verdict_text,
)
from nas.run.records import (
    LaterComparison,
    NetworkRecord,
    Results,
    SearchResults,
    TrainResults,
)
from search_spaces.budget import format_amount
from search_spaces.families.dense import SMALLEST_UNPADDED

_COST = "FLOPs", "params", "latency"
_CAVEAT = "Verdicts hold for this training length only. One FLOP is one multiply-add."
_MOST_CLASSES = 12


def summarize(results: SearchResults, run: Path) -> str:
    if not results.finished:
        return _joined([_front(results), answer(results, run)[:1]])
    sections = [_front(results), *_comparisons(results)]
    if (top := results.at_full_budget) and results.metric == "balanced_accuracy":
        sections.append(by_class(results, {name: row.per_class for name, row in top.items()}))
    sections.append(_closing(results, run))
    return _joined(sections)


def summarize_comparison(results: SearchResults, later: LaterComparison, run: Path) -> str:
    headline, _, command = answer(results, run)
    closing = [
        _CAVEAT,
        f"The test split has now been used in {test_uses(results)} comparisons.",
        *filter(None, [headline, command]),
        f"Report: {run / 'report.html'}",
    ]
    return _joined([*_comparisons(results.as_of(later)), closing])


def summarize_training(results: TrainResults, run: Path) -> str:
    """What `nas.train` has made."""
    best, top5 = results.exports["best"], results.test_top5
    lines = [
        f"After {training_length(results)}, {metric_name(results)} is {best.val_accuracy:.1%} "
        f"on validation and {best.test_accuracy:.1%}{f' (top-5 {top5:.1%})' if top5 else ''} "
        "on the test split. One FLOP is one multiply-add."
    ]
    if results.metric == "balanced_accuracy":
        lines += by_class(results, {"accuracy": results.per_class})
    for name, facts in results.exports.items():
        scores = f"; {facts.val_accuracy:.1%} on validation, {facts.test_accuracy:.1%} on test"
        details = cost_text(facts) + ("" if name == "best" else scores)
        lines.append(f"Exported to {run / 'export' / name} ({details})")
    return "\n".join(lines)


def summarize_export(results: SearchResults, name: str, run: Path) -> str:
    """What `nas.export` has completed."""
    facts = results.exports[name]
    score, split = facts.test_accuracy, "the test split"
    if score is None:
        score, split = facts.val_accuracy, "validation, as the best of many tries"
    return (
        f"{run / 'export' / name}: {cost_text(facts)}; {score:.1%} {metric_name(results)} on "
        f"{split}\nIts timm, ONNX and torch.export forms each give the trained network's outputs. "
        "README.md there shows how to use them."
    )


def test_uses(results: SearchResults) -> int:
    own = 1 if results.finished else 0
    return own + len(results.earlier) + len(results.comparisons)


def _joined(sections: Iterable[Iterable[str]]) -> str:
    return "\n" + "\n\n".join("\n".join(lines) for lines in sections)


def _comparisons(results: SearchResults) -> list[Iterator[str]]:
    budgets = {row.budget for row in results.verdicts} | {row.budget for row in results.withheld}
    return [_comparison(results, budget) for budget in sorted(budgets, reverse=True)]


def by_class(results: Results, columns: Mapping[str, Sequence[float | None]]) -> Iterator[str]:
    """The classes that the first column gets wrong most."""
    data, first = results.data, next(iter(columns.values()))
    tested = [label for label, score in enumerate(first) if score is not None]
    labels = sorted(tested, key=lambda label: first[label] or 0)[:_MOST_CLASSES]
    yield "Test accuracy by class" + (", the lowest" if len(labels) < len(tested) else "")
    rows = [
        (
            repr(data.classes[label]),
            f"{data.class_counts['test'][label]:,}",
            *(f"{scores[label]:.1%}" for scores in columns.values()),
        )
        for label in labels
    ]
    yield from aligned([("", "images", *columns), *rows])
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
    rows = [
        (str(trial.number), *_cost(trial), f"{trial.val_accuracy:.1%}")
        for trial in results.front_trials
    ]
    yield from aligned([("trial", *_COST, "val"), *rows], left=())


def _comparison(results: SearchResults, budget: int) -> Iterator[str]:
    rows = [row for row in results.comparison if row.budget == budget]
    verdicts = {v.against: verdict_text(v) for v in results.verdicts if v.budget == budget}
    yield f"Within {format_amount(budget)} FLOPs, retrained on {training_length(results)}"
    if rows:
        scores = {"test": "test_accuracy"} | ({"top-5": "test_top5"} if rows[0].test_top5 else {})
        against = f"searched against it (points, 95% interval, {len(rows[0].seeds)} seeds)"
        table = [
            (
                row.entrant,
                *_cost(row),
                *(f"{mean(getattr(row, key)):.1%}" for key in scores.values()),
                verdicts.get(row.entrant, ""),
            )
            for row in rows
        ]
        yield from aligned([("", *_COST, *scores, against), *table], left=(0, len(table[0]) - 1))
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
    yield _CAVEAT
    yield "Latency is for one image, in ONNX Runtime on one thread of this machine's CPU."
    yield from adaptation(results)
    score = results.exports["best"].test_accuracy
    tested = "untested: its fresh seeds failed"
    if score is not None:
        tested = f"{score:.1%} {metric_name(results)} on the test split"
    if (advice := answer(replace(results, comparisons=[]), run)).command:
        yield f"{advice.headline}\n  {advice.command}"
    whose = " of the search" if advice.command else ""
    yield f"Best network{whose}: {run / 'export' / 'best'} ({tested})"
    yield f"Report: {run / 'report.html'}"
    for earlier in results.earlier:
        yield f"The verdicts and exports at {earlier.trials} trials: {run / earlier.folder}"


def _cost(row: NetworkRecord) -> tuple[str, ...]:
    return (
        format_amount(row.flops),
        format_amount(row.params),
        milliseconds(row.latency_ms),
    )
