"""Quantized modules that PyTorch's exporter lacks, spelled in operators that it has: the dynamic Linear, and
the fused modules of the onednn backend. They read the module's own parameters, and the program holds their
result against the module's."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.ao.nn.intrinsic import quantized as fused
from torch.ao.nn.quantized import dynamic
from torch.nn import functional

FUSED_KINDS = (fused.LinearLeakyReLU, fused.LinearTanh, fused.ConvAdd2d, fused.ConvAddReLU2d)
DYNAMIC_LEVELS = 127  # PyTorch leaves the eighth bit unused, so that no kernel saturates


class Layer(nn.Module):
    def __init__(self, module: Any) -> None:
        super().__init__()
        self.training, self.original = False, [module]  # in a list, so that the tracer leaves it alone
        weight = module.weight()
        if weight.qscheme() in (torch.per_channel_affine, torch.per_channel_symmetric):
            self.scales, zero_points = (
                weight.q_per_channel_scales().float(),
                weight.q_per_channel_zero_points(),
            )
        else:
            self.scales = torch.full([len(weight)], weight.q_scale())
            zero_points = torch.full([len(weight)], weight.q_zero_point())
        self.real, self.zero_points = weight.dequantize(), zero_points.int()
        self.bias = None if module.bias() is None else module.bias().detach()

    def weight(self) -> Tensor:
        return torch.fake_quantize_per_channel_affine(self.real, self.scales, self.zero_points, 0, -128, 127)


class Fused(Layer):
    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        [module] = self.original
        if residual is None:
            y = functional.linear(x.dequantize(), self.weight(), self.bias)
            y = (
                y.tanh()
                if isinstance(module, fused.LinearTanh)
                else functional.leaky_relu(y, module.negative_slope)
            )
        else:
            geometry = module.stride, module.padding, module.dilation, module.groups
            y = functional.conv2d(x.dequantize(), self.weight(), self.bias, *geometry) + residual.dequantize()
            y = y.relu() if isinstance(module, fused.ConvAddReLU2d) else y
        return torch.quantize_per_tensor(y, float(module.scale), int(module.zero_point), torch.quint8)


class Dynamic(Layer):
    def forward(self, x: Tensor) -> Tensor:
        low, high = x.min().clamp(max=0), x.max().clamp(min=0)
        scale = ((high - low) / DYNAMIC_LEVELS).clamp(min=torch.finfo().tiny)
        rounded = torch.fake_quantize_per_tensor_affine(x, scale, (-low / scale).round().int(), 0, 255)
        y = functional.linear(rounded, self.weight(), self.bias)
        return y.relu() if isinstance(self.original[0], fused.dynamic.LinearReLU) else y


def put_in(root: nn.Module) -> None:
    for parent in list(root.modules()):
        for name, child in parent.named_children():
            if isinstance(child, FUSED_KINDS):
                setattr(parent, name, Fused(child))
            elif isinstance(child, dynamic.Linear) and child.weight().is_quantized:
                setattr(parent, name, Dynamic(child))
