#!/usr/bin/env python3
"""Records what ONNX Runtime computes for a model, for `qcheck run --recorded`.

The session is made as a deployment makes it, with every graph optimization on: that is where the integer
kernels come from. Asking for an inner tensor can undo a fusion, so the model also runs untapped, and any
change in its outputs is reported.
"""

import argparse
import sys
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


class RecordingError(Exception):
    """Bad input; the message names the remedy."""


def inner_tensors(graph: onnx.GraphProto) -> list[str]:
    """Every tensor that depends on the inputs, but for the floats inside a QDQ group, which never exist."""
    live = {value.name for value in graph.input} - {value.name for value in graph.initializer}
    quantized = {node.input[0] for node in graph.node if node.op_type == "QuantizeLinear"}
    names = []
    for node in graph.node:
        if node.op_type in ("Shape", "Size") or live.isdisjoint(node.input):
            continue
        live.update(name for name in node.output if name)
        if node.op_type != "DequantizeLinear":
            names += [name for name in node.output if name and name not in quantized]
    return names


def with_taps(model: onnx.ModelProto, names: Sequence[str]) -> onnx.ModelProto:
    computed = {name for node in model.graph.node for name in node.output}
    for name in names:
        if name not in computed:
            raise RecordingError(f"no node of the model computes '{name}'; --all records every tensor")
    tapped = onnx.ModelProto()
    tapped.CopyFrom(model)
    outputs = {value.name for value in model.graph.output}
    tapped.graph.output.extend(
        onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names) if name not in outputs
    )
    return tapped


def bind(model: onnx.ModelProto, data: Arrays) -> tuple[Arrays, int | None]:
    """Gives the array of each input in that input's dtype, and the batch size if the model fixes it."""
    constants = {value.name for value in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in constants]
    if len(inputs) == len(data) == 1:
        data = {inputs[0].name: next(iter(data.values()))}
    feeds, batch = {}, None
    for value in inputs:
        if value.name not in data:
            raise RecordingError(
                f"the data has no array '{value.name}'; pass an .npz with one for each input"
            )
        kind = value.type.tensor_type
        array = data[value.name].astype(onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))
        feeds[value.name] = array[None] if array.ndim == len(kind.shape.dim) - 1 else array
        if kind.shape.dim and 0 < kind.shape.dim[0].dim_value < len(feeds[value.name]):
            batch = kind.shape.dim[0].dim_value
    return feeds, batch


def run(model: onnx.ModelProto, data: Arrays, providers: Sequence[str]) -> Arrays:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=list(providers))
    names = [value.name for value in session.get_outputs()]
    feeds, batch = bind(model, data)
    if batch is None:
        return dict(zip(names, session.run(names, feeds), strict=True))
    pieces = [
        session.run(names, {name: array[first : first + batch] for name, array in feeds.items()})
        for first in range(0, len(next(iter(feeds.values()))), batch)
    ]
    return {
        name: np.concatenate([np.atleast_1d(piece[i]) for piece in pieces]) for i, name in enumerate(names)
    }


def record(
    model: onnx.ModelProto,
    data: Arrays,
    taps: Sequence[str],
    providers: Sequence[str] = ("CPUExecutionProvider",),
) -> tuple[Arrays, list[str]]:
    """Gives the outputs and the taps, and a line for each output that tapping changed."""
    deployed = run(model, data, providers)
    recording = run(with_taps(model, taps), data, providers) if taps else deployed
    changes = []
    for name, array in deployed.items():
        ours, theirs = array.astype(np.float64), recording[name].astype(np.float64)
        differs = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
        if differs.any():
            largest = np.abs(ours[differs] - theirs[differs]).max()
            changes.append(
                f"tapping changed {differs.sum()} of {ours.size} values of '{name}', by up to {largest:.3g} "
                f"(they reach {np.abs(ours).max():.3g})"
            )
    return recording, changes


def save(path: Path, arrays: Arrays) -> None:
    """As numpy.savez, which cannot take every name."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def load(path: Path) -> Arrays:
    if path.suffix not in (".npy", ".npz"):
        raise RecordingError(f"{path}: give the preprocessed inputs as a whole .npy or .npz, with no range")
    loaded = np.load(path)
    return {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path, help="the model as it is deployed")
    parser.add_argument("--inputs", type=Path, required=True, help="preprocessed samples, .npy or .npz")
    parser.add_argument("--out", type=Path, required=True, help="the .npz to write")
    parser.add_argument("--all", action="store_true", help="record inner tensors too")
    parser.add_argument(
        "--tensor", action="append", default=[], help="record this inner tensor; may be repeated"
    )
    parser.add_argument(
        "--provider", action="append", help="an execution provider (default: CPUExecutionProvider)"
    )
    arguments = parser.parse_args()
    try:
        model = onnx.load(arguments.model)
        taps = arguments.tensor + (inner_tensors(model.graph) if arguments.all else [])
        recording, changes = record(
            model, load(arguments.inputs), taps, arguments.provider or ["CPUExecutionProvider"]
        )
        save(arguments.out, recording)
    except Exception as problem:
        print(f"error: {problem}", file=sys.stderr)
        return 2
    count = f"{len(recording)} tensor{'s' * (len(recording) != 1)}"
    print(f"{arguments.out}: {count} from ONNX Runtime {onnxruntime.__version__}")
    for change in changes:
        print(f"warning: {change}", file=sys.stderr)
    if changes:
        print(
            "so other kernels ran than in deployment; check a recording of the outputs alone too",
            file=sys.stderr,
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())
