"""The folded network as an ONNX graph, and its runtime.

Known layers are written directly, which takes milliseconds. Any other is traced from its module.
"""

import copy
import io
import math
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from nas.errors import UserError
from nas.exports.runtime import runner
from nas.network.folding import Activate, Filter, Join, Layer, Plain, Product, Sum, fold
from nas.network.plain import Network
from search_spaces import TimmModel
from search_spaces.cost import image_shape, input_shape
from search_spaces.nodes import Activation, Conv, GlobalPool, Pool, Shape

__all__ = ["runner", "to_onnx"]

INPUT, OUTPUT = "images", "logits"
_OPSET, _IR_VERSION = 17, 8  # old enough for most runtimes
# At other widths ONNX Runtime's depthwise layers are ten times slower, so those get spare channels.
_DEPTHWISE_MULTIPLE = 4


def to_onnx(network: Network) -> bytes:
    """A whole ONNX file, in fp32 and for any batch size."""
    architecture = network.architecture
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
    x = graph.resize(INPUT, architecture.resize) if architecture.resize else INPUT
    if isinstance(architecture, TimmModel):
        x = graph.chain([Plain(network.stages, input_shape(architecture))], x)
    else:
        for layers in fold(network, fixed_size=True).values():
            x = graph.chain(layers, x)
        x = graph.add("Flatten", graph.add("GlobalAveragePool", x))
    graph.add("Gemm", x, network.head.weight, network.head.bias, transB=1)
    model.graph.node[-1].output[0] = OUTPUT
    return model.SerializeToString()


def _batch_of(name: str, *shape: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])


class _Writer:
    """Appends nodes to a graph. Values are known by their names."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph

    def add(self, operator: str, *inputs: str | Tensor | float, **attributes: Any) -> str:
        return self._add(operator, inputs, 1, attributes)[0]

    def resize(self, x: str, side: int) -> str:
        sides = self.add("Constant", value_ints=[side, side])
        batch_and_colours = self.add("Shape", x, end=2)
        sizes = self.add("Concat", batch_and_colours, sides, axis=0)
        return self.add("Resize", x, "", "", sizes, mode="linear")

    def chain(self, layers: Iterable[Layer], x: str) -> str:
        for layer in _without_splits(layers):
            x = self._layer(layer, x)
        return x

    def _layer(self, layer: Layer, x: str) -> str:
        match layer:
            case Filter(node):
                return self._activate(node.activation, self._convolve(layer, x))
            case Activate(activation):
                return self._activate(activation, x)
            case Pool(kind, kernel, stride):
                window = _window((kernel, kernel), stride, (layer.padding, layer.padding))
                if kind == "max":
                    return self.add("MaxPool", x, ceil_mode=layer.ceil, **window)
                return self.add("AveragePool", x, count_include_pad=layer.count_padding, **window)
            case GlobalPool():
                return self.add("GlobalAveragePool", x)
            case Join(branches, widths):
                # Siblings stay apart: splitting the output of a merged convolution would take it
                # out of the runtime's own layout.
                inputs = [x] * len(branches)
                if widths:
                    inputs = self._add("Split", (x, torch.tensor(widths)), len(widths), {"axis": 1})
                return self.add("Concat", *map(self.chain, branches, inputs, strict=True), axis=1)
            case Sum(body):
                return self.add("Add", self.chain(body, x), x)
            case Product(body):
                return self.add("Mul", x, self.chain(body, x))
            case Plain(module, shape):
                return self._inline(_traced(module, shape), x)

    def _convolve(self, layer: Filter, x: str) -> str:
        node, weight, bias = layer.node, layer.weight, layer.bias
        window = _window(node.kernel, node.stride, node.padding)
        window["dilations"] = node.dilation, node.dilation
        spare = -layer.groups % _DEPTHWISE_MULTIPLE
        if layer.groups == 1 or spare == 0:
            return self.add("Conv", x, weight, bias, group=layer.groups, **window)
        x = self.add("Pad", x, torch.tensor([0, 0, 0, 0, 0, spare, 0, 0]))
        weight, bias = (torch.cat([t, t.new_zeros(spare, *t.shape[1:])]) for t in (weight, bias))
        x = self.add("Conv", x, weight, bias, group=len(weight), **window)
        start, end, axis = torch.tensor([[0], [layer.groups], [1]])
        return self.add("Slice", x, start, end, axis)

    def _activate(self, activation: Activation, x: str) -> str:
        match activation:
            case "linear":
                return x
            case "relu":
                return self.add("Relu", x)
            case "sigmoid":
                return self.add("Sigmoid", x)
            case "hard_sigmoid":
                return self.add("HardSigmoid", x, alpha=1 / 6)
            case "silu":
                return self.add("Mul", x, self.add("Sigmoid", x))
            case "hard_swish":
                return self.add("HardSwish", x)
            case "gelu":  # in the form that runtimes recognize, since opset 17 has no operator
                rise = self.add("Add", self.add("Erf", self.add("Div", x, math.sqrt(2))), 1.0)
                return self.add("Mul", self.add("Mul", x, rise), 0.5)

    def _inline(self, other: onnx.GraphProto, x: str) -> str:
        """Append a graph of one input and one output."""
        other = onnx.compose.add_prefix_graph(other, f"traced_{len(self._graph.node)}/")
        self._graph.node.append(helper.make_node("Identity", [x], [other.input[0].name]))
        self._graph.node.extend(other.node)
        self._graph.initializer.extend(other.initializer)
        return other.output[0].name

    def _add(
        self,
        operator: str,
        inputs: Iterable[str | Tensor | float],
        outputs: int,
        attributes: dict[str, Any],
    ) -> list[str]:
        given = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        name = f"{operator}_{len(self._graph.node)}"
        made = [f"{name}_{index}" if index else name for index in range(outputs)]
        self._graph.node.append(helper.make_node(operator, given, made, name, **attributes))
        return made

    def _constant(self, value: Tensor | float) -> str:
        name = f"weight_{len(self._graph.initializer)}"
        tensor = torch.as_tensor(value).detach().cpu()
        array = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name


def _without_splits(layers: Iterable[Layer]) -> list[Layer]:
    """Where a convolution's output is shared out, each branch convolves for its own share.

    ONNX Runtime keeps channels in blocks, and has to undo that to split them.
    """
    kept: list[Layer] = []
    for layer in layers:
        match kept[-1:], layer:
            case [Filter(Conv() as node, weight, bias)], Join(branches, [*widths]):
                shares = zip(weight.split(widths), bias.split(widths), branches, strict=True)
                kept[-1] = Join(
                    [[Filter(replace(node, channels=len(b)), w, b), *rest] for w, b, rest in shares]
                )
            case _:
                kept.append(layer)
    return kept


def _window(kernel: tuple[int, int], stride: int, padding: tuple[int, int]) -> dict[str, Any]:
    return {"kernel_shape": kernel, "strides": (stride, stride), "pads": padding * 2}


def _traced(module: nn.Module, shape: Shape) -> onnx.GraphProto:
    """What the module does in eval mode to a batch of any size."""
    file = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):  # every export is checked by its outputs
            # torch's newer exporter takes seconds for a layer, and does not write opset 17.
            torch.onnx.export(
                copy.deepcopy(module).to("cpu", torch.float32).eval(),
                (torch.zeros(2, *shape),),
                file,  # type: ignore[arg-type]
                input_names=["input"],
                dynamic_axes={"input": {0: "batch"}},
                opset_version=_OPSET,
                dynamo=False,
            )
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise UserError(f"torch cannot write this network as ONNX: {reason}") from error
    graph = onnx.load_from_string(file.getvalue()).graph
    for node in graph.node:
        for order in (a.ints for a in node.attribute if a.name == "perm"):
            order[:] = [axis % len(order) for axis in order]  # torch leaves `movedim`'s -1 there
    return graph
