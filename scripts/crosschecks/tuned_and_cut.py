#!/usr/bin/env python3
"""Hands what `qcheck tune` and `qcheck repro` write to ONNX's checker and to ONNX Runtime.

Usage: tuned_and_cut.py QCHECK
"""

import json
import logging
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime.quantization import quantize_static
from support.claims import require
from support.converters import Reader
from support.literal import open_literally

SUITES = Path(__file__).resolve().parents[2] / "suites"
Tensors = dict[str, Any]


def qcheck(code: int, *arguments: object) -> None:
    run = subprocess.run([sys.argv[1], *map(str, arguments)], capture_output=True, text=True, check=False)
    require(run.returncode == code, f"{arguments} exits with {code}\n{run.stdout}{run.stderr}")


def run_literally(model: Path, inputs: Tensors) -> Any:
    onnx.checker.check_model(str(model), full_check=True)
    return open_literally(onnx.load(model)).run(None, inputs)[0]


def sqnr_db(expected: Any, actual: Any) -> float:
    return float(10 * np.log10(np.sum(expected**2) / max(np.sum((expected - actual) ** 2), 1e-30)))


def read_tensors(folder: Path, pattern: str) -> Tensors:
    protos = [onnx.load_tensor(str(path)) for path in sorted(folder.glob(pattern))]
    return {proto.name: numpy_helper.to_array(proto) for proto in protos}


def check_case(folder: Path, fault: str) -> None:
    case = folder / fault
    qcheck(1, "run", SUITES / "unet", "--inject", fault, "--out", folder / "run")
    qcheck(0, "repro", folder / "run", "--out", case)
    inputs = read_tensors(case, "test_data_set_0/input_*.pb")
    (expected,) = read_tensors(case, "test_data_set_0/output_*.pb").values()
    (actual,) = read_tensors(case, "actual/output_*.pb").values()
    require(sqnr_db(expected, run_literally(case / "model.onnx", inputs)) > 60, f"{fault}: expected values")
    require(sqnr_db(expected, actual) < 50, f"{fault}: the actual values differ")
    if (case / "candidate.onnx").exists():
        candidate = run_literally(case / "candidate.onnx", inputs)
        require(sqnr_db(actual, candidate) > 60, f"{fault}: actual values")


def float_layers(path: Path) -> set[str]:
    graph = onnx.load(str(path)).graph
    dequantized = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    layers = [node for node in graph.node if node.op_type in ("Gemm", "MatMul")]
    return {node.name for node in layers if node.input[1] not in dequantized}


def check_tuning(folder: Path) -> None:
    """The model's nodes lose their names first, as in files from older exporters."""
    model, samples, tuned = folder / "mlp.onnx", folder / "samples.npy", folder / "tuned"
    qcheck(0, "graph", SUITES / "mlp", "--out", model)
    nameless = onnx.load(str(model))
    for node in nameless.graph.node:
        node.name = ""
    onnx.save(nameless, str(model))
    inputs = {"features": np.random.default_rng(1).standard_normal((128, 32), dtype=np.float32)}
    np.save(samples, inputs["features"])
    qcheck(1, "tune", model, "--inputs", samples, "--backend", "exact", "--min-sqnr", 90, "--out", tuned)

    reported = json.loads((tuned / "tune.json").read_text())["outputs"][0]["sqnr_db"]
    measured = sqnr_db(run_literally(model, inputs), run_literally(tuned / "quantized.onnx", inputs))
    require(abs(measured - reported) < 0.1, f"quantized.onnx gives {reported:.2f} dB ({measured:.2f})")

    excluded = json.loads((tuned / "nodes_to_exclude.json").read_text())
    quantize_static(tuned / "float.onnx", folder / "theirs.onnx", Reader(inputs), nodes_to_exclude=excluded)
    ours, theirs = float_layers(tuned / "quantized.onnx"), float_layers(folder / "theirs.onnx")
    require(ours and ours == theirs, f"both leave the same layers in float: {ours} and {theirs}")


def main() -> None:
    logging.disable(logging.WARNING)
    faults = ["drop-folded-bias", "reader-zero-point", "miswire-input", "truncate"]
    with tempfile.TemporaryDirectory() as name:
        check_tuning(Path(name))
        for fault in faults:
            check_case(Path(name), fault)
    print(f"tune and repro: ONNX Runtime agrees with a tuned model and with {len(faults)} cases")


if __name__ == "__main__":
    main()
