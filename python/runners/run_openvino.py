"""Runs models on the installed OpenVINO, for `qcheck run --runtime openvino`."""

from __future__ import annotations

import json
import sys
from typing import TYPE_CHECKING, Any

from protocol import serve, standalone

if TYPE_CHECKING:
    from numpy.typing import NDArray

# OpenVINO has no switch for a single pass. These properties each turn off a family of them on the CPU.
SWITCHES = {
    "INFERENCE_PRECISION_HINT": "f32",
    "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
    "LP_TRANSFORMS_MODE": "NO",
    "SNIPPETS_MODE": "DISABLE",
}
PRECISIONS = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}


class OpenVino:
    def __init__(self, options: dict[str, str]) -> None:
        # The converter reports each import to Intel, and OpenVINO does without it if it cannot be imported.
        sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
        import openvino

        self.core = openvino.Core()
        self.compiled: Any = None
        self.device = options.pop("device", "CPU")
        precision = options.pop("precision", "")
        self.config = {"INFERENCE_PRECISION_HINT": PRECISIONS[precision]} if precision in PRECISIONS else {}
        if options:
            raise ValueError(f"{min(options)} is no option; there are device, precision, off and timeout")
        devices = self.core.available_devices
        if self.device != "AUTO" and self.device not in devices + [name.split(".")[0] for name in devices]:
            raise ValueError(f"this OpenVINO has no device {self.device}; it has {', '.join(devices)}")
        self.title = f"OpenVINO {openvino.get_version().split('-')[0]} ({self.device})"
        self.script = standalone(
            "import openvino",
            f'compiled = openvino.Core().compile_model("model.onnx", "{self.device}", {self.config})\n'
            "results = compiled(inputs)\n"
            "actual = [results[name] for name in expected]",
        )

    def optimizers(self) -> list[str]:
        return list(SWITCHES) if self.device == "CPU" else ["INFERENCE_PRECISION_HINT"]

    def open(self, model: str, off: list[str], optimize: bool) -> str:
        for name in set(off) - set(SWITCHES):
            raise ValueError(f"{name} cannot be switched off; these can: {', '.join(SWITCHES)}")
        config = self.config | {name: SWITCHES[name] for name in (off if optimize else self.optimizers())}
        self.compiled = None
        self.compiled = self.core.compile_model(self.core.read_model(model), self.device, config)
        return f'core.compile_model(model, "{self.device}", {json.dumps(config)})'

    def run(self, inputs: dict[str, NDArray[Any]], outputs: list[str]) -> list[NDArray[Any]]:
        # An input that nothing reads is dropped, and one that passes straight through may be renamed.
        ports = self.compiled.inputs
        known = {name for port in ports for name in port.get_names()}
        by_place = len(ports) == len(inputs) and not known.issuperset(inputs)
        results = self.compiled(
            list(inputs.values()) if by_place else {name: inputs[name] for name in known.intersection(inputs)}
        )
        return [results[place] for place in range(len(outputs))]


if __name__ == "__main__":
    serve("openvino", OpenVino)
