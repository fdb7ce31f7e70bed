"""Mistakes that a converter makes in the float model. Each gives the node that it spoilt."""

from collections.abc import Callable
from functools import partial

from onnx import NodeProto, helper

from support.editing import Array, Editor, attribute, require, set_attribute

ACTIVATIONS = "Relu Clip LeakyRelu HardSwish Tanh"


def layer(editor: Editor, ops: str = "Conv ConvTranspose Gemm MatMul") -> NodeProto:
    return editor.pick([node for node in editor.nodes(ops) if editor.is_constant(node.input[1])])


def output_axis(node: NodeProto) -> int:
    return 0 if node.op_type == "Conv" or attribute(node, "transB") else 1


def one_channel(editor: Editor, bias: Array) -> Array:
    bias.flat[editor.random.integers(bias.size)] += 0.15
    return bias


def bias(editor: Editor, change: Callable[[Editor, Array], Array]) -> NodeProto:
    places = [
        (node, 2) for node in editor.nodes("Conv ConvTranspose Gemm BatchNormalization LayerNormalization")
    ]
    places += [(node, side) for node in editor.nodes("Add") for side in (0, 1)]
    node, index = editor.pick(
        [(n, i) for n, i in places if len(n.input) > i and editor.is_constant(n.input[i])]
    )
    require(editor.get(node, index).size > 1)
    editor.put(node, index, change(editor, editor.get(node, index)))
    return node


def weight_factor(editor: Editor, spread: float, *, along_inputs: bool = False) -> NodeProto:
    node = layer(editor)
    weight = editor.get(node, 1)
    axis = 1 - output_axis(node) if along_inputs else output_axis(node)
    require(min(weight.shape[:2]) > 2 or not along_inputs)
    factors = 1 + spread * editor.random.uniform(0.3, 1, weight.shape[axis])
    editor.put(node, 1, (weight.swapaxes(axis, -1) * factors).swapaxes(axis, -1))
    return node


def epsilon(editor: Editor) -> NodeProto:
    node = editor.pick(editor.nodes("BatchNormalization"))
    set_attribute(node, "epsilon", 0.2)
    return node


def rearranged(editor: Editor, weight: Array) -> Array:
    choices = [weight.swapaxes(0, 1)] if weight.shape[0] == weight.shape[1] else []
    if weight.ndim == 4 and weight.shape[2] > 1:
        choices += [weight.swapaxes(2, 3), weight[:, :, ::-1, ::-1]]
    if weight.ndim == 4 and min(weight.shape[1:]) > 1:
        choices += [weight.transpose(0, 2, 3, 1).reshape(weight.shape)]
    return editor.pick(choices or [weight.swapaxes(0, 1).reshape(weight.shape)])


def weight_layout(editor: Editor) -> NodeProto:
    node = layer(editor)
    editor.put(node, 1, rearranged(editor, editor.get(node, 1)))
    return node


def drop(editor: Editor, nodes: list[NodeProto]) -> NodeProto:
    node, copy = editor.pick(nodes), NodeProto()
    copy.CopyFrom(node)
    editor.bypass(node)
    return copy


def drop_activation(editor: Editor) -> NodeProto:
    return drop(editor, editor.nodes(ACTIVATIONS + " Gelu"))


def replace_activation(editor: Editor) -> NodeProto:
    node = editor.pick(editor.nodes(ACTIVATIONS + " Sigmoid HardSigmoid"))
    others = {"Relu": "LeakyRelu", "Tanh": "Sigmoid", "Sigmoid": "HardSigmoid", "HardSigmoid": "Sigmoid"}
    node.op_type = others.get(node.op_type, "Relu")
    del node.attribute[:], node.input[1:]
    if node.op_type == "LeakyRelu":
        set_attribute(node, "alpha", 0.1)
    return node


def tweak_activation(editor: Editor) -> NodeProto:
    node = editor.pick(editor.nodes("LeakyRelu HardSigmoid Clip QLinearLeakyRelu"))
    if node.op_type == "Clip":
        editor.put(node, 2, 4)
    else:
        set_attribute(node, "alpha", attribute(node, "alpha") * 1.2)
    return node


def shift_pads(editor: Editor) -> NodeProto:
    windows = editor.nodes("Conv QLinearConv ConvInteger MaxPool")
    node = editor.pick([node for node in windows if any(attribute(node, "pads", []))])
    top, left, bottom, right = attribute(node, "pads")
    set_attribute(node, "pads", [top - 1, left, bottom + 1, right])
    return node


def change_shape(editor: Editor) -> NodeProto:
    node = editor.pick([n for n in editor.nodes("Conv QLinearConv MaxPool") if any(attribute(n, "pads", []))])
    name, value = editor.pick([("pads", [0] * 4), ("strides", [3 - attribute(node, "strides")[0]] * 2)])
    set_attribute(node, name, value)
    del editor.graph.value_info[:]
    return node


def change_mode(editor: Editor) -> NodeProto:
    node = editor.pick(
        editor.nodes("MaxPool AveragePool GlobalAveragePool Resize Softmax LayerNormalization Gemm")
    )
    if node.op_type.endswith("Pool"):
        others = {"MaxPool": "AveragePool", "AveragePool": "MaxPool", "GlobalAveragePool": "GlobalMaxPool"}
        node.op_type = others[node.op_type]
        for name in ("dilations", "count_include_pad", "storage_order"):
            set_attribute(node, name, None)
    else:
        changes = {
            "Resize": ("coordinate_transformation_mode", "align_corners"),
            "Softmax": ("axis", -2),
            "LayerNormalization": ("epsilon", 0.05),
        }
        set_attribute(node, *changes[node.op_type])
    return node


def drop_norm(editor: Editor) -> NodeProto:
    return drop(editor, editor.nodes("BatchNormalization"))


def drop_residual(editor: Editor) -> NodeProto:
    shapes = editor.shapes()
    return drop(
        editor, [n for n in editor.nodes("Add") if shapes.get(n.input[0], 0) == shapes.get(n.input[1])]
    )


def add_activation(editor: Editor) -> NodeProto:
    node = editor.pick(editor.nodes("BatchNormalization Gemm"))
    require(all(reader.op_type in ("Add", "GlobalAveragePool") for reader in editor.readers(node.output[0])))
    output, node.output[0] = node.output[0], "unrectified"
    editor.graph.node.insert(
        list(editor.graph.node).index(node) + 1, helper.make_node("Relu", node.output, [output])
    )
    return node


def norm_factor(editor: Editor) -> NodeProto:
    node = editor.pick(editor.nodes("LayerNormalization"))
    editor.put(node, 1, editor.get(node, 1) * 1.05)
    return node


def swap_operands(editor: Editor) -> NodeProto:
    node = editor.pick([node for node in editor.nodes("Concat") if attribute(node, "axis") > 0])
    node.input.reverse()
    return node


def miswire(editor: Editor) -> NodeProto:
    """Reads an earlier tensor of the same shape, one that a fused graph has too."""
    shapes, seen, choices = editor.shapes(), list[str](), list[tuple[NodeProto, int, str]]()
    for node in editor.graph.node:
        operands = (
            range(2 if node.op_type == "Add" else 1)
            if node.op_type in ("Conv", "Gemm", "MatMul", "Add")
            else []
        )
        for i in operands:
            shape = shapes.get(node.input[i])
            if (
                shape
                and all(shape)
                and not (node.op_type == "Add" and any(map(editor.is_constant, node.input)))
            ):
                choices += [
                    (node, i, name)
                    for name in seen[-4:]
                    if shapes.get(name) == shape and name not in node.input
                ]
        if node.op_type in (ACTIVATIONS + " MaxPool LayerNormalization").split():
            seen.append(node.output[0])
    node, index, name = editor.pick(choices)
    node.input[index] = name
    return node


# By name: the cause, and the edit.
FAULTS: dict[str, tuple[str, Callable[[Editor], NodeProto]]] = {
    "bias-lost": ("bias-mismatch", partial(bias, change=lambda _, values: 0 * values)),
    "bias-doubled": ("bias-mismatch", partial(bias, change=lambda _, values: 2 * values)),
    "bias-one-channel": ("bias-mismatch", partial(bias, change=one_channel)),
    "factor-loud": ("weight-factor", partial(weight_factor, spread=1.0)),
    "factor-quiet": ("weight-factor", partial(weight_factor, spread=0.06)),
    "factor-wrong-axis": ("weight-factor", partial(weight_factor, spread=0.6, along_inputs=True)),
    "epsilon": ("weight-factor", epsilon),
    "norm-dropped": ("weight-factor", drop_norm),
    "norm-factor": ("weight-factor", norm_factor),
    "residual-dropped": ("input-miswired", drop_residual),
    "activation-added": ("activation-changed", add_activation),
    "layout": ("weight-layout", weight_layout),
    "activation-dropped": ("activation-changed", drop_activation),
    "activation-replaced": ("activation-changed", replace_activation),
    "activation-tweaked": ("activation-changed", tweak_activation),
    "pads": ("attribute-changed", shift_pads),
    "mode": ("attribute-changed", change_mode),
    "swapped": ("input-miswired", swap_operands),
    "miswired": ("input-miswired", miswire),
}
