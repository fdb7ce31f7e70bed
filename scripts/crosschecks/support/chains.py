"""Writes random chains of operators, each with what the installed ONNX Runtime says of itself on it.

Usage: chains.py FOLDER SEED COUNT

The truth owes nothing to qcheck: it is the runtime as deployed, against the same with optimizations off.
"""

import json
import os
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper

sys.path.append(str(Path(__file__).resolve().parents[3] / "python" / "runners"))
from run_onnxruntime import REWRITE_RULES, SWITCH

Array = NDArray[Any]


def run(model: bytes, x: Array, *, optimize: bool = False, off: str = "", severity: int = 4) -> Array:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = severity, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel(99 if optimize else 0)
    options.add_session_config_entry(SWITCH, off)
    return np.asarray(onnxruntime.InferenceSession(model, options).run(None, {"x": x})[0])


class Chain:
    def __init__(self, seed: list[int]) -> None:
        self.random = np.random.default_rng(seed)
        shape = self.pick((2, 8, 8, 8), (2, 16, 7, 7), (1, 3, 9, 6), (8, 8), (2, 6, 16))
        self.x = (self.random.standard_normal(shape) * self.pick(0.5, 2)).astype(np.float32)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.last, self.value = "x", self.x
        self.quantized = self.pick(False, True)
        self.integers = self.pick(np.uint8, np.int8)

    def pick(self, *choices: Any) -> Any:
        return choices[self.random.integers(len(choices))]

    def constant(self, value: Any, dtype: Any = np.float32) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape: int, spread: float = 0.3) -> str:
        values = self.random.standard_normal(shape) * spread
        if not self.quantized or len(shape) < 2 or self.pick(False, False, False, True):
            return self.constant(values)
        scale = np.abs(values).max() / 63  # so that no kernel saturates
        operands = self.constant(np.rint(values / scale), np.int8), self.constant(scale)
        return self.node("DequantizeLinear", *operands, self.constant(0, np.int8))

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"t{len(self.nodes)}"
        self.nodes.append(
            helper.make_node(op, inputs, [name], f"{op.lower()}{len(self.nodes)}", **attributes)
        )
        return name

    def model(self) -> bytes:
        ends = [
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
            for name, shape in (("x", self.x.shape), (self.last, None))
        ]
        graph = helper.make_graph(self.nodes, "chain", ends[0], ends[1], self.constants)
        model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)])
        return bytes(model.SerializeToString())

    def add(self, step: Callable[["Chain"], str]) -> bool:
        """Takes the step back if it does not fit the shape, or leaves nothing to compare."""
        before = self.last, len(self.nodes), len(self.constants)
        try:
            self.last = step(self)
            value = run(self.model(), self.x)
            varies = value.std(axis=0 if len(value) > 1 else None).max() > 1e-3
            if 4 <= value.size < 20000 and np.isfinite(value).all() and varies:
                self.value = value
                return True
        except Exception:
            pass
        self.last = before[0]
        del self.nodes[before[1] :], self.constants[before[2] :]
        return False


def quantize(c: Chain) -> str:
    share = c.pick(1, 1, 1, 0.6, 1.5)
    low, high = min(c.value.min(), 0) * share, max(c.value.max(), 0) * share
    scale = (high - low) / 255
    qparams = c.constant(scale), c.constant(np.iinfo(c.integers).min - np.rint(low / scale), c.integers)
    return c.node("DequantizeLinear", c.node("QuantizeLinear", c.last, *qparams), *qparams)


def activation(c: Chain) -> str:
    op = c.pick("Relu", "Sigmoid", "Tanh", "HardSwish", "HardSigmoid", "Softplus", "Elu", "Erf", "Abs", "Exp")
    return (
        c.node(op, c.last) if c.pick(1, 1, 0) else c.node("LeakyRelu", c.last, alpha=c.pick(0.1, 1.5, -0.5))
    )


def clip(c: Chain) -> str:
    start = c.node("Relu", c.last) if c.pick(0, 1) else c.last
    return c.node("Clip", start, c.constant(c.pick(-1, 0, 0.5)), c.constant(c.pick(1, 6)))


def pool(c: Chain) -> str:
    size, op = c.pick(2, 3), c.pick("MaxPool", "AveragePool")
    own = {"count_include_pad": c.pick(0, 1)} if op == "AveragePool" else {"dilations": [c.pick(1, 2)] * 2}
    window = {"kernel_shape": [size] * 2, "strides": [c.pick(1, 2)] * 2, "pads": [c.pick(0, 0, 1)] * 4}
    return c.node(op, c.last, ceil_mode=c.pick(0, 1), **window, **own)


def pad(c: Chain) -> str:
    pads = c.constant([0, 0, c.pick(0, 1), 1, 0, 0, c.pick(0, 1), c.pick(0, 1)], np.int64)
    c.last = c.node("Pad", c.last, pads, mode=c.pick("constant", "constant", "reflect"))
    return pool(c) if c.pick(0, 1) else convolution(c)


def convolution(c: Chain) -> str:
    channels, size = c.value.shape[1], c.pick(1, 3)
    group = c.pick(1, 1, channels)
    operands = [c.weights(channels, channels // group, size, size), c.weights(channels)][: c.pick(1, 2)]
    op, stride = c.pick("Conv", "Conv", "Conv", "ConvTranspose"), c.pick(1, 2)
    return c.node(op, c.last, *operands, group=group, pads=[c.pick(0, 1)] * 4, strides=[stride] * 2)


def batch_norm(c: Chain) -> str:
    size = c.value.shape[1]
    variance = c.constant(c.random.uniform(0.5, 2, size))
    return c.node("BatchNormalization", c.last, *(c.weights(size, spread=1) for _ in range(3)), variance)


def arithmetic(c: Chain) -> str:
    shape = c.pick((), (1,), c.value.shape[-1:], (c.value.shape[1],) + (1,) * (c.value.ndim - 2))
    other = c.pick(c.constant(c.random.uniform(0.5, 2, shape)), c.constant(c.pick(0, 1)), "x", c.last)
    op = c.pick("Add", "Mul", "Sub", "Div" if other.startswith("c") else "Max")
    return c.node(op, *((c.last, other) if op == "Div" or c.pick(0, 1) else (other, c.last)))


def transpose(c: Chain) -> str:
    return c.node("Transpose", c.last, perm=c.random.permutation(c.value.ndim).tolist())


def product(c: Chain) -> str:
    size = c.value.shape[-1]
    start = transpose(c) if c.pick(0, 1) else c.last
    if c.value.ndim > 2 or c.pick(0, 0, 1):
        return c.node("MatMul", start, c.weights(size, size))
    attributes = {"alpha": c.pick(1.0, 2.0), "beta": c.pick(1.0, 0.5), "transA": c.pick(0, 1)}
    operands = [c.weights(size, size), c.weights(size)][: c.pick(1, 2)]
    return c.node("Gemm", start, *operands, transB=c.pick(0, 1), **attributes)


def spelled_norm(c: Chain) -> str:
    axes = c.constant([c.pick(-1, -1, 1)], np.int64)
    centred = c.node("Sub", c.last, c.node("ReduceMean", c.last, axes)) if c.pick(1, 1, 0) else c.last
    variance = c.node("ReduceMean", c.node("Pow", centred, c.constant(c.pick(2, 2, 4))), axes)
    root = c.node("Sqrt", c.node("Add", variance, c.constant(c.pick(1e-5, 0.1))))
    scaled = c.node("Mul", c.node("Div", centred, root), c.weights(c.value.shape[-1], spread=1))
    return c.node("Add", scaled, c.weights(c.value.shape[-1]))


def gate(c: Chain) -> str:
    if c.pick(0, 1):
        return c.node("Mul", c.last, c.node("Sigmoid", c.node("Mul", c.last, c.constant(c.pick(1.702, -1)))))
    erf = c.node("Erf", c.node("Div", c.last, c.constant(c.pick(2**0.5, 2**0.5, 2))))
    return c.node(
        "Mul", c.node("Mul", c.last, c.node("Add", erf, c.constant(1))), c.constant(c.pick(0.5, 0.6))
    )


def softmax(c: Chain) -> str:
    return c.node(c.pick("Softmax", "Softmax", "LogSoftmax"), c.last, axis=c.pick(-1, 1))


def move(c: Chain) -> str:
    if c.pick(0, 1):
        bounds = c.pick((-1, -(2**62), -1, -1), (0, 2**62, -1, 2), (1, 2**62, 1, 1))
        return c.node("Slice", c.last, *(c.constant([bound], np.int64) for bound in bounds))
    return (
        c.node("Concat", c.last, activation(c), axis=1) if c.pick(0, 1) else c.node("Flatten", c.last, axis=2)
    )


def resample(c: Chain) -> str:
    if c.pick(0, 0, 1):
        return c.node(c.pick("GlobalAveragePool", "GlobalMaxPool"), c.last)
    scales = c.constant([1, 1, c.pick(2, 0.5), c.pick(2, 1.5)])
    mapping = c.pick("half_pixel", "asymmetric", "align_corners")
    return c.node("Resize", c.last, "", scales, mode="linear", coordinate_transformation_mode=mapping)


def reduce(c: Chain) -> str:
    op = c.pick("ReduceMean", "ReduceSum", "ReduceMax", "ReduceL2")
    return c.node(op, c.last, c.constant([c.pick(1, -1)], np.int64), keepdims=c.pick(0, 1))


STEPS = [
    *(activation, clip, pool, pad, convolution, batch_norm, arithmetic, transpose),
    *(product, spelled_norm, gate, softmax, move, resample, reduce),
]


def logged_transformers(model: bytes, x: Array) -> list[str]:
    with tempfile.TemporaryFile("w+") as log:
        os.dup2(log.fileno(), 2)
        run(model, x, optimize=True, severity=0)
        log.seek(0)
        return sorted(set(re.findall(r"GraphTransformer (\S+) modified", log.read())))


def write(folder: Path, seed: list[int]) -> None:
    c = Chain(seed)
    for _ in range(c.pick(2, 3, 3, 6)):
        for _ in range(c.pick(0, 1, 1, 1, 1, 1, 2) if c.quantized else 0):
            c.add(quantize)
        while not c.add(c.pick(*STEPS)):
            pass
    if c.quantized:
        c.add(quantize)
    c.add(lambda c: c.node("Neg", c.last))
    model = c.model()

    def error(off: str = "") -> float:
        try:
            actual = run(model, c.x, optimize=True, off=off)
        except Exception:
            return np.inf
        if actual.shape != c.value.shape or not np.isfinite(actual).all():
            return np.inf
        return float(np.abs(actual - c.value).max() / np.abs(c.value).max())

    # Between the two lies what may be rounding or a fault.
    healthy, faulty = (0.02, 0.1) if c.quantized else (1e-5, 1e-3)
    kind = "healthy" if error() <= healthy else "faulty" if error() > faulty else "unclear"
    names = REWRITE_RULES + logged_transformers(model, c.x) if kind == "faulty" and error() < np.inf else []
    names = names or (REWRITE_RULES if kind == "faulty" else [])
    cures = [name for name in names if "RuleBased" not in name and error(name) <= healthy]
    folder.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(model)
    np.save(folder / "inputs.npy", c.x)
    (folder / "truth.json").write_text(json.dumps({"kind": kind, "cures": cures, "error": str(error())}))


def main() -> None:
    folder, seed, count = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    for number in range(count):
        if os.fork() == 0:  # the runtime may crash
            write(folder / str(number), [seed, number])
            os._exit(0)
        os.wait()


if __name__ == "__main__":
    main()
