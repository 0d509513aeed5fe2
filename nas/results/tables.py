"""Rows and figures as text, for the terminal and the report."""

import shlex
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from search_spaces.architecture import TIMM
from search_spaces.budget import format_amount


def aligned(rows: Sequence[Sequence[str]], left: Container[int] = (0,)) -> Iterator[str]:
    """Indented lines. Columns are set flush right, except those in `left`."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.ljust(width) if index in left else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        yield "  " + "  ".join(cells).rstrip()


def points(verdict: Mapping[str, Any]) -> str:
    low, high = (100 * end for end in verdict["interval"])
    return f"{100 * verdict['difference']:+.1f} [{low:+.1f}, {high:+.1f}]"


def margin(verdict: Mapping[str, Any]) -> str:
    matches = verdict["matches"] and verdict["verdict"] != "better"
    return points(verdict) + ", matches within 1 point" * matches


def verdict_text(verdict: Mapping[str, Any]) -> str:
    return f"{verdict['verdict']:7} {margin(verdict)}"


def cost_text(row: Mapping[str, Any]) -> str:
    counts = f"{format_amount(row['flops'])} FLOPs, {format_amount(row['params'])} parameters"
    return ", ".join(filter(None, [counts, milliseconds(row.get("latency_ms"))]))


def at_full_budget(results: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The comparison's rows by entrant."""
    budget = results["budget"]["flops"]
    return {row["entrant"]: row for row in results["comparison"] if row["budget"] == budget}


def cheapest_match(results: Mapping[str, Any], row: Mapping[str, Any]) -> str:
    """The cheapest searched network that matches this entrant, if there was a choice."""
    if len({other["budget"] for other in results["comparison"]}) < 2:
        return ""
    for match in results["cheapest"]:
        if (match["budget"], match["against"]) == (row["budget"], row["entrant"]):
            share = match["flops"] / row["flops"]
            return f"{match['note']}, at {share:.0%} of its FLOPs ({points(match)})"
    return ""


def is_timms(row: Mapping[str, Any]) -> bool:
    return str(row.get("entrant")).startswith(TIMM)


def is_over(row: Mapping[str, Any], limits: Mapping[str, Any]) -> bool:
    """Whether an entrant breaks its budget, or the search's limit on parameters or latency."""
    limits = {**limits, "flops": row["budget"]}
    return any(limit and (row[name] or 0) > limit for name, limit in limits.items())


def train_command(run: Path, row: Mapping[str, Any]) -> str:
    """How to get a network that is not one of our exports."""
    if is_timms(row):
        folder = row.get("export") and f"local-dir:{(run / 'export' / row['export']).as_posix()}"
        weights = ", pretrained=True" * bool(folder or row.get("pretrained"))
        return (
            f"model = timm.create_model({folder or row['entrant'].removeprefix(TIMM)!r}{weights})"
        )
    init = " init=pretrained" * row.get("pretrained", False)
    return f"python -m nas.train {arch_option(run, row)}{init}  # add your data and recipe options"


def arch_option(run: Path, row: Mapping[str, Any]) -> str:
    return shlex.quote(f"arch={run.as_posix()}/architectures/{row['fingerprint']}.json")


def milliseconds(latency: float | None) -> str:
    return "" if latency is None else f"{float(f'{latency:.3g}'):g} ms"


def metric_name(results: Mapping[str, Any]) -> str:
    return str(results["metric"]).replace("_", " ")


def training_length(results: Mapping[str, Any]) -> str:
    training, epoch = results["training"], results["data"]["train"]
    epochs = f"{training['images'] / epoch:.3g} epochs"
    if before := training.get("parent_images"):
        epochs += f", after ImageNet and the parent's {before / epoch:.3g}"
    return f"{training['images']:,} images ({epochs})"


def majority_score(results: Mapping[str, Any]) -> str:
    """What a model would score that learned nothing but the commonest class."""
    data = results["data"]
    train, test = (data["class_counts"][split] for split in ("train", "test"))
    label = train.index(max(train))
    balanced = bool(test[label]) / sum(map(bool, test))
    return (
        f"Always answering {data['classes'][label]!r} would score {test[label] / sum(test):.1%} "
        f"accuracy and {balanced:.1%} balanced accuracy on the test split."
    )
