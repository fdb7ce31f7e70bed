"""Every way in which ONNX Runtime turns a float model into another."""

import contextlib
import io
import logging
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnxruntime import quantization
from onnxruntime.quantization import CalibrationMethod, QuantFormat, QuantType
from onnxruntime.transformers.float16 import convert_float_to_float16

Arrays = dict[str, NDArray[Any]]
Converter = Callable[[Path, Path, Arrays], None]


class Reader:
    def __init__(self, arrays: Arrays) -> None:
        self.batches: Iterator[Arrays] = iter([arrays])

    def get_next(self) -> Arrays | None:
        return next(self.batches, None)


def static(source: Path, target: Path, calibration: Arrays, **options: Any) -> None:
    options = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QInt8} | options
    quantization.quantize_static(source, target, Reader(calibration), **options)


def dynamic(source: Path, target: Path, _: Arrays, **options: Any) -> None:
    quantization.quantize_dynamic(source, target, **options)


def optimize(source: Path, target: Path, _: Arrays, level: Any) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.optimized_model_filepath = str(target)
    options.intra_op_num_threads = 1
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def halve(source: Path, target: Path, _: Arrays, *, keep_io_types: bool) -> None:
    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=keep_io_types), target)


qdq = partial(static, quant_format=QuantFormat.QDQ)
qoperator = partial(static, quant_format=QuantFormat.QOperator)
STYLES: dict[str, Converter] = {
    "qdq": qdq,
    "qdq-channel": partial(qdq, per_channel=True),
    "qdq-reduced": partial(qdq, per_channel=True, reduce_range=True),
    "qdq-int8": partial(qdq, activation_type=QuantType.QInt8, per_channel=True),
    "qdq-uint8": partial(qdq, weight_type=QuantType.QUInt8),
    "qdq-symmetric": partial(
        qdq, activation_type=QuantType.QInt8, extra_options={"ActivationSymmetric": True}
    ),
    "qdq-uint16": partial(qdq, activation_type=QuantType.QUInt16, per_channel=True),
    "qdq-int16": partial(
        qdq,
        activation_type=QuantType.QInt16,
        weight_type=QuantType.QInt16,
        extra_options={"UseQDQContribOps": True},
    ),
    "qdq-percentile": partial(qdq, calibrate_method=CalibrationMethod.Percentile),
    "qdq-entropy": partial(qdq, calibrate_method=CalibrationMethod.Entropy, per_channel=True),
    "qdq-pairs": partial(qdq, extra_options={"AddQDQPairToWeight": True, "DedicatedQDQPair": True}),
    "qdq-layers": partial(
        qdq, op_types_to_quantize=["Conv", "Gemm", "MatMul"], extra_options={"QuantizeBias": False}
    ),
    "qdq-unguarded": partial(
        qdq, per_channel=True, extra_options={"QDQDisableWeightAdjustForInt32Bias": True}
    ),
    "qoperator": qoperator,
    "qoperator-channel": partial(qoperator, per_channel=True),
    "qoperator-reduced": partial(qoperator, per_channel=True, reduce_range=True),
    "qoperator-int8": partial(qoperator, activation_type=QuantType.QInt8),
    "qoperator-uint8": partial(qoperator, weight_type=QuantType.QUInt8),
    "qoperator-symmetric": partial(
        qoperator, activation_type=QuantType.QInt8, extra_options={"ActivationSymmetric": True}
    ),
    "qoperator-percentile": partial(qoperator, calibrate_method=CalibrationMethod.Percentile),
    "dynamic": partial(dynamic, weight_type=QuantType.QUInt8),
    "dynamic-reduced": partial(dynamic, weight_type=QuantType.QInt8, per_channel=True, reduce_range=True),
    "float-basic": partial(optimize, level=onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC),
    "float-extended": partial(optimize, level=onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED),
    "fp16": partial(halve, keep_io_types=True),
    "fp16-ends": partial(halve, keep_io_types=False),
}


def convert(model: onnx.ModelProto, style: str, calibration: Arrays, *, fused: bool) -> onnx.ModelProto:
    """With `fused`, ONNX Runtime's basic optimizations come first, and fold BatchNorm."""
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(4)
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(io.StringIO()),
        np.errstate(all="ignore"),
    ):
        source, optimized, target = (
            Path(folder) / name for name in ("source.onnx", "optimized.onnx", "target.onnx")
        )
        onnx.save(model, source)
        if fused:
            STYLES["float-basic"](source, optimized, calibration)
            quantization.quant_pre_process(
                optimized, source, skip_symbolic_shape=True, skip_optimization=True
            )
        STYLES[style](source, target, calibration)
        return onnx.load(target)
