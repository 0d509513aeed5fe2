"""The results as a few lines for the terminal."""

from collections.abc import Iterator
from pathlib import Path
from statistics import mean

from nas.results.record import Results
from search_spaces.assembly import SMALLEST_UNPADDED
from search_spaces.budget import format_amount


def summarize(results: Results, run: Path) -> str:
    budgets = {row["budget"] for row in results["verdicts"] + results["withheld"]}
    sections = [_front(results)]
    sections += [_comparison(results, budget) for budget in sorted(budgets, reverse=True)]
    sections.append(_closing(results, run))
    return "\n" + "\n\n".join("\n".join(lines) for lines in sections)


def training_length(results: Results) -> str:
    images = results["training"]["images"]
    return f"{images:,} images ({images / results['data']['train']:.3g} epochs)"


def _front(results: Results) -> Iterator[str]:
    trials = {trial["number"]: trial for trial in results["trials"]}
    failed = sum(trial["state"] == "fail" for trial in trials.values())
    yield (
        f"Front of {len(trials)} trials{f', {failed} of them failed' if failed else ''} "
        "(validation accuracy is the best of many tries, so it flatters)"
    )
    yield "  trial   FLOPs  params     val"
    for trial in map(trials.__getitem__, results["front"]):
        yield f"  {trial['number']:>5} {_cost(trial)} {trial['val_accuracy']:>7.1%}"


def _comparison(results: Results, budget: int) -> Iterator[str]:
    def at_budget(key: str) -> list[Results]:
        return [row for row in results[key] if row["budget"] == budget]

    rows = at_budget("comparison")
    verdicts = {row["against"]: row for row in at_budget("verdicts")}
    yield f"Within {format_amount(budget)} FLOPs, retrained on {training_length(results)}"
    if rows:
        width = max(len(row["entrant"]) for row in rows)
        yield (
            f"  {'':{width}}   FLOPs  params    test  searched is (points, 95% interval, "
            f"{len(rows[0]['seeds'])} seeds)"
        )
    for row in rows:
        line = f"  {row['entrant']:{width}} {_cost(row)} {mean(row['test_accuracy']):>7.1%}"
        if verdict := verdicts.get(row["entrant"]):
            low, high = (100 * end for end in verdict["interval"])
            line += f"  {verdict['verdict']:7} {100 * verdict['difference']:+.1f}"
            line += f" [{low:+.1f}, {high:+.1f}]"
            if verdict["matches"] and verdict["verdict"] != "better":
                line += ", matches within 1 point"
        yield line
    for row in at_budget("withheld"):
        yield f"  no verdict against {row['against']} ({row['reason']})"
    for row in rows:
        if row["entrant"] == "rescaled":
            searched = [f"searched is {r['note']}; " for r in rows if r["entrant"] == "searched"]
            yield f"  {''.join(searched)}rescaled is {results['space']} with {row['note']}"


def _closing(results: Results, run: Path) -> Iterator[str]:
    yield "Verdicts hold for this training length only. One FLOP is one multiply-add."
    if (size := results["data"]["preprocessing"]["size"]) < SMALLEST_UNPADDED:
        yield f"At {size} px, v3 and v4 keep every block, are padded, and stride less in the stem."
    score = results["exports"]["best"]["test_accuracy"]
    tested = (
        "untested: its fresh seeds failed" if score is None else f"{score:.1%} on the test split"
    )
    yield f"Best network: {run / 'export' / 'best'} ({tested})"
    yield f"Also in {run}: results.json, front.png, and the front's networks in export/"


def _cost(row: Results) -> str:
    return f"{format_amount(row['flops']):>7} {format_amount(row['params']):>7}"
