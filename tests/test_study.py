"""A search's decisions, with workers that make scores up instead of training."""

import errno
import math
from unittest.mock import patch

import optuna
import pytest
from helpers import DENSE, SPACES, Pretend, results_of, settings_for
from optuna.samplers import TPESampler
from optuna.storages.journal import JournalFileBackend, JournalStorage
from safetensors.torch import load_file

from nas.errors import UserError
from nas.run.executor import Executor
from nas.run.folder import locked
from nas.training.store import Store
from search_spaces import cost
from search_spaces.principles import examine

OURS = "search.sampler=default"


@pytest.mark.parametrize("sampler", ["default", "random", "tpe", "nsga2", "gp"])
def test_every_sampler_keeps_the_promises(search, sampler):
    workers = Pretend()
    results = search(workers, f"search.sampler={sampler}", "budget.params=400k", "search.trials=12")
    trials = results["trials"]
    assert [trial["number"] for trial in trials] == list(range(12))
    assert len({trial["fingerprint"] for trial in trials}) == 12
    assert {trial["state"] for trial in trials} == (
        {"complete"} if sampler in ("nsga2", "gp") else {"complete", "pruned"}
    )
    assert len({job.key for job in workers.jobs}) == len(workers.jobs)
    for job in workers.jobs:
        assert cost(job.architecture).flops <= 8e6
        assert cost(job.architecture).params <= 400e3

    complete = [trial for trial in trials if trial["state"] == "complete"]
    assert {trial["images"] for trial in complete} == {4096}
    assert {int(math.log2(8e6 / trial["flops"])) for trial in complete} >= {0, 1, 2}
    unbeaten = {
        trial["number"]
        for trial in complete
        if not any(
            other["flops"] <= trial["flops"] and other["val_accuracy"] > trial["val_accuracy"]
            for other in complete
        )
    }
    assert set(results["front"]) == unbeaten


def test_a_search_opens_with_the_shallow_hand_designed_network_at_each_stride(search):
    knobs = [trial["knobs"] for trial in search(Pretend(), "search.trials=5")["trials"]]
    assert {knob[f"stage_{s}.depth"] for knob in knobs for s in "abc"} == {1}
    plain = [knob for knob in knobs if knob["flops"] == 8e6]
    assert [knob["stem.stride"] for knob in plain] == [2, 4, 8]
    assert {(k["stage_a.factorization"], k["stage_b.width"]) for k in plain} == {("5x5", 1)}


def test_the_study_opens_in_plain_optuna(search, tmp_path):
    results = search(Pretend())
    storage = JournalStorage(JournalFileBackend(str(tmp_path / "run/study.log")))
    study = optuna.load_study(study_name="search", storage=storage)
    assert {trial.number for trial in study.best_trials} == set(results["front"])
    for trial in study.trials:
        assert ("stage_a.scale" in trial.params) == trial.params["stage_a.residual"]


def test_entrants_are_chosen_on_validation_and_tested_on_fresh_seeds(search, tmp_path):
    workers = Pretend()
    results = search(workers, "compare.budgets=[3M]", "search.rungs=[0.1,0.3]", "search.keep=0.5")
    curves = {point["fingerprint"] for point in results["curves"]}  # which choose nothing
    others = [job for job in workers.jobs if job.architecture.fingerprint not in curves]
    tested = [job.test for job in others]
    assert tested == sorted(tested)
    assert {job.seed for job in others if not job.test} == {0}
    assert {(j.seed, j.images) for j in workers.jobs if j.test} == {(s, 4096) for s in (1, 2, 3)}
    assert len({(job.recipe, job.augmentation, job.data) for job in workers.jobs}) == 1

    rows = {(row["budget"], row["entrant"]): row for row in results["comparison"]}
    rivals = ("inception_v3", "inception_v4", "rescaled")
    pairs = {(budget, name) for budget in (3e6, 8e6) for name in rivals}
    assert {(row["budget"], row["against"]) for row in results["verdicts"]} == pairs
    for budget in (3e6, 8e6):
        within = [t for t in results["trials"] if t["flops"] <= budget and t["state"] == "complete"]
        best = max(within, key=lambda trial: trial["val_accuracy"])
        assert rows[budget, "searched"]["fingerprint"] == best["fingerprint"]
        assert all(0.93 * budget < rows[budget, name]["flops"] <= budget for name in rivals)

    winner, exported = rows[8e6, "searched"], results["exports"]["best"]
    assert exported["val_accuracy"] == max(winner["val_accuracy"])
    job = next(
        j
        for j in workers.jobs
        if j.seed == exported["seed"]
        and j.keep_weights
        and j.architecture.fingerprint == winner["fingerprint"]
    )
    weights = Store(tmp_path / "run").weights(job).read_bytes()
    assert (tmp_path / "run/export/best/model.safetensors").read_bytes() == weights


def test_the_unchanged_network_enters_when_it_fits(search):
    results = search(Pretend(), "budget.flops=inception_v3", "search.trials=3")
    flops = {row["entrant"]: row["flops"] for row in results["comparison"]}
    assert flops["inception_v3_unchanged"] == results["budget"]["flops"]
    assert "inception_v4_unchanged" not in flops


def test_baselines_that_do_not_fit_get_no_verdict(search, capsys):
    results = search(Pretend(), "budget.flops=1M", "search.trials=4")
    assert [row["against"] for row in results["verdicts"]] == ["rescaled"]
    assert [row["against"] for row in results["withheld"]] == ["inception_v3", "inception_v4"]
    assert (
        "no verdict against inception_v4 (inception_v4: at its narrowest" in capsys.readouterr()[0]
    )


def test_a_failed_seed_withholds_the_verdicts(search):
    results = search(Pretend(fails=lambda job: job.seed == 2 and job.keep_weights))
    assert not results["verdicts"]
    assert {row["reason"] for row in results["withheld"]} == {"searched, seed 2: the loss diverged"}
    assert results["exports"]["best"]["seed"] in (1, 3)


def test_a_failed_trial_costs_only_itself(search):
    workers = Pretend()
    workers.fails = lambda job: len(workers.jobs) == 4
    states = [trial["state"] for trial in search(workers, OURS)["trials"]]
    assert (len(states), states.count("fail")) == (12, 1)


def test_a_search_where_everything_fails_says_why(search):
    workers = Pretend(fails=lambda job: True)
    with pytest.raises(UserError, match="every trial fails: the loss diverged"):
        search(workers, "workers=2")
    assert len(workers.jobs) < 8


def test_trials_lost_to_a_broken_machine_are_tried_again_once_it_is_mended(search):
    with pytest.raises(UserError, match="every trial fails: CUDA error"):
        search(Pretend(fails=lambda job: True, failure="CUDA error"), "search.trials=4")
    assert not any(trial["failure"] for trial in search(Pretend(), "search.trials=4")["trials"])


def test_a_fault_among_working_trials_fails_its_trial_with_the_reason(search):
    workers = Pretend(failure="out of memory")
    workers.fails = lambda job: len(workers.jobs) == 4
    failed = [(t["state"], t["failure"]) for t in search(workers)["trials"] if t["failure"]]
    assert failed == [("fail", "out of memory")]


def test_a_rescaling_lost_to_a_fault_withholds_that_verdict(search):
    whole = search(first := Pretend())
    lost = [job for job in first.jobs if job.seed == 0][-1]
    (first.store.run / "trainings" / f"{lost.key}.json").unlink()
    results = search(Pretend(fails=lambda job: job == lost, failure="out of memory"))
    assert [row["reason"] for row in results["withheld"]] == ["rescaled: out of memory"]
    assert search(Pretend())["verdicts"] == whole["verdicts"]


def test_a_fault_of_the_machine_is_not_held_against_a_seed_for_good(search):
    results = search(Pretend(fails=lambda job: job.seed == 2, failure="the worker hung"))
    assert not results["verdicts"]
    workers = Pretend()
    results = search(workers)
    assert len(results["verdicts"]) == 3
    # A baseline that is recommended only now needs its best seed's weights again.
    shipped = tuple(row["export"][-6:] for row in results["comparison"] if row.get("export"))
    assert {job.seed for job in workers.jobs if not job.key.startswith(shipped)} == {2}


def test_a_tiny_space_ends_when_it_runs_out(search, capsys):
    fixed = [f"space.{name}={r.extremes[0]}" for name, r in SPACES["inception_v3"].free.items()]
    trials = search(Pretend(), *fixed, OURS, "budget.flops=12M", "search.trials=100")["trials"]
    assert 1 <= len(trials) == len({trial["fingerprint"] for trial in trials}) < 100
    assert "no other network" in capsys.readouterr().out


def test_minutes_end_a_search_without_a_trial_count(search):
    results = search(Pretend(), "search.trials=auto", "search.minutes=0.02")
    assert len(results["trials"]) >= 3
    assert results["front"]
    assert search(Pretend(stop_after=0), "search.trials=auto", "search.minutes=0.02") == results
    with pytest.raises(UserError, match=r"search.minutes was 0.02, now None"):
        search(Pretend(), "search.trials=auto")


@pytest.mark.parametrize("stop_after", [5, 14, 20, 30])
def test_a_stopped_run_continues_without_repeating_itself(search, tmp_path, stop_after):
    first, second = Pretend(1, stop_after=stop_after), Pretend(3)
    with pytest.raises(KeyboardInterrupt, match="repeat the command with run="):
        search(first, OURS)
    with (tmp_path / "run/study.log").open("a") as journal:
        journal.write('{"op_code": 5, "wor')
    results = search(second, OURS)
    assert not {job.key for job in first.jobs} & {job.key for job in second.jobs}
    assert len(results["trials"]) == 12
    assert search(Pretend(stop_after=0), OURS) == results


def test_a_run_is_never_overwritten_or_mixed(search, tmp_path):
    search(Pretend(), "search.trials=3")
    with pytest.raises(UserError, match="seed was 0, now 1"):
        search(Pretend(), "search.trials=3", "seed=1")
    with pytest.raises(UserError, match="is not a run"):
        search(Pretend(), f"run={tmp_path / 'images'}")
    for change, message in {
        "search.trials=2": "search.trials was 3, now 2",
        "metric=balanced_accuracy": "metric was accuracy",
        "recipe.dropout=0.1": "recipe.dropout was 0.0, now 0.1",
        "budget.flops=4M": "budget.flops was 8000000",
        "space.stem.stride=4": "space.stem.stride was",
        "data.split_seed=1": "the images, their labels or their splits have changed",
        "principles.enforce=balance": "principles.enforce was",
    }.items():
        with pytest.raises(UserError, match=message):
            search(Pretend(), "search.trials=3", change)
    with locked(tmp_path / "run"), pytest.raises(UserError, match="in use"):
        search(Pretend(), "search.trials=3")


def test_a_run_keeps_its_automatic_values_on_other_hardware(search):
    first = search(Pretend(), "search.trials=auto", "search.sampler=random", "workers=11")
    assert len(first["trials"]) == 44
    assert search(Pretend(), "search.trials=auto", "search.sampler=random", "workers=1") == first


def without_times(results):
    return results | {"trials": [trial | {"ended_at": 0} for trial in results["trials"]]}


@pytest.mark.parametrize("sampler", ["default", "tpe"])
def test_with_one_worker_stopping_changes_nothing(search, tmp_path, sampler):
    option = f"search.sampler={sampler}"
    whole = search(Pretend(1), option)
    (tmp_path / "run").rename(tmp_path / "whole")
    for _ in range(4):
        with pytest.raises(KeyboardInterrupt):
            search(Pretend(1, stop_after=3), option)
    assert without_times(search(Pretend(1), option)) == without_times(whole)


def test_raising_the_trials_extends_a_search_and_keeps_what_it_had(search, tmp_path):
    first, second, run = Pretend(), Pretend(), tmp_path / "run"
    before = search(first, "search.trials=6")
    weights = (run / "export/best/model.safetensors").read_bytes()
    with pytest.raises(KeyboardInterrupt):
        search(Pretend(stop_after=0), "search.trials=16")
    after = search(second, "search.trials=16")
    assert len(after["trials"]) == 16
    assert [t["fingerprint"] for t in after["trials"][:6]] == [
        t["fingerprint"] for t in before["trials"]
    ]
    assert not {job.key for job in first.jobs} & {job.key for job in second.jobs}
    assert after["earlier"] == [
        {"folder": "earlier/6_trials", "trials": 6, "verdicts": before["verdicts"]}
    ]
    assert results_of(run / "earlier/6_trials")["exports"] == before["exports"]
    assert (run / "earlier/6_trials/export/best/model.safetensors").read_bytes() == weights
    assert all((run / "export" / name).exists() for name in before["exports"])


def test_a_full_disk_leaves_a_run_that_resumes(search, monkeypatch):
    writes = iter(range(10**6))
    with monkeypatch.context() as patch:

        def fsync(_):
            if next(writes) > 200:
                raise OSError(errno.ENOSPC, "No space left on device")

        patch.setattr("os.fsync", fsync)
        with pytest.raises(UserError, match=r"No space left.*repeat the command with run="):
            search(Pretend())
    assert len(search(Pretend())["trials"]) == 12


def test_only_weights_that_can_matter_stay_on_disk(search, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        search(Pretend(1, stop_after=21), "search.trials=20", "search.rungs=[]")
    during = len(list(tmp_path.glob("run/trainings/*.safetensors")))
    results = search(Pretend(1), "search.trials=20", "search.rungs=[]")
    assert during == len(results["front"]) < 20
    shipped = [*results["exports"], *(row for row in results["comparison"] if row.get("export"))]
    assert len(list(tmp_path.glob("run/trainings/*.safetensors"))) == len(shipped)


def test_weights_that_were_deleted_are_trained_again(search, tmp_path):
    search(Pretend())
    for path in tmp_path.glob("run/**/*.safetensors"):
        path.unlink()
    search(Pretend())
    assert load_file(tmp_path / "run/export/best/model.safetensors")


def test_any_family_can_be_a_baseline_and_the_union_rescales_them_all(search):
    workers = Pretend()
    results = search(workers, "space=inception", "baselines=[inception_v1,inception_resnet_v1]")
    rivals = [verdict["against"] for verdict in results["verdicts"]]
    assert rivals == ["inception_v1", "inception_resnet_v1", "rescaled"]
    trials = {trial["fingerprint"] for trial in results["trials"]}
    rescalings = [
        j for j in workers.jobs if not j.test and j.architecture.fingerprint not in trials
    ]
    assert len(rescalings) > 9
    best = max(rescalings, key=lambda job: workers.store.get(job).val_accuracy)
    assert results["comparison"][-1]["fingerprint"] == best.architecture.fingerprint


@pytest.mark.parametrize("space", [*DENSE, "inception", "inception_mobile"])
def test_enforced_principles_hold_for_every_trial_wherever_knobs_decide(search, space):
    workers = Pretend()
    results = search(
        workers,
        f"space={space}",
        OURS,
        "principles.enforce=all",
        "search.trials=7",
        "budget.flops=30M",
    )
    assert len(results["trials"]) == 7
    thresholds = settings_for().principles.thresholds()
    for trial in results["trials"]:
        findings = examine(workers.store.architecture(trial["fingerprint"]), thresholds)
        for name, found in findings.items():
            broken = {finding.part for finding in found if not finding.holds}
            assert broken <= {"stem", "reduction_a", "reduction_b"}, name


def test_the_latency_limit_binds_trials_and_baselines(search):
    results = search(Pretend(), OURS, "budget.latency_ms=0.5")
    assert 3e6 < results["budget"]["flops"] < 5e6
    assert len(results["comparison"]) == 4
    assert all(
        row["latency_ms"] <= 0.5 for row in [*results["comparison"], *results["exports"].values()]
    )


def test_a_finalist_that_proves_too_slow_leaves_the_front(search, monkeypatch):
    monkeypatch.setattr("nas.exports.latency.estimate", lambda _: 0)
    results = search(Pretend(), "budget.latency_ms=0.5", "budget.flops=8M")
    assert any(trial["too_slow"] for trial in results["trials"])
    assert all(facts["latency_ms"] <= 0.5 for facts in results["exports"].values())


def test_any_sampler_can_be_named_by_its_class(search):
    sampler = (
        "search.sampler._target_=optuna.samplers.TPESampler",
        "search.sampler.n_startup_trials=2",
    )
    with patch.object(
        TPESampler, "sample_relative", autospec=True, side_effect=TPESampler.sample_relative
    ) as asked:
        assert len(search(Pretend(), *sampler, "search.trials=8")["trials"]) == 8
    in_search = [call for call in asked.call_args_list if call.args[1].study_name == "search"]
    assert len(in_search) >= 3
    assert {call.args[0]._n_startup_trials for call in in_search} == {2}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("_target_=optuna.samplers.Absent", "Absent"),
        ("_target_=pathlib.Path", "not a subclass of optuna.samplers.BaseSampler"),
        ("_target_=optuna.samplers.TPESampler search.sampler.speed=1", "speed"),
        ("n_startup_trials=2", r"need search\.sampler\._target_"),
    ],
)
def test_a_sampler_that_cannot_work_is_refused_before_the_run_exists(
    search, tmp_path, options, message
):
    with pytest.raises(UserError, match=message):
        search(Pretend(), *f"search.sampler.{options}".split())
    assert not (tmp_path / "run").exists()


def test_the_estimate_counts_the_trainings_that_the_comparison_then_has(search):
    expected, expect = {}, Executor.expect

    def noting(executor, label, jobs, *minutes):
        expected[label] = len(jobs)
        return expect(executor, label, jobs, *minutes)

    with patch.object(Executor, "expect", noting):
        results = search(workers := Pretend(), "compare.rates=[1,2]")
        trials = {trial["fingerprint"] for trial in results["trials"]}
        searching = sum(not job.test and job.design.key in trials for job in workers.jobs)
        # The winner and `rescaled` have already been trained at the first rate.
        assert 0 <= expected["Comparing"] - (len(workers.jobs) - searching) <= 2
        search(Pretend(stop_after=0), "compare.rates=[1,2]")
        assert expected["Searching"] == 0
