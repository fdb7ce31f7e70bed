#!/usr/bin/env python3
"""The smallest runner: ONNX's reference evaluator behind the protocol of runners.md.

    qcheck run model.onnx --inputs samples.npz --runtime cmd:./reference_runner.py

For your own runtime or device, change the lines that open and run a model.
"""

import json
import sys
from typing import Any

import numpy as np
from onnx.reference import ReferenceEvaluator


def run(model: ReferenceEvaluator, request: dict[str, Any]) -> list[dict[str, Any]]:
    inputs = {
        array["name"]: np.fromfile(array["file"], array["dtype"]).reshape(array["shape"])
        for array in request["inputs"]
    }
    results = model.run([array["name"] for array in request["outputs"]], inputs)
    outputs = [np.asarray(result) for result in results]
    for wanted, output in zip(request["outputs"], outputs, strict=True):
        output.tofile(wanted["file"])
    return [{"dtype": output.dtype.name, "shape": output.shape} for output in outputs]


def main() -> None:
    for line in sys.stdin:
        request = json.loads(line)
        answer: dict[str, Any] = {}
        try:
            if request["request"] == "hello":
                answer["runtime"] = "ONNX's reference evaluator"
            elif request["request"] == "open":
                model = ReferenceEvaluator(request["model"])
            elif request["request"] == "run":
                answer["outputs"] = run(model, request)
        except Exception as problem:
            answer["error"] = str(problem)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
