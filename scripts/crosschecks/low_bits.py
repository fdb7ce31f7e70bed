#!/usr/bin/env python3
"""Holds MatMulNBits and GatherBlockQuantized, in each of their forms, against ONNX Runtime.

Usage: low_bits.py QCHECK
"""

import itertools
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx_files import check
from support.claims import report
from support.literal import Arrays

RANDOM = np.random.default_rng(1)
ROWS = 5


def random_bytes(*shape: int) -> NDArray[np.uint8]:
    return RANDOM.integers(0, 256, shape, dtype=np.uint8)


def random_scales(*shape: int) -> NDArray[np.float32]:
    """ONNX Runtime's symmetric rule makes half of them negative."""
    return np.asarray((RANDOM.uniform(0.01, 0.1, shape) * RANDOM.choice([-1, 1], shape)), np.float32)


def one_node(
    op: str, operands: dict[str, Any], data: Arrays, rank: int, **attributes: int
) -> onnx.ModelProto:
    names = [name if value is not None else "" for name, value in operands.items()]
    constants = [onnx.numpy_helper.from_array(operands[n], n) for n in names if n and n not in data]
    inputs = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in data.items()
    ]
    node = onnx.helper.make_node(op, names, ["y"], domain="com.microsoft")
    node.attribute.extend(onnx.helper.make_attribute(*item) for item in attributes.items())
    output = onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [None] * rank)
    opsets = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid("com.microsoft", 1)]
    graph = onnx.helper.make_graph([node], "g", inputs, [output], constants)
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)


def product(bits: int, width: int, form: str) -> tuple[onnx.ModelProto, Arrays]:
    block = 32
    blocks = -(-width // block)
    data: Arrays = {"x": RANDOM.standard_normal((2, 3, width)).astype(np.float32)}
    zero_points = {
        "packed": random_bytes(ROWS, -(-blocks * bits // 8)),
        "float": RANDOM.uniform(0, 2**bits, (ROWS, blocks)).astype(np.float32),
    }
    operands = {
        **data,
        "codes": random_bytes(ROWS, blocks, block * bits // 8),
        "scales": random_scales(ROWS, blocks),
        "zero_points": zero_points.get(form),
        "g_idx": RANDOM.integers(0, blocks, blocks * block, dtype=np.int32) if form == "grouped" else None,
        "bias": random_scales(ROWS) if form == "packed" else None,
    }
    sizes = {"K": width, "N": ROWS, "bits": bits, "block_size": block, "accuracy_level": 4 * (form == "int8")}
    return one_node("MatMulNBits", operands, data, 3, **sizes), data


def lookup(dtype: Any, bits: int, *, symmetric: bool) -> tuple[onnx.ModelProto, Arrays]:
    data: Arrays = {"ids": RANDOM.integers(-ROWS, ROWS, (2, 3))}
    table, zero_points = random_bytes(ROWS, 48 * bits // 8), random_bytes(ROWS, -(-3 * bits // 8))
    if dtype != np.uint8:
        table, zero_points = random_bytes(ROWS, 48).astype(dtype), random_bytes(ROWS, 3).astype(dtype)
    operands = {"table": table, **data, "scales": random_scales(ROWS, 3)}
    operands |= {} if symmetric else {"zero_points": zero_points}
    return one_node("GatherBlockQuantized", operands, data, 3, bits=bits, block_size=16), data


def cases() -> Iterator[tuple[str, onnx.ModelProto, Arrays]]:
    for bits, width, form in itertools.product((2, 4, 8), (96, 72), ("symmetric", "packed", "int8")):
        if (bits, form) != (2, "int8"):
            yield f"product-{bits}-{width}-{form}", *product(bits, width, form)
    for form in ("float", "grouped"):
        yield f"product-{form}", *product(4, 96, form)
    tables = [(ml_dtypes.int4, 4), (ml_dtypes.uint4, 4), (np.uint8, 2), (np.uint8, 4), (np.uint8, 8)]
    for (dtype, bits), symmetric in itertools.product(tables, (True, False)):
        name = f"lookup-{np.dtype(dtype).name}-{bits}-{'symmetric' if symmetric else 'shifted'}"
        yield name, *lookup(dtype, bits, symmetric=symmetric)


def main() -> int:
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        for name, model, data in cases():
            onnx.save(model, path := Path(folder) / f"{name}.onnx")
            failed |= report(name, check(sys.argv[1], path, data))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
