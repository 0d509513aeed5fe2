"""Rows and figures as text, for the terminal and the report."""

import shlex
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

from nas.run.records import BudgetRecord, EntrantRecord, Gap, NetworkRecord, Results, SearchResults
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


def points(verdict: Gap) -> str:
    low, high = (100 * end for end in verdict.interval)
    return f"{100 * verdict.difference:+.1f} [{low:+.1f}, {high:+.1f}]"


def margin(verdict: Gap) -> str:
    matches = verdict.matches and verdict.verdict != "better"
    return points(verdict) + (", matches within 1 point" if matches else "")


def verdict_text(verdict: Gap) -> str:
    return f"{verdict.verdict:7} {margin(verdict)}"


def cost_text(row: NetworkRecord) -> str:
    counts = f"{format_amount(row.flops)} FLOPs, {format_amount(row.params)} parameters"
    return ", ".join(filter(None, [counts, milliseconds(row.latency_ms)]))


def cheapest_match(results: SearchResults, row: EntrantRecord) -> str:
    """The cheapest searched network that matches this entrant, if there was a choice."""
    if len({other.budget for other in results.comparison}) < 2:
        return ""
    for match in results.cheapest:
        if (match.budget, match.against) == (row.budget, row.entrant):
            share = match.flops / row.flops
            return f"{match.note}, at {share:.0%} of its FLOPs ({points(match)})"
    return ""


def is_over(row: EntrantRecord, limits: BudgetRecord) -> bool:
    """Whether an entrant breaks its budget, or the search's limit on parameters or latency."""
    return not is_within(row, row.budget, limits.params, limits.latency_ms)


def is_within(
    network: NetworkRecord, flops: int | None, params: int | None, latency_ms: float | None
) -> bool:
    pairs = (network.flops, flops), (network.params, params), (network.latency_ms, latency_ms)
    return all(limit is None or (amount or 0) <= limit for amount, limit in pairs)


def baseline_command(run: Path, row: EntrantRecord) -> str:
    """How to get a baseline's network."""
    if row.role != "timm":
        return train_command(run, row, pretrained=row.pretrained)
    folder = row.export and f"local-dir:{(run / 'export' / row.export).as_posix()}"
    weights = ", pretrained=True" if folder or row.pretrained else ""
    return f"model = timm.create_model({folder or row.entrant.removeprefix(TIMM)!r}{weights})"


def train_command(run: Path, network: NetworkRecord, *, pretrained: bool) -> str:
    options = arch_option(run, network) + (" init=pretrained" if pretrained else "")
    return f"python -m nas.train {options}  # add your data and recipe options"


def arch_option(run: Path, network: NetworkRecord) -> str:
    return shlex.quote(f"arch={run.as_posix()}/architectures/{network.fingerprint}.json")


def milliseconds(latency: float | None) -> str:
    return "" if latency is None else f"{float(f'{latency:.3g}'):g} ms"


def metric_name(results: Results) -> str:
    return results.metric.replace("_", " ")


def training_length(results: Results) -> str:
    training, epoch = results.training, results.data.train
    epochs = f"{training.images / epoch:.3g} epochs"
    if before := training.parent_images:
        epochs += f", after ImageNet and the parent's {before / epoch:.3g}"
    return f"{training.images:,} images ({epochs})"


def majority_score(results: Results) -> str:
    """What a model would score that learned nothing but the commonest class."""
    data = results.data
    train, test = (data.class_counts[split] for split in ("train", "test"))
    label = train.index(max(train))
    balanced = bool(test[label]) / sum(map(bool, test))
    return (
        f"Always answering {data.classes[label]!r} would score {test[label] / sum(test):.1%} "
        f"accuracy and {balanced:.1%} balanced accuracy on the test split."
    )
