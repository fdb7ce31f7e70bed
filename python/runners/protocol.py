"""The runner's side of the protocol in docs/runners.md."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from numpy.typing import NDArray

Message = dict[str, Any]


class Runner(Protocol):
    title: str
    script: str

    def optimizers(self) -> list[str]: ...

    def open(self, model: str, off: list[str], optimize: bool) -> str:
        """Gives the line with which a user would set these switches."""

    def run(self, inputs: dict[str, NDArray[Any]], outputs: list[str]) -> list[NDArray[Any]]: ...


def standalone(imports: str, body: str) -> str:
    """A program for a test case's folder, around a `body` that makes the list `actual` from `inputs`."""
    return f'''"""Run this in its folder. It fails while the runtime's outputs are not the expected ones."""

import sys
from pathlib import Path

import numpy as np
import onnx
{imports}


def read(files):
    paths = sorted(Path().glob(files + "_*.pb"), key=lambda path: (len(path.name), path.name))
    return {{tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in map(onnx.load_tensor, paths)}}


inputs, expected = read("test_data_set_0/input"), read("test_data_set_0/output")
{body}

allowed, allowed_rms, wrong = read("allowed/error"), read("allowed/rms"), False
for (name, ours), theirs in zip(expected.items(), actual):
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        sys.exit(f"{{name}} is {{theirs.dtype}} {{theirs.shape}}, not {{ours.dtype}} {{ours.shape}}")
    if name in allowed:
        finite = np.isfinite(ours)
        error = np.abs(ours[finite].astype(float) - theirs[finite])
        outside, rms = np.sum(~(error <= allowed[name][finite])), np.sqrt(np.mean(error**2))
        print(f"{{name}}: {{outside}} of {{ours.size}} elements are wrong, by up to {{error.max():.3g}}")
        print(f"{{name}}: the rms error is {{rms:.3g}}, and rounding allows {{allowed_rms[name]:.3g}}")
        wrong |= outside > 0 or rms > allowed_rms[name]
sys.exit(int(wrong))
'''


def run(runner: Runner, request: Message) -> Message:
    import numpy as np

    inputs = {
        array["name"]: np.fromfile(array["file"], array["dtype"]).reshape(array["shape"])
        for array in request["inputs"]
    }
    outputs = runner.run(inputs, [array["name"] for array in request["outputs"]])
    for wanted, array in zip(request["outputs"], outputs, strict=True):
        array.tofile(wanted["file"])
    return {"outputs": [{"dtype": array.dtype.name, "shape": array.shape} for array in outputs]}


def answer(runner: Runner, request: Message) -> Message:
    if request["request"] == "optimizers":
        return {"optimizers": runner.optimizers()}
    if request["request"] == "open":
        return {"workaround": runner.open(request["model"], request["off"], request["optimize"])}
    if request["request"] == "run":
        return run(runner, request)
    return {"runtime": runner.title, "script": runner.script}


def serve(package: str, start: Callable[[dict[str, str]], Runner]) -> None:
    # Libraries print, so the answers get the standard output to themselves.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    runner = None
    for line in sys.stdin.buffer:
        request = json.loads(line)
        try:
            runner = runner or start(request["options"])
            reply = answer(runner, request)
        except ModuleNotFoundError as problem:
            reply = {
                "error": f"{sys.executable} has no module {problem.name}; install it with "
                f"`{sys.executable} -m pip install {package}`, or set QCHECK_PYTHON to a Python that has it"
            }
        except Exception as problem:
            reply = {"error": str(problem) or type(problem).__name__}
        print(json.dumps(reply), file=answers, flush=True)
    os._exit(0)  # unloading a runtime takes longer than a small model's whole check
