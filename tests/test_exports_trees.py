"""The inference form and the ONNX graph against the plain module, on random trees."""

import copy
import random
from collections import Counter

import onnx
import pytest
import torch
from helpers import randomize_norms

import nas
from nas.exports import latency
from nas.exports.onnx_graph import runner, to_onnx
from nas.exports.program import from_program, to_program
from nas.network import inference
from nas.network.inference import for_inference
from search_spaces import Architecture, Concat, Conv, Head, Pool, Residual, Stage, reference
from search_spaces.cost import input_shape
from search_spaces.families import FAMILIES
from search_spaces.nodes import Shape, measure


def random_node(draw, shape, depth, keep):
    """With `keep`, a node that leaves the grid as it is."""

    def often():
        return draw.random() < 0.7

    def activation(chance=0.7):
        return "relu" if draw.random() < chance else "linear"

    kind = draw.choice(["conv", "conv", "pool", "pooled"] + ["concat", "residual"] * (depth > 0))
    width = draw.choice([3, 8, 16, 32])
    shrink = not keep and min(shape[1:]) > 3 and often()
    if kind == "conv" and shrink:
        padded = draw.random() < 0.5
        kernel = tuple(draw.choice([1, 3] if padded else [1, 2, 3]) for _ in range(2))
        return [
            Conv(width, kernel, draw.choice([1, 2]), padded, often(), activation(), not often())
        ]
    if kind == "conv":
        kernel = draw.choice([(1, 1), (1, 1), (3, 3), (1, 7), (3, 1), (5, 5)])
        return [Conv(width, kernel, norm=often(), activation=activation(), separable=not often())]
    if kind == "pool" and shrink:
        how, padded = draw.choice(["max", "average"]), draw.random() < 0.4
        ceil = how == "max" and not padded and often()
        return [Pool(how, draw.choice([2, 3]), draw.choice([1, 2]), padded, often(), ceil)]
    if kind in ("pool", "pooled"):
        how = draw.choice(["max", "average", "average"])
        pool = Pool(how, draw.choice([3, 5]), count_padding=draw.random() < 0.5)
        return [pool] + [Conv(width, norm=often(), activation=activation())] * (kind == "pooled")
    if kind == "concat":
        down = [(Conv(width, (3, 3), 2),), (Conv(8, (3, 3), 2),), (Pool("max", stride=2),)]
        branches = [
            (draw.choice(down) if shrink else ()) for _ in range(draw.choice([1, 2, 3, 4, 4]))
        ]
        return [
            Concat(
                tuple(
                    start + random_chain(draw, measure(start, shape).shape, depth - 1)
                    for start in branches
                )
            )
        ]
    body = random_chain(draw, shape, depth - 1)
    if measure(body, shape).shape != shape:
        body += (Conv(shape.channels, norm=not often(), activation=activation(0.3)),)
    return [Residual(body, draw.choice([0.17, 1.0, -0.5]), activation())]


def random_chain(draw, shape, depth, keep=True):
    chain = ()
    for _ in range(draw.randint(1, 2) if keep else 3):
        chain += tuple(random_node(draw, measure(chain, shape).shape, depth, keep))
    return chain


def random_tree(seed):
    draw = random.Random(seed)
    size, channels = draw.choice([5, 12, 17]), draw.choice([1, 3])
    shape = Shape(channels, size, size)
    first = random_chain(draw, shape, 2, keep=False)
    second = random_chain(draw, measure(first, shape).shape, 2, keep=False)
    stages = Stage("first", first), Stage("second", second)
    return Architecture(size, channels, stages, Head(4), draw.choice([1e-3, 1e-5]))


def lively(architecture):
    """A network whose every layer shows in the logits; torch's own weights fade with depth."""
    torch.manual_seed(0)
    model = nas.build(architecture).eval()
    randomize_norms(model)
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
    return model.requires_grad_(False)


def assert_near(found, expected, tolerance=1e-4):
    assert found.shape == expected.shape
    assert (found - expected).abs().max() <= tolerance * expected.abs().max()


def images_for(model, count):
    return torch.randn(count, *input_shape(model.architecture))


@pytest.mark.parametrize("seed", range(60))
def test_random_trees_are_exact_in_torch_and_onnx(seed, monkeypatch):
    if torch.float32 in inference._FEWEST_FLOPS:  # these layers are too small to get oneDNN
        monkeypatch.setitem(inference._FEWEST_FLOPS, torch.float32, seed % 2 * 20_000)
    model = lively(random_tree(seed))
    fast, content = for_inference(model), to_onnx(model)
    onnx.checker.check_model(content, full_check=True)
    run = runner(content, threads=1)
    for count in (1, 3):
        images = images_for(model, count)
        expected = model(images)
        assert_near(fast(images), expected)
        assert_near(torch.from_numpy(run(images.numpy())), expected)
    model, images = model.double(), images.double()
    features = for_inference(model).forward_features(images)
    assert_near(features, model.forward_features(images), 1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_random_trees_are_exact_as_programs(seed):
    model = lively(random_tree(seed))
    program = from_program(to_program(model))
    for count in (1, 2, 17):
        images = images_for(model, count)
        assert_near(program(images), model(images))


@pytest.mark.parametrize("family", FAMILIES)
def test_hand_designed_networks_are_exact(family):
    model = lively(reference(family, size=96, classes=5, width=0.1))
    images = images_for(model, 2)
    expected = model(images)
    assert_near(for_inference(model)(images), expected)
    assert_near(torch.from_numpy(runner(to_onnx(model), 1)(images.numpy())), expected)


@pytest.fixture(scope="module")
def small_v3():
    return lively(reference("inception_v3", size=32, classes=5, width=0.1))


def test_the_rewrites_leave_fewer_kernels(small_v3):
    fast = for_inference(small_v3).double()
    with torch.profiler.profile() as profile:
        fast(images_for(fast, 1).double())
    calls = Counter(event.name for event in profile.events())
    # In nine modules three 1x1s become one and the pool a filter; in a reduction two become one.
    assert calls["aten::conv2d"] == 94 - 9 * 2 + 9 - 1
    assert calls["aten::batch_norm"] == calls["aten::avg_pool2d"] == 0


def test_the_inference_form_is_an_independent_module(small_v3):
    model = copy.deepcopy(small_v3).train().requires_grad_()
    fast, images = for_inference(model), images_for(model, 2)
    expected = small_v3(images)
    assert model.training and all(parameter.requires_grad for parameter in model.parameters())
    for parameter in model.parameters():
        parameter.detach().zero_()
    assert_near(fast(images), expected)
    assert_near(copy.deepcopy(fast)(images), expected)
    assert_near(for_inference(fast)(images), expected)
    larger = torch.randn(1, 3, 45, 38)
    assert_near(fast(larger), small_v3(larger))
    with torch.autocast("cpu", torch.bfloat16):
        assert fast.forward_features(images).dtype == torch.bfloat16
    assert_near(fast.bfloat16()(images.bfloat16()), expected, 0.1)
    with pytest.raises(TypeError, match="not Linear"):
        for_inference(torch.nn.Linear(1, 1))


def test_gradients_reach_the_image(small_v3):
    images = images_for(small_v3, 1).requires_grad_()
    found, expected = (
        torch.autograd.grad(model(images).sum(), images)[0]
        for model in (for_inference(small_v3), small_v3)
    )
    assert_near(found, expected, 1e-2)


def test_latency_times_the_exported_graph_and_ignores_slow_spells(monkeypatch):
    """On a clock that a run advances by 0.1 ms for each node, and every third by more."""
    now, graphs = [0.0], []

    def fake_runner(content, threads):
        assert threads == 1
        graphs.append(graph := onnx.load_from_string(content).graph)
        run, calls = runner(content, threads), Counter()

        def timed(images):
            assert len(images) == 1 and torch.from_numpy(run(images)).isfinite().all()
            calls["all"] += 1
            now[0] += len(graph.node) * 1e-4 * (1 if calls["all"] % 3 else 5)

        return timed

    monkeypatch.setattr(latency, "runner", fake_runner)
    monkeypatch.setattr(latency, "_clock", lambda: now[0])
    trees = [random_tree(seed) for seed in range(3)]
    exported = [onnx.load_from_string(to_onnx(nas.build(tree))).graph for tree in trees]
    expected = [len(graph.node) / 10 for graph in exported]
    assert latency.measure(trees) == pytest.approx(expected)
    assert latency.estimate(trees[0]) == pytest.approx(expected[0])
    for timed, real in zip(graphs, exported, strict=False):
        assert timed.node == real.node
        assert [t.dims for t in timed.initializer] == [t.dims for t in real.initializer]
    assert latency.measure([]) == []
