"""qcheck.run: puts what lies in memory into files, and lets the command judge them."""

import json
import os
import shutil
import sys
import tempfile
import uuid
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from qcheck import _data
from qcheck._arrays import to_array
from qcheck._command import QcheckError, call
from qcheck._result import Result

GIVEN = ".qcheck-given"  # within the run's folder, so that `qcheck repro` finds the files
DATA_KEYS = ("inputs", "calibration", "recorded", "expected")
REPEATED_KEYS = ("allow", "accept")


def _is_pytorch(model: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, (torch.nn.Module, torch.export.ExportedProgram))


def _save_model(model: Any, path: Path) -> Any:
    if _data.is_path(model):
        return model
    onnx = sys.modules.get("onnx")
    if not onnx or not isinstance(model, onnx.ModelProto):
        raise QcheckError(
            "a model is a path, an onnx.ModelProto, a torch.nn.Module or an ExportedProgram, "
            f"not {type(model).__name__}"
        )
    path.write_bytes(model.SerializeToString())
    return path


def _in_files(model: Any, options: dict[str, Any], folder: Path) -> Any:
    """Gives the model's path, and changes the options to name files too."""
    if _is_pytorch(model) or _is_pytorch(options.get("candidate")):
        from qcheck.pytorch import export_job

        model = export_job(model, options, folder)
    if "candidate" in options:
        options["candidate"] = _save_model(options["candidate"], folder / "candidate.onnx")
    for key in DATA_KEYS:
        if key in options and not _data.is_path(options[key]) and not _data.is_seeded(options[key]):
            options[key] = _data.save(options[key], folder / key)
    if "labels" in options and not _data.is_path(options["labels"]):
        np.save(folder / "labels.npy", to_array(options["labels"]))
        options["labels"] = folder / "labels.npy"
    if "classes" in options and not _data.is_path(options["classes"]):
        (folder / "classes.txt").write_text("\n".join(options["classes"]), encoding="utf-8")
        options["classes"] = folder / "classes.txt"
    if isinstance(options.get("baseline"), Result):
        options["baseline"] = options["baseline"].folder
    return _save_model(model, folder / "model.onnx")


def as_text(value: Any) -> str:
    """JSON is YAML too."""
    if isinstance(value, Mapping | list | tuple):
        return json.dumps(value, default=lambda array: to_array(array).tolist(), ensure_ascii=False)
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _flags(options: dict[str, Any]) -> Iterator[str]:
    for key, value in options.items():
        for each in value if key in REPEATED_KEYS and not isinstance(value, str) else [value]:
            yield f"--{key.replace('_', '-')}={as_text(each)}"


def _check(model: Any, options: dict[str, Any], out: Path) -> Result:
    if _data.is_path(model) and Path(model).is_dir() and not any(Path(model).glob("suite.y*ml")):
        raise QcheckError(f"{model} has no suite.yaml; for a folder of suites, use the command `qcheck run`")
    # The run that `out` holds keeps its files until this one has replaced it.
    earlier, given = list(out.glob(f"{GIVEN}*")), out / f"{GIVEN}-{uuid.uuid4().hex[:8]}"
    given.mkdir(parents=True)
    try:
        path = _in_files(model, options, given)
        arguments = [*_flags(options | {"out": out}), "--", os.fspath(path)]
        printed = call("run", *arguments)
    except BaseException:
        shutil.rmtree(given, ignore_errors=True)
        raise
    for folder in (*earlier, given):
        if not any(folder.name in argument for argument in arguments):
            shutil.rmtree(folder, ignore_errors=True)
    if not (out / "result.json").exists():
        raise QcheckError(f"{model} gave no single run; use the command `qcheck run`")
    return Result(out, printed)


def run(
    model: Any,
    candidate: Any = None,
    inputs: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Result:
    """Does what `qcheck run` does, and takes its flags under the same names.

    A model is a path, an `onnx.ModelProto`, a `torch.nn.Module` or an `ExportedProgram`. Data is a path, an
    array, a tensor, a dict of them, or an iterable of such batches. Without `out`, the run is stored for as
    long as the result lives.
    """
    given = {"candidate": candidate, "inputs": inputs, **options}
    given = {key: value for key, value in given.items() if value is not None}
    if out is not None:
        return _check(model, given, Path(out).absolute())
    folder = Path(tempfile.mkdtemp(prefix="qcheck-"))
    try:
        result = _check(model, given, folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    weakref.finalize(result, shutil.rmtree, folder, ignore_errors=True)
    return result
