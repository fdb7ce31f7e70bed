#!/usr/bin/env python3
"""Reads a run's log with stock h5py: the example in docs/results.md, then every figure against result.json.

Usage: log_layout.py QCHECK
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from support.claims import require

DOCS = Path(__file__).resolve().parents[2] / "docs" / "results.md"
SAMPLES = 37  # a prime, so that the last batch is a short one
LINKS = {"/block/relu": "%2Fblock%2Frelu", "100%": "100%25", ".": "%2E"}


def write_model(folder: Path, names: list[str]) -> list[str]:
    """Writes a Conv + Relu per name, and its inputs. Gives the arguments that run it."""
    random = np.random.default_rng(1)
    nodes, weights, previous, channels = [], [], "image", 3
    for i, name in enumerate(names):
        for role, shape in ((f"weight{i}", (8, channels, 3, 3)), (f"bias{i}", (8,))):
            weights.append(numpy_helper.from_array(random.normal(0, 0.2, shape).astype(np.float32), role))
        inputs = [previous, f"weight{i}", f"bias{i}"]
        nodes.append(helper.make_node("Conv", inputs, [f"sum{i}"], f"conv {name}", pads=[1, 1, 1, 1]))
        nodes.append(helper.make_node("Relu", [f"sum{i}"], [name], f"relu {name}"))
        previous, channels = name, 8
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["N", 3, 48, 48])
    output = helper.make_tensor_value_info(previous, TensorProto.FLOAT, ["N", 8, 48, 48])
    graph = helper.make_graph(nodes, "chain", [image], [output], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), folder / "chain.onnx")
    np.save(folder / "inputs.npy", random.normal(0, 1, (SAMPLES, 3, 48, 48)).astype(np.float32))
    return ["run", str(folder / "chain.onnx"), "--inputs", str(folder / "inputs.npy")]


def joined(run: Any) -> Any:
    batches = [run[batch] for batch in sorted(run, key=int)]
    for batch in batches:
        require(
            batch.dtype.kind == "f" or {"scale", "zero_point"} <= set(batch.attrs),
            f"{batch.name} has qparams",
        )
    return np.concatenate(
        [(b[()].astype(np.float64) - b.attrs.get("zero_point", 0)) * b.attrs.get("scale", 1) for b in batches]
    )


def check_example(run: Path, rows: int) -> None:
    (example,) = re.findall(r"```python\n(.*?)```", DOCS.read_text(), re.DOTALL)
    lines = subprocess.check_output([sys.executable, "-c", example, run], text=True).splitlines()
    require(len(lines) == rows, "the example prints a line per node")
    for line in lines:
        require(line.split()[0] == line.split()[1], f"the example's two figures agree in: {line}")


def check_node(group: Any, node: dict[str, Any]) -> None:
    reference = joined(group["float"])
    require(len(reference) == SAMPLES, f"{group.name} holds every sample")
    for run, figures in (("quantized", "cumulative"), ("shadow", "shadow")):
        error = joined(group[run]) - reference
        sqnr = 10 * np.log10(np.sum(reference**2) / np.sum(error**2))
        for stored in (node[f"{figures}_sqnr_db"], group.attrs[f"{figures}_sqnr_db"]):
            require(abs(sqnr - stored) < 1e-8, f"{group.name}/{run} has {sqnr} dB, and qcheck says {stored}")
        largest = node[figures]["max_abs_error"]
        require(np.isclose(np.abs(error).max(), largest, 1e-10, 0), f"{group.name}/{run}: the largest error")
        sums = [
            part.sum((0, 2, 3)) for part in (reference**2, error**2, reference, error, np.ones_like(error))
        ]
        require(np.allclose(group[f"{figures}_channels"], sums, 1e-9), f"{group.name}/{run}: the channels")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch) / "run"
        arguments = write_model(Path(scratch), list(LINKS))
        subprocess.run(
            [sys.argv[1], *arguments, "--keep", "all", "--out", run], check=True, stdout=subprocess.DEVNULL
        )
        nodes = json.loads((run / "result.json").read_text())["nodes"]
        require(set(LINKS) <= {node["tensor"] for node in nodes}, "every group has a row")
        check_example(run, len(nodes))
        with h5py.File(run / "activations.h5") as log:
            require(log.attrs["format"] == 1 and "model_sha256" in log.attrs, "the root attributes")
            require(np.array_equal(joined(log["inputs/image"]), np.load(arguments[-1])), "the logged inputs")
            for node in nodes:
                check_node(log["nodes"][LINKS.get(node["tensor"], node["tensor"])], node)
    print(f"log layout: the example runs, and h5py gives result.json's figures for all {len(nodes)} rows")


if __name__ == "__main__":
    main()
