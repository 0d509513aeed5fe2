from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
from helpers import CPU, RECIPES, architectures, noise, settings_for
from hypothesis import given, settings, strategies
from safetensors.torch import load_file
from sklearn import metrics
from timm.optim import RMSpropTF

import nas
from nas import machine
from nas.data.augmentation import Augmentation
from nas.data.sources import load_dataset
from nas.errors import UserError
from nas.network.layouts import Layout
from nas.network.x86 import BatchInner
from nas.training import choice, devices, muon
from nas.training.initialization import initialized
from nas.training.job import Job
from nas.training.loss import Loss
from nas.training.optimizers import RMSProp
from nas.training.rates import rate_schedule
from nas.training.scoring import Scores
from nas.training.step import Step
from nas.training.store import Store
from nas.training.trainer import Trainer
from search_spaces import reference


@pytest.fixture
def trainer(colours, tmp_path):
    return Trainer(load_dataset(settings_for(*colours).data, 64)[0], CPU, Store(tmp_path), 1e9)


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
    network = initialized(architecture, "random")
    before = [parameter.detach().clone() for parameter in network.parameters()]
    job = Job(architecture, "", Augmentation(True, 0.1), recipe, 32, seed=0)
    step = Step(network, job, noise(architecture.size, architecture.channels), dtype)
    for _ in range(step.count):
        step()
    for old, new in zip(before, network.parameters(), strict=True):
        assert new.isfinite().all()
        assert new.ndim != 4 or not torch.equal(old, new)


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_recipe_learns(trainer, recipe):
    from_scratch = replace(RECIPES[recipe], freeze_norm=False)  # there is nothing to freeze
    outcome = trainer.run(colour_job(from_scratch, test=True, images=1280))
    assert outcome.curve[-1] < outcome.curve[0]
    assert outcome.val_accuracy > 0.8
    assert outcome.test_accuracy > 0.8


def test_fp16_with_loss_scaling_follows_fp32(monkeypatch):
    monkeypatch.setattr("nas.training.step.training_layout", lambda *_: Layout())  # as on a GPU
    changes = []
    for dtype in (torch.float32, torch.float16):
        torch.manual_seed(0)
        job = colour_job(RECIPES["sgd"], images=16)
        network = nas.build(job.architecture)
        before = network.head.weight.detach().clone()
        Step(network, job, noise(16, 3, count=16), dtype)()
        changes.append(network.head.weight.detach() - before)
    assert (changes[0] - changes[1]).norm() < 0.3 * changes[0].norm()


def test_the_seed_decides_the_outcome(trainer):
    losses = [trainer.run(colour_job(images=64, seed=seed)).val_loss for seed in (1, 1, 2)]
    assert losses[0] == losses[1] != losses[2]


def test_the_test_split_is_only_run_on_request(trainer):
    assert trainer.run(colour_job(images=16)).test_hits == ""


def test_divergence_is_a_failure_and_not_a_score(trainer):
    outcome = trainer.run(colour_job(replace(RECIPES["sgd"], learning_rate=1e30), images=64))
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
        replace(job, balanced=True),
        replace(job, recipe=replace(job.recipe, dropout=0.1)),
        replace(job, augmentation=replace(job.augmentation, crop=0.5)),
    ]
    assert len({job.key, *(other.key for other in others)}) == 10
    assert all(Job.from_dict(other.to_dict()) == other for other in others)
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


def test_rmsprop_equals_timms():
    torch.manual_seed(0)
    ours = torch.randn(50)
    theirs = ours.clone()
    optimizers = [
        RMSProp([{"params": [ours], "weight_decay": 0.01}], torch.tensor(0.045), 0.9),
        RMSpropTF([theirs], 0.045, alpha=0.9, eps=1.0, weight_decay=0.01, momentum=0.9),
    ]
    for _ in range(5):
        ours.grad = theirs.grad = 3 * torch.randn(50)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs)


def test_the_papers_rate_falls_by_6_percent_every_two_epochs():
    rates = rate_schedule(colour_job(RECIPES["paper"], images=50 * 16), epoch=10 * 16)
    assert rates.tolist() == pytest.approx([1] * 20 + [0.94] * 20 + [0.94**2] * 10)


def test_smoothing_toward_the_classes_is_cross_entropy_with_mixed_targets():
    torch.manual_seed(0)
    shares, labels = torch.tensor([0.7, 0.2, 0.1]), torch.tensor([0, 1, 2, 0])
    logits = list(torch.randn(2, 4, 3))
    targets = 0.9 * torch.eye(3)[labels] + 0.1 * shares
    main, auxiliary = (torch.nn.functional.cross_entropy(each, targets) for each in logits)
    found = Loss(colour_job(RECIPES["paper"]), shares)(logits, labels)
    torch.testing.assert_close(found, (main + 0.4 * auxiliary, main))


def test_a_balanced_training_learns_nothing_from_class_sizes_alone():
    shares, labels = torch.tensor([0.9, 0.1]), torch.tensor([0] * 9 + [1])
    logits = torch.zeros(2, requires_grad=True)
    Loss(colour_job(balanced=True), shares)([logits.expand(10, 2)], labels)[0].backward()
    assert logits.grad.abs().max() < 1e-6


def test_scores_equal_scikit_learns():
    generator = torch.Generator().manual_seed(0)
    labels = (torch.rand(300, generator=generator) ** 2 * 12).long()
    logits = torch.randn(300, 12, generator=generator) + torch.eye(12)[labels]
    plain, balanced = Scores(logits, labels, False), Scores(logits, labels, True)
    assert plain.accuracy == metrics.accuracy_score(labels, logits.argmax(1))
    assert plain.top5 == pytest.approx(metrics.top_k_accuracy_score(labels, logits, k=5))
    assert balanced.accuracy == pytest.approx(
        metrics.balanced_accuracy_score(labels, logits.argmax(1))
    )


@pytest.mark.parametrize(
    "change", [{"dropout": 0.5}, {"auxiliary": "plain"}, {"auxiliary": "bn", "auxiliary_heads": 2}]
)
def test_training_ideas_change_the_weights_and_leave_no_trace_in_them(trainer, tmp_path, change):
    jobs = [
        colour_job(replace(RECIPES["fast"], **c), images=64, keep_weights=True)
        for c in ({}, change)
    ]
    assert trainer.run(jobs[0]).val_loss != trainer.run(jobs[1]).val_loss
    weights = load_file(Store(tmp_path).weights(jobs[1]))
    assert weights.keys() == nas.build(jobs[1].architecture).state_dict().keys()


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_training_goes_on_from_its_checkpoint_as_if_never_stopped(trainer, tmp_path, recipe):
    job, shares = colour_job(RECIPES[recipe], images=128), []
    whole = trainer.run(job)
    trainer._checkpoint_seconds = 0
    with pytest.raises(KeyboardInterrupt):
        trainer.run(job, Mock(side_effect=[None] * 5 + [KeyboardInterrupt]))
    resumed = trainer.run(job, shares.append)
    assert shares[0] == 6 / 8
    assert replace(resumed, seconds=0) == replace(whole, seconds=0)
    assert not Store(tmp_path).checkpoint(job).exists()


def test_workers_spread_over_every_gpu_and_share_those_with_room(monkeypatch):
    sizes = {"cuda:0": 80e9, "cuda:1": 8e9}
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda d: Mock(total_memory=sizes[d]))
    monkeypatch.setattr(devices, "cpu_cores", lambda: 16)
    monkeypatch.setattr(devices, "memory_bytes", lambda: 64e9)
    assert devices.worker_devices("cuda", 32, 128) == ["cuda:0", "cuda:1", "cuda:0", "cuda:0"]
    assert devices.worker_devices("cuda", 299, 128) == ["cuda:0", "cuda:1"]
    assert devices.worker_devices("cuda", 299, 128, 3) == ["cuda:0", "cuda:1", "cuda:0"]
    assert devices.worker_devices("cuda:1", 32, 128) == ["cuda:1"]
    assert [len(devices.worker_devices("cpu", size, 128)) for size in (32, 299)] == [16, 4]


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/docker/x", "memory/memory.limit_in_bytes")],
)
def test_a_containers_memory_limit_bounds_the_workers(tmp_path, monkeypatch, membership, file):
    for name, text in {
        "own": membership,
        file: "3100000000\n",
        "job/step/memory.max": "max",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "own")
    monkeypatch.setattr(devices, "cpu_cores", lambda: 16)
    assert devices.worker_devices("cpu", 32, 128) == ["cpu", "cpu"]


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
    monkeypatch.setattr(choice, "failure_in_a_new_process", lambda *_: None)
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
