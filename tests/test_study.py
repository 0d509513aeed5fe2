"""The coordinator's decisions, with workers that make scores up instead of training."""

import json
import math
import random
from concurrent.futures import Future
from contextlib import nullcontext
from unittest.mock import Mock

import optuna
import pytest
import torch
from helpers import SPACES, settings_for
from optuna.storages.journal import JournalFileBackend, JournalStorage

from nas.errors import UserError
from nas.results.run_folder import open_run, stored_config
from nas.study import coordinator
from nas.study.plan import Plan
from nas.training.job import Outcome
from search_spaces import cost


class Pretend:
    def __init__(self, count=2, fails=lambda job: False, stop_after=None):
        self.count, self.fails, self.stop_after = count, fails, stop_after
        self.jobs = []

    def images_per_second(self, job):
        return 1e6

    def train(self, job):
        if len(self.jobs) == self.stop_after:
            raise KeyboardInterrupt
        self.jobs.append(job)
        luck = random.Random(job.key)
        score = 0.03 * math.log(cost(job.architecture).flops * job.images) + luck.gauss(0, 0.01)
        hits = "".join(str(int(luck.random() < score)) for _ in range(200 * job.test))
        outcome = Outcome(0.01, None, score, 1 - score, hits)
        future = Future()
        if self.fails(job):
            future.set_result((Outcome(0.01, "the loss diverged"), None))
        else:
            future.set_result((outcome, job.key.encode() if job.keep_weights else None))
        return future


@pytest.fixture
def search(tmp_path, monkeypatch, write_classes):
    images = write_classes(tmp_path / "images", size=28)

    def run(workers, *arguments):
        monkeypatch.setattr(coordinator, "local_workers", lambda *_: nullcontext(workers))
        base = f"data.path={images}", f"run={tmp_path / 'run'}", "device=cpu", "search.trials=12"
        coordinator.coordinate(Plan.make(settings_for(*base, "recipe.images=4096", *arguments)))
        return json.loads((tmp_path / "run/results.json").read_text())

    return run


@pytest.mark.parametrize("sampler", ["default", "random", "tpe", "nsga2", "gp"])
def test_every_sampler_keeps_the_promises(search, sampler):
    workers = Pretend()
    results = search(workers, f"search.sampler={sampler}", "budget.params=400k", "search.trials=14")
    trials = results["trials"]
    assert [trial["number"] for trial in trials] == list(range(14))
    assert len({trial["fingerprint"] for trial in trials}) == 14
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
    tested = [job.test for job in workers.jobs]
    assert tested == sorted(tested)
    assert {job.seed for job in workers.jobs if not job.test} == {0}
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
        assert all(0.8 * budget < rows[budget, name]["flops"] <= budget for name in rivals)

    winner, exported = rows[8e6, "searched"], results["exports"]["best"]
    assert exported["val_accuracy"] == max(winner["val_accuracy"])
    job = next(
        j
        for j in workers.jobs
        if j.seed == exported["seed"]
        and j.keep_weights
        and j.architecture.fingerprint == winner["fingerprint"]
    )
    assert (tmp_path / "run/export/best/model.safetensors").read_text() == job.key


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
    states = [trial["state"] for trial in search(workers)["trials"]]
    assert (len(states), states.count("fail")) == (12, 1)


def test_a_search_where_everything_fails_says_why(search):
    with pytest.raises(UserError, match="every trial failed: the loss diverged"):
        search(Pretend(fails=lambda job: True))


def test_a_tiny_space_ends_when_it_runs_out(search, capsys):
    fixed = [f"space.{name}={r.extremes[0]}" for name, r in SPACES["inception_v3"].free.items()]
    trials = search(Pretend(), *fixed, "budget.flops=12M", "search.trials=100")["trials"]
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
        search(first)
    with (tmp_path / "run/study.log").open("a") as journal:
        journal.write('{"op_code": 5, "wor')
    results = search(second)
    assert not {job.key for job in first.jobs} & {job.key for job in second.jobs}
    assert len(results["trials"]) == 12
    assert search(Pretend(stop_after=0)) == results


def test_a_run_is_never_overwritten_or_mixed(search, tmp_path):
    search(Pretend(), "search.trials=3")
    with pytest.raises(UserError, match="seed was 0, now 1"):
        search(Pretend(), "search.trials=3", "seed=1")
    with pytest.raises(UserError, match="is not a run"):
        search(Pretend(), f"run={tmp_path / 'images'}")
    config = stored_config(tmp_path / "run")
    with open_run(tmp_path / "run", config), pytest.raises(UserError, match="in use"):
        search(Pretend(), "search.trials=3")


def test_a_run_keeps_its_automatic_values_on_other_hardware(search):
    first = search(Pretend(), "search.trials=auto", "search.sampler=random", "workers=11")
    assert len(first["trials"]) == 44
    assert search(Pretend(), "search.trials=auto", "search.sampler=random", "workers=1") == first


def test_running_out_of_memory_is_one_line(search):
    workers = Pretend()
    workers.train = Mock(side_effect=torch.OutOfMemoryError)
    with pytest.raises(UserError, match=r"memory.*workers=.*run="):
        search(workers)
