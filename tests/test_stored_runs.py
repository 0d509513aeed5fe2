"""What a release has stored must open in every later one. Add a run for each new format."""

import tarfile
from contextlib import nullcontext

import pytest
from helpers import PROJECT, Pretend, command, results_of, settings_for

import nas
from nas.study import coordinator
from nas.study.plan import Plan

OPTIONS = "profile=smoke", "budget.flops=1M", "budget.params=24k", "device=cpu"


@pytest.fixture
def run(tmp_path):
    with tarfile.open(PROJECT / "tests/stored/run_of_0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "run"


def test_an_old_run_is_reported_and_exported(run):
    command("report", f"run={run}")
    assert (
        "cannot be told apart from rescaled (-3.8 [-11.5, +3.9])"
        in (run / "report.html").read_text()
    )
    assert "66.0% accuracy on the test split" in command("export", f"run={run}").stdout
    assert nas.load(run / "export/best").classes[-1] == "Ankle boot"


def test_an_old_run_continues_without_training_and_can_be_extended(run, monkeypatch):
    before, workers = results_of(run), Pretend()
    monkeypatch.setattr(coordinator, "open_workers", lambda s: nullcontext(workers.serve(s)))
    coordinator.coordinate(Plan.make(settings_for(*OPTIONS, "search.trials=3", f"run={run}")))
    assert not workers.jobs
    assert results_of(run)["verdicts"] == before["verdicts"]
    coordinator.coordinate(Plan.make(settings_for(*OPTIONS, "search.trials=5", f"run={run}")))
    assert len(results_of(run)["trials"]) == 5
    assert results_of(run)["earlier"][0]["verdicts"] == before["verdicts"]
