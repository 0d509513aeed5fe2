"""What a CUDA graph needs of the step, checked without a GPU, and the graph itself on one."""

from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
from helpers import RECIPES, SPACES, noise
from meta_device import meta_device
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import nas
from nas.data.augmentation import Augmentation
from nas.network.layouts import Layout
from nas.training import step as step_module
from nas.training.choice import step_problem
from nas.training.devices import training_dtype
from nas.training.graphs import EAGER_STEPS, GraphedStep
from nas.training.job import Job
from nas.training.step import Step
from search_spaces import Task, reference

ARCHITECTURE = SPACES["inception_v4"].architecture(
    {"stem.stride": 2, "stage_b.residual": True}, Task(16, 3, 2), width=0.06
)
MOBILE = reference("mixnet_s", size=16, classes=2, width=0.3)
CASES = [*((recipe, ARCHITECTURE) for recipe in RECIPES), ("finetune", MOBILE)]
CASE_NAMES = [*RECIPES, "mobile"]
EVERY_AUGMENTATION = Augmentation(True, 0.1, 0.5, vflip=True, rotate=10, jitter=0.2)


def start(recipe, device, dtype, steps=8, streams=False, tree=ARCHITECTURE):
    """The mobile network also counts its importance, as while it narrows."""
    torch.manual_seed(0)
    recipe = replace(RECIPES[recipe], dropout=0)  # graphs handle it, but not with the same numbers
    network = nas.build(tree).to(device)
    job = Job(tree, "", EVERY_AUGMENTATION, recipe, 16 * steps, seed=0)
    images = noise(16, 3, torch.device(device), 64, streams)
    return network, Step(network, job, images, dtype, will_narrow=tree is MOBILE)


def weights(network):
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


class Trace(TorchDispatchMode):
    """Each kernel with its tensors' shapes and its other arguments: all that a graph freezes."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.namespace == "aten":
            leaves = tree_leaves((args, kwargs))
            self.calls.append((str(operation), [getattr(x, "shape", x) for x in leaves]))
        return operation(*args, **(kwargs or {}))


@pytest.fixture
def gpu_layout(monkeypatch):
    monkeypatch.setattr(step_module, "training_layout", lambda *_: Layout())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize(("recipe", "tree"), CASES, ids=CASE_NAMES)
def test_every_step_is_the_same_kernels_and_reads_nothing_back(gpu_layout, recipe, tree, dtype):
    _, step = start(recipe, "cpu", dtype, tree=tree)
    step()
    traces = [Trace(), Trace()]
    for trace in traces:
        step.load()
        with trace:
            step.compute()
    assert traces[0].calls == traces[1].calls
    names = " ".join(name for name, _ in traces[0].calls)
    assert "convolution_backward" in names
    for forbidden in ("_local_scalar_dense", "nonzero", "lift_fresh", "rand"):
        assert forbidden not in names


@pytest.mark.parametrize("recipe", RECIPES)
def test_an_overflow_in_fp16_skips_the_step(gpu_layout, recipe):
    network, step = start(recipe, "cpu", torch.float16)
    before = weights(network)
    step._scaler = torch.amp.GradScaler("cpu", 2.0**40)
    step()
    assert torch.equal(weights(network), before)
    step._scaler = torch.amp.GradScaler("cpu", 2.0**10)
    step()
    assert weights(network).isfinite().all()
    assert not torch.equal(weights(network)[:1000], before[:1000])


@pytest.mark.parametrize("is_allowed", [True, False])
def test_a_step_is_captured_once_unless_graphs_have_failed(monkeypatch, is_allowed):
    monkeypatch.setattr(GraphedStep, "is_allowed", is_allowed)
    with meta_device() as gpu:
        graphed = GraphedStep(step := Mock())
        for _ in range(10):
            graphed()
    assert step.load.call_count == 10
    assert step.compute.call_count == (EAGER_STEPS + 1 if is_allowed else 10)
    assert [graph.replays for graph in gpu.graphs] == [10 - EAGER_STEPS] * is_allowed


def test_running_out_of_memory_is_no_failure_of_the_capture():
    step = Mock()
    step.compute.side_effect = [None] * EAGER_STEPS + [torch.OutOfMemoryError()]
    with meta_device(), pytest.raises(torch.OutOfMemoryError):
        graphed = GraphedStep(step)
        for _ in range(10):
            graphed()


needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@needs_cuda
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_step_on_cuda_equals_one_on_the_cpu(monkeypatch, recipe):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    assert step_problem(torch.device("cuda"), RECIPES[recipe]) is None


@needs_cuda
@pytest.mark.parametrize("precision", ["fp32", "fp16", "default"])
@pytest.mark.parametrize(("recipe", "tree"), CASES, ids=CASE_NAMES)
def test_the_graph_trains_like_the_eager_step(monkeypatch, recipe, tree, precision):
    monkeypatch.setattr("nas.data.batches._MOST_STEPS_PER_LOAD", 5)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    default = training_dtype(torch.device("cuda"))
    dtype = {"fp32": torch.float32, "fp16": torch.float16, "default": default}[precision]
    changes = []
    for wrap in (lambda step: step, lambda step: step, GraphedStep):
        network, step = start(recipe, "cuda", dtype, 12, streams=wrap is GraphedStep, tree=tree)
        before, step = weights(network), wrap(step)
        for _ in range(12):
            step()
        changes.append(weights(network) - before)
    assert step.graph is not None
    eager, again, graphed = changes
    assert (graphed - eager).norm() <= 2 * (again - eager).norm() + 1e-3 * eager.norm()
