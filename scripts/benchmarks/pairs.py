"""What a pair of ONNX files costs in ONNX Runtime.

Usage: pairs.py files
           prints the folder of the published models, after making those that it lacks
       pairs.py floor|debugger FOLDER BATCH THREADS
           runs each file once, which no check can undercut; or compares them with qdq_loss_debug
"""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before ONNX Runtime loads

import numpy as np
import onnxruntime

FILES = ("float.onnx", "int8.onnx")
SMOL_CACHE = (30, 3, 64)  # layers, heads, width


def batches_of(folder: Path, size: int) -> list[dict[str, Any]]:
    data = dict(np.load(folder / "benchmark.npz"))
    count = len(next(iter(data.values())))
    if folder.name == "smol":
        layers, heads, width = SMOL_CACHE
        empty = np.zeros((count, heads, 0, width), np.float32)
        data |= {f"past_key_values.{n}.{part}": empty for n in range(layers) for part in ("key", "value")}
    return [{name: array[i : i + size] for name, array in data.items()} for i in range(0, count, size)]


def floor(folder: Path, batches: list[dict[str, Any]], options: Any) -> None:
    for name in FILES:
        session = onnxruntime.InferenceSession(folder / name, options)
        for batch in batches:
            session.run(None, batch)
        del session


def debugger(folder: Path, batches: list[dict[str, Any]], options: Any) -> None:
    from onnxruntime.quantization import qdq_loss_debug

    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    runs = []
    for name in FILES:
        with tempfile.TemporaryDirectory() as scratch:
            tapped = f"{scratch}/tapped.onnx"
            qdq_loss_debug.modify_model_output_intermediate_tensors(folder / name, tapped)
            runs.append(qdq_loss_debug.collect_activations(tapped, iter(batches), options))
    with np.errstate(all="ignore"):
        for tensor in runs[0].keys() & runs[1].keys():
            qdq_loss_debug.compute_signal_to_quantization_noice_ratio(runs[0][tensor], runs[1][tensor])


def main(step: str, *arguments: str) -> None:
    if step == "files":
        sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "crosschecks"))
        from support.tool_files import language_files

        names = (*FILES, "benchmark.npz")
        print(
            language_files([f"{model}/{name}" for model in ("minilm", "whisper", "smol") for name in names])
        )
        return
    folder, options = Path(arguments[0]), onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = int(arguments[2]), 3
    {"floor": floor, "debugger": debugger}[step](folder, batches_of(folder, int(arguments[1])), options)


if __name__ == "__main__":
    main(*sys.argv[1:])
