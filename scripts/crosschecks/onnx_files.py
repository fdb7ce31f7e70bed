#!/usr/bin/env python3
"""Holds qcheck's reading and writing of ONNX files against onnx and ONNX Runtime.

Each small model is in an old opset, in ONNX Runtime's own operators, or quantized by ONNX Runtime.
qcheck must compute what ONNX Runtime does, and the files that it saves must pass the checker and
compute the same again. Nor may qcheck refuse an attribute that any opset gives one of its operators.

Usage: onnx_files.py QCHECK
"""

import logging
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import onnx
import onnx.parser
import onnxruntime
from numpy.typing import NDArray
from onnxruntime import quantization
from support.claims import report
from support.converters import Reader
from support.literal import Arrays, run_literally

ALLOWED = 1e-5  # of an output's largest value; one quantization step is 4e-3
RANDOM = np.random.default_rng(1)

OPSET_9 = """
g (float[2,4,6,6] x, float[4,4,3,3] W, float[4] B) => (a, b, c, d, e, f, h, i, j) <float[4] s = {1,1,2,1.5}> {
    padded = Pad <pads = [0,0,1,2,0,0,2,1], value = 0.5> (x)
    conv = Conv (padded, W, B)
    a = Clip <min = -0.5, max = 1.5> (conv)
    sliced = Slice <starts = [1,0], ends = [3,-1], axes = [1,3]> (x)
    b = Softmax <axis = 2> (sliced)
    c = Upsample (x, s)
    mean = ReduceMean <axes = [2,3]> (x)
    squeezed = Squeeze <axes = [2,3]> (mean)
    d = Unsqueeze <axes = [0]> (squeezed)
    e, f = Split <axis = 1, split = [1,3]> (x)
    h, indices = TopK <k = 2> (x)
    dropped = Dropout <ratio = 0.3> (x)
    i = LogSoftmax <axis = 3> (dropped)
    j = ReduceSum <axes = [1], keepdims = 0> (x)
}"""
OPSET_10 = """
g (float[1,2,5,7] x) => (a, b) <float[4] s = {1,1,0.6,1.7}> {
    a = Resize (x, s)
    b = Resize <mode = "linear"> (x, s)
}"""
OPSET_11 = """
g (float[1,2,4,6] x) => (a, b, c) <float[0] none = {}, int64[4] size = {1,2,6,9}> {
    a = Resize <coordinate_transformation_mode = "tf_half_pixel_for_nn", nearest_mode = "floor">
        (x, none, none, size)
    b, c = Split <axis = 3> (x)
}"""
OPSET_24 = """
g (float[2,3,8] x, float[8] S) => (a, b, c) {
    a = RMSNormalization <epsilon = 0.1> (x, S)
    b = Swish <alpha = 0.7> (x)
    c = Attention <q_num_heads = 2, kv_num_heads = 2, is_causal = 1> (x, a, b)
}"""
FUSED = """
g (float[2,3,8] x, float[1,2,5,5] image, float[3,8] rows, float[2,2,3,3] K, float[2] C, float[8,8] W,
   float[8] S, float[8] B) => (a, b, c, d, e, f, h, i, j, k) {
    a = com.microsoft.FusedConv <activation = "Clip", activation_params = [-0.5, 2.0]> (image, K, C)
    b = com.microsoft.FusedGemm <activation = "LeakyRelu", activation_alpha = 0.3, transB = 1> (rows, W, B)
    d = com.microsoft.BiasGelu (x, B)
    c = com.microsoft.FusedMatMul <alpha = 0.5, transB = 1> (x, d)
    e = com.microsoft.FastGelu (x, B)
    f = com.microsoft.QuickGelu (x)
    h, "", "", i = com.microsoft.SkipLayerNormalization <epsilon = 0.1> (x, d, S, B, S)
    j = com.microsoft.SkipSimplifiedLayerNormalization <epsilon = 0.1> (x, d, S)
    k = com.microsoft.Gelu (x)
}"""
ENCODER = """
g (int32[2,4] ids, float[5,8] E, float[6,8] P, float[8] S, float[8] B, float[8,24] W, float[24] C)
    => (a, b, c) <int32[2,4] mask = {1,1,1,0,1,1,0,0}> {
    x, lengths = com.microsoft.EmbedLayerNormalization <epsilon = 0.1> (ids, "", E, P, "", S, B, mask)
    a = com.microsoft.Attention <num_heads = 2> (x, W, C, lengths)
    b = com.microsoft.Attention <num_heads = 4, unidirectional = 1> (x, W, C, mask)
    c = com.microsoft.MultiHeadAttention <num_heads = 2> (x, a, b, C, mask)
}"""
RANGES = """
g (float[2,4,8] x, float[2,1,8] lone, float[2,4,12] wide, float[8,24] W, float[24] C, float[28] D)
    => (a, b, c) <int32[4] ends_and_starts = {4,3,1,0}> {
    a = com.microsoft.Attention <num_heads = 2> (x, W, C, ends_and_starts)
    b = com.microsoft.MultiHeadAttention <num_heads = 2, unidirectional = 1> (lone, x, a)
    c = com.microsoft.MultiHeadAttention <num_heads = 2> (x, a, wide, D)
}"""
ROTARY = """
g (float[2,3,16] x, float[2,2,3,8] heads, float[9,4] C, float[9,4] S, float[9,2] D, float[9,2] T)
    => (a, b, c, d, e, f) <int64[2,3] places = {0,1,2,5,3,8}, int64[1] first = {4}> {
    a = com.microsoft.RotaryEmbedding (x, places, C, S)
    b = com.microsoft.RotaryEmbedding <interleaved = 1> (heads, first, C, S)
    c = com.microsoft.RotaryEmbedding <num_heads = 2, rotary_embedding_dim = 4> (x, first, D, T)
    d = RotaryEmbedding <num_heads = 2> (x, C, S, places)
    e = RotaryEmbedding <interleaved = 1, rotary_embedding_dim = 4> (heads, D, T, places)
    f = com.microsoft.RotaryEmbedding <scale = 1.0> (heads, places, C, S)
}"""
CACHED = """
g (float[2,3,8] x, float[2,3,4] y, float[2,2,4,4] keys, float[2,2,4,4] values, float[2,2,2,4,4] both,
   float[2,1,4,4] few, float[1,2,3,7] bias, float[8,24] W, float[24] C)
    => (a, b, c, d, e, f, h, i, j) <int32[2,7] mask = {1,1,1,1,1,1,1,0,1,1,0,1,1,1}> {
    a, b = com.microsoft.Attention <num_heads = 2, unidirectional = 1> (x, W, C, mask, both)
    c, d, e = com.microsoft.MultiHeadAttention <num_heads = 2, unidirectional = 1>
        (x, a, x, C, mask, bias, keys, values)
    f = com.microsoft.MultiHeadAttention <num_heads = 2, scale = 0.3> (x, keys, values)
    h, i, j = Attention <q_num_heads = 2, kv_num_heads = 1, is_causal = 1, softcap = 0.9>
        (x, y, y, bias, few, few)
}"""
# A first prompt, a later one, and a step whose samples have pasts of different lengths.
GROUPED = """
g (float[{batch},{new},64] q, float[{batch},{new},32] k, float[{batch},{new},32] v,
   float[{batch},{new},128] qkv, float[1,4,{new},{total}] bias,
   float[{batch},2,{past},16] keys, float[{batch},2,{past},16] values,
   float[12,8] C, float[12,8] S, float[4] H) => (a, b, c, d, e, f, h, i, j, l)
   <int32[{batch}] last = {{{last}}}, int32 total = {{{total}}},
    int64[{batch},{new}] places = {{{places}}}> {{
    a, b, c = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
        (q, k, v, keys, values, last, total, C, S)
    d, e, f = com.microsoft.GroupQueryAttention
        <num_heads = 4, kv_num_heads = 2, do_rotary = 1, rotary_interleaved = 1,
         local_window_size = 3, scale = 0.4>
        (qkv, "", "", keys, values, last, total, C, S)
    h, k1, v1 = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2, softcap = 0.8>
        (q, k, v, keys, values, last, total, "", "", "", bias)
    i, k2, v2 = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2>
        (q, k, v, keys, values, last, total, "", "", "", "", H)
    j, k3, v3 = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2, smooth_softmax = 1>
        (q, k, v, keys, values, last, total)
    l, k4, v4 = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
        (q, k, v, keys, values, last, total, C, S, places)
}}"""
STEPS = {
    "prompt": {"batch": 2, "new": 5, "past": 0, "total": 5, "last": "4,4", "places": "2,9,3,4,5,0,1,2,3,4"},
    "chunk": {"batch": 1, "new": 3, "past": 4, "total": 7, "last": "6", "places": "2,9,3"},
    "step": {"batch": 2, "new": 1, "past": 6, "total": 7, "last": "6,3", "places": "7,2"},
    "buffer": {"batch": 1, "new": 1, "past": 9, "total": 5, "last": "4", "places": "4"},
}
BRANCHES = """
g (float[2,3] x) => (a, b, c) <float zero = {0}, bool yes = {1}> {
    sum = ReduceSum <keepdims = 0> (x)
    positive = Greater (sum, zero)
    negative = Not (positive)
    a = If (positive) <
        then_branch = t () => (float[?,3] r) { r = Concat <axis = 0> (x, x) },
        else_branch = u () => (float[?,3] r) { r = Neg (x) }>
    b = If (negative) <
        then_branch = t () => (float[2,?] r) { r = Concat <axis = 1> (x, x) },
        else_branch = u () => (float[2,?] r) { r = Exp (x) }>
    c = If (yes) <
        then_branch = t () => (float[2,3] r) <float[3] w = {1,2,3}> { r = Mul (x, w) },
        else_branch = u () => (float[2,3] r) { r = Abs (x) }>
}"""
OVERHANG = """
g (float[1,2,6,7] x) => (a, b) <float s = {0.0313}, uint8 z = {120}, float t = {0.02171}> {
    q = QuantizeLinear (x, s, z)
    mean = com.microsoft.QLinearAveragePool
        <kernel_shape = [3,2], strides = [2,2], pads = [1,0,1,0], ceil_mode = 1, count_include_pad = 1>
        (q, s, z, t, z)
    a = DequantizeLinear (mean, t, z)
    last = com.microsoft.QLinearAveragePool
        <kernel_shape = [1,3], strides = [1,2], ceil_mode = 1, count_include_pad = 1, channels_last = 1>
        (q, s, z, t, z)
    b = DequantizeLinear (last, t, z)
}"""
INTEGER = """
g (float[3,3,3,3] x) => (a, b, c, d, e, f, h)
<float s = {0.0313}, uint8 z = {120}, float t = {0.0471}, uint8 u = {99}, float[3] ws = {0.011, 0.02, 0.03},
 int8[3,3] w = {5,-60,7,33,2,-9,41,18,-27}, int8[3] wz = {1,0,-2}, float[3] bias = {0.5,-1,2},
 int8[3,3,1,1] k = {5,-60,7,33,2,-9,41,18,-27}, int8[3] kz = {0,0,0}, int32[3] kb = {900,-50,7}> {
    q = com.microsoft.QuantizeLinear (x, s, z)
    a = com.microsoft.DynamicQuantizeMatMul (x, w, ws, wz, bias)
    b = com.microsoft.MatMulIntegerToFloat (q, w, s, ws, z, wz, bias)
    c = com.microsoft.FusedMatMul <transBatchA = 1, transA = 1, transBatchB = 1> (x, a)
    positive = Greater (a, s)
    chosen = com.microsoft.QLinearWhere (positive, q, s, z, q, t, u, t, z)
    d = com.microsoft.DequantizeLinear (chosen, t, z)
    mean = com.microsoft.QLinearGlobalAveragePool <channels_last = 1> (q, s, z, t, u)
    e = DequantizeLinear (mean, t, u)
    high = com.microsoft.NhwcMaxPool <kernel_shape = [2,1]> (q)
    f = DequantizeLinear (high, s, z)
    conv = com.microsoft.QLinearConv <channels_last = 1> (q, s, z, k, ws, kz, t, u, kb)
    h = DequantizeLinear (conv, t, u)
}"""
CNN = """
g (float[2,4,8,8] x, float[4,4,3,3] K, float[4] C, float[4,8] W, float[4] B, float[4,4] M) => (y, z) {
    conv = Conv <pads = [1,1,1,1]> (x, K, C)
    leaky = LeakyRelu <alpha = 0.2> (conv)
    sum = Add (leaky, x)
    gate = Sigmoid (sum)
    gated = Mul (sum, gate)
    high = MaxPool <kernel_shape = [3,3], strides = [2,2]> (gated)
    mean = AveragePool <kernel_shape = [3,3], strides = [2,2]> (gated)
    both = Concat <axis = 1> (high, mean)
    pooled = GlobalAveragePool (both)
    flat = Flatten (pooled)
    dense = Gemm <transB = 1> (flat, W, B)
    y = MatMul (dense, M)
    z = Softmax (dense)
}"""
LOOKUP = """
g (int32[2,4] ids, float[1,4,5,5] x, float[5,8] E, float[8,8] W, float[4,4,3,3] K, float[4] C) => (y, z) {
    rows = Gather (E, ids)
    y = MatMul (rows, W)
    z = Conv (x, K, C)
}"""


def build(text: str, opset: int) -> tuple[onnx.ModelProto, Arrays]:
    """Inputs with a capital name become random weights; the others get random data."""
    header = f'<ir_version: 8, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(header + text)
    data: Arrays = {}
    for value in list(model.graph.input):
        shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        array: NDArray[Any] = RANDOM.standard_normal(shape).astype(np.float32)
        if value.name == "ids":
            array = RANDOM.integers(0, 5, shape).astype(np.int32)
        if value.name.isupper():
            model.graph.initializer.append(onnx.numpy_helper.from_array(array / 2, value.name))
            model.graph.input.remove(value)
        else:
            data[value.name] = array
    for value in model.graph.output:
        value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return model, data


def cases(folder: Path) -> Iterator[tuple[Path, Arrays]]:
    """Each model, with its inputs."""
    written = {
        "opset-9": (OPSET_9, 9),
        "opset-10": (OPSET_10, 10),
        "opset-11": (OPSET_11, 11),
        "opset-24": (OPSET_24, 24),
        "fused": (FUSED, 17),
        "encoder": (ENCODER, 17),
        "ranges": (RANGES, 17),
        "rotary": (ROTARY, 23),
        "cached": (CACHED, 23),
        **{f"grouped-{name}": (GROUPED.format(**sizes), 21) for name, sizes in STEPS.items()},
        "branches": (BRANCHES, 17),
        "overhang": (OVERHANG, 17),
        "integer": (INTEGER, 17),
    }
    for name, (text, opset) in written.items():
        model, data = build(text, opset)
        path = folder / f"{name}.onnx"
        onnx.save(model, path)
        yield path, data

    # Seven-bit weights cannot saturate, and a mean of nine integers is never a rounding tie.
    model, data = build(CNN, 13)
    onnx.save(model, folder / "cnn.onnx")
    for form in quantization.QuantFormat:
        for per_channel in (False, True):
            path = folder / f"{form.name}-per-{'channel' if per_channel else 'tensor'}.onnx"
            quantization.quantize_static(
                folder / "cnn.onnx",
                path,
                Reader(data),
                quant_format=form,
                per_channel=per_channel,
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
            )
            yield path, data
    model, data = build(LOOKUP, 13)
    onnx.save(model, folder / "lookup.onnx")
    path = folder / "dynamic.onnx"
    quantization.quantize_dynamic(folder / "lookup.onnx", path, weight_type=quantization.QuantType.QUInt8)
    yield path, data


def differences(what: str, actual: Arrays, expected: Arrays) -> Iterator[str]:
    for name, array in expected.items():
        if actual[name].shape != array.shape:
            yield f"{what}: {name} has shape {actual[name].shape}, not {array.shape}"
        elif not (error := np.abs(actual[name] - array).max() / np.abs(array).max()) <= ALLOWED:
            yield f"{what}: {name} is off by {error:.2g} of its largest value"


def check(qcheck: str, path: Path, data: Arrays) -> Iterator[str]:
    expected = run_literally(onnx.load(path), data)
    inputs, outputs = path.with_suffix(".npz"), path.with_suffix(".h5")
    np.savez(inputs, allow_pickle=False, **data)
    subprocess.run(
        [qcheck, "eval", path, "--inputs", inputs, "--out", outputs], check=True, stdout=subprocess.DEVNULL
    )
    with h5py.File(outputs) as file:
        yield from differences("eval", {name: file[name][()] for name in expected}, expected)
    for suffix in (".onnx", ".onnxtxt"):
        saved = path.with_name(f"saved{suffix}")
        subprocess.run(
            [qcheck, "graph", path, "--stage", "source", "--out", saved],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        model = onnx.load(saved) if suffix == ".onnx" else onnx.parser.parse_model(saved.read_text())
        onnx.checker.check_model(model, full_check=True)
        yield from differences(saved.name, run_literally(model, data), expected)


def refused_attributes(qcheck: str, path: Path) -> Iterator[str]:
    """Loads each version of each operator with all its attributes. Other complaints do not count."""
    kinds = onnx.defs.OpSchema.AttrType
    examples: dict[Any, Any] = {
        kinds.INT: 1,
        kinds.FLOAT: 1.0,
        kinds.STRING: "a",
        kinds.INTS: [1],
        kinds.FLOATS: [1.0],
        kinds.TENSOR: onnx.numpy_helper.from_array(np.ones(1, np.float32)),
    }
    listed = (Path(__file__).parents[2] / "docs/operators.md").read_text().split("\nAbs, ")[1]
    operators = {"Abs", "Scatter", "Upsample", *listed.split(".")[0].split(", ")}
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 1]) for name in "xy")
    for schema in onnx.defs.get_all_schemas_with_history():
        opset = max(schema.since_version, 6)
        if schema.domain or schema.name not in operators or not schema.attributes:
            continue
        if onnx.defs.get_schema(schema.name, opset).since_version != schema.since_version:
            continue
        node = onnx.helper.make_node(schema.name, ["x"] * schema.min_input, ["y"])
        for name, attribute in schema.attributes.items():
            given = attribute.default_value
            node.attribute.append(
                given if given.type else onnx.helper.make_attribute(name, examples[attribute.type])
            )
        graph = onnx.helper.make_graph([node], "g", [x], [y])
        onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)]), path)
        run = subprocess.run(
            [qcheck, "graph", path, "--stage", "source"], capture_output=True, text=True, check=False
        )
        if re.search("no attribute `|` must be ", run.stderr):
            yield f"opset {opset}: {run.stderr.strip()}"


def main() -> int:
    if len(sys.argv) != 2:
        print(__doc__, file=sys.stderr)
        return 2
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        for path, data in cases(Path(folder)):
            try:
                problems = list(check(sys.argv[1], path, data))
            except (subprocess.CalledProcessError, onnx.checker.ValidationError) as error:
                problems = [str(error)]
            failed |= report(path.stem, problems)
        failed |= report("attributes", refused_attributes(sys.argv[1], Path(folder) / "node.onnx"))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
