"""From logits to an answer: calibrated probabilities, and a threshold for one class.

The model card copies `to_probabilities` and `decide`, so those use nothing but numpy.
"""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Aim = Literal["recall", "precision"]

_LOG_TEMPERATURES = -4.0, 4.0
_BINS = 10


def to_probabilities(logits: NDArray[Any], temperature: float) -> NDArray[np.float64]:
    scaled = logits.astype(np.float64) / temperature
    odds = np.exp(scaled - scaled.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


def decide(
    probabilities: NDArray[np.float64], positive: int | None = None, threshold: float = 0.5
) -> NDArray[np.int64]:
    """Each image's class: `positive` if it reaches the threshold, or else the likeliest other."""
    if positive is None:
        return probabilities.argmax(1)
    others = np.where(np.arange(probabilities.shape[1]) == positive, -1, probabilities)
    return np.where(probabilities[:, positive] >= threshold, positive, others.argmax(1))


def fit_temperature(logits: NDArray[Any], labels: NDArray[np.int64]) -> float:
    """The divisor of the logits under which these labels are likeliest (Guo et al., 2017).

    One imagined mistake keeps a few images that are all right from making every answer certain.
    """
    from scipy.optimize import minimize_scalar
    from scipy.special import logsumexp

    logits = logits.astype(np.float64)
    (count, classes), own = logits.shape, logits[np.arange(len(labels)), labels]
    doubt = 1 / (count + 2)
    expected = (1 - doubt) * own + doubt * (logits.sum(1) - own) / (classes - 1)

    def loss(log_temperature: float) -> float:
        sharpness = np.exp(-log_temperature)
        return float(np.mean(logsumexp(logits * sharpness, axis=1) - expected * sharpness))

    return float(np.exp(minimize_scalar(loss, bounds=_LOG_TEMPERATURES).x))


def calibration_error(probabilities: NDArray[np.float64], labels: NDArray[np.int64]) -> float:
    """The mean gap between confidence and accuracy, over ten equal ranges of confidence."""
    confidences, hits = probabilities.max(1), probabilities.argmax(1) == labels
    bins = (confidences * _BINS).astype(int).clip(max=_BINS - 1)
    return float(np.abs(np.bincount(bins, confidences - hits)).sum() / len(labels))


def pick_threshold(
    scores: NDArray[np.float64], is_positive: NDArray[np.bool_], aim: Aim, wanted: float
) -> float:
    """Of the thresholds that reach this recall or precision, the one that is best in the other.

    It lies halfway between two images' scores. Raises `ValueError` if none reaches the aim.
    """
    levels, ranks = np.unique(scores, return_inverse=True)
    right = np.bincount(ranks, is_positive)[::-1].cumsum()[::-1]
    answered = np.bincount(ranks)[::-1].cumsum()[::-1]
    recall, precision = right / right[0], right / answered
    aimed, other = (recall, precision) if aim == "recall" else (precision, recall)
    if not len(enough := np.flatnonzero(aimed >= wanted)):
        raise ValueError(f"the best {aim} of any threshold is {aimed.max():.1%}")
    best = max(enough, key=lambda level: (other[level], aimed[level]))
    below = levels[best - 1] if best else 0.0
    halfway = (below + levels[best]) / 2
    return float(halfway if halfway > below else levels[best])
