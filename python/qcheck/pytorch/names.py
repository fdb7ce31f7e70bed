"""Names an export's nodes and tensors by the paths of their modules, such as layer2.0.conv1."""

import ast
import re
from collections import Counter
from pathlib import Path

import onnx
from torch import nn

PLUMBING = {"Constant", "Identity", "Cast", "ConstantOfShape", "Shape", "QuantizeLinear", "DequantizeLinear"}
LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}


def _traced_path(name: str, modules: set[str]) -> str:
    """The tracer writes "/inner/layer2/layer2.0/conv1/Conv", and "relu_1" for a module's second call."""
    path, previous = "", "inner"
    for scope in name.removeprefix("/inner/").lstrip("/").split("/")[:-1]:
        step = scope.removeprefix(previous + ".")
        path, previous = f"{path}.{step}".lstrip("."), scope
        if path not in modules and (first_call := re.sub(r"_\d+$", "", path)) in modules:
            path, previous = first_call, re.sub(r"_\d+$", "", scope)
    return path


def _path_of(node: onnx.NodeProto, modules: set[str]) -> str:
    """A graph that was captured twice has lost its scopes, and tells its modules by their weights alone."""
    scopes = [entry.value for entry in node.metadata_props if entry.key == "pkg.torch.onnx.name_scopes"]
    if not scopes:
        return _traced_path(node.name, modules)
    owners = [name.removesuffix(".weight") for name in node.input if name.endswith(".weight")]
    path = ["", *ast.literal_eval(scopes[0])][-2] or next(iter(owners), "")
    return str(path if path in modules else re.sub(r"^inner(\.|$)", "", path))


def _new_names(graph: onnx.GraphProto, module: nn.Module) -> list[str]:
    """A leaf module's own name goes to its layer, or else to each node that computes."""
    modules = {name for name, _ in module.named_modules(remove_duplicate=False)}
    paths = [_path_of(node, modules) for node in graph.node]
    parents = {name.rpartition(".")[0] for name in (*modules, *paths)}
    with_layer = {path for path, node in zip(paths, graph.node, strict=True) if node.op_type in LAYERS}
    taken = Counter(value.name for value in (*graph.input, *graph.output, *graph.initializer))
    names = []
    for path, node in zip(paths, graph.node, strict=True):
        is_own = node.op_type in LAYERS if path in with_layer else node.op_type not in PLUMBING
        name = stem = (
            path if path and is_own and path not in parents else f"{path}.{node.op_type}".lstrip(".")
        )
        while taken[name]:
            name = f"{stem}_{taken[stem]}"
            taken[stem] += 1
        taken[name] += 1
        names.append(name)
    return names


def _rename_values(graph: onnx.GraphProto, renamed: dict[str, str]) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
        value.name = renamed.get(value.name, value.name)
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename_values(attribute.g, renamed)


def name_by_modules(path: Path, module: nn.Module) -> None:
    model = onnx.load(path, load_external_data=False)
    graph = model.graph
    outputs = {value.name for value in graph.output}
    renamed = {}
    for node, name in zip(graph.node, _new_names(graph, module), strict=True):
        node.name = name
        for place, output in enumerate(node.output):
            if output and output not in outputs:
                renamed[output] = f"{name}:{place}" if place else name
    _rename_values(graph, renamed)
    path.write_bytes(model.SerializeToString())
