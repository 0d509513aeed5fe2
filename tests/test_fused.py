"""The training form of a network against the plain module."""

import copy
import itertools
import os
import subprocess
import sys

import pytest
import torch
from helpers import PROJECT, architectures, randomize_norms
from hypothesis import given, settings, strategies
from torch.nn import functional
from trees import random_tree

import nas
from nas.network.flat import FlatParameters
from nas.network.fused import Fused
from nas.network.layouts import Layout
from nas.network.timm_models import timm_model
from nas.network.unfused import Unfused
from nas.network.x86 import BatchInner, Compiled
from nas.training.devices import training_dtype
from search_spaces import Architecture, Conv, Head, Pool, Stage, Task, reference
from search_spaces.auxiliary import auxiliary_heads
from search_spaces.cost import image_shape, input_shape

LAYOUTS = [
    Layout(),
    BatchInner(groups=2),
    BatchInner(groups=3),
    Layout(torch.contiguous_format),
    Compiled(),
]


def check_equal(architecture, layout, momentum=0.1):
    torch.manual_seed(0)
    plain = nas.build(architecture).double().train(momentum > 0)
    randomize_norms(plain)
    shared = copy.deepcopy(plain)
    fused = Fused(shared, layout, torch.float64, momentum=momentum)
    images = torch.randn(6, *image_shape(architecture), dtype=torch.float64)
    labels = torch.arange(6) % 2

    expected, (logits,) = plain(images), fused(images)
    torch.testing.assert_close(logits, expected)
    functional.cross_entropy(expected, labels).backward()
    fused.parameters.backward(functional.cross_entropy(logits, labels))

    # A step of gradient descent shows the gradients, and that the module sees every update.
    torch.optim.SGD(plain.parameters(), 1).step()
    torch.optim.SGD([fused.parameters.filters, fused.parameters.others], 1).step()
    for name, value in plain.state_dict().items():
        if value.is_floating_point():
            torch.testing.assert_close(shared.state_dict()[name], value, rtol=1e-6, atol=1e-6)


@settings(max_examples=25)
@given(architectures(), strategies.sampled_from(LAYOUTS))
def test_outputs_gradients_and_statistics_are_exact(architecture, layout):
    check_equal(architecture, layout)


@settings(max_examples=60)
@given(strategies.integers(0, 10**6).map(random_tree), strategies.sampled_from(LAYOUTS))
def test_any_tree_is_exact(architecture, layout):
    check_equal(architecture, layout)


@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize(
    ("name", "size"),
    [("inception_v1", 75), ("inception_v2", 96), ("inception_v3", 75), ("inception_v4", 91)],
)
def test_unpadded_networks_are_exact(name, size, layout):
    check_equal(reference(name, size=size, classes=2, width=0.05), layout)


@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize(("size", "norm"), [(16, True), (107, False)])
def test_auxiliary_heads_read_the_trunk_and_send_their_gradients_into_it(size, norm, layout):
    torch.manual_seed(0)
    architecture = reference("inception_v1", size=size, classes=2, width=0.05)
    trunk = nas.build(architecture).double()
    heads = {i: nas.build(h).double() for i, h in auxiliary_heads(architecture, 2, norm).items()}
    shared, shared_heads = copy.deepcopy((trunk, heads))
    fused = Fused(shared, layout, torch.float64, auxiliary=shared_heads)
    x = images = torch.randn(6, *input_shape(architecture), dtype=torch.float64)
    expected = []
    for index, block in enumerate(block for stage in trunk.stages for block in stage):
        x = block(x)
        expected += [heads[index](x)] if index in heads else []
    main, *logits = fused(images)
    torch.testing.assert_close(logits[::-1], expected)
    sum(expected).square().sum().backward()
    fused.parameters.backward(sum(logits).square().sum() + 0 * main.sum())
    torch.optim.SGD([fused.parameters.filters], 1).step()
    first = next(trunk.parameters())
    torch.testing.assert_close(next(shared.parameters()), first - first.grad)


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_frozen_statistics_train_as_in_eval_mode(layout):
    check_equal(reference("inception_v1", size=80, classes=2, width=0.05), layout, momentum=0)


def test_sibling_convolutions_run_as_one():
    network = nas.build(reference("inception_v3", size=32, width=0.05))
    fused = Fused(network, Layout(), torch.float32)
    with torch.profiler.profile() as profile:
        fused(torch.randn(2, 3, 32, 32))
    convolutions = sum(event.name == "aten::conv2d" for event in profile.events())
    assert convolutions == 94 - 9 * 3 - 1  # four become one in nine modules, two in a reduction


@pytest.mark.parametrize(
    "dtype", dict.fromkeys([torch.float32, training_dtype(torch.device("cpu"))]), ids=str
)
def test_the_cpus_own_kernels_are_right_on_tiny_grids(dtype):
    """The tests above run in fp64, which bypasses oneDNN and its bugs."""
    torch.manual_seed(0)
    kernels = [((k, k), 1) for k in (1, 3, 5)] + [((3, 3), 2)]
    kernels += [(shape, 1) for n in (3, 7) for shape in ((1, n), (n, 1))]
    kernels += [((7, 7), 2), (None, 1)]  # GoogLeNet's first, and an auxiliary head's last
    layouts = BatchInner(groups=2), BatchInner(groups=4), Compiled()
    for grid, (kernel, stride), layout in itertools.product((1, 2, 3, 4, 7), kernels, layouts):
        node = Conv(40, kernel or (grid, grid), stride, padded=kernel is not None)
        kernel = node.kernel
        x = torch.randn(32, 24, grid, grid).to(dtype).requires_grad_()
        weight = torch.randn(40, *kernel, 24).to(dtype).requires_grad_()
        exact = Layout().convolve(x.double(), weight.double(), node)
        upstream = torch.randn_like(exact).to(dtype)
        wanted = layout.enter(exact), *torch.autograd.grad(exact, (x, weight), upstream.double())
        for _ in range(2):  # the second call meets memory that the first left dirty
            y = layout.convolve(layout.enter(x), weight, node)
            found = y, *torch.autograd.grad(y, (x, weight), layout.enter(upstream))
            for ours, theirs in zip(found, wanted, strict=True):
                assert (ours - theirs).abs().max() <= 0.02 * theirs.abs().max(), (grid, node)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("size", "node"),
    [
        (1, Conv(8, (2, 2))),
        (1, Conv(8, (2, 2), 2)),
        (6, Pool("max", 2, 3, padded=False, ceil=True)),
        (5, Pool("max", 2, 2, ceil=True)),
    ],
)
def test_odd_windows_are_exact(size, node, layout):
    blocks = Conv(8), node, Conv(8)
    check_equal(Architecture(size, 3, (Stage("only", blocks),), Head(2)), layout)


@pytest.mark.parametrize("name", ["test_efficientnet", "test_nfnet", "test_convnext"])
def test_timms_models_are_exact(name):
    check_equal(timm_model(name, Task(32, 3, 2)), Compiled())


def test_a_timm_models_strided_kernel_on_one_cell_gets_gradients_at_its_centre_only():
    conv, dtype = torch.nn.Conv2d(32, 48, 3, 2, 1), training_dtype(torch.device("cpu"))
    flat = FlatParameters(conv, dtype)
    unfused = Unfused(conv, flat, Compiled(), momentum=0.1)
    for _ in range(3):
        torch.full((len(flat.filters),), torch.nan)  # leaves memory dirty
        flat.refresh()
        flat.backward(unfused(torch.ones(16, 32, 1, 1, dtype=dtype)).sum())
        expected = functional.pad(torch.full((48, 1, 1, 32), 16.0), (0, 0, 1, 1, 1, 1))
        assert torch.equal(flat.filters.grad, expected.flatten())


def test_a_scalar_parameter_is_trained():
    module = torch.nn.ParameterList([torch.tensor(2.0)])
    flat = FlatParameters(module, torch.float32)
    flat.backward(flat.merge([module[0]]).square())
    torch.optim.SGD([flat.others], 0.25).step()
    assert module[0].tolist() == 1


def test_a_parallel_kernel_leaves_torchs_threads_as_they_were():
    program = (
        "import torch; from nas.network.x86 import Compiled; torch.set_num_threads(2); "
        "Compiled().join([torch.ones(8, 8, 64, 64)]); print(torch.get_num_threads())"
    )
    environment = os.environ | {"NUMBA_NUM_THREADS": "4"}
    line = [sys.executable, "-c", program]
    assert subprocess.check_output(line, env=environment, cwd=PROJECT).strip() == b"2"
