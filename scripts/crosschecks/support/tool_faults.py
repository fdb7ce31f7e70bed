"""Plants a fault in any tool's file, and finds the float model's tensors that it belongs to.

Tools rename and reorder everything, so tensors are matched by the values that ONNX Runtime gives them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
from onnx import NodeProto, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, InvalidGraph

from support import file_faults, float_faults
from support.editing import Array, Editor, require
from support.literal import Arrays, run_literally

ATTEMPTS = 6  # to find a place where a fault has an effect
LIKENESS = 0.9  # the share of a tensor's variance that its twin must explain
LAYERS = "Conv Gemm MatMul"
QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
REFUSALS = (Fail, InvalidArgument, InvalidGraph)
ACTIVATIONS = float_faults.ACTIVATIONS.split()


@dataclass
class Run:
    """A model, with the value of every tensor."""

    model: onnx.ModelProto
    values: Arrays
    constants: set[str]

    @staticmethod
    def of(model: onnx.ModelProto, inputs: Arrays) -> "Run":
        stored = {value.name: numpy_helper.to_array(value) for value in model.graph.initializer}
        inner = [name for node in model.graph.node for name in node.output if name]
        constants = {"", *stored}
        for node in model.graph.node:
            if constants.issuperset(node.input):
                constants.update(node.output)
        return Run(model, stored | inputs | run_literally(model, inputs, inner), constants - {""})


class ToolEditor(Editor):
    """Sees through what exporters put around constants and quantizers."""

    def __init__(self, run: Run, random: np.random.Generator) -> None:
        super().__init__(run.model, random)
        self.values, self.constants = dict(run.values), set(run.constants)
        self.writers = {name: node for node in self.graph.node for name in node.output}

    def is_wrapping(self, node: NodeProto) -> bool:
        if node.op_type == "Clip":  # on integers it narrows a quantizer's range
            return self.values[node.output[0]].dtype.kind != "f"
        return node.op_type in ("Cast", "Identity") or (
            node.op_type == "Transpose" and node.output[0] in self.constants
        )

    def nodes(self, ops: str) -> list[NodeProto]:
        return [
            n for n in super().nodes(ops) if not self.is_wrapping(n) and n.output[0] not in self.constants
        ]

    def producer(self, name: str) -> NodeProto | None:
        node = self.writers.get(name)
        return self.producer(node.input[0]) if node and self.is_wrapping(node) else node

    def is_constant(self, name: str) -> bool:
        """Not of dequantized values: an edit must leave them quantized."""
        node = self.producer(name)
        return name in self.constants and not (node and node.op_type == "DequantizeLinear")

    def get(self, node: NodeProto, index: int) -> Array:
        require(index < len(node.input) and self.is_constant(node.input[index]))
        return self.values[node.input[index]].copy()

    def put(self, node: NodeProto, index: int, values: Array | float) -> None:
        # A weight that the file quantizes itself is stored as integers first, or a wrong scale would have two
        # right names: the weight's own, and a mismatch with its QuantizeLinear.
        if index > 0 and node.op_type == "DequantizeLinear" and self.is_constant(node.input[0]):
            self.put(node, 0, self.get(node, 0))
        super().put(node, index, values)
        self.values[node.input[index]] = numpy_helper.to_array(self.graph.initializer[-1])
        self.constants.add(node.input[index])

    def shapes(self) -> dict[str, list[int]]:
        return {name: list(v.shape[1:]) for name, v in self.values.items() if name not in self.constants}

    def finished(self) -> onnx.ModelProto:
        """Without the constants that edits left unread."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        graph = model.graph
        needed = {value.name for value in [*graph.input, *graph.output]}
        for i in reversed(range(len(graph.node))):
            if graph.node[i].output[0] in self.constants and needed.isdisjoint(graph.node[i].output):
                del graph.node[i]
            else:
                needed.update(graph.node[i].input)
        for entries in (graph.initializer, graph.value_info):
            for i in reversed(range(len(entries))):
                if entries[i].name not in needed:
                    del entries[i]
        return model


def likeness(ours: Array, theirs: Array) -> float:
    """The share of variance that a factor and an offset per channel explain, as tools rescale channels."""
    layouts = [theirs, np.moveaxis(theirs, -1, 1)] if theirs.ndim == 4 else [theirs]
    best = 0.0
    for layout in [layout for layout in layouts if layout.shape == ours.shape]:
        axis = 1 if ours.ndim == 4 else -1
        x, y = (np.moveaxis(a, axis, 0).reshape(a.shape[axis], -1).astype(np.float64) for a in (ours, layout))
        x, y = x - x.mean(1, keepdims=True), y - y.mean(1, keepdims=True)
        explained = (x * y).sum(1) ** 2 / ((y * y).sum(1) + 1e-30)
        best = max(best, float(explained.sum() / ((x * x).sum() + 1e-30)))
    return best


def finishes_a_layer(source: Editor, node: NodeProto) -> bool:
    adds_bias = node.op_type == "Add" and any(map(source.is_constant, node.input))
    return adds_bias or node.op_type in (*ACTIVATIONS, "BatchNormalization")


def group(source: Editor, node: NodeProto) -> list[NodeProto]:
    """The nodes that a tool may fuse with this one, in running order."""
    while finishes_a_layer(source, node):
        operand = next(name for name in node.input if not source.is_constant(name))
        writer = source.producer(operand)
        if writer is None or len(source.readers(operand)) > 1:
            break
        node = writer
    nodes = [node]
    while len(readers := source.readers(nodes[-1].output[0])) == 1 and finishes_a_layer(source, readers[0]):
        nodes.append(readers[0])
    return nodes


def twins(source: ToolEditor, healthy: ToolEditor, spoilt: NodeProto) -> list[str]:
    """The float model's tensors at which a finding about this node may stand."""
    name = spoilt.output[0]
    while healthy.values[name].ndim < 2:  # a scale that is computed at run time
        name = healthy.readers(name)[0].output[0]
    inputs = [value.name for value in source.graph.input]
    is_layer = any(op in spoilt.op_type for op in LAYERS.split())
    nodes = (
        [n for layer in source.nodes(LAYERS) for n in group(source, layer)] if is_layer else source.graph.node
    )
    names = [n.output[0] for n in nodes if n.output[0] not in source.constants] + inputs
    scores = {
        ours: likeness(source.values[ours], healthy.values[name])
        for ours in names
        if source.values[ours].size == healthy.values[name].size and source.values[ours].ndim > 1
    }
    best = max(scores.values(), default=0)
    require(best > LIKENESS)
    found = []
    for ours in [ours for ours, score in scores.items() if score > best - 1e-6]:
        writer = source.writers.get(ours)
        found += [node.output[0] for node in group(source, writer)] if writer else [ours]
    return list(dict.fromkeys(reversed(found)))


def miswire(editor: Editor) -> NodeProto:
    quantized = any(node.op_type in QUANTIZERS for node in editor.graph.node)
    return file_faults.miswire(editor) if quantized else float_faults.miswire(editor)


def float_bias(editor: Editor, change: Callable[[Editor, Array], Array]) -> NodeProto:
    """Only of a layer or a norm: the constant of another Add, such as a position table, is no bias."""
    node = float_faults.bias(editor, change)
    require(node.op_type != "Add" or editor.graph.initializer[-1].dims[1:] == [])
    return node


FILE_FAULTS = """bias-zeroed bias-doubled bias-one-channel bias-scale-loud scale-loud scale-quiet
    scales-rolled zero-point layout channel-halved reader-loud reader-quiet reader-zero-point dynamic-scale
    dynamic-zero-point activation-tweaked pads swapped"""
FLOAT_FAULTS = "factor-loud factor-quiet activation-dropped activation-replaced mode"
# By name: the cause, and the edit.
FAULTS: dict[str, tuple[str, Callable[[Editor], NodeProto]]] = {
    **{name: file_faults.FAULTS[name] for name in FILE_FAULTS.split()},
    **{name: float_faults.FAULTS[name] for name in FLOAT_FAULTS.split()},
    "float-layout": float_faults.FAULTS["layout"],
    "float-bias-lost": ("bias-mismatch", partial(float_bias, change=lambda _, values: 0 * values)),
    "float-bias-one-channel": ("bias-mismatch", partial(float_bias, change=float_faults.one_channel)),
    "miswired": ("input-miswired", miswire),
}


def plant(
    fault: str, source: Run, healthy: Run, inputs: Arrays, random: np.random.Generator
) -> tuple[onnx.ModelProto, list[str]] | None:
    """The spoilt file and its right tensors; None if the fault has no place where it changes an output."""
    for _ in range(ATTEMPTS):
        editor = ToolEditor(healthy, random)
        try:
            spoilt = FAULTS[fault][1](editor)
            tensors = twins(ToolEditor(source, random), ToolEditor(healthy, random), spoilt)
        except LookupError:
            continue
        model = editor.finished()
        try:
            outputs = run_literally(model, inputs)
        except REFUSALS:  # another fault than the one meant, such as an AveragePool of integers
            continue
        if any(not np.array_equal(values, healthy.values[name]) for name, values in outputs.items()):
            return model, tensors
    return None
