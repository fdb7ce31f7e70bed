#!/usr/bin/env python3
"""Holds a run's log and the graphs that qcheck saves against ONNX Runtime.

Every logged float tensor must be ONNX Runtime's, to float rounding. Every stage, saved and loaded again,
must give the outputs that it gave. The QDQ graph must pass onnx.checker, and lose as much in ONNX Runtime,
run literally, as the run says.

Usage: saved_stages.py QCHECK [SUITE]
       saved_stages.py QCHECK MODEL.onnx --inputs DATA [FLAG...]
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import onnx
from numpy.typing import NDArray
from support.literal import Arrays, call, relative_error, run_literally, sqnr_db

SUITES = Path(__file__).resolve().parents[2] / "suites"
ROUNDING = 1e-4  # of a tensor's largest value; one quantization step is 4e-3
SAME_LOSS_DB = 1
CASES = [
    ["mlp"],
    ["mlp", "--backend", "exact", "--qconfig", "{activation: {dtype: int8}, weight: {per_channel: false}}"],
    ["mobilenet"],
    ["unet"],
    ["unet", "--backend", "exact", "--qconfig", "x86"],
    ["resnet18", "--inputs", "{seed: 3, samples: 2}", "--calibration", "{seed: 2, samples: 2}"],
]


def batches_of(group: h5py.Group) -> list[NDArray[Any]]:
    return [group[str(batch)][()] for batch in range(len(group))]


def join(batches: list[Arrays]) -> Arrays:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


class Run:
    """One run with every sample logged. It holds the log's float tensors, inputs and figures."""

    def __init__(self, qcheck: str, arguments: list[str], folder: Path) -> None:
        self.qcheck, self.arguments, self.folder = qcheck, arguments, folder
        call(qcheck, "run", *arguments, "--keep", "all", "--out", folder / "run")
        result = json.loads((folder / "run" / "result.json").read_text())
        self.sqnr_db = {output["tensor"]: output["sqnr_db"] for output in result["outputs"]}
        with h5py.File(folder / "run" / "activations.h5") as log:
            nodes = log["nodes"].values()
            self.floats = {node.attrs["tensor"]: np.concatenate(batches_of(node["float"])) for node in nodes}
            names = [entry["tensor"] for entry in result["inputs"]]
            fed = [batches_of(log["inputs"][name.replace("%", "%25").replace("/", "%2F")]) for name in names]
        self.batches = [dict(zip(names, batch, strict=True)) for batch in zip(*fed, strict=True)]
        np.savez(folder / "inputs.npz", allow_pickle=False, **join(self.batches))

    def save(self, stage: str, suffix: str = ".onnx") -> Path:
        path = self.folder / f"{stage}{suffix}"
        call(self.qcheck, "graph", *self.arguments, "--stage", stage, "--out", path)
        return path

    def in_qcheck(self, model: Path) -> Arrays:
        call(
            self.qcheck,
            "eval",
            model,
            "--inputs",
            self.folder / "inputs.npz",
            "--out",
            self.folder / "out.h5",
        )
        with h5py.File(self.folder / "out.h5") as file:
            return {name: file[name.replace("%", "%25").replace("/", "%2F")][()] for name in self.sqnr_db}

    def in_onnxruntime(self, path: Path, inner: bool = False) -> Arrays:
        model = onnx.load(path)
        names = [name for name in self.floats if inner and name not in self.batches[0]]
        return join([batch | run_literally(model, batch, names) for batch in self.batches])

    def checked(self, stage: str) -> Path:
        path = self.save(stage)
        onnx.checker.check_model(path, full_check=True)
        return path


Check = tuple[str, float, float]  # what, the figure, and its limit


def check(run: Run) -> Iterator[Check]:
    source, given = run.checked("source"), Path(run.arguments[0])
    expected = run.in_onnxruntime(given if given.suffix == ".onnx" else source, inner=True)
    worst = max(relative_error(values, expected[name]) for name, values in run.floats.items())
    yield f"{len(run.floats)} logged float tensors", worst, ROUNDING

    def error_of(outputs: Arrays, reference: Arrays) -> float:
        return max(relative_error(outputs[name], reference[name]) for name in run.sqnr_db)

    def shift_of(outputs: Arrays) -> float:
        return float(
            np.max([abs(sqnr_db(outputs[name], expected[name]) - db) for name, db in run.sqnr_db.items()])
        )

    fused, quantized = run.checked("fused"), run.checked("quantized")
    yield "fused, in ONNX Runtime", error_of(run.in_onnxruntime(fused), expected), ROUNDING
    for path in (source, fused, run.save("observed")):
        yield f"{path.stem}, loaded again", error_of(run.in_qcheck(path), expected), ROUNDING
    yield "quantized, in ONNX Runtime: change in dB", shift_of(run.in_onnxruntime(quantized)), SAME_LOSS_DB
    # Rounding ties fall differently in each executor and spread, so integers are compared by their loss.
    again = run.in_qcheck(quantized)
    yield "quantized, loaded again: change in dB", shift_of(again), SAME_LOSS_DB
    yield "lowered, against quantized", error_of(run.in_qcheck(run.save("lowered")), again), 0
    if quantized.stat().st_size < 1 << 20:
        yield "quantized, as text", error_of(run.in_qcheck(run.save("quantized", ".onnxtxt")), again), 0


def main() -> int:
    if len(sys.argv) < 2:
        print(__doc__, file=sys.stderr)
        return 2
    failed = False
    for arguments in (
        [sys.argv[2:]] if sys.argv[2:] else [[str(SUITES / name), *flags] for name, *flags in CASES]
    ):
        print(Path(arguments[0]).name, *arguments[1:])
        with tempfile.TemporaryDirectory() as folder:
            for what, figure, limit in check(Run(sys.argv[1], arguments, Path(folder))):
                print(f"  {'ok  ' if figure <= limit else 'FAIL'} {what}: {figure:.2g}")
                failed |= not figure <= limit
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
