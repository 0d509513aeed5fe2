"""The int8 file against the fp32 one, and against ONNX Runtime's quantizer left to itself."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from trees import images_for, lively, random_tree

from nas.exports.equalizing import equalize
from nas.exports.int8 import to_int8
from nas.exports.onnx_editing import Graph
from nas.exports.onnx_graph import to_onnx
from nas.exports.runtime import runner
from nas.network.timm_models import timm_model
from search_spaces import (
    Architecture,
    Conv,
    Depthwise,
    Head,
    Residual,
    Stage,
    Task,
    squeeze_and_excite,
)


def error(content, fp32, images):
    """Of the logits, as a share of their size."""
    found, expected = (runner(own, 1)(images) for own in (content, fp32))
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def uneven_mobile_network(activation):
    """As in a trained one, depthwise filters amplify the faintest channels again."""
    body = Conv(96, activation=activation), Depthwise(activation=activation)
    body += squeeze_and_excite(96, 24), Conv(64, activation="linear")
    blocks = Conv(64, (3, 3), 2), Residual(body, 1.0, "linear"), Conv(128)
    model = lively(Architecture(8, 3, (Stage("all", blocks),), Head(10)))
    expansion, depthwise = model.stages[0][1].body[:2]
    gains = torch.ones(96).index_fill(0, torch.arange(8), 50) / 5
    for values in (expansion.norm.weight, expansion.norm.bias):
        values *= gains
    depthwise.conv.weight /= gains.view(-1, 1, 1, 1)
    return model


def by_the_quantizer_alone(fp32, samples, folder):
    from onnxruntime.quantization import QuantType, quantize_static

    feed = iter([{"images": samples}])
    quantize_static(
        onnx.load_from_string(fp32),
        folder / "alone.onnx",
        SimpleNamespace(get_next=lambda: next(feed, None)),
        per_channel=True,
        activation_type=QuantType.QUInt8,
    )
    return (folder / "alone.onnx").read_bytes()


@pytest.mark.parametrize("activation", ["relu", "hard_swish", "silu"])
def test_uneven_channels_survive_where_the_quantizer_alone_loses_them(activation, tmp_path):
    model = uneven_mobile_network(activation)
    fp32, (samples, images) = to_onnx(model), images_for(model, 256).numpy().reshape(2, -1, 3, 8, 8)
    ours, alone = to_int8(fp32, samples), by_the_quantizer_alone(fp32, samples, tmp_path)
    assert error(ours, fp32, images) < error(alone, fp32, images) / 2
    assert len(ours) < 0.45 * len(fp32)


@pytest.mark.parametrize("seed", range(0, 24, 3))
def test_random_trees_are_equalized_exactly_and_quantized_closely(seed):
    model = lively(random_tree(seed))
    fp32, images = to_onnx(model), images_for(model, 32).numpy()
    graph = Graph(fp32)
    equalize(graph, images)
    assert error(graph.model().SerializeToString(), fp32, images) < 1e-4
    int8 = to_int8(fp32, images)
    onnx.checker.check_model(int8, full_check=True)
    assert {node.domain for node in onnx.load_from_string(int8).graph.node} == {""}
    assert error(int8, fp32, images) < 0.1


@pytest.mark.parametrize("name", ["test_efficientnet", "test_vit"])
def test_a_traced_timm_model_is_quantized(name, tmp_path):
    model = lively(timm_model(name, Task(32, 3, 5)))
    fp32, images = to_onnx(model), images_for(model, 16).numpy()
    ours, alone = to_int8(fp32, images), by_the_quantizer_alone(fp32, images, tmp_path)
    assert error(ours, fp32, images) < max(0.05, error(alone, fp32, images))
    assert len(ours) < 0.6 * len(fp32)
