"""Runs ONNX models node by node in ONNX Runtime, with none of its rewrites, to compare qcheck with."""

import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


def open_literally(model: onnx.ModelProto) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def run_literally(model: onnx.ModelProto, data: Arrays, inner: Iterable[str] = ()) -> Arrays:
    """Gives the model's outputs, and the `inner` tensors."""
    tapped = onnx.ModelProto()
    tapped.CopyFrom(model)
    outputs = {value.name for value in model.graph.output}
    tapped.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner if name not in outputs)
    session = open_literally(tapped)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, data), strict=True))


def relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """The largest error over the largest value; infinite for another shape or a NaN."""
    if actual.shape != expected.shape:
        return np.inf
    error = np.abs(actual.astype(np.float64) - expected).max() / max(np.abs(expected).max(), 1e-30)
    return float(np.nan_to_num(error, nan=np.inf))


def sqnr_db(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    reference = expected.astype(np.float64)
    return float(10 * np.log10(np.sum(reference**2) / np.sum((actual - reference) ** 2)))


def call(*command: str | Path) -> None:
    """Raises with all that the command printed, unless it exits with 0."""
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(
            f"{' '.join(map(str, command))}: exit {done.returncode}\n{done.stdout}{done.stderr}"
        )
