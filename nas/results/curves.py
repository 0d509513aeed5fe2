"""The whole front against the hand-designed networks, cost by cost, on validation data."""

from collections.abc import Iterator
from typing import NamedTuple

from nas.results.tables import amount
from nas.run.records import CurvePoint, SearchResults, TrialRecord

CURVES_CAVEAT = (
    "These are single seeds on validation data, and the front's scores are the best of many "
    "tries. Only networks that were trained count; nothing is read off between or beyond them."
)


class Saving(NamedTuple):
    """A hand-designed network, and the front's cheapest that is at least as accurate."""

    point: CurvePoint
    trial: TrialRecord | None

    def __str__(self) -> str:
        if self.trial is None:
            return "not reached"
        factor = self.point.flops / self.trial.flops
        if (times := f"{max(factor, 1 / factor):.1f}") == "1.0":
            return "as many FLOPs"
        return f"{times} times {'fewer' if factor > 1 else 'more'} FLOPs"


def family_curves(results: SearchResults) -> dict[str, list[CurvePoint]]:
    """Each family's points, cheapest first. A later comparison may add or replace a family."""
    curves: dict[str, list[CurvePoint]] = {}
    for judgement in (results, *results.comparisons):
        points = sorted(judgement.curves, key=lambda point: point.flops)
        for family in sorted({point.family for point in points}):
            curves[family] = [point for point in points if point.family == family]
    return curves


def savings(results: SearchResults) -> dict[str, list[Saving]]:
    """By family, cheapest first.

    A point that is no better than a cheaper one of its family is left out, since it would
    overstate what that family needs.
    """
    found: dict[str, list[Saving]] = {}
    for family, points in family_curves(results).items():
        own = found[family] = []
        for point in points:
            if not own or point.val_accuracy > own[-1].point.val_accuracy:
                reaching = (t for t in results.front_trials if t.score >= point.val_accuracy)
                own.append(Saving(point, next(reaching, None)))
    return found


def saving_sentences(results: SearchResults) -> Iterator[str]:
    """For each family, what the front needs to reach its best point."""
    for family, (*_, saving) in savings(results).items():
        point, trial = saving
        best = f"{family}'s best ({point.val_accuracy:.1%} at {amount(point.flops)} FLOPs)"
        if trial is None:
            yield f"The front does not reach {best}."
        else:
            yield f"The front reaches {best} with {saving}, at {amount(trial.flops)}."
