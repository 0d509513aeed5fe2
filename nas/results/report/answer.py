"""The report's first sentences."""

from statistics import mean

from nas.results.reading import Results
from nas.results.tables import metric_name, points, training_length
from search_spaces.budget import format_amount

_RELATIONS = {
    "better": "is better than",
    "worse": "is worse than",
    "unclear": "cannot be told apart from",
}


def answer(results: Results) -> tuple[str, str]:
    """Which network to take, and how it compares."""
    if not results["finished"]:
        return (
            f"No answer yet: the search has {len(results['trials'])} trials so far.",
            "Its finalists have not been retrained and compared with the baselines.",
        )
    best, budget = results["exports"]["best"], results["budget"]["flops"]
    rows = {row["entrant"]: row for row in results["comparison"] if row["budget"] == budget}
    verdicts = [verdict for verdict in results["verdicts"] if verdict["budget"] == budget]
    score = "untested, because its fresh seeds failed"
    if best["test_accuracy"] is not None:
        score = f"{best['test_accuracy']:.1%} test {metric_name(results)}"
    headline = f"Take export/best: {score}, at {format_amount(best['flops'])} FLOPs."
    if winners := [rows[v["against"]] for v in verdicts if v["verdict"] == "worse"]:
        winner = max(winners, key=lambda row: mean(row["test_accuracy"]))
        headline = (
            f"The search lost to {winner['entrant']}: take that, at "
            f"{mean(winner['test_accuracy']):.1%} test {metric_name(results)} and "
            f"{format_amount(winner['flops'])} FLOPs, rather than export/best ({score})."
        )

    clauses = [
        f"{relation} {' and '.join(rivals)}"
        for word, relation in _RELATIONS.items()
        if (rivals := [f"{v['against']} ({points(v)})" for v in verdicts if v["verdict"] == word])
    ]
    if withheld := [row["against"] for row in results["withheld"] if row["budget"] == budget]:
        clauses.append(f"has no verdict against {' or '.join(withheld)}")
    return headline, (
        f"Trained on {training_length(results)}, the searched network {'; it '.join(clauses)}."
    )
