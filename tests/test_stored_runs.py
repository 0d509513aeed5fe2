"""What a release has stored must open in every later one. Add a run for each new format."""

import csv
import json
import shlex
import tarfile
from contextlib import chdir

import pytest
import torch
import yaml
from helpers import PROJECT, Pretend, results_of, settings_for
from PIL import Image

import nas
from nas import compare, export, report
from nas.data.recorded import load_for_run
from nas.data.sources import load_dataset
from nas.errors import UserError
from nas.run.records import as_json


@pytest.fixture
def stored(tmp_path):
    """Runs of 0.2.0 beside their `photos`, which later releases order and split differently.

    Left out are their pictures and pages, `model.pt2`, and the ImageNet and parent weights.
    """
    with tarfile.open(PROJECT / "tests/stored/runs_of_0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def repeat(run, *more):
    """Give the command that started a run again."""
    line = yaml.safe_load((run / "config.yaml").read_bytes())["command_line"]
    _, _, module, *options = shlex.split(line)
    with chdir(run.parent):
        return {"nas.search": nas.find, "nas.train": nas.fit}[module](*options, *more)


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
def test_a_stored_search_is_reported_and_exported(stored, name, shown, capsys):
    run = stored / name
    accuracy = results_of(run)["exports"]["best"]["test_accuracy"]
    report.main(f"run={run}")
    assert shown in (run / "report.html").read_text()
    export.main(f"run={run}")
    assert f"{accuracy:.1%} accuracy on the test split" in capsys.readouterr().out
    assert (run / "export/best/model.pt2").exists()


@pytest.mark.parametrize("name", ["v3", "union", "pretrained", "train"])
def test_a_finished_runs_command_changes_nothing(stored, name):
    run = stored / name
    kept = [run / "splits.csv", run / "export/best/model.safetensors"]
    before, trained, files = results_of(run), trainings(run), [path.read_bytes() for path in kept]
    with Pretend(stop_after=0).serving():
        repeat(run)
    after = results_of(run)
    assert trainings(run).keys() == trained.keys()
    assert [path.read_bytes() for path in kept] == files
    for key in ("classes", "fingerprint", "preprocessing"):
        assert after["data"][key] == before["data"][key]
    for key in ("front", "verdicts"):
        assert after.get(key) == before.get(key)
    assert nas.load(run / "export/best").classes == ["1", "10", "2"]


def test_an_unfinished_search_is_reported_and_goes_on(stored, training_here):
    run = stored / "unfinished"
    before, trained = json.loads((run / "progress.json").read_bytes()), trainings(run)
    report.main(f"run={run}")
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
    with chdir(stored), Pretend().serving():
        compare.main("run=union", "device=cpu")
    export = json.loads((stored / "union/export/compare_1/metadata.json").read_bytes())
    assert (export["classes"], export["preprocessing"]) == (
        ["1", "10", "2"],
        before["preprocessing"],
    )


def test_a_stored_search_is_extended_by_its_folder_alone(stored):
    run, workers = stored / "v3", Pretend()
    before, trained = results_of(run), trainings(run)
    with chdir(stored), workers.serving():
        after = nas.find(run="v3", search={"trials": len(before["trials"]) + 2}).results
    assert len(after.trials) == len(before["trials"]) + 2
    assert as_json(after.earlier[0].verdicts) == before["verdicts"]
    assert not {f"{job.key}.json" for job in workers.jobs} & trained.keys()


def test_a_search_that_was_cut_from_a_parent_keeps_its_results_until_it_is_extended(
    stored, offline
):
    run = stored / "pretrained"
    before = results_of(run)
    with pytest.raises(UserError, match=r"recipe.learning_rate was .*, now 0.5"):
        repeat(run, "recipe.learning_rate=0.5")
    with pytest.raises(UserError, match="were cut from a parent"):
        compare.main(f"run={run}")
    with Pretend().serving():
        after = repeat(run, "search.trials=3").results
    assert [trial.narrowing["widths"] for trial in after.trials] == ["learned"] * 3
    assert after.data.fingerprint == before["data"]["fingerprint"]
    assert as_json(after.earlier[0].verdicts) == before["verdicts"]
    assert nas.load(run / "earlier/2_trials/export/best").classes == ["1", "10", "2"]
