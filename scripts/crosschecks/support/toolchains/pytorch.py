"""PyTorch: the float models, FX graph mode, and PT2E from torchao."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from onnx import TensorProto
from torch import nn
from torch.ao.quantization import QConfigMapping, get_default_qconfig_mapping, quantize_fx
from torch.onnx.utils import register_custom_op_symbolic
from torchao.quantization.pt2e import allow_exported_model_train_eval, quantize_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer

from support.toolchains import networks
from support.toolchains.jobs import Source, serve


def calibration(source: Source) -> torch.Tensor:
    return torch.from_numpy(source.data("calibration")["image"])


def calibrate(observed: nn.Module, source: Source) -> None:
    with torch.no_grad():
        for batch in calibration(source).split(16):
            observed(batch)


def fx(source: Source, target: Path) -> None:
    """The older exporter takes quantized modules, and the newer one only their decomposed form."""
    mapping = get_default_qconfig_mapping("x86")
    if source.exporter == "script" and source.folder.name.startswith(("vit", "detector")):
        # That exporter refuses a quantized tensor that was permuted, so only their layers are quantized.
        layers = QConfigMapping()
        for kind in (nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.Linear):
            layers.set_object_type(kind, mapping.global_qconfig)
        mapping = layers
    observed = quantize_fx.prepare_fx(networks.load(source), mapping, (calibration(source)[:2],))
    calibrate(observed, source)
    if source.exporter == "script":
        networks.export(quantize_fx.convert_fx(observed), source, target)
    else:
        networks.export(quantize_fx._convert_to_reference_decomposed_fx(observed), source, target)


def per_tensor(op: str, graph: Any, x: Any, scale: Any, zero_point: Any, *_: Any) -> Any:
    scale = graph.op("Cast", scale, to_i=TensorProto.FLOAT)
    return graph.op(op, x, scale, graph.op("Cast", zero_point, to_i=TensorProto.UINT8))


def per_channel(graph: Any, x: Any, scales: Any, zero_points: Any, *_: Any) -> Any:
    zero_points = graph.op("Cast", zero_points, to_i=TensorProto.INT8)
    return graph.op("DequantizeLinear", x, scales, zero_points, axis_i=0)


def teach_older_exporter() -> None:
    """It does not know PT2E's operators, so its users write them out: here for the x86 quantizer's types."""
    for name, write in (
        ("quantize_per_tensor", partial(per_tensor, "QuantizeLinear")),
        ("dequantize_per_tensor", partial(per_tensor, "DequantizeLinear")),
        ("dequantize_per_channel", per_channel),
    ):
        register_custom_op_symbolic(f"quantized_decomposed::{name}", write, 13)


def pt2e(source: Source, target: Path) -> None:
    program = torch.export.export(
        networks.load(source), (calibration(source)[:2],), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}]
    )
    quantizer = x86_inductor_quantizer.X86InductorQuantizer()
    quantizer.set_global(x86_inductor_quantizer.get_default_x86_inductor_quantization_config())
    observed = quantize_pt2e.prepare_pt2e(program.module(), quantizer)
    calibrate(observed, source)
    converted = quantize_pt2e.convert_pt2e(observed)
    if source.exporter == "script":
        teach_older_exporter()
        allow_exported_model_train_eval(converted)
    networks.export(converted, source, target)


if __name__ == "__main__":
    serve({"float": networks.float_model, "fx": fx, "pt2e": pt2e})
