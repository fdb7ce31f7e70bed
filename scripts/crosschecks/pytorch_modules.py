#!/usr/bin/env python3
"""Checks real PyTorch modules through the Python package: healthy ones from each of its three flows, and
ones with the faults of the shipped suites planted by PyTorch's own means."""

import argparse
import copy
import dataclasses
import os
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "python"))

import torch
from support import torch_flows as flows
from torch import Tensor, nn
from torch.ao import quantization
from torch.ao.quantization import quantize_fx

import qcheck

Case = Callable[[], str | None]  # gives what is wrong


def first(result: qcheck.Result) -> str:
    found = [each for each in result.findings if each.severity != "note"]
    return f"{found[0].cause}@{found[0].nodes[0] if found[0].nodes else found[0].tensor}" if found else ""


def expect(result: qcheck.Result, verdict: str, finding: str | None = None) -> str | None:
    right = result.verdict == verdict and (finding is None or re.fullmatch(finding, first(result)))
    return None if right else f"expected {verdict} with {finding}, and got {first(result)}:\n{result}"


def refusal(words: str, model: Any, candidate: Any = None) -> str | None:
    try:
        return f"no error:\n{qcheck.run(model, candidate, flows.images(4))}"
    except qcheck.QcheckError as error:
        return None if words in str(error) else str(error)


def healthy(network: str, flow: str) -> str | None:
    model, samples = flows.network(network)
    before = copy.deepcopy(model.state_dict())
    result = qcheck.run(model, flows.FLOWS[flow](model, samples), samples[:16])
    unchanged = all(torch.equal(before[key], value) for key, value in model.state_dict().items())
    if not unchanged or any(part.training for part in model.modules()):
        return "the module was changed"
    if not any(row["recorded_sqnr_db"] for row in result.rows):
        return "the module's own outputs were not checked"
    return expect(result, "pass")


def moved_bias() -> str | None:
    model, samples = flows.network("small")
    changed: Any = copy.deepcopy(model)
    changed.body[1][0].bias[3] += 0.5
    return expect(qcheck.run(model, flows.fx(changed, samples), samples), "fail", r"bias-mismatch@body\.1\.0")


def missed_fusion() -> str | None:
    """Two qconfigs that are equal in every field, and that PyTorch tells apart."""
    model, samples = flows.network("perceptron")
    one, twin = (
        quantization.QConfig(
            partial(quantization.MinMaxObserver, reduce_range=True), quantization.default_weight_observer
        )
        for _ in range(2)
    )
    mapping = quantization.QConfigMapping().set_global(one).set_object_type(nn.ReLU, twin)
    apart = quantize_fx.prepare_fx(
        copy.deepcopy(model), mapping, (samples,), backend_config=flows.without_fusion()
    )
    apart(samples)
    return expect(qcheck.run(model, quantize_fx.convert_fx(apart), samples), "pass", r"fusion-missed@0")


def lost_folded_bias() -> str | None:
    model, samples = flows.network("small")
    fused: Any = quantize_fx.fuse_fx(copy.deepcopy(model))
    fused.get_submodule("stem.0.0").bias = None
    return expect(
        qcheck.run(model, flows.fx(fused, samples), samples), "fail", r"bias-mismatch@stem\.0"
    ) or expect(qcheck.run(model, fused, samples), "fail", r"bias-mismatch@stem\.0")


def idle_observer() -> str | None:
    model, samples = flows.network("small")
    observed = quantize_fx.prepare_fx(
        copy.deepcopy(model), quantization.get_default_qconfig_mapping("x86"), (samples,)
    )
    idle = copy.deepcopy(observed.activation_post_process_1)
    observed(samples)
    observed.activation_post_process_1 = idle
    return expect(
        qcheck.run(model, quantize_fx.convert_fx(observed), samples), "fail", r"uncalibrated@stem\.0"
    )


def lost_slope() -> str | None:
    model, samples = flows.network("perceptron")
    with flows.engine("onednn"):
        quantized = flows.fx(model, samples, "onednn")
        problem = expect(qcheck.run(model, quantized, samples), "pass")
        [fused] = [part for part in quantized.modules() if type(part).__name__ == "LinearLeakyReLU"]
        fused.negative_slope = 0.0  # type: ignore[assignment]
        return problem or expect(qcheck.run(model, quantized, samples), "fail", r"activation-changed@3")


class Branching(nn.Module):
    """A tracer follows only the branch that its example takes."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor) -> Any:
        return self.inner(x) if x.max() < 50 else -self.inner(x)


class Unexportable(nn.Module):
    def forward(self, x: Tensor) -> Any:
        return torch.linalg.eigvals(x).abs()


def wrong_export() -> str | None:
    model, samples = flows.network("small")
    samples[-1, 0, 0, 0] = 60
    return expect(qcheck.run(Branching(model).eval(), inputs=samples), "fail", "export-differs@output")


def wrong_kernel() -> str | None:
    """The module computes one thing, and its export, rightly, another."""
    model, samples = flows.network("small")
    quantized = flows.fx(model, samples)
    quantized.register_forward_hook(lambda _, __, y: y if torch.onnx.is_in_onnx_export() else y.roll(1, 1))
    result = qcheck.run(model, quantized, samples)
    return expect(result, "fail") or (None if result.findings[0].stage == "kernel" else str(result))


def other_forms() -> str | None:
    model, samples = flows.network("small")
    labelled = torch.utils.data.TensorDataset(samples[:30], model(samples[:30]).argmax(1))
    loaded = qcheck.run(model, flows.fx(model, samples), torch.utils.data.DataLoader(labelled, batch_size=7))
    if loaded.json["accuracy"]["float_top1"] != 100:
        return f"the labels were not taken:\n{loaded}"
    if not torch.allclose(
        torch.from_numpy(loaded.tensors("stem.0")["float"]),
        model.get_submodule("stem")(samples[:2]),
        atol=1e-5,
    ):
        return "the logged tensor is not the module's"
    captured = qcheck.run(
        torch.export.export(model, (samples[:4],)), inputs=samples[:10], calibration=samples
    )
    if not any("body.1.0" in row["nodes"] for row in captured.rows):
        return f"the nodes lack their modules' paths:\n{captured}"
    pixels = (samples * 50 + 128).clamp(0, 255).to(torch.uint8)
    return (
        expect(captured, "pass")
        or expect(qcheck.run(model, inputs=[samples[:3], samples[3:5, :, 2:]], calibration=samples), "pass")
        or expect(
            qcheck.run(model, inputs=pixels, preprocess={"divide": 255, "mean": 0.5, "std": 0.2}), "pass"
        )
    )


@dataclasses.dataclass
class Parts:
    scores: Tensor
    more: dict[str, Any]


class Structured(Branching):
    def forward(self, x: Tensor) -> Any:
        scores = self.inner(x)
        return Parts(scores, {"absent": None, "pair": (-scores, scores.relu())})


def structured_outputs() -> str | None:
    model, samples = flows.network("perceptron")
    result = qcheck.run(Structured(model).eval(), inputs=samples)
    names = [output["tensor"] for output in result.json["outputs"]]
    return expect(result, "pass") if names == ["scores", "more_pair_0", "more_pair_1"] else str(names)


def dynamic() -> str | None:
    model, samples = flows.network("perceptron")
    return expect(qcheck.run(model, quantization.quantize_dynamic(model), samples), "pass")


def refusals() -> str | None:
    model, samples = flows.network("small")
    observed = quantize_fx.prepare_fx(
        copy.deepcopy(model), quantization.get_default_qconfig_mapping(), (samples,)
    )
    return (
        refusal("call .eval()", copy.deepcopy(model).train())
        or refusal("convert it first", model, observed.eval())
        or refusal("cannot be exported", Unexportable().eval())
    )


def cases(full: bool) -> Iterator[tuple[str, Case]]:
    for network in ("small", "resnet18", "mobilenet_v2") if full else ("small",):
        for flow in flows.FLOWS:
            yield f"{network}, {flow}", partial(healthy, network, flow)
    plants = (
        moved_bias,
        missed_fusion,
        lost_folded_bias,
        idle_observer,
        lost_slope,
        wrong_export,
        wrong_kernel,
    )
    for case in (*plants, other_forms, structured_outputs, dynamic, refusals):
        yield case.__name__.replace("_", " "), case


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("qcheck", type=Path)
    parser.add_argument("--full", action="store_true", help="also torchvision's ResNet-18 and MobileNetV2")
    parser.add_argument("--only", default="", help="a regular expression for the cases")
    options = parser.parse_args()
    os.environ["QCHECK_PROGRAM"] = str(options.qcheck.resolve())
    flows.enter_environment()
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    failed = False
    for name, case in cases(options.full):
        if re.search(options.only, name):
            start, problem = time.monotonic(), case()
            print(
                f"{'FAIL' if problem else 'ok  '} {name} ({time.monotonic() - start:.0f} s)",
                problem or "",
                flush=True,
            )
            failed |= bool(problem)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
