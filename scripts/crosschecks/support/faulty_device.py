"""Runs a QDQ model in numpy, as a device would whose kernel for one Conv has a mistake."""

from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import NodeProto, numpy_helper
from onnx.reference import ReferenceEvaluator

from support.editing import Array, attribute

MISTAKES = ("padding-value", "wraparound", "rounding-mode")


def convolve(node: NodeProto, operands: list[Array], filler: float) -> Array:
    top, left, bottom, right = attribute(node, "pads", [0] * 4)
    rows, columns = attribute(node, "strides", [1, 1])
    groups, weight = attribute(node, "group", 1), operands[1].astype(np.float64)
    padded = np.pad(operands[0], ((0, 0), (0, 0), (top, bottom), (left, right)), constant_values=filler)
    windows = sliding_window_view(padded, weight.shape[2:], axis=(2, 3))[:, :, ::rows, ::columns]
    grouped = windows.reshape(len(windows), groups, -1, *windows.shape[2:])
    sums = np.einsum(
        "ngchwij,gocij->ngohw", grouped, weight.reshape(groups, -1, *weight.shape[1:]), optimize=True
    )
    output: Array = sums.reshape(len(sums), -1, *sums.shape[3:])
    return (output + operands[2][:, None, None] if len(operands) > 2 else output).astype(np.float32)


def quantize(real: Array, scale: Array, zero_point: Array, mistake: str | None) -> Array:
    levels = (np.floor if mistake == "rounding-mode" else np.rint)(real / scale).astype(np.int64) + zero_point
    limits = np.iinfo(zero_point.dtype)
    narrowed: Array = (levels if mistake == "wraparound" else levels.clip(limits.min, limits.max)).astype(
        limits.dtype
    )
    return narrowed


def dequantize(node: NodeProto, levels: Array, scale: Array, zero_point: Array | int = 0) -> Array:
    shape = (
        [-1 if axis == attribute(node, "axis", 1) else 1 for axis in range(levels.ndim)]
        if scale.size > 1
        else []
    )
    real: Array = (levels.astype(np.int64) - np.reshape(zero_point, shape)).astype(
        np.float32
    ) * scale.reshape(shape)
    return real


def run(
    model: onnx.ModelProto, inputs: dict[str, Array], faulty: NodeProto, mistake: str | None
) -> dict[str, Array]:
    """Gives every tensor."""
    values: dict[str, Any] = {value.name: numpy_helper.to_array(value) for value in model.graph.initializer}
    values |= inputs | {"": None}
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    lowest = {}  # by dequantized tensor: what the integer 0 stands for
    for node in model.graph.node:
        operands = [values[name] for name in node.input]
        if node.op_type == "QuantizeLinear":
            results = [
                quantize(
                    operands[0],
                    operands[1],
                    operands[2],
                    mistake if node.input[0] == faulty.output[0] else None,
                )
            ]
        elif node.op_type == "DequantizeLinear":
            results = [dequantize(node, *operands)]
            lowest[node.output[0]] = dequantize(node, 0 * operands[0], *operands[1:]).flat[0]
        elif node.op_type == "Conv":
            wrong = mistake == "padding-value" and node.output[0] == faulty.output[0]
            results = [convolve(node, operands, lowest[node.input[0]] if wrong else 0)]
        else:
            feeds = {name: values[name] for name in node.input if name}
            results = [np.asarray(r) for r in ReferenceEvaluator(node, opsets=opsets).run(None, feeds)]
        values.update(zip(node.output, results, strict=True))
    return values
