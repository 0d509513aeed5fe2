import itertools
import json
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from nas.sampling.cost_aware import MAX_REFUSALS, CostAwareSampler
from nas.sampling.surrogate import Surrogate, _CostKernel, common_scale

ROOT = Path(__file__).parents[1]
FLOPS = FloatDistribution(1.0, 8.0, log=True)
UNIT = FloatDistribution(0.5, 2.0, log=True)
SMALL = {"flops": FLOPS, "x": UNIT, "y": UNIT}
GRID = {"a": IntDistribution(1, 4), "b": IntDistribution(1, 4)}


def flops(params):
    return params["flops"]


def area(params):
    return params["a"] * params["b"]


def bowl(params):
    return math.log(params["flops"]) - 3 * math.log2(params["x"] / 1.3) ** 2


def make_study(distributions=SMALL, cost=flops, cost_range=(1, 8), seed=0, **options):
    sampler = CostAwareSampler(distributions, cost, cost_range=cost_range, seed=seed, **options)
    return optuna.create_study(directions=["maximize", "minimize"], sampler=sampler)


def run(study, count, distributions=SMALL, score=bowl, cost=flops):
    for _ in range(count):
        trial = study.ask(distributions)
        study.tell(trial, [score(trial.params), cost(trial.params)])
    return [trial.params for trial in study.trials]


def stored(rungs=(), final=None, state=TrialState.PRUNED):
    return create_trial(
        state=state if final is None else TrialState.COMPLETE,
        values=None if final is None else [final, 1.0],
        user_attrs={"rung_scores": list(rungs)},
    )


def test_every_kind_of_knob_gets_an_allowed_value():
    distributions = {
        "flops": FloatDistribution(1, 30, log=True),
        "stepped": FloatDistribution(0.1, 0.7, step=0.2),
        "plain": FloatDistribution(-1, 1),
        "fixed": FloatDistribution(2, 2),
        "channels": IntDistribution(8, 64, step=8),
        "repeats": IntDistribution(1, 100, log=True),
        "kind": CategoricalDistribution([None, "pool", 3]),
    }
    study = make_study(distributions)
    run(study, 8, distributions, flops)
    for _ in range(4):
        study.ask()
        params = study.sampler.sample_relative(study, study.trials[-1], distributions)
        assert params.keys() == distributions.keys()
        assert params["flops"] <= 8
        assert round(params["stepped"], 9) in (0.1, 0.3, 0.5, 0.7)
        assert -1 <= params["plain"] <= 1 and params["fixed"] == 2
        assert params["channels"] in range(8, 65, 8) and type(params["channels"]) is int
        assert params["repeats"] in range(1, 101)
        assert params["kind"] in (None, "pool", 3)


@pytest.mark.parametrize("finish", [True, False])
def test_tries_every_affordable_point_before_any_repeat(finish):
    affordable = {(a, b) for a in range(1, 5) for b in range(1, 5) if a * b <= 8}
    study = make_study(GRID, area)
    for _ in range(len(affordable) + 1):
        trial = study.ask(GRID)
        if finish:
            study.tell(trial, [0.5, area(trial.params)])
    points = [(trial.params["a"], trial.params["b"]) for trial in study.trials]
    assert set(points[:-1]) == affordable
    assert points[-1] in affordable


def test_finds_a_budget_that_random_draws_miss():
    knobs = {f"k{index}": IntDistribution(1, 8) for index in range(8)}
    study = make_study(knobs, lambda params: sum(params.values()), (10, 14))
    assert sum(study.ask(knobs).params.values()) <= 14


def test_impossible_budgets_are_named():
    with pytest.raises(ValueError, match=r"at most 0\.5"):
        make_study(cost_range=(0.1, 0.5)).ask(SMALL)
    with pytest.raises(ValueError, match="cost_range"):
        make_study(cost_range=(8, 1))


def test_a_resumed_study_continues_as_if_never_stopped():
    whole = run(make_study(), 7)
    first, second = make_study(), make_study()
    run(first, 3)
    second.add_trials(first.trials)
    assert run(second, 4) == whole
    assert run(make_study(seed=1), 1)[0] != whole[0]


@pytest.mark.parametrize("refusals", [0, 3, 1000])
def test_accept_is_asked_lazily_and_the_best_is_the_fallback(refusals):
    asked = []

    def accept(params):
        asked.append(params)
        return len(asked) > refusals

    plain, checked = make_study(), make_study(accept=accept)
    run(plain, 6)
    checked.add_trials(plain.trials)
    params = checked.ask(SMALL).params
    assert min(refusals + 1, 20) <= len(asked) <= min(refusals + 1, MAX_REFUSALS)
    assert asked[0] == plain.ask(SMALL).params
    assert params == asked[-1 if refusals < MAX_REFUSALS else 0]


def test_gets_past_a_refused_region_that_looks_best():
    tried = run(make_study(accept=lambda params: params["x"] < 1), 12)
    assert all(params["x"] < 1 for params in tried)


def test_pending_trials_keep_their_distance():
    study = make_study()
    run(study, 12)
    pending = [study.ask(SMALL).params for _ in range(6)]
    positions = np.log2([list(params.values()) for params in pending]) / [3, 2, 2]
    assert min(math.dist(*pair) for pair in itertools.combinations(positions, 2)) > 0.13


def test_avoids_where_trials_fail():
    study = make_study()
    for _ in range(24):
        trial = study.ask(SMALL)
        if trial.params["x"] > 1:
            study.tell(trial, state=TrialState.FAIL)
        else:
            study.tell(trial, [math.log(trial.params["flops"]), trial.params["flops"]])
    assert sum(trial.state == TrialState.FAIL for trial in study.trials[12:]) <= 3


def test_learns_from_short_rungs_alone():
    study = make_study()
    for _ in range(20):
        trial = study.ask(SMALL)
        trial.set_user_attr("rung_scores", [0.01 * bowl(trial.params) - 2])
    assert 1.15 < np.median([trial.params["x"] for trial in study.trials[10:]]) < 1.5


def test_later_rungs_reorder_only_the_promoted():
    first = [-2.3, -2.2, -2.1, -2.0, -1.9, -1.8]
    before, _ = common_scale([stored([score]) for score in first])
    trials = [stored([score]) for score in first[:4]]
    after, noise = common_scale([*trials, stored([-1.9], 0.81), stored([-1.8], 0.79)])
    assert after == pytest.approx(before[[0, 1, 2, 3, 5, 4]])
    assert noise[4:].max() < noise[:4].min()


def test_diverged_trials_are_worst_and_do_not_flatten_the_rest():
    sound = [stored([-loss]) for loss in (1.0, 1.1, 1.2, 1.3, 1.4)]
    broken = [stored([-1e9]), stored([math.nan]), stored([-0.5], state=TrialState.FAIL)]
    scores, _ = common_scale([*sound, *broken, stored(state=TrialState.RUNNING)])
    assert scores[0] - scores[4] > 0.5
    assert scores[5:8].max() < scores[4]
    assert np.isnan(scores[8])


def test_a_trial_without_a_knob_covers_all_its_values():
    study = make_study(GRID, area, (1, 16))
    study.add_trial(create_trial(params={"a": 4}, distributions={"a": GRID["a"]}, values=[9, 4]))
    tried = run(study, 12, GRID, lambda params: params["a"], area)
    assert all(params["a"] != 4 for params in tried[1:])


def test_a_missing_knob_favours_none_of_its_choices():
    points = np.array([[0.25, 0.5], [0.75, 0.5], [np.nan, 0.5], [np.nan, 0.5]])
    knobs = [CategoricalDistribution("ab")]
    model = Surrogate(knobs, points, np.array([0, 0, 2, 2.0]), np.ones(4), np.random.default_rng(0))
    first, second = model.predict(points[:2])
    assert first == pytest.approx(second)


@pytest.mark.parametrize("knob", [UNIT, CategoricalDistribution("ab")])
def test_a_knob_is_believed_best_at_its_favourite_until_the_trials_say_otherwise(knob):
    costs, ends = np.linspace(0, 1, 12), np.array([[0.1, 0.5], [0.9, 0.5]])

    def gain_from_raising(positions, favourites):
        points = np.column_stack([positions, costs])
        scores, generator = costs + np.nan_to_num(positions), np.random.default_rng(0)
        model = Surrogate([knob], points, scores, np.ones(12), generator, favourites)
        return np.diff(model.predict(ends)).item()

    unknown = np.full(12, 0.5 if knob is UNIT else np.nan)
    assert gain_from_raising(unknown, {}) == pytest.approx(0, abs=1e-6)
    assert (
        gain_from_raising(unknown, {0: 0.1}) < -0.05 < 0.05 < gain_from_raising(unknown, {0: 0.9})
    )
    assert gain_from_raising(np.tile([0.1, 0.9], 6), {0: 0.1}) == pytest.approx(0.8, abs=0.1)


def test_kernel_gradient_matches_finite_differences():
    generator = np.random.default_rng(0)
    rows, logs = generator.random((5, 9)), generator.normal(size=9)
    _, gradient = _CostKernel(logs)(rows, eval_gradient=True)
    for index, step in enumerate(1e-5 * np.eye(len(logs))):
        slope = (_CostKernel(logs + step)(rows) - _CostKernel(logs - step)(rows)) / 2e-5
        assert gradient[:, :, index] == pytest.approx(slope, abs=1e-6)
    assert _CostKernel(logs).diag(rows) == pytest.approx(np.diag(_CostKernel(logs)(rows, rows)))


def test_with_fewer_trials_than_knobs_it_improves_and_covers_the_costs():
    distributions = {"flops": FLOPS} | {f"k{index}": UNIT for index in range(34)}
    generator = np.random.default_rng(0)
    weights, best = generator.lognormal(size=34), generator.normal(0, 0.5, 34)
    random = -((generator.uniform(-1, 1, (1000, 34)) - best) ** 2) @ weights

    def quality(params):
        shape = np.log2([params[f"k{index}"] for index in range(34)])
        return (-((shape - best) ** 2) @ weights - random.mean()) / random.std()

    def score(params):
        return quality(params) + math.log(params["flops"]) + generator.normal(0, 0.35)

    tried = run(make_study(distributions), 24, distributions, score)
    assert np.mean([quality(params) for params in tried[12:]]) > 1
    octaves, _ = np.histogram([params["flops"] for params in tried], [1, 2, 4, 8])
    assert octaves.min() >= 4


def python(*arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)


def test_importing_the_sampler_loads_neither_torch_nor_scikit_learn():
    code = "import sys, nas.sampling.cost_aware; print({'torch', 'sklearn'} & set(sys.modules))"
    assert python("-c", code).stdout.strip() == "set()"


TABLE = """ord_0,cat_1,flops,acc_0,acc_1,acc_2
8,0,10,70,60,62
8,1,10,71,50,52
16,0,40,80,81,83
16,1,40,79,90,90
24,0,90,95,95,95
24,1,90,96,96,96
"""


@pytest.fixture
def read(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from tables import read_table

    def read_text(text):
        (tmp_path / "table.csv").write_text(text, encoding="utf-8")
        return read_table(tmp_path / "table.csv")

    return read_text


def test_front_score_picks_by_one_accuracy_and_scores_by_the_others(read):
    table = read(TABLE)
    assert table.front_score([0, 1, 2, 3, 4]) == pytest.approx((15 * 51 + 82) / 16)
    assert table.front_score([3]) == pytest.approx((15 * 56 + 90) / 16)


def test_column_order_and_other_columns_do_not_matter(read):
    lines = [",".join([*reversed(line.split(",")), "remark"]) for line in TABLE.splitlines()]
    assert read("\n".join(lines)).fingerprint() == read(TABLE).fingerprint()


def test_a_table_saved_by_a_spreadsheet_reads_the_same(read):
    saved = "\ufeffResults;;\n\n" + TABLE.upper().replace(",", ";").replace("\n", "\n;;;;;\n")
    assert read(saved).fingerprint() == read(TABLE).fingerprint()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("acc_2", "acc_1", "one column acc_1"),
        ("flops", "macs", "one column flops"),
        ("8,1,10,71", "8,1,ten,71", "line 3: flops is 'ten'"),
        ("8,1,10,71", "8,1,10", "line 3"),
        ("8,1,10,71", "8,0,10,71", "several rows for cat_1=0, ord_0=8"),
        ("24,1,90,96,96,96\n", "", "5 rows for 6 combinations"),
        (TABLE, "", "no header"),
    ],
)
def test_a_malformed_table_names_the_cause(read, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(TABLE.replace(old, new))


def test_the_benchmark_ends_with_json(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text(TABLE)
    result = python(ROOT / "benchmarks/samplers.py", path, "--seeds", 2)
    everything = dict.fromkeys(["25", "33", "50", "100"], pytest.approx(52.9375))
    names = ["default", "random", "tpe", "nsga2", "gp"]
    assert json.loads(result.stdout.splitlines()[-1]) == dict.fromkeys(names, everything)
