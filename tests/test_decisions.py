"""Calibration, thresholds and counting, against scikit-learn, scipy and brute force."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn import metrics

from nas.exports.decisions import (
    calibration_error,
    decide,
    fit_temperature,
    pick_threshold,
    to_probabilities,
)
from nas.exports.tallies import accuracy, tally, wilson_interval


@pytest.mark.parametrize("temperature", [0.4, 2.5])
def test_the_temperature_that_made_the_labels_is_found(temperature):
    generator = np.random.default_rng(0)
    logits = generator.normal(size=(6000, 4)) * 1.5 * temperature
    truth = softmax(logits / temperature, axis=1)
    labels = (truth.cumsum(1) < generator.random((6000, 1))).sum(1)
    assert fit_temperature(logits, labels) == pytest.approx(temperature, rel=0.05)
    np.testing.assert_allclose(to_probabilities(logits, temperature), truth)
    assert calibration_error(truth, labels) < 0.025
    assert calibration_error(to_probabilities(logits, 1), labels) > 0.1


def test_a_few_right_answers_prove_no_certainty():
    logits, labels = np.tile([3.0, 0], (8, 1)), np.zeros(8, int)
    confidence = to_probabilities(logits, fit_temperature(logits, labels)).max()
    assert confidence == pytest.approx(9 / 10, abs=1e-3)  # Laplace's rule of succession


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.integers(0, 8), st.booleans()), max_size=25),
    st.sampled_from(["recall", "precision"]),
    st.sampled_from([0.2, 0.5, 0.75, 0.9, 1.0]),
)
def test_the_threshold_is_the_best_one_that_reaches_the_aim(rows, aim, wanted):
    scores, truths = map(np.array, zip((3, True), *rows, strict=True))
    scores = scores / 8

    def outcome(threshold):
        right = (truths & (scores >= threshold)).sum()
        shares = right / truths.sum(), right / (scores >= threshold).sum()
        return shares if aim == "recall" else shares[::-1]

    possible = [other for aimed, other in map(outcome, scores) if aimed >= wanted]
    if not possible:
        with pytest.raises(ValueError, match="the best precision of any threshold"):
            pick_threshold(scores, truths, aim, wanted)
        return
    aimed, other = outcome(pick_threshold(scores, truths, aim, wanted))
    assert aimed >= wanted and other == max(possible)


def test_below_its_threshold_a_class_yields_to_the_likeliest_other():
    probabilities = np.array([[0.7, 0.1, 0.2], [0.25, 0.7, 0.05], [0.1, 0.3, 0.6]])
    assert decide(probabilities).tolist() == [0, 1, 2]
    assert decide(probabilities, 0, 0.25).tolist() == [0, 0, 2]
    assert decide(probabilities, 0, 0.8).tolist() == [2, 1, 2]


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("seed", range(4))
def test_tallies_are_scikit_learns(seed):
    labels, answers = np.random.default_rng(seed).integers(6, size=(2, 14)).tolist()
    tallies = tally(Counter(zip(labels, answers, strict=True)), 6)
    precision, recall, _, _ = metrics.precision_recall_fscore_support(
        labels, answers, labels=range(6), average=None, zero_division=np.nan
    )
    ours = np.array([(own.precision, own.recall) for own in tallies], float)
    np.testing.assert_allclose(ours.T, [precision, recall])
    assert accuracy(tallies) == pytest.approx(metrics.accuracy_score(labels, answers))
    balanced = metrics.balanced_accuracy_score(labels, answers)
    assert accuracy(tallies, balanced=True) == pytest.approx(balanced)


@pytest.mark.parametrize("counts", [(0, 5), (17, 20), (300, 300)])
def test_intervals_are_wilsons(counts):
    expected = binomtest(*counts).proportion_ci(method="wilson")
    assert wilson_interval(*counts) == pytest.approx(tuple(expected))
