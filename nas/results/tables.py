"""Rows and figures as text, for the terminal and the report."""

from collections.abc import Container, Iterator, Sequence

from nas.run.records import BudgetRecord, EntrantRecord, Gap, NetworkRecord, Results, SearchResults
from search_spaces.budget import format_amount, parse_amount


def aligned(rows: Sequence[Sequence[str]], left: Container[int] = (0,)) -> Iterator[str]:
    """Indented lines. Columns are set flush right, except those in `left`."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.ljust(width) if index in left else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        yield "  " + "  ".join(cells).rstrip()


def amount(count: int) -> str:
    """As `format_amount`, but a count that is not round never looks it: 3,004,000 is 3.004M."""
    rounded = format_amount(count)
    ends_in_zero = "0e" in f"{count:.2e}"
    if float(f"{count:.3g}") == count or not ends_in_zero:
        return rounded
    unit = rounded.lstrip("0123456789.")
    return f"{count / parse_amount(f'1{unit}'):#.4g}{unit}"


def points(verdict: Gap) -> str:
    low, high = (100 * end for end in verdict.possible_interval)
    return f"{100 * verdict.difference:+z.1f} [{low:+.1f}, {high:+.1f}]"


def margin(verdict: Gap) -> str:
    matches = verdict.matches and verdict.verdict != "better"
    return points(verdict) + (", matches within 1 point" if matches else "")


def verdict_text(verdict: Gap) -> str:
    """For the baseline's row of a table."""
    words = "unclear" if verdict.verdict == "unclear" else f"searched is {verdict.verdict}"
    return f"{words:18} {margin(verdict)}"


def cost_text(row: NetworkRecord) -> str:
    counts = f"{amount(row.flops)} FLOPs, {amount(row.params)} parameters"
    return ", ".join(filter(None, [counts, milliseconds(row.latency_ms)]))


def cost_columns(networks: Sequence[NetworkRecord], results: Results) -> list[tuple[str, ...]]:
    """A heading, then a row for each network. Resolution is in them if any has its own."""
    rows = [("FLOPs", "params", "latency", "input")]
    for network in networks:
        latency, side = milliseconds(network.latency_ms), network.size or results.data.size
        rows.append((amount(network.flops), amount(network.params), latency, f"{side} px"))
    has_sizes = any(network.size for network in networks)
    return [row if has_sizes else row[:-1] for row in rows]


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


def excess(network: NetworkRecord, limits: BudgetRecord) -> str:
    """The limits that it breaks, if any."""
    broken = []
    if not is_within(network, limits.flops, None, None):
        broken.append(f"{amount(limits.flops)} FLOPs")
    if limits.params and not is_within(network, None, limits.params, None):
        broken.append(f"{amount(limits.params)} parameters")
    if not is_within(network, None, None, limits.latency_ms):
        broken.append(milliseconds(limits.latency_ms))
    return " and ".join(broken)


def is_within(
    network: NetworkRecord, flops: int | None, params: int | None, latency_ms: float | None
) -> bool:
    pairs = (network.flops, flops), (network.params, params), (network.latency_ms, latency_ms)
    return all(limit is None or (own or 0) <= limit for own, limit in pairs)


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
