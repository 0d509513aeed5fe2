import subprocess
import sys

import pytest
import timm
import torch
import torchvision
from helpers import DENSE, architectures, randomize_norms
from hypothesis import given, settings
from pytorchcv.model_provider import get_model
from torch.utils.flop_counter import FlopCounterMode

import nas
from search_spaces import Architecture, Concat, Conv, Head, Pool, Residual, Stage, cost, reference
from search_spaces.auxiliary import auxiliary_heads
from search_spaces.cost import input_shape
from search_spaces.nodes import Shape, measure
from search_spaces.rewriting import at_width


@pytest.mark.parametrize(
    ("name", "flops", "params"),
    [
        ("inception_v1", 1_498_376_192, 6_624_904),
        ("inception_v2", 2_032_600_064, 11_285_224),
        ("inception_v3", 5_713_216_096, 23_834_568),
        ("inception_v4", 12_253_974_624, 42_679_816),
        ("inception_resnet_v1", 6_308_597_856, 24_357_096),
        ("inception_resnet_v2", 13_155_794_016, 55_843_464),
    ],
)
def test_published_counts(name, flops, params):
    assert cost(reference(name)) == (flops, params)


def test_the_papers_googlenet_is_one_knob_away():
    paper = reference("inception_v1", knobs={"stages": {"factorization": "5x5"}})
    assert cost(paper) == (1_582_671_872, 7_005_832)


def oracle_of(name):
    """The model, and its last layer before the global pooling."""
    if name == "inception_v1":
        model = torchvision.models.googlenet(aux_logits=False, init_weights=False)
        return model, model.inception5b
    if name == "inception_v2":
        model = get_model("bninception")
        return model, model.features[-2]
    if name == "inception_resnet_v1":
        model = get_model("inceptionresnetv1")
        model.output = torch.nn.Linear(1792, 1000)  # in place of the head for faces
        return model, model.features[-2]
    model = timm.create_model(name)
    return model, model.global_pool


@pytest.mark.parametrize("name", DENSE)
def test_outputs_equal_the_oracles(name):
    torch.manual_seed(0)
    (oracle, last), ours = oracle_of(name), nas.build(reference(name)).eval()
    for module in oracle.eval().modules():
        if isinstance(module, torch.nn.Conv2d):  # keeps the signal alive through 100 layers
            torch.nn.init.kaiming_normal_(module.weight)
    randomize_norms(oracle)
    weights = {key: value.clone() for key, value in oracle.state_dict().items()}
    for key in list(weights):
        if key.endswith(".conv.bias") and (mean := key[:-9] + "bn.running_mean") in weights:
            weights[mean] -= weights.pop(key)
    ours.load_state_dict(dict(zip(ours.state_dict(), weights.values(), strict=True)))

    seen = []
    last.register_forward_hook(lambda _, x, y: seen.append(y if y.ndim == 4 else x[0]))
    images = torch.randn(2, *input_shape(ours.architecture))
    with torch.no_grad():
        logits, (features,) = oracle(images), seen
        assert (features[0] - features[1]).abs().mean() > 0.01 * features.abs().mean()
        found = ours.forward_features(images)
        for mine, theirs in ((found, features), (ours.forward_head(found), logits)):
            assert (mine - theirs).abs().max() <= 1e-5 * theirs.abs().max()


def test_the_auxiliary_head_is_timms():
    torch.manual_seed(0)
    architecture = reference("inception_v3")
    ((index, head),) = auxiliary_heads(architecture, 1, norm=True).items()
    assert architecture.blocks[index + 1] == architecture.stages[-2].blocks[0]
    assert cost(architecture).params + cost(head).params == 27_161_264
    oracle, ours = (
        timm.create_model("inception_v3", aux_logits=True).AuxLogits,
        nas.build(head),
    )
    ours.load_state_dict(dict(zip(ours.state_dict(), oracle.state_dict().values(), strict=True)))
    features = torch.randn(2, 768, 17, 17)
    torch.testing.assert_close(ours.eval()(features), oracle.eval()(features))


def five(channels):
    return Conv(channels, (5, 5))


@pytest.mark.parametrize(
    ("chain", "shape", "flops"),
    [
        (
            (Concat(((Conv(32),), (Conv(64, (3, 3)),), (five(32),), (Pool("max"),))),),
            Shape(128, 32, 32),
            184_549_376,
        ),
        ((five(32),), Shape(128, 32, 32), 104_857_600),
        ((Conv(16), five(32)), Shape(128, 32, 32), 15_204_352),
        ((five(32),), Shape(192, 28, 28), 120_422_400),
        ((Conv(16), five(32)), Shape(192, 28, 28), 12_443_648),
    ],
)
def test_worked_examples(chain, shape, flops):
    assert measure(chain, shape).flops == flops


@settings(max_examples=30)
@given(architectures(sizes=(8, 28, 33, 74, 75, 107, 299), widths=(0.02, 0.3, 1)))
def test_cost_equals_torchs_count(architecture):
    with torch.device("meta"):
        model = nas.build(architecture).eval()
        with FlopCounterMode(display=False) as counter:
            logits = model(torch.empty(1, *input_shape(architecture)))
    assert logits.shape == (1, architecture.head.classes)
    params = sum(parameter.numel() for parameter in model.parameters())
    assert cost(architecture) == (counter.get_total_flops() // 2, params)


@settings(max_examples=20)
@given(architectures())
def test_json_round_trip(architecture):
    again = Architecture.from_json(architecture.to_json())
    assert again == architecture
    assert again.fingerprint == architecture.fingerprint


def test_fingerprints_are_stable_across_releases():
    assert reference("inception_v3").fingerprint == "8a04a1f79e49ba37"
    assert reference("inception_v4").fingerprint == "a2711684424886bd"


@pytest.mark.parametrize("name", DENSE)
def test_every_size_from_8_to_320_gives_a_network(name):
    assert all(cost(reference(name, size=size, width=0.05)).flops for size in range(8, 321, 3))


@pytest.mark.parametrize("name", DENSE)
def test_a_stored_tree_widens_as_its_family_does(name):
    assert at_width(reference(name), 0.5) == reference(name, width=0.5)


@pytest.mark.parametrize("name", DENSE)
@pytest.mark.parametrize(
    ("size", "grids"),
    [(28, [7, 4, 2]), (32, [8, 4, 2]), (48, [12, 6, 3]), (64, [8, 4, 2])],
)
def test_small_images_keep_every_block_and_lose_stem_strides(name, size, grids):
    architecture = reference(name, size=size)
    shape, seen = input_shape(architecture), []
    for stage, published in zip(architecture.stages, reference(name).stages, strict=True):
        shape = measure(stage.blocks, shape).shape
        if stage.name.startswith("stage"):
            assert stage.blocks == published.blocks
            seen.append(shape.height)
    assert seen == grids
    assert cost(architecture).params == cost(reference(name)).params


@pytest.mark.parametrize(
    ("block", "message"),
    [
        (Concat(((Conv(8),), (Conv(8, stride=2),))), "different grids"),
        (Residual((Conv(8),), 0.1), "residual body"),
        (Conv(8, (9, 9), padded=False), "does not fit"),
    ],
)
def test_impossible_trees_are_refused(block, message):
    with pytest.raises(ValueError, match=message):
        cost(Architecture(8, 3, (Stage("only", (block,)),), Head(2)))


def test_importing_does_not_load_torch():
    code = "import sys, nas, search_spaces; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
