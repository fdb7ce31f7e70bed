"""Runs models on the installed ONNX Runtime, for `qcheck run --runtime onnxruntime`."""

from __future__ import annotations

import os
import re
import tempfile
from typing import TYPE_CHECKING, Any

from protocol import serve, standalone

if TYPE_CHECKING:
    from numpy.typing import NDArray

# The log names every transformer, but not the rules inside the rule-based ones.
REWRITE_RULES = [
    "CastChainElimination",
    "CastElimination",
    "ClipQuantRewrite",
    "ConvAddFusion",
    "ConvBNFusion",
    "ConvMulFusion",
    "DivMulFusion",
    "EliminateDropout",
    "EliminateIdentity",
    "EliminateSlice",
    "ExpandElimination",
    "FuseReluClip",
    "GemmSumFusion",
    "GemmTransposeFusion",
    "LabelEncoderFusion",
    "MatMul_BatchNormalization_Fusion",
    "NoopElimination",
    "NotWhereFusion",
    "Pad_Fusion",
    "PreShapeNodeElimination",
    "ReluQuantRewrite",
    "UnsqueezeElimination",
]
SWITCH = "optimization.disable_specified_optimizers"
LEVELS = {"basic": "ORT_ENABLE_BASIC", "extended": "ORT_ENABLE_EXTENDED", "all": "ORT_ENABLE_ALL"}
# y = Relu(x), as an ONNX file: enough to make a session that logs its transformers.
TINY_MODEL = bytes.fromhex(
    "08073a270a0c0a0178120179220452656c751201675a090a017812040a02080162090a017912040a0208014202100d"
)


class OnnxRuntime:
    def __init__(self, options: dict[str, str]) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        self.ort = onnxruntime
        self.session: Any = None
        self.names: list[str] = []
        self.provider = self.find_provider(options.pop("provider", "CPU"))
        level = options.pop("level", "all")
        if level not in LEVELS:
            raise ValueError(f"level is basic, extended or all, not '{level}'")
        self.level = LEVELS[level]
        options.pop("precision", None)
        for key, value in options.items():
            # Only numbers, so that a suite cannot make the runtime load or write a file.
            if "." not in key or not value.isdigit():
                raise ValueError(
                    f"{key}={value} is no option; there are provider, level, precision, off, timeout, and "
                    "session entries that take a number, such as session.x64quantprecision=1"
                )
        self.entries = options
        self.title = f"ONNX Runtime {onnxruntime.__version__}"
        if self.provider != "CPUExecutionProvider":
            self.title += f" ({self.provider})"
        self.script = standalone(
            "import onnxruntime",
            "options = onnxruntime.SessionOptions()\n"
            f"options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.{self.level}\n"
            + "".join(f"options.add_session_config_entry{entry!r}\n" for entry in options.items())
            + f'session = onnxruntime.InferenceSession("model.onnx", options, ["{self.provider}"])\n'
            "actual = session.run(list(expected), inputs)",
        )

    def find_provider(self, name: str) -> str:
        available: list[str] = self.ort.get_available_providers()
        for provider in available:
            if name.lower() in (provider.lower(), provider.lower().removesuffix("executionprovider")):
                return provider
        raise ValueError(f"this ONNX Runtime has no provider {name}; it has {', '.join(available)}")

    def new_session(self, model: str | bytes, off: list[str], level: str, severity: int) -> Any:
        options = self.ort.SessionOptions()
        options.log_severity_level = severity
        options.graph_optimization_level = getattr(self.ort.GraphOptimizationLevel, level)
        # Spinning threads would take the cores from qcheck's own run.
        for key, value in {"session.intra_op.allow_spinning": "0", **self.entries}.items():
            options.add_session_config_entry(key, value)
        if off:
            options.add_session_config_entry(SWITCH, ";".join(off))
        session = self.ort.InferenceSession(model, options, providers=[self.provider])
        if self.provider not in session.get_providers():
            raise RuntimeError(f"{self.provider} could not be loaded, and another would run in its place")
        session.disable_fallback()
        return session

    def logged_transformers(self) -> list[str]:
        with tempfile.TemporaryFile() as log:
            standard_error = os.dup(2)
            os.dup2(log.fileno(), 2)
            try:
                self.new_session(TINY_MODEL, [], self.level, severity=0)
            finally:
                os.dup2(standard_error, 2)
                os.close(standard_error)
            log.seek(0)
            return re.findall(r"GraphTransformer (\S+) modified", log.read().decode(errors="replace"))

    def optimizers(self) -> list[str]:
        if not self.names:
            logged = [name for name in self.logged_transformers() if "RuleBased" not in name]
            self.names = list(dict.fromkeys(REWRITE_RULES + logged))
        return self.names

    def open(self, model: str, off: list[str], optimize: bool) -> str:
        self.session = None
        self.session = self.new_session(model, off, self.level if optimize else "ORT_DISABLE_ALL", severity=3)
        if optimize:
            return f'options.add_session_config_entry("{SWITCH}", "{";".join(off)}")'
        return "options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL"

    def run(self, inputs: dict[str, NDArray[Any]], outputs: list[str]) -> list[NDArray[Any]]:
        return list(self.session.run(outputs, inputs))


if __name__ == "__main__":
    serve("onnxruntime", OnnxRuntime)
