"""Methods that move a quantized layer's parameters away from plain rounding, to lower its error."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view

from support.editing import Array, Editor, attribute, require
from support.file_faults import Layer, layers

sys.path.append(str(Path(__file__).resolve().parents[2]))
import record_onnxruntime as recorder


def as_rows(node: onnx.NodeProto, data: Array, weight: Array) -> Array:
    """The layer's inputs, one row for each output position."""
    if node.op_type == "Gemm":
        return data.astype(np.float64)
    top, left, bottom, right = attribute(node, "pads", [0] * 4)
    rows, columns = attribute(node, "strides", [1, 1])
    padded = np.pad(data, ((0, 0), (0, 0), (top, bottom), (left, right)))
    windows = sliding_window_view(padded, weight.shape[2:], axis=(2, 3))[:, :, ::rows, ::columns]
    return windows.transpose(0, 2, 3, 1, 4, 5).reshape(-1, weight[0].size).astype(np.float64)


def tunable(
    editor: Editor, fused: onnx.ModelProto, data: dict[str, Array]
) -> Iterator[tuple[Layer, Array, Array]]:
    """Each plain layer with its float weights, in steps, and its float inputs."""
    source = Editor(fused, editor.random)
    values = data | recorder.record(fused, data, recorder.inner_tensors(fused.graph))[0]
    nodes = {
        node.name: node
        for node in source.nodes("Conv Gemm")
        if node.op_type == "Conv" or attribute(node, "transB")
    }
    require(nodes)
    for layer in layers(editor):
        node = nodes.get(layer.node.name)
        if node and layer.bias and attribute(node, "group", 1) == 1:
            weight = source.get(node, 1)
            steps = weight.reshape(len(weight), -1) / editor.get(layer.weight[0], 1).reshape(-1, 1)
            yield layer, steps, as_rows(node, values[node.input[0]], weight)


def correct_bias(editor: Editor, fused: onnx.ModelProto, data: dict[str, Array]) -> None:
    """Takes the mean error of the rounded weights out of the bias."""
    for layer, steps, rows in tunable(editor, fused, data):
        assert layer.bias
        error = (
            (editor.get(*layer.weight).reshape(steps.shape) - steps)
            @ rows.mean(0)
            / editor.get(layer.data[0], 1)
        )
        editor.put(*layer.bias, editor.get(*layer.bias) - np.rint(error))


def round_adaptively(editor: Editor, fused: onnx.ModelProto, data: dict[str, Array]) -> None:
    """Rounds each weight up or down, whichever leaves the layer's output nearer."""
    for layer, steps, rows in tunable(editor, fused, data):
        stored = editor.get(*layer.weight)
        levels, products = stored.reshape(steps.shape).astype(np.float64), rows.T @ rows
        for column in 2 * list(range(steps.shape[1])):
            pull = (levels - steps) @ products[column] / max(products[column, column], 1e-12)
            low = np.floor(steps[:, column])
            levels[:, column] = np.rint(levels[:, column] - pull).clip(low, low + 1).clip(-127, 127)
        editor.put(*layer.weight, levels.reshape(stored.shape))


TUNINGS: dict[str, Callable[[Editor, onnx.ModelProto, dict[str, Array]], None]] = {
    "bias-correction": correct_bias,
    "adaptive-rounding": round_adaptively,
}
