"""A search's answer in a few sentences: which network to take, why, and how it compares."""

from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from nas.errors import UserError
from nas.results import commands
from nas.results.recommendation import Recommendation, advantages, is_ahead, recommend
from nas.results.tables import (
    amount,
    cost_text,
    excess,
    is_over,
    is_within,
    metric_name,
    points,
    training_length,
)
from nas.run.records import EntrantRecord, SearchResults

_RELATIONS = {
    "better": "is better than",
    "worse": "is worse than",
    "unclear": "cannot be told apart from",
}


@dataclass(frozen=True)
class Answer:
    """What the report opens with."""

    headline: str
    details: str
    """The verdicts on the test split, or why there are none."""
    reason: str = ""
    """Why the headline names this network, and what its score is a score of."""
    export: str | None = None
    """The folder of `export/` that has the network to take."""
    code: str = ""
    """Loads that network, or else makes it."""
    is_baseline: bool = False


def deciding(results: SearchResults) -> SearchResults:
    """The search as of its longest comparison, the latest of equals.

    One that was made before the search was extended does not count.
    """
    later = (results.as_of(each) for each in results.comparisons if each.exports)
    rounds = [results, *(each for each in later if not each.is_outdated)]
    return max(reversed(rounds), key=lambda each: each.training.images)


def answer(results: SearchResults, run: Path) -> Answer:
    if not results.finished:
        details = "Its finalists have not been retrained and compared with the baselines."
        if (run / "export/best").exists():
            details += " Until then, export/best has the best network so far."
        return Answer(
            f"No answer yet: the search has {len(results.trials)} trials so far.", details
        )
    results = deciding(results)
    advice = recommend(results.comparison, results.budget)
    if advice is None:
        return _unopposed(results, run)

    row, searched = advice.best, results.at_full_budget["searched"]
    export = results.searched_export if row is searched else row.export
    action = f"Take export/{export}" if export else "Train that network instead"
    over = excess(row, results.budget)
    offer = (
        f"{action}: {row.test_accuracy[row.best_seed]:.1%} test {metric_name(results)}, at "
        f"{amount(row.flops)} FLOPs{f', which is over the budget of {over}' if over else ''}."
    )
    if row is searched:
        headline = " ".join([offer, *_losses_on_test(results)])
        code = commands.load_code(run, results.searched_export)
    else:
        headline = f"On validation data, the search {_defeat(row, results)}. {offer}"
        code = commands.baseline_code(run, row)
    reason = _reason(advice, results)
    return Answer(headline, _verdicts(results), reason, export, code, row is not searched)


def _unopposed(results: SearchResults, run: Path) -> Answer:
    """The answer when no comparison has the searched network in it."""
    name, metric = results.searched_export, metric_name(results)
    best = results.exports[name]
    score = f"{best.val_accuracy:.1%} validation {metric}"
    reason = "That score is the best of many tries, so it flatters; the network is untested"
    if best.test_accuracy is not None:
        score, reason = f"{best.test_accuracy:.1%} test {metric}", ""
    else:
        reason += ", because its fresh seeds failed." if results.is_compared else "."
    details = (
        f"Trained on {training_length(results)}, it has not been compared with any baseline at "
        "that length; nas.compare adds that."
    )
    return Answer(
        f"Take export/{name}: {score}, at {amount(best.flops)} FLOPs.",
        _verdicts(results) if results.is_compared else details,
        reason,
        name,
        commands.load_code(run, name),
    )


def _defeat(row: EntrantRecord, results: SearchResults) -> str:
    """How a baseline came to be recommended."""
    searched = results.at_full_budget["searched"]
    if is_ahead(row, searched):
        return f"lost to {row.entrant}"
    if words := advantages(row, searched):
        return f"tied with {row.entrant}, which is {' and '.join(words)}"
    return f"lost to {_rival(row, results).entrant}, which ties with {row.entrant}"


def _rival(row: EntrantRecord, results: SearchResults) -> EntrantRecord:
    """What the recommended network had to get past. That is itself if nothing else could run."""
    rows = results.at_full_budget
    if is_ahead(row, rows["searched"]) or advantages(row, rows["searched"]):
        return rows["searched"]
    others = [r for r in rows.values() if r is not row and not is_over(r, results.budget)]
    return max(others, key=lambda other: mean(other.val_accuracy), default=row)


def _losses_on_test(results: SearchResults) -> list[str]:
    """The recommendation cannot follow the test split, but it must not hide it."""
    rows, budget = results.at_full_budget, results.budget
    ahead = [
        rows[v.against]
        for v in results.verdicts
        if v.budget == budget.flops and v.verdict == "worse"
    ]
    names = [row.entrant for row in ahead if row.role == "timm" or not is_over(row, budget)]
    return [f"On the test split, it lost to {' and '.join(names)}."] if names else []


def _reason(advice: Recommendation, results: SearchResults) -> str:
    row, searched = advice.best, results.at_full_budget["searched"]
    sentences = [
        f"The {row.test_accuracy[row.best_seed]:.1%} is that of its best seed on validation data"
        f"{', which was exported' if row.export or row is searched else ''}; the mean of its "
        f"{len(row.seeds)} seeds is {mean(row.test_accuracy):.1%}."
    ]
    if (rival := _rival(row, results)) is not row:
        sentences.append(_standing(row, rival))
    if (within := advice.within_budget) is not row:
        export = results.searched_export if within is searched else within.export
        sentences.append(
            f"Within the budget, take {f'export/{export}' if export else within.entrant}."
        )
    if row is not searched and within is not searched:
        sentences.append(f"The searched network is in export/{results.searched_export}.")
    return " ".join(sentences)


def _standing(row: EntrantRecord, rival: EntrantRecord) -> str:
    """The recommended network against its nearest rival."""
    ours, theirs = (f"{mean(each.val_accuracy):.1%}" for each in (row, rival))
    start = "The choice is made on validation data, where its seeds average"
    if is_ahead(row, rival):
        return f"{start} {ours}, ahead of {rival.entrant}'s {theirs}."
    tie = f"{start} {ours}, too close to {rival.entrant}'s {theirs} to decide"
    if advantages(row, rival):
        return f"{tie}; it has {cost_text(row)}, against {cost_text(rival)}."
    return f"{tie}."


def _verdicts(results: SearchResults) -> str:
    budget = results.budget.flops
    verdicts = [verdict for verdict in results.verdicts if verdict.budget == budget]
    clauses = [
        f"{relation} {_in_words(names)}"
        for word, relation in _RELATIONS.items()
        if (names := [f"{v.against} ({points(v)})" for v in verdicts if v.verdict == word])
    ]
    if withheld := [row.against for row in results.withheld if row.budget == budget]:
        clauses.append(f"has no verdict against {' or '.join(withheld)}")
    return f"Trained on {training_length(results)}, the searched network {'; it '.join(clauses)}."


def _in_words(names: list[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def best_export(
    results: SearchResults, flops: int | None, params: int | None, latency_ms: float | None
) -> str:
    """The name of the export that did best in the search, of those within these limits."""
    front = [f"trial_{number}" for number in results.front]
    # The front's best was retrained and tested, and that training is the one to ship.
    for name in ["best", *reversed(front)]:
        if is_within(results.exports[name], flops, params, latency_ms):
            return name
    offers = "; ".join(cost_text(results.exports[name]) for name in front)
    raise UserError(f"no network of the front is within that budget; it has: {offers}")
