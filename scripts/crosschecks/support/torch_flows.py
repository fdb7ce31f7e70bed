"""Networks, and PyTorch's three ways to quantize them, as its tutorials do."""

import contextlib
import copy
import site
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import Tensor, nn
from torch.ao import quantization
from torch.ao.quantization import backend_config, quantize_fx
from torch.nn import functional


def enter_environment() -> None:
    """PT2E is in torchao, which lies over the main environment."""
    script = Path(__file__).resolve().parents[2] / "python-env"
    folder = subprocess.run([script, "pytorch"], stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
    site.addsitedir(str(next(Path(folder).glob("lib/*/site-packages"))))


def images(count: int, side: int = 16) -> Tensor:
    """Noise with as much contrast at every scale, as photos have."""
    layers = [
        functional.interpolate(torch.randn(count, 3, size, size), size=side) for size in (1, 2, 4, 8, side)
    ]
    return torch.stack(layers).sum(0) / 2


def block(ins: int, outs: int, *, bias: bool) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(ins, outs, 3, padding=1, bias=bias), nn.BatchNorm2d(outs, eps=1e-3), nn.ReLU()
    )


class Small(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.quant, self.dequant = quantization.QuantStub(), quantization.DeQuantStub()
        self.stem = block(3, 8, bias=False)
        self.body = nn.Sequential(block(8, 8, bias=True), block(8, 8, bias=True))
        self.pool, self.head = nn.AdaptiveAvgPool2d(1), nn.Linear(8, 10)

    def forward(self, x: Tensor) -> Any:
        return self.dequant(self.head(torch.flatten(self.pool(self.body(self.stem(self.quant(x)))), 1)))

    def fuse_model(self) -> None:
        for part in (self.stem, *self.body):
            quantization.fuse_modules(part, ["0", "1", "2"], inplace=True)


def network(name: str) -> tuple[nn.Module, Tensor]:
    """Seeded, with the statistics of its samples in its norms. The torchvision ones are its quantizable
    forms, which have the stubs that eager mode needs."""
    torch.manual_seed(1)
    model: nn.Module
    if name == "perceptron":
        layers = nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 16), nn.LeakyReLU(0.2), nn.Linear(16, 4)
        model, samples = nn.Sequential(*layers), torch.randn(64, 16)
    elif name == "small":
        model, samples = Small(), images(48)
    else:
        model, samples = getattr(torchvision.models.quantization, name)(), images(32, 64)
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.momentum = None
            norm.weight.uniform_(0.5, 1)
            norm.bias.uniform_(0.5, 1.5)
    model.train()(samples)
    return model.eval(), samples


@contextlib.contextmanager
def engine(name: str) -> Iterator[None]:
    usual, torch.backends.quantized.engine = torch.backends.quantized.engine, name
    try:
        yield
    finally:
        torch.backends.quantized.engine = usual


def without_fusion() -> Any:
    """PyTorch has mended its comparison of qconfigs, so its effect is planted: no pattern matches."""
    patterns = backend_config.get_native_backend_config().configs
    return backend_config.BackendConfig().set_backend_pattern_configs(
        [each for each in patterns if not isinstance(each.pattern, tuple)]
    )


def eager(model: nn.Module, samples: Tensor) -> nn.Module:
    observed: Any = copy.deepcopy(model)
    observed.fuse_model()
    observed.qconfig = quantization.get_default_qconfig("x86")
    quantization.prepare(observed, inplace=True)(samples)
    converted: nn.Module = quantization.convert(observed)
    return converted


def fx(model: nn.Module, samples: Tensor, backend: str = "x86") -> nn.Module:
    config = backend_config.get_onednn_backend_config() if backend == "onednn" else None
    mapping = quantization.get_default_qconfig_mapping(backend)
    if backend == "onednn":  # 7 bits, or its kernels saturate on a CPU without VNNI
        mapping = quantization.QConfigMapping().set_global(quantization.get_default_qconfig("x86"))
    observed = quantize_fx.prepare_fx(copy.deepcopy(model), mapping, (samples,), backend_config=config)
    observed(samples)
    return quantize_fx.convert_fx(observed, backend_config=config)


def pt2e(model: nn.Module, samples: Tensor) -> nn.Module:
    from torchao.quantization.pt2e import quantize_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    program = torch.export.export(
        copy.deepcopy(model), (samples,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}]
    )
    quantizer = x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config())
    observed = quantize_pt2e.prepare_pt2e(program.module(), quantizer)
    observed(samples)
    converted: nn.Module = quantize_pt2e.convert_pt2e(observed)
    return converted


FLOWS = {"eager": eager, "fx": fx, "pt2e": pt2e}
