#!/usr/bin/env python3
"""Holds qcheck's observers, qparams and integer weights against whole models from PyTorch's prepare_fx.

Both calibrate on the same batches. An observed tensor is recognised by its values, since the two graphs
share no names.

Usage: pytorch_graph_mode.py QCHECK
"""

import copy
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from support.claims import report
from support.literal import Arrays, call, relative_error, run_literally
from torch import nn
from torch.ao import quantization
from torch.ao.quantization import backend_config, observer
from torch.ao.quantization.qconfig import QConfig
from torch.ao.quantization.quantize_fx import convert_to_reference_fx, prepare_fx
from torchvision.models import resnet

BATCH = 16  # as qcheck cuts samples of up to 12,499 elements
SAMPLES = 40
ROUNDING = 1e-5  # relative; the two float runs add in different orders


class Branches(nn.Module):
    """Operators whose qparams are observed, shared and fixed."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8, eps=1e-3), nn.ReLU())
        self.left = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.BatchNorm2d(8))
        self.right = nn.Sequential(nn.Conv2d(8, 8, 1), nn.Hardswish())
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 16, 1), nn.Sigmoid())
        self.pool = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(16, 8, 1), nn.LeakyReLU(0.2), nn.AvgPool2d(2))
        self.head = nn.Sequential(nn.Linear(128, 10), nn.Softmax(1))

    def forward(self, image: torch.Tensor) -> Any:
        stem = self.stem(image)
        both = torch.cat([self.left(stem), self.right(stem)], 1)
        return self.head(torch.flatten(self.pool(both * self.gate(both)), 1))


def small_resnet() -> nn.Module:
    """torchvision's residual blocks, with and without a projection."""
    projection = nn.Sequential(nn.Conv2d(8, 16, 1, 2, bias=False), nn.BatchNorm2d(16))
    stem = nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    blocks = resnet.BasicBlock(8, 8), resnet.BasicBlock(8, 16, 2, projection)
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), Flatten(), nn.Linear(16, 10))


class Flatten(nn.Module):
    """ONNX has one Flatten. Of PyTorch's spellings, this one shares its input's observer."""

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return torch.flatten(values, 1)


def perceptron() -> nn.Module:
    """No Tanh follows a Linear: PyTorch's onednn backend would fuse the two, and qcheck's does not."""
    first = nn.Linear(16, 16), nn.BatchNorm1d(16), nn.LeakyReLU(0.1)
    return nn.Sequential(*first, nn.Tanh(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 4))


MODELS = {
    "resnet": (small_resnet, (3, 16, 16)),
    "branches": (Branches, (3, 16, 16)),
    "perceptron": (perceptron, (16,)),
}


def spelled_out(activation: Any, weight: Any) -> Any:
    mapping = quantization.QConfigMapping().set_global(QConfig(activation, weight))
    defaults = quantization.get_default_qconfig_mapping("x86").object_type_qconfigs
    for fixed in (nn.Sigmoid, nn.Softmax, nn.Tanh):
        mapping.set_object_type(fixed, defaults[fixed])
    return mapping


def settings() -> Iterator[tuple[str, str, Any]]:
    """qcheck's qconfig and backend, and the same qconfig in PyTorch."""
    for preset in ("x86", "fbgemm", "qnnpack", "onednn"):
        yield preset, "exact", quantization.get_default_qconfig_mapping(preset)
    yield "onednn", "onednn", quantization.get_default_qconfig_mapping("onednn")
    seven_bits = observer.default_per_channel_weight_observer.with_args(quant_min=-64, quant_max=63)
    yield "default", "exact", spelled_out(observer.MinMaxObserver, seven_bits)
    yield (
        "{activation: {observer: moving_average, symmetric: true}, weight: {bits: 8, per_channel: false}}",
        "exact",
        spelled_out(
            observer.MovingAverageMinMaxObserver.with_args(qscheme=torch.per_tensor_symmetric),
            observer.default_weight_observer,
        ),
    )


class Case(NamedTuple):
    network: nn.Module
    samples: torch.Tensor
    model: Path
    tensors: Arrays  # every float tensor of the exported model, on the first batch


def make_case(name: str, folder: Path) -> Case:
    torch.manual_seed(1)
    build, shape = MODELS[name]
    network, path = build().eval(), folder / f"{name}.onnx"
    for norm in network.modules():
        if isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d):
            for key, values in norm.state_dict().items():
                if values.is_floating_point():
                    values.uniform_(*((0.5, 2) if key in ("weight", "running_var") else (-0.5, 0.5)))
    samples = torch.randn(SAMPLES, *shape) + 0.3
    np.save(path.with_suffix(".npy"), samples.numpy())
    torch.onnx.export(
        network,
        (samples,),
        path,
        input_names=["x"],
        dynamic_axes={"x": {0: "N"}},
        opset_version=17,
        do_constant_folding=False,
        dynamo=False,
    )
    model, data = onnx.load(path), {"x": samples[:BATCH].numpy()}
    names = [output for node in model.graph.node for output in node.output]
    return Case(network, samples, path, data | run_literally(model, data, names))


Activations = dict[str, tuple[float, int]]  # scale and zero point, by tensor
Weights = dict[str, tuple[Any, Any]]  # scales and integers, by layer


def from_pytorch(case: Case, backend: str, mapping: Any) -> tuple[Activations, Weights]:
    config = backend_config.get_onednn_backend_config() if backend == "onednn" else None
    prepared = prepare_fx(copy.deepcopy(case.network), mapping, (case.samples,), backend_config=config)
    seen: list[tuple[Any, Any]] = []
    observers = [module for module in prepared.modules() if isinstance(module, observer.ObserverBase)]
    hooks = [
        module.register_forward_hook(lambda module, _, values: seen.append((module, values.numpy().copy())))
        for module in observers
    ]
    for batch in case.samples.split(BATCH):
        prepared(batch)
        for hook in hooks:
            hook.remove()
    activations = {}
    for module, values in seen:
        [name] = [name for name, other in case.tensors.items() if relative_error(values, other) < ROUNDING]
        scale, zero_point = module.calculate_qparams()
        activations[name] = (float(scale), int(zero_point))

    weights = {}
    for name, layer in convert_to_reference_fx(prepared, backend_config=config).named_modules():
        if hasattr(layer, "get_quantized_weight"):
            original = name if name in dict(case.network.named_modules()) else name.removesuffix(".0")
            weights[original] = (layer.weight_scale.numpy(), layer.get_quantized_weight().int_repr().numpy())
    return activations, weights


def from_qcheck(qcheck: str, case: Case, backend: str, qconfig: str) -> tuple[Activations, Weights]:
    saved, data = case.model.with_name("quantized.onnx"), case.model.with_suffix(".npy")
    flags = ["--qconfig", qconfig, "--backend", backend, "--stage", "quantized"]
    call(qcheck, "graph", case.model, "--calibration", data, *flags, "--out", saved)
    graph, source = onnx.load(saved).graph, onnx.load(case.model).graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    writers = {node.output[0]: node for node in graph.node}
    layers = {node.name: node.input[1] for node in source.node if node.op_type in ("Conv", "Gemm")}
    activations, weights = {}, {}
    for node in graph.node:
        if node.op_type == "QuantizeLinear":
            scale, zero_point = (constants[name] for name in node.input[1:])
            activations[node.input[0].removesuffix("_unrounded")] = (float(scale), int(zero_point))
        elif node.name in layers:
            integers, scales = (constants[name] for name in writers[node.input[1]].input[:2])
            weights[layers[node.name].removesuffix(".weight")] = (scales, integers)
    return activations, weights


def compare_activations(ours: Activations, theirs: Activations) -> Iterator[str]:
    for name in sorted(ours.keys() ^ theirs.keys()):
        yield f"only {'qcheck' if name in ours else 'PyTorch'} observes {name}"
    for name in sorted(ours.keys() & theirs.keys()):
        if not abs(ours[name][0] / theirs[name][0] - 1) <= ROUNDING or ours[name][1] != theirs[name][1]:
            yield f"{name} has the qparams {ours[name]}, and in PyTorch {theirs[name]}"


def compare_weights(ours: Weights, theirs: Weights) -> Iterator[str]:
    """A channel's largest magnitude lies on a tie, at 127.5 steps, so that one may round either way."""
    for name in sorted(ours.keys() ^ theirs.keys()):
        yield f"only {'qcheck' if name in ours else 'PyTorch'} quantizes the weight of {name}"
    for name in sorted(ours.keys() & theirs.keys()):
        (scales, integers), (their_scales, their_integers) = ours[name], theirs[name]
        steps = np.abs(integers.astype(int) - their_integers)
        if scales.size != their_scales.size or not np.allclose(scales, their_scales, rtol=ROUNDING, atol=0):
            yield f"{name} has other weight scales"
        elif steps.max() > 1 or steps.sum() > scales.size:
            yield f"{name} has {np.count_nonzero(steps)} other integers, by up to {steps.max()} steps"


def main() -> int:
    if len(sys.argv) != 2:
        print(__doc__, file=sys.stderr)
        return 2
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        for name in MODELS:
            case = make_case(name, Path(folder))
            for qconfig, backend, mapping in settings():
                if name == "branches" and "moving_average" in qconfig:
                    continue  # qcheck gives each operand of a Concat a moving average of its own
                activations, weights = from_qcheck(sys.argv[1], case, backend, qconfig)
                expected = from_pytorch(case, backend, mapping)
                problems = [
                    *compare_activations(activations, expected[0]),
                    *compare_weights(weights, expected[1]),
                ]
                counts = f"{len(activations)} tensors, {len(weights)} weights"
                failed |= report(f"{name}, {qconfig} on {backend}: {counts}", problems) or not weights
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
