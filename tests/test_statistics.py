import numpy as np
import pytest
from scipy import stats
from scipy.special import ndtr

from nas.results.statistics import Estimate, difference, seed_mean


@pytest.mark.parametrize(
    ("images", "seed_noise", "quirks"),
    [
        (2500, (0.03, 0.03), 0.3),
        (2500, (0.01, 0.1), 0.3),
        (2500, (0.1, 0.1), 0.0),
        (300, (0.0, 0.0), 0.6),
    ],
)
def test_intervals_cover_the_true_difference(images, seed_noise, quirks):
    """Images differ in difficulty, each network has its own quirks, and each seed its luck."""
    generator, skills, covered = np.random.default_rng(0), np.array([1.3, 1.2]), []
    spread = np.sqrt(1 + quirks**2 + np.square(seed_noise) + 0.3**2)
    truth = -np.diff(ndtr(skills / spread))[0]
    for _ in range(2000):
        difficulty = generator.normal(size=images)
        ours, theirs = (
            skill + generator.normal(0, noise, (3, 1)) + generator.normal(0, 0.3, (3, images))
            > difficulty + generator.normal(0, quirks, images)
            for skill, noise in zip(skills, seed_noise, strict=True)
        )
        estimate = difference(ours, theirs)
        covered.append(estimate.low <= truth <= estimate.high)
    assert np.mean(covered) >= 0.93


def test_the_interval_is_welchs_when_images_add_nothing():
    ours, theirs = np.array([0.80, 0.83, 0.82]), np.array([0.75, 0.79, 0.72, 0.76])
    welch = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    estimate = difference(np.tile(ours[:, None], 10**6), np.tile(theirs[:, None], 10**6))
    assert (estimate.low, estimate.high) == pytest.approx(tuple(welch))


def test_the_seed_mean_has_a_t_interval():
    scores = [0.80, 0.83, 0.82]
    assert seed_mean(scores)[1:] == pytest.approx(
        stats.ttest_1samp(scores, 0).confidence_interval()
    )


@pytest.mark.parametrize(("images", "matches"), [(1, False), (100, False), (1000, True)])
def test_perfect_agreement_is_a_match_only_on_enough_images(images, matches):
    estimate = difference(np.ones((3, images)), np.ones((3, images)))
    assert (estimate.verdict, estimate.matches) == ("unclear", matches)


@pytest.mark.parametrize(
    ("low", "high", "verdict", "matches"),
    [
        (0.001, 0.03, "better", True),
        (-0.005, 0.03, "unclear", True),
        (-0.02, 0.03, "unclear", False),
        (-0.03, -0.001, "worse", False),
    ],
)
def test_verdicts(low, high, verdict, matches):
    estimate = Estimate((low + high) / 2, low, high)
    assert (estimate.verdict, estimate.matches) == (verdict, matches)


def test_balanced_intervals_cover_the_true_difference():
    generator = np.random.default_rng(0)
    labels = np.repeat([0, 1], [470, 30])
    ours, theirs = np.array([0.95, 0.7]), np.array([0.97, 0.5])
    covered = 0
    for _ in range(600):
        hardness = generator.random(len(labels))
        hits = [
            np.where(generator.random((3, 500)) < 0.8, hardness, generator.random((3, 500)))
            < skill[labels]
            for skill in (ours, theirs)
        ]
        gap = difference(*hits, 1 / np.bincount(labels)[labels])
        covered += gap.low <= (ours - theirs).mean() <= gap.high
    assert covered / 600 >= 0.93


def test_intervals_cover_when_a_patients_images_share_their_luck():
    generator, groups = np.random.default_rng(0), np.arange(10).repeat(100)
    covered = 0
    for _ in range(600):
        skills = generator.normal(0.7, 0.1, (2, 1, 10))[..., groups]
        gap = difference(*(generator.random((2, 3, 1000)) < skills), groups=groups)
        covered += gap.low <= 0 <= gap.high
    assert covered / 600 >= 0.93
