"""An Optuna sampler for searches where a candidate's cost is known before it is trained."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

Array = NDArray[np.float64]
Params = Mapping[str, Any]

BUDGETS = 16
STARTUP_TRIALS = 4
# The cost range is cut into bands that each get a minimum share of the trials. Otherwise cheap
# candidates, which improve every budget above them, would leave the top budget hardly explored.
BANDS = 4
BAND_SHARE = 0.21
# Closer than this to a pending trial (root mean square over knobs, each spanning 1) is its twin.
TWIN_DISTANCE = 0.08
# The search for the best candidate: random points, then rounds of mutation.
RANDOM_CANDIDATES = 256
ROUNDS = 4
CHILDREN = 320
MAX_REFUSALS = 40

_MISSING = object()


class CostAwareSampler(BaseSampler):
    """Seeks the best score at every budget, in a study that maximizes score and minimizes cost.

    A Gaussian process predicts the score. The candidate with the most expected improvement, summed
    over the budgets that it fits, is suggested. A trial counts from its first short rung, through
    `user_attrs["rung_scores"]` (higher is better, shortest rung first). Failed trials count as bad.

    No suggestion exceeds the top budget. None repeats a trial, unless no new point can be found.

    Args:
        distributions: Every knob. A trial may lack the knobs that had no effect on it.
        cost: The cost of a full set of knobs. Called about 1,500 times per suggestion.
        cost_range: The lowest and the highest budget; the others are log-spaced between them.
        accept: A slower check, asked about candidates in order of merit. After `MAX_REFUSALS`
            refusals the best candidate is suggested anyway.
        favourites: The value that a knob is believed to be best at, until the trials say otherwise:
            a choice, or an end of its interval.
        seed: With the trial's number, decides all random draws, so a resumed study does not replay.
    """

    def __init__(
        self,
        distributions: Mapping[str, BaseDistribution],
        cost: Callable[[Params], float],
        *,
        cost_range: tuple[float, float],
        accept: Callable[[Params], bool] | None = None,
        favourites: Mapping[str, Any] = {},
        seed: int | None = None,
    ) -> None:
        if not 0 < cost_range[0] <= cost_range[1] < math.inf:
            raise ValueError(f"cost_range is {cost_range}; expected 0 < lowest <= highest")
        self._distributions = dict(distributions)
        self._cost = cost
        self._budgets = np.geomspace(*cost_range, BUDGETS)
        self._accept = accept
        self._favourites = {
            index: _positions(knob, [favourites[name]]).item()
            for index, (name, knob) in enumerate(distributions.items())
            if name in favourites
        }
        self._seed = np.random.SeedSequence(seed).entropy

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return dict(self._distributions)

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        generator = self._generator(trial.number, *param_name.encode())
        return _values(param_distribution, generator.random(1))[0]

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if not search_space:
            return {}
        trials = [
            other
            for other in study.get_trials(deepcopy=False)
            if other.number != trial.number and other.params.keys() & self._distributions.keys()
        ]
        tried = np.column_stack(
            [
                _positions(distribution, [other.params.get(name, _MISSING) for other in trials])
                for name, distribution in self._distributions.items()
            ]
        )
        candidates = self._rank(trials, tried, self._generator(trial.number))
        if not len(candidates):
            raise ValueError(f"found no candidate that costs at most {self._budgets[-1]:g}")
        if self._accept:
            # The leaders are close relatives and tend to be refused together, so the steps down
            # the ranking grow.
            ranks = np.geomspace(1, len(candidates), MAX_REFUSALS).astype(int) - 1
            ranks = np.maximum(ranks, np.arange(MAX_REFUSALS))
            for params in self._untried(candidates[ranks[ranks < len(candidates)]], tried):
                if self._accept(params):
                    return params
        return next(self._untried(candidates, tried), self._params(candidates[:1])[0])

    def _generator(self, *key: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=key))

    def _rank(
        self, trials: Sequence[FrozenTrial], tried: Array, generator: np.random.Generator
    ) -> Array:
        """Return the knob positions of candidates within budget, best first."""
        # scikit-learn takes a second to import, which commands that never sample should not pay.
        from nas.sampling.surrogate import Surrogate, common_scale

        scores, noise = common_scale(trials)
        scored = ~np.isnan(scores)
        pending = ~scored & np.array([trial.state == TrialState.RUNNING for trial in trials], bool)
        filled = np.nan_to_num(tried, nan=0.5)
        defaults = zip(self._params(filled), trials, strict=True)
        spent = np.array([self._cost({**params, **trial.params}) for params, trial in defaults])

        if scored.sum() < STARTUP_TRIALS:
            # Steps of the golden ratio cover the cost range evenly, however many there are.
            target = len(trials) * 0.618 % 1
            parents = generator.random((CHILDREN, tried.shape[1]))

            def merit(positions: Array, costs: Array) -> Array:
                # All near misses tie, so that the shape stays random.
                return -np.maximum(np.abs(self._scale(costs) - target), 0.03)[:, None]

        else:
            known = scored | pending
            points = np.column_stack([tried, self._scale(spent)])[known]
            knobs, favourites = list(self._distributions.values()), self._favourites
            model = Surrogate(knobs, points, scores[known], noise[known], generator, favourites)
            # Predictions stand in for results, so that one lucky trial does not close a budget.
            believed = model.predict(points)[:, None]
            within = np.where(spent[known, None] <= self._budgets, believed, believed.min() - 1)
            parents = filled[known][within.argmax(axis=0)]

            def merit(positions: Array, costs: Array) -> Array:
                points = np.column_stack([positions, self._scale(costs)])
                gains = model.expected_improvement(points, within.max(axis=0))
                return gains * (costs[:, None] <= self._budgets)

        candidates, costs, merits = self._evolve(parents, merit, tried, generator)
        twin = np.zeros(len(candidates), dtype=bool)
        for other in tried[pending]:
            twin |= np.nanmean((candidates - other) ** 2, axis=1) < TWIN_DISTANCE**2
        counts = np.bincount(self._band(spent), minlength=BANDS)
        neglected = counts < int(BAND_SHARE * len(trials))
        order = np.lexsort([-merits, ~neglected[self._band(costs)], twin])
        # Tried points come last: they are all that is left of an exhausted space.
        ranked = np.vstack([candidates[order], filled])
        affordable: NDArray[np.bool_] = np.concatenate([costs[order], spent]) <= self._budgets[-1]
        return ranked[affordable]

    def _evolve(
        self,
        parents: Array,
        merit: Callable[[Array, Array], Array],
        tried: Array,
        generator: np.random.Generator,
    ) -> tuple[Array, Array, Array]:
        """Breed candidates for each column of `merit`; return them, with costs and total merits."""
        seen = {row.tobytes() for row in tried}
        drawn = generator.random((RANDOM_CANDIDATES, tried.shape[1]))
        fresh = np.vstack([drawn, _mutate(parents, generator)])
        broods = []
        candidates, costs, merits = fresh[:0], np.empty(0), np.empty((0, 1))
        for _ in range(ROUNDS):
            new = {row.tobytes(): row for row in self._snap(fresh) if row.tobytes() not in seen}
            if not new:
                break
            seen.update(new)
            brood = np.array(list(new.values()))
            prices = np.array([self._cost(params) for params in self._params(brood)], dtype=float)
            broods.append((brood, prices, merit(brood, prices)))
            candidates, costs, merits = map(np.concatenate, zip(*broods, strict=True))
            fresh = _mutate(candidates[np.argsort(-merits, axis=0)[:2].ravel()], generator)
        return candidates, costs, merits.sum(axis=1)

    def _untried(self, candidates: Array, tried: Array) -> Iterator[dict[str, Any]]:
        """Skip the candidates that match a trial on every knob that had an effect on it."""
        for candidate in candidates:
            if not (np.isnan(tried) | (np.abs(tried - candidate) < 1e-9)).all(axis=1).any():
                yield self._params(candidate[None])[0]

    def _snap(self, positions: Array) -> Array:
        """Move positions to those of the nearest allowed values."""
        knobs = zip(self._distributions.values(), positions.T, strict=True)
        return np.column_stack([_positions(knob, _values(knob, column)) for knob, column in knobs])

    def _params(self, positions: Array) -> list[dict[str, Any]]:
        rows = zip(
            *map(_values, self._distributions.values(), positions.T, strict=True), strict=True
        )
        return [dict(zip(self._distributions, row, strict=True)) for row in rows]

    def _scale(self, costs: Array) -> Array:
        """Return log cost, as 0 at the lowest budget and 1 at the highest."""
        lowest, highest = self._budgets[[0, -1]]
        span = max(math.log(highest / lowest), 0.1)
        return np.asarray(np.log(np.maximum(costs / lowest, 1e-9)) / span)

    def _band(self, costs: Array) -> NDArray[np.intp]:
        width = BUDGETS // BANDS
        return np.searchsorted(self._budgets[width - 1 : -1 : width], costs)


def _mutate(parents: Array, generator: np.random.Generator) -> Array:
    """Copy random parents, and nudge or redraw about two knobs of each copy."""
    children = parents[generator.integers(len(parents), size=CHILDREN)]
    knobs = children.shape[1]
    changed = generator.random(children.shape) < 1.2 / knobs
    changed[np.arange(CHILDREN), generator.integers(knobs, size=CHILDREN)] = True
    nudged = np.clip(children + generator.normal(0, 0.2, children.shape), 0, 1)
    redrawn = generator.random(children.shape)
    moved = np.where(generator.random(children.shape) < 0.5, nudged, redrawn)
    return np.where(changed, moved, children)


def _span(distribution: Any) -> tuple[Callable[[Any], Any], float, float]:
    """Return a numeric knob's scale and its ends there, padded so each step gets an equal share."""
    scale = np.log if distribution.log else np.asarray
    margin = (distribution.step or 0) / 2
    return scale, float(scale(distribution.low - margin)), float(scale(distribution.high + margin))


def _positions(distribution: Any, values: Sequence[Any]) -> Array:
    """Place a knob's values in [0, 1]. Missing ones become NaN."""
    if isinstance(distribution, CategoricalDistribution):
        choices = distribution.choices
        indices = [choices.index(value) if value in choices else np.nan for value in values]
        return (np.array(indices, dtype=float) + 0.5) / len(choices)
    scale, low, high = _span(distribution)
    numbers = np.array([np.nan if value is _MISSING else value for value in values], dtype=float)
    return np.asarray(np.clip((scale(numbers) - low) / (high - low or 1), 0, 1))


def _values(distribution: Any, positions: Array) -> list[Any]:
    """Return the knob's allowed values at these positions."""
    if isinstance(distribution, CategoricalDistribution):
        choices = distribution.choices
        indices = np.minimum(positions * len(choices), len(choices) - 1).astype(int)
        return [choices[index] for index in indices.tolist()]
    _, low, high = _span(distribution)
    values = low + positions * (high - low)
    if distribution.log:
        values = np.exp(values)
    if step := distribution.step:
        values = distribution.low + np.round((values - distribution.low) / step) * step
    values = np.clip(values, distribution.low, distribution.high)
    return list(values.astype(type(distribution.low)).tolist())
