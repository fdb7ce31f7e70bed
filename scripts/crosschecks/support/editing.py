"""Small edits to an ONNX model."""

from typing import Any, TypeVar

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper

Array = NDArray[Any]
T = TypeVar("T")


class Editor:
    def __init__(self, model: onnx.ModelProto, random: np.random.Generator) -> None:
        self.model, self.random = onnx.ModelProto(), random
        self.model.CopyFrom(model)
        self.graph = self.model.graph

    def pick(self, choices: list[T]) -> T:
        """Raises LookupError if the model has no place for the edit."""
        if not choices:
            raise LookupError
        return choices[self.random.integers(len(choices))]

    def nodes(self, ops: str) -> list[NodeProto]:
        return [node for node in self.graph.node if node.op_type in ops.split()]

    def producer(self, name: str) -> NodeProto | None:
        return next((node for node in self.graph.node if name in node.output), None)

    def readers(self, name: str) -> list[NodeProto]:
        return [node for node in self.graph.node if name in node.input]

    def is_constant(self, name: str) -> bool:
        node = self.producer(name)
        return (
            node.op_type == "Constant"
            if node
            else any(value.name == name for value in self.graph.initializer)
        )

    def get(self, node: NodeProto, index: int) -> Array:
        """A constant operand; LookupError if it is none."""
        if not self.is_constant(node.input[index]):
            raise LookupError
        writer = self.producer(node.input[index])
        stored = [value for value in self.graph.initializer if value.name == node.input[index]]
        return numpy_helper.to_array(writer.attribute[0].t if writer else stored[0]).copy()

    def put(self, node: NodeProto, index: int, values: Array | float) -> None:
        """Gives this node alone another constant, of the same dtype."""
        name = f"edited{len(self.graph.initializer)}"
        array = np.asarray(values).astype(self.get(node, index).dtype)
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        node.input[index] = name

    def bypass(self, node: NodeProto) -> None:
        if any(value.name == node.output[0] for value in self.graph.output):
            raise LookupError
        for reader in self.readers(node.output[0]):
            reader.input[:] = [node.input[0] if name == node.output[0] else name for name in reader.input]
        self.graph.node.remove(node)

    def shapes(self) -> dict[str, list[int]]:
        """Without the batch axis."""
        inferred = onnx.shape_inference.infer_shapes(self.model, data_prop=True).graph
        return {
            value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim][1:]
            for value in [*inferred.input, *inferred.value_info]
        }

    def disguise(self) -> None:
        """Erases every inner name, and puts the nodes in another running order."""
        graph = self.graph
        names = {value.name: value.name for value in [*graph.input, *graph.output]} | {"": ""}
        waiting, ordered = list(graph.node), []
        pending = {name for node in waiting for name in node.output if name}
        while waiting:
            ready = [i for i, node in enumerate(waiting) if pending.isdisjoint(node.input)]
            node = NodeProto()
            node.CopyFrom(waiting.pop(self.pick(ready or [0])))
            pending -= set(node.output)
            node.name = ""
            for operands in (node.input, node.output):
                operands[:] = [names.setdefault(name, f"t{len(names)}") for name in operands]
            ordered.append(node)
        for value in graph.initializer:
            value.name = names.setdefault(value.name, f"t{len(names)}")
        del graph.node[:], graph.value_info[:]
        graph.node.extend(ordered)


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    return next(
        (helper.get_attribute_value(entry) for entry in node.attribute if entry.name == name), default
    )


def set_attribute(node: NodeProto, name: str, value: Any) -> None:
    """None removes it."""
    for entry in [entry for entry in node.attribute if entry.name == name]:
        node.attribute.remove(entry)
    if value is not None:
        node.attribute.append(helper.make_attribute(name, value))


def require(condition: object) -> None:
    if not condition:
        raise LookupError
