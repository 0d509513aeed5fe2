"""Intervals for accuracies and their differences, and the verdicts that follow from them."""

import math
from collections.abc import Sequence
from statistics import mean
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

CONFIDENCE = 0.95
MATCH_MARGIN = 0.01


class Estimate(NamedTuple):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def verdict(self) -> Literal["better", "worse", "unclear"]:
        return "better" if self.low > 0 else "worse" if self.high < 0 else "unclear"

    @property
    def matches(self) -> bool:
        """Whether a loss of more than one point is ruled out."""
        return self.low > -MATCH_MARGIN


def difference(
    ours: ArrayLike,
    theirs: ArrayLike,
    weights: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> Estimate:
    """Our accuracy minus theirs, from [seed, image] tables of hits on the same images.

    `weights` says how much each image counts; by default, all the same. Images with the same number
    in `groups` share their luck, as those of one patient do.

    Welch's interval over seeds says nothing of the luck of the test images, so it is widened, in
    quadrature, by the interval of the paired difference over images. Pooling the two into one t
    interval would borrow the images' degrees of freedom, and cover too rarely with three seeds.
    """
    first, second = np.asarray(ours, float), np.asarray(theirs, float)
    counts = np.asarray([1] if weights is None else weights, float)
    counts = counts / counts.mean()
    first, second = first * counts, second * counts
    per_image = first.mean(0) - second.mean(0)
    value = float(per_image.mean())
    # One imagined win and one loss keep a few images that all agree from proving a match.
    over_images = _margin(np.append(per_image, (counts.max(), -counts.max())))
    if groups is not None:
        sums = np.bincount(np.unique(groups, return_inverse=True)[1], per_image - value)
        over_groups = _margin(sums * len(sums) / len(per_image)) if len(sums) > 1 else 1.0
        over_images = max(over_images, over_groups)
    margin = math.hypot(_margin(first.mean(1), second.mean(1)), over_images)
    return Estimate(value, value - margin, value + margin)


def seed_mean(accuracies: Sequence[float]) -> Estimate:
    value, margin = float(np.mean(accuracies)), _margin(np.asarray(accuracies))
    return Estimate(value, max(value - margin, 0), min(value + margin, 1))


def seed_difference(ours: Sequence[float], theirs: Sequence[float]) -> Estimate:
    """Our mean score minus theirs, with Welch's interval. The images' luck is not in it."""
    value, margin = mean(ours) - mean(theirs), _margin(np.asarray(ours), np.asarray(theirs))
    return Estimate(value, value - margin, value + margin)


def _margin(*samples: np.ndarray) -> float:
    """Half the t interval of a sum or difference of the samples' means (Welch-Satterthwaite)."""
    variances = np.array([sample.var(ddof=1) / len(sample) for sample in samples])
    if not variances.any():
        return 0.0
    freedoms = np.array([len(sample) - 1 for sample in samples])
    freedom = variances.sum() ** 2 / (variances**2 / freedoms).sum()
    return float(stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(variances.sum()))
