import random
from dataclasses import replace

import pytest
import timm
import torch
import yaml
from helpers import SPACES, Pretend, randomize_norms, space_for
from hypothesis import given, settings, strategies
from safetensors.torch import load, save_file
from torch.utils.flop_counter import FlopCounterMode

import nas
from nas.config.architectures import Template
from nas.config.settings import BudgetSettings
from nas.errors import UserError
from nas.network.copying import copy_weights
from nas.network.pretrained import adapted
from nas.starts import Scratch
from search_spaces import (
    Conv,
    Depthwise,
    Gate,
    Pool,
    Residual,
    Shares,
    Task,
    cost,
    reference,
)
from search_spaces.auxiliary import auxiliary_heads
from search_spaces.cost import image_shape, parts, walk

TIMM = {
    "mobilenetv3_large": "mobilenetv3_large_100",
    "mobilenetv3_small": "mobilenetv3_small_100",
    "efficientnet_b0": "efficientnet_b0",
    "mixnet_s": "mixnet_s",
    "inception_next_atto": "inception_next_atto",
}


def randomized_oracle(name):
    """timm's model, with no weight left at a value that would hide a mistake."""
    torch.manual_seed(0)
    oracle = timm.create_model(TIMM[name])
    for key, parameter in oracle.named_parameters():
        if parameter.ndim > 1:
            torch.nn.init.kaiming_normal_(parameter, nonlinearity="linear")
        else:
            torch.nn.init.normal_(parameter, 0.0 if key.endswith("bias") else 0.7, 0.2)
    randomize_norms(oracle)
    # Statistics near the real ones keep the image's signal alive through all layers.
    for module in oracle.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 0.9
    with torch.no_grad():
        oracle.train()(torch.randn(4, 3, 64, 64))
    return oracle.eval()


@pytest.mark.parametrize("name", TIMM)
def test_counts_and_outputs_equal_timms(name):
    oracle, ours = randomized_oracle(name), nas.build(reference(name))
    copy_weights(oracle, ours)
    images = torch.randn(2, 3, 224, 224)
    with torch.no_grad():
        with FlopCounterMode(display=False) as counter:
            expected = oracle(images)
        found = ours(images)
    params = sum(parameter.numel() for parameter in oracle.parameters())
    assert cost(ours.architecture) == (counter.get_total_flops() // 4, params)
    assert (found - expected).abs().max() < 0.01 * (expected[0] - expected[1]).abs().max()
    assert (found - expected).abs().max() <= 1e-5 * expected.abs().max()


@pytest.mark.parametrize("name", TIMM)
@pytest.mark.parametrize("size", [80, 96, 128, 160])
def test_a_pretrained_network_keeps_its_published_layers(name, size):
    tree = reference(name, size=size, classes=7, pretrained=True)
    assert (tree.stages, tree.parent) == (reference(name).stages, name)


@pytest.mark.parametrize(("name", "channels"), [("mixnet_s", 3), ("inception_next_atto", 1)])
def test_adapted_weights_give_timms_features(tmp_path, name, channels):
    oracle = randomized_oracle(name)
    save_file(oracle.state_dict(), tmp_path / "model.safetensors")
    about = oracle.pretrained_cfg
    their_mean, their_std = torch.tensor([about["mean"], about["std"]])[..., None, None]
    # A padded first layer is exact at the border only if the means agree.
    mean, std = (about["mean"], [0.2, 0.3, 0.1]) if channels == 3 else ([0.3], [0.2])
    tree = reference(name, size=80, channels=channels, classes=4, pretrained=True)
    ours = nas.build(tree).eval()
    ours.load_state_dict(load(adapted(tree, mean, std, str(tmp_path / "model.safetensors"))))

    pixels = torch.rand(2, channels, 80, 80)
    our_mean, our_std = torch.tensor([mean, std])[..., None, None]
    with torch.no_grad():
        features = oracle.forward_features((pixels - their_mean) / their_std)
        expected = oracle.forward_head(features, pre_logits=True)
        found = ours.forward_features((pixels - our_mean) / our_std).mean((2, 3))
    assert (found - expected).norm() < 1e-4 * expected.norm()


MOBILE = ["inception_mobile", *TIMM]
CIFAR = Task(32, 3, 10)
EVERY_KNOB = {
    name: space_for(
        f"space={name}",
        "space.stem.stride=[1,2,4,8]",
        "space.stages.depth=[1,2,3]",
        "space.stages.widening=[1,2.5]",
        "space.stages.small=[0.3,1]",
        "space.stages.n=[3,5,9]",
        "space.stages.activation=[silu,gelu]",
        *(f"space.stages.{share}=[0,0.1,1]" for share in ("identity", "large", "band")),
        *(f"space.stages.{switch}=[true,false]" for switch in ("gate", "bank", "residual")),
    )
    for name in MOBILE
}


def mobile(size=32, **knobs):
    return reference("inception_mobile", size=size, knobs=knobs)


def part(tree, name):
    return next(stage.blocks for stage in tree.stages if stage.name == name)


@pytest.mark.parametrize("name", MOBILE)
@settings(max_examples=4)
@given(strategies.integers(0, 10**6))
def test_any_knobs_give_a_network_that_costs_what_torch_counts(name, seed):
    generator, space = random.Random(seed), EVERY_KNOB[name]
    task = Task(generator.choice((8, 13, 32, 75)), 3, 5, batch_norm=generator.random() > 0.3)
    tree = space.architecture(space.draw(generator), task, generator.choice((0.002, 0.2)))
    model = nas.build(tree).eval()
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, *image_shape(tree)))
    params = sum(parameter.numel() for parameter in model.parameters())
    assert cost(tree) == (counter.get_total_flops() // 2, params)
    assert task.batch_norm == any(isinstance(m, torch.nn.BatchNorm2d) for m in model.modules())


def test_the_module_has_its_branches_in_their_shares():
    shares = {"identity": 0.25, "small": 1, "large": 0.5, "band": 0.25}
    (module,) = part(mobile(stage_a={**shares, "n": 7, "widening": 2, "scale": 0.2}), "stage_a")
    widen, branches, gate, project = module.body
    band = Depthwise((1, 7), activation="linear"), Depthwise((7, 1))
    assert branches == Shares(((), (Depthwise(),), (Depthwise((7, 7)),), band), (1, 4, 2, 1))
    assert (widen, project, module.scale) == (Conv(128), Conv(64, activation="linear"), 0.2)
    assert isinstance(gate, Gate)


@pytest.mark.parametrize("knobs", [{}, {"large": 1, "n": 3}])
def test_a_single_filter_is_not_split(knobs):
    (module,) = part(mobile(stage_a={"gate": False, **knobs}), "stage_a")
    assert module.body == (Conv(192), Depthwise(), Conv(64, activation="linear"))


def test_a_reduction_pools_what_it_does_not_filter():
    _, branches, *_ = part(mobile(reduction_a={"split": 0.75}), "reduction_a")
    assert branches == Shares(((Pool("max", stride=2),), (Depthwise(stride=2),)), (1, 3))


@pytest.mark.parametrize(
    ("size", "stem", "grids"),
    [
        (28, {}, [14, 7, 4]),
        (32, {}, [16, 8, 4]),
        (224, {}, [56, 28, 14, 7]),
        (224, {"resolution": 0.5}, [28, 14, 7]),
        (32, {"stages": 1}, [16]),
        (64, {"stages": 6, "stride": 2}, [32, 16, 8, 4, 2, 1]),
    ],
)
def test_the_number_of_stages_follows_the_grid_unless_it_is_set(size, stem, grids):
    stages = [run for name, run in parts(mobile(size, stem=stem)).items() if "stage" in name]
    assert [run[-1].output.height for run in stages] == grids


@pytest.mark.parametrize("depth", [1, 2, 7])
def test_a_stage_of_any_depth_keeps_the_module_that_changes_its_width(depth):
    tree = reference("mobilenetv3_large", knobs={"stage_d": {"depth": depth}})
    stage = parts(tree)["stage_d"]
    assert sum(isinstance(block.node, Residual) for block in stage) == depth - 1
    assert (stage[0].input.channels, stage[-1].output.channels) == (80, 112)


@pytest.mark.parametrize("name", MOBILE)
@pytest.mark.parametrize("flops", [4_000_000, 5_000_000, 20_000_000])
def test_a_named_network_fills_its_budget(name, flops):
    tree = Template(name, {}).realize(CIFAR, BudgetSettings(flops, None))
    assert 0.94 * flops < cost(tree).flops <= flops


@pytest.mark.parametrize("name", TIMM)
def test_auxiliary_heads_read_whole_modules_on_the_last_grid_but_one(name):
    tree = reference(name)
    blocks = list(walk(tree))
    first, last = auxiliary_heads(tree, 2, norm=True)
    assert blocks[first].output.height == blocks[last].output.height == 14
    assert blocks[last].part.startswith("stage")
    assert blocks[last + 1].part.startswith("reduction")
    assert isinstance(blocks[first].node, Residual)


@pytest.mark.parametrize(
    ("knobs", "message"),
    [
        ({"stages": {"small": 0}}, "knobs.stage_a: a module needs a filter"),
        ({"stages": {"factorization": "3x3"}}, "unknown knob .*the knobs are width, widening"),
        ({"stem": {"stages": 7}}, "stem.stages must be a whole number from 1 to 6"),
        ({"stage_e": {"depth": 2}}, "no effect on inception_mobile"),
        ({"stage_d": {"module": "inception_v3"}}, "inception_v3, which has no stage_d"),
        ({"stages": {"band": {"low": 0, "high": 1, "log": True}}}, "needs low above 0"),
    ],
)
def test_bad_knobs_are_named(knobs, message):
    with pytest.raises(UserError, match=message):
        Template("inception_mobile", knobs).realize(CIFAR, BudgetSettings("auto", None))


def test_stages_that_small_images_lack_are_not_searched():
    space = SPACES["inception_mobile"]
    assert "stage_d.depth" in space.at_size(224).free
    assert "stage_d.depth" not in space_for("space=inception_mobile").at_size(28).free


def test_the_union_can_be_narrowed_to_mobile_modules():
    narrowed = (
        f"space.{name}.module=inception_mobile" for name in ("stem", "stages", "reductions")
    )
    space = space_for(
        "space=inception", *narrowed, "space.reductions.split=1", "space.stages.scale=0.3"
    )
    assert "stage_a.factorization" not in space.free
    published = mobile()
    point = space.nearest(space_for("space=inception_mobile").knobs({}, CIFAR))
    point |= {name: 1 for name in point if name.endswith("width")}
    point |= {name: 3 for name in point if name.endswith("widening")}
    assert space.architecture(point, replace(CIFAR, classes=1000)) == published


def test_a_search_of_the_union_tries_mobile_modules_early(search):
    workers = Pretend()
    results = search(workers, "space=inception", "baselines=[mobilenetv3_small]", "search.trials=8")
    modules = [
        {value for name, value in trial["knobs"].items() if name.endswith(".module")}
        for trial in results["trials"]
    ]
    assert {"inception_mobile"} in modules
    assert "mobilenetv3_small" in [verdict["against"] for verdict in results["verdicts"]]


def test_a_run_of_the_union_from_before_mobile_modules_keeps_its_space(search, tmp_path):
    dense = "[inception_v3,inception_v4]"
    then = [f"space.{name}.module={dense}" for name in ("stem", "stages", "reductions")]
    now = [option.replace("]", ",inception_mobile]") for option in then]
    search(Pretend(), "space=inception", *then, "search.trials=3")
    file = tmp_path / "run/config.yaml"
    config = yaml.safe_load(file.read_text())
    for name, knobs in config["space"].items():
        added = ["widening", "identity", "large", "band", "gate", "activation"]
        for knob in [*added, "width"] if name.startswith("reduction") else added:
            if name != "family":
                knobs.pop(knob, None)
    file.write_text(yaml.safe_dump(config))

    results = search(Pretend(), "space=inception", *now, "search.trials=5")
    assert len(results["trials"]) == 5
    assert yaml.safe_load(file.read_text())["space"] == config["space"]
    with pytest.raises(UserError, match="other settings"):
        search(Pretend(), "space=inception", *now, "space.stem.stride=2", "search.trials=5")


def test_an_opening_trial_has_whole_depths_even_for_stages_that_it_lacks():
    task, space = Task(64, 3, 10), SPACES["inception_mobile"].at_size(64)
    for _, point in Scratch(task).openings(space, [8e6, 4e6]).trials:
        assert {type(value) for knob, value in point.items() if knob.endswith(".depth")} == {int}
        assert space.untrimmed(point | {"stem.stride": 2, "stem.resolution": 1.0}, task)
