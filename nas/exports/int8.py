"""An ONNX file with weights and activations of 8 bits, from ONNX Runtime's static quantizer.

The quantizer alone costs a mobile network ten points or more. So the graph is equalized first,
biases take back what rounding the weights shifts, and ranges leave out rare peaks if that helps.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import onnx

from nas.exports.equalizing import Limits, equalize, lowest_that_matters
from nas.exports.onnx_editing import Floats, Graph, Range, float_tensor
from nas.exports.runtime import batches, runner

_POOLS = ("MaxPool", "AveragePool")  # they keep their input's scale
_QUANTIZED = [
    "Conv",
    "Gemm",
    "MatMul",
    "Relu",
    "Add",
    "Mul",
    "Concat",
    "GlobalAveragePool",
    *_POOLS,
]
_KEEPS_FORM = {*_QUANTIZED, "HardSwish", "Clip", "Pad", "Slice", "Identity"} - {"Gemm", "MatMul"}
_LARGEST_WEIGHT = 64  # with more, sums overflow on an x86 CPU without VNNI
_RANGED = 64  # images for the quantizer's own ranges, which few tensors are left with
_UNCLIPPED = (0.9, 1.0)
"""The shares of the images whose peaks a tensor's range may hold. Fewer leave finer levels."""


def to_int8(content: bytes, images: Floats) -> bytes:
    """`images` are typical inputs, from which the activations' ranges are taken."""
    graph = Graph(content)
    equalized = equalize(graph, images)
    graph = Graph(graph.model().SerializeToString())
    ranges = graph.ranges(_feature_maps(graph), images)
    _round_weights(graph, ranges)
    files = [_quantized(graph, _limits(graph, ranges, s) | equalized, images) for s in _UNCLIPPED]
    expected = _logits(content, images)
    return min(files, key=lambda file: np.square(_logits(file, images) - expected).mean())


def _logits(content: bytes, images: Floats) -> Floats:
    return np.concatenate(list(map(runner(content, threads=1), batches(images))))


def _quantized(graph: Graph, limits: Mapping[str, Limits], images: Floats) -> bytes:
    from onnxruntime.quantization import QuantType, quantize_static

    model, feed = graph.model(), ({graph.source: batch} for batch in batches(images[:_RANGED]))
    model.graph.value_info.extend(map(float_tensor, limits))
    overrides = {
        name: [{"rmin": np.float32(low), "rmax": np.float32(high)}]
        for name, (low, high) in limits.items()
    }
    with TemporaryDirectory() as scratch, _without_advice():
        quantize_static(
            model,
            path := Path(scratch, "int8.onnx"),
            SimpleNamespace(get_next=lambda: next(feed, None)),
            op_types_to_quantize=_QUANTIZED,
            # The first layer is small, and would round every pixel a second time.
            nodes_to_exclude=[*graph.first_convolutions, *_finer_than_bytes(graph)],
            per_channel=True,
            reduce_range=True,
            activation_type=QuantType.QUInt8,
            extra_options={
                "TensorQuantOverrides": overrides,
                "OpTypesToExcludeOutputQuantization": ["Gemm"],
            },
        )
        return _compacted(onnx.load(path)).SerializeToString()


def _feature_maps(graph: Graph) -> list[str]:
    """The tensors that have a convolution's form. The quantizer ranges any other by itself."""
    found: dict[str, None] = {}
    for node in graph.nodes:
        if node.op_type == "Conv" or (node.op_type in _KEEPS_FORM and node.input[0] in found):
            found[node.output[0]] = None
    return [name for name in found if graph.kinds_of_readers(name) not in ([], ["Relu"])]


def _limits(graph: Graph, ranges: Mapping[str, Range], share: float) -> dict[str, Limits]:
    limits = {}
    for name, values in ranges.items():
        if graph.makers[name].op_type not in _POOLS:
            low = np.quantile(values.low.min(1), 1 - share)
            high = np.quantile(values.high.max(1), share)
            limits[name] = float(low.clip(lowest_that_matters(graph, name), 0)), max(float(high), 0)
    return limits


def _round_weights(graph: Graph, ranges: Mapping[str, Range]) -> None:
    """Round them as the quantizer will, and let each bias take back the mean error that makes."""
    for node in graph.convolutions:
        if len(node.input) < 3 or node.input[0] not in ranges:
            continue
        weight, means = graph.read(node.input[1]), ranges[node.input[0]].mean.mean(0)
        rows = weight.reshape(*weight.shape[:2], -1)
        step = np.abs(rows).max((1, 2), keepdims=True).clip(min=1e-12) / _LARGEST_WEIGHT
        rounded, groups = (rows / step).round() * step, len(means) // weight.shape[1]
        seen = means.reshape(groups, -1).repeat(len(weight) // groups, axis=0)
        error = ((rounded - rows).sum(2) * seen).sum(1)
        graph.write(node.input[1], rounded.reshape(weight.shape))
        graph.write(node.input[2], graph.read(node.input[2]) - error)


def _finer_than_bytes(graph: Graph) -> Iterator[str]:
    """Sums and products that are steps of an activation or a normalization, and stay in floats.

    Only those of two layers' outputs are left: gates, and shortcuts other than a transformer's.
    """
    for node in graph.nodes:
        if node.op_type in ("Add", "Mul"):
            makers = [graph.makers.get(name) for name in node.input]
            kinds = {maker.op_type if maker else "Constant" for maker in makers}
            is_silu = any(m and m.op_type == "Sigmoid" and m.input[0] in node.input for m in makers)
            is_gelu = node.op_type == "Mul" and not kinds & {"Sigmoid", "HardSigmoid"}
            is_transformers = "LayerNormalization" in graph.kinds_of_readers(node.output[0])
            if is_silu or is_gelu or is_transformers or "Constant" in kinds:
                yield node.name


def _compacted(model: onnx.ModelProto) -> onnx.ModelProto:
    """Without long names and repeated constants, which outweigh a small network's weights."""
    graph = model.graph
    names = {value.name: value.name for value in (*graph.input, *graph.output)} | {"": ""}

    def short(name: str) -> str:
        return names.setdefault(name, np.base_repr(len(names), 36))

    constants: dict[bytes | str, onnx.TensorProto] = {}
    for tensor in graph.initializer:
        plain = onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor))
        # A runtime option rewrites each layer's int8 constants, and fails on shared ones.
        is_own = tensor.data_type == onnx.TensorProto.INT8
        kept = constants.setdefault(tensor.name if is_own else plain.SerializeToString(), plain)
        names[tensor.name] = kept.name = kept.name or short(tensor.name)
    for node in graph.node:
        node.ClearField("name")
        node.input[:], node.output[:] = [*map(short, node.input)], [*map(short, node.output)]
    del graph.value_info[:], graph.initializer[:]
    graph.initializer.extend(constants.values())
    return model


@contextmanager
def _without_advice() -> Iterator[None]:
    """The quantizer warns, on the root logger, of a preparation that folding has already done."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
