"""The folded network as an ONNX graph, written straight from the tree, and its runtime."""

import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

from nas.network.inference import Filter, Fork, Layer, Relu, Sum, Weights, fold, trained_weights
from nas.network.plain import Network
from search_spaces import Architecture, Pool
from search_spaces.cost import image_shape
from search_spaces.rewriting import trim

INPUT, OUTPUT = "images", "logits"
_OPSET, _IR_VERSION = 17, 8  # old enough for most runtimes


def to_onnx(network: Network) -> bytes:
    """A whole ONNX file, in fp32 and for any batch size."""
    head = network.head.weight, network.head.bias
    return tree_to_onnx(network.architecture, trained_weights(network), head)


def tree_to_onnx(
    architecture: Architecture, weights: Weights, head: tuple[Tensor, Tensor]
) -> bytes:
    """The same without a module. `head` is a weight and a bias."""
    model = helper.make_model(
        helper.make_graph(
            [],
            architecture.fingerprint,
            [_batch_of(INPUT, *image_shape(architecture))],
            [_batch_of(OUTPUT, architecture.head.classes)],
        ),
        producer_name="inception-nas",
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    graph = _Writer(model.graph)
    x = INPUT
    if side := architecture.resize:
        sides = graph.add("Constant", value_ints=[side, side])
        batch_and_colours = graph.add("Shape", x, end=2)
        sizes = graph.add("Concat", batch_and_colours, sides, axis=0)
        x = graph.add("Resize", x, "", "", sizes, mode="linear")
    # Siblings stay apart: splitting their output would take it out of the runtime's own layout.
    x = graph.chain(fold(trim(architecture), weights, merge=False), x)
    x = graph.add("Flatten", graph.add("GlobalAveragePool", x))
    graph.add("Gemm", x, *head, transB=1)
    model.graph.node[-1].output[0] = OUTPUT
    return model.SerializeToString()


def runner(content: bytes, threads: int = 0) -> Callable[[NDArray[np.float32]], NDArray[Any]]:
    """An ONNX file of one input and one output as a function, in ONNX Runtime on the CPU.

    With one thread, all work is done by the calling one. Zero leaves the choice to the runtime.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Idle threads would spin, and slow down whatever runs between two calls.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda images: session.run(None, {name: images})[0]


def _batch_of(name: str, *shape: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])


class _Writer:
    """Appends nodes to a graph. Values are known by their names."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph

    def add(self, operator: str, *inputs: str | Tensor, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"{operator}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, names, [output], output, **attributes))
        return output

    def chain(self, layers: Iterable[Layer], x: str) -> str:
        for layer in layers:
            x = self._layer(layer, x)
        return x

    def _layer(self, layer: Layer, x: str) -> str:
        match layer:
            case Filter(node, weight, bias, groups):
                window = _window(node.kernel, node.stride, node.padding)
                x = self.add("Conv", x, weight, bias, group=groups, **window)
                return self.add("Relu", x) if node.activation == "relu" else x
            case Pool(kind, kernel, stride):
                window = _window((kernel, kernel), stride, (layer.padding, layer.padding))
                if kind == "max":
                    return self.add("MaxPool", x, ceil_mode=layer.ceil, **window)
                return self.add("AveragePool", x, count_include_pad=layer.count_padding, **window)
            case Fork(branches):
                return self.add("Concat", *(self.chain(branch, x) for branch in branches), axis=1)
            case Sum(body):
                return self.add("Add", self.chain(body, x), x)
            case Relu():
                return self.add("Relu", x)

    def _constant(self, value: Tensor) -> str:
        name = f"weight_{len(self._graph.initializer)}"
        array = value.detach().to("cpu", torch.float32).numpy()
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name


def _window(kernel: tuple[int, int], stride: int, padding: tuple[int, int]) -> dict[str, Any]:
    return {"kernel_shape": kernel, "strides": (stride, stride), "pads": padding * 2}
