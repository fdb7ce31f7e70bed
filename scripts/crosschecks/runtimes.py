#!/usr/bin/env python3
"""Runs `qcheck run --runtime` and `qcheck repro` on ONNX Runtime 1.26, the newest one, and OpenVINO."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import venv
from collections import Counter
from pathlib import Path
from typing import Any

import onnx
from support.claims import require

SCRIPTS = Path(__file__).resolve().parents[1]
MOST_NODES = 20


def python_of(environment: str) -> str:
    made = subprocess.run(
        [SCRIPTS / "python-env", environment], stdout=subprocess.PIPE, text=True, check=True
    )
    return f"{made.stdout.strip()}/bin/python"


def call(python: str, *command: object, folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [str(word) for word in command],
        env=os.environ | {"QCHECK_PYTHON": python},
        cwd=folder,
        capture_output=True,
        text=True,
        check=False,
    )


def check(qcheck: Path, python: str, runtime: str, out: Path, *arguments: object) -> dict[str, Any]:
    done = call(python, qcheck, "run", *arguments, "--runtime", runtime, "--out", out)
    if done.returncode == 2:
        return {"verdict": done.stderr, "findings": []}
    return dict(json.loads((out / "result.json").read_text()))


def reproduces(qcheck: Path, python: str, run: Path) -> bool:
    """Whether the cut is small and standard, and the runtime alone is wrong on it."""
    case = run.with_name("case")
    if call(python, qcheck, "repro", run, "--out", case).returncode != 0:
        return False
    model = onnx.load(case / "model.onnx")
    onnx.checker.check_model(model)
    alone = call(python, python, "reproduce.py", folder=case)
    failed = alone.returncode == 1 and ("Traceback" not in alone.stderr or "ONNXRuntimeError" in alone.stderr)
    return failed and len(model.graph.node) <= MOST_NODES and model.opset_import[0].version == 19


def check_chains(qcheck: Path, folder: Path, options: argparse.Namespace) -> Counter[str]:
    python = python_of("onnxruntime-1.26")
    generator = SCRIPTS / "crosschecks" / "support" / "chains.py"
    subprocess.run([python, generator, folder, str(options.seed), str(options.chains)], check=True)
    tally: Counter[str] = Counter()
    for number in range(options.chains):
        case = folder / str(number)
        truth = json.loads((case / "truth.json").read_text()) if case.exists() else {"kind": "", "cures": []}
        kind = "faulty" if truth["cures"] else "healthy" if truth["kind"] == "healthy" else ""
        if not kind or tally[kind] >= getattr(options, kind):
            continue
        files = case / "model.onnx", "--inputs", case / "inputs.npy"
        result = check(qcheck, python, "onnxruntime", case / "run", *files)
        named = {name for found in result["findings"] for name in found["evidence"].get("optimizers", [])}
        if kind == "healthy":
            held = {"pass": result["verdict"] == "pass" and result["environment"]["runtime_sessions"] == 1}
        else:
            held = {
                "named": named & set(truth["cures"]),
                "reproduced": reproduces(qcheck, python, case / "run"),
            }
        tally.update([kind, *(claim for claim, holds in held.items() if holds)])
        if not all(held.values()):
            print(f"chain {number} is {truth}, and gave {result['verdict']}: {held}", flush=True)
    return tally


def check_healthy_networks(qcheck: Path, folder: Path) -> None:
    suite, quantized = SCRIPTS.parent / "suites" / "mobilenet", folder / "int8.onnx"
    require(
        call("", qcheck, "graph", suite, "--stage", "quantized", "--out", quantized).returncode == 0, "graph"
    )
    # OpenVINO would take bfloat16 where the CPU has it.
    for python, runtime in (
        (sys.executable, "onnxruntime"),
        (python_of("openvino"), "openvino:precision=float32"),
    ):
        for arguments in (
            [suite],
            [suite, "--candidate", quantized],
            [quantized, "--inputs", "{seed: 1, samples: 8}"],
        ):
            result = check(qcheck, python, runtime, folder / "run", *arguments)
            require(
                result["verdict"] == "pass",
                f"{arguments} passes on {runtime}: {result['findings'] or result}",
            )
            require(result["environment"]["runtime_sessions"] == 1, "a healthy file is opened once")


def check_missing_packages(qcheck: Path, folder: Path) -> None:
    venv.create(folder / "bare")
    for package in "onnxruntime", "openvino":
        result = check(
            qcheck, f"{folder}/bare/bin/python", package, folder / "run", SCRIPTS.parent / "suites" / "mlp"
        )
        require(f"-m pip install {package}`" in result["verdict"], f"a missing {package} gets its line")


def check_example(qcheck: Path, folder: Path) -> None:
    runner = f"cmd:'{sys.executable}' '{SCRIPTS.parent / 'examples' / 'reference_runner.py'}'"
    result = check(qcheck, "", runner, folder / "run", SCRIPTS.parent / "suites" / "mlp")
    require(result["verdict"] == "pass", f"the example runner passes: {result['findings'] or result}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("qcheck", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--chains", type=int, default=80, help="how many to draw")
    parser.add_argument("--healthy", type=int, default=12, help="the most healthy ones to check")
    parser.add_argument("--faulty", type=int, default=3, help="the most faulty ones to check")
    parser.add_argument("--keep", type=Path, help="a new folder for the files")
    options = parser.parse_args()
    qcheck = options.qcheck.resolve()
    with tempfile.TemporaryDirectory() as name:
        folder = (options.keep or Path(name)).resolve()
        tally = check_chains(qcheck, folder / "chains", options)
        print(
            f"runtimes: {tally['pass']} of {tally['healthy']} healthy chains pass; "
            f"of {tally['faulty']} faults, "
            f"{tally['named']} name their optimizer and {tally['reproduced']} reproduce"
        )
        require(tally["pass"] == tally["healthy"] > 0, "every healthy chain passes")
        require(tally["named"] >= 0.95 * tally["faulty"] > 0, "95% of the faults name their optimizer")
        require(tally["reproduced"] >= 0.9 * tally["faulty"], "90% of the faults reproduce")
        check_healthy_networks(qcheck, folder)
        check_missing_packages(qcheck, folder)
        check_example(qcheck, folder)


if __name__ == "__main__":
    main()
