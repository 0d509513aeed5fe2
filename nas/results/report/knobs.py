"""Which knobs went with higher scores in a search, once cost is allowed for."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import false_discovery_control, kruskal

from nas.run.records import TrialRecord

FEWEST_TRIALS = 12
_FEWEST_IN_A_GROUP = 3
_FALSE_DISCOVERIES = 0.1


class Effect(NamedTuple):
    """How one knob went with the scores."""

    knob: str
    good: str
    """The values with the highest typical score."""
    poor: str
    gap: float
    """The difference between the two groups' median scores."""
    chance: float
    is_clear: bool = False


def knob_effects(trials: Sequence[TrialRecord]) -> list[Effect]:
    """The surest first. All trials are compared after the one training that each of them had."""
    scored = [(trial, trial.first_score) for trial in trials if trial.first_score is not None]
    if len(scored) < FEWEST_TRIALS:
        return []
    costs, scores = np.log([t.flops for t, _ in scored]), np.array([s for _, s in scored])
    trend = np.column_stack([np.ones_like(costs), costs])
    surplus = scores - trend @ np.linalg.lstsq(trend, scores)[0]

    effects = []
    for knob in sorted({name for trial, _ in scored for name in trial.knobs} - {"flops"}):
        rows = [row for row, (trial, _) in enumerate(scored) if knob in trial.knobs]
        values = np.array([scored[row][0].knobs[knob] for row in rows])
        groups = {
            label: surplus[rows][members]
            for label, members in _groups(values)
            if members.sum() >= _FEWEST_IN_A_GROUP
        }
        if len(groups) > 1 and np.ptp(np.concatenate(list(groups.values()))) > 0:
            medians = {label: float(np.median(group)) for label, group in groups.items()}
            poor, *_, good = sorted(medians, key=medians.__getitem__)
            chance = float(kruskal(*groups.values()).pvalue)
            effects.append(Effect(knob, good, poor, medians[good] - medians[poor], chance))
    effects.sort(key=lambda effect: effect.chance)
    corrected = false_discovery_control([effect.chance for effect in effects]) if effects else []
    return [
        effect._replace(is_clear=bool(rate <= _FALSE_DISCOVERIES))
        for effect, rate in zip(effects, corrected, strict=True)
    ]


def _groups(values: NDArray[Any]) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    """Each value by itself, or the thirds of a range of numbers."""
    if values.dtype.kind not in "if" or len(np.unique(values)) <= 4:
        for value in np.unique(values):
            yield _show(value.item()), values == value
        return
    third = np.searchsorted(np.quantile(values, [1 / 3, 2 / 3]), values)
    for members in (third == index for index in np.unique(third)):
        ends = dict.fromkeys(
            _show(end.item()) for end in (values[members].min(), values[members].max())
        )
        yield " to ".join(ends), members


def _show(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.2g}" if isinstance(value, float) else str(value)
