#!/usr/bin/env python3
"""Checks published language models, as their stock tools export and convert them, against ONNX Runtime.

The float runs must agree, and the figures must be those that ONNX Runtime's outputs give. A file may fail
only where those outputs are ruined. By default one pair of each family runs.
Files are kept in ~/.cache/qcheck.
"""

import argparse
import os
import re
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before ONNX Runtime loads

import h5py
import numpy as np
import onnx
from candidates import run_qcheck
from decoding import log_softmax
from support import language_faults, tool_files
from support.literal import Arrays, call, open_literally, relative_error, sqnr_db

SLICE = ("minilm/int4", "t5/int8", "gpt2/float16", "genai/int4")
OTHERS = (
    "minilm/published",
    "minilm/asymmetric",
    "minilm/O2",
    "minilm/O3",
    "minilm/O4",
    "gpt2/int8",
    "smol/int4",
)
PLANTED_IN = ("minilm/int4", "minilm/asymmetric", "minilm/O2", "minilm/O4", "genai/int4", "smol/int4")
NAMED_SHARE = 0.95
MOST_WARNINGS = 5
RUINED_DB, RUINED_AGREEMENT = 10, 50
FLOAT_ERROR = 1e-4
# Above these, the difference is the rounding of floats, which each runtime does its own way.
ROUNDING_DB, ROUNDING_KL = 50, 1e-3


def provide(pairs: list[str]) -> Path:
    files = [
        str(Path(pair).with_name(name))
        for pair in pairs
        for name in ("float.onnx", "inputs.npz", f"{Path(pair).name}.onnx")
    ]
    return tool_files.language_files(files)


def run_alone(model: onnx.ModelProto, inputs: Arrays) -> Any:
    """The first output at the real tokens. Each sample runs by itself, as dynamic quantization needs."""
    caches = {
        value.name: np.zeros(
            [dim.dim_value or int(axis == 0) for axis, dim in enumerate(shape.dim)], np.float32
        )
        for value in model.graph.input
        if value.name.startswith("past") and (shape := value.type.tensor_type.shape)
    }
    session = open_literally(model)
    rows = []
    for sample, mask in enumerate(inputs["attention_mask"]):
        fed = {name: array[sample : sample + 1] for name, array in inputs.items()}
        rows.append(session.run([model.graph.output[0].name], fed | caches)[0][0][mask == 1])
    return np.concatenate(rows)


def float_error(qcheck: Path, folder: Path, expected: Any, scratch: Path) -> float:
    call(
        qcheck,
        "eval",
        folder / "float.onnx",
        "--inputs",
        folder / "inputs.npz",
        "--out",
        scratch / "float.h5",
    )
    name = onnx.load(folder / "float.onnx").graph.output[0].name
    with h5py.File(scratch / "float.h5") as file:
        return relative_error(
            file[name][...][np.load(folder / "inputs.npz")["attention_mask"] == 1], expected
        )


def compare(output: dict[str, Any], ours: Any, theirs: Any) -> tuple[bool, bool, str]:
    """Whether qcheck's figure is ONNX Runtime's, whether that is ruined, and both in words."""
    if output["kl_divergence"] is None:
        decibels = sqnr_db(theirs, ours)
        agrees = abs(output["sqnr_db"] - decibels) < 1 or min(output["sqnr_db"], decibels) > ROUNDING_DB
        return agrees, decibels < RUINED_DB, f"{output['sqnr_db']:.1f} dB, and {decibels:.1f} in ONNX Runtime"
    a, b = (
        log_softmax(ours - ours.max(-1, keepdims=True)),
        log_softmax(theirs - theirs.max(-1, keepdims=True)),
    )
    kl, measured = float((np.exp(a) * (a - b)).sum(-1).mean()), output["kl_divergence"]
    agrees = abs(measured - kl) <= kl / 10 or max(measured, kl) < ROUNDING_KL
    agreement = 100 * float((a.argmax(-1) == b.argmax(-1)).mean())
    return agrees, agreement < RUINED_AGREEMENT, f"KL {measured:.3g}, and {kl:.3g} in ONNX Runtime"


def check_pair(qcheck: Path, candidate: Path, scratch: Path) -> bool:
    folder = candidate.parent
    inputs = dict(np.load(folder / "inputs.npz"))
    ours, theirs = (run_alone(onnx.load(path), inputs) for path in (folder / "float.onnx", candidate))
    error = float_error(qcheck, folder, ours, scratch)
    flags = ["--inputs", str(folder / "inputs.npz"), "--candidate", str(candidate)]
    code, result, complaint = run_qcheck(qcheck, [str(folder / "float.onnx"), *flags], scratch / "run")
    if code not in (0, 1):
        print(f"FAIL {folder.name}/{candidate.stem}: exit {code}: {complaint}")
        return False
    agrees, ruined, figures = compare(result["outputs"][0], ours, theirs)
    errors = [found["cause"] for found in result["findings"] if found["severity"] == "error"]
    warnings = sum(found["severity"] == "warning" for found in result["findings"])
    right = (
        agrees and error < FLOAT_ERROR and warnings <= MOST_WARNINGS and errors == ["output-ruined"] * ruined
    )
    print(
        f"{'ok  ' if right else 'FAIL'} {folder.name}/{candidate.stem}: {figures}; "
        f"floats within {error:.1e}; {warnings} warnings, errors {errors}",
        flush=True,
    )
    return right


def layer_of(name: str) -> str | None:
    found = re.search(r"layers?\.(\d+)", name)
    return found.group(1) if found else None


def check_plant(qcheck: Path, candidate: Path, fault: str, seed: int, scratch: Path) -> bool | None:
    """Whether the first finding has the fault's layer and cause; None if the fault fits nowhere."""
    folder, model = candidate.parent, onnx.load(candidate)
    name = f"{folder.name}/{candidate.stem}.{fault}"
    node = language_faults.plant(fault, model, np.random.default_rng([seed, zlib.crc32(name.encode())]))
    if node is None:
        return None
    onnx.save(model, scratch / "faulty.onnx")
    flags = ["--inputs", str(folder / "inputs.npz"), "--candidate", str(scratch / "faulty.onnx")]
    code, result, complaint = run_qcheck(qcheck, [str(folder / "float.onnx"), *flags], scratch / "run")
    first: dict[str, Any] = (
        result["findings"][0]
        if code == 1
        else {"cause": f"exit {code} {complaint}", "nodes": [], "tensor": ""}
    )
    # A fused node has a name of its own, and keeps that of its output.
    layers = {layer_of(each) for each in [*first["nodes"], first["tensor"] or ""]}
    right = first["cause"] == language_faults.FAULTS[fault].cause and layer_of(node.output[0]) in layers
    print(
        f"{'ok  ' if right else 'MISS'} {name} at {node.output[0]}: {first['cause']}@{first['tensor']}",
        flush=True,
    )
    return right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("qcheck", type=Path)
    parser.add_argument("--full", action="store_true", help="every pair, and faults planted in them")
    parser.add_argument("--seed", type=int, default=1, help="of the faults' places")
    parser.add_argument("--only", default="", help="a regular expression for the cases, MODEL/KIND[.FAULT]")
    options = parser.parse_args()
    pairs = [pair for pair in SLICE + OTHERS * options.full if re.search(options.only, pair)]
    plants = [(pair, fault) for pair in PLANTED_IN * options.full for fault in language_faults.FAULTS]
    plants = [plant for plant in plants if re.search(options.only, ".".join(plant))]
    root, qcheck = provide(pairs + [pair for pair, _ in plants]), options.qcheck.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        healthy = [check_pair(qcheck, root / f"{pair}.onnx", Path(scratch)) for pair in pairs]
        tried = [
            check_plant(qcheck, root / f"{pair}.onnx", fault, options.seed, Path(scratch))
            for pair, fault in plants
        ]
    named = [right for right in tried if right is not None]
    print(
        f"{sum(healthy)} of {len(healthy)} files are judged rightly; "
        f"{sum(named)} of {len(named)} faults are named"
    )
    return 0 if healthy + named and all(healthy) and sum(named) >= NAMED_SHARE * len(named) else 1


if __name__ == "__main__":
    sys.exit(main())
