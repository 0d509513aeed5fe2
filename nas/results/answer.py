"""A search's answer in two sentences."""

from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from nas.errors import UserError
from nas.results.tables import (
    baseline_command,
    cost_text,
    is_over,
    is_within,
    metric_name,
    points,
    training_length,
)
from nas.run.records import (
    SearchResults,
)
from search_spaces.budget import format_amount

_RELATIONS = {
    "better": "is better than",
    "worse": "is worse than",
    "unclear": "cannot be told apart from",
}


class Answer(NamedTuple):
    """What the report opens with."""

    headline: str
    details: str
    command: str = ""
    """Loads or trains the baseline that won, if one did."""


def answer(results: SearchResults, run: Path) -> Answer:
    """Which network to take, and how it compares."""
    if not results.finished:
        return Answer(
            f"No answer yet: the search has {len(results.trials)} trials so far.",
            "Its finalists have not been retrained and compared with the baselines.",
        )
    # The longest training decides. A comparison made before the search was extended is outdated.
    own = replace(results, exports={"best": results.exports["best"]})
    later = (results.as_of(each) for each in results.comparisons if each.exports)
    rounds = [own, *(each for each in later if not each.is_outdated)]
    results = max(reversed(rounds), key=lambda each: each.training.images)
    ((name, best),), budget = results.exports.items(), results.budget.flops
    rows, command = results.at_full_budget, ""
    verdicts = [verdict for verdict in results.verdicts if verdict.budget == budget]
    score = "untested, because its fresh seeds failed"
    if best.test_accuracy is not None:
        score = f"{best.test_accuracy:.1%} test {metric_name(results)}"
    headline = f"Take export/{name}: {score}, at {format_amount(best.flops)} FLOPs."
    ahead = [rows[verdict.against] for verdict in verdicts if verdict.verdict == "worse"]
    # A family far over the budget is a point of reference. A model of timm's is a real choice.
    if winners := [r for r in ahead if r.role == "timm" or not is_over(r, results.budget)]:
        winner = max(winners, key=lambda row: mean(row.test_accuracy))
        theirs, ours = (mean(row.test_accuracy) for row in (winner, rows["searched"]))
        verb = "take" if winner.export else "train"
        headline = (
            f"The search lost to {winner.entrant}, {ours:.1%} to {theirs:.1%} test "
            f"{metric_name(results)}: {verb} that network instead."
        )
        command = baseline_command(run, winner)

    clauses = [
        f"{relation} {' and '.join(names)}"
        for word, relation in _RELATIONS.items()
        if (names := [f"{v.against} ({points(v)})" for v in verdicts if v.verdict == word])
    ]
    if withheld := [row.against for row in results.withheld if row.budget == budget]:
        clauses.append(f"has no verdict against {' or '.join(withheld)}")
    details = (
        f"Trained on {training_length(results)}, the searched network {'; it '.join(clauses)}."
    )
    return Answer(headline, details, command)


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
