"""ONNX Runtime. Integer kernels get weights that cannot saturate, so that every CPU measures the same."""

from functools import partial
from pathlib import Path

import onnx
from onnxruntime import GraphOptimizationLevel

from support import converters
from support.toolchains.jobs import Source, serve


def quantize(source: Source, target: Path, style: str) -> None:
    model = converters.convert(onnx.load(source.model), style, source.data("calibration"), fused=True)
    onnx.save(model, target)


def save_optimized(source: Source, target: Path) -> None:
    quantize(source, Path("quantized.onnx"), "qdq-reduced")
    converters.optimize(Path("quantized.onnx"), target, {}, GraphOptimizationLevel.ORT_ENABLE_ALL)


if __name__ == "__main__":
    serve(
        {
            "ort-qdq": partial(quantize, style="qdq-int8"),
            "ort-qoperator": partial(quantize, style="qoperator-reduced"),
            "ort-dynamic": partial(quantize, style="dynamic"),
            "ort-saved": save_optimized,
        }
    )
