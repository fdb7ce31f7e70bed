"""A private copy of the user's module, which is run and exported."""

import copy
import dataclasses
import inspect
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.ao.quantization import FakeQuantizeBase, ObserverBase

from qcheck._arrays import Array, to_array
from qcheck._command import QcheckError
from qcheck.pytorch import exporters

MODAL_KINDS = (nn.modules.batchnorm._NormBase, nn.modules.dropout._DropoutNd, nn.MultiheadAttention)


def _operators(module: nn.Module) -> list[Any]:
    """Those of a graph from torch.export; none for any other module."""
    nodes: Any = module.graph.nodes if isinstance(module, torch.fx.GraphModule) else []
    return [node for node in nodes if isinstance(node.target, torch._ops.OpOverload)]


def _was_captured_training(node: Any) -> bool:
    arguments = dict(zip((each.name for each in node.target._schema.arguments), node.args, strict=False))
    return any((arguments | node.kwargs).get(name) is True for name in ("train", "training"))


def _check_mode(role: str, module: nn.Module) -> None:
    if operators := _operators(module):
        if any(map(_was_captured_training, operators)):
            raise QcheckError(
                f"the {role} was captured in training mode; call .eval() before torch.export.export"
            )
        return
    for name, part in module.named_modules():
        # Conversion leaves its new modules in training mode, which they ignore.
        is_modal = isinstance(part, MODAL_KINDS) and ".quantized." not in type(part).__module__
        if part.training and (part is module or is_modal):
            raise QcheckError(
                f"the {role}{f' ({name})' if name else ''} is in training mode; call .eval() on it first"
            )

    parts = list(module.modules())
    observes = any(isinstance(part, ObserverBase) for part in parts)
    if observes and not any(isinstance(part, FakeQuantizeBase) for part in parts):
        raise QcheckError(f"the {role} still has its observers; convert it first")


def _carry_hooks(original: nn.Module, copied: nn.Module) -> None:
    """A copy of a GraphModule, or of a quantized Conv, has lost them."""
    for ours, theirs in zip(copied.modules(), original.modules(), strict=False):
        if not ours._forward_hooks and not _operators(theirs):
            ours._forward_hooks.update(theirs._forward_hooks)
            ours._forward_hooks_with_kwargs.update(theirs._forward_hooks_with_kwargs)
        if not ours._forward_pre_hooks and not _operators(theirs):
            ours._forward_pre_hooks.update(theirs._forward_pre_hooks)
            ours._forward_pre_hooks_with_kwargs.update(theirs._forward_pre_hooks_with_kwargs)


def _tensors_in(value: Any, path: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """PyTorch's own pytrees cannot name the parts of a transformers output."""
    if isinstance(value, torch.Tensor):
        yield path, value
        return
    if isinstance(value, tuple | list):
        value = dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    elif dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    for key, part in value.items() if isinstance(value, Mapping) else ():
        yield from _tensors_in(part, f"{path} {key}")


class Flat(nn.Module):
    """Takes its inputs in order, and gives a flat tuple of float or integer tensors."""

    def __init__(self, inner: nn.Module, keywords: Sequence[str] | None) -> None:
        super().__init__()
        self.inner, self.keywords, self.training = inner, keywords, False

    def structured(self, *inputs: torch.Tensor) -> Any:
        if self.keywords is None:
            return self.inner(*inputs)
        return self.inner(**dict(zip(self.keywords, inputs, strict=True)))

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        leaves = _tensors_in(self.structured(*inputs))
        return tuple(leaf.dequantize() if leaf.is_quantized else leaf for _, leaf in leaves)


class Subject:
    def __init__(self, role: str, given: nn.Module | torch.export.ExportedProgram) -> None:
        module = given.module() if isinstance(given, torch.export.ExportedProgram) else given
        _check_mode(role, module)
        self.role, self.input_names, self.output_names = role, list[str](), list[str]()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self.module: Any = copy.deepcopy(module).cpu()
        except Exception as error:
            raise QcheckError(
                f"the {role} cannot be copied ({error}); export it yourself, and pass the file"
            ) from error
        _carry_hooks(module, self.module)
        self.program = given if isinstance(given, torch.export.ExportedProgram) else None
        self.flat = Flat(self.module, None)
        self.is_captured = bool(_operators(module))
        self.is_dynamic = any(".dynamic." in type(part).__module__ for part in module.modules()) or any(
            "choose_qparams" in str(node.target) for node in _operators(module)
        )
        declared = inspect.signature(module.forward).parameters.values()
        self._declared = [
            each
            for each in declared
            if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        ]
        self.parameters = [each.name for each in self._declared] or ["input"]

    @property
    def fixed_batch(self) -> int | None:
        """Where torch.export was given no dynamic shapes."""
        inputs = self.module.graph.find_nodes(op="placeholder") if self.is_captured else []
        size = getattr(inputs[0].meta.get("val"), "shape", [None])[0] if inputs else None
        return size if isinstance(size, int) else None

    def parameters_for(self, data: Any) -> list[str]:
        """A DataLoader's second part is its labels, even if `forward` has optional parameters."""
        required = [each.name for each in self._declared if each.default is each.empty]
        return self.parameters if isinstance(data, Mapping | tuple) or len(required) != 1 else required

    def name_inputs(self, names: list[str], lead: "Subject") -> None:
        if not names:
            raise QcheckError(f"the data has none of the {self.role}'s inputs, which are {self.parameters}")
        self.input_names = names
        in_order = names == lead.parameters[: len(names)] and not (
            self.is_captured and self.module._in_spec.child(1).num_leaves
        )
        self.flat.keywords = None if in_order else names

    def _tensors(self, arrays: Sequence[Array]) -> list[torch.Tensor]:
        """Copies, which the module may write to. numpy's float64 is seldom meant."""
        dtype = next(
            (each.dtype for each in self.module.parameters() if each.is_floating_point()), torch.float32
        )
        tensors = [torch.from_numpy(np.array(array)) for array in arrays]
        return [tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in tensors]

    def _call(self, function: Any, arrays: Sequence[Array]) -> Any:
        try:
            with torch.no_grad():
                return function(*self._tensors(arrays))
        except Exception as error:
            shapes = ", ".join(f"{array.dtype}{list(array.shape)}" for array in arrays)
            raise QcheckError(f"the {self.role} cannot run on a batch of {shapes}: {error}") from error

    def run(self, arrays: Sequence[Array]) -> dict[str, Array]:
        """A batch that is short of a fixed size is filled by repeating it."""
        count, size = len(arrays[0]), self.fixed_batch
        if size and count != size:
            pieces = [
                self.run([array[np.arange(first, first + size) % count] for array in arrays])
                for first in range(0, count, size)
            ]
            return {
                name: np.concatenate([piece[name] for piece in pieces])[:count] for name in self.output_names
            }
        return dict(zip(self.output_names, map(to_array, self._call(self.flat, arrays)), strict=True))

    def _example(self, arrays: Sequence[Array]) -> list[Array]:
        """Exporters take an axis of length 1 for a fixed one."""
        size = self.fixed_batch or 2
        return [array[np.arange(size) % len(array)] if array.ndim else array for array in arrays]

    def name_outputs(self, arrays: Sequence[Array], lead: "Subject") -> None:
        leaves = _tensors_in(self._call(self.flat.structured, self._example(arrays)))
        names = [exporters.output_name(path) for path, _ in leaves]
        self.output_names = lead.output_names or names
        if not names or len(names) != len(self.output_names):
            raise QcheckError(
                f"the {self.role} gives {len(names)} tensors; let both modules return the same ones"
            )

    def export(self, arrays: Sequence[Array], varying_axes: dict[str, list[int]], path: Path) -> None:
        axes = {
            name: {axis: f"length_{array.shape[axis]}" for axis in varying_axes[name]}
            | ({0: "batch"} if array.ndim and not self.fixed_batch else {})
            for name, array in zip(self.input_names, arrays, strict=True)
        }
        task = exporters.Task(
            self.flat, self._tensors(self._example(arrays)), axes, self.output_names, path, self.program
        )
        exporters.export(task, self.role, is_captured=self.is_captured)
