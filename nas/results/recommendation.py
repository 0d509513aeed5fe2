"""Which entrant of a comparison is best for the user. The test split has no say in it."""

from collections.abc import Sequence
from statistics import mean
from typing import NamedTuple

from nas.results.statistics import MATCH_MARGIN, seed_difference
from nas.results.tables import is_over
from nas.run.records import BudgetRecord, EntrantRecord

CLEARLY = 1.5
"""The factor by which a network must be smaller or faster for that to decide a tie."""


class Recommendation(NamedTuple):
    """The two differ only if one of timm's models wins from over the budget."""

    best: EntrantRecord
    within_budget: EntrantRecord


def recommend(rows: Sequence[EntrantRecord], limits: BudgetRecord) -> Recommendation | None:
    """Among the rows at the full budget. None if the searched network is not one of them."""
    rows = [row for row in rows if row.budget == limits.flops]
    if not any(row.role == "searched" for row in rows):
        return None
    within = [row for row in rows if row.role == "searched" or not is_over(row, limits)]
    # A family over the budget is a point of reference. A model of timm's is a real choice.
    beyond = [r for r in rows if r.role == "timm" and all(is_ahead(r, other) for other in within)]
    return Recommendation(_choose(beyond or within), _choose(within))


def is_ahead(row: EntrantRecord, other: EntrantRecord) -> bool:
    """On validation data: by over a point, or by more than the seeds' luck. Anything less ties."""
    lead = seed_difference(row.val_accuracy, other.val_accuracy)
    return lead.value > MATCH_MARGIN or lead.verdict == "better"


def advantages(row: EntrantRecord, other: EntrantRecord) -> list[str]:
    """Which of `smaller` and `faster` it clearly is. None count if it is clearly worse in one."""
    ratios = _cost_ratios(row, other)
    if max(ratios.values()) >= CLEARLY:
        return []
    return [word for word, ratio in ratios.items() if ratio * CLEARLY <= 1]


def _choose(rows: Sequence[EntrantRecord]) -> EntrantRecord:
    """Of those that tie with the most accurate: the searched one, unless another is lighter."""
    top = max(rows, key=lambda row: mean(row.val_accuracy))
    tied = [row for row in rows if not is_ahead(top, row)]
    usual = next((row for row in tied if row.role == "searched"), top)
    lighter = [row for row in tied if advantages(row, usual)]
    return min(lighter, key=lambda row: sum(_cost_ratios(row, usual).values()), default=usual)


def _cost_ratios(row: EntrantRecord, other: EntrantRecord) -> dict[str, float]:
    ratios = {"smaller": row.params / other.params}
    if row.latency_ms and other.latency_ms:
        ratios["faster"] = row.latency_ms / other.latency_ms
    return ratios
