import subprocess
import sys

import pytest
import timm
import torch
from helpers import FAMILIES, architectures, randomize_norms
from hypothesis import given, settings
from torch.utils.flop_counter import FlopCounterMode

import nas
from search_spaces import Architecture, Concat, Conv, Head, Pool, Residual, Stage, cost, reference
from search_spaces.cost import Shape, input_shape, measure


@pytest.mark.parametrize(
    ("name", "flops", "params"),
    [("inception_v3", 5_713_216_096, 23_834_568), ("inception_v4", 12_253_974_624, 42_679_816)],
)
def test_published_counts(name, flops, params):
    assert cost(reference(name)) == (flops, params)


@pytest.mark.parametrize("name", FAMILIES)
def test_outputs_equal_timm(name):
    torch.manual_seed(0)
    oracle, ours = timm.create_model(name).eval(), nas.build(reference(name)).eval()
    for module in oracle.modules():
        if isinstance(module, torch.nn.Conv2d):  # keeps the signal alive through 100 layers
            torch.nn.init.kaiming_normal_(module.weight)
    randomize_norms(oracle)
    ours.load_state_dict(dict(zip(ours.state_dict(), oracle.state_dict().values(), strict=True)))
    images = torch.randn(2, 3, 299, 299)
    with torch.no_grad():
        features = oracle.forward_features(images)
        assert (features[0] - features[1]).abs().mean() > 0.01 * features.abs().mean()
        torch.testing.assert_close(ours.forward_features(images), features)
        torch.testing.assert_close(ours(images), oracle.forward_head(features))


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


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(
    ("size", "grids"),
    [(28, [7, 4, 2]), (32, [8, 4, 2]), (48, [12, 6, 3]), (64, [8, 4, 2]), (299, [35, 17, 8])],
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
