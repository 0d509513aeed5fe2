import csv
import json

import pytest
import timm
import torch
from helpers import Pretend, plan_for, results_of, settings_for
from PIL import Image

from nas.compare import main
from nas.errors import UserError
from nas.exports.folder import add_formats
from nas.exports.latency import measure
from nas.results.answer import answer
from nas.results.verdicts import Entrant, judge
from nas.run.reading import read_results
from nas.training.job import Design, Outcome, Trained
from search_spaces import cost, reference
from search_spaces.fronts import FOUND


def later_comparisons(run):
    return [json.loads(path.read_bytes()) for path in sorted(run.glob("comparisons/*.json"))]


@pytest.fixture
def compare(tmp_path):
    def run(workers, *arguments):
        with workers.serving():
            main(f"run={tmp_path / 'run'}", "device=cpu", *arguments)
        return later_comparisons(tmp_path / "run")

    return run


def test_a_longer_comparison_stops_continues_and_keeps_the_earlier_ones(search, compare, tmp_path):
    search(Pretend(), "compare.seeds=4")
    before, first, second = results_of(tmp_path / "run"), Pretend(stop_after=5), Pretend()
    with pytest.raises(KeyboardInterrupt, match="repeat the command"):
        compare(first, "recipe.epochs=1000")
    compare(second, "recipe.epochs=1000")
    jobs = first.jobs + second.jobs
    assert len({job.key for job in jobs}) == len(jobs) == 4 * 4
    assert {(job.images, job.test) for job in jobs} == {(42_112, True)}

    compare(Pretend(stop_after=0), "recipe.epochs=1000")
    longer, other = compare(Pretend(), "compare.seeds=5", "baselines=[inception_v1]")
    assert results_of(tmp_path / "run") == before
    assert [row["fingerprint"] for row in longer["comparison"]] == [
        row["fingerprint"] for row in before["comparison"]
    ]
    assert [verdict["against"] for verdict in other["verdicts"]] == ["inception_v1", "rescaled"]
    assert "42,112 images" in answer(read_results(tmp_path / "run"), tmp_path).details
    assert (
        json.loads((tmp_path / "run/export/compare_1/metadata.json").read_text())["images"]
        == 42_112
    )
    report = (tmp_path / "run/report.html").read_text()
    assert "used in 3 comparisons" in report
    assert "How the gaps move with training length" in report


def test_each_entrant_gets_its_own_best_rate_by_validation(search, compare):
    search(Pretend())
    workers = Pretend()
    (result,) = compare(workers, "compare.rates=[0.5,2]")
    for row in result["comparison"]:
        own = [job for job in workers.jobs if job.architecture.fingerprint == row["fingerprint"]]
        tried = [job for job in own if not job.test]
        best = max(tried, key=lambda job: workers.store.get(job).val_accuracy)
        assert len(tried) == 2
        assert {job.recipe for job in own if job.test} == {best.recipe}
        assert row["learning_rate"] == best.recipe.learning_rate


def test_baselines_enter_at_a_cost_of_their_own(search, compare, tmp_path):
    search(Pretend(), "search.trials=3", "baselines=[]")
    file, shipped = tmp_path / "mine.json", next(iter(FOUND))
    file.write_text(reference("inception_v1", size=64, width=0.1).to_json())
    (result,) = compare(Pretend(), f"baselines=[inception_v4@32M,{file},{shipped}]")
    flops = {row["entrant"]: row["flops"] for row in result["comparison"]}
    assert 30e6 < flops["inception_v4@32M"] <= 32e6
    adapted = reference(
        "inception_v1", size=28, classes=3, width=0.1, knobs={"stem": {"stride": 8}}
    )
    assert flops[str(file)] == cost(adapted).flops
    assert {row["against"] for row in result["verdicts"]} == flops.keys() - {"searched"}
    assert shipped in flops


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("inception_v5", "the families are"),
        ("inception_v3@many", "such as 20M"),
        ("inception_v3@1k", "inception_v3@1k is out of reach: at its narrowest it has"),
        ("missing.json", "missing.json"),
    ],
)
def test_bad_baselines_are_refused_before_the_run_exists(search, tmp_path, name, message):
    with pytest.raises(UserError, match=message):
        search(Pretend(), f"baselines=[{name}]")
    assert not (tmp_path / "run").exists()


def test_the_gpu_study_runs(search):
    epochs = settings_for("profile=gpu_study").recipe.epochs  # the fixture gives another length
    results = search(Pretend(), "profile=gpu_study", "data.size=32", f"recipe.epochs={epochs}")
    assert results["training"]["images"] >= 100 * results["data"]["train"]
    assert {row["against"] for row in results["verdicts"]} == {
        *("inception_v3@20M", "inception_v4@20M", "timm:fasternet_t0", "rescaled")
    }


def test_other_images_and_unknown_models_are_refused(search, compare, tmp_path):
    search(Pretend(), "search.trials=3")
    with pytest.raises(UserError, match=r"no model 'resnet_18' \(did you mean resnet18"):
        compare(Pretend(), "baselines=[timm:resnet_18]")
    (tmp_path / "images/red/000.png").unlink()
    with pytest.raises(UserError, match="are not those that"):
        compare(Pretend())


def test_the_cheapest_match_is_the_cheapest_whose_interval_rules_out_a_loss():
    class Data:
        classes = "ab"

        def split(self, _):
            return type("Split", (), {"labels": torch.arange(20_000).numpy() % 2})

        def test_groups(self):
            return None

    def entrant(name, width, wrong):
        job = type(
            "Job", (), {"seed": 0, "balanced": False, "recipe": type("R", (), {"learning_rate": 1})}
        )
        outcome = Outcome(0, test_hits="0" * wrong + "1" * (20_000 - wrong))
        tree = reference("inception_v1", width=width)
        return Entrant(
            int(width * 100),
            name,
            name if name != "inception_v1" else "fitted",
            Design(tree),
            "",
            [Trained(job, outcome, tree)] * 3,
        )

    entrants = [
        entrant("searched", w, wrong) for w, wrong in ((1, 1000), (0.5, 2100), (0.25, 2300))
    ]
    entrants += [entrant("inception_v1", 1, 2000), entrant("rescaled", 1, 0)]
    found = judge(entrants, Data(), {}).cheapest
    assert [(row.against, row.flops) for row in found] == [
        ("inception_v1", cost(entrants[1].design.architecture).flops)
    ]


def test_the_command_trains_a_timm_model_beside_ours(
    search, tmp_path, training_here, monkeypatch, capsys
):
    search(Pretend(), "search.trials=3", "baselines=[]", "recipe.batch_size=16", "budget.flops=1M")
    options = "recipe.images=320", "baselines=[timm:test_resnet]", "workers=1"
    monkeypatch.setattr("nas.exports.folder.add_formats", add_formats)  # `search` replaced these
    monkeypatch.setattr("nas.exports.latency.measure", measure)
    main(f"run={tmp_path / 'run'}", *options)
    printed = capsys.readouterr().out
    (result,) = later_comparisons(tmp_path / "run")
    (row,) = [row for row in result["comparison"] if row["entrant"] == "timm:test_resnet"]
    assert min(row["test_accuracy"]) > 0.6
    assert row["flops"] > 1e6 and row["latency_ms"] > 0
    assert (tmp_path / "run/export" / row["export"] / "model.onnx").exists()
    assert "timm:test_resnet" in printed
    assert (tmp_path / "run/export/compare_1/model.onnx").exists()

    model = timm.create_model(f"local-dir:{tmp_path}/run/export/{row['export']}", pretrained=True)
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
    names = model.pretrained_cfg["label_names"]
    plan = plan_for(f"data.path={tmp_path / 'images'}")
    plan.setup.dataset.write_splits(tmp_path / "splits.csv")
    with (tmp_path / "splits.csv").open(encoding="utf-8-sig") as file:
        tested = [(name, label) for name, label, split, *_ in csv.reader(file) if split == "test"]
    images = torch.stack([transform(Image.open(tmp_path / "images" / name)) for name, _ in tested])
    answers = model.eval()(images).argmax(1)
    hits = [names[answer] == label for answer, (_, label) in zip(answers, tested, strict=True)]
    best = row["val_accuracy"].index(max(row["val_accuracy"]))
    assert sum(hits) / len(hits) == pytest.approx(row["test_accuracy"][best])
