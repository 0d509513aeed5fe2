"""The inference form and the ONNX graph against the plain module, on random trees."""

import copy
from collections import Counter

import onnx
import pytest
import torch
from trees import assert_near, images_for, lively, random_tree

import nas
from nas.exports import latency
from nas.exports.onnx_graph import runner, to_onnx
from nas.exports.program import from_program, to_program
from nas.network import inference
from nas.network.inference import for_inference
from search_spaces import reference
from search_spaces.families import FAMILIES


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
