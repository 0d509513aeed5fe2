"""A search's answer in two sentences."""

from pathlib import Path
from statistics import mean
from typing import NamedTuple

from nas.results.reading import Results
from nas.results.tables import (
    at_full_budget,
    is_over,
    is_timms,
    metric_name,
    points,
    train_command,
    training_length,
)
from search_spaces.budget import format_amount

_RELATIONS = {
    "better": "is better than",
    "worse": "is worse than",
    "unclear": "cannot be told apart from",
}


class Answer(NamedTuple):
    headline: str
    details: str
    command: str = ""
    """Loads or trains the baseline that won, if one did."""


def answer(results: Results, run: Path) -> Answer:
    """Which network to take, and how it compares."""
    if not results["finished"]:
        return Answer(
            f"No answer yet: the search has {len(results['trials'])} trials so far.",
            "Its finalists have not been retrained and compared with the baselines.",
        )
    # The longest training decides. A comparison made before the search was extended is outdated.
    current = [c for c in results["comparisons"] if c["asked"]["trials"] == len(results["trials"])]
    own = results | {"exports": {"best": results["exports"]["best"]}}
    rounds = [own, *(results | later for later in current if later["exports"])]
    results = max(reversed(rounds), key=lambda each: each["training"]["images"])
    ((name, best),), budget = results["exports"].items(), results["budget"]["flops"]
    rows, command = at_full_budget(results), ""
    verdicts = [verdict for verdict in results["verdicts"] if verdict["budget"] == budget]
    score = "untested, because its fresh seeds failed"
    if best["test_accuracy"] is not None:
        score = f"{best['test_accuracy']:.1%} test {metric_name(results)}"
    headline = f"Take export/{name}: {score}, at {format_amount(best['flops'])} FLOPs."
    ahead = [rows[verdict["against"]] for verdict in verdicts if verdict["verdict"] == "worse"]
    # A family far over the budget is a point of reference. A model of timm's is a real choice.
    if winners := [r for r in ahead if is_timms(r) or not is_over(r, results["budget"])]:
        winner = max(winners, key=lambda row: mean(row["test_accuracy"]))
        theirs, ours = (mean(row["test_accuracy"]) for row in (winner, rows["searched"]))
        verb = "take" if winner.get("export") else "train"
        headline = (
            f"The search lost to {winner['entrant']}, {ours:.1%} to {theirs:.1%} test "
            f"{metric_name(results)}: {verb} that network instead."
        )
        command = train_command(run, winner)

    clauses = [
        f"{relation} {' and '.join(names)}"
        for word, relation in _RELATIONS.items()
        if (names := [f"{v['against']} ({points(v)})" for v in verdicts if v["verdict"] == word])
    ]
    if withheld := [row["against"] for row in results["withheld"] if row["budget"] == budget]:
        clauses.append(f"has no verdict against {' or '.join(withheld)}")
    details = (
        f"Trained on {training_length(results)}, the searched network {'; it '.join(clauses)}."
    )
    return Answer(headline, details, command)
