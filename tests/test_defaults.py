"""What a search decides by itself: its space, its start, its augmentation and its validation."""

import csv
from dataclasses import replace

import pytest
import yaml
from helpers import Pretend, results_of

import nas
from nas import compare
from nas.data.augmentation import Augmentation
from nas.errors import UserError
from nas.network.timm_models import timm_model
from nas.starts import Limits
from nas.starts.timm_baseline import best_of_timm
from nas.study.starting import plan_requested
from search_spaces import Task, cost


@pytest.fixture(scope="module")
def photographs(tmp_path_factory, write_classes):
    return write_classes(tmp_path_factory.mktemp("photographs"), count=12, size=64)


@pytest.fixture
def planned(photographs, tmp_path, offline):
    def plan(*options):
        usual = f"data.path={photographs}", f"run={tmp_path / 'run'}", "device=cpu", "baselines=[]"
        return plan_requested([*usual, *options])[1]

    return plan


def test_photographs_start_from_imagenet_and_their_resolution_is_searched(planned):
    plan = planned("budget.flops=32M")
    assert plan.describe_start().startswith("from ImageNet weights, since")
    assert (plan.setup.task.size, plan.setup.recipe.optimizer) == (160, "adam")
    assert {"stem.module", "stem.resolution"} <= plan.space.free.keys()
    usual = plan.typical(plan.flops).architecture
    assert (usual.parent, usual.resize) == ("mobilenetv3_large", 128)
    assert "stem.resolution" not in planned("data.size=64").space.free


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("data.size=32", "the images are under 64 px"),
        ("space=inception_v1", "inception_v1 has no pretrained weights"),
        ("space=inception_v3 space.stem.stride=4", "cannot follow stem.stride"),
        ("space=inception_v3 budget.flops=2M", "out of reach"),
        ("recipe=sgd", "recipe.optimizer=sgd"),
        ("recipe.learning_rate=0.03", "recipe.learning_rate=0.03"),
        ("profile=smoke", ""),
        ("init=scratch", ""),
    ],
)
def test_a_search_says_why_it_starts_from_scratch(planned, options, reason):
    plan = planned(*options.split())
    assert plan.describe_start().startswith("from scratch")
    assert reason in plan.why_this_start
    assert plan.setup.task.size <= 64
    assert plan.setup.recipe.optimizer != "adam"


def test_without_the_download_a_search_starts_from_scratch(planned, offline):
    offline.add("mobilenetv3_large_100.ra_in1k")
    assert planned().describe_start().startswith("from scratch, since cannot load timm/")


def test_the_command_line_wins_over_a_profiles_start(planned):
    assert planned("profile=smoke", "init=pretrained").setup.task.pretrained


def test_a_mistyped_run_starts_no_search(tmp_path):
    with pytest.raises(UserError, match="no run to continue"):
        nas.find(run=tmp_path / "typo")


class Picky(Pretend):
    """Its networks learn far less from mirrored images, a little less from shifted ones, and a
    little more from upturned ones."""

    def wait(self, seconds, pulse):
        ((job, outcome),) = super().wait(seconds, pulse)
        loss = 1 + 0.5 * job.augmentation.flip + 0.02 * bool(job.augmentation.shift)
        loss -= 0.01 * job.augmentation.vflip
        self.store.put(job, outcome := replace(outcome, val_loss=loss), None)
        return [(job, outcome)]


AUTO = "data.flip=auto", "data.shift=auto", "search.trials=4"


def test_an_augmentation_that_does_harm_is_dropped_for_every_network(search, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        search(Picky(stop_after=2), *AUTO)
    search(workers := Picky(), *AUTO)
    assert {job.augmentation for job in workers.jobs[1:]} == {Augmentation(shift=0.0625)}
    stored = yaml.safe_load((tmp_path / "run/config.yaml").read_text())["data"]
    assert (stored["flip"], stored["shift"]) == (False, 0.0625)
    search(Picky(stop_after=0), *AUTO)


def test_an_augmentation_that_helps_a_little_is_added(search):
    search(workers := Picky(), "data.vflip=auto", "search.trials=4")
    assert workers.jobs[-1].augmentation == Augmentation(vflip=True)


def test_an_augmentation_that_the_user_has_set_is_not_doubted(search):
    search(workers := Picky(), *AUTO, "data.flip=true")
    assert all(job.augmentation.flip for job in workers.jobs)


def test_a_small_validation_split_is_topped_up_for_a_search_only(tmp_path, write_classes):
    root = tmp_path / "given"
    write_classes(root / "train", count=40)
    write_classes(root / "val", names=("red",), count=3, seed=1)
    write_classes(root / "test", count=10, seed=2)

    def splits(*options):
        arguments = f"data.path={root}", f"run={tmp_path / 'run'}", "device=cpu", *options
        plan_requested(arguments)[1].setup.dataset.write_splits(tmp_path / "splits.csv")
        with (tmp_path / "splits.csv").open(encoding="utf-8-sig") as file:
            return {row["name"]: (row["class"], row["split"]) for row in csv.DictReader(file)}

    given, topped = splits("data.top_up=false"), splits()
    moved = [name for name in given if given[name] != topped[name]]
    assert {(given[name][1], topped[name][1]) for name in moved} == {("train", "val")}
    assert {topped[name][0] for name in moved} == {"red", "green", "blue"}
    assert len(moved) + 3 == round(0.15 * 123)


def test_the_best_network_so_far_is_there_while_a_search_runs(search, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        search(workers := Pretend(count=1, stop_after=4))
    best = max(workers.jobs, key=lambda job: workers.store.get(job).val_accuracy)
    assert nas.load(tmp_path / "run/export/best").architecture == best.architecture


def test_a_comparison_that_was_skipped_can_be_added(search, tmp_path):
    results = search(workers := Pretend(), "compare=none", "search.trials=4")
    assert not results["comparison"] and not any(job.test for job in workers.jobs)
    best = results["trials"][results["front"][-1]]
    assert results["exports"]["best"]["fingerprint"] == best["fingerprint"]
    with Pretend().serving():
        compare.main(f"run={tmp_path / 'run'}")
    (later,) = nas.run.reading.read_results(tmp_path / "run").comparisons
    assert {verdict.against for verdict in later.verdicts} >= {"inception_v3", "rescaled"}
    assert results_of(tmp_path / "run")["trials"] == results["trials"]


def test_v3_and_v4_are_trained_across_the_searched_costs(search):
    results = search(workers := Pretend(), "budget.flops=16M", "search.trials=4")
    rows = {row["entrant"]: row for row in results["comparison"]}
    for family in ("inception_v3", "inception_v4"):
        points = [point for point in results["curves"] if point["family"] == family]
        shares = sorted(point["flops"] / 16e6 for point in points)
        assert shares == pytest.approx([0.25, 0.5, 1], rel=0.1)
        assert points[0]["val_accuracy"] == rows[family]["val_accuracy"][0]
    assert len({job.key for job in workers.jobs}) == len(workers.jobs)


def test_each_of_timms_models_fills_the_budget():
    task = Task(160, 3, 10, pretrained=True)
    models = [design.architecture for design in best_of_timm(task, Limits(32_000_000)).options]
    assert len(models) == 3
    for model in models:
        larger = timm_model(model.model, task, (model.resize or model.size) + 1)
        assert cost(model).flops <= 32e6 < cost(larger).flops


def test_the_timm_baseline_is_the_best_model_at_its_best_rate(search, monkeypatch):
    models = {"test_resnet": 16, "test_efficientnet": 16}
    monkeypatch.setattr("nas.starts.timm_baseline.SMALLEST_SIDES", models)
    results = search(workers := Pretend(), "baselines=[timm]", "search.trials=3")
    theirs = [job for job in workers.jobs if hasattr(job.architecture, "model")]
    tried = [job for job in theirs if not job.test]
    best = max(tried, key=lambda job: workers.store.get(job).val_accuracy)
    assert len(tried) == 6
    assert {(job.architecture, job.recipe, job.images) for job in theirs if job.test} == {
        (best.architecture, best.recipe, 4096)
    }
    assert f"timm:{best.architecture.model}" in {row["against"] for row in results["verdicts"]}
