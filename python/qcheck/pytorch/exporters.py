"""Exports a module to ONNX. Only the TorchScript exporter takes quantized modules, and only the newer one
takes graphs from torch.export. Neither may fold, or a fault of the user's own fold would be hidden."""

import contextlib
import io
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from qcheck._command import QcheckError
from qcheck.pytorch import stand_ins


def output_name(keys: str) -> str:
    """From the keys that lead to it, such as "boxes" or "0"."""
    words = "_".join(re.findall(r"\w+", keys))
    return words if words[:1].isalpha() else f"output_{words}".rstrip("_")


class Task(NamedTuple):
    module: nn.Module  # the user's is its `inner`
    example: list[torch.Tensor]
    axes: dict[str, dict[int, str]]  # by input: those that vary
    output_names: list[str]
    path: Path
    program: torch.export.ExportedProgram | None  # if that was given; it still knows its modules


def _by_tracing(task: Task) -> None:
    stand_ins.put_in(task.module)
    torch.onnx.export(
        task.module,
        tuple(task.example),
        task.path,
        input_names=list(task.axes),
        output_names=task.output_names,
        dynamic_axes=task.axes,
        opset_version=17,
        do_constant_folding=False,
        training=torch.onnx.TrainingMode.PRESERVE,  # eval mode would fold each BatchNorm
        dynamo=False,
    )


def _by_capture(task: Task) -> None:
    shapes = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in task.axes.values())
    program = torch.onnx.export(
        task.program or task.module,
        () if task.program else tuple(task.example),
        input_names=list(task.axes),
        output_names=task.output_names,
        dynamic_shapes=None if task.program else (shapes,),
        optimize=False,
        dynamo=True,
        verbose=False,
    )
    assert program
    program.save(task.path)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """What exporters warn of, such as a traced branch, is what the program then measures."""
    level, printed = logging.root.manager.disable, os.dup(1)
    logging.disable(logging.ERROR)
    sys.stdout.flush()
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 1)  # a tracer that fails prints its whole graph, from C++
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()), torch.no_grad():
            warnings.simplefilter("ignore")
            yield
    finally:
        os.dup2(printed, 1)
        os.close(printed)
        logging.disable(level)


def export(task: Task, role: str, *, is_captured: bool) -> None:
    try:
        import onnxscript  # noqa: F401

        from qcheck.pytorch.names import name_by_modules
    except ModuleNotFoundError as error:
        raise QcheckError(
            f"PyTorch needs {error.name} to export; run `pip install onnx onnxscript`"
        ) from error
    failures = []
    for exporter in [_by_capture] if is_captured else [_by_tracing, _by_capture]:
        try:
            with _quietly():
                exporter(task)
        except Exception as error:
            failures.append(error)
        else:
            name_by_modules(task.path, task.module.get_submodule("inner"))
            return
    reason = str(failures[0].__cause__ or failures[0]).strip().splitlines()[0][:400]
    raise QcheckError(
        f"the {role} cannot be exported to ONNX: {reason}\n"
        "Rewrite that part, or check the submodules around it, or export it yourself and pass the file."
    ) from failures[0]
