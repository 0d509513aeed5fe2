"""The compiled operations of an x86 CPU against torch's own in fp64, on one thread and on two."""

import random

import pytest
import torch
from torch.nn import functional

from nas.network.kernels import dense
from nas.network.layouts import Layout, Norm
from nas.network.plain import ACTIVATIONS, pool
from nas.network.x86 import BatchInner, Compiled
from search_spaces import Conv, Depthwise, Pool

TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 0.01}


@pytest.fixture(params=[(torch.float32, 1), (torch.bfloat16, 1), (torch.bfloat16, 2)], ids=str)
def cases(request, monkeypatch):
    """Random generators, layouts and inputs, whose channels and images seldom fill a vector."""
    dtype, threads = request.param
    monkeypatch.setattr("nas.network.kernels.launching._VALUES_FOR_A_THREAD", 1)
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    draw = random.Random(0)

    def case():
        layout = draw.choice([Compiled(), BatchInner(groups=2)])
        channels, side = draw.choice([1, 3, 8, 24, 33, 72, 200]), draw.choice([1, 2, 5, 12])
        return draw, layout, torch.randn(draw.choice([6, 8, 32]), channels, side, side).to(dtype)

    yield [case() for _ in range(25)]
    assert torch.get_num_threads() == threads
    torch.set_num_threads(1)


def check(layout, ours, theirs, activations, weights=()):
    """The output and every gradient. `ours` gets the activations in the layout."""
    given = [t.clone().requires_grad_() for t in (*activations, *weights)]
    exact = theirs(*(t.double() for t in given))
    upstream = torch.randn_like(exact).to(activations[0].dtype)
    wanted = layout.enter(exact), *torch.autograd.grad(exact, given, upstream.double())
    y = ours(*map(layout.enter, given[: len(activations)]), *given[len(activations) :])
    found = y, *torch.autograd.grad(y, given, layout.enter(upstream))
    for a, b in zip(found, wanted, strict=True):
        assert a.shape == b.shape
        assert (a - b).abs().max() <= TOLERANCES[y.dtype] * max(b.abs().max(), 0.1)


def test_depthwise_convolution(cases):
    def one(draw, layout, x):
        kernel = draw.choice([(3, 3), (5, 5), (1, 7), (9, 1)])
        node = Depthwise(kernel, draw.choice([1, 2]), dilation=draw.choice([1, 1, 2]))
        window = node.stride, node.padding, node.dilation
        check(
            layout,
            lambda x, w: layout.depthwise(x, w, node),
            lambda x, w: functional.conv2d(x, w, None, *window, groups=len(w)),
            [x],
            [torch.randn(x.shape[1], 1, *kernel)],
        )

    for case in cases:
        one(*case)


def test_pools_with_ties(cases):
    def one(draw, layout, x):
        kind, padded = draw.choice(["max", "average"]), x.shape[2] < 3 or draw.random() < 0.5
        ceil = kind == "max" and not padded and draw.random() < 0.5
        node = Pool(kind, 3, draw.choice([1, 2]), padded, draw.random() < 0.5, ceil)
        check(layout, lambda x: layout.pool(x, node), lambda x: pool(x, node), [x.round()])

    for case in cases:
        one(*case)


@pytest.mark.parametrize("momentum", [0.1, 0])
def test_normalization_with_its_activation(cases, momentum):
    def one(draw, layout, x):
        name = draw.choice(["linear", "relu", "hard_swish", "silu"])
        mean, variance, weight, bias = torch.rand(4, x.shape[1]) + 0.5
        exact = mean.double(), variance.double()
        check(
            layout,
            lambda x, *w: layout.normalize(x, Norm(mean, variance, *w, momentum, 1e-3), name),
            lambda x, *w: ACTIVATIONS[name](
                functional.batch_norm(x, *exact, *w, momentum > 0, momentum, 1e-3)
            ),
            [2 * x + 1],
            [weight, bias],
        )
        torch.testing.assert_close((mean, variance), tuple(t.float() for t in exact))

    for case in cases:
        one(*case)


def test_a_large_mean_does_not_swallow_a_small_variance():
    x, (mean, variance, weight, bias) = 1000 + torch.randn(64, 8, 16, 16), torch.ones(4, 8)
    Compiled().normalize(x, Norm(mean, variance, weight, bias, 1.0, 1e-3), "relu")
    torch.testing.assert_close(variance, x.double().var((0, 2, 3)).float(), rtol=1e-3, atol=0)


def test_a_gate(cases):
    def one(_, layout, x):
        def ours(x):
            means, x = layout.mean(x)
            return layout.multiply(x, means)

        check(layout, ours, lambda x: x * x.mean((2, 3), keepdim=True), [x])

    for case in cases:
        one(*case)


def test_joining_and_parting_change_no_value(cases):
    for _, layout, x in cases:
        pieces = x, x[:, :1] + 1, x.repeat(1, 2, 1, 1)
        whole = layout.join(list(map(layout.enter, pieces)))
        assert torch.equal(whole, layout.enter(torch.cat(pieces, 1)))
        parted = layout.part(whole, [piece.shape[1] for piece in pieces])
        assert all(map(torch.equal, parted, map(layout.enter, pieces), strict=True))


@pytest.mark.skipif(
    not dense.suits(torch.empty(1, 8, 1, 1, 8, dtype=torch.bfloat16), torch.empty(8)),
    reason="this CPU has no use for them",
)
@pytest.mark.parametrize("threads", [1, 2])
def test_dense_convolution(threads, monkeypatch):
    monkeypatch.setattr("nas.network.kernels.launching._VALUES_FOR_A_THREAD", 1)
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    draw = random.Random(0)

    def one(inputs, outputs, side, kernel):
        padded = side < max(kernel) or draw.random() < 0.7
        node = Conv(outputs, kernel, draw.choice([1, 2]), padded, dilation=1 + padded * (side > 4))
        check(
            BatchInner(groups=2),
            lambda x, w: dense.Convolve.apply(x, w, node),
            lambda x, w: Layout().convolve(x, w, node),
            [torch.randn(draw.choice([16, 48]), inputs, side, side).bfloat16()],
            [torch.randn(outputs, *kernel, inputs).bfloat16()],
        )

    for _ in range(30):
        widths = draw.choices([8, 16, 24, 72], k=2)
        one(*widths, draw.choice([1, 2, 4, 7]), draw.choice([(3, 3), (5, 5), (1, 7), (3, 1)]))
    torch.set_num_threads(1)
