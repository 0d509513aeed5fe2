from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import CPU, RECIPES, architectures, noise, settings_for
from hypothesis import given, settings, strategies

import nas
from nas.data.sources import load_dataset
from nas.errors import UserError
from nas.network.layouts import BatchInner, Layout
from nas.training import choice, devices, muon
from nas.training.job import Job
from nas.training.recipe import Augmentation
from nas.training.step import Step
from nas.training.trainer import Trainer
from search_spaces import reference


@pytest.fixture(scope="module")
def colours(tmp_path_factory, write_classes):
    root = write_classes(tmp_path_factory.mktemp("colours"), count=60)
    return Trainer(load_dataset(settings_for(f"data.path={root}").data, 64)[0], CPU)


def colour_job(recipe=RECIPES["fast"], **changes):
    architecture = reference("inception_v3", size=16, classes=3, width=0.05)
    return replace(Job(architecture, "", Augmentation(True, 0.1), recipe, 640, seed=0), **changes)


@settings(max_examples=15)
@given(
    architectures(sizes=(8, 28, 32, 75)),
    strategies.sampled_from(list(RECIPES.values())),
    strategies.sampled_from([torch.float32, devices.training_dtype(CPU)]),
)
def test_a_step_runs_and_moves_every_convolution(architecture, recipe, dtype):
    network = nas.build(architecture)
    before = [parameter.detach().clone() for parameter in network.parameters()]
    job = Job(architecture, "", Augmentation(True, 0.1), recipe, 32, seed=0)
    step = Step(network, job, noise(architecture.size, architecture.channels), dtype)
    for _ in range(step.count):
        step()
    for old, new in zip(before, network.parameters(), strict=True):
        assert new.isfinite().all()
        assert new.ndim != 4 or not torch.equal(old, new)


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_recipe_learns(colours, recipe):
    outcome, _ = colours.run(colour_job(RECIPES[recipe], test=True))
    assert outcome.val_accuracy > 0.8
    assert outcome.test_accuracy > 0.8


def test_fp16_with_loss_scaling_follows_fp32():
    changes = []
    for dtype in (torch.float32, torch.float16):
        torch.manual_seed(0)
        job = colour_job(RECIPES["sgd"], images=16)
        network = nas.build(job.architecture)
        before = network.head.weight.detach().clone()
        Step(network, job, noise(16, 3, count=16), dtype)()
        changes.append(network.head.weight.detach() - before)
    assert (changes[0] - changes[1]).norm() < 0.3 * changes[0].norm()


def test_the_seed_decides_the_outcome(colours):
    losses = [colours.run(colour_job(images=64, seed=seed))[0].val_loss for seed in (1, 1, 2)]
    assert losses[0] == losses[1] != losses[2]


def test_the_test_split_is_only_run_on_request(colours):
    assert colours.run(colour_job(images=16))[0].test_hits == ""


def test_divergence_is_a_failure_and_not_a_score(colours):
    outcome, _ = colours.run(colour_job(replace(RECIPES["sgd"], learning_rate=1e30), images=64))
    assert outcome.failure == "the loss diverged"


def test_every_part_of_a_job_changes_its_key():
    job = colour_job()
    others = [
        replace(job, architecture=reference("inception_v4", size=16, classes=3)),
        replace(job, data="other"),
        replace(job, augmentation=Augmentation()),
        replace(job, recipe=replace(job.recipe, label_smoothing=0)),
        replace(job, images=1),
        replace(job, seed=1),
    ]
    assert len({job.key, *(other.key for other in others)}) == 7
    assert replace(job, keep_weights=True).key == job.key


def test_muon_equals_torchs():
    torch.manual_seed(0)
    shapes = [(8, 9), (24, 72), (32, 96), (48, 16), (40, 40)]
    matrices = [torch.randn(shape) for shape in shapes]
    flat = torch.cat([matrix.flatten() for matrix in matrices])
    start = flat.clone()
    options = {"momentum": 0.8, "weight_decay": 0.1}
    theirs = torch.optim.Muon(matrices, lr=0.1, ns_steps=muon.ITERATIONS, **options)
    ours = muon.Muon(flat, shapes, lr=torch.tensor(0.1), dtype=torch.float32, **options)
    for _ in range(3):
        for matrix in matrices:
            matrix.grad = torch.randn_like(matrix)
        flat.grad = torch.cat([matrix.grad.flatten() for matrix in matrices])
        theirs.step()
        ours.step()
    expected = torch.cat([matrix.flatten() for matrix in matrices])
    assert (flat - expected).norm() < 0.03 * (expected - start).norm()  # torch's is in bf16


def test_augmentation_equals_padding_cropping_and_mirroring():
    images = noise(12, 3)
    choices = images.draw(200, flip=True, shift=0.25, seed=0)
    assert set(choices[:, 1:3].flatten().tolist()) == set(range(-3, 4))
    assert choices[:, 0].bincount().tolist() == [20] * 10
    batch, labels = images.augmented(choices)
    for (index, down, right, mirrored), found, label in zip(choices, batch, labels, strict=True):
        padded = np.pad(images.pixels[index].numpy(), ((3, 3), (3, 3), (0, 0)), "edge")
        crop = padded[3 + down : 15 + down, 3 + right : 15 + right]
        np.testing.assert_allclose(found.permute(1, 2, 0), crop[:, ::-1] if mirrored else crop)
        assert label == images.labels[index]
    assert not images.draw(50, flip=False, shift=0, seed=0)[:, 1:].any()


@pytest.mark.parametrize(
    ("generation", "dtype"), [(6, torch.float32), (7, torch.float16), (9, torch.bfloat16)]
)
def test_precision_follows_the_gpu(monkeypatch, generation, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (generation, 0))
    assert devices.training_dtype(torch.device("cuda")) == dtype


def test_auto_prefers_cuda_then_a_working_mps(monkeypatch):
    recipe = RECIPES["fast"]
    assert choice.step_problem(CPU, recipe) is None
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(choice, "step_problem", lambda *_: "a training step fails there")
    assert choice.choose_device("auto", recipe) == "cpu"
    with pytest.raises(UserError, match="a training step fails"):
        choice.choose_device("mps", recipe)
    monkeypatch.setattr(choice, "step_problem", lambda *_: None)
    assert choice.choose_device("auto", recipe) == "mps"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert choice.choose_device("auto", recipe) == "cuda"
    with pytest.raises(UserError, match="sees 1 CUDA"):
        choice.choose_device("cuda:1", recipe)


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_device_probe_accepts_another_layout_and_catches_wrong_gradients(monkeypatch, recipe):
    def problem_with(layout):
        layouts = iter([BatchInner(groups=4), layout])
        monkeypatch.setattr("nas.training.step.training_layout", lambda *_: next(layouts))
        return choice.step_problem(CPU, RECIPES[recipe])

    class Shifting(Layout):
        def pool(self, x, node):
            x = x.clone()
            x.register_hook(lambda gradient: gradient.roll((1, 1), (2, 3)))
            return super().pool(x, node)

    assert problem_with(Layout(torch.contiguous_format)) is None
    assert "wrong gradients" in problem_with(Shifting())
