"""A runtime with a mistake is ONNX Runtime on an edited copy of the file that qcheck is given."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support import float_faults
from support.editing import Editor

# Those of file_faults that a kernel could have.
INTEGER_FAULTS = (
    "bias-zeroed",
    "bias-doubled",
    "bias-one-channel",
    "scale-loud",
    "scale-quiet",
    "zero-point",
    "axis",
    "layout",
    "channel-halved",
    "activation-tweaked",
    "pads",
    "swapped",
)
MANTISSA_BITS = {"tf32": 10, "float16": 10, "bfloat16": 7}
LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def in_precision(model: onnx.ModelProto, precision: str) -> onnx.ModelProto:
    """Rounds the operands of products, and but for TF32 the inputs of norms, pools and activations too."""
    result = Editor(model, np.random.default_rng(0)).model
    splitter = np.float32(2 ** (23 - MANTISSA_BITS[precision]) + 1)
    result.graph.initializer.append(numpy_helper.from_array(np.asarray(splitter), "splitter"))
    others = f"{float_faults.ACTIVATIONS} Sigmoid LayerNormalization MaxPool GlobalAveragePool".split()
    nodes = []
    for node in result.graph.node:
        count = 2 if node.op_type in LAYERS else int(precision != "tf32" and node.op_type in others)
        for index in range(count):
            # Veltkamp's splitting: c - (c - x) keeps the leading bits of x.
            exact, name = node.input[index], f"{node.output[0]}.rounded{index}"
            nodes += [
                helper.make_node("Mul", [exact, "splitter"], [f"{name}.c"]),
                helper.make_node("Sub", [f"{name}.c", exact], [f"{name}.d"]),
                helper.make_node("Sub", [f"{name}.c", f"{name}.d"], [name]),
            ]
            node.input[index] = name
        nodes.append(node)
    result.graph.CopyFrom(
        helper.make_graph(nodes, "rounded", result.graph.input, result.graph.output, result.graph.initializer)
    )
    return result
