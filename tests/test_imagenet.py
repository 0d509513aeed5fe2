"""init=pretrained. timm's models with random weights stand in for the downloaded ones."""

import copy
import json
from dataclasses import asdict, replace
from functools import partial
from unittest.mock import Mock
from xml.etree import ElementTree

import numpy as np
import pytest
import timm
import torch
from helpers import RECIPES, Pretend, command, noise, results_of
from safetensors.torch import load, save_file

import nas
from nas import describe
from nas.config.compose import read_settings
from nas.config.settings import TrainSettings
from nas.data.augmentation import Augmentation
from nas.data.batches import Feed, Split
from nas.data.dataset import Images
from nas.data.preprocessing import Preprocessing
from nas.errors import UserError
from nas.exports.onnx_graph import runner, to_onnx
from nas.network import pretrained
from nas.network.fused import Fused
from nas.network.plain import Shortcut
from nas.network.timm_models import timm_model
from nas.network.x86 import BatchInner
from nas.training.crops import crop_side
from nas.training.initialization import inheriting, initialized
from nas.training.job import IMAGENET, Job
from nas.training.step import Step
from nas.training.trainer import Trainer
from search_spaces import Architecture, Task, cost, reference
from search_spaces.knobs import PRETRAINED

TASK = Task(80, 3, 4, pretrained=True)


def calibrated(architecture, images):
    """Random weights, with the statistics that training would have left."""
    torch.manual_seed(0)
    network = nas.build(architecture)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    with torch.no_grad():
        network(images)
    return network.eval().requires_grad_(False)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", ["inception_v3", "inception_v4", "inception_resnet_v2"])
def test_the_published_network_has_timms_features(offline, name, channels):
    tree = reference(name, size=75, channels=channels, classes=4, pretrained=True)
    mean, std = [0.3, 0.5, 0.6][:channels], [0.2, 0.3, 0.1][:channels]
    ours = nas.build(tree).eval()
    ours.load_state_dict(load(pretrained.adapted(tree, mean, std, None)))
    theirs = pretrained._download(PRETRAINED[name], None, timm.create_model).eval()

    def normalized(pixels, mean, std):
        return (pixels - torch.tensor(mean)[:, None, None]) / torch.tensor(std)[:, None, None]

    pixels, about = torch.rand(2, channels, 75, 75), theirs.pretrained_cfg
    with torch.no_grad():
        expected = theirs.forward_features(normalized(pixels, about["mean"], about["std"]))
        found = ours.forward_features(normalized(pixels, mean, std))
    assert (found - expected).norm() < 1e-4 * expected.norm()


def test_a_timm_baseline_gets_its_own_weights(offline):
    tree = timm_model("test_resnet", replace(TASK, channels=1))
    ours = nas.build(tree)
    ours.load_state_dict(load(pretrained.adapted(tree, [0.5], [0.25], None)))
    theirs = pretrained._download("test_resnet", None, partial(timm.create_model, num_classes=0))
    assert torch.equal(ours.stages.timm.layer4[0].conv1.weight, theirs.layer4[0].conv1.weight)


@pytest.mark.parametrize("name", ["inception_v1", "timm"])
def test_fine_tuning_moves_the_weights_and_not_the_statistics(name):
    task = Task(32, 3, 4)
    tree = (
        timm_model("test_resnet", task)
        if name == "timm"
        else reference(name, size=32, classes=4, width=0.05)
    )
    options = [
        "arch=inception_v3",
        "init=pretrained",
        "recipe.batch_size=8",
        "recipe.freeze_norm=true",
    ]
    recipe = read_settings(TrainSettings, options).recipe.without_length()
    pixels, rows = torch.randint(256, (8, 32, 32, 3), dtype=torch.uint8).numpy(), np.arange(8)
    scale = Preprocessing(32, [0.5] * 3, [0.3] * 3)
    images = Split(Images(pixels, rows, rows % 4), scale, torch.device("cpu"))
    network = initialized(tree, "random")
    before = copy.deepcopy(network)
    Step(network, Job(tree, "", Augmentation(False, 0), recipe, 8, 0), images, torch.float32)()
    torch.testing.assert_close(list(network.buffers()), list(before.buffers()), atol=0, rtol=0)
    assert not torch.equal(next(network.parameters()), next(before.parameters()))


def test_a_resizing_network_is_the_same_in_every_form():
    tree = reference(
        "inception_v1", size=40, classes=3, width=0.05, knobs={"stem": {"resolution": 0.6}}
    )
    images = torch.randn(8, 3, 40, 40)
    network = calibrated(tree, images)
    expected = network(images)
    assert tree.resize == 24
    torch.testing.assert_close(nas.for_inference(network)(images), expected, atol=1e-3, rtol=0)
    assert abs(runner(to_onnx(network))(images.numpy()) - expected.numpy()).max() < 1e-3
    expected = network.double().train()(images.double())
    torch.testing.assert_close(
        Fused(network, BatchInner(groups=2), torch.float64)(images.double())[0], expected
    )


@pytest.mark.parametrize(
    ("name", "stage", "knobs"),
    [
        ("mobilenetv3_large", "stage_d", {"depth": 3}),
        ("efficientnet_b0", "stage_e", {"depth": 2, "n": 3}),
        ("inception_v3", "stage_b", {"depth": 2, "n": 5}),
        ("inception_resnet_v2", "stage_b", {"depth": 5, "scale": 0.05}),
    ],
)
def test_a_lesser_shape_computes_what_the_published_one_does_without_the_rest(name, stage, knobs):
    """The reference is the whole network, with blocks skipped and outer taps set to zero."""
    images = torch.randn(4, 3, 107, 107)
    whole = calibrated(reference(name, size=107, classes=4, pretrained=True), images)
    tree = reference(name, size=107, classes=4, pretrained=True, knobs={stage: knobs})
    lesser = inheriting(tree, copy.deepcopy(whole.state_dict())).eval()

    blocks = whole.stages.get_submodule(stage)
    kept = {"mobilenetv3_large": [0, 1, 3, 4, 5, 6], "efficientnet_b0": [0, 3, 4, 5, 6]}
    for index in set(range(len(blocks))) - set(kept.get(name, range(knobs["depth"]))):
        blocks[index] = torch.nn.Identity()
    for module in blocks.modules():
        if isinstance(module, torch.nn.Conv2d) and "n" in knobs:
            for axis, side in enumerate(module.kernel_size, start=2):
                outer = (torch.arange(side) - side // 2).abs() > knobs["n"] // 2
                module.weight.index_fill_(axis, outer.nonzero().flatten(), 0)
        if isinstance(module, Shortcut) and "scale" in knobs:
            module.node = replace(module.node, scale=knobs["scale"])
    assert cost(tree).flops < cost(whole.architecture).flops
    torch.testing.assert_close(lesser(images), whole(images), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "size", "crop", "side"),
    [
        ("mobilenetv3_small", 128, 0.5, 112),
        ("mobilenetv3_small", 128, 1, None),
        ("mobilenetv3_small", 72, 0.5, 72),
        ("inception_v3", 75, 0.5, 75),
        ("inception_v3", 107, 0.5, 107),
        ("test_resnet", 128, 0.5, 112),
    ],
)
def test_crops_train_at_their_mean_size_where_the_network_can_take_it(name, size, crop, side):
    task = Task(size, 3, 2, pretrained=True)
    tree = reference(name, **asdict(task)) if name in PRETRAINED else timm_model(name, task)
    recipe = replace(RECIPES["finetune"], batch_size=4)
    job = Job(tree, "", Augmentation(crop=crop), recipe, 4, 0)
    assert crop_side(job) == side
    assert crop_side(replace(job, recipe=RECIPES["fast"])) is None
    feed = Feed(noise(size, 3), job.augmentation, 4, 0, crop_side=crop_side(job))
    feed.load(0)
    assert feed.batch(torch.tensor([0]))[0].shape == (4, 3, side or size, side or size)


def test_another_networks_file_is_refused(tmp_path):
    save_file(timm.create_model("test_resnet").state_dict(), file := tmp_path / "other.safetensors")
    with pytest.raises(UserError, match="cannot load timm/inception_v3"):
        pretrained.adapted(reference("inception_v3", pretrained=True), [0.5] * 3, [0.5] * 3, file)


SEARCH = "space=mobilenetv3_small", "init=pretrained", "data.size=64", "budget.flops=3M"


def test_each_trial_and_each_seed_learns_its_widths_from_imagenet(search, offline, tmp_path):
    offline.add("inception_v4.tf_in1k")
    options = (
        *(*SEARCH, "search.trials=6", "search.sampler=default", "budget.flops=4M"),
        "baselines=[mobilenetv3_small,inception_v4@50M,timm:test_resnet]",
        "space.stem.resolution=[1.0,0.85,0.7]",
    )
    with pytest.raises(KeyboardInterrupt):
        search(first := Pretend(stop_after=3), *options)
    results = search(second := Pretend(), *options)
    jobs = first.jobs + second.jobs
    assert len({job.key for job in jobs}) == len(jobs)
    assert {job.init for job in jobs} == {IMAGENET}

    trials = results["trials"]
    assert {name for trial in trials for name in trial["knobs"]} >= {"stem.resolution", "flops"}
    assert len({trial["knobs"]["stem.resolution"] for trial in trials}) == 3
    for trial in trials:
        assert cost(second.store.architecture(trial["fingerprint"])).flops == trial["flops"]
        assert 0.85 * trial["knobs"]["flops"] <= trial["flops"] <= trial["knobs"]["flops"] + 1

    rows = {row["entrant"]: row for row in results["comparison"]}
    widths = {
        second.store.trained_architecture(job, second.store.get(job)).fingerprint: (
            job.narrowing and job.narrowing.widths
        )
        for job in jobs
        if job.test and job.seed == 1
    }
    assert widths[rows["searched"]["fingerprints"][0]] == "learned"
    assert widths[rows["timm:test_resnet"]["fingerprint"]] is None
    assert rows["rescaled"]["note"] == "mobilenetv3_small with learned widths"
    assert widths[rows["mobilenetv3_small"]["fingerprints"][0]] == "even"
    assert len(set(rows["searched"]["fingerprints"])) == 3
    assert results["exports"]["best"]["fingerprint"] == rows["searched"]["fingerprint"]
    assert nas.load(tmp_path / "run/export/best").architecture.parent == "mobilenetv3_small"
    assert "cannot load" in next(
        row["reason"] for row in results["withheld"] if row["against"] == "inception_v4@50M"
    )
    assert "stride less" not in (tmp_path / "run/report.html").read_text()
    search(Pretend(stop_after=0), *options)
    with pytest.raises(UserError, match="init was pretrained"):
        search(Pretend(), *options, "init=scratch")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("space=inception_v1", "inception_v1 has no pretrained weights"),
        ("space=inception_v3", "inception_v3 needs a data.size of 75 or more"),
        ("space.stage_a.width=2", "cannot follow stage_a.width; .* learned widths"),
        ("space.stage_d.depth=[1,3]", "cannot follow stage_d.depth above 2"),
        ("space.stem.module=inception_mobile", "inception_mobile has no pretrained weights"),
        ("principles.enforce=all", "principles.enforce needs init=scratch"),
        ("baselines=[inception_v2]", "inception_v2 has no pretrained weights"),
        ("weights=nowhere.safetensors", "cannot load timm/mobilenetv3_small.* from nowhere"),
        ("budget.flops=50k", "out of reach"),
        ("recipe.distill=0.5", "recipe.distill is gone.*leave it out"),
        ("recipe.parent_images=1k", "recipe.parent_images is gone.*recipe.images"),
    ],
)
def test_what_a_search_from_imagenet_cannot_have_is_refused(search, option, message):
    with pytest.raises(UserError, match=message):
        search(Pretend(), *SEARCH, "baselines=[]", option)


@pytest.mark.parametrize("option", ["recipe.freeze_norm=true", "weights=file", "widths=even"])
def test_options_of_imagenet_are_refused_in_a_search_from_scratch(search, option):
    with pytest.raises(UserError, match="needs init=pretrained"):
        search(Pretend(), "init=scratch", option)


@pytest.fixture
def fit(colours, tmp_path, offline, monkeypatch):
    """Runs `nas.train` briefly, without the slow formats, and returns its exports."""
    monkeypatch.setattr("nas.exports.folder.add_formats", Mock())

    def run(*options, name="run"):
        usual = "arch=mobilenetv3_small", "data.size=32", "recipe.images=96"
        nas.fit(*colours, *usual, *options, f"run={tmp_path / name}")
        return results_of(tmp_path / name)["exports"]

    return run


def test_train_narrows_to_each_budget_and_describes_what_it_kept(fit, tmp_path, capsys):
    options = "init=pretrained", "budget.flops=600k", "budget.also=[900k,1.2M]"
    exports = fit(*options)
    assert "narrowed to 600k FLOPs with learned widths" in capsys.readouterr().out
    for name, budget in {"best": 600e3, "900k": 900e3, "1.2M": 1.2e6}.items():
        model = nas.load(tmp_path / "run/export" / name)
        assert 0.95 * budget <= cost(model.architecture).flops == exports[name]["flops"] <= budget
        assert exports[name]["test_accuracy"] is not None

    best = tmp_path / "run/export/best"
    describe.main(f"arch={best}", f"out={tmp_path}")
    printed = capsys.readouterr().out
    assert "started from the ImageNet weights of mobilenetv3_small" in printed
    first = nas.load(best).architecture.blocks[0].channels
    assert ["stem.0", "conv", "3x3", str(first), "of", "16"] in [
        line.split()[:6] for line in printed.splitlines()
    ]
    assert f"{first} of 16" in ElementTree.parse(tmp_path / "kept.svg").getroot().itertext()

    again = fit("init=pretrained", f"arch={best}", name="again")["best"]
    assert all(again[key] <= exports["best"][key] for key in ("flops", "params"))
    assert max(again[key] / exports["best"][key] for key in ("flops", "params")) > 0.95
    with pytest.raises(UserError, match=r"data\.rotate was 0.0, now 10"):
        fit(*options, "data.rotate=10")


def test_a_killed_narrowing_goes_on_to_the_same_exports(fit, tmp_path, monkeypatch):
    options = "widths=learned", "budget.flops=400k", "budget.also=700k", "checkpoint_minutes=1e-9"
    whole, run = fit(*options, name="whole"), Trainer.run
    start = (tmp_path / "whole/export/best/start.json").read_bytes()
    assert 2.5 * 400e3 < cost(Architecture.from_json(start)).flops <= 3 * 400e3

    def killed(trainer, job, pulse):
        return run(trainer, job, Mock(side_effect=[None] * 7 + [KeyboardInterrupt]))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="repeat the"):
        patch.setattr(Trainer, "run", killed)
        fit(*options)
    fit(*options)
    for name in whole:
        ours, theirs = (tmp_path / each / "export" / name for each in ("run", "whole"))
        assert (ours / "model.safetensors").read_bytes() == (
            theirs / "model.safetensors"
        ).read_bytes()


def test_a_budget_that_the_start_meets_narrows_nothing(fit, tmp_path):
    published = reference("mobilenetv3_small", size=32, classes=3, pretrained=True)
    assert fit("init=pretrained", "budget.flops=1G")["best"]["fingerprint"] == published.fingerprint
    assert not (tmp_path / "run/export/best/start.json").exists()


def test_limits_on_parameters_and_latency_bind(fit, tmp_path, monkeypatch):
    assert (
        0.95 * 3e5
        <= fit("init=pretrained", "widths=even", "budget.params=300k")["best"]["params"]
        <= 3e5
    )
    monkeypatch.setattr(
        "nas.exports.latency.measure", lambda nets: [cost(n).flops / 1e6 for n in nets]
    )
    for name, option in {"narrowed": "init=pretrained", "fixed": "init=scratch"}.items():
        assert 0.6 < fit(option, "budget.latency_ms=0.7", name=name)["best"]["latency_ms"] <= 0.7
    monkeypatch.setattr("nas.exports.latency.measure", lambda nets: [9.0] * len(nets))
    stored = json.loads((file := tmp_path / "narrowed/latency.json").read_bytes())
    del stored["milliseconds"][results_of(file.parent)["exports"]["best"]["fingerprint"]]
    file.write_text(json.dumps(stored))
    with pytest.raises(UserError, match=r"takes 9 ms, which is over budget\.latency_ms=0\.7"):
        fit("init=pretrained", "budget.latency_ms=0.7", name="narrowed")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            "init=pretrained budget.flops=20k",
            "out of reach: at its narrowest, mobilenetv3_small has",
        ),
        ("init=pretrained budget.params=1k", "out of reach"),
        ("init=pretrained budget.latency_ms=1e-5", "out of reach.* is over budget.latency_ms"),
        ("init=pretrained knobs.stage_a.depth=3", "cannot follow stage_a.depth above 1"),
        ("init=pretrained arch=cifar10_4820k", "cifar10_4820k has no pretrained weights"),
        ("init=pretrained budget.flops=1M budget.also=[500k]", "not between the budget of 1M"),
        ("init=pretrained budget.flops=1M budget.also=[5G]", "not between the budget of 1M"),
        ("init=pretrained budget.flops=1M budget.params=1M budget.also=[1.2M]", "flops alone"),
        ("budget.flops=1M budget.also=[2M]", "needs a training that narrows"),
        ("widths=learned", "needs a budget"),
        ("widths=even arch=timm:test_resnet budget.flops=1G", "timm model cannot be narrowed"),
        ("data.rotate=200", "data.rotate=200: .*180"),
    ],
)
def test_what_cannot_be_narrowed_is_refused_before_the_run_exists(fit, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        fit(*options.split())
    assert not (tmp_path / "run").exists()


def test_two_processes_narrow_a_network_from_a_file_of_weights(colours, tmp_path):
    model, file = timm.create_model("mobilenetv3_small_100"), tmp_path / "small.safetensors"
    save_file(model.state_dict(), file)
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command(
        "train",
        *(*colours, "arch=mobilenetv3_small", "init=pretrained", f"weights={file}", "data.size=40"),
        *("knobs.stem.resolution=0.8", "budget.flops=600k", "budget.also=1M", "recipe.images=96"),
        *("data.vflip=true", "data.rotate=10", "data.jitter=0.1", f"run={tmp_path / 'run'}"),
        python=[*torchrun, "--master-port=29517"],
    )
    best = tmp_path / "run/export/best"
    model = nas.load(best)
    assert (model.architecture.parent, model.architecture.resize) == ("mobilenetv3_small", 32)
    assert results_of(tmp_path / "run")["exports"]["best"]["flops"] <= 600e3
    assert (best / "model.onnx").exists() and (tmp_path / "run/export/1M/model.onnx").exists()
    assert "mobilenetv3_small_100.lamb_in1k" in (best / "README.md").read_text()
    for stored in (tmp_path / "run/trainings").glob("*.json"):
        augmentation = json.loads(stored.read_bytes())["job"]["augmentation"]
        assert {"vflip": True, "rotate": 10, "jitter": 0.1}.items() <= augmentation.items()
