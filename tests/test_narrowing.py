"""Trainings that narrow their network."""

import copy
from dataclasses import replace

import pytest
import torch
from helpers import CPU, RECIPES, noise, settings_for
from torch.nn import functional
from trees import assert_near, images_for, lively, random_tree

from nas.data.augmentation import Augmentation
from nas.data.sources import load_dataset
from nas.network.fused import Fused
from nas.network.layouts import Layout
from nas.network.x86 import BatchInner
from nas.training.checkpoints import Checkpoint
from nas.training.initialization import adopt_statistics, initialized
from nas.training.job import Job
from nas.training.narrowing.importance import Importance
from nas.training.narrowing.schedule import Narrowing
from nas.training.step import PROGRESS
from nas.training.store import Store
from nas.training.trainer import Trainer
from nas.training.training import Training
from search_spaces import Conv, cost, reference
from search_spaces.channels import Channels

START = reference("inception_mobile", size=16, classes=3, width=1)
FLOPS = cost(START).flops


def job_for(narrowing, recipe="fast", steps=24):
    augmentation = Augmentation(True, 0.1)
    return Job(START, "", augmentation, RECIPES[recipe], 16 * steps, 0, narrowing=narrowing)


@pytest.fixture
def trainer_in(colours):
    dataset = load_dataset(settings_for(*colours).data, 64)[0]
    return lambda folder, seconds=1e9: Trainer(dataset, CPU, Store(folder), seconds)


@pytest.mark.parametrize("layout", [Layout(), BatchInner(groups=2)])
@pytest.mark.parametrize("seed", range(6))
def test_importance_is_the_fisher_information_of_real_gates(seed, layout):
    plain = lively(random_tree(seed)).double().train().requires_grad_()
    network, images, labels = copy.deepcopy(plain), images_for(plain, 4).double(), torch.arange(4)
    importance = Importance(network, 4)
    fused = Fused(network, layout, torch.float64, probes=importance.probes)
    fused.parameters.backward(functional.cross_entropy(fused(images)[0], labels))
    importance.count_step()

    channels, worth = Channels(plain.tree), importance.worth()
    gates = torch.ones(4, channels.count, dtype=torch.float64, requires_grad=True)
    blocks = {path: gates.new_ones(4, 1, 1, 1, requires_grad=True) for path in worth.blocks}
    for layer in channels.layers:
        if isinstance(layer.node, Conv):
            plain.get_submodule(layer.path).register_forward_pre_hook(
                lambda _, x, own=layer.inputs: (
                    (x[0].movedim((0, 1), (-2, -1)) * gates[:, own])
                    .movedim((-2, -1), (0, 1))
                    .contiguous()
                )
            )
    for path, gate in blocks.items():
        plain.get_submodule(path).body.register_forward_hook(lambda m, x, y, gate=gate: y * gate)
    functional.cross_entropy(plain(images), labels).backward()
    free = sorted(set(range(channels.count)) - channels.fixed)
    assert worth.channels[free] == pytest.approx(gates.grad.square().sum(0)[free].numpy(), abs=1e-9)
    assert worth.blocks == pytest.approx(
        {p: g.grad.square().sum().item() for p, g in blocks.items()}
    )


@pytest.mark.parametrize(("widths", "recipe"), [("learned", "fast"), ("even", "paper")])
def test_a_training_ends_within_its_budget_and_learns(trainer_in, tmp_path, widths, recipe):
    job = replace(job_for(Narrowing(widths, FLOPS // 3), recipe, steps=80), keep_weights=True)
    outcome, store = trainer_in(tmp_path).run(job), Store(tmp_path)
    assert outcome.val_accuracy > 0.8
    assert store.get(job) == outcome
    tree = store.trained_architecture(job, outcome)
    assert 0.95 <= cost(tree).flops / (FLOPS // 3) <= 1
    start, layers = Channels(START).sites, Channels(tree).layers
    for layer, origin in zip(layers, outcome.narrowed.origins, strict=True):
        assert type(layer.node) is type(start[origin].node)
        assert len(layer.outputs) <= len(start[origin].outputs)


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_optimizers_state_follows_each_weight(recipe):
    job = job_for(Narrowing("learned", FLOPS // 4), recipe)
    training = Training(job, initialized(START, "random"), noise(16, 3), torch.float32, None)
    while True:
        before = copy.deepcopy(training.step.state())
        if training.advance():
            break
    after = training.step.state()
    assert cost(training.network.tree).flops < FLOPS
    assert after.keys() == before.keys() > {PROGRESS, "weights"}

    def pairs(state, kind):
        weights = (state["weights"][name].flatten().tolist() for name in state[kind])
        moments = (moment.flatten().tolist() for moment in state[kind].values())
        return {
            pair for both in zip(weights, moments, strict=True) for pair in zip(*both, strict=True)
        }

    for kind in after.keys() - {PROGRESS}:
        assert pairs(after, kind) < pairs(before, kind)


@pytest.mark.parametrize("killed_at", [0.2, 0.7])
def test_a_killed_training_continues_to_the_same_result(trainer_in, tmp_path, killed_at):
    job = job_for(Narrowing("learned", FLOPS // 3), "finetune", steps=12)
    job = replace(job, recipe=replace(job.recipe, dropout=0.2, auxiliary="bn", freeze_norm=False))
    whole = trainer_in(tmp_path / "whole").run(job)

    def kill(share):
        if share > killed_at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trainer_in(tmp_path, seconds=0).run(job, kill)
    assert Checkpoint.read(Store(tmp_path).checkpoint(job)).stops_made > 0
    assert replace(trainer_in(tmp_path).run(job), seconds=0) == replace(whole, seconds=0)


def test_a_branch_leaves_at_its_budget_and_is_the_same_with_or_without_the_trunk(
    trainer_in, tmp_path
):
    job = job_for(Narrowing("learned", FLOPS // 4, exits=(FLOPS // 2, FLOPS * 3 // 4)), steps=12)
    trainer = trainer_in(tmp_path)
    trainer.run(job)
    for offshoot in job.offshoots:
        assert Store(tmp_path).checkpoint(offshoot).exists()
        outcome, alone = trainer.run(offshoot), trainer_in(tmp_path / "alone").run(offshoot)
        assert replace(outcome, seconds=0) == replace(alone, seconds=0)
        assert outcome.narrowed.images < job.images
        tree = Store(tmp_path).trained_architecture(offshoot, outcome)
        assert 0.95 <= cost(tree).flops / offshoot.narrowing.leave_at <= 1


@pytest.mark.parametrize("slowness", [1, 3])
def test_a_limit_on_latency_is_met_by_measurement_although_no_model_fits(slowness):
    """Also if the machine is this many times slower, from its third timing on."""

    def milliseconds(tree):
        flops, params = cost(tree)
        return 0.05 + (flops / FLOPS) ** 0.7 + (params / cost(START).params) ** 2

    def meter(trees):
        factor = next(factors, slowness)
        return [factor * milliseconds(tree) for tree in trees]

    factors, limit = iter([1, 1]), milliseconds(START) / 3
    job = job_for(Narrowing("learned", latency_ms=limit), steps=8)
    network = initialized(START, "random")
    training = Training(job, network, noise(16, 3), torch.float32, meter)
    while not training.is_done:
        training.advance()
    assert 0.95 <= milliseconds(training.network.tree) / limit <= 1


def test_divergence_before_the_budget_is_a_failure(trainer_in, tmp_path):
    job = job_for(Narrowing("learned", FLOPS // 3), "sgd").at_rate(1e30)
    assert trainer_in(tmp_path).run(job).failure == "the loss diverged"


@pytest.mark.parametrize("seed", range(5))
def test_adopting_statistics_keeps_the_function_and_makes_training_mode_agree(seed):
    network = lively(random_tree(seed)).double()
    images = 2 * images_for(network, 256).double() + 1
    expected = network(images)
    adopt_statistics(network, images)
    assert_near(network(images), expected, 1e-9)
    assert_near(network.train()(images), expected, 0.02)
