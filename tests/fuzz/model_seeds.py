"""Small valid models: the crosscheck's, and one-node graphs for each version of each listed operator."""

import logging
import random
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnx.printer
from numpy.typing import NDArray
from onnx import helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]
RANDOM = random.Random(1)
ATTEMPTS = 60
DTYPES = {"tensor(float)": "f4", "tensor(int64)": "i8", "tensor(uint8)": "u1", "tensor(int32)": "i4"}
SHAPES = [(), (1,), (2,), (2,), (4,), (2, 2), (2, 2, 2, 2), (2, 2, 2, 2)]
VALUES = {"INT": 1, "FLOAT": 0.5, "INTS": [1, 2], "FLOATS": [1.0, 2.0]}
REQUIRED = {"equation": "...ij,...jk->...ik", "direction": "LEFT", "blocksize": 2}
FEATURES = """
<ir_version: 10, opset_import: ["" : 18, "local" : 1], metadata_props: ["a" : "b"]>
g (float[N,2,?] x, float[] any) => (float[] y, float[] z)
<float16[1] h = {15360}, int64[1] zero = {0}, int64[1] rest = {-1}, double d = {1e3}, bool t = {1}> {
    shape = Shape (x)
    batch = Gather (shape, zero)
    target = Concat <axis = 0> (batch, rest)
    flat = Reshape (x, target)
    y = local.Twice <slope = 0.1> (flat)
    c = Constant <value = float[2] {1, 2}> ()
    z = If (t) <then_branch = a () => (float[2] p) { p = Neg (c) }, else_branch = b () => (float[2] c) {}>
}
<domain: "local", opset_import: ["" : 18, "local" : 1]>
Twice <slope> (a) => (c) { b = local.Act <slope: float = @slope> (a) c = local.Act (b) }
<domain: "local", opset_import: ["" : 18]>
Act <slope: float = 0.2> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }
"""


def draw_node(schema: onnx.defs.OpSchema) -> onnx.ModelProto:
    """The first operand is the graph's input, and the others are constants."""
    arrays: list[NDArray[Any]] = []
    for formal in schema.inputs[: RANDOM.randint(schema.min_input, len(schema.inputs))]:
        dtype = next((code for name, code in DTYPES.items() if name in formal.types), "?")
        shape = RANDOM.choice(SHAPES if arrays else SHAPES[-4:])
        array = np.array(RANDOM.choices([0, 1, 1, 2], k=int(np.prod(shape))), dtype).reshape(shape)
        arrays += [array] * (2 if formal.option == schema.FormalParameterOption.Variadic else 1)
    names = [f"x{index}" for index in range(len(arrays))]
    node = helper.make_node(schema.name, names, [f"y{index}" for index in range(schema.min_output)])
    for name, attribute in sorted(schema.attributes.items()):
        value = REQUIRED.get(
            name, attribute.default_value.s or VALUES.get(str(attribute.type).split(".")[-1])
        )
        if value is not None and (attribute.required or RANDOM.random() < 0.5):
            node.attribute.append(helper.make_attribute(name, value))
    first, *constants = map(numpy_helper.from_array, arrays, names)
    graph = helper.make_graph(
        [node],
        "g",
        [helper.make_tensor_value_info(first.name, first.data_type, list(first.dims))],
        [helper.make_empty_tensor_value_info(name) for name in node.output],
        constants,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", max(schema.since_version, 6))])


def one_node_models() -> Iterator[onnx.ModelProto]:
    listed = set(re.findall(r"\w+", (ROOT / "docs/operators.md").read_text())) - {"Constant"}
    for schema in onnx.defs.get_all_schemas_with_history():
        if schema.name not in listed or schema.domain or not schema.inputs:
            continue
        for _ in range(ATTEMPTS):
            try:
                yield onnx.shape_inference.infer_shapes(draw_node(schema), strict_mode=True)
                break
            except onnx.shape_inference.InferenceError:
                continue


def whole_models() -> Iterator[onnx.ModelProto]:
    sys.path.insert(0, str(ROOT / "scripts/crosschecks"))
    import low_bits
    import onnx_files

    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        for path, _ in onnx_files.cases(Path(folder)):
            yield onnx.load(path)
    yield from (model for _, model, _ in low_bits.cases())
    features = onnx.parser.parse_model(FEATURES)
    yield features
    del features.graph.node[-1], features.graph.output[-1]
    yield features
    weight = features.graph.initializer[1]
    weight.ClearField("int64_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": "weights.bin", "offset": "8", "length": "8"}.items():
        weight.external_data.add(key=key, value=value)
    yield features


def binaries() -> Iterator[bytes]:
    for models in (whole_models(), one_node_models()):
        yield from (model.SerializeToString() for model in models)


def texts() -> Iterator[bytes]:
    yield FEATURES.encode()
    yield (ROOT / "suites/decoder/int4.onnxtxt").read_bytes()
    yield from (onnx.printer.to_text(onnx.load_from_string(model)).encode() for model in binaries())
