"""An ONNX graph that can be changed, and asked what its tensors hold."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from nas.exports.runtime import batches, open_session

Floats = NDArray[np.float32]


class Range(NamedTuple):
    """What a tensor holds, for each [image, channel]."""

    low: Floats
    high: Floats
    mean: Floats


class Graph:
    """`makers` and `readers` give the nodes on either side of a tensor, as they were at first."""

    def __init__(self, content: bytes) -> None:
        self._model = onnx.load_from_string(content)
        self._constants = {tensor.name: tensor for tensor in self._model.graph.initializer}
        self.source = self._model.graph.input[0].name
        self.nodes = list(self._model.graph.node)
        self.makers = {name: node for node in self.nodes for name in node.output}
        self.readers: defaultdict[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes:
            node.name = node.output[0]
            for name in node.input:
                self.readers[name].append(node)

    @property
    def convolutions(self) -> list[NodeProto]:
        """Those whose weights are theirs alone, and so may be changed."""
        return [
            node
            for node in self.nodes
            if node.op_type == "Conv"
            and all(n in self._constants and len(self.readers[n]) == 1 for n in node.input[1:])
        ]

    @property
    def first_convolutions(self) -> set[str]:
        """The names of those that no other comes before."""
        convolved, first = set[str](), set[str]()
        for node in self.nodes:
            if convolved.intersection(node.input):
                convolved.update(node.output)
            elif node.op_type == "Conv":
                convolved.update(node.output)
                first.add(node.name)
        return first

    def is_depthwise(self, node: NodeProto) -> bool:
        groups = next((own.i for own in node.attribute if own.name == "group"), 1)
        return groups > 1 and self.read(node.input[1]).shape[:2] == (groups, 1)

    def kinds_of_readers(self, name: str) -> list[str]:
        return sorted(reader.op_type for reader in self.readers[name])

    def read(self, name: str) -> Floats:
        return numpy_helper.to_array(self._constants[name])

    def write(self, name: str, values: NDArray[Any]) -> None:
        if name not in self._constants:
            self._constants[name] = self._model.graph.initializer.add()
        self._constants[name].CopyFrom(numpy_helper.from_array(values.astype(np.float32), name))

    def insert(self, node: NodeProto, beside: NodeProto, *, after: bool = False) -> None:
        place = next(index for index, own in enumerate(self.nodes) if own is beside)
        self.nodes.insert(place + 1 if after else place, node)

    def model(self) -> onnx.ModelProto:
        """A copy, with the changes so far."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        del model.graph.node[:]
        model.graph.node.extend(self.nodes)
        return model

    def ranges(self, tensors: Iterable[str], images: Floats) -> dict[str, Range]:
        """Each tensor must be a node's output, of the form [image, channel, ...]."""
        if not (names := list(dict.fromkeys(tensors))):
            return {}
        model, found = self.model(), defaultdict(list)
        model.graph.output.extend(map(float_tensor, names))
        session = open_session(model.SerializeToString(), threads=1)
        for batch in batches(images):
            for name, values in zip(names, session.run(names, {self.source: batch}), strict=True):
                flat = values.reshape(*values.shape[:2], -1)
                found[name].append([flat.min(2), flat.max(2), flat.mean(2)])
        return {name: Range(*np.concatenate(own, axis=1)) for name, own in found.items()}


def float_tensor(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
