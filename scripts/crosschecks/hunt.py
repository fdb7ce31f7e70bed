#!/usr/bin/env python3
"""Hunts in an ONNX Runtime whose faults are known, and confirms each folder with no help from qcheck.

Usage: hunt.py QCHECK          a short hunt
       hunt.py --confirm DIR   the folders of any hunt, on this Python's ONNX Runtime
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from support.claims import require

GRAPHS = 1000
LEAST_OPTIMIZERS = 6


def read_tensors(folder: Path, kind: str) -> dict[str, Any]:
    protos = [onnx.load_tensor(str(path)) for path in sorted(folder.glob(f"test_data_set_0/{kind}_*.pb"))]
    return {proto.name: numpy_helper.to_array(proto) for proto in protos}


def run(folder: Path, names: list[str], level: str) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    session = onnxruntime.InferenceSession(str(folder / "model.onnx"), options, enable_fallback=0)
    return session.run(names, read_tensors(folder, "input"))


def distance(a: Any, b: Any) -> float:
    if a.shape != b.shape:
        return np.inf
    return float(np.linalg.norm(np.nan_to_num(a.astype(np.float64) - b, nan=np.inf)))


def witnesses(folder: Path, names: list[str]) -> Any:
    if folder.name.startswith("kernel"):
        return ReferenceEvaluator(str(folder / "model.onnx")).run(names, read_tensors(folder, "input"))
    return run(folder, names, "ORT_DISABLE_ALL")


def is_confirmed(folder: Path) -> bool:
    """The optimized run fails, or lies far from a witness that sides with qcheck."""
    onnx.checker.check_model(str(folder / "model.onnx"), full_check=True)
    expected = read_tensors(folder, "output")
    truths = witnesses(folder, list(expected))
    if (child := os.fork()) == 0:  # it may crash
        try:
            actual = run(folder, list(expected), "ORT_ENABLE_ALL")
        except Exception:
            os._exit(1)
        rounding = [
            max(10 * distance(truth, ours), 1e-5 * distance(truth, 0 * truth))
            for truth, ours in zip(truths, expected.values(), strict=True)
        ]
        os._exit(any(distance(a, t) > r for a, t, r in zip(actual, truths, rounding, strict=True)))
    return os.waitpid(child, 0)[1] != 0


def confirm(out: Path) -> None:
    folders = sorted(out.iterdir())
    doubtful = [folder.name for folder in folders if not is_confirmed(folder)]
    require(not doubtful, f"these are faults: {doubtful}")
    print(f"all {len(folders)} faults in ONNX Runtime {onnxruntime.__version__} are confirmed")


def hunt(qcheck: str, out: str) -> None:
    provide = [str(Path(__file__).resolve().parents[1] / "python-env"), "onnxruntime-1.26"]
    python = subprocess.check_output(provide, text=True).strip() + "/bin/python"
    command = [qcheck, "hunt", "--runtime", "onnxruntime", "--graphs", str(GRAPHS), "--out", out]
    result = subprocess.run(
        command, env=os.environ | {"QCHECK_PYTHON": python}, capture_output=True, text=True, check=False
    )
    require(result.returncode == 1, f"it finds faults\n{result.stdout}{result.stderr}")
    sole = sorted(set(re.findall(r"switching off (\S+) cures it", result.stdout)))
    require(len(sole) >= LEAST_OPTIMIZERS, f"{LEAST_OPTIMIZERS} optimizers are at fault, not just {sole}")
    require(subprocess.call([python, __file__, "--confirm", out]) == 0, "all are confirmed")
    print(f"{GRAPHS} graphs show faults in {len(sole)} optimizers: {', '.join(sole)}")


if __name__ == "__main__":
    if sys.argv[1] == "--confirm":
        confirm(Path(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            hunt(sys.argv[1], scratch)
