"""Has `qcheck tune` repair another tool's ruined file, and measures the result in ONNX Runtime."""

import json
import logging
import subprocess
import tempfile
from pathlib import Path

import onnx
import onnxruntime
from onnxruntime.quantization import QuantType

from support import converters
from support.literal import Arrays, run_literally, sqnr_db
from support.tool_faults import REFUSALS, Run

GAIN_DB = 8


def quantized(model: onnx.ModelProto) -> set[str]:
    return {node.input[0] for node in model.graph.node if node.op_type == "QuantizeLinear"}


def run_optimized(model: onnx.ModelProto, data: Arrays) -> Arrays:
    """With the default optimizations, which may quantize float weights again; but without saturation."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, data), strict=True))


def quantize(model: onnx.ModelProto, calibration: Arrays, excluded: list[str]) -> onnx.ModelProto:
    """Without pre-processing, which replaces each HardSwish by nodes that have no names."""
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder) / "source.onnx", Path(folder) / "target.onnx"
        onnx.save(model, source)
        options = {"activation_type": QuantType.QInt8, "per_channel": True}  # as for the candidate
        converters.qdq(source, target, calibration, nodes_to_exclude=excluded, **options)
        return onnx.load(target)


def check(qcheck: Path, suite: Path, source: Run, inputs: Arrays, calibration: Arrays) -> tuple[bool, str]:
    """Whether the file gives the gain, the list undoes what the file does, and both keep half; with figures.

    Converting again undoes more, since a tool skips whole nodes. `tune` never saw that file, whose errors
    add up differently, so its gain is only reported.
    """
    command = [str(qcheck), "tune", str(suite), "--min-gain", str(GAIN_DB), "--out", str(suite / "tuned")]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        return False, f"exit {done.returncode}: {(done.stderr or done.stdout).strip()[-400:]}"
    files = onnx.load(suite / "candidate.onnx"), onnx.load(suite / "tuned" / "quantized.onnx")
    excluded = json.loads((suite / "tuned" / "nodes_to_exclude.json").read_text())
    anew = quantize(source.model, calibration, []), quantize(source.model, calibration, excluded)
    output = source.model.graph.output[0].name
    missed = (quantized(files[0]) - quantized(files[1])) & quantized(anew[1])
    right, stories = not missed, [f"the list leaves {name} quantized" for name in sorted(missed)]
    for name, models, run in (
        ("quantized.onnx, unoptimized", files, run_literally),
        ("quantized.onnx, optimized", files, run_optimized),
        (f"quantize_static without {len(excluded)} nodes", anew, run_optimized),
    ):
        try:
            before, after = (sqnr_db(run(m, inputs)[output], source.values[output]) for m in models)
        except REFUSALS as refusal:
            return False, f"ONNX Runtime refuses {name}: {refusal}"
        had, kept = (len(quantized(model)) for model in models)
        right &= (models is anew or after - before >= GAIN_DB) and 2 * kept >= had
        stories.append(f"{name}: {before:.1f} dB becomes {after:.1f} dB, with {kept} of {had} quantizers")
    return right, "; ".join(stories)
