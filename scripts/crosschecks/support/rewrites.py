"""Changes that tools make to a float model on purpose, and that leave its outputs as they were."""

from collections.abc import Callable

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from support.editing import Array, Editor, attribute, require
from support.float_faults import output_axis


def scale_axis(editor: Editor, node: NodeProto, index: int, axis: int, factors: Array | float) -> None:
    editor.put(node, index, (editor.get(node, index).swapaxes(axis, -1) * factors).swapaxes(axis, -1))


def next_node(editor: Editor, node: NodeProto, through: str = "") -> NodeProto | None:
    readers = [reader for reader in editor.readers(node.output[0]) if reader.op_type != "Shape"]
    if len(readers) == 1 and readers[0].op_type in through.split():
        return next_node(editor, readers[0], through)
    return readers[0] if len(readers) == 1 else None


def equalize(editor: Editor) -> None:
    """Cross-layer equalization, of every pair of layers with only a ReLU between them."""
    count = 0
    for node in editor.nodes("Conv Gemm BatchNormalization"):
        after = next_node(editor, node, "Relu LeakyRelu")
        if after is None or after.op_type not in ("Conv", "Gemm") or attribute(after, "group", 1) != 1:
            continue
        factors = editor.random.uniform(0.5, 2, len(editor.get(node, 1)))
        for index in range(1, min(len(node.input), 3)):
            scale_axis(editor, node, index, 0, factors)
        scale_axis(editor, after, 1, 1 - output_axis(after), 1 / factors)
        count += 1
    require(count)


def scale_linear(editor: Editor, add: NodeProto, factors: Array | float) -> None:
    side = 0 if editor.is_constant(add.input[0]) else 1
    product = editor.producer(add.input[1 - side])
    assert product is not None
    scale_axis(editor, add, side, 0, factors)
    scale_axis(editor, product, 1, 1, factors)


def fold_attention_scale(editor: Editor) -> None:
    """The division of the scores goes into the query's weights."""
    count = 0
    for add in editor.nodes("Add"):
        product = next_node(editor, add, "Reshape Transpose")
        divide = next_node(editor, product) if product and product.op_type == "MatMul" else None
        if divide and divide.op_type == "Div":
            scale_linear(editor, add, 1 / editor.get(divide, 1))
            editor.bypass(divide)
            count += 1
    require(count)


def smooth_values(editor: Editor) -> None:
    """As SmoothQuant: the values' channels are scaled, and the layer after the attention undoes it."""
    count = 0
    for add in editor.nodes("Add"):
        product = next_node(editor, add, "Reshape Transpose")
        after = (
            next_node(editor, product, "Reshape Transpose")
            if product and product.op_type == "MatMul"
            else None
        )
        if after and after.op_type == "MatMul" and editor.is_constant(after.input[1]):
            factors = editor.random.uniform(0.5, 2, len(editor.get(after, 1)))
            scale_linear(editor, add, factors)
            scale_axis(editor, after, 1, 0, 1 / factors)
            count += 1
    require(count)


def smooth_inputs(editor: Editor) -> None:
    """As SmoothQuant with nothing to fold into: a Mul before each linear layer, undone by its weights."""
    nodes = []
    for node in editor.graph.node:
        if node.op_type in ("MatMul", "Gemm") and editor.is_constant(node.input[1]):
            axis, name = 1 - output_axis(node), f"{node.name}/smooth"
            factors = np.asarray(editor.random.uniform(0.5, 2, editor.get(node, 1).shape[axis]), np.float32)
            scale_axis(editor, node, 1, axis, 1 / factors)
            editor.graph.initializer.append(numpy_helper.from_array(factors, f"{name}/factors"))
            nodes.append(helper.make_node("Mul", [node.input[0], f"{name}/factors"], [name], name))
            node.input[0] = name
        nodes.append(NodeProto.FromString(node.SerializeToString()))
    require(len(nodes) > len(editor.graph.node))
    del editor.graph.node[:]
    editor.graph.node.extend(nodes)


REWRITES: dict[str, Callable[[Editor], None]] = {
    "equalized": equalize,
    "attention-scale": fold_attention_scale,
    "smooth-values": smooth_values,
    "smooth-inputs": smooth_inputs,
}
