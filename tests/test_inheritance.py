"""init=pretrained. timm's models with random weights stand in for the downloaded ones."""

import copy
import random
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import timm
import torch
from helpers import Pretend, command, randomize_norms, results_of, space_for
from hypothesis import given, settings, strategies
from nas.training.distillation import Distillation
from nas.training.inheritance import importance, inherited
from safetensors.torch import load, save_file

import nas
from nas.config.compose import read_settings
from nas.config.settings import TrainSettings
from nas.data.augmentation import Augmentation
from nas.data.batches import Split
from nas.data.dataset import Images
from nas.data.preprocessing import Preprocessing
from nas.errors import UserError
from nas.exports.onnx_graph import runner, to_onnx
from nas.network import pretrained
from nas.network.fused import Fused
from nas.network.timm_models import timm_model
from nas.network.x86 import BatchInner
from nas.training.initialization import initialized
from nas.training.job import IMAGENET, Job
from nas.training.step import Step
from search_spaces import Architecture, Concat, Conv, Head, Stage, Task, cost, reference
from search_spaces.assembly import uncut
from search_spaces.baselines import resized
from search_spaces.cuts import CUTTABLE, clipped
from search_spaces.knobs import PRETRAINED
from search_spaces.rewriting import at_width, trim

TASK = Task(80, 3, 4, pretrained=True)
SPACES = {name: space_for(f"space={name}", "init=pretrained") for name in CUTTABLE}


@pytest.fixture
def offline(monkeypatch):
    """Downloads give seeded random weights, but for names that are added to the returned set."""
    missing = set()

    def download(name, file, create):
        if name in missing:
            raise UserError(f"cannot load timm/{name}")
        torch.manual_seed(0)
        randomize_norms(model := create(name))
        return model

    monkeypatch.setattr(pretrained, "_download", download)
    return missing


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


def cut_from(parent, architecture, images):
    ranks = importance(parent, images, torch.arange(len(images)) % 2)
    return inherited(architecture, parent, ranks, images)[0].eval()


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", CUTTABLE)
def test_the_uncut_point_has_timms_features(offline, name, channels):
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


@pytest.mark.parametrize("name", CUTTABLE)
@settings(max_examples=10)
@given(strategies.integers(0, 10**6))
def test_no_candidate_outgrows_its_parent(name, seed):
    generator, space = random.Random(seed), SPACES[name]
    tree = space.architecture(space.draw(generator), TASK, generator.choice([0.3, 1, 4]))
    parent = uncut(tree, same_resolution=True)
    assert clipped(tree, parent) == tree == Architecture.from_json(tree.to_json())
    assert all(ours <= theirs for ours, theirs in zip(cost(tree), cost(parent), strict=True))


@pytest.mark.parametrize("name", CUTTABLE)
def test_any_cut_inherits_and_the_whole_is_unchanged(name):
    """On a narrow copy of the parent, which is quicker."""
    images, space = torch.randn(48, 3, 80, 80), SPACES[name]
    point = space.draw(random.Random(1)) | {"stem.resolution": 0.95}
    whole = at_width(uncut(tree := space.architecture(point, TASK), same_resolution=True), 0.1)
    parent = calibrated(whole, images)
    torch.testing.assert_close(
        cut_from(parent, whole, images)(images), parent(images), atol=2e-3, rtol=0
    )
    child = cut_from(parent, clipped(at_width(tree, 0.06), whole), images)
    assert cost(child.architecture).flops < cost(whole).flops
    torch.testing.assert_close(child(images).mean(0), parent(images).mean(0), atol=1e-3, rtol=0)


def test_redundant_and_useless_channels_are_cut_without_loss():
    """A branch repeats another, and half of the next layer feeds nothing."""

    def tree(branches, channels):
        blocks = Concat(((Conv(8),), (Conv(8), Conv(8, norm=False)))[:branches]), Conv(channels)
        return Architecture(6, 3, (Stage("stem", (Conv(8, (3, 3)), *blocks)),), Head(2))

    images = torch.randn(256, 3, 6, 6)
    parent = calibrated(tree(2, 16), images)
    first, second = parent.stages.stem[1]
    second[0].load_state_dict(first[0].state_dict())
    second[1].conv.weight.copy_(2 * torch.eye(8)[..., None, None])
    second[1].conv.bias.zero_()
    parent.head.weight[:, ::2] = 0

    child, unseen = cut_from(parent, tree(1, 8), images), torch.randn(64, 3, 6, 6)
    expected = parent(unseen)
    assert (child(unseen) - expected).norm() < 0.05 * (expected - expected.mean(0)).norm()


@pytest.mark.parametrize("name", CUTTABLE)
def test_each_echo_pairs_a_block_with_the_channels_that_it_imitates(name):
    """With only its last module left out, the network is its parent up to there."""
    images, fewer = torch.randn(16, 3, 80, 80), {"stage_c": {"depth": 1}}
    tree = reference(name, size=80, classes=4, pretrained=True, knobs=fewer)
    parent = calibrated(whole := at_width(uncut(tree), 0.1), images)
    ranks = importance(parent, images, torch.arange(16) % 2)
    child, echoes = inherited(clipped(tree, whole), parent, ranks, images)
    ours, theirs = (
        Fused(network, BatchInner(groups=2), torch.float32, momentum=0, taps=taps)
        for network, taps in (
            (child, [echo.block for echo in echoes]),
            (parent, [echo.original for echo in echoes]),
        )
    )
    features, originals = ours.tapped(images)[1], theirs.tapped(images)[1]
    assert len(echoes) == 5
    for found, expected, echo in list(zip(features, originals, echoes, strict=True))[:4]:
        assert (found - expected[:, echo.channels]).norm() < 0.01 * expected.norm()

    distance = partial(Distillation(theirs, echoes), images, logits := theirs(images)[0])
    perfect = [t[:, echo.channels] for t, echo in zip(originals, echoes, strict=True)]
    entropy = torch.distributions.Categorical(logits=logits).entropy().mean()
    torch.testing.assert_close(distance(perfect), entropy)
    assert distance([t.flip(1) for t in perfect]) > entropy + 1


@pytest.mark.parametrize("name", ["inception_v1", "timm"])
def test_fine_tuning_moves_the_weights_and_not_the_statistics(name):
    task = Task(32, 3, 4)
    tree = (
        timm_model("test_resnet", task)
        if name == "timm"
        else reference(name, size=32, classes=4, width=0.05)
    )
    options = ["arch=inception_v3", "init=pretrained", "recipe.batch_size=8"]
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


@pytest.mark.parametrize("limit", [260e6, 130e6])
def test_the_resized_baseline_is_the_dearest_that_fits(limit):
    tree = resized("inception_v3", replace(TASK, size=107), lambda t: cost(t).flops <= limit)
    knobs = {"stem": {"stride": 8}}
    sides = (
        trim(reference("inception_v3", size=s, classes=4, knobs=knobs)) for s in range(16, 108)
    )
    assert cost(tree).flops == max(f for side in sides if (f := cost(side).flops) <= limit)


def test_another_networks_file_is_refused(tmp_path):
    save_file(timm.create_model("test_resnet").state_dict(), file := tmp_path / "other.safetensors")
    with pytest.raises(UserError, match="cannot load timm/inception_v3"):
        pretrained.adapted(reference("inception_v3", pretrained=True), [0.5] * 3, [0.5] * 3, file)


def test_a_search_fine_tunes_each_parent_once_and_compares_with_all(search, offline, tmp_path):
    offline.add("inception_v4.tf_in1k")
    options = "init=pretrained", "data.size=75", "search.trials=4", "budget.flops=20M"
    with pytest.raises(KeyboardInterrupt):
        search(first := Pretend(stop_after=3), *options)
    results = search(second := Pretend(), *options)
    jobs = first.jobs + second.jobs
    parents = {
        job.architecture.parent: job for job in jobs if job.init == IMAGENET and not job.test
    }
    assert len({job.key for job in jobs}) == len(jobs)
    assert jobs[0] == parents["inception_v3"]
    assert replace(jobs[0], seed=1, test=True, keep_weights=False) in jobs  # the unchanged v3
    assert [bool(job.recipe.distill) for job in jobs] == [job.init != IMAGENET for job in jobs]
    assert len(jobs[1].architecture.blocks) == len(jobs[0].architecture.blocks)
    assert {job.init for job in jobs} == {IMAGENET, *(job.key for job in parents.values())}
    assert {row["against"] for row in results["verdicts"]} >= {
        *("inception_v3", "inception_v3_unchanged", "rescaled", "timm:mobilenetv3_small_100")
    }
    assert "cannot load" in next(
        row["reason"] for row in results["withheld"] if row["against"] == "inception_v4_unchanged"
    )
    assert results["training"] == {"images": 4096, "parent_images": 6400}
    assert "after ImageNet and the parent" in (tmp_path / "run/report.html").read_text()
    search(Pretend(stop_after=0), *options)
    with pytest.raises(UserError, match="init was pretrained"):
        search(Pretend(), *options[1:], "data.cache=" + str(tmp_path / "cache"))


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("space=inception_v1", r"needs \+space=inception_v3"),
        ("data.size=32", "75 or more"),
        ("space.stage_a.residual=true", "space.stage_a.residual=True, a network cannot inherit"),
        ("space.stem.stride=4", "only whole modules and branches"),
        ("baselines=[inception_v2]", "inception_v2 has no pretrained weights"),
        ("weights=nowhere.safetensors", "cannot load timm/inception_v3.* from nowhere"),
    ],
)
def test_what_cannot_inherit_is_refused(search, option, message):
    with pytest.raises(UserError, match=message):
        search(Pretend(), "init=pretrained", "data.size=75", option)


def test_there_are_no_statistics_to_freeze_from_scratch(search):
    with pytest.raises(UserError, match="needs init=pretrained"):
        search(Pretend(), "recipe=finetune")


def test_a_search_from_scratch_on_few_photographs_points_here(search, capsys):
    search(Pretend(), "data.size=64", "search.trials=3", "baselines=[]")
    assert "init=pretrained usually" in capsys.readouterr().out


def test_train_cuts_fine_tunes_and_exports_from_a_file(tmp_path, write_classes):
    save_file(timm.create_model("inception_v3").state_dict(), file := tmp_path / "v3.safetensors")
    images = write_classes(tmp_path / "images", count=10)
    command(
        "train",
        *("arch=inception_v3", "init=pretrained", f"weights={file}", f"data.path={images}"),
        *("data.size=80", "knobs.stem.resolution=0.95", "budget.flops=10M", "device=cpu"),
        *("recipe.images=16", "recipe.batch_size=8", "recipe.learning_rate=0.001"),
        f"run={tmp_path / 'run'}",
    )
    model = nas.load(tmp_path / "run/export/best")
    assert (model.architecture.parent, model.architecture.resize) == ("inception_v3", 76)
    assert results_of(tmp_path / "run")["exports"]["best"]["flops"] <= 10e6
    assert (tmp_path / "run/export/best/model.onnx").exists()
    assert "inception_v3.tv_in1k" in (tmp_path / "run/export/best/README.md").read_text()
    described = command("describe", f"arch={tmp_path}/run/export/best", f"out={tmp_path}").stdout
    assert "cut from ImageNet's inception_v3.\nIt first scales images to 76 px" in described
