"""What a release has stored must open in every later one. Add a run for each new format."""

import csv
import json
import shlex
import tarfile
from contextlib import nullcontext

import pytest
import torch
import yaml
from helpers import PROJECT, Pretend, command, results_of, settings_for
from PIL import Image

import nas
from nas.data.recorded import load_for_run
from nas.data.sources import load_dataset
from nas.errors import UserError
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


@pytest.fixture
def stored(tmp_path):
    """Runs of 0.2.0 beside their `photos`, which later releases order and split differently.

    Left out are their pictures and pages, `model.pt2`, and the ImageNet and parent weights.
    """
    with tarfile.open(PROJECT / "tests/stored/runs_of_0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def repeat(run):
    """Give the command that started a run again."""
    line = yaml.safe_load((run / "config.yaml").read_bytes())["command_line"]
    _, _, module, *options = shlex.split(line)
    return command(module.removeprefix("nas."), *options, cwd=run.parent)


def trainings(run):
    return {path.name: path.read_bytes() for path in run.glob("trainings/*.json")}


def accuracy_on_the_test_split(run):
    model = nas.load(run / "export/best")
    rows = csv.DictReader((run / "splits.csv").read_text("utf-8-sig").splitlines())
    hits = []
    for row in (row for row in rows if row["split"] == "test"):
        image = model.preprocess(Image.open(run.parent / "photos" / row["name"]))
        with torch.no_grad():
            hits.append(model.classes[model(image[None]).argmax()] == row["class"])
    return sum(hits) / len(hits)


@pytest.mark.parametrize("name", ["v3", "union", "pretrained", "train"])
def test_a_stored_export_scores_what_it_scored(stored, name):
    facts = json.loads((stored / name / "export/best/metadata.json").read_bytes())
    assert facts["classes"] == ["1", "10", "2"]
    assert accuracy_on_the_test_split(stored / name) == pytest.approx(facts["test_accuracy"])


@pytest.mark.parametrize(
    ("name", "shown"), [("v3", "-7.4"), ("union", "132k"), ("pretrained", "-5.6")]
)
def test_a_stored_search_is_reported_and_exported(stored, name, shown):
    run = stored / name
    accuracy = results_of(run)["exports"]["best"]["test_accuracy"]
    command("report", f"run={run}")
    assert shown in (run / "report.html").read_text()
    assert f"{accuracy:.1%} accuracy on the test split" in command("export", f"run={run}").stdout
    assert (run / "export/best/model.pt2").exists()


@pytest.mark.parametrize("name", ["v3", "union", "pretrained", "train"])
def test_a_finished_runs_command_changes_nothing(stored, name):
    run = stored / name
    kept = [run / "splits.csv", run / "export/best/model.safetensors"]
    before, trained, files = results_of(run), trainings(run), [path.read_bytes() for path in kept]
    repeat(run)
    after = results_of(run)
    assert trainings(run).keys() == trained.keys()
    assert [path.read_bytes() for path in kept] == files
    for key in ("classes", "fingerprint", "preprocessing"):
        assert after["data"][key] == before["data"][key]
    for key in ("front", "verdicts"):
        assert after.get(key) == before.get(key)
    assert nas.load(run / "export/best").classes == ["1", "10", "2"]


def test_an_unfinished_search_is_reported_and_goes_on(stored):
    run = stored / "unfinished"
    before, trained = json.loads((run / "progress.json").read_bytes()), trainings(run)
    command("report", f"run={run}")
    assert (run / "report.html").exists()
    repeat(run)
    after = results_of(run)
    assert len(trained) == 5 and trained.items() <= trainings(run).items()
    assert len(after["trials"]) == 8
    assert after["data"]["fingerprint"] == before["data"]["fingerprint"]
    for old, new in zip(before["trials"], after["trials"], strict=False):
        assert (new["fingerprint"], new["first_score"]) == (old["fingerprint"], old["first_score"])
    assert nas.load(run / "export/best").classes == ["1", "10", "2"]


def test_a_stored_run_keeps_its_data_where_a_new_one_differs_but_notices_new_images(stored):
    data, before = (
        settings_for(f"data.path={stored / 'photos'}", "data.size=16").data,
        stored / "v3",
    )
    then = results_of(before)["data"]
    kept, _ = load_for_run(data, 64, before, then)
    assert kept.summary() | {"notes": then["notes"]} == then
    new, _ = load_dataset(data, 64)
    assert new.classes == ("1", "2", "10") and new.fingerprint != kept.fingerprint
    Image.new("RGB", (16, 16)).save(stored / "photos/2/new.png")
    with pytest.raises(UserError, match=r"other images or labels, such as '2/new\.png'"):
        load_for_run(data, 64, before, then)


def test_a_stored_search_is_compared_again_on_its_own_splits(stored):
    before = results_of(stored / "union")["data"]
    command("compare", "run=union", "device=cpu", "workers=1", cwd=stored)
    export = json.loads((stored / "union/export/compare_1/metadata.json").read_bytes())
    assert (export["classes"], export["preprocessing"]) == (
        ["1", "10", "2"],
        before["preprocessing"],
    )
