"""Mistakes in a quantized file, QDQ or QOperator. Each gives the node that it spoilt."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from onnx import NodeProto

from support import float_faults
from support.editing import Array, Editor, attribute, require, set_attribute

Slot = tuple[NodeProto, int]  # the integers; their scale and zero point are the next two operands


@dataclass
class Layer:
    node: NodeProto
    data: Slot
    weight: Slot
    bias: Slot | None

    @property
    def stores_bias_scale(self) -> bool:
        return self.bias is not None and self.bias[0] is not self.node


def layers(editor: Editor) -> list[Layer]:
    found = []
    for node in editor.nodes("QLinearConv QLinearMatMul QGemm"):
        index = 6 if node.op_type == "QGemm" else 8
        has_bias = len(node.input) > index and node.input[index]
        found.append(Layer(node, (node, 0), (node, 3), (node, index) if has_bias else None))
    for node in editor.nodes("Conv ConvTranspose Gemm MatMul"):
        writers = [editor.producer(name) for name in node.input] + [None]
        data, weight, bias = ((w, 0) if w and w.op_type == "DequantizeLinear" else None for w in writers[:3])
        if data and weight:
            found.append(Layer(node, data, weight, bias))
    return [layer for layer in found if editor.is_constant(layer.weight[0].input[layer.weight[1]])]


def scale_by(editor: Editor, slot: Slot, offset: int, factor: Array | float) -> None:
    values = editor.get(slot[0], slot[1] + offset)
    editor.put(
        slot[0], slot[1] + offset, values * factor if values.dtype.kind == "f" else np.rint(values * factor)
    )


def biased_layer(editor: Editor) -> tuple[Layer, Slot]:
    return editor.pick([(layer, layer.bias) for layer in layers(editor) if layer.bias])


def bias_times(editor: Editor, factor: float) -> NodeProto:
    layer, bias = biased_layer(editor)
    scale_by(editor, bias, 0, factor)
    return layer.node


def bias_one_channel(editor: Editor) -> NodeProto:
    layer, bias = biased_layer(editor)
    values = editor.get(*bias)
    channel = np.abs(values).argmax()
    step, limits = int(values[channel]) // 8, np.iinfo(values.dtype)
    values[channel] += step if limits.min <= int(values[channel]) + step <= limits.max else -step
    editor.put(*bias, values)
    return layer.node


def bias_scale(editor: Editor, factor: float, *, requantized: bool) -> NodeProto:
    """Requantized, the file is right when run literally."""
    layer, bias = biased_layer(editor)
    if layer.stores_bias_scale:
        scale_by(editor, bias, 1, factor)
    if requantized or not layer.stores_bias_scale:
        scale_by(editor, bias, 0, 1 / factor)
    return layer.node


def weight_scale(editor: Editor, factor: float) -> NodeProto:
    layer = editor.pick(layers(editor))
    scale_by(editor, layer.weight, 1, factor)
    return layer.node


def weight_scales_rolled(editor: Editor) -> NodeProto:
    layer = editor.pick(layers(editor))
    scales = editor.get(layer.weight[0], layer.weight[1] + 1)
    require(scales.size > 2)
    editor.put(layer.weight[0], layer.weight[1] + 1, np.roll(scales, 1))
    return layer.node


def weight_zero_point(editor: Editor) -> NodeProto:
    layer = editor.pick(layers(editor))
    editor.put(layer.weight[0], layer.weight[1] + 2, editor.get(layer.weight[0], layer.weight[1] + 2) + 2)
    return layer.node


def weight_axis(editor: Editor) -> NodeProto:
    layer = editor.pick([layer for layer in layers(editor) if layer.weight[0] is not layer.node])
    reader = layer.weight[0]
    require(editor.get(reader, 1).size == editor.get(reader, 0).shape[0] == editor.get(reader, 0).shape[1])
    set_attribute(reader, "axis", 1 - attribute(reader, "axis", 1))
    return layer.node


def weight_layout(editor: Editor) -> NodeProto:
    layer = editor.pick(layers(editor))
    editor.put(*layer.weight, float_faults.rearranged(editor, editor.get(*layer.weight)))
    return layer.node


def weight_channel_halved(editor: Editor) -> NodeProto:
    layer = editor.pick([layer for layer in layers(editor) if layer.node.op_type in ("Conv", "QLinearConv")])
    values = editor.get(*layer.weight)
    require(values.dtype.kind == "i")
    channel = editor.random.integers(len(values))
    values[channel] = np.rint(values[channel] / 2)
    editor.put(*layer.weight, values)
    return layer.node


def rescale_bias(editor: Editor, layer: Layer, factor: float) -> None:
    """With an odd factor, rounding twice gives what rounding once would."""
    if layer.bias:
        scale_by(editor, layer.bias, 0, 1 / factor)
        if layer.stores_bias_scale:
            scale_by(editor, layer.bias, 1, factor)


def coarse_weights(editor: Editor) -> NodeProto:
    layer = editor.pick(layers(editor))
    scale_by(editor, layer.weight, 0, 1 / 201)
    scale_by(editor, layer.weight, 1, 201)
    rescale_bias(editor, layer, 201)
    return layer.node


def writer_of(editor: Editor, slot: Slot) -> NodeProto:
    """The node that computes what these integers hold; a QuantizeLinear for a graph input."""
    writer = editor.producer(slot[0].input[slot[1]])
    assert writer is not None
    return (editor.producer(writer.input[0]) or writer) if writer.op_type == "QuantizeLinear" else writer


def reader_differs(editor: Editor, factor: float, offset: int) -> NodeProto:
    node, index = slot = editor.pick(layers(editor)).data
    zero_point = editor.get(node, index + 2)
    scale_by(editor, slot, 1, factor)
    editor.put(node, index + 2, np.where(zero_point > offset, zero_point - offset, zero_point + offset))
    return writer_of(editor, slot)


def any_reader_differs(editor: Editor) -> NodeProto:
    """Of a node that is no layer, or of a graph output."""
    slots = [
        (node, 0)
        for node in editor.nodes("DequantizeLinear QLinearAdd QLinearMul QLinearSigmoid QLinearSoftmax")
    ]
    slots += [(node, 3) for node in editor.nodes("QLinearAdd QLinearMul")] + [
        (n, 2) for n in editor.nodes("QLinearConcat")
    ]
    slot = editor.pick([(node, index) for node, index in slots if editor.producer(node.input[index])])
    writer = writer_of(editor, slot)
    require(not editor.is_constant(writer.input[0]) and writer.op_type != "Constant")
    scale_by(editor, slot, 1, 1.05)
    return writer


def constant_scale(editor: Editor) -> NodeProto:
    """Of an embedding table, or of a normalization's gain."""
    places = [(node, 1) for node in editor.nodes("LayerNormalization BatchNormalization")]
    node, index = editor.pick(places + [(node, 0) for node in editor.nodes("Gather")])
    reader = editor.producer(node.input[index])
    if reader is None or reader.op_type != "DequantizeLinear":
        raise LookupError
    scale_by(editor, (reader, 0), 1, 1.1)
    return node


def dynamic_scale(editor: Editor) -> NodeProto:
    node = editor.pick([node for node in editor.nodes("Mul") if node.name.endswith("_scales_mul")])
    scale_by(editor, (node, 0), 1, 1.04)
    return node


def dynamic_zero_point(editor: Editor) -> NodeProto:
    node = editor.pick(editor.nodes("MatMulInteger ConvInteger"))
    editor.put(node, 3, editor.get(node, 3) + 2)
    return node


def recalibrate(editor: Editor, new_scale: Callable[[float], float]) -> NodeProto:
    """Another scale for the writer and all readers of a tensor, with the biases that depend on it redone."""
    slot = editor.pick(layers(editor)).data
    name, old = slot[0].input[slot[1] + 1], float(editor.get(slot[0], slot[1] + 1).item())
    new = new_scale(old)
    for layer in layers(editor):
        if layer.bias and layer.data[0].input[1] == name and 0 < new < np.inf:
            require(new > old)  # a finer scale would need the float bias
            rescale_bias(editor, layer, new / old)
    first = editor.readers(name)[0]
    for node in editor.readers(name):
        for index in [i for i, operand in enumerate(node.input) if operand == name]:
            editor.put(node, index, new)
    return (editor.producer(first.input[0]) or first) if first.op_type == "QuantizeLinear" else first


def miswire(editor: Editor) -> NodeProto:
    """Reads the input of another layer, with that tensor's own scale and zero point."""
    every = layers(editor)
    order = {node.output[0]: i for i, node in enumerate(editor.graph.node)}
    shapes = {name.removesuffix("_quantized"): shape for name, shape in editor.shapes().items()}

    def shape(layer: Layer) -> list[int] | None:
        return shapes.get(layer.data[0].input[0].removesuffix("_quantized"))

    layer, other = editor.pick(
        [
            (layer, other)
            for layer in every
            for other in every
            if order[other.node.output[0]] < order[layer.node.output[0]]
            and shape(layer)
            and shape(layer) == shape(other)
            and layer.data[0].input[0] != other.data[0].input[0]
        ]
    )
    count = 3 if layer.data[0] is layer.node else 1
    layer.node.input[:count] = other.node.input[:count]
    return layer.node


def miswire_integers(editor: Editor) -> NodeProto:
    """The same, but the layer keeps its own scale and zero point."""
    before = {node.output[0]: list(node.input) for node in editor.nodes("QLinearConv QLinearMatMul QGemm")}
    node = miswire(editor)
    node.input[1:3] = before[node.output[0]][1:3]
    return node


def spelled_activation(editor: Editor) -> NodeProto:
    """ONNX Runtime spells HardSwish as x * HardSigmoid(x), in nodes without names."""
    node = editor.pick([node for node in editor.nodes("HardSigmoid") if "HardSwish" in node.output[0]])
    set_attribute(node, "alpha", 0.2)
    while node.op_type not in ("Mul", "QLinearMul"):
        node = editor.readers(node.output[0])[0]
    return NodeProto(name=node.output[0])


def dangling_input(editor: Editor) -> NodeProto:
    node = editor.pick(layers(editor)).node
    node.input[0] = "nothing"
    return node


def cycle(editor: Editor) -> NodeProto:
    node = editor.pick(layers(editor)).node
    node.input[0] = node.output[0]
    return node


def too_many_scales(editor: Editor) -> NodeProto:
    layer = editor.pick(layers(editor))
    editor.put(layer.weight[0], layer.weight[1] + 1, np.full(101, 0.01))
    return layer.node


# By name: the cause, and the edit.
FAULTS: dict[str, tuple[str, Callable[[Editor], NodeProto]]] = {
    "bias-zeroed": ("bias-mismatch", partial(bias_times, factor=0)),
    "bias-doubled": ("bias-mismatch", partial(bias_times, factor=2)),
    "bias-one-channel": ("bias-mismatch", bias_one_channel),
    "bias-scale-loud": ("bias-scale", partial(bias_scale, factor=3, requantized=False)),
    "bias-scale-quiet": ("bias-scale", partial(bias_scale, factor=1.1, requantized=True)),
    "scale-loud": ("weight-qparams", partial(weight_scale, factor=2)),
    "scale-quiet": ("weight-qparams", partial(weight_scale, factor=1.03)),
    "scale-smaller": ("weight-qparams", partial(weight_scale, factor=0.95)),
    "scales-rolled": ("weight-qparams", weight_scales_rolled),
    "zero-point": ("weight-qparams", weight_zero_point),
    "axis": ("weight-qparams", weight_axis),
    "layout": ("weight-layout", weight_layout),
    "channel-halved": ("weight-factor", weight_channel_halved),
    "reader-loud": ("qparams-mismatch", partial(reader_differs, factor=2, offset=0)),
    "reader-quiet": ("qparams-mismatch", partial(reader_differs, factor=1.01, offset=0)),
    "reader-zero-point": ("qparams-mismatch", partial(reader_differs, factor=1, offset=1)),
    "reader-any": ("qparams-mismatch", any_reader_differs),
    "constant-scale": ("weight-qparams", constant_scale),
    "dynamic-scale": ("weight-qparams", dynamic_scale),
    "dynamic-zero-point": ("weight-qparams", dynamic_zero_point),
    "spelled-activation": ("activation-changed", spelled_activation),
    "scale-one": ("uncalibrated", partial(recalibrate, new_scale=lambda _: 1)),
    "scale-zero": ("uncalibrated", partial(recalibrate, new_scale=lambda _: 0)),
    "scale-infinite": ("uncalibrated", partial(recalibrate, new_scale=lambda _: np.inf)),
    "range-narrow": ("range-clipped", partial(recalibrate, new_scale=lambda scale: scale / 21)),
    "weight-coarse": ("weight-collapse", coarse_weights),
    "range-wide": ("range-wasted", partial(recalibrate, new_scale=lambda scale: scale * 101)),
    "activation-tweaked": ("activation-changed", float_faults.tweak_activation),
    "pads": ("attribute-changed", float_faults.shift_pads),
    "shape": ("attribute-changed", float_faults.change_shape),
    "swapped": ("input-miswired", float_faults.swap_operands),
    "miswired": ("input-miswired", miswire),
    "miswired-integers": ("input-miswired", miswire_integers),
    "dangling": ("invalid-model", dangling_input),
    "cycle": ("invalid-model", cycle),
    "too-many-scales": ("invalid-model", too_many_scales),
}
