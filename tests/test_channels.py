"""A narrowed tree against the whole one with masks, and its price against its counted cost."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies
from trees import assert_near, images_for, lively, random_tree

import nas
from nas.starts.limits import narrowest
from nas.training.narrowing.choosing import Chooser
from nas.training.narrowing.importance import Worth
from nas.training.narrowing.prices import COUNTED
from nas.training.narrowing.weights import carried_over
from search_spaces import Conv, cost, reference
from search_spaces.channels import HEAD, Channels

SEEDS = strategies.integers(0, 10**6)
PUBLISHED = [
    "inception_v3",
    "inception_v4",
    "inception_resnet_v2",
    "mobilenetv3_large",
    "mixnet_s",
    "inception_next_atto",
]


def random_worth(channels, seed):
    generator = np.random.default_rng(seed)
    blocks = [limb.path for limb in channels.limbs if limb.outputs is None]
    worth = Worth(
        generator.lognormal(0, 2, channels.count),
        {path: generator.lognormal(3, 3) for path in blocks},
    )
    for limb in channels.limbs[-1:]:
        worth.channels[limb.channels] = worth.blocks[limb.path] = 0
    return worth


def mask(model, channels, removal):
    """Zero what is removed, where it is read."""
    for layer in channels.layers:
        module = model.get_submodule(layer.path)
        if isinstance(layer.node, Conv):
            weight = module.weight if layer.path == HEAD else module.conv.weight
            weight[:, [channel in removal.channels for channel in layer.inputs]] = 0
    for limb in channels.limbs:
        if limb.path in removal.limbs and limb.outputs is None:
            model.get_submodule(limb.path).body.register_forward_hook(lambda m, x, y: 0 * y)


def check_narrowing(tree, seed, share):
    channels = Channels(tree)
    chooser = Chooser(channels, random_worth(channels, seed), COUNTED)
    limit = max(share * cost(tree).flops, cost(narrowest(tree)).flops)
    removal = chooser.within({"flops": limit}, fill=True)
    narrowed, origins = channels.without(removal)
    assert cost(narrowed).flops <= limit

    whole, small = lively(tree).double(), nas.build(narrowed).double().eval()
    small.load_state_dict(carried_over(whole.state_dict(), Channels(narrowed).layers, origins))
    mask(whole, channels, removal)
    images = images_for(whole, 2).double()
    assert_near(small(images), whole(images), 1e-9)
    return cost(narrowed).flops / limit, removal


@settings(max_examples=150)
@given(SEEDS, strategies.sampled_from([0.1, 0.5, 0.8]))
def test_any_narrowed_tree_equals_the_masked_one(seed, share):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nas.training.narrowing.choosing.FEWEST_CHANNELS", 1 + seed % 8)
        check_narrowing(random_tree(seed), seed, share)


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_networks_lose_channels_and_limbs_and_fill_their_budget(name):
    used, removal = check_narrowing(reference(name, size=75, classes=3, width=0.3), 0, 0.3)
    assert used >= 0.95
    assert removal.channels and removal.limbs


def test_a_residual_stream_and_a_gate_are_tied():
    channels = Channels(reference("mobilenetv3_large", size=64))
    first, second = (channels.sites[f"stages.stage_c.{i}"] for i in range(2))
    assert first.inputs == channels.sites[f"{first.path}.body.3"].outputs == second.outputs
    widening, excitation = (channels.sites[f"{first.path}.body.{at}"] for at in ("0", "2.body.2"))
    assert widening.outputs == excitation.outputs
    assert set(widening.outputs).isdisjoint(first.inputs)


@settings(max_examples=10)
@given(SEEDS, strategies.floats(0.2, 0.9), strategies.floats(0.1, 0.9), strategies.booleans())
def test_no_budget_is_exceeded_and_the_one_that_binds_is_used_up(seed, flops, params, evenly):
    tree = reference("mobilenetv3_small", size=96, classes=10)
    channels = Channels(tree)
    limits = {"flops": flops * cost(tree).flops, "params": params * cost(tree).params}
    chooser = Chooser(channels, random_worth(channels, seed), COUNTED, channels if evenly else None)
    found = cost(channels.without(chooser.within(limits, fill=True))[0])
    assert 0.95 <= max(found.flops / limits["flops"], found.params / limits["params"]) <= 1


def test_even_narrowing_keeps_one_share_of_every_layer_and_its_best_channels():
    tree = reference("inception_v3", size=75, classes=3)
    channels = Channels(tree)
    worth = random_worth(channels, 0)._replace(
        channels=np.random.default_rng(0).random(channels.count)
    )
    chooser = Chooser(channels, worth, COUNTED, evenly_from=channels)
    removal = chooser.within({"flops": cost(tree).flops / 4}, fill=True)
    assert not removal.limbs
    for group in (group for group in channels.groups if group[0] not in channels.fixed):
        gone = torch.tensor([channel in removal.channels for channel in group])
        assert abs(gone.sum() - 0.51 * len(group)) <= 8 + 0.03 * len(group)
        assert worth.channels[group][gone].max() < worth.channels[group][~gone].min()
