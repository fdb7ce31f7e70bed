"""Has `qcheck tune` repair another tool's ruined file, and measures the result in ONNX Runtime."""

import subprocess
from pathlib import Path

import onnx

from support.literal import Arrays, run_literally, sqnr_db
from support.tool_faults import REFUSALS, Run

GAIN_DB = 8


def quantizers(model: onnx.ModelProto) -> int:
    return sum(node.op_type == "QuantizeLinear" for node in model.graph.node)


def check(qcheck: Path, suite: Path, source: Run, inputs: Arrays) -> tuple[bool, str]:
    """Whether the gain is there with at least half of the quantizers kept, and the figures in words."""
    command = [str(qcheck), "tune", str(suite), "--min-gain", str(GAIN_DB), "--out", str(suite / "tuned")]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        return False, f"exit {done.returncode}: {(done.stderr or done.stdout).strip()[-400:]}"
    models = onnx.load(suite / "candidate.onnx"), onnx.load(suite / "tuned" / "quantized.onnx")
    output = source.model.graph.output[0].name
    try:
        before, after = (sqnr_db(run_literally(m, inputs)[output], source.values[output]) for m in models)
    except REFUSALS as refusal:
        return False, f"ONNX Runtime refuses quantized.onnx: {refusal}"
    had, kept = map(quantizers, models)
    story = f"{before:.1f} dB becomes {after:.1f} dB in ONNX Runtime, with {kept} of {had} quantizers kept"
    return after - before >= GAIN_DB and 2 * kept >= had, story
