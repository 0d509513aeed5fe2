"""What a search recommends and claims, from records alone, and the figures behind its report."""

import re
import shlex
from dataclasses import replace
from pathlib import Path
from statistics import mean
from unittest.mock import Mock

import pytest
from helpers import CPU, RECIPES, Pretend, settings_for
from hypothesis import given, strategies
from scipy.stats import ttest_ind

import nas
from nas.config.architectures import Template
from nas.data.augmentation import Augmentation
from nas.data.sources import load_dataset
from nas.network.timm_models import timm_model
from nas.results.answer import answer
from nas.results.curves import saving_sentences, savings
from nas.results.recommendation import is_ahead, recommend
from nas.results.tables import amount, points
from nas.run import records
from nas.run.reading import read_results
from nas.training.job import Job
from nas.training.store import Store
from nas.training.trainer import Trainer
from search_spaces import Task, reference
from search_spaces.budget import parse_amount

BUDGET = records.BudgetRecord(3_000_000, None)
RUN = Path("/runs/one")


def row(name, val, test=0.8, role="fitted", **changes):
    """An entrant whose three seeds lie half a point apart."""
    own = records.EntrantRecord(
        **{"fingerprint": name, "flops": BUDGET.flops, "params": 600_000, "latency_ms": 1.0},
        **{
            "seeds": [1, 2, 3],
            "fingerprints": [],
            "pretrained": False,
            "export": None,
            "learning_rate": 1,
        },
        val_accuracy=[val - 0.005, val + 0.005, val],
        test_accuracy=[test, test - 0.01, test + 0.01],
        **{
            "test_top5": [],
            "per_class": [],
            "curve": [],
            "budget": BUDGET.flops,
            "entrant": name,
            "note": "",
        },
        role=name if name in ("searched", "rescaled") else role,
    )
    return replace(own, **changes)


def search_of(rows=(), front=(), curves=(), verdict="unclear"):
    """`front` has each trial's FLOPs and score."""
    data = {"classes": [], "class_counts": {}, "fingerprint": "", "preprocessing": {}, "notes": []}
    rest = {
        "fingerprint": "",
        "params": 1,
        "state": "complete",
        "images": 1,
        "seconds": 1,
        "failure": None,
    }
    gap = {
        "difference": 0,
        "interval": (-1, 1),
        "verdict": verdict,
        "matches": False,
        "budget": BUDGET.flops,
    }
    return records.SearchResults(
        **{
            "metric": "accuracy",
            "finished": True,
            "space": "",
            "run": None,
            "exports": {},
            "earlier": [],
        },
        data=records.DataRecord(train=10, val=10, test=10, **data),
        training=records.Length(100),
        budget=BUDGET,
        trials=[
            records.TrialRecord(number=number, flops=flops, val_accuracy=score, knobs={}, **rest)
            for number, (flops, score) in enumerate(front)
        ],
        front=list(range(len(front))),
        comparison=list(rows),
        verdicts=[records.Verdict(against=each.entrant, **gap) for each in rows[1:]],
        curves=[
            records.CurvePoint(family=family, flops=flops, val_accuracy=s, fingerprint="", params=1)
            for family, flops, s in curves
        ],
    )


@pytest.mark.parametrize(
    ("rival", "headline"),
    [
        (row("rescaled", 0.85, test=0.99), "Take export/best: 79.0% test accuracy, at 3M FLOPs.$"),
        (row("rescaled", 0.905), "Take export/best"),
        (row("rescaled", 0.9, params=500_000, latency_ms=0.8), "Take export/best"),
        (row("rescaled", 0.9, params=100_000, latency_ms=2.0), "Take export/best"),
        (row("rescaled", 0.88, params=100_000), "Take export/best"),
        (row("rescaled", 0.92, test=0.5), ".*, the search lost to rescaled. Train that network"),
        (
            row("rescaled", 0.895, params=192_000, export="rescaled_1"),
            ".*, the search tied with rescaled, which is smaller. Take export/rescaled_1",
        ),
        (
            row("rescaled", 0.9, latency_ms=0.5),
            ".*, the search tied with rescaled, which is faster",
        ),
        (row("inception_v3_unchanged", 0.99, flops=10**9), "Take export/best"),
        (row("rescaled", 0.99, budget=10**6, flops=10**6), "Take export/best"),
        (row("timm:a", 0.905, role="timm", flops=10**7, params=1000), "Take export/best"),
        (
            row("timm:a", 0.95, role="timm", flops=3_004_000, export="timm_a"),
            r".*, the search lost to timm:a. Take export/timm_a: .* at 3.004M FLOPs, which is over "
            "the budget of 3M FLOPs.$",
        ),
    ],
)
def test_the_headline_names_what_is_best_on_validation_data(rival, headline):
    found = answer(search_of([row("searched", 0.9), rival]), RUN)
    assert re.match(headline, found.headline)
    assert found.export is None or f"/runs/one/export/{found.export}'" in found.code
    assert ("Within the budget, take export/best" in found.reason) == ("over" in found.headline)


def test_a_loss_on_the_test_split_is_in_the_headline_but_chooses_nothing():
    results = search_of([row("searched", 0.9), row("rescaled", 0.85, 0.9)], verdict="worse")
    found = answer(results, RUN)
    assert re.fullmatch(
        r"Take export/best.* On the test split, it lost to rescaled.", found.headline
    )
    assert "is worse than rescaled" in found.details


scores = strategies.lists(
    strategies.integers(880, 920).map(lambda n: n / 1000), min_size=3, max_size=3
)
rows = strategies.builds(
    lambda **own: row("", 0, **own),
    val_accuracy=scores,
    params=strategies.sampled_from([10**5, 2 * 10**5, 10**6]),
    latency_ms=strategies.sampled_from([None, 0.5, 0.6, 2.0]),
    flops=strategies.sampled_from([10**6, 3 * 10**6, 10**7]),
    role=strategies.sampled_from(["fitted", "timm"]),
)


@given(rows, strategies.lists(rows, max_size=5), strategies.randoms())
def test_a_recommendation_gives_up_at_most_a_point_whatever_the_test_split_says(ours, others, luck):
    entrants = [replace(ours, role="searched", flops=BUDGET.flops), *others]
    entrants = [replace(each, entrant=str(number)) for number, each in enumerate(entrants)]
    best, within = recommend(entrants, BUDGET)
    top = max(mean(each.val_accuracy) for each in entrants if each.flops <= BUDGET.flops)
    assert within.flops <= BUDGET.flops and mean(within.val_accuracy) >= top - 0.0100001
    assert best is within or (best.role == "timm" and mean(best.val_accuracy) > top)
    retested = [replace(each, test_accuracy=[luck.random()] * 3) for each in entrants]
    assert [each.entrant for each in recommend(retested, BUDGET)] == [best.entrant, within.entrant]


@pytest.mark.parametrize("spread", [0.0005, 0.002, 0.003, 0.01])
def test_under_a_point_the_seeds_decide_as_welchs_test_does(spread):
    ours, theirs = [0.906 - spread, 0.906, 0.906 + spread], [0.9 - spread / 2, 0.9, 0.9 + spread]
    expected = ttest_ind(ours, theirs, equal_var=False).pvalue < 0.05
    assert is_ahead(row("a", 0, val_accuracy=ours), row("b", 0, val_accuracy=theirs)) == expected


def test_a_recommended_baseline_has_a_folder_of_its_own(search, tmp_path, capsys):
    class PoorSearch(Pretend):
        """On fresh seeds, every network but the search's scores 99% on validation data."""

        def start(self, job):
            super().start(job)
            if job.test and job.design.key not in {j.design.key for j in self.jobs[:2]}:
                outcome = replace(self._ended.pop()[1], val_accuracy=0.99)
                self.store.put(job, outcome, None)
                self._ended.append((job, outcome))

    run = tmp_path / "run"
    results = search(PoorSearch(), "search.trials=2", "search.rungs=[]", "baselines=[]")
    searched, rescaled = results["comparison"]
    printed, opened = capsys.readouterr().out, nas.open_run(run)
    assert f"the search lost to rescaled. Take export/{rescaled['export']}:" in printed
    assert opened.recommended.folder == run / "export" / rescaled["export"]
    assert opened.recommended.load().architecture.fingerprint == rescaled["fingerprint"]
    assert opened.best.load().architecture.fingerprint == searched["fingerprint"]
    assert results["mistakes"].keys() == {"best", rescaled["export"]}

    # An earlier release exported no such baseline.
    earlier = read_results(run)
    earlier.comparison[-1] = replace(earlier.comparison[-1], export=None)
    named = Template(shlex.split(answer(earlier, run).code)[3].removeprefix("arch="), {})
    assert named.stored.fingerprint == rescaled["fingerprint"]


def test_savings_rest_on_trained_networks_only():
    front = [(10**6, 0.80), (2 * 10**6, 0.85), (4 * 10**6, 0.88)]
    curves = [("v3", 8 * 10**6, 0.84), ("v3", 10**6, 0.82), ("v3", 5 * 10**6, 0.85)]
    curves += [("v4", 10**6, 0.5), ("v4", 4 * 10**6, 0.881)]
    results = search_of(front=front, curves=curves)
    assert {family: list(map(str, own)) for family, own in savings(results).items()} == {
        "v3": ["2.0 times more FLOPs", "2.5 times fewer FLOPs"],
        "v4": ["as many FLOPs", "not reached"],
    }
    assert list(saving_sentences(results)) == [
        "The front reaches v3's best (85.0% at 5M FLOPs) with 2.5 times fewer FLOPs, at 2M.",
        "The front does not reach v4's best (88.1% at 4M FLOPs).",
    ]


@given(strategies.integers(1, 10**11))
def test_an_amount_is_near_its_count_and_looks_round_only_if_it_is(count):
    text = amount(count)
    assert parse_amount(text) == pytest.approx(count, rel=0.005)
    assert parse_amount(text) == count or len(re.sub(r"\D", "", text)) >= 3


def test_figures_are_shown_as_they_can_be():
    assert [amount(n) for n in (3_004_000, 3_000_000, 2_999_000, 4_823_000, 999)] == [
        *("3.004M", "3M", "2.999M", "4.82M", "999")
    ]
    gap = records.Gap(difference=0.335, interval=(-1.18, 1.85), verdict="unclear", matches=False)
    assert points(gap) == "+33.5 [-100.0, +100.0]"


@pytest.mark.parametrize("is_timms", [False, True])
def test_a_validation_curve_changes_no_weight_and_survives_a_stop(colours, tmp_path, is_timms):
    dataset, store = load_dataset(settings_for(*colours).data, 64)[0], Store(tmp_path)
    network = reference("inception_v1", size=16, classes=3, width=0.05)
    if is_timms:
        network = replace(timm_model("test_resnet", Task(64, 3, 3)), size=16, resize=64)
    job = Job(network, "", Augmentation(True, 0.1), RECIPES["fast"], 128, 0, keep_weights=True)
    Trainer(dataset, CPU, store, 1e9).run(job)
    weights = store.weights(job).read_bytes()

    watched, trainer = replace(job, watch_validation=True), Trainer(dataset, CPU, store, 0)
    with pytest.raises(KeyboardInterrupt):
        trainer.run(watched, Mock(side_effect=[None] * 6 + [KeyboardInterrupt]))
    outcome = trainer.run(watched)
    assert store.weights(job).read_bytes() == weights
    assert [images for images, _ in outcome.val_curve] == [32, 64, 96]
