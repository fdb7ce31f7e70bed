"""Writes a seeded decoder of Llama's shape, its 4-bit form by ONNX Runtime's quantizer, and tokens.

Usage: decoder.py FOLDER LAYERS WIDTH
"""

import logging
import os
import sys
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before ONNX Runtime loads

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

HEAD, TOKENS, QUERIES_PER_KEY = 64, 128, 4
folder, layers, width = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
hidden, words, key_width = width * 11 // 4, width * 16, width // QUERIES_PER_KEY
random = np.random.default_rng(0)
nodes: list[onnx.NodeProto] = []
constants: list[TensorProto] = []


def constant(name: str, values: Any) -> str:
    constants.append(numpy_helper.from_array(np.asarray(values), name))
    return name


def matrix(name: str, rows: int, columns: int, deviation: float) -> str:
    """Straight to the disk, since protobuf would hold several copies."""
    tensor = TensorProto(
        name=name, data_type=TensorProto.FLOAT, dims=[rows, columns], data_location=TensorProto.EXTERNAL
    )
    with (folder / "float.data").open("ab") as file:
        place = {"location": "float.data", "offset": file.tell(), "length": 4 * rows * columns}
        (random.standard_normal((rows, columns), np.float32) * np.float32(deviation)).tofile(file)
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))
    constants.append(tensor)
    return name


def apply(op: str, name: str, *inputs: str, more: tuple[str, ...] = (), **attributes: Any) -> str:
    nodes.append(helper.make_node(op, inputs, [name, *more], name, **attributes))
    return name


def linear(name: str, x: str, rows: int, columns: int, gain: float = 1) -> str:
    return apply("MatMul", name, x, matrix(f"{name}.weight", rows, columns, gain / rows**0.5))


def norm(name: str, x: str) -> str:
    gains = constant(f"{name}.weight", random.uniform(0.7, 1.3, width).astype(np.float32))
    return apply("SimplifiedLayerNormalization", name, x, gains, axis=-1, epsilon=1e-5)


def cache(kind: str, layer: int) -> tuple[str, ...]:
    return f"{kind}.{layer}.key", f"{kind}.{layer}.value"


def block(layer: int, x: str) -> str:
    at = f"layers.{layer}."
    y = norm(at + "norm1", x)
    sizes = {"q": width, "k": key_width, "v": key_width}
    attended = apply(
        "GroupQueryAttention",
        at + "attention",
        *(linear(at + name, y, width, size) for name, size in sizes.items()),
        *cache("past", layer),
        *("lengths", "total", "cos", "sin"),
        more=cache("present", layer),
        domain="com.microsoft",
        num_heads=width // HEAD,
        kv_num_heads=key_width // HEAD,
        do_rotary=1,
    )
    x = apply("Add", at + "add1", x, linear(at + "out", attended, width, width, 0.3))
    y = norm(at + "norm2", x)
    gate = linear(at + "gate", y, width, hidden)
    gate = apply("Mul", at + "silu", gate, apply("Sigmoid", at + "sigmoid", gate))
    y = apply("Mul", at + "gated", gate, linear(at + "up", y, width, hidden))
    return apply("Add", at + "add2", x, linear(at + "down", y, hidden, width, 0.3))


def cache_values(kind: str) -> list[onnx.ValueInfoProto]:
    shape: list[str | int] = ["N", key_width // HEAD, kind, HEAD]
    names = [name for layer in range(layers) for name in cache(kind, layer)]
    return [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in names]


def build() -> onnx.ModelProto:
    angles = np.outer(np.arange(TOKENS), 1e4 ** np.linspace(0, -1, HEAD // 2, endpoint=False))
    constant("cos", np.cos(angles).astype(np.float32))
    constant("sin", np.sin(angles).astype(np.float32))
    counts = apply("ReduceSum", "counts", "mask", constant("axis", [1]), keepdims=0)
    apply("Cast", "lengths", apply("Sub", "last", counts, constant("one", 1)), to=TensorProto.INT32)
    longest = apply("Gather", "longest", apply("Shape", "shape", "mask"), "one")
    apply("Cast", "total", longest, to=TensorProto.INT32)
    x = apply("Gather", "embed", matrix("table", words, width, 1), "ids")
    for layer in range(layers):
        x = block(layer, x)
    logits = linear("logits", norm("norm", x), width, words)
    ids, mask = (
        helper.make_tensor_value_info(name, TensorProto.INT64, ["N", name]) for name in ("ids", "mask")
    )
    scores = helper.make_tensor_value_info(logits, TensorProto.FLOAT, ["N", "ids", words])
    graph = helper.make_graph(
        nodes, "decoder", [ids, mask, *cache_values("past")], [scores, *cache_values("present")], constants
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


folder.mkdir()
onnx.save(build(), folder / "float.onnx")
logging.disable(logging.INFO)
quantizer = MatMulNBitsQuantizer(onnx.load(folder / "float.onnx"), block_size=32, is_symmetric=False)
quantizer.process()
quantizer.model.save_model_to_file(str(folder / "q4.onnx"), True)
masks = np.ones((400, TOKENS), np.int64)
masks[1::2, 100:] = 0
np.savez(folder / "tokens.npz", ids=random.integers(0, words, masks.shape), mask=masks)
