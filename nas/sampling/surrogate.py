"""What the cost-aware sampler believes: scores on one scale, and a Gaussian process of them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import FrozenTrial, TrialState
from scipy.optimize import minimize
from scipy.special import ndtr
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Kernel

Array = NDArray[np.float64]

# Medians of the kernel's log-normal priors. With fewer trials than knobs, they decide most of the
# fit. Variances are relative to what a straight line in log cost leaves unexplained.
PRIOR = {
    "trend": 1.0,
    "additive": 0.4,
    "interaction": 1.0,
    "knob_decay": 0.15,
    "cost_decay": 0.3,
    "noise": 0.03,
}
# Believed before any trial: cost helps, and ordered knobs are best away from their ends. Without
# the second, a few noisy trials would send every knob to an extreme.
COST_SLOPE = 0.7
EXTREME_PENALTY = 0.5
# How extreme it is to leave a knob's favourite, by a standard deviation or for another choice.
DEPARTURE = 0.6
OTHER_CHOICE = 1.2
# The size of a knob's curvature beside its slope.
CURVATURE = 0.3
# An ordered knob on a linear scale is taken to matter this much more at its low end, plus one.
CONCAVITY = 5.0
# Shortfalls from the best score count logarithmically beyond this many median shortfalls.
COMPRESSION = 2.0
# A kernel tuned on few trials is overconfident, so its standard deviations are widened.
EXPLORATION = 1.4
# Tuning the kernel takes time in proportion to iterations, knobs and trials squared.
TUNING_ITERATIONS = 8
TUNING_TRIALS = 120

# A model input row has these columns, then an equally wide block of features for each knob.
_COST, _NOISE, _EXTREMENESS, _KNOBS = range(4)
_UNIFORM_DEVIATION = 12**-0.5


def common_scale(trials: Sequence[FrozenTrial]) -> tuple[Array, Array]:
    """Return each trial's score (NaN if it has none yet) and the relative variance of its noise.

    The first rung sets the scale, because nothing was selected before it. Trials that reached a
    later rung are the better ones, so that rung only reorders them: they share out the scores they
    already held. Standardizing each rung by itself would call half of the winners below average.
    A trial that failed, or has a score that is not finite, counts as the worst.
    """
    rungs = [trial.user_attrs.get("rung_scores", ()) for trial in trials]
    results = np.full((len(trials), max(map(len, rungs), default=0) + 1), np.nan)
    failed = np.array([trial.state == TrialState.FAIL for trial in trials], dtype=bool)
    for row, (trial, short) in enumerate(zip(trials, rungs, strict=True)):
        final = trial.values[:1] if trial.state == TrialState.COMPLETE else []
        results[row, : len(short)] = short
        results[row, -1:] = final or np.nan
        failed[row] |= not np.isfinite([*results[row, : len(short)], *final]).all()
    results[failed] = np.nan

    scores = np.full(len(trials), np.nan)
    noise = np.ones(len(trials))
    for result in results.T:
        reached = ~np.isnan(result)
        promoted = reached & ~np.isnan(scores)
        new = reached & ~promoted
        if promoted.any():
            ladder, held = np.sort(result[promoted]), np.sort(scores[promoted])
            scores[reached] = np.interp(result[reached], ladder, held)
            noise[promoted] /= 2
        elif new.any():
            scores[new] = _standardize(result[new])
    scored = scores[~np.isnan(scores)]
    if scored.size:
        scores[failed] = min(scored.min(), -1.0)
    return scores, noise


def _standardize(scores: Array) -> Array:
    """Compress the poor scores, so that one network that barely trained does not set the scale."""
    shortfall = scores.max() - scores
    if not shortfall.any():
        return np.zeros_like(scores)
    typical = np.median(shortfall[shortfall > 0])
    compressed = -np.log1p(np.minimum(shortfall / typical, 10) / COMPRESSION)
    standardized: Array = (compressed - compressed.mean()) / compressed.std()
    return standardized


def _features(distribution: Any, positions: Array) -> Array:
    """Describe a knob by columns of mean zero, so that zeros say nothing about a missing one."""
    if isinstance(distribution, CategoricalDistribution):
        count = len(distribution.choices)
        chosen = np.floor(positions * count)[:, None] == np.arange(count)
        features = (chosen - 1 / count) * np.sqrt(count / max(count - 1, 1))
    else:
        middle = 0.5
        if not distribution.log:
            # Sizes have diminishing returns, which a log scale already expresses.
            positions = np.log1p(CONCAVITY * positions) / np.log1p(CONCAVITY)
            middle = 1 + 1 / CONCAVITY - 1 / np.log1p(CONCAVITY)
        centred = (positions - middle) / _UNIFORM_DEVIATION
        features = np.column_stack([centred, CURVATURE * (centred**2 - 1)])
    return np.where(np.isnan(positions)[:, None], 0.0, features)


class _CostKernel(Kernel):  # type: ignore[misc]
    """A trend in cost, plus an effect for each knob, plus smooth interactions, plus noise.

    `logs` holds the logarithms of the quantities in PRIOR, then of each knob's relevance.
    A sum of scikit-learn's own kernels could not share one relevance between a knob's features and
    between terms, which is what lets a few trials tell which knobs matter.
    """

    def __init__(self, logs: Array) -> None:
        self.logs = logs

    @property
    def theta(self) -> Array:
        return self.logs

    @theta.setter
    def theta(self, logs: Array) -> None:
        self.logs = logs

    @property
    def bounds(self) -> Array:
        return np.tile([-12.0, 6.0], (len(self.logs), 1))

    def is_stationary(self) -> bool:
        return False

    def _split(self, rows: Array) -> tuple[Array, Array]:
        """Return the trend's features and the knobs' blocks, scaled by their relevance."""
        relevance = np.exp(self.logs[len(PRIOR) :])
        blocks = rows[:, _KNOBS:].reshape(len(rows), len(relevance), -1)
        cost = rows[:, _COST]
        bends = CURVATURE * np.column_stack([cost**2, rows[:, _EXTREMENESS]])
        trend = np.column_stack([np.ones(len(rows)), cost, bends])
        return trend, blocks * np.sqrt(relevance / len(relevance))[:, None]

    def diag(self, X: Array) -> Array:
        trend, additive, interaction = np.exp(self.logs[:3])
        basis, blocks = self._split(X)
        variance = trend * (basis**2).sum(axis=1) + additive * (blocks**2).sum(axis=(1, 2))
        return np.asarray(variance + interaction)

    def __call__(self, X: Array, Y: Array | None = None, eval_gradient: bool = False) -> Any:
        trend, additive, interaction, knob_decay, cost_decay, noise = np.exp(self.logs[:6])
        other = X if Y is None else Y
        (basis, blocks), (other_basis, other_blocks) = self._split(X), self._split(other)
        left, right = blocks.reshape(len(X), -1), other_blocks.reshape(len(other), -1)
        products = left @ right.T
        knob_gap = (left**2).sum(axis=1)[:, None] + (right**2).sum(axis=1) - 2 * products
        cost_gap = (X[:, _COST, None] - other[:, _COST]) ** 2
        distance = np.sqrt(3 * np.maximum(knob_decay * knob_gap + cost_decay * cost_gap, 0))
        decay = interaction * np.exp(-distance)
        # The last is the Matern 3/2 kernel.
        parts = [trend * basis @ other_basis.T, additive * products, (1 + distance) * decay]
        if Y is not None:
            return sum(parts)
        scatter = np.diag(noise * X[:, _NOISE])
        covariance = sum(parts) + scatter
        if not eval_gradient:
            return covariance

        slope = -1.5 * decay
        by_knob = blocks.transpose(1, 0, 2)
        squares = (by_knob**2).sum(axis=2)
        relevance = (by_knob @ by_knob.transpose(0, 2, 1)) * (additive - 2 * knob_decay * slope)
        relevance += (squares[:, :, None] + squares[:, None, :]) * (knob_decay * slope)
        shared = [*parts, slope * knob_decay * knob_gap, slope * cost_decay * cost_gap, scatter]
        return covariance, np.concatenate([shared, relevance]).transpose(1, 2, 0)


class Surrogate:
    """Predicts a point's score, and how much it may improve on others.

    A point is a row of knob positions in [0, 1], NaN where missing, and last its log cost, which is
    0 and 1 at the ends of the cost range. A point whose score is NaN is still being trained.
    `favourites` has the positions of the values believed to be best, by the index of their knob.
    """

    def __init__(
        self,
        distributions: Sequence[BaseDistribution],
        points: Array,
        scores: Array,
        noise: Array,
        generator: np.random.Generator,
        favourites: Mapping[int, float] = {},
    ) -> None:
        self._distributions, self._favourites = distributions, favourites
        rows = self._rows(points)
        rows[:, _NOISE] = noise
        pending = np.isnan(scores)
        self._unit = _spread_around_line(rows[~pending, _COST], scores[~pending])
        residuals = (scores - self._prior_mean(rows)) / self._unit
        tuning = generator.permutation(np.flatnonzero(~pending))[:TUNING_TRIALS]
        kernel = _tune_kernel(rows[tuning], residuals[tuning], len(distributions))
        self._process = GaussianProcessRegressor(kernel, alpha=1e-6, optimizer=None)
        self._process.fit(rows[~pending], residuals[~pending])
        if pending.any():
            # Taking the predictions as exact results leaves nothing to learn near a pending point.
            residuals[pending] = self._process.predict(rows[pending])
            rows[pending, _NOISE] = 0
            self._process.fit(rows, residuals)

    def predict(self, points: Array) -> Array:
        """Return the expected score of each point."""
        rows = self._rows(points)
        return np.asarray(self._prior_mean(rows) + self._unit * self._process.predict(rows))

    def expected_improvement(self, points: Array, incumbents: Array) -> Array:
        """Return each point's (row) expected gain over each incumbent score (column)."""
        rows = self._rows(points)
        residual, deviation = self._process.predict(rows, return_std=True)
        lead = (self._prior_mean(rows) + self._unit * residual)[:, None] - incumbents
        deviation = np.maximum(EXPLORATION * self._unit * deviation, 1e-9)[:, None]
        density = np.exp(-((lead / deviation) ** 2) / 2) / np.sqrt(2 * np.pi)
        gain = lead * ndtr(lead / deviation) + deviation * density
        # Poor scores were compressed, so a step among them is worth more than it looks.
        return np.asarray(gain * np.exp(-0.2 * incumbents))

    def _rows(self, points: Array) -> Array:
        knobs = self._distributions
        features = [_features(knob, points[:, index]) for index, knob in enumerate(knobs)]
        blocks = np.zeros((len(points), len(knobs), max(block.shape[1] for block in features)))
        for index, block in enumerate(features):
            blocks[:, index, : block.shape[1]] = block
        ordered = [not isinstance(knob, CategoricalDistribution) for knob in knobs]
        departure = np.zeros(len(points))
        for index, position in self._favourites.items():
            if isinstance(knob := knobs[index], CategoricalDistribution):
                departure -= OTHER_CHOICE * blocks[:, index, int(position * len(knob.choices))]
            else:
                departure += DEPARTURE * blocks[:, index, 0] * (1 if position < 0.5 else -1)
                ordered[index] = False
        curvature = blocks[:, ordered, 1:2].sum(axis=(1, 2))
        extremeness = curvature / CURVATURE / np.sqrt(max(sum(ordered), 1)) + departure
        # One nearly free network must not lever the trend.
        cost = (np.maximum(points[:, -1], -1) - 0.5) / _UNIFORM_DEVIATION
        noise = np.ones(len(points))
        return np.column_stack([cost, noise, extremeness, blocks.reshape(len(points), -1)])

    def _prior_mean(self, rows: Array) -> Array:
        return COST_SLOPE * rows[:, _COST] - EXTREME_PENALTY * self._unit * rows[:, _EXTREMENESS]


def _spread_around_line(costs: Array, scores: Array) -> float:
    """Measure what cost does not explain; padded, because a few points can fit a line by luck."""
    line = np.column_stack([np.ones(len(costs)), costs])
    errors = scores - line @ np.linalg.lstsq(line, scores, rcond=None)[0]
    return float(np.sqrt((errors @ errors + 0.2) / max(len(costs) - 1, 1)))


def _tune_kernel(rows: Array, residuals: Array, knobs: int) -> Kernel:
    """Find the most probable kernel. The likelihood alone would overfit so few trials."""
    centre = np.concatenate([np.log(list(PRIOR.values())), np.zeros(knobs)])

    def optimizer(misfit: Callable[..., Any], start: Array, bounds: Array) -> tuple[Array, float]:
        def penalized(logs: Array) -> tuple[float, Array]:
            value, gradient = misfit(logs)
            surprise = logs - centre
            return value + surprise @ surprise / 2, gradient + surprise

        limits = {"maxiter": TUNING_ITERATIONS, "maxfun": 2 * TUNING_ITERATIONS}
        best = minimize(penalized, start, jac=True, bounds=bounds, options=limits)
        return best.x, best.fun

    process = GaussianProcessRegressor(_CostKernel(centre), alpha=1e-6, optimizer=optimizer)
    return process.fit(rows, residuals).kernel_
