"""Whole trainings on the stand-in for a GPU, captured and replayed as graphs."""

import gc
import weakref
from dataclasses import replace

import pytest
import torch
from helpers import CPU, FAMILIES, RECIPES, noise, settings_for
from hypothesis import given, settings, strategies
from meta_device import META, meta_device
from safetensors.torch import load_file

import nas
from nas.data.augmentation import Augmentation
from nas.data.sources import load_dataset
from nas.files import write_whole
from nas.network.layouts import Layout
from nas.training import graphs, muon
from nas.training.faults import CaptureError
from nas.training.graphs import GraphedStep
from nas.training.initialization import initialized
from nas.training.job import IMAGENET, Job
from nas.training.loss import Loss
from nas.training.narrowing.schedule import Narrowing
from nas.training.stacks import GatheredStacks
from nas.training.step import Step
from nas.training.store import Store
from nas.training.trainer import Trainer, _weights
from search_spaces import Budget, Task, cost, reference
from search_spaces.assembly import fit_knobs, knobs_of

EVERY_AUGMENTATION = Augmentation(True, 0.1, 0.5, vflip=True, rotate=10, jitter=0.2)


def small(family):
    """One module in each stage."""
    knobs = knobs_of(FAMILIES[family], 16)
    shallow = {part: {"depth": 1} for part, own in knobs.items() if hasattr(own, "depth")}
    return reference(family, size=16, classes=3, width=0.1, knobs=shallow)


def job_for(architecture, recipe="fast", steps=3, **changes):
    recipe = replace(RECIPES[recipe], batch_size=8)
    return Job(architecture, "", Augmentation(True, 0.1), recipe, 8 * steps, 0, **changes)


@pytest.fixture(scope="module")
def dataset(colours):
    return load_dataset(settings_for(*colours).data, 64)[0]


@pytest.fixture
def train(dataset, tmp_path, monkeypatch):
    """Trains a job as on a GPU, or eagerly on the CPU. Gives its outcome, weights and graphs."""

    class Replayed(Step):
        def __call__(self):
            self.graphed = getattr(self, "graphed", None) or GraphedStep(self)
            self.graphed()

    def run(job, device=META, **options):
        store, job = Store(tmp_path), replace(job, keep_weights=True)
        with meta_device() as gpu, monkeypatch.context() as patch:
            patch.setattr("nas.training.training.Step", Replayed if device == META else Step)
            outcome = Trainer(dataset, device, store, 0 if options else 600).run(job, **options)
        assert not outcome.failure
        return outcome, load_file(store.weights(job)), gpu.graphs

    monkeypatch.setattr(graphs, "EAGER_STEPS", 1)
    monkeypatch.setattr("nas.training.step.training_layout", lambda *_: Layout())
    monkeypatch.setattr("nas.training.trainer.training_dtype", lambda _: torch.float32)
    return run


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_trains_narrows_and_is_scored_as_a_graph(train, family):
    start = small(family)
    flops = round(0.8 * cost(start).flops)
    job = job_for(start, steps=4, narrowing=Narrowing("learned", flops), test=True)
    outcome, _, captured = train(job)
    assert outcome.narrowed.fingerprint != start.fingerprint
    assert outcome.test_hits
    assert sum(graph.replays for graph in captured) >= 1


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_recipe_trains_in_a_graph_as_it_does_eagerly_on_the_cpu(train, recipe):
    job = job_for(small("inception_v3"), recipe, balanced=recipe == "sgd")
    job = replace(job, augmentation=replace(EVERY_AUGMENTATION, crop=1))  # a CPU rounds its crops
    job = replace(job, recipe=replace(job.recipe, dropout=0, start="linear"))
    (expected, wanted, _), (found, weights, (graph,)) = train(job, CPU), train(job)
    assert graph.replays == 2
    assert found.curve == pytest.approx(expected.curve, abs=1e-3)
    torch.testing.assert_close(weights, wanted, atol=2e-3, rtol=0)


def test_an_inherited_network_counts_importance_in_a_graph_and_goes_on_from_a_checkpoint(
    train, tmp_path, monkeypatch
):
    start = replace(small("mobilenetv3_small"), parent="mobilenetv3_small")
    narrowing = Narrowing("learned", round(0.8 * cost(start).flops))
    job = job_for(start, "finetune", steps=6, init=IMAGENET, narrowing=narrowing)
    job = replace(job, augmentation=EVERY_AUGMENTATION)
    write_whole(Store(tmp_path).start(job), _weights(initialized(start, "random")))
    for name in ("FIRST_STOP", "LAST_STOP"):  # one stop, after three steps
        monkeypatch.setattr(f"nas.training.narrowing.schedule.{name}", 0.5)
    monkeypatch.setattr("nas.training.narrowing.schedule._MOST_STOPS", 1)
    monkeypatch.setattr("nas.training.trainer.room_for_images", lambda _: 0)  # so they stream

    def stop_late(share):
        if share > 0.8:
            raise KeyboardInterrupt

    whole, expected, captured = train(job)
    assert [graph.replays for graph in captured] == [2, 2]
    assert "index_add_" in captured[0].kernels()
    with pytest.raises(KeyboardInterrupt):
        train(job, pulse=stop_late)
    shares = []
    resumed, weights, _ = train(job, pulse=shares.append)
    assert shares[0] == 5 / 6
    assert resumed.narrowed == whole.narrowed
    torch.testing.assert_close(weights, expected)


FAULTS = {
    "_local_scalar_dense is not permitted": lambda loss, _: loss / max(1, loss.item()),
    "_to_copy is not permitted": lambda loss, _: loss * torch.tensor([1.0], device=loss.device)[0],
    "index is not permitted": lambda loss, labels: loss + 0 * labels[labels > 0].sum(),
    "mul has tensors on two devices": lambda loss, _: (loss * torch.ones(1)).sum(),
}


@pytest.mark.parametrize("complaint", FAULTS)
def test_a_planted_fault_is_found(train, monkeypatch, complaint):
    def faulty(self, logits, labels, sound=Loss.__call__):
        loss, main = sound(self, logits, labels)
        return FAULTS[complaint](loss, labels), main

    monkeypatch.setattr(Loss, "__call__", faulty)
    kind = CaptureError if "permitted" in complaint else RuntimeError
    with pytest.raises(kind, match=complaint):
        train(job_for(small("inception_v1")))


def test_a_number_that_the_graph_has_frozen_is_found(train, monkeypatch):
    def faulty(self, sound=Step.compute):
        self._loss._if_right.fill_(1 / self.taken)
        sound(self)

    monkeypatch.setattr(Step, "compute", faulty)
    job = job_for(small("inception_v1"))
    eager, graphed = (train(job, device)[0].curve for device in (CPU, META))
    assert graphed[:2] == pytest.approx(eager[:2], abs=1e-3)
    assert graphed[2] != pytest.approx(eager[2], abs=0.01)


def test_a_finished_job_is_freed_without_the_garbage_collector(dataset, tmp_path, monkeypatch):
    buffers = []

    def watched(self, *arguments, make=Step.__init__, **options):
        make(self, *arguments, **options)
        flat = self._fused.parameters
        buffers.extend(map(weakref.ref, (self, self._fused, flat.filters, flat.others)))

    monkeypatch.setattr(Step, "__init__", watched)
    trainer = Trainer(dataset, CPU, Store(tmp_path), 600)
    trainer.run(job_for(small("inception_v1")))  # torch's lazy imports keep their callers' frames
    buffers.clear()
    gc.disable()
    try:
        for family, recipe in ("inception_v3", "paper"), ("inception_next_atto", "fast"):
            start = small(family)
            narrowing = Narrowing("learned", round(0.8 * cost(start).flops))
            trainer.run(job_for(start, recipe, narrowing=narrowing))
        assert len(buffers) >= 16
        assert [type(buffer()) for buffer in buffers if buffer() is not None] == []
    finally:
        gc.enable()


@settings(max_examples=15)
@given(
    strategies.lists(strategies.tuples(*[strategies.integers(1, 400)] * 2), min_size=1, max_size=8)
)
def test_muon_takes_the_same_step_with_a_gpus_stacks(shapes):
    gradient = torch.randn(sum(r * c for r, c in shapes), generator=torch.manual_seed(0))
    steps = []
    with pytest.MonkeyPatch.context() as patch:
        for stacking in (muon.CopiedStacks, GatheredStacks):
            patch.setattr(muon, "CopiedStacks", stacking)
            flat = torch.zeros_like(gradient)
            flat.grad, options = gradient, {"momentum": 0.5, "weight_decay": 0, "dtype": flat.dtype}
            muon.Muon(flat, shapes, lr=torch.tensor(1.0), **options).step()
            steps.append(flat)
    torch.testing.assert_close(*steps, atol=1e-4, rtol=1e-3)


def fitted(family):
    """As CIFAR-10's default budget has it."""
    return fit_knobs(knobs_of(FAMILIES[family], 32), Task(32, 3, 10), Budget(10_000_000))


def kernels(architecture, dtype=torch.bfloat16):
    """Those of one step of the default recipe, with CIFAR-10's augmentation."""
    job = replace(job_for(architecture), augmentation=Augmentation(True, 0.0625))
    with meta_device(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(graphs, "EAGER_STEPS", 1)
        step = GraphedStep(Step(nas.build(architecture).to(META), job, noise(32, 3, META), dtype))
        step()
        step()
    return step.graph.kernels()


def test_a_step_of_the_default_network_launches_under_700_kernels():
    counts = kernels(fitted("inception_v3"))
    assert counts["convolution"] == 66
    assert counts.total() < 700


def test_loss_scaling_is_captured():
    assert (
        kernels(replace(small("inception_v1"), size=32), torch.float16)["_amp_update_scale_"] == 1
    )
