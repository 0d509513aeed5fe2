"""Exact rewrites of an ONNX graph that let a mobile network's activations be rounded to 8 bits.

A quantized tensor has one scale for all its channels. Before a depthwise convolution some channels
have a fiftieth of the others' range, and so only a few levels. Its filters amplify each of them
alone, rounding and all. So every such channel is scaled to fill the range, and the filters on
either side, which have a scale for each channel, make up for that. ReLU passes a scale on; around
any other activation it is undone and redone in floats.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, helper

from nas.exports.onnx_editing import Floats, Graph, Range

Limits = tuple[float, float]

_KEEPS_CHANNELS_APART = ("Relu", "Clip", "HardSwish", "Sigmoid", "Mul", "Pad", "Slice", "Identity")
_MOST_GAIN = 64  # a channel that is silent in the samples need not be so in every picture


def lowest_that_matters(graph: Graph, name: str) -> float:
    """Hard swish and SiLU are flat below this, so an input of theirs needs no levels there."""
    floors = {("HardSwish",): -3.0, ("Mul", "Sigmoid"): -10.0}
    return floors.get(tuple(graph.kinds_of_readers(name)), -np.inf)


def equalize(graph: Graph, images: Floats) -> dict[str, Limits]:
    """Change the graph, and return the range to quantize each equalized tensor to."""
    convolutions, first = graph.convolutions, graph.first_convolutions
    filters = [n for n in convolutions if graph.is_depthwise(n) and _source(graph, n.input[0])]
    sources = {_source(graph, node.input[0]) for node in filters} - first
    makers = [(node, _with_relu(graph, node)) for node in convolutions if node.name in sources]
    tensors = [*(node.input[0] for node in filters), *(last.output[0] for _, last in makers)]
    ranges, limits = graph.ranges(tensors, images), {}
    filter_names = {node.name for node in filters}

    for node, last in makers:
        name = last.output[0]
        scales, own_limits = _scales(ranges[name], lowest_that_matters(graph, name))
        _scale_rows(graph, node.input[1:], 1 / scales)
        if all(reader.name in filter_names for reader in graph.readers[name]):
            _scale_rows(graph, [reader.input[1] for reader in graph.readers[name]], scales)
        else:
            last.output[0] = f"{name}_even"
            graph.insert(_product(graph, last.output[0], scales, name), last, after=True)
        limits[last.output[0]] = own_limits

    for node in filters:
        if (name := node.input[0]) not in limits:
            scales, own_limits = _scales(ranges[name], -np.inf)
            _scale_rows(graph, node.input[1:2], scales)
            node.input[0] = f"{node.name}_even_input"
            graph.insert(_product(graph, name, 1 / scales, node.input[0]), node)
            limits[node.input[0]] = own_limits
            _give_a_copy(
                graph, name, [r for r in graph.readers[name] if r.name not in filter_names]
            )
    return limits


def _source(graph: Graph, name: str) -> str | None:
    """The convolution whose channels reach this tensor unmixed, if there is one."""
    node = graph.makers.get(name)
    if node is None or node.op_type not in ("Conv", *_KEEPS_CHANNELS_APART):
        return None
    return node.name if node.op_type == "Conv" else _source(graph, node.input[0])


def _with_relu(graph: Graph, node: NodeProto) -> NodeProto:
    """The last node of a quantized convolution, of which a ReLU is part."""
    is_rectified = graph.kinds_of_readers(node.output[0]) == ["Relu"]
    return graph.readers[node.output[0]][0] if is_rectified else node


def _scales(values: Range, floor: float) -> tuple[Floats, Limits]:
    """What to divide each channel by, and the range of width 1 that they then all fit in.

    Zero takes that place in the range at which the channels fill most of it.
    """
    low, high = values.low.min(0).clip(floor, 0), values.high.max(0).clip(min=0)
    smallest = max(float((high - low).max()), 1e-3) / _MOST_GAIN
    if not low.any():
        return high.clip(min=smallest), (0.0, 1.0)
    choices = {
        zero: np.maximum(-low / zero, high / (1 - zero)).clip(min=smallest)
        for zero in (level / 255 for level in range(15, 255, 16))
    }
    zero = min(choices, key=lambda zero: np.log(choices[zero]).mean())
    return choices[zero], (-zero, 1 - zero)


def _scale_rows(graph: Graph, constants: list[str], factors: NDArray[Any]) -> None:
    for name in constants:
        graph.write(name, (graph.read(name).T * factors).T)


def _product(graph: Graph, name: str, factors: NDArray[Any], result: str) -> NodeProto:
    graph.write(f"{result}_factors", factors[:, None, None])
    return helper.make_node("Mul", [name, f"{result}_factors"], [result])


def _give_a_copy(graph: Graph, name: str, readers: list[NodeProto]) -> None:
    """So that these readers' input is quantized, and not the tensor that is to be equalized."""
    if readers := [reader for reader in readers if name in reader.input]:
        graph.insert(helper.make_node("Identity", [name], [f"{name}_copy"]), readers[0])
        for reader in readers:
            reader.input[:] = [f"{name}_copy" if own == name else own for own in reader.input]
